"""Elementwise functions where they are hard: precision, ties, bounds, infinities and NaN."""

import math

import numpy as np
import pytest
from scipy import special

from support.helpers import FLOATS, INTS, array, same
from support.ulps import BOUNDS, error_of, worst_error
from widend import autograd, nd

pytestmark = pytest.mark.each_device
INF, NAN = np.inf, np.nan


def derivative(function, values, dtype="float64"):
    x = array(values, dtype)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


def precisely(got, want, rtol):
    np.testing.assert_allclose(got.asnumpy(), want, rtol=rtol)


@pytest.mark.parametrize("name", BOUNDS)
def test_float32_error_bounds(name):
    edges = [0, INF, NAN, 1, 2, 0.625, 4, 88.72284, 87.33655, 103.972, 2**-126, 35.0401, 89.41599]
    edges = np.array([*edges, np.pi, np.pi / 2, 2.4570247, 2.0**52, 2.0**80, 2.0**108], "float32")
    near = (np.append(edges, -edges).view("uint32")[:, None] + np.arange(-20, 21)) % 2**32
    assert worst_error(name, np.append(np.arange(0, 2**32, 9973), near)) < BOUNDS[name][1]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="needs a float wider than float64")
@pytest.mark.parametrize(
    "name, bound", [("exp", 1), ("log", 1), ("log1p", 1.5), ("expm1", 2.5), ("tanh", 3)]
)
def test_float64_error_bounds(name, bound):
    rng = np.random.default_rng(0)
    x = [rng.integers(0, 2**63, 30_000).view("float64"), rng.exponential(1, 30_000)]
    x = np.concatenate([*x, np.linspace(690, 750, 999), [0, 1, INF, NAN, 5e-324]])
    x = np.append(x, -x)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x.astype(np.longdouble))
    assert error_of(getattr(nd, name)(array(x)).asnumpy(), want) < bound


@pytest.mark.parametrize(
    "name, exact, bound",
    [("power", np.power, 0.7), ("hypot", np.hypot, 0.51), ("mod", np.mod, 0.51)],
)
def test_float32_functions_of_two_values(name, exact, bound):
    rng = np.random.default_rng(0)
    values = [0, 0.5, 1, 1 + 2**-23, 2, 3, 2**23 + 1, 2**24, 2**28, 2**-149, INF, NAN]
    values += [*rng.exponential(5, 150), *10 ** rng.uniform(-38, 38, 100)]
    x = np.array([*values, *np.negative(values)], "float32")
    y = x[x != 0] if name == "mod" else x
    got = getattr(nd, f"broadcast_{name}")(array(x[:, None]), array(y[None])).asnumpy()
    with np.errstate(all="ignore"):
        want = exact(x[:, None].astype("float64"), y.astype("float64"))
    if name == "mod":  # The sign of a zero is left open.
        got, want = got + 0, want + 0
    assert error_of(got, want) < bound


@pytest.mark.parametrize("dtype", FLOATS)
def test_ties(dtype):
    x = array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, INF, NAN], dtype)
    same(x.round(), [-3, -2, -1, 1, 2, 3, INF, NAN])
    same(x.rint(), [-3, -2, -1, 0, 1, 2, INF, NAN])
    same(x.fix(), [-2, -1, 0, 0, 1, 2, INF, NAN])
    same(x.sign(), [-1, -1, -1, 1, 1, 1, 1, 0])


@pytest.mark.parametrize("name", ["round", "rint"])
def test_values_next_to_a_tie_and_large_ones_round_exactly(name):
    below = np.nextafter(np.float32(0.5), np.float32(0))
    same(getattr(nd, name)(nd.array([below, -below, 2.0**23 + 1])), [0, 0, 2**23 + 1])
    same(getattr(nd, name)(array([2**53 + 1])), [2**53 + 1])


def test_clip_has_exact_bounds():
    same(array([2**24 + 5, -(2**62)]).clip(-(2**53) - 1, 2**24 + 3), [2**24 + 3, -(2**53) - 1])
    same(array([0.3, NAN, -INF]).clip(-0.1, 0.2), [0.2, NAN, -0.1])
    same(derivative(lambda x: x.clip(0, 1), [-1, 0, 0.5, 1, 2]), [0, 1, 1, 1, 0])
    for dtype in INTS:
        same(array([0, 100], dtype).clip(-1000, INF), [0, 100])
        same(array([0, 100], dtype).clip(NAN, 7), [0, 7])


