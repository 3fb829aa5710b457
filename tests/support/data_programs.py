"""Programs on records, images and datasets. Run as a module, it saves real MXNet's results.

They work in a folder with the files that tests/parity/test_data.py makes.
"""

import hashlib
import importlib
import os
import random
import sys
from pathlib import Path

import numpy as np

MAGIC = b"\x0a\x23\xd7\xce"
PAYLOADS = [b"", b"a", MAGIC, MAGIC * 3, b"abcd" + MAGIC + b"x", b"a" + MAGIC, MAGIC + b"abcd"]
OBJECTS = np.array([[0, 0.1, 0.2, 0.6, 0.7], [1, 0.5, 0.5, 0.9, 0.95]], "float32")


def write_payloads(mx, stem):
    file = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    for key, payload in enumerate(PAYLOADS):
        file.write_idx(key * 2**33, payload)
    file.close()


def records(mx):
    write_payloads(mx, mx.__name__)
    yield from (np.fromfile(f"{mx.__name__}.{kind}", "uint8") for kind in ("rec", "idx"))
    for stem in (mx.__name__, "ours" if mx.__name__ == "mxnet" else "mxnet"):
        file = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "r")
        yield repr([file.read_idx(key) for key in file.keys[1:]])
    for label in (1.5, [1, 2], np.ones((1, 2)), []):
        yield repr(mx.recordio.pack((7, label, 2**64 - 1, 3), b"x"))


def decoding(mx):
    for path in sorted(Path("kinds").iterdir()):
        yield from (mx.image.imread(str(path), flag) for flag in (0, 1))
        yield mx.img.imdecode(path.read_bytes(), to_rgb=False)


def geometry(mx):
    image, functions = mx.image.imread("a.png"), mx.image
    for interp in range(5):
        yield from (functions.imresize(image, *s, interp) for s in [(90, 70), (20, 13), (70, 9)])
    yield from (mx.nd.image.resize(image, s, interp=i) for s in [(90, 70), 20] for i in (0, 1, 4))
    yield from (functions.copyMakeBorder(image, 1, 2, 3, 60, kind) for kind in range(5))
    yield functions.copyMakeBorder(image, 1, 0, 0, 1, values=(1, 2))
    yield from (functions.resize_short(image, 20, interp) for interp in (2, 9, 10))
    for size in [(10, 20), (100, 90), (60, 7)] * 3:
        yield from functions.random_crop(image, size)
        yield from functions.center_crop(image, size)
        yield from functions.random_size_crop(image, size, 0.3, (0.5, 2))


def rotation(mx):
    image = mx.image.imread("a.png").astype("float32").transpose((2, 0, 1))
    for zooms in [(False, False), (True, False), (False, True)]:
        yield mx.image.imrotate(image, 30, *zooms)
        yield mx.image.imrotate(image.swapaxes(1, 2), -120, *zooms)
        yield mx.image.random_rotate(mx.nd.stack(image, image), (-180, 180), *zooms)


def augmenters(mx):
    for _ in range(6):
        image = mx.image.imread("a.png")
        for step in mx.image.CreateAugmenter((3, 8, 9), 20, 1, 1, 1, True, True, *[0.4] * 6):
            yield str(step.dumps())
            image = step(image)
            yield image.copy()


def detection_augmenters(mx):
    image = mx.image.imread("a.png")
    for step in [
        mx.image.DetRandomCropAug(),
        mx.image.DetRandomCropAug(0.7, (0.5, 2), (0.3, 0.6)),
        mx.image.DetRandomPadAug(),
        mx.image.DetRandomPadAug((1, 2), (1.5, 2), pad_val=(1, 2, 3)),
        mx.image.DetHorizontalFlipAug(0.5),
    ]:
        yield step.dumps()
        for _ in range(20):
            yield from step(image, OBJECTS.copy())
    yield str([s.dumps() for s in mx.image.CreateDetAugmenter((3, 8, 9), 5, 0.3, 0.4, 0.1, True)])


def epoch(batches):
    yield str([tuple(desc) for desc in batches.provide_data + batches.provide_label])
    for batch in batches:
        yield from (batch.data[0].copy(), batch.label[0].copy(), batch.pad)


def python_iterators(mx):
    for options in [
        {"path_imgrec": "a.rec"},
        {"path_imgrec": "a.rec", "last_batch_handle": "discard", "resize": 12},
        {"path_imgrec": "a.rec", "path_imgidx": "a.idx", "shuffle": True, "rand_crop": True}
        | {"last_batch_handle": "discard"},
        {"path_imglist": "a.lst", "path_root": ".", "label_width": 2},
        {"imglist": [[1, "a.png"], [2, "kinds/a.jpg"]], "path_root": "", "dtype": "int32"},
    ]:
        yield from epoch(mx.image.ImageIter(2, (3, 8, 9), **options))
    yield from epoch(mx.image.ImageDetIter(2, (3, 8, 9), "boxes.rec", rand_mirror=True))


