"""Each sampler's forms against SciPy's distribution, and random positions and orders."""

import collections

import numpy as np
import pytest
from scipy import stats

import widend as mx
from support.helpers import FLOATS, array, refused, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device

COUNT = 20_000
# The parameters are those of the operators, so the exponential's is a rate.
DISTRIBUTIONS = [
    ("uniform", (-1, 3), stats.uniform(-1, 4)),
    ("normal", (2, 3), stats.norm(2, 3)),
    ("exponential", (4,), stats.expon(scale=0.25)),
    *(("gamma", (shape, 2), stats.gamma(shape, scale=2)) for shape in (0.05, 1, 7.5, 1e12)),
    *(("poisson", (mean,), stats.poisson(mean)) for mean in (0.3, 9.9, 10, 120, 1e6)),
    ("poisson", (1e15,), stats.norm(1e15, 1e15**0.5)),
    ("negative_binomial", (3, 0.25), stats.nbinom(3, 0.25)),
    ("generalized_negative_binomial", (6, 0.5), stats.nbinom(2, 0.25)),
    ("generalized_negative_binomial", (6, 0), stats.poisson(6)),
]


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(11)


def assert_drawn_from(draws, distribution):
    """A chi-squared test on up to 20 bins of about equal probability."""
    edges = np.unique(distribution.ppf(np.linspace(0, 1, 21)[1:-1]))
    counts = np.bincount(np.searchsorted(edges, draws.asnumpy().ravel()), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * draws.size
    assert stats.chisquare(counts, expected).pvalue > 1e-4


@pytest.mark.parametrize("name, parameters, distribution", DISTRIBUTIONS)
def test_each_form(name, parameters, distribution):
    direct = getattr(nd, f"random_{name}")(*parameters, shape=COUNT, dtype="float64")
    like = getattr(nd.random, f"{name}_like")(direct, *parameters)
    arrays = [array([value, value], "float64") for value in parameters]
    each = getattr(nd, f"sample_{name}")(*arrays, shape=COUNT, dtype="float64")
    assert (like.shape, like.dtype, each.shape) == ((COUNT,), np.float64, (2, COUNT))
    forms = [direct, like, *each]
    for draws in forms:
        assert_drawn_from(draws, distribution)
    columns = [x.asnumpy()[:-1] for x in forms] + [direct.asnumpy()[1:]]
    assert np.abs(np.corrcoef(columns) - np.eye(5)).max() < 0.03


@pytest.mark.cpu_only
@pytest.mark.parametrize("name, parameters, distribution", DISTRIBUTIONS)
def test_the_tails_have_their_share(name, parameters, distribution):
    """Draws there take another path than most."""
    draws = getattr(nd, f"random_{name}")(*parameters, shape=10**6, dtype="float64").asnumpy()
    edges = np.unique(distribution.ppf([1e-3, 1e-2, 0.1, 0.9, 0.99, 0.999]))
    counts = np.bincount(np.searchsorted(edges, draws), minlength=len(edges) + 1)
    expected = np.diff([0, *distribution.cdf(edges), 1]) * draws.size
    assert stats.chisquare(counts, expected).pvalue > 1e-4


def test_each_element_of_a_parameter_has_its_own_distribution():
    scales = nd.array([[1, 100], [10_000, 5]], dtype="int32")
    for draws in (
        mx.random.exponential(scales, 2000),
        nd.random.poisson(scales, 2000),
        nd.random.gamma(1, scales, 2000),
        nd.random.normal(scales, 0.1, 2000),
    ):
        assert (draws.shape, draws.dtype) == ((2, 2, 2000), np.float32)
        same(draws.mean(axis=2) / scales.astype("float32"), [[1, 1], [1, 1]], 0.05)
    assert nd.random.uniform(scales, scales + 1).shape == (2, 2)
    assert_drawn_from(nd.random.exponential(3, COUNT), stats.expon(scale=3))


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_draws_with_arrays_stay_in_range_after_rounding(dtype):
    draws = nd.sample_uniform(nd.array([100]), nd.array([101]), 5000, dtype)
    assert draws.dtype.__name__ == dtype
    assert float(draws.min()) >= 100 and float(draws.max()) < 101


def test_distributions_with_a_single_value():
    same(nd.random.exponential(nd.zeros(1), 2), [[0, 0]])
    same(nd.random.exponential(0, 2, "float64"), [0, 0])
    same(nd.random.negative_binomial(0, 0.5, 2), [0, 0])


def test_randn_and_out():
    assert nd.random.randn().shape == (1,)
    same(mx.random.randn(2, 3, loc=4, scale=0, dtype="float64"), np.full((2, 3), 4.0))
    out = nd.ones((2, 3), dtype="float16")
    assert nd.random.poisson(0, out=out) is out and not out.asnumpy().any()
    assert nd.sample_normal(nd.array([1, 2]), nd.zeros(2), 3, out=out) is out
    same(out, [[1, 1, 1], [2, 2, 2]])


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: nd.random.gamma(0), ValueError, "`alpha` must be finite and above 0, not 0"),
        (lambda: nd.random.poisson(np.inf), ValueError, "`lam` must be finite"),
        (lambda: nd.random.poisson(nd.array([1, -2])), ValueError, "not -2"),
        (lambda: nd.random.poisson(nd.array([1, np.nan])), ValueError, "not nan"),
        (lambda: nd.random.poisson(dtype="int32"), TypeError, "float dtype"),
        (lambda: nd.random.exponential(-1), ValueError, "`scale` must be at least 0"),
        (lambda: nd.random.negative_binomial(1, 1.5), ValueError, r"`p` .* in \(0, 1\]"),
        (lambda: nd.sample_normal(nd.ones(2), nd.ones(3)), ValueError, r"`sigma` has shape \(3,\)"),
        (lambda: nd.random.uniform(nd.ones(2), nd.array([2, 0])), ValueError, "low <= high"),
        (lambda: nd.random.uniform(shape=(4, -1)), ValueError, "negative"),
        (lambda: nd.random.multinomial(nd.array([2, -1])), ValueError, "least element is -1"),
        (lambda: nd.random.multinomial(nd.zeros(2)), ValueError, "positive sums"),
        (lambda: nd.random.multinomial(nd.ones(300), dtype="int8"), ValueError, "up to 127"),
    ],
)
def test_refusals(call, kind, message):
    with refused(kind, message):
        call()


