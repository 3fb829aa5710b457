"""Samplers. Here the first two moments are checked; test_samplers.py tests whole distributions."""

import numpy as np

from support.op_table.rows import ALL, FLOATS, Holds, Op, Sample
from support.op_table.sizes import (
    MARKS,
    Program,
    Rows,
    edges,
    marked,
    numbered,
    with_gradient,
)

SIZE = 4000


def with_moments(shape, mean, variance):
    """The moments may be arrays, with the first axes of `shape`."""

    def test(draws):
        center, spread = (
            np.reshape(x, np.shape(x) + (1,) * (len(shape) - np.ndim(x))) for x in (mean, variance)
        )
        z = (draws.astype("float64") - center) / np.sqrt(spread)
        # Six standard errors, and something for rounding to 16 bits.
        limit = 6 / np.sqrt(max(z.size, 1)) + 0.02
        return z.size == 0 or (abs(z.mean()) < limit and abs(np.mean(z * z) - 1) < 4 * limit)

    return Holds(shape, test)


def check_windows(draws, mean, variance):
    """Draws at the edges have the right moments, and are unrelated."""
    _, _, half, _, limit, _ = edges(draws.size)
    starts = (0, half - 1000, half, limit - 1000, limit)
    windows = [draws[at : at + 1000].asnumpy().astype("f8") for at in starts]
    assert all(with_moments((1000,), mean, variance).test(window) for window in windows)
    assert np.abs(np.corrcoef(windows) - np.eye(5)).max() < 0.2


def forms(name, moments, bad, message, **given):
    """The three forms of a sampler. `bad` is a refused value for its last parameter."""
    values, wrong = list(given.values()), {**given, list(given)[-1]: bad}
    shared = {"dtypes": FLOATS, "differentiable": False, "random": True}

    def direct(shape, dtype=None, **parameters):
        return with_moments(shape, *moments(*parameters.values()))

    def large_direct(nd, n, same):
        draws = getattr(nd, f"random_{name}")(**given, shape=n, dtype="float16")
        check_windows(draws, *moments(*values))

    def large_like(nd, n, same):
        draws = getattr(nd.random, f"{name}_like")(nd.zeros(n, dtype="float16"), **given)
        check_windows(draws, *moments(*values))

    def large_each(nd, n, same):
        sample = getattr(nd, f"sample_{name}")
        draws = sample(*map(nd.array, arrays(given, 1)), shape=n, dtype="float16")
        check_windows(draws[0], *moments(*values))

    def each(*parameters, shape, dtype=None):
        return with_moments(parameters[0].shape + shape, *moments(*parameters))

    def arrays(parameters, *scales):
        return [np.array(scales, "float32") * value for value in parameters.values()]

    # The distributions share the code that finds an element's parameters, so one case checks it.
    rows = Rows(*arrays(given, 1, 0.5), shape=(251,), dtype="float16", background=None)

    yield Op(
        f"random_{name}",
        direct,
        [
            *(Sample(**given, shape=(2, SIZE), dtype=t, mxnet=t != "bfloat16") for t in FLOATS),
            Sample(**given, shape=(0, 3), dtype="float32", mxnet=False),
        ],
        [(Sample(**wrong), message), (Sample(**given, dtype="int32"), TypeError, "float dtype")],
        large=[Program(large_direct, 8)],
        sized_by_out=True,
        **shared,
    )
    yield Op(
        f"random.{name}_like",
        lambda data, **parameters: direct(data.shape, **parameters),
        [Sample((2, SIZE), **given), Sample((0, 3), **given, mxnet=False)],
        [(Sample((2,), **wrong), message)],
        large=[Program(large_like, 8, 16)],
        **shared,
    )
    yield Op(
        f"sample_{name}",
        each,
        [
            Sample(*arrays(given, 1, 0.5), shape=(SIZE,), dtype="float32"),
            Sample(*arrays(given), shape=(3,), dtype="float32", mxnet=False),
            Sample(*arrays(given, [1], [0.5]), shape=(2, SIZE), dtype="float64"),
        ],
        [(Sample(*arrays(wrong, 1)), message)],
        large=[Program(large_each, 8), *[rows] * (name == "exponential")],
        **shared,
    )


