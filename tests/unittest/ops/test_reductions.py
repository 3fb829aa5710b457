"""Reductions and running sums over many tasks, and at the edges of their dtypes."""

import numpy as np
import pytest

from support.helpers import array, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device

CASES = [((40_000,), 0), ((5000, 3), 0), ((2100, 9), 0), ((3, 1100), 0), ((2, 9000, 2), 1)]


def gradient(function, values):
    x = array(values, "float64")
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


@pytest.mark.parametrize("shape, axis", [*CASES, ((70, 3, 300), (0, 2))])
def test_long_axes(shape, axis):
    values = np.exp(np.random.default_rng(0).normal(0, 0.01, shape))
    holed = np.where(values > 1.01, np.nan, values)
    for got, want in [
        (nd.max(array(values), axis), values.max(axis)),
        (nd.min(array(holed), axis), holed.min(axis)),
        (nd.prod(array(values), axis), values.prod(axis)),
        (nd.nanprod(array(holed), axis), np.nanprod(holed, axis)),
        (nd.nansum(array(holed), axis), np.nansum(holed, axis)),
        (nd.norm(array(values), 2, axis), np.sqrt((values**2).sum(axis))),
        (nd.norm(array(-values), 1, axis), values.sum(axis)),
        (nd.moments(array(values), axis)[1] * 1e4, values.var(axis) * 1e4),
    ]:
        same(got, np.atleast_1d(want), 1e-11)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])
@pytest.mark.parametrize("length, inner", [(1, 1), (3, 1), (19, 1), (96, 1), (97, 1), (6, 15)])
def test_many_short_axes(length, inner, dtype):
    values = np.random.default_rng(2).integers(-1, 2, (1500, length, inner)).astype(dtype)
    for name in ("sum", "nansum", "prod", "max", "min", "argmax", "argmin"):
        same(getattr(nd, name)(array(values), 1).astype(dtype), reduced(name, values), 0)
    same(nd.max(array(values[..., :0]), 1), values[:, 0, :0])
    same(nd.sum(array(values[..., :0]), 1), values[..., :0].sum(1))


def reduced(name, values):
    return getattr(np, name)(values, 1).astype(values.dtype)


@pytest.mark.parametrize("shape, axis", CASES)
def test_running_sums_across_pieces(shape, axis):
    values = np.random.default_rng(1).integers(-(2**62), 2**62, shape)
    same(nd.cumsum(array(values), axis), values.cumsum(axis))
    dy = (values % 100).astype("float64")
    got = gradient(lambda x: nd.cumsum(x, axis) * array(dy), dy)
    same(got, np.flip(np.flip(dy, axis).cumsum(axis), axis))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("shape, axis", [*CASES, ((3, 300_001), 1), ((1001, 70), 0)])
def test_sums_of_bytes_are_wide(shape, axis, dtype):
    values = np.random.default_rng(1).integers(128, 256, shape).astype(dtype)
    want = values.mean(axis).astype("float32")
    same(nd.mean(array(values), axis), np.atleast_1d(want))


def test_running_sums_keep_counting_in_narrow_floats():
    same(nd.cumsum(nd.ones(60_000, dtype="float16")), np.arange(1, 60_001).astype("float16"))
    same(nd.cumsum(nd.array([2**24, 1, 1, 1, 1]))[-1], [2**24 + 4])
    same(nd.cumsum(array([100, 100], "int8"), dtype="int32"), np.array([100, 200], "int32"))


def test_norms_neither_overflow_nor_underflow():
    for size, dtype in [(2.0**1000, "float64"), (2.0**-1070, "float64"), (2.0**100, "float32")]:
        assert float(nd.norm(array([3 * size, 4 * size], dtype))) == 5 * size
    same(nd.norm(array([3000, 4000], "float16")), [5000])
    same(nd.norm(array([3, 4], "int32")), [5])
    same(nd.norm(array([-128, 1], "int8"), 1, out_dtype="int64"), np.array([129]))


