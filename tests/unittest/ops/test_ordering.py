"""Sorts and searches at the lengths where their methods change, and their exact positions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.helpers import (
    DTYPES,
    EMULATED,
    array,
    linux_only,
    numpy_dtype,
    refused,
    run_python,
    same,
)
from widend import nd

pytestmark = pytest.mark.each_device


def ranks(values):
    """Integers in the order of the values, with NaN as the largest."""
    wide = values if values.dtype.kind in "iub" else values.astype("float64")
    return np.unique(wide, return_inverse=True)[1].reshape(values.shape)


def check_order(values, axis=-1, k=3):
    x, keys = array(values), ranks(values)
    for ascending in (True, False):
        order = np.argsort(keys if ascending else -keys, axis, kind="stable")
        same(nd.argsort(x, axis, ascending, "int64"), order)
        same(nd.sort(x, axis, ascending), np.take_along_axis(values, order, axis))
        first = order.take(range(min(k, values.shape[axis])), axis)
        top, positions = nd.topk(x, axis, first.shape[axis], "both", ascending, "int64")
        same(positions, first)
        same(top, np.take_along_axis(values, first, axis))
        same(nd.topk(x, axis, first.shape[axis], "value", ascending), top.asnumpy())


def any_bits(shape, dtype, seed=0):
    """Every kind of value: NaNs of both signs, infinities, subnormals and extremes."""
    dtype, count = numpy_dtype(dtype), int(np.prod(shape))
    values = np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), "uint8")
    return (values > 127 if dtype.kind == "b" else values.view(dtype)).reshape(shape)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape, axis", [((70_001,), 0), ((40, 700), 1), ((2, 300, 5), 1)])
def test_every_kind_of_value(dtype, shape, axis):
    check_order(any_bits(shape, dtype), axis)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_every_short_length(dtype):
    rng = np.random.default_rng(1)
    for length in range(1, 600):
        values = rng.integers(-length, length, (3, length)).astype(dtype)
        same(nd.sort(array(values)), np.sort(values))


LENGTH = 600_000
PATTERNS = {
    "equal": lambda ramp: ramp * 0,
    "descending": lambda ramp: -ramp,
    "two values": lambda ramp: ramp % 2,
    "saw": lambda ramp: ramp % 1000,
    "peak": lambda ramp: np.minimum(ramp, LENGTH - ramp),
    "extremes": lambda ramp: np.where(ramp % 3, 2**63 - 1 - ramp % 2, -(2**63)),
    "equal but for the last bits": lambda ramp: (ramp % 5 - 2) * 2**61 + ramp * 7919 % 4001,
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_that_are_hard_for_quicksort(pattern):
    check_order(PATTERNS[pattern](np.arange(LENGTH)), k=500)


SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, -np.nan]


@given(hnp.arrays("float32", hnp.array_shapes(max_side=6), elements=st.sampled_from(SPECIAL)))
def test_nan_is_the_largest_value_and_ties_keep_their_order(values):
    check_order(values, axis=0)
    for name in ("argmax", "argmin", "max", "min"):
        want = np.atleast_1d(getattr(np, name)(values, 0)).astype("float32")
        same(getattr(nd, name)(array(values), 0), want)


@pytest.mark.parametrize("shape", [(300_000,), (3, 1500), (1500, 3), (2, 600, 70)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "float16"])
def test_the_first_of_many_ties_wins(shape, dtype):
    values = np.random.default_rng(2).normal(0, 1.5, shape).round().astype(dtype)
    for axis in range(len(shape)):
        for name in ("argmax", "argmin"):
            got = getattr(nd, name)(array(values), axis).asnumpy()
            same(got.astype("int64"), np.atleast_1d(getattr(np, name)(values, axis)))


def test_positions_past_2_24_are_int64(ctx):
    if EMULATED and ctx.device_type == "gpu":
        pytest.skip("takes minutes in emulation")
    x = nd.zeros(2**24 + 8)
    x[2**24 + 1], x[2**24 + 3] = 5, -5
    same(x.argmax(0), np.array([2**24 + 1]))
    same(x.argmin(), np.array([2**24 + 3]))
    same(x.topk(), np.array([2**24 + 1]))
    same(x.argsort()[[0, -1]], np.array([2**24 + 3, 2**24 + 1]))
    assert x[: 2**24 + 1].argmax().dtype == np.float32
    with refused(ValueError, "only up to 16777216"):
        x.topk(dtype="float32")


@pytest.mark.parametrize(
    "dtype, most", [("int8", 127), ("uint8", 255), ("float16", 2048), ("bfloat16", 256)]
)
def test_a_narrow_dtype_gives_way_just_where_it_would_round(dtype, most):
    x = nd.zeros(most + 2, dtype=dtype)
    x[most], x[most + 1] = 1, 2
    same(x[:-1].argmax(), np.array([most]).astype(numpy_dtype(dtype)))
    same(x.argmax(), np.array([most + 1]))


@linux_only
@pytest.mark.cpu_only
def test_sorts_and_searches_need_little_beyond_their_results():
    run_python("""
        x, small = nd.random.normal(shape=2**25), nd.ones(2**27, dtype="uint8")
        for work, result in [
            (x.sort, 128), (small.sort, 128), (x.argsort, 256), (x.argmax, 0),
            (lambda: x.topk(k=100), 0), (x.norm, 0), (small.prod, 0), (lambda: nd.moments(x), 0),
            (lambda: nd.cumsum(small, dtype="uint8"), 128), (lambda: nd.shuffle(small), 128 + 40),
        ]:
            mx.cpu().empty_cache()
            assert peak_during(work) < (result + 8) * MIB, work
    """)
