"""Python's operators, and the corners of arithmetic that the operator table does not reach."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from support.helpers import array, numpy_dtype, refused, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device

NAMES = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
]


@pytest.mark.parametrize("name", NAMES)
def test_operators_take_arrays_and_numbers_on_either_side(name):
    apply = getattr(operator, name)
    a, b = np.array([[1.5], [2], [7]]), np.array([2, -3, 0.25])
    for x, y in [(a, b), (a, 2), (2, b), (a, np.float64(2)), (np.float64(2), b)]:
        got = apply(*(array(v) if isinstance(v, np.ndarray) else v for v in (x, y)))
        same(got, apply(x, y).astype("float64"), 1e-15)


def test_in_place_operators_write_through_views():
    x = nd.ones((2, 3))
    row = x[1]
    row += 5
    row *= nd.arange(3)
    row /= 2
    row -= 1
    row %= 4
    same(x, [[1, 1, 1], [3, 2, 1]])
    with refused(ValueError, "`out` has shape"):
        row += x


def test_a_shape_that_does_not_fit_leaves_both_operands_alone():
    x, y = nd.ones((4, 3)), nd.ones((2, 4, 3))
    for other in (y, y[:, :2]):
        with refused(ValueError, "shape"):
            x += other
    same(x.sum() + y.sum(), [36])


def test_functions_with_numbers():
    same(nd.maximum(1, nd.arange(3)), [1, 1, 2])
    same(nd.subtract(nd.arange(2), 1), [-1, 0])
    assert (nd.add(1, 2), nd.lesser(1, 2), nd.minimum(3, 2)) == (3, 1, 2)
    assert nd.ones(1) != None  # noqa: E711


@given(mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0, max_side=7))
def test_broadcasting_matches_numpy(shapes):
    a, b = (np.arange(int(np.prod(shape))).reshape(shape) for shape in shapes.input_shapes)
    same(array(a) - array(b) * 1000, np.asarray(a - b * 1000))


def test_broadcasting_across_many_tasks():
    a, b = np.arange(700 * 3).reshape(700, 1, 3), np.arange(101).reshape(101, 1) * 10**6
    same(array(a) + array(b), a + b)


def test_the_gradient_of_a_divisor_across_several_slabs():
    a, b, dy = np.random.default_rng(0).uniform(1, 9, (3, 2**21 + 77))
    for function, derivative in [(operator.truediv, -a / b**2), (operator.mod, -(a // b))]:
        divisor = array(b)
        divisor.attach_grad()
        with autograd.record():
            y = function(array(a), divisor)
        y.backward(array(dy))
        same(divisor.grad, derivative * dy, 1e-12)


def test_integer_arithmetic_is_exact():
    big = 2**60 + 1
    same(array([2]) + big, [big + 2])
    same(array([big]) % 1000, [big % 1000])
    same(array([big, big - 1]) == big, [1, 0])
    same(abs(array([-big])), [big])
    same(array([4097], "int32").square(), [16785409])
    same(array([3], "int32") ** 19, [3**19])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_never_traps(dtype):
    lowest = np.iinfo(dtype).min
    a, b = array([-7, 5, lowest], dtype), array([2, 9, -1], dtype)
    same(a / b, [-3, 0, lowest])
    same(a // b, [-4, 0, lowest])
    same(a % b, [1, 5, 0])


def test_nan_is_reported():
    a, b = array([np.nan, 1], "float32"), array([1, np.nan], "float32")
    same(nd.maximum(a, b), [np.nan, np.nan])
    same(nd.minimum(a, b), [np.nan, np.nan])
    same([nd.maximum(1, np.nan), nd.minimum(1, np.nan)], [np.nan, np.nan])
    same(a.relu(), [np.nan, 1])


def test_derivatives_at_kinks():
    x, y = nd.zeros(1), nd.zeros(1)
    for function, want in [
        (lambda: nd.maximum(x, y), (1, 0)),
        (lambda: x.relu() + abs(y), (0, 0)),
        (lambda: x**0 + y * 0, (0, 0)),
    ]:
        x.attach_grad()
        y.attach_grad()
        with autograd.record():
            function().backward()
        assert (float(x.grad), float(y.grad)) == want


def test_overlapping_operands_read_old_values():
    start = np.arange(200_000, dtype="float32")
    x = array(start)
    x[1:] += x[:-1]
    same(x[1:], start[1:] + start[:-1])
    square = np.arange(9, dtype="float32").reshape(3, 3)
    x = array(square)
    x -= x[0]
    same(x, square - square[0])


def test_sums_keep_counting_past_2_24():
    rows = 2**24 + 2**22
    x = nd.ones((rows, 2))
    same(x.sum(axis=0), [rows, rows])
    same(x.mean(axis=0), [1, 1])
    same(x.sum(), [2 * rows])
    same(nd.dot(x, x, transpose_a=True), [[rows, rows], [rows, rows]])
    same(nd.ones(70_000, dtype="float16").mean(), [1])


@pytest.mark.parametrize("shape", [(3, 70_001), (70_001, 3), (5000, 1031), (40, 50, 60), (300, 33)])
def test_long_sums_on_every_axis(shape):
    values = np.random.default_rng(0).integers(-(2**40), 2**40, shape)
    for axis in [*range(len(shape)), (0, -1)]:
        same(array(values).sum(axis=axis), np.atleast_1d(values.sum(axis=axis)))


def test_sums_of_nothing_and_sums_beyond_the_dtype():
    same(nd.zeros((0, 3)).sum(axis=0), [0, 0, 0])
    same(nd.zeros((0, 1)).mean(axis=0), [np.nan])
    same(array([100, 100], "int8").sum(), [200])
    same(array([100, 100], "int8").mean(), [100])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("m, k, n", [(2100, 3, 2060), (130, 260, 70), (3, 70_000, 2), (1, 9, 5000)])
def test_dot_in_tiles(m, k, n, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-2, 3, (m, k)).astype("f8"), rng.integers(-2, 3, (k, n)).astype("f8")
    want = (a @ b).astype(numpy_dtype(dtype))
    same(array(a, dtype) @ array(b, dtype), want)
    same(nd.dot(array(a.T, dtype), array(b.T, dtype), transpose_a=True, transpose_b=True), want)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_gradient_of_a_remainder_by_its_divisor(dtype, create_graph):
    a, b = nd.array([[7], [-7]], dtype=dtype), nd.array([2, 0, -3], dtype=dtype)
    b.attach_grad()
    with autograd.record():
        y = a % b
        dy = nd.array([[1] * 3, [10] * 3], dtype=dtype)
        same(autograd.grad(y, [b], dy, create_graph=create_graph)[0], [37, 0, -17])