def test_a_variance_far_from_zero():
    mean, variance = nd.moments(array([1e9 - 1, 1e9, 1e9 + 1, 1e9], "float64"))
    assert (float(mean), float(variance)) == (1e9, 0.5)


def test_gradients_at_zeros_ties_and_nan():
    same(
        gradient(lambda x: x.prod(1), [[0, 2, 3], [0, 0, 3], [1, 2, 3]]),
        [[6, 0, 0], [0, 0, 0], [6, 3, 2]],
    )
    same(gradient(nd.nanprod, [2, np.nan, 3]), [3, 0, 2])
    same(gradient(nd.nansum, [2, np.nan]), [1, 0])
    same(gradient(nd.max, [3, 1, 3]), [0.5, 0, 0.5])
    same(gradient(lambda x: x.min(1), [[2, 2, 2, 2], [1, 0, 0, 1]]), [[0.25] * 4, [0, 0.5, 0.5, 0]])
    same(gradient(nd.min, [3, np.nan]), [0, 1])
    same(gradient(nd.norm, [0, 0]), [0, 0])
    same(gradient(lambda x: x.norm(axis=1), [[0, 0], [3, 4]]), [[0, 0], [0.6, 0.8]], 1e-15)
    same(gradient(lambda x: x.sort() * nd.arange(3, dtype="float64"), [5, 1, 1]), [2, 0, 1])


def test_gradients_do_not_suffer_from_a_rounded_result():
    def wide_norm(x):
        return x.astype("float16").norm(out_dtype="float32")

    def variance(x):
        return nd.moments(x.astype("float32"))[1]

    def product(x):
        return x.astype("float32").prod()

    same(gradient(product, [2.0**-100, 2.0**-100]) * 2.0**100, [1, 1])
    same(gradient(product, [2.0**100, 2.0**100]), [2.0**100] * 2)
    same(gradient(wide_norm, [40_000] * 4), [0.5] * 4)
    same(gradient(variance, [1e6, 1e6 + 1 / 16, 1e6 + 1 / 16]), [-1 / 36, 1 / 72, 1 / 72], 1e-7)


def test_histogram_edges_and_strays():
    values = [np.nan, -1, 0, 1, 1, 2, 4, 4.5]
    counts, edges = nd.histogram(nd.array(values), nd.array([0, 1, 1, 4]))
    same(counts, np.array([1, 0, 4]))
    same(edges, [0, 1, 1, 4])
    same(nd.histogram(nd.array(values[1:]), 2)[1], [-1, 1.75, 4.5])
    same(nd.histogram(array([7, 7], "int8"), 2)[1], [6.5, 7, 7.5])
    same(nd.histogram(array([1, 200], "uint8"), 2, (0, 256))[0], [1, 1])
    same(nd.histogram(array([0, 1, 2]), 4, (0, 2))[0], [1, 0, 1, 1])
    same(nd.histogram(array([1], "float16"), 2, (0, 1e5))[1], [0, 5e4, 1e5])
    near = array([2**60, 2**60 + 1, 2**60 + 1])
    same(nd.histogram(near, 2, (2**60, 2**60 + 2))[0], [1, 2])


def test_a_check_for_finite_values_can_add_to_an_earlier_one():
    verdict = nd.ones(1)
    for values, want in [([1], 1), ([np.nan], 0), ([1], 0)]:
        same(nd.all_finite(nd.array(values), init_output=False, out=verdict), [want])


def test_amp_multicast_finds_the_common_float():
    def dtypes(*names, **params):
        arrays = [nd.ones(1, dtype=name) for name in names]
        results = nd.amp_multicast(*arrays, num_outputs=len(names), **params)
        return [x.dtype.__name__ for x in results]

    assert dtypes("float16", "int8", "float32") == ["float32", "int8", "float32"]
    assert dtypes("float16", "bfloat16") == ["float32", "float32"]
    assert dtypes("float64", "float16", cast_narrow=True) == ["float16", "float16"]
