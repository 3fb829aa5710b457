"""Samplers: their stream, their distributions and their limits."""

import numpy as np
import pytest
from scipy import stats

import widend as mx
from support.helpers import FLOATS, refused, same
from widend import nd

pytestmark = pytest.mark.each_device


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(11)


def test_the_stream_is_philox():
    # Philox-4x32-10's published answer for a counter and a key of zeros.
    mx.random.seed(0)
    words = np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    same(nd.random.uniform(shape=4), ((words >> 8) / 2**24).astype("float32"))


def test_a_seed_fixes_the_draws_and_all_its_bits_count():
    def draws(seed, *sizes):
        mx.random.seed(seed)
        return np.concatenate([nd.random_normal(shape=size).asnumpy() for size in sizes])

    same(draws(5, 100_000, 7), draws(5, 100_007))
    assert not np.array_equal(draws(5, 8), draws(5 + 2**32, 8))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distributions(dtype):
    uniform = nd.random.uniform(-2, 6, 10**6, dtype).asnumpy()
    normal = nd.random.normal(1, 3, 10**6, dtype).asnumpy()
    assert stats.kstest(uniform, stats.uniform(-2, 8).cdf).pvalue > 0.001
    assert stats.kstest(normal, stats.norm(1, 3).cdf).pvalue > 0.001
    assert 30 < np.sum(np.abs(normal - 1) > 12) < 100  # 63 are expected beyond four deviations.
    for values in (uniform, normal, normal**2):
        assert abs(np.corrcoef(values[::2], values[1::2])[0, 1]) < 0.006


def test_normal_draws_have_the_radius_of_box_muller():
    mx.random.seed(3)
    unit = nd.random.uniform(shape=200_000).asnumpy().astype("float64")[::2]
    mx.random.seed(3)
    pairs = nd.random.normal(shape=(100_000, 2)).asnumpy().astype("float64")
    np.testing.assert_allclose(np.exp(-(pairs**2).sum(axis=1) / 2), unit, atol=3e-7)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("low, high", [(0, 1), (-1, 0), (4096, 4160), (0.1, 0.11)])
def test_uniform_stays_in_range_after_rounding(low, high, dtype):
    draws = nd.random.uniform(low, high, 300_001, dtype).asnumpy().astype("float64")
    assert low <= draws.min() < draws.max() < high


@pytest.mark.parametrize("low, third", [(-3, 2), (0, 2**30), (0, 2**61), (-(2**63), 2**62)])
def test_randint_is_even_over_any_range(low, third):
    draws = nd.random.randint(low, low + 3 * third, 300_000, "int64").asnumpy()
    counts = np.bincount([(int(draw) - low) // third for draw in draws])
    np.testing.assert_allclose(counts, [100_000] * 3, rtol=0.02)


def test_defaults_come_from_out():
    assert (nd.random.uniform().shape, nd.random.randint(0, 2).dtype) == ((1,), np.int32)
    out = nd.zeros((2, 3), dtype="float64")
    assert nd.random.normal(5, 0, out=out) is out
    same(out, np.full((2, 3), 5.0))


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: nd.random.uniform(3, 1), ValueError, "low <= high"),
        (lambda: nd.random.uniform(0, np.inf), ValueError, "finite"),
        (lambda: nd.random.normal(0, -1), ValueError, "`scale`"),
        (lambda: nd.random.normal(dtype="int32"), TypeError, "float dtype"),
        (lambda: nd.random.randint(2, 2), ValueError, "below"),
        (lambda: nd.random.randint(0, 2**32), ValueError, "dtype='int64'"),
        (lambda: nd.random.randint(0, 2, dtype="float32"), TypeError, "integer type"),
        (lambda: nd.random.normal(shape=2**45), MemoryError, "out of memory"),
        (lambda: mx.random.seed(1.5), TypeError, "seed_state"),
    ],
)
def test_a_refused_call_leaves_the_stream_alone(call, kind, message):
    with refused(kind, message):
        call()
    after = nd.random.uniform().asnumpy()
    mx.random.seed(11)
    same(nd.random.uniform(), after)
