"""Probability densities."""

import numpy as np

from support.op_table.rows import FLOATS, Op, Sample
from support.op_table.sizes import (
    NARROW,
    WIDE,
    Long,
    Rows,
)


def density(name, count, frozen, discrete=False, prepare=()):
    """`frozen` gives SciPy's distribution for the `count` parameters."""

    def reference(x, *parameters, is_log=False):
        from scipy import stats

        aligned = [p.reshape(p.shape + (1,) * (x.ndim - p.ndim)) for p in parameters]
        distribution = frozen(stats, *aligned)
        log = distribution.logpmf(np.rint(x)) if discrete else distribution.logpdf(x)
        return log if is_log else np.exp(log)

    def sample(shape, axes=1, **params):
        return Sample(shape, *[shape[:axes]] * count, **params)

    return Op(
        f"random_pdf_{name}",
        reference,
        [
            sample((2, 3)),
            sample((2, 0), mxnet=False),
            sample((3,)),
            sample((2, 600)),
            sample((2, 2, 3), 2, is_log=True),
        ],
        [(Sample((2, 3), *[(3,)] * count), "must share the first axes")],
        dtypes=FLOATS,
        within=(0.2, 0.9),
        prepare=[lambda x: np.floor(8 * x)] if discrete else prepare,
        twice=False,
        large=[Long((1, WIDE), *[(1,)] * count, shaped=lambda x: 4 * x, background=-1, gib=16)],
    )


def dirichlet(x, alpha, is_log=False):
    from scipy.special import gammaln

    each = alpha.reshape(alpha.shape[:-1] + (1,) * (x.ndim - alpha.ndim) + alpha.shape[-1:])
    log = ((each - 1) * np.log(x) - gammaln(each)).sum(-1) + gammaln(each.sum(-1))
    return np.atleast_1d(log if is_log else np.exp(log))


OPS = [
    density(
        "uniform",
        2,
        lambda stats, low, high: stats.uniform(low, high - low),
        prepare=[np.copy, np.negative, np.exp],
    ),
    density("normal", 2, lambda stats, mu, sigma: stats.norm(mu, sigma)),
    density("exponential", 1, lambda stats, rate: stats.expon(scale=1 / rate)),
    density("gamma", 2, lambda stats, shape, rate: stats.gamma(shape, scale=1 / rate)),
    density("poisson", 1, lambda stats, mean: stats.poisson(mean), True),
    density("negative_binomial", 2, lambda stats, k, p: stats.nbinom(k, p), True),
    density(
        "generalized_negative_binomial",
        2,
        lambda stats, mu, alpha: stats.nbinom(1 / alpha, 1 / (1 + mu * alpha)),
        True,
    ),
    Op(
        "random_pdf_dirichlet",
        dirichlet,
        [
            Sample((2, 4, 3), (2, 3)),
            Sample((0, 3), (3,), mxnet=False),
            Sample((4, 3), (3,), is_log=True),
        ],
        [(Sample((2, 3), (2,)), "must share")],
        dtypes=FLOATS,
        within=(0.2, 0.9),
        twice=False,
        large=[Rows((2, 83, 3), (2, 3), gib=46), Long((NARROW, 1), (1,), backward=False)],
    ),
]