def test_functions_of_int64_have_float64s_precision():
    roots = np.arange(1, 3000)
    same(array(roots**3).cbrt(), roots.astype("float64"), 5e-16)
    same(array(10 ** np.arange(16)).log10(), np.arange(16.0))
    same(array(2 ** np.arange(63)).log2(), np.arange(63.0))
    same(nd.gamma(array(np.arange(1, 22))), [math.factorial(n) for n in range(21)])
    same(nd.broadcast_hypot(array([3, 20]), array([4, 21])), [5, 29])


def test_erfinv_from_end_to_end():
    x = np.concatenate(
        [10.0 ** -np.arange(1, 300, 7), np.linspace(0, 1, 101), 1 - 0.5 ** np.arange(54)]
    )
    x = np.concatenate([x, -x, [1.5, NAN]])
    precisely(nd.erfinv(array(x)), special.erfinv(x), 4e-15)


def test_float64_gradients_have_full_precision():
    x = np.array([-7.3, -0.25, 1e-9, 0.6, 3, 11.5, 150])
    precisely(derivative(nd.gammaln, x), special.digamma(x), 1e-14)
    precisely(derivative(nd.gamma, x), special.gamma(x) * special.digamma(x), 1e-13)
    precisely(derivative(nd.erf, [0.7]), 2 / np.sqrt(np.pi) * np.exp(-0.49), 1e-15)
    precisely(
        derivative(nd.erfinv, [0.7]), np.sqrt(np.pi) / 2 * np.exp(special.erfinv(0.7) ** 2), 1e-15
    )
    same(derivative(nd.gammaln, [0, -2, -INF, NAN]), [NAN] * 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_values_that_are_not_finite(dtype):
    x = array([0, -2, INF, -INF, NAN], dtype)
    same(nd.contrib.isnan(x), [0, 0, 0, 0, 1])
    same(nd.contrib.isinf(x), [0, 0, 1, 1, 0])
    same(nd.contrib.isfinite(x), [1, 1, 0, 0, 0])
    same(nd.logical_not(x), [1, 0, 0, 0, 0])
    same(nd.logical_xor(x, 1), [1, 0, 0, 0, 0])
    same(nd.softsign(x[2:]), [1, -1, NAN])
    same(nd.where(x, nd.ones(5), nd.full(5, NAN)), [NAN, 1, 1, 1, 1])


def test_logical_functions_take_numbers():
    assert [nd.logical_and(2, 0), nd.logical_or(2, 0), nd.logical_xor(2, 3)] == [0, 1, 0]
    same(nd.logical_or(0, nd.array([0, 3])), [0, 1])


def test_gradients_that_are_set_by_definition():
    same(derivative(lambda x: x * nd.stop_gradient(x), [2, 3]), [2, 3])
    same(derivative(lambda x: 5 * nd.make_loss(x * x), [2, 3]), [4, 6])
    same(derivative(lambda x: nd.broadcast_hypot(x, x * 0), [0, -3]), [0, -1])


def test_float32_quotients_are_floored_exactly():
    values = [0, 0.1, 1, 3, 0.3, 2**24 - 1, 2**-149, 3e38, INF, NAN]
    x = np.array([*values, *np.negative(values)], "float32")
    with np.errstate(all="ignore"):
        want = (x[:, None].astype("float64") // x).astype("float32")
    same(array(x[:, None]) // array(x[None]), want)


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_whole_results_are_exact_and_so_survive_a_cast(dtype):
    def of(*values):
        return nd.array(values, dtype=dtype)

    for got, want in [
        (of(2, 3, -5, 10) ** of(23, 4, 3, 6), [2**23, 81, -125, 10**6]),
        (of(16, 49) ** 0.5, [4, 7]),
        (nd.log2(of(1, 8, 2**29)), [0, 3, 29]),
        (nd.log10(of(10, 1000, 10**9)), [1, 3, 9]),
        (nd.cbrt(of(27, -125)), [3, -5]),
        (nd.gamma(of(4, 6)), [6, 120]),
        (nd.broadcast_hypot(of(3, -5), of(4, 12)), [5, 13]),
    ]:
        assert got.astype("int64").asnumpy().tolist() == want


@pytest.mark.each_device
def test_large_and_small_exact_results_of_float64():
    def of(*values):
        return nd.array(values, dtype="float64")

    same(nd.log10(of(1e22, 1e-3)), [22, -3])
    same(nd.log2(of(2.0**-1022, 2.0**1023)), [-1022, 1023])
    same(of(3, -2) ** of(33, 101), [3.0**33, -(2.0**101)])
    same(nd.broadcast_hypot(of(3 * 10**13), of(4 * 10**13)), [5 * 10**13])
    same(nd.abs(nd.array([3 + 4j], dtype="complex128")), [5])
