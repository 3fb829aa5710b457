"""Records, images, loaders and datasets, on widend and on real MXNet 1.9.1."""

import gzip
import struct

import cv2
import numpy as np
import pytest

import widend as mx
from support import data_programs
from support.helpers import peer_results
from support.images import BOXES, encoded, photo, write_records

# EXIF data that say that the image is to be turned by a quarter.
EXIF = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, image = tmp_path_factory.mktemp("data"), photo()
    jpeg, noise = encoded(image, ".jpg"), np.random.RandomState(0).bytes
    for name, contents in {
        "a.png": encoded(image),
        "a.lst": "".join(f"{10 + i}\t{i}\t0.5\ta.png\n" for i in range(5)).encode(),
        "kinds/a.jpg": jpeg,
        "kinds/turned.jpg": jpeg[:2] + EXIF + jpeg[2:],
        "kinds/not_turned.jpg": jpeg[:20] + EXIF + jpeg[20:],
        "kinds/gray.jpg": encoded(image[..., :1], ".jpg"),
        "kinds/deep.png": encoded(image.astype("uint16") * 200),
        "kinds/alpha.png": cv2.imencode(".png", image[..., [0, 1, 2, 0]])[1].tobytes(),
        "classes/cat/a.JPG": jpeg,
        "classes/dog/a.png": encoded(image),
        "images.gz": gzip.compress(struct.pack(">4I", 2051, 2, 28, 28) + noise(2 * 784)),
        "labels.gz": gzip.compress(struct.pack(">2I", 2049, 2) + noise(2)),
        "10.bin": noise(2 * 3073),
        "100.bin": noise(2 * 3074),
        "words.txt": b" \n = a b = \n\n c a a <unk> \n d b\n",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)
    write_records(folder / "a", [(i, photo(i)) for i in range(5)])
    write_records(folder / "boxes", [(BOXES + BOXES[2:] * (i % 2), photo(i)) for i in range(3)])
    data_programs.write_payloads(mx, folder / "ours")
    return folder


@pytest.fixture(scope="module")
def mxnet_results(folder):
    return peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.data_programs", folder / "all.npz")


@pytest.mark.parametrize("program", data_programs.PROGRAMS, ids=lambda program: program.__name__)
def test_same_results(program, mxnet_results, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MXNET_GLUON_REPO", (folder / "absent").as_uri())
    theirs = {
        k: value for k, value in mxnet_results.items() if k.startswith(f"{program.__name__}#")
    }
    for got, (key, want) in zip(data_programs.results(mx, program), theirs.items(), strict=True):
        if want.dtype.kind == "U":
            assert str(got) == str(want), key
        else:
            assert (got.shape, got.dtype) == (want.shape, want.dtype), key
            if program is data_programs.geometry and want.ndim == 3:
                # OpenCV's versions round a few bicubic pixels differently.
                assert abs(got.astype(int) - want).max() <= 1 and (got != want).mean() < 1e-3, key
                continue
            np.testing.assert_allclose(got, want, 0, data_programs.PROGRAMS[program], err_msg=key)