def large_integers(nd, n, same):
    check_windows(nd.random_randint(0, 100, n, dtype="int8"), 49.5, 833.25)


def classes(data, shape):
    p, steps = data / data.sum(-1, keepdims=True), np.arange(data.shape[-1])
    return with_moments(data.shape[:-1] + shape, p @ steps, p @ steps**2 - (p @ steps) ** 2)


def large_classes(nd, n, same):
    def log_chances(weights):
        draws, logs = nd.sample_multinomial(weights, 200, get_prob=True)
        seen.extend(draws.asnumpy().tolist())
        return logs

    seen, chances = [], np.array([1, 2, 1, 1, 2, 1]) / 8
    _, dx = with_gradient(nd, log_chances, marked(nd, n, edges(n), chances, "bfloat16"))
    assert set(seen) == set(edges(n))
    times = np.array([seen.count(position) for position in edges(n)])
    same(dx[edges(n)], (times * np.log(chances) / chances).tolist(), 2e-2)


def shuffled(data):
    def test(rows):
        return sorted(rows.astype(data.dtype).tolist()) == sorted(data.tolist())

    return Holds(data.shape, test)


def large_shuffle(nd, n, same):
    moved = nd.shuffle(numbered(nd, n))
    values, positions = moved.topk(k=7, ret_typ="both", dtype="int64")
    same(values, [*MARKS[::-1], 0])
    assert set(positions[:6].asnumpy().tolist()) != set(edges(n))


OPS = [
    *forms("uniform", lambda a, b: ((a + b) / 2, (b - a) ** 2 / 12), -2, "high", low=-1, high=3),
    *forms("normal", lambda mu, sigma: (mu, sigma**2), -1, "least 0", loc=2, scale=3),
    *forms("exponential", lambda rate: (1 / rate, rate**-2.0), 0, "above 0", lam=4),
    *forms("gamma", lambda a, b: (a * b, a * b * b), 0, "above 0", alpha=4, beta=2),
    *forms("poisson", lambda mean: (mean, mean), -1, "least 0", lam=1),
    *forms(
        "negative_binomial",
        lambda k, p: (k * (1 - p) / p, k * (1 - p) / p**2),
        2,
        r"in \(0, 1\]",
        k=4,
        p=0.75,
    ),
    *forms(
        "generalized_negative_binomial",
        lambda mu, alpha: (mu, mu + alpha * mu * mu),
        -1,
        "least 0",
        mu=2,
        alpha=0.25,
    ),
    Op(
        "random_randint",
        lambda low, high, shape, dtype: with_moments(
            shape, (low + high - 1) / 2, ((high - low) ** 2 - 1) / 12
        ),
        [
            Sample(low=-3, high=9, shape=(SIZE,), dtype="int32"),
            Sample(low=0, high=9, shape=(0,), dtype="int32", mxnet=False),
            Sample(low=2**33, high=2**40, shape=(2, SIZE), dtype="int64"),
        ],
        [(Sample(low=3, high=3), "high")],
        differentiable=False,
        random=True,
        sized_by_out=True,
        large=[Program(large_integers, 4)],
    ),
    Op(
        "sample_multinomial",
        classes,
        [Sample((2, 5), shape=(SIZE,)), Sample((0, 5), shape=(2,), mxnet=False)],
        [(Sample((2, 0)), "no classes")],
        dtypes=FLOATS,
        positive=True,
        prepare=[lambda p: p / p.sum(-1, keepdims=True)],
        result_dtype="int32",
        differentiable=False,
        random=True,
        large=[Program(large_classes, 1, 20)],
    ),
    Op(
        "shuffle",
        shuffled,
        [Sample((9, 2)), Sample((0, 2), mxnet=False), Sample((30,))],
        [(Sample(()), "axis 0")],
        dtypes=ALL,
        differentiable=False,
        random=True,
        large=[Program(large_shuffle, 4, 140)],
    ),
]
