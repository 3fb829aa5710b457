import gc
import os
import threading

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from support.images import BOXES, photo, write_records

PLAIN = {"data_shape": (3, 16, 16), "batch_size": 3}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("rec") / "a", [(i, photo(i)) for i in range(7)])


def epoch(batches):
    batches.reset()
    return np.concatenate([batch.data[0].asnumpy() for batch in batches])


def labels(batches):
    batches.reset()
    return [n for b in batches for n in b.label[0].asnumpy()[: len(b.label[0]) - b.pad].tolist()]


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True},
        {"rand_crop": True},
        {"rand_mirror": True},
        {"random_resized_crop": True, "min_random_area": 0.1, "max_aspect_ratio": 0.3},
        {"min_crop_size": 5, "max_crop_size": 30},
        {"resize": 20, "inter_method": 10},
        {"max_random_scale": 2},
        *({name: 20} for name in ("max_rotate_angle", "random_h", "random_s", "random_l")),
        *({name: 0.4} for name in ("max_shear_ratio", "max_aspect_ratio", "pca_noise")),
        *({name: 0.4} for name in ("brightness", "contrast", "saturation")),
        *({name: 0.4} for name in ("max_random_contrast", "max_random_illumination")),
    ],
    ids=" ".join,
)
def test_draws_follow_the_seed_and_the_epoch_but_not_the_threads(options, path):
    one, many, other = (
        mx.io.ImageRecordIter(
            path_imgrec=path, seed=seed, preprocess_threads=n, prefetch_buffer=n, **PLAIN, **options
        )
        for seed, n in [(1, 1), (1, 3), (2, 1)]
    )
    first = epoch(one)
    assert (first == epoch(many)).all()
    assert (first != epoch(other)).any() and (first != epoch(one)).any()


def test_each_epoch_of_the_parts_has_each_sample_once(path):
    parts = [
        mx.io.ImageRecordIter(path_imgrec=path, shuffle=True, num_parts=3, part_index=i, **PLAIN)
        for i in range(3)
    ]
    for _ in range(2):
        assert sorted(n for part in parts for n in labels(part)) == list(range(7))


def test_batches_are_their_own_and_name_their_records(path):
    batches = mx.io.ImageRecordIter(path_imgrec=path, dtype="float16", label_name="y", **PLAIN)
    assert batches.getdata().dtype == np.float16 and batches.provide_label[0].name == "y"
    assert [b.index.tolist() for b in list(batches)] == [[10, 11, 12], [13, 14, 15], [16, 10, 11]]


def test_a_list_keeps_large_labels(path, tmp_path):
    rows = "".join(f"{10 + i}\t{2**53 + i}.000000\tx.jpg\r\n\r\n" for i in range(7))
    (listed := tmp_path / "a.lst").write_text(rows, "utf-8-sig")
    for kind in (mx.io.ImageRecordIter, mx.image.ImageIter):
        batches = kind(path_imgrec=path, path_imglist=listed, **PLAIN)
        assert labels(batches) == [2**53 + i for i in range(7)]
    listed.write_text("id,label,name\n")
    with refused(ValueError, "line 1 .* tabs"):
        mx.io.ImageRecordIter(path_imgrec=path, path_imglist=listed, **PLAIN)


def test_the_mean_image_is_made_and_kept(path, tmp_path):
    batches = mx.io.ImageRecordIter(path_imgrec=path, mean_img=tmp_path / "mean", **PLAIN)
    assert abs(epoch(batches)[:7].mean(0)).max() < 1e-4
    with refused(ValueError, "`mean_img`"):
        mx.io.ImageRecordIter(
            path_imgrec=path, mean_img=tmp_path / "mean", data_shape=(3, 2, 2), batch_size=1
        )


def test_a_bad_image_fails_its_own_batch_and_a_cut_file_at_once(tmp_path):
    with mx.recordio.MXRecordIO(path := tmp_path / "a.rec", "w") as file:
        good = mx.recordio.pack_img((0, 0, 0, 0), photo())
        for record in (good, good[:50], good):
            file.write(record)
    batches = mx.io.ImageRecordIter(path_imgrec=path, data_shape=(3, 2, 2), batch_size=1)
    batches.next()
    with refused(ValueError, r"a.rec, record at byte \d+.*not an image"):
        batches.next()
    assert len(list(batches)) == 1
    os.truncate(path, path.stat().st_size - 4)
    with refused(ValueError, "cut short"):
        mx.io.ImageRecordIter(path_imgrec=path, **PLAIN)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"random_crop": True}, "`rand_crop` meant"),
        ({"batch_size": 0}, "`batch_size` must be at least 1"),
        ({"batch_size": None}, "`batch_size` must be given"),
        ({"batch_size": 2**40}, "memory"),
        ({"data_shape": (16, 16, 3)}, "`data_shape`"),
        ({"data_shape": (4, 16, 16)}, "4 channels"),
        ({"label_width": 2}, "has 1 labels"),
        ({"min_random_scale": 2}, "above `max_random_scale`"),
        ({"min_crop_size": 5, "max_crop_size": 99}, "only 37 x 53"),
        ({"num_parts": 9, "part_index": 8}, "none in part 8"),
        ({"dtype": "int32"}, "`dtype`"),
        ({"pad": 2**31}, "memory"),
    ],
)
def test_refusals(options, cause, path):
    with pytest.raises(mx.MXNetError, match=cause):
        mx.io.ImageRecordIter(path_imgrec=path, **PLAIN | options)


def test_an_unknown_keyword_that_is_off_warns(path):
    with pytest.warns(UserWarning, match="`rand_miror`"):
        mx.io.ImageRecordIter(path_imgrec=path, rand_miror=False, **PLAIN)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_goes_on_and_the_threads_end(path):
    before = set(threading.enumerate())
    batches = mx.io.ImageRecordIter(path_imgrec=path, **PLAIN)
    if not (child := os.fork()):
        try:
            os._exit(len(list(batches)) != 3)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    del batches
    gc.collect(1)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


@pytest.mark.parametrize("emit", ["center", "overlap"])
def test_boxes_follow_their_objects(emit, tmp_path):
    image = np.zeros((50, 50, 3), "uint8")
    image[10:35, 5:30] = 255
    batch = mx.io.ImageDetRecordIter(
        path_imgrec=write_records(tmp_path / "a", [(BOXES, image)] * 20),
        **{"data_shape": (3, 100, 100), "batch_size": 20, "fill_value": 0, "crop_emit_mode": emit},
        **{"rand_mirror_prob": 0.5, "rand_pad_prob": 0.5, "max_pad_scale": 2, "rand_crop_prob": 1},
        **{"num_crop_sampler": 2, "min_crop_scales": [0.4, 0.6], "min_crop_overlaps": 0.1},
        **{"min_crop_aspect_ratios": 0.5, "max_crop_aspect_ratios": 2},
        **{"random_contrast_prob": 1, "max_random_contrast": 0.1},
    ).next()
    boxes = batch.label[0].asnumpy()[:, 7:]
    assert len(np.unique(boxes, axis=0)) > 15
    for pixels, box in zip(batch.data[0].asnumpy(), boxes, strict=True):
        y, x = np.nonzero(pixels[0] > 120)
        assert abs([x.min(), y.min(), x.max() + 1, y.max() + 1] - box * 100).max() <= 2
    same(batch.label[0][0, :7], np.array([3, 100, 100, 7, 2, 5, 0], "float32"))
