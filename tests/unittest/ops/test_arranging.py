"""Slices and joins, beyond what the operator table checks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.helpers import array, refused, same
from support.large import adds_less_than
from widend import autograd, nd

pytestmark = pytest.mark.each_device
GRID = np.arange(24.0).reshape(2, 3, 4)

limits = st.none() | st.integers(-6, 6)
slices = st.tuples(limits, limits, limits.filter(lambda step: step != 0))


@given(st.lists(slices, min_size=1, max_size=3))
def test_slice_is_pythons(entries):
    x = array(GRID)
    got = nd.slice(x, *zip(*entries, strict=True))
    same(got, GRID[tuple(slice(*entry) for entry in entries)])
    got[:] = -1
    same(x, GRID)


@pytest.mark.parametrize("source, destination", [(0, -1), ([0, 1], [-1, 0]), ([], [])])
def test_moveaxis(source, destination):
    same(nd.moveaxis(array(GRID), source, destination), np.moveaxis(GRID, source, destination))


@pytest.mark.parametrize("source, destination", [(3, 0), ([0, 1], [1, -2]), ([0, 1], 2)])
def test_moveaxis_refuses_bad_axes(source, destination):
    with refused(ValueError, "moveaxis: `(source|destination)`"):
        nd.moveaxis(array(GRID), source, destination)


def test_concatenate():
    x = array(GRID)
    same(nd.concatenate([x, x]), np.concatenate([GRID, GRID]))
    assert nd.concatenate([x], always_copy=False) is x is not nd.concatenate([x])
    with refused(TypeError, "concat: `data` must be an NDArray, not list"):
        nd.concat([x, x])


def test_an_array_joined_to_itself_gets_both_gradients():
    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        out = nd.concat(x, nd.zeros(1), x, dim=0)
    dy = nd.arange(5)
    out.backward(dy)
    same(x.grad, [3, 5])
    same(dy, [0, 1, 2, 3, 4])


@pytest.mark.cpu_only
@pytest.mark.measures_memory
def test_the_gradient_of_repeated_integers_is_not_widened():
    x = nd.zeros(2**26, dtype="uint8")
    x.attach_grad()
    with autograd.record():
        y = nd.tile(x, 2)
    dy = nd.full(y.shape, 3, dtype="uint8")
    with adds_less_than(4 * x.size):
        y.backward(dy)
    assert x.grad.min() == x.grad.max() == 6


def test_an_empty_diagonal_of_the_longest_rows():
    assert nd.eye(0, 2**63 - 1).shape == (0, 2**63 - 1)


def test_add_n_rounds_once():
    same(nd.add_n(*[nd.ones(2, dtype="float16")] * 3000), [3000, 3000])
    x = nd.arange(2**21 + 5)
    same(nd.add_n(x, x, x), 3 * np.arange(2**21 + 5, dtype="float32"))


@pytest.mark.cpu_only
def test_a_slice_of_a_lazy_giant_has_a_sparse_gradient():
    table = nd.zeros((2**33, 2))
    table[2**32 + 1] = 7
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        out = table.slice_axis(0, 2**32, 2**32 + 2)
    out.backward()
    same(out, [[0, 0], [7, 7]])
    same(table.grad.indices, [2**32, 2**32 + 1])
    same(table.shape_array(), [2**33, 2])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(131, 259), (3, 70_001), (70_001, 3), (5, 33, 2, 130)])
def test_transposes_in_tiles(dtype, shape):
    values = np.random.default_rng(0).integers(0, 251, shape).astype(dtype)
    same(array(values).T, values.T)
    same(array(values).swapaxes(-1, -2), values.swapaxes(-1, -2))


@pytest.mark.parametrize("shape", [(2048,), (1, 5001), (7, 5001), (3, 1, 5001)])
def test_operands_that_repeat_with_a_long_period(shape):
    rng = np.random.default_rng(0)
    whole, part = (rng.integers(0, 2**40, own) for own in [(3, 7, shape[-1]), shape])
    same(array(whole) - array(part), whole - part)


@pytest.mark.parametrize("last_axes", [(3,), (12,), (2, 3), (3, 2, 5), (5, 7)])
def test_copies_with_short_last_axes(last_axes):
    values = np.random.default_rng(0).integers(0, 251, (7, 2999, *last_axes), "int32")
    same(array(values)[::-1, 1:, ..., 1:], values[::-1, 1:, ..., 1:])
    same(array(values) * array(values[:, :, :1]), values * values[:, :, :1])


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float64"])
def test_outputs_that_are_written_past_the_caches(dtype):
    rows = 2**25 // np.dtype(dtype).itemsize // 4099
    values = np.resize(np.arange(251).astype(dtype), (rows, 4099))
    x, room = array(values), nd.zeros(values.size + 2, dtype=dtype)
    out = room[1:-1].reshape(x.shape)  # It starts and ends within a line.
    for got, want in [
        (lambda: nd.broadcast_maximum(x, x[1], out=out), np.maximum(values, values[1])),
        (lambda: x.astype("int32").copyto(out), values),
        (lambda: nd.flip(x, 0, out=out), values[::-1]),
        (lambda: nd.transpose(x, out=out.reshape(-1, rows)), values.T),
    ]:
        assert got().asnumpy().tobytes() == want.tobytes()
    same(room[[0, -1]], [0, 0])


@pytest.mark.cpu_only
@pytest.mark.parametrize("first, last", [(16, 48), (16, 50), (3, 35)])
def test_short_runs_in_a_large_array_leave_their_neighbours_alone(first, last):
    values = np.arange(1, 2**16 * (last - first) + 1).reshape(2**16, -1)
    want, out = np.zeros((2**16, 64), "int64"), nd.zeros((2**16, 64), dtype="int64")
    want[:, first:last] = values
    out[:, first:last] = array(values)
    same(out, want)


@pytest.mark.parametrize("request_, before", [("write", 0), ("add", 5)])
def test_overlapping_slices_add_their_gradients(request_, before):
    x = nd.ones((2, 3))
    x.attach_grad(request_)
    x.grad[:] = 5
    with autograd.record():
        y = nd.slice_axis(x, 1, 0, 2) + 2 * nd.slice_axis(x, 1, 1, 3)
    y.backward()
    same(x.grad - before, [[1, 3, 2]] * 2)