def record_iterators(mx):
    for options in [
        {},
        {"resize": 24, "mirror": True, "mean_r": 1, "std_g": 2, "scale": 0.5},
        {"resize": 24, "inter_method": 9, "path_imgidx": "a.idx"},
        {"resize": 44, "inter_method": 2, "num_parts": 2, "part_index": 1},
        {"data_shape": (1, 50, 80)},
        {"data_shape": (3, 45, 61), "pad": 4, "fill_value": 9},
        {"data_shape": (3, 37, 53), "rotate": 30},
        {"data_shape": (3, 37, 53), "rotate": 100, "inter_method": 3},
        {"min_random_scale": 0.9, "max_random_scale": 0.9, "max_img_size": 30},
        {"min_aspect_ratio": 1.5, "max_aspect_ratio": 1.5},
        {"min_crop_size": 30, "max_crop_size": 30},
        {"path_imglist": "a.lst", "label_width": 2},
        {"mean_img": "mean.bin", "mirror": True, "std_r": 2, "mean_g": 3},
    ]:
        given = {"path_imgrec": "a.rec", "data_shape": (3, 20, 20), "batch_size": 2, "verbose": 0}
        yield from epoch(mx.io.ImageRecordIter(**given | options))
    for kind in (mx.io.ImageRecordUInt8Iter, mx.io.ImageRecordInt8Iter):
        yield from epoch(kind(**given, mean_r=100.6, mirror=True))
    for options in [
        {"resize_mode": "fit", "mean_r": 1, "std_r": 2},
        {"resize_mode": "shrink", "data_shape": (3, 60, 60)},
        {"rand_mirror_prob": 1, "label_pad_width": 14},
    ]:
        yield from epoch(mx.io.ImageDetRecordIter(**given | {"path_imgrec": "boxes.rec"} | options))


def loaders(mx):
    data = mx.gluon.data
    samples = data.ArrayDataset(mx.nd.arange(7), np.eye(7, dtype="int8"), range(7), [0.5] * 7)
    for view in (samples.shard(3, 1), samples.take(4), samples.filter(lambda s: s[2] % 2)):
        yield from next(iter(data.DataLoader(view.transform_first(np.negative), 9)))
    for last in ("keep", "discard", "rollover"):
        loader = data.DataLoader(samples, 3, shuffle=True, last_batch=last)
        for _ in range(2):
            yield len(loader)
            yield from (batch[2] for batch in loader)
    yield list(importlib.import_module(f"{mx.__name__}.gluon.contrib.data").IntervalSampler(7, 3))


def transforms(mx):
    t, image = mx.gluon.data.vision.transforms, mx.image.imread("a.png")
    steps = [t.Cast(), t.ToTensor(), t.Normalize(), t.CropResize(1, 2, 3, 4, 5, 1), t.RandomHue(1)]
    yield str([step(mx.sym.var("x")).name.replace(step.prefix, "") for step in steps])
    for steps in [
        [t.Resize(30, True), t.CenterCrop(24), t.ToTensor(), t.Normalize((0.4, 0.5, 0.6), 0.2)],
        [t.RandomResizedCrop((9, 12)), t.RandomApply(t.Resize((7, 5)))],
        [t.CropResize(1, 2, 30, 20, (8, 9), 1), t.Cast("float64")],
        [t.ToTensor(), t.Rotate(20), t.RandomRotation((-9, 9), rotate_with_proba=0.5)],
    ]:
        composed = t.Compose(steps)
        yield repr(composed)
        yield from (composed(image) for _ in range(4))


def at_hand(kind, **files):
    """The dataset, with the hashes of the files in the working folder."""

    def entry(name):
        if isinstance(name, (list, dict)):
            return (
                [*map(entry, name)] if isinstance(name, list) else {"train": entry(name["train"])}
            )
        return name, hashlib.sha1(Path(name).read_bytes()).hexdigest()

    class Local(kind):
        def _get_data(self):
            vars(self).update({key: entry(name) for key, name in files.items()})
            super()._get_data()

    return Local


def datasets(mx):
    vision = mx.gluon.data.vision
    text = importlib.import_module(f"{mx.__name__}.gluon.contrib.data.text")
    mnist = at_hand(vision.MNIST, _test_data="images.gz", _test_label="labels.gz")
    cifar10 = at_hand(vision.CIFAR10, _train_data=["10.bin"] * 2, _test_data=["10.bin"])
    cifar100 = at_hand(vision.CIFAR100, _train_data=["100.bin"], _test_data=["100.bin"])
    words = at_hand(text.WikiText2, _data_file={"train": "words.txt"})(".", seq_len=4)
    yield str((words.vocabulary.idx_to_token, sorted(words.frequencies.items())))
    for dataset in [
        *(mnist(".", False), cifar10("."), cifar100("."), cifar100(".", True), words),
        *(vision.ImageRecordDataset("a.rec", 0), vision.ImageFolderDataset("classes")),
    ]:
        yield len(dataset)
        yield from dataset[1]
        yield type(dataset[1][1]).__name__


# Each with the greatest difference that it may show.
PROGRAMS = {
    **dict.fromkeys([records, decoding, geometry, loaders, datasets], 0),
    **dict.fromkeys([detection_augmenters, python_iterators, record_iterators, transforms], 2e-5),
    **dict.fromkeys([augmenters, rotation], 5e-3),
}


def results(mx, program):
    random.seed(0)
    np.random.seed(0)
    return [r.asnumpy() if hasattr(r, "asnumpy") else np.asarray(r) for r in program(mx)]


if __name__ == "__main__":
    import mxnet

    os.chdir(Path(sys.argv[1]).parent)
    os.environ["MXNET_GLUON_REPO"] = Path("absent").resolve().as_uri()
    saved = {f"{p.__name__}#{i}": r for p in PROGRAMS for i, r in enumerate(results(mxnet, p))}
    np.savez(sys.argv[1], **saved)
