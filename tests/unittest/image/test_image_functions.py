import random

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from support.images import BOXES, encoded, photo, write_records
from widend import image, nd


@pytest.fixture
def src():
    return image.imdecode(encoded(photo()))


def test_decoding(src):
    same(src, photo())
    out = nd.empty((37, 53, 3), dtype="uint8")
    assert image.imdecode(np.frombuffer(encoded(photo()), "uint8"), 1, False, out) is out
    same(out, photo()[..., ::-1])


@pytest.mark.parametrize(
    "call, kind, cause",
    [
        (lambda x: image.imread("absent.png"), FileNotFoundError, "imread"),
        (lambda x: image.imdecode(b""), ValueError, "not an image"),
        (lambda x: image.imdecode(encoded(photo())[:900]), ValueError, "cut short"),
        (lambda x: image.imdecode("text"), ValueError, "`buf`"),
        (lambda x: image.imresize(x, 0, 1), ValueError, "`w`"),
        (lambda x: image.imresize(x, 2**30, 2**30), MemoryError, "memory"),
        (lambda x: image.imresize(x, 1, 1, 5), ValueError, "`interp`"),
        (lambda x: image.imresize(photo(), 1, 1), TypeError, "NDArray"),
        (lambda x: image.fixed_crop(x, 500, 0, 10, 10), ValueError, "does not begin within"),
        (lambda x: image.center_crop(x, 5), TypeError, "a width and a height"),
        (lambda x: image.copyMakeBorder(x, 1, 1, 1, -1), ValueError, "`right`"),
        (lambda x: image.imrotate(x, 3), TypeError, "floats"),
        (lambda x: image.imrotate(x * 1.0, 3, True, True), ValueError, "only one"),
        (lambda x: image.imrotate(nd.ones((2, 1, 3, 3)), nd.ones(3)), ValueError, "3 angles"),
        (lambda x: image.CreateAugmenter((3, 2, 2), mean=[1, 2]), AssertionError, "`mean`"),
        (lambda x: image.DetRandomCropAug(area_range=(1, 0.5)), ValueError, "`area_range`"),
        (lambda x: image.ImageIter(1, (3, 2, 2)), AssertionError, "needs"),
        (lambda x: image.ImageIter(1, (3, 2, 2), imglist=[], crop=1), TypeError, "crop"),
    ],
)
def test_refusals(call, kind, cause, src):
    with refused(kind, cause):
        call(src)


def test_resizing_keeps_dtypes_and_gradients(src):
    for dtype in ("float16", "int32", "float64"):
        same(
            image.imresize(src.astype(dtype), 9, 7, 0),
            image.imresize(src, 9, 7, 0).asnumpy().astype(dtype),
        )
    pixels = src.astype("float32")
    pixels.attach_grad()
    with mx.autograd.record():
        out = image.center_crop(image.copyMakeBorder(pixels, 0, 0, 0, 0), (60, 60), 1)[0]
    out.backward()
    assert pixels.grad.sum().asscalar() == pytest.approx(out.size)


def test_augmenters_leave_their_input_alone_and_treat_bytes_as_floats(src):
    steps = image.CreateAugmenter((3, 8, 9), 20, 1, 1, 1, True, True, *[0.5] * 5, 1)[4:]
    floats = src.astype("float32")
    for step in [*steps, *steps[0].ts]:
        results = []
        for given in (src, floats):
            random.seed(0)
            np.random.seed(0)
            results.append(step(given).asnumpy())
        same(*results)
        same(floats, photo().astype("float32"))


def test_boxes_follow_their_objects():
    pixels, objects = np.zeros((50, 50, 3), "uint8"), np.array([BOXES[2:]])
    pixels[10:35, 5:30] = 255
    steps = image.CreateDetAugmenter((3, 100, 100), 0, 0.7, 0.7, 0, True, pad_val=0, inter_method=1)
    random.seed(0)
    for _ in range(20):
        sample = nd.array(pixels, dtype="uint8"), objects
        for step in steps:
            sample = step(*sample)
        y, x = np.nonzero(sample[0].asnumpy()[..., 0] > 127)
        assert abs([x.min(), y.min(), x.max() + 1, y.max() + 1] - sample[1][0, 1:] * 100).max() <= 2
    assert objects.tolist() == [BOXES[2:]]


def epoch(batches):
    found = [(batch.label[0].asnumpy().tolist(), batch.pad) for batch in batches]
    batches.reset()
    return found


def test_last_batches_parts_and_shuffling(tmp_path):
    path = write_records(tmp_path / "a", [(i, photo()) for i in range(5)])
    rolling = image.ImageIter(3, (3, 4, 4), path_imgrec=path, last_batch_handle="roll_over")
    assert epoch(rolling) + epoch(rolling) == [([0, 1, 2], 0), ([3, 4, 0], 0), ([1, 2, 3], 0)]
    rolling.hard_reset()
    assert epoch(rolling) == [([0, 1, 2], 0)]
    last = image.ImageIter(7, (3, 4, 4), path_imgrec=path, num_parts=2, part_index=1)
    assert epoch(last) == [([2, 3, 4, 2, 3, 4, 2], 4)]
    random.seed(0)
    ((labels, _),) = epoch(image.ImageIter(5, (3, 4, 4), path_imgrec=path, shuffle=True))
    assert labels != sorted(labels) == [0, 1, 2, 3, 4]


def test_errors_name_the_image(tmp_path):
    (tmp_path / "a.png").write_bytes(b"text")
    with refused(ValueError, "a.png.*not an image"):
        image.ImageIter(1, (3, 4, 4), imglist=[[0, "a.png"]], path_root=tmp_path).next()
    path = write_records(tmp_path / "a", [(BOXES, photo()), (BOXES[:-1], photo())])
    with refused(ValueError, "record at byte .* whole objects"):
        image.ImageDetIter(1, (3, 4, 4), path)


def test_label_shapes_and_drawing(tmp_path):
    one, two = (
        image.ImageDetIter(1, (3, 20, 20), write_records(tmp_path / "a", [(label, photo())]))
        for label in (BOXES, BOXES + BOXES[2:])
    )
    assert one.sync_label_shape(two) is two and one.provide_label == [("label", (1, 2, 5))]
    same(one.next().label[0], np.array([[BOXES[2:], [-1] * 5]], "float32"))
    with refused(ValueError, "2 or more"):
        two.reshape((3, 5, 5), (1, 5))
    (drawn,) = two.draw_next((1, 2, 3), id2labels={0: "cat"})
    assert drawn.shape == (20, 20, 3) and drawn[13, 6].tolist() == [1, 2, 3]


def test_a_crop_ends_with_the_image():
    x = nd.ones((4, 6, 3))
    assert image.fixed_crop(x, 4, 1, 5, 5).shape == (3, 2, 3)
    assert image.fixed_crop(x, 4, 1, 5, 5, size=(5, 5)).shape == (5, 5, 3)


def test_a_numpy_image_is_normalized():
    result = image.color_normalize(np.ones((1, 1, 3)), np.array([1, 2, 3]), np.array([1, 2, 4]))
    assert isinstance(result, np.ndarray) and result.tolist() == [[[0, -0.5, -0.5]]]