@pytest.mark.parametrize("classes", [2, 64, 65, 200])
def test_multinomial_follows_its_weights_and_never_draws_a_zero(classes):
    weights = np.random.default_rng(0).integers(0, 4, (2, classes)).astype("float32")
    weights[:, :2] = 3, 1
    draws = nd.random.multinomial(array(weights), COUNT)
    assert draws.dtype == np.int32
    for own, drawn in zip(weights.astype("float64"), draws.asnumpy(), strict=True):
        counts = np.bincount(drawn, minlength=classes)
        assert not counts[own == 0].any()
        assert stats.chisquare(counts[own > 0], own[own > 0] / own.sum() * COUNT).pvalue > 1e-4


def test_multinomial_log_probabilities_and_their_gradient():
    p = array([[0.25, 0.75], [0.5, 0.5]])
    p.attach_grad()
    with autograd.record():
        draws, logs = nd.random.multinomial(p, (3, 4), get_prob=True)
    logs.backward()
    chosen = draws.asnumpy().reshape(2, -1)
    same(logs.reshape(2, -1), np.log(np.take_along_axis(p.asnumpy(), chosen, 1)), 1e-15)
    same(p.grad, np.array([np.bincount(row, minlength=2) for row in chosen]) / p.asnumpy(), 1e-15)
    assert nd.random.multinomial(p[0]).shape == (1,)


@pytest.mark.parametrize("rows", [0, 1, 5, 256, 1_000_001])
def test_shuffle_keeps_each_row(rows):
    values = np.arange(2 * rows).reshape(rows, 2)
    x = array(values)
    shuffled = nd.random.shuffle(x, out=x).asnumpy()
    same(shuffled[shuffled[:, 0].argsort()], values)
    if rows > 1000:
        lines = [shuffled[1:, 0], shuffled[:-1, 0], values[1:, 0]]
        assert np.abs(np.corrcoef(lines) - np.eye(3)).max() < 0.005


