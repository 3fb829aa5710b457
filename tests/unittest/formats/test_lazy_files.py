"""Keeping lazy arrays, and getting them back, at the cost of what was written."""

import copy
import pickle
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy

import widend as mx
from support.helpers import DATA, MIB, linux_only, preloading, refused, run_python, same
from widend import _cli, nd
from widend._formats import holes
from widend._native import _runtime

pytestmark = linux_only

SUFFIXES = [".params", ".safetensors", ".npy", ".npz"]
ROWS = 2**33
IDS = [0, 341, 342, 2**31, 2**32 + 5, ROWS - 1]
VALUES = np.array([[1, 2, 3], [0, 0, 4], [5, 0, 0], [-0.0, 0, 0], [6, 7, 8], [0, 9, 0]], "float32")


@pytest.fixture
def giant():
    table = nd.zeros((ROWS, 3))
    table[nd.array(IDS, dtype="int64")] = nd.array(VALUES)
    return table


def is_the_giant(table):
    assert table.shape == (ROWS, 3) and table.stype == "default"
    rows = table[nd.array([*IDS, 1, 2**32, ROWS - 2], dtype="int64")].asnumpy()
    assert rows.tobytes() == VALUES.tobytes() + bytes(36)
    runs = _runtime.nonzero_runs(table).asnumpy()
    assert (runs[:, 1] - runs[:, 0]).sum() < 1000


def disk_used(path):
    return path.stat().st_blocks * 512


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_giant_is_saved_loaded_mapped_and_converted(suffix, giant, tmp_path):
    path, again = tmp_path / f"a{suffix}", tmp_path / "again.params"
    nd.save(path, giant)
    assert disk_used(path) < MIB
    for mode in (None, "r", "c"):
        (loaded,) = nd.load(path, mode)
        is_the_giant(loaded)
    loaded[77] = loaded[IDS[1]] = 1
    nd.save(again, loaded)
    assert disk_used(again) < MIB
    same(nd.load(again)[0][[0, 77, IDS[1]]], [[1, 2, 3], [1, 1, 1], [1, 1, 1]])
    for other in SUFFIXES:
        target = tmp_path / f"b{other}"
        assert _cli.main(["convert", str(path), str(target)]) == 0 and disk_used(target) < MIB
        is_the_giant(*nd.load(target))


def test_other_programs_read_files_with_holes(tmp_path):
    rng, want = np.random.default_rng(0), np.zeros(3 * MIB + 7, "int8")
    table = nd.zeros(want.shape, dtype="int8")
    for start, length in zip(rng.integers(0, MIB, 20), rng.integers(1, 9000, 20), strict=True):
        want[start : start + length] = rng.integers(-1, 2, length)
        table[start : start + length] = want[start : start + length]
    arrays = {"odd": table[3:], "none": nd.zeros(MIB), "small": nd.ones(3), "last": table}
    values = {"odd": want[3:], "none": np.zeros(MIB, "f4"), "small": np.ones(3, "f4"), "last": want}
    for name, read in (("a.npz", np.load), ("a.safetensors", safetensors.numpy.load_file)):
        nd.save(tmp_path / name, arrays)
        assert disk_used(tmp_path / name) < MIB
        for got in (dict(read(tmp_path / name)), nd.load(tmp_path / name)):
            for key in values:
                same(got[key], values[key])
    nd.save(tmp_path / "lazy", arrays)
    nd.save(tmp_path / "whole", {key: nd.array(x, dtype=x.dtype) for key, x in values.items()})
    assert (tmp_path / "lazy").read_bytes() == (tmp_path / "whole").read_bytes()


def test_an_archive_with_holes_keeps_its_checksum(giant, tmp_path):
    nd.save(path := tmp_path / "a.npz", giant)
    with zipfile.ZipFile(path) as archive:
        assert archive.infolist()[0].file_size > 12 * ROWS
    with open(path, "r+b") as file:
        file.seek(2**35)
        file.write(b"\1")
    with refused(ValueError, "damaged.*CRC"):
        nd.load(path)


@pytest.mark.parametrize("gap", [0, 1, 255, 4097, MIB + 3])
def test_the_checksum_of_a_hole(gap):
    crc, runs = holes.Crc(7), [(gap, memoryview(b"ab")), (2 * gap + 2, memoryview(b"c"))]
    list(crc.adding(runs, 3 * gap + 3))
    assert crc.value == zlib.crc32(bytes(gap).join([b"", b"ab", b"c", b""]), 7)


def test_pickles_and_copies(giant):
    pickled = pickle.dumps(giant)
    assert len(pickled) < 2000
    for duplicate in (pickle.loads(pickled), copy.copy(giant), copy.deepcopy(giant)):
        is_the_giant(duplicate)
        duplicate[0] = 0
    is_the_giant(giant)
    blank = pickle.loads(pickle.dumps(nd.zeros(2**35, mx.cpu(1), "complex64")))
    assert (blank.shape, blank.context, blank.dtype) == ((2**35,), mx.cpu(1), np.complex64)
    is_the_giant(pickle.loads((DATA / "lazy-array-v2.pickle").read_bytes()))


def test_damaged_pickles(giant):
    restore, (*start, ranges, values) = giant.__reduce__()
    beyond = np.array([2**50, 2**50 + 1], "<i8").tobytes()
    for contents in ((ranges, values[1:]), (ranges[1:], values), (beyond, b"\1")):
        with refused(ValueError, "damaged|not within"):
            restore(*start, *contents)


ON_ANY_KERNEL = """
    import os
    os.chdir({folder!r})
    def page_tables():
        return int(open("/proc/self/status").read().split("VmPTE:")[1].split()[0]) * 1024
    ids = nd.array([3, 2**32, 2**34 - 1], dtype="int64")
    bags = mx.embedding.EmbeddingBags([(2**34, 4)], optimizer="adam", init="zeros")
    with autograd.record():
        out = bags(ids[:2], [0, 2])
    out.backward()
    table = bags.weights[0]
    table[ids[2:]] = 2
    # Other libraries write without telling: one still could, and one has finished.
    kept = np.asarray(table[2**20 : 2**21])
    kept[-1] = 3
    nd.from_dlpack(table[2**30 : 2**30 + 9].to_dlpack_for_read())[8] = 5
    np.asarray(table[2**31 : 2**31 + 2**20])[5] = 4
    ids = nd.concat(ids, nd.array([2**21 - 1, 2**30 + 8, 2**31 + 5], dtype="int64"), dim=0)
    want = table[ids].asnumpy()
    assert want.all()
    for _ in range(2):
        bags.save("bags")
        nd.save("array", table)
        weights = mx.embedding.EmbeddingBags.load("bags").weights[0]
        for loaded in (weights, nd.load("array")[0], table):
            assert np.array_equal(loaded[ids].asnumpy(), want)
        kept = None
    assert page_tables() < 8 * MIB and os.stat("array").st_blocks * 512 < MIB
    # What was read for the search has been given back.
    import ctypes
    present = (ctypes.c_ubyte * 4096)()
    address = ctypes.c_void_p(table[2**31:]._address)
    assert ctypes.CDLL(None).mincore(address, ctypes.c_size_t(16 * MIB), present) == 0
    assert sum(present) == 1
"""


@pytest.mark.parametrize("kernel", ["blank", "hidden"])
def test_saving_where_the_kernel_does_not_tell_of_pages(kernel, tmp_path):
    code, mock = ON_ANY_KERNEL.format(folder=str(tmp_path)), preloading("pagemap_mock", tmp_path)
    assert run_python(code, **mock, MOCK_KERNEL=kernel).split() == ["mocked"]
