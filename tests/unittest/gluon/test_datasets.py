import functools
import gzip
import hashlib
import http.server
import io
import os
import pickle
import struct
import tarfile
import threading
import zipfile

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from support.images import encoded, photo, write_records
from widend.gluon import data
from widend.gluon.contrib.data import IntervalSampler, WikiText2
from widend.gluon.data import vision
from widend.gluon.data.vision import transforms


def test_views():
    numbers = data.SimpleDataset(range(7))
    assert [list(numbers.shard(3, i)) for i in range(3)] == [[0, 1, 2], [3, 4], [5, 6]]
    assert list(numbers.take(9).filter(lambda n: n > 4)) == [5, 6]
    assert list(numbers.sample(IntervalSampler(7, 3))) == [0, 3, 6, 1, 4, 2, 5]
    assert len(IntervalSampler(7, 3, rollover=False)) == 3
    assert data.SimpleDataset(range(2**60)).shard(2, 1).take(2**40)[-1] == 2**59 + 2**40 - 1
    pairs = data.ArrayDataset([-1], mx.nd.array([2**53 + 1])).transform_first(abs)
    assert pickle.loads(pickle.dumps(pairs))[0] == (1, 2**53 + 1)
    assert list(pairs.transform(max, lazy=False)) == [2**53 + 1]
    for call in (lambda: numbers.shard(2, 2), lambda: data.ArrayDataset([1], [1, 2])):
        with refused(AssertionError, "2"):
            call()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("thread_pool", [False, True])
def test_workers_share_a_file_of_images(thread_pool, tmp_path):
    path = write_records(tmp_path / "a", [(i, photo(i)) for i in range(8)])
    steps = [transforms.CenterCrop(600), transforms.Resize(9), transforms.ToTensor()]
    images = vision.ImageRecordDataset(path).transform_first(transforms.Compose(steps))
    wanted = [images[i][0].asnumpy() for i in range(8)]  # OpenCV starts its threads here.
    loader = data.DataLoader(images, 1, num_workers=2, thread_pool=thread_pool, timeout=20)
    same(np.concatenate([batch.asnumpy() for batch, _ in loader]), np.stack(wanted))


def test_folders(tmp_path):
    for name in ("dog/b.PNG", "dog/._b.png", "cat/a.png", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(photo()))
    with pytest.warns(UserWarning, match="and 1 more"):
        images = vision.ImageFolderDataset(tmp_path, 0, lambda image, label: (image.shape, label))
    assert images.synsets == ["cat", "dog"] and list(images) == [((37, 53, 1), n) for n in (0, 1)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, (1, 2, 3))]),
        lambda: transforms.Resize(9, keep_ratio=True),
        lambda: transforms.CropResize(1, 2, 8, 9, (4, 5)),
        lambda: transforms.Cast("float16"),
        transforms.RandomFlipLeftRight,
        transforms.RandomFlipTopBottom,
        lambda: transforms.RandomBrightness(0.5),
        lambda: transforms.RandomContrast(0.5),
        lambda: transforms.RandomSaturation(0.5),
        lambda: transforms.RandomHue(0.5),
        lambda: transforms.RandomLighting(0.5),
        lambda: transforms.RandomColorJitter(0.1, 0.2, 0.3, 0.4),
    ],
)
@pytest.mark.filterwarnings("ignore:.*HybridSequential")
def test_hybridizing_changes_no_transform(make):
    images = [mx.nd.array(photo(0, 20 + i % 3, 20), dtype="uint8") for i in range(8)]
    transform, runs = make(), []
    for active in (False, True):
        transform.hybridize(active)
        mx.random.seed(0)
        runs.append([transform(image).asnumpy() for image in images])
    for got, want in zip(*runs, strict=True):
        same(got, want)
    assert any(
        got.dtype != np.uint8 or not np.array_equal(got, image.asnumpy())
        for got, image in zip(runs[0], images, strict=True)
    )


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a file into a local repository, and gives its name and hash."""

    def put(namespace, name, contents):
        (folder := tmp_path / "gluon/dataset" / namespace).mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
        return name, hashlib.sha1(contents).hexdigest()

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield put
        server.shutdown()


def test_mnist_is_downloaded_once(publish, tmp_path):
    class Small(vision.FashionMNIST):
        _test_data, _test_label = (
            publish("fashion-mnist", name, gzip.compress(contents))
            for name, contents in [
                ("x.gz", struct.pack(">4I", 2051, 1, 28, 28) + bytes(784)),
                ("y.gz", struct.pack(">2I", 2049, 1) + b"\7"),
            ]
        )

    ((image, label),) = Small(train=False)
    assert (image.shape, image.dtype, label) == ((28, 28, 1), np.uint8, 7)
    (tmp_path / "gluon").rename(tmp_path / "gone")
    assert len(Small(tmp_path / "home/datasets/fashion-mnist", False)) == 1


def test_only_the_wanted_files_leave_an_archive(publish, tmp_path):
    row, archive = b"\1\2" + bytes(3072), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in ("folder/train.bin", "../other"):
            (member := tarfile.TarInfo(name)).size = len(row)
            tar.addfile(member, io.BytesIO(row))

    class Small(vision.CIFAR100):
        _archive_file = publish("cifar100", "a.tar.gz", archive.getvalue())
        _train_data = (("train.bin", hashlib.sha1(row).hexdigest()),)

    assert Small()[0][1] == 1
    (tmp_path / "home/datasets/cifar100/train.bin").write_bytes(b"damaged")
    assert Small(fine_label=True)[0][1] == 2
    assert [names for _, _, names in os.walk(tmp_path / "home") if "other" in names] == []
    with refused(ValueError, "has no test.bin"):
        Small(train=False)


def test_text(publish):
    text, archive = b"a b a\r\n\r\nb a\r\n", io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("folder/words", text)
    files = {"test": ("words", hashlib.sha1(text).hexdigest())}

    class Small(WikiText2):
        _archive_file, _data_file = publish("wikitext-2", "a.zip", archive.getvalue()), files

    words = Small(segment="test", seq_len=3)
    assert words.vocabulary.idx_to_token == ["<unk>", "<eos>", "a", "b"] and len(words) == 2
    assert [part.asnumpy().tolist() for part in words[1]] == [[1, 3, 2], [3, 2, 1]]