def test_every_float16_and_every_tie_passes_through_a_sampler():
    def passed(values, dtype):
        mu = array(values)
        return nd.sample_normal(mu, nd.zeros_like(mu), dtype=dtype).asnumpy()

    halves = np.arange(0x7C00, dtype="uint16").view("float16")
    steps = np.append(halves.astype("float64"), 65536)
    ties = (steps[1:] + steps[:-1]) / 2
    near = np.concatenate([steps, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e300]])
    for sign in (1, -1):
        same(passed(sign * halves, "float64"), sign * steps[:-1])
        with np.errstate(over="ignore"):
            same(passed(sign * near, "float16"), (sign * near).astype("float16"))


@pytest.mark.cpu_only
def test_shuffle_gives_each_order_equally_often():
    x = nd.arange(5)
    counts = collections.Counter(nd.shuffle(x).asnumpy().tobytes() for _ in range(12_000))
    assert len(counts) == 120 and stats.chisquare(list(counts.values())).pvalue > 1e-4


def test_densities_are_zero_outside_their_support():
    x, one = nd.array([[-1, 0, 3]]), nd.ones(1)
    same(nd.random_pdf_uniform(x, one * 0, one * 2), [[0, 0.5, 0]])
    same(nd.random_pdf_exponential(x, one), [[0, 1, np.exp(-3)]], 1e-7)
    same(nd.random_pdf_gamma(x, one, one), [[0, 1, np.exp(-3)]], 1e-7)
    same(nd.random_pdf_poisson(x, one * 0), [[0, 1, 0]])
    assert np.isnan(nd.random_pdf_gamma(x, one * -0.5, one).asnumpy()[0, 1:]).all()
    far = nd.random_pdf_poisson(array([[1e15]]), array([1e15]))
    same(far * (2 * np.pi * 1e15) ** 0.5, [[1]], 1e-12)


@pytest.mark.parametrize("is_log", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_an_even_density_is_the_same_at_few_points_and_at_many(dtype, is_log):
    x = array([[-np.inf, -1, 0, 1, 2, 3, np.inf, np.nan]] * 4, dtype)
    bounds = array([0, -np.inf, 1, 3], dtype), array([2, 0, 1, 0], dtype)
    few = nd.random_pdf_uniform(x, *bounds, is_log=is_log)
    many = nd.random_pdf_uniform(x.tile((1, 20)), *bounds, is_log=is_log)
    same(many, few.tile((1, 20)).asnumpy(), 1e-15)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_densitys_gradient_does_not_hold_a_half_precision_output(dtype):
    points = np.array([[-1, 0.5, 2]])
    x = array(points, dtype)
    x.attach_grad()
    with autograd.record():
        y = nd.random_pdf_normal(x, array([0], dtype), array([1], dtype))
        total = y.sum()
    y[:] = 0  # Backward would refuse this, had it kept the values.
    total.backward()
    same(x.grad.astype("float64"), -points * stats.norm.pdf(points), 1e-2)


@pytest.mark.parametrize("each", [1, 3, 255, 50_000])
def test_each_draw_has_its_own_sets_parameters(each):
    low = nd.arange(200_000 // each)
    drawn = nd.sample_uniform(low, low + 1, shape=each)
    same(drawn.floor(), low.reshape(-1, 1).tile((1, each)).asnumpy())


@pytest.mark.parametrize("sets, points", [(1, 300_000), (3000, 101)])
def test_densities_in_several_parts(sets, points):
    rng = np.random.default_rng(0)
    x, mu = rng.normal(size=(sets, points)), rng.normal(size=sets)
    own = array(mu)
    own.attach_grad()
    with autograd.record():
        logs = nd.random_pdf_normal(array(x), own, nd.ones_like(own), is_log=True)
    logs.backward()
    same(logs, stats.norm.logpdf(x, mu[:, None]), 1e-12)
    same(own.grad, (x - mu[:, None]).sum(1), 1e-9)
