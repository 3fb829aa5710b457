"""Operands of different dtypes, numbers that are not cast first, and wide results."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.helpers import (
    DTYPES,
    FLOATS,
    INTS,
    STORAGE_DTYPES,
    array,
    linux_only,
    numpy_dtype,
    refused,
    run_python,
    same,
)
from widend import autograd, nd

pytestmark = pytest.mark.each_device

ALL_INTS = [*INTS, "int16", "uint16", "uint32", "uint64"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def name_of(x):
    return np.dtype(x.dtype).name


@pytest.mark.parametrize(
    "a, b, wanted",
    [
        ("float32", "float64", "float64"),
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("int64", "float16", "float16"),
        ("int32", "float32", "float32"),
        ("int8", "uint8", "int16"),
        ("uint8", "int32", "int32"),
        ("int32", "int64", "int64"),
        ("uint32", "int32", "int64"),
        ("bool", "int8", "int8"),
        ("bool", "bfloat16", "bfloat16"),
        ("float8_e5m2", "float32", "float32"),
        ("float64", "complex64", "complex128"),
    ],
)
def test_two_arrays_give_the_narrowest_dtype_of_the_higher_kind(a, b, wanted):
    x, y = array([[1], [0]], a), array([3, 2, 5], b)
    for got, want in [
        (x + y, [[4, 3, 6], [3, 2, 5]]),
        (y * x, [[3, 2, 5], [0, 0, 0]]),
        (nd.broadcast_sub(y.reshape(1, 3), x), [[2, 1, 4], [3, 2, 5]]),
        (nd.concat(x.reshape(2), y, dim=0), [1, 0, 3, 2, 5]),
        (nd.stack(y[:2], x.reshape(2)), [[3, 2], [1, 0]]),
        (nd.add_n(x.reshape(2), y[:2]), [4, 2]),
    ]:
        same(got, np.array(want).astype(numpy_dtype(wanted)))


@pytest.mark.parametrize("a, b", list(itertools.permutations(DTYPES, 2)))
def test_a_mixed_call_has_the_values_of_one_in_float64(a, b):
    rng = np.random.default_rng(0)
    x, y = array(rng.integers(0, 2, (3, 1500)), a), array(rng.integers(1, 3, 1500), b)
    rows = nd.broadcast_to(y, x.shape)
    for function in (nd.add, nd.multiply, nd.maximum, nd.modulo, nd.power, nd.lesser):
        want = function(x.astype("float64"), y.astype("float64")).asnumpy().tolist()
        same(function(x, y).astype("float64"), want)
        same(function(x, rows).astype("float64"), want)
    same(nd.where(x, x, rows).astype("float64"), np.where(x.asnumpy(), 1.0, y.asnumpy().tolist()))


def test_no_operand_is_rounded_before_the_result_is():
    big = array([2**24 + 1], "int64")
    same(big - array([2**24], "float32"), np.array([1], "float32"))
    same(array([70000], "int32") * array([0.5], "float16"), np.array([35000], "float16"))


def test_an_array_without_axes_counts_only_by_its_kind():
    assert name_of(array([1], "float32") * array(2, "float64")) == "float32"
    assert name_of(array([1], "int32") * array(2, "float64")) == "float64"
    same(array([1], "uint8") + array(2, "int64"), np.array([3], "uint8"))
    with refused(ValueError, "uint8 cannot hold .* 300"):
        array([1], "uint8") + array(300, "int64")


def test_no_dtype_holds_uint64_and_a_signed_integer():
    with refused(TypeError, "no dtype holds both uint64 and int8"):
        nd.concat(array([1], "uint64"), array([1], "int8"), dim=0)


def near_edges(low, high):
    edges = [
        sign * 2**bits for bits in (0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for sign in (1, -1)
    ]
    return st.sampled_from([n for e in edges for n in (e - 1, e, e + 1) if low <= n <= high])


@st.composite
def integer_arrays(draw):
    limits = np.iinfo(draw(st.sampled_from(ALL_INTS)))
    return np.array(draw(st.lists(near_edges(limits.min, limits.max), min_size=1)), limits.dtype)


NUMBERS = near_edges(-(2**70), 2**70).flatmap(
    lambda n: st.sampled_from([n, float(n), n + 0.5, math.inf, -math.inf, math.nan])
)


@given(integer_arrays(), NUMBERS)
def test_integers_compare_exactly_with_any_number(values, number):
    for compare in COMPARISONS:
        same(compare(array(values), number), [compare(n, number) for n in values.tolist()])
        same(compare(number, array(values)), [compare(number, n) for n in values.tolist()])


@given(integer_arrays(), integer_arrays(), st.sampled_from([None, "float32", "float64"]))
def test_integers_compare_exactly_with_any_array(a, b, floats):
    b = b.astype(floats or b.dtype)
    for compare in COMPARISONS:
        got = compare(array(a).reshape(-1, 1), array(b))
        same(got, [[compare(x, y) for y in b.tolist()] for x in a.tolist()])


def test_floats_compare_exactly_with_an_integer_and_in_their_own_precision_with_a_float():
    x = array([2**24, 0.1], "float32")
    same(x == 2**24 + 1, [0, 0])
    same(x < 2**24 + 1, [1, 1])
    same(x == 0.1, [0, 1])
    same(array([np.inf, 0, 65504], "float16") > 1e5, [1, 0, 0])
    same(array([0], "float16") < 1e-10, [1])
    same(array([np.inf], "float32") == 1e300, [0])


@pytest.mark.parametrize("dtype", ALL_INTS)
def test_a_float_makes_integers_floats_and_is_refused_in_place(dtype):
    x = array([1, 2, 7], dtype)
    wanted = "float32" if np.dtype(dtype).itemsize <= 2 else "float64"
    for function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.mod):
        same(function(x, 2.5), function(np.array([1, 2, 7], wanted), 2.5), 1e-7)
        same(function(2.5, x), function(2.5, np.array([1, 2, 7], wanted)), 1e-7)
    same(x / 2.0, [0.5, 1, 3.5])
    same(x**-1.0, [1, 0.5, 1 / 7], 1e-7)
    same(nd.maximum(x, 1.5), [1.5, 2, 7])
    same(x.clip(1.5, 2.5), [1.5, 2, 2.5])
    for in_place in (operator.iadd, operator.imul, operator.itruediv, operator.ipow, operator.imod):
        for other in (0.5, array([0.5], "float32")):
            with refused(TypeError, "the result is float"):
                in_place(x, other)
    with refused(ValueError, "cannot hold"):
        x[0] = math.nan
    same(x, [1, 2, 7])


@pytest.mark.parametrize("dtype", [*INTS, "int16", "uint16", "uint32"])
def test_an_integer_that_the_dtype_cannot_hold_is_refused(dtype):
    x, limits = array([1, 2], dtype), np.iinfo(dtype)
    for n in (int(limits.min) - 1, int(limits.max) + 1, 10**30):
        for call in (
            lambda n: x + n,
            lambda n: n * x,
            lambda n: x // n,
            lambda n: operator.isub(x, n),
            lambda n: nd.maximum(x, n),
            lambda n: nd.full(2, n, dtype=dtype),
            lambda n: nd.array([0, n], dtype=dtype),
            lambda n: nd.one_hot(x, 3, on_value=n, dtype=dtype),
            lambda n: nd.pad(x, "constant", (1, 1), n),
            lambda n: operator.setitem(x, 0, n),
            lambda n: operator.setitem(x, [1], [n]),
            lambda n: operator.setitem(x, x > 1, n),
        ):
            with refused(ValueError, "hold"):
                call(n)
    same(x, [1, 2])
    same(nd.array([limits.min, limits.max], dtype=dtype), [limits.min, limits.max])


def test_copying_into_integers_refuses_what_they_cannot_hold_but_a_cast_wraps():
    x, big = array([1, 2], "uint8"), array([3, 300], "int32")
    for call in (
        lambda: big.copyto(x),
        lambda: x.__setitem__(..., big),
        lambda: nd.array(big, dtype="uint8"),
    ):
        with refused(ValueError, "uint8 cannot hold the value 300"):
            call()
    same(x, [1, 2])
    same(big.astype("uint8"), [3, 44])


def test_an_assignment_drops_no_fraction():
    x = array([1, 2], "int32")
    for values in (1.5, [1, 1.5], np.array([1, 1.5]), nd.array([1, 1.5])):
        with refused(ValueError, "int32 cannot hold"):
            x[:] = values
    same(x, [1, 2])
    x[:] = nd.array([3, 4])
    same(x, [3, 4])


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn", "float8_e5m2"])
def test_a_number_beyond_a_narrow_floats_range_is_refused(dtype):
    for call in (lambda: nd.array([1, -1e5], dtype=dtype), lambda: nd.full(1, 1e5, dtype=dtype)):
        with refused(ValueError, f"{dtype} cannot hold"):
            call()
    with refused(ValueError, "must be finite in float16"):
        nd.random.uniform(0, 1e5, dtype="float16")


def test_quotients_and_powers_that_are_no_integers_are_refused():
    x = array([2, 4], "int32")
    for call in (
        lambda: x / 0,
        lambda: x // array([1, 0], "int8"),
        lambda: operator.itruediv(x, x - 2),
    ):
        with refused(ValueError, "cannot be divided by 0"):
            call()
    for call in (lambda: x**-1, lambda: 2 ** (x - 3), lambda: operator.ipow(x, -2)):
        with refused(ValueError, "is a fraction"):
            call()
    same(x, [2, 4])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("scale", [65536, 2**20 + 1, 1e-9, 1e60, 1e-60, 1 / 3])
def test_a_number_is_not_rounded_to_a_narrow_float_first(dtype, scale):
    values = np.array([0, 2**-20, -0.5, 3, 60000], numpy_dtype(dtype))
    for function in (operator.mul, operator.truediv):
        exact = [float(function(Fraction(float(x)), Fraction(scale))) for x in values]
        with np.errstate(over="ignore"):
            want = np.array(exact).astype(values.dtype)
        got = function(array(values), scale)
        assert got.dtype == values.dtype
        np.testing.assert_allclose(got.asnumpy().astype("f8"), want.astype("f8"), rtol=2e-7)


def test_in_place_floats_keep_their_precision_but_out_must_fit():
    x = array([1, 2], "float16")
    x += array([0.5, 1e-9], "float64")
    same(x, np.array([1.5, 2], "float16"))
    with refused(TypeError, "the result is float64, but `out` is float16"):
        nd.broadcast_add(array([1, 1], "float64"), array([1], "float64"), out=x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_sums_and_products_of_integers_are_int64(dtype):
    most = 1 if dtype == "bool" else int(np.iinfo(dtype).max)
    x = nd.full((300, 2), most, dtype=dtype)
    same(x.sum(), np.array([600 * most]))
    same(x.nansum(axis=0), np.array([300 * most] * 2))
    same(nd.cumsum(x, axis=0)[-1], np.array([300 * most] * 2))
    same(x.mean(axis=0), [most] * 2)
    same((x == x).sum(), [600])
    if most < 2**31:
        same(x[0].prod(), np.array([most * most]))
    if dtype not in STORAGE_DTYPES:
        for stype in ("csr", "row_sparse"):
            same(x.tostype(stype).sum(axis=0), np.array([300 * most] * 2))
            same(x.tostype(stype).mean(), [most])


def test_the_mean_of_int64_does_not_wrap():
    x = array([2**62, 2**62, 2**62, 2**62], "int64")
    same(x.mean(), np.array([2.0**62]))
    same(x.norm(ord=1), np.array([2.0**64]))
    same(nd.moments(x)[0], np.array([2.0**62]))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_arrays_are_promoted_too(stype):
    values = np.array([[0, 0], [3, 0], [0, 4]])
    x = array(values, "int32").tostype(stype)
    halves = array(values / 2, "float32")
    for got, want in [
        (x * 0.5, values / 2),
        (x.sqrt(), np.sqrt(values)),
        (x + halves.tostype(stype), (1.5 * values).astype("float32")),
        (x * halves, (values**2 / 2).astype("float32")),
    ]:
        assert got.stype == stype
        same(got, want)
    same(x == 0.5, 0 * values.astype("int32"))
    same(x < 2**40, np.ones((3, 2), "int32"))


@pytest.mark.parametrize("a, b", list(itertools.permutations(FLOATS, 2)))
def test_each_gradient_has_its_own_arrays_dtype(a, b):
    x, y = array([1, 2], a), array([[4], [8]], b)
    x.attach_grad()
    y.attach_grad()
    with autograd.record():
        total = (x * y + x / y).sum() + nd.concat(x, y.reshape(2), dim=0).sum()
    total.backward()
    same(x.grad, np.array([13.375] * 2, numpy_dtype(a)))
    same(y.grad, np.array([[4 - 3 / 16], [4 - 3 / 64]], numpy_dtype(b)))


def test_the_gradient_of_integers_is_whole_or_refused():
    x = array([1, 2], "int32")
    x.attach_grad()
    with autograd.record():
        whole, halves = x * 3.0, x * 0.5
    whole.backward()
    with refused(TypeError, "int32 cannot hold"):
        halves.backward()
    same(x.grad, [3, 3])


@pytest.mark.cpu_only
@pytest.mark.measures_memory
@linux_only
def test_a_mixed_call_copies_no_operand():
    run_python("""
        n = 2**25
        bytes_, halves, floats = (nd.ones(n, dtype=d) for d in ("uint8", "float16", "float32"))
        ids, shorts, out = nd.ones(n, dtype="int64"), nd.ones(n, dtype="int16"), nd.ones(n)
        for number, call in enumerate([
            lambda: nd.broadcast_add(bytes_, floats, out=out),
            lambda: nd.broadcast_mul(halves, floats, out=out),
            lambda: nd.broadcast_equal(ids, floats, out=out),
            lambda: nd.where(bytes_, halves, floats, out=out),
            lambda: nd.add_n(bytes_, halves, floats, out=out),
            lambda: nd.concat(bytes_[: n // 2], floats[n // 2 :], dim=0, out=out),
            lambda: nd.sqrt(bytes_, out=out),
            lambda: floats.__imul__(ids),
            lambda: bytes_.sum(),
            lambda: ids.mean(),
            lambda: nd.broadcast_add(shorts, floats, out=out),
        ]):
            assert peak_during(call) < 16 * MIB, number
        """)
