"""Iterators over files, as people save them."""

import gzip
import struct

import numpy as np
import pytest

from support.helpers import refused, same
from widend import io
from widend.io import _text


@pytest.fixture
def write(tmp_path):
    def to_file(text, name="data"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return to_file


@pytest.fixture(autouse=True, params=[4, 2**22], ids=["many blocks", "one block"])
def block(request, monkeypatch):
    monkeypatch.setattr(_text, "_BLOCK", request.param)


def csv(path, **options):
    return io.CSVIter(data_csv=path, data_shape=(2,), batch_size=2, **options)


def libsvm(path, width=3, **options):
    return io.LibSVMIter(data_libsvm=path, data_shape=(width,), batch_size=2, **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1,2\r\n3,4\r\n",
        "1,2\r3,4",
        "\n1;2\n;\n\n3;4\n",
        "1\t2\n3\t4",
        " 1  2\n 3  4",
        "1|2\n3|4",
        '"1","2"\n"3","4"',
        "1, 2,\n3,\t4,\n,,\n",
        "1.0,+2e0\n3.,4",
    ],
)
def test_forms_of_csv(text, write):
    (batch,) = csv(write(text))
    same(batch.data[0], np.array([[1, 2], [3, 4]], "float32"))


@pytest.mark.parametrize(
    "text, dtype, message",
    [
        ("a,b\n1,2", None, "line 1: 'a' is not a number.*skip_rows=1"),
        ("1,2\n\n3,NA", None, "line 3: 'NA' is not a number"),
        ("1,2\n3,1_0", None, "line 2: '1_0' is not"),
        ("1,2\n,4", None, "line 2: value 1 is missing"),
        ("1,2\n3,4,5", None, "line 2: has 3 values"),
        ("1,5;2,5", None, "line 1: '1,5'.*point"),
        ("1,2".encode("utf-16"), None, "line 1: this is not UTF-8"),
        ("\n", None, "no samples"),
        ("1,1e999", None, "line 1: 1e999"),
        (f"0.5,{2**53 + 1}", None, "cannot be read exactly"),
        (f"1,{2**64 + 1}", "int64", "cannot be read exactly"),
        (f"1,{2**24 + 1}", "float32", "float32 cannot hold"),
        (f"1,{2**32}", "int32", "int32 cannot hold"),
        ("1,2.5", "int64", "int64 cannot hold 2.5"),
    ],
)
def test_bad_csv_is_refused(text, dtype, message, write):
    with refused(ValueError, message):
        csv(write(text), dtype=dtype)


@pytest.mark.parametrize("big, dtype", [(2**32 + 1, "float64"), (2**53 + 1, "int64")])
def test_ids_stay_exact(big, dtype, write):
    want = np.array([[1, 2], [3, big]], dtype)
    same(csv(write(f"a title\nx,y\n1,2\n3,{big}"), skip_rows=2).next().data[0], want)
    batch = libsvm(write(f"1 0:1\n{big} {big}:{big}"), big + 1).next()
    assert batch.data[0].indices.asnumpy().tolist() == [0, big]
    for values in (batch.data[0].data, batch.label[0]):
        same(values, np.array([1, big], dtype))


def test_labels_padding_and_parts(write):
    data, labels = write("1,2\n3,4\n5,6"), write("7\n8\n9", "labels")
    batches = csv(data, label_csv=labels, label_name="y")
    assert batches.provide_label == [("y", (2,))]
    for _ in range(2):
        assert [(b.label[0].asnumpy().tolist(), b.pad) for b in batches] == [
            ([7, 8], 0),
            ([9, 7], 1),
        ]
        batches.reset()
    same(csv(data, num_parts=2, part_index=1).next().data[0], [[3, 4], [5, 6]])
    with refused(ValueError, "3 samples but 1 labels"):
        csv(data, label_csv=write("1", "labels"))
    with refused(FileNotFoundError, "CSVIter"):
        csv(data.with_name("missing"))
    with refused(TypeError, "no parameter `shuffle`"):
        csv(data, shuffle=True)


def test_forms_of_libsvm(write):
    path = write("\ufeff# a comment\r\n+1 qid:3 2:5\t0:.5 # another\r\n\r\n-1\r\n")
    (batch,) = libsvm(path)
    same(batch.data[0], [[0.5, 0, 5], [0, 0, 0]])
    same(batch.label[0], [1, -1])
    assert libsvm(path, label_libsvm=path, label_shape=3).next().label[0].stype == "csr"


@pytest.mark.parametrize(
    "line, message",
    [
        ("1 3:1", "index 3 is outside"),
        ("1 1:1 1:2", "index 1 occurs twice"),
        ("1 -1:1", "'-1:1' is not of the form"),
        ("1 1:1:1", "'1:1:1' is not of the form"),
        ("1 1:x", "'x' is not a number"),
        ("cat 1:1", "'cat' is not a number"),
    ],
)
def test_bad_libsvm_is_refused(line, message, write):
    with refused(ValueError, f"line 2: {message}"):
        libsvm(write(f"0 0:1\n{line}"))


def test_mnist(write):
    images = struct.pack(">4i", 2051, 3, 1, 1) + bytes([0, 64, 128])
    label = write(gzip.compress(struct.pack(">2i", 2049, 3) + bytes([0, 1, 2])), "labels")
    batches = list(io.MNISTIter(image=write(images), label=label, batch_size=2))
    assert [batch.pad for batch in batches] == [0, 1]
    for batch in batches:
        same(batch.data[0] * 4, batch.label[0].asnumpy().reshape(2, 1, 1, 1))
    for bad in (images[:-1], images[:6], gzip.compress(images)[:-9]):
        with refused(ValueError, "MNISTIter"):
            io.MNISTIter(image=write(bad), label=label)
