"""Pickles, and memory that is shared with NumPy."""

import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.helpers import DTYPES, array, numpy_dtype, refused, same
from widend import nd


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_pickles_keep_values_storage_type_and_device(dtype):
    grid = array(np.eye(3), dtype)
    for x in (grid, grid[1:], grid[:0], array(1, dtype), *map(grid.tostype, ("csr", "row_sparse"))):
        for protocol in (2, pickle.HIGHEST_PROTOCOL):
            back = pickle.loads(pickle.dumps(x, protocol))
            assert (type(back), back.context) == (type(x), x.context)
            same(back, x.asnumpy())


def test_a_stored_pickle_loads_and_a_newer_one_says_so():
    stored = Path(__file__).with_name("data") / "arrays-v1.pickle"
    dense, csr = pickle.loads(stored.read_bytes())
    same(dense, np.array([[2**60 + 1, -2]]))
    assert (dense.context, csr.stype) == (mx.cpu(1), "csr")
    same(csr, np.eye(2, dtype="float32"))
    restore, (_, *fields) = dense.__reduce__()
    with refused(ValueError, "version 2"):
        restore(2, *fields)


@pytest.mark.parametrize("dtype", DTYPES)
def test_from_numpy_shares_and_keeps_its_source_alive(dtype):
    source = np.ones((2, 3), numpy_dtype(dtype))
    x, alive = nd.from_numpy(source), weakref.ref(source)
    x[0] = 0
    assert not source[0].any() and not source.flags.writeable and x.writable
    row = x[1]
    del source, x
    gc.collect()
    same(row, np.ones(3, numpy_dtype(dtype)))
    del row
    assert alive() is None


def test_a_read_only_source_gives_a_read_only_array():
    x = nd.from_numpy(np.frombuffer(bytes(48), "float32").reshape(3, 4))
    assert not x.writable
    for key in (np.s_[:], np.s_[:, 1], [0, 2]):
        for value in (0, 1):
            with refused(ValueError, "read-only"):
                x[key] = value
    for write in (lambda: x.__iadd__(1), x.to_dlpack_for_write, lambda: nd.sort(x + 1, out=x)):
        with refused(ValueError, "read-only"):
            write()
    other = nd.zeros((3, 4))
    with refused(ValueError, "read-only"):
        nd.split(nd.ones((3, 8)), 2, out=[other, x])
    with refused(ValueError, "read-only"):
        mx.autograd.mark_variables(other, x)
    same(x + other + 1, np.ones((3, 4), "float32"))


def test_from_numpy_copies_only_if_asked():
    source = np.arange(6).reshape(2, 3).T
    with refused(ValueError, "zero_copy=False"):
        nd.from_numpy(source)
    same(nd.from_numpy(source, zero_copy=False), source)
    assert source.flags.writeable
    with refused(TypeError, "int16"):
        nd.from_numpy(np.ones(1, "int16"))


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_capsule_shares_memory_and_serves_once(dtype):
    x = nd.zeros((2, 3), dtype=dtype)
    capsule = nd.to_dlpack_for_write(x[1])
    y = nd.from_dlpack(capsule)
    y[:] = 1
    same(x, np.array([[0] * 3, [1] * 3], numpy_dtype(dtype)))
    assert y.context == x.context
    with refused(TypeError, "has not been used"):
        nd.from_dlpack(capsule)


class Exporter:
    def __init__(self, capsule):
        self.capsule = capsule

    def __dlpack__(self, **_):
        return self.capsule

    def __dlpack_device__(self):
        return 1, 0


def test_capsules_to_and_from_numpy():
    same(
        np.from_dlpack(Exporter(nd.arange(6).reshape(2, 3).to_dlpack_for_read())),
        [[0, 1, 2], [3, 4, 5]],
    )
    source = np.arange(6).reshape(2, 3)
    x, alive = nd.from_dlpack(source), weakref.ref(source)
    x += 1
    same(source, [[1, 2, 3], [4, 5, 6]])
    with refused(ValueError, "not contiguous"):
        nd.from_dlpack(source.T)
    owner = weakref.ref(source.base)
    del source, x
    gc.collect()
    assert alive() is None and owner() is None
