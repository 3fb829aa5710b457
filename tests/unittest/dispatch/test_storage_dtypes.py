"""int16, uint16, uint32, uint64 and the 8-bit floats. Files have their own tests."""

import pickle

import numpy as np
import pytest

from support.helpers import DTYPES, STORAGE_DTYPES, array, numpy_dtype, refused, same
from widend import nd

pytestmark = pytest.mark.each_device

INTEGERS, FLOAT8 = STORAGE_DTYPES[:4], STORAGE_DTYPES[4:]


def extremes(dtype):
    if dtype in FLOAT8:
        return np.array([[-448, 0, 2**-9], [1.5, 448, 3]]).astype(numpy_dtype(dtype))
    limits = np.iinfo(dtype)
    return np.array([[limits.min, 0, 1], [limits.max - 1, limits.max, 3]], dtype)


def same_bits(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.asnumpy().tobytes() == want.tobytes()


@pytest.mark.parametrize("dtype", STORAGE_DTYPES)
def test_they_are_made_moved_and_indexed(dtype):
    values = extremes(dtype)
    x = array(values)
    for got, want in [
        (nd.array(values.tolist(), dtype=dtype), values),
        (nd.zeros(3, dtype=dtype), np.zeros(3, values.dtype)),
        (nd.full(2, values[1, 1].item(), dtype=dtype), values[1, [1, 1]]),
        (nd.arange(4, dtype=dtype), np.arange(4).astype(values.dtype)),
        (x.ones_like(), np.ones_like(values)),
        (pickle.loads(pickle.dumps(x)), values),
        (x.T, values.T),
        (x[::-1, [2, 0]], values[::-1, [2, 0]]),
        (x[x > 1], values[values > 1]),
        (nd.concat(x, x, dim=0), np.concatenate([values, values])),
        (nd.where(x > 1, x, x[::-1]), np.where(values > 1, values, values[::-1])),
        (nd.Embedding(nd.array([1, 0]), x, 2, 3), values[::-1]),
    ]:
        same_bits(got, want)
    x[0], x[1, [0, 2]] = x[1], values[0, 0].item()
    values[0], values[1, [0, 2]] = values[1], values[0, 0]
    same_bits(x, values)
    assert x[0, 1].asscalar() == values[0, 1]


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_8_bit_float_is_read_and_rounded_as_ml_dtypes_does(dtype):
    every = np.arange(256, dtype="uint8").view(numpy_dtype(dtype))
    same(array(every).astype("float64"), every.astype("float64"))
    halves = np.arange(2**16, dtype="uint16").view("float16")
    with np.errstate(all="ignore"):
        want = halves.astype("float32").astype(every.dtype)
    for source in ("float16", "float32", "float64"):
        same(array(halves).astype(source).astype(dtype), want)


@pytest.mark.parametrize("dtype", STORAGE_DTYPES)
def test_casts_keep_what_both_dtypes_hold(dtype):
    for other in (*DTYPES[:-1], *STORAGE_DTYPES):
        same_bits(array([0, 1, 96], other).astype(dtype), np.array([0, 1, 96], numpy_dtype(dtype)))
    same(array(extremes(dtype)).astype("float64"), extremes(dtype).astype("float64"))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_the_integers_are_ids(dtype):
    table, ids = nd.arange(6).reshape(3, 2), array([2, 0], dtype)
    for rows in (table[ids], table.take(ids), nd.Embedding(ids, table, 3, 2)):
        same(rows, [[4, 5], [0, 1]])
    with refused(IndexError, str(np.iinfo(dtype).max)):
        table[array([np.iinfo(dtype).max], dtype)]


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", STORAGE_DTYPES)
def test_they_are_shared(dtype):
    values = extremes(dtype)
    x = array(values)
    for shared in (nd.from_dlpack(x), nd.from_numpy(np.asarray(x))):
        same_bits(shared, values)
        assert np.shares_memory(np.asarray(shared), np.asarray(x))


def test_an_operator_that_cannot_compute_in_them_says_so():
    for call in (
        lambda: nd.softmax(array([1], "float8_e5m2")),
        lambda: array([1], "uint64") + 1,
        lambda: array([[1]], "int16").tostype("csr"),
        lambda: array([1], "uint16").attach_grad(),
    ):
        with refused(TypeError, "float8_e5m2|int64|int16"):
            call()
    with refused(ValueError, "cannot hold 9223372036854775808"):
        array([2**63], "uint64").sum()
