"""Checks of random generators: functions that return as many draws as they are asked for."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widend._errors import MXValueError

Generator = Callable[[int], Any]


def _draws(generator: Generator, count: int) -> Any:
    return np.asarray(generator(count)).reshape(-1)


def gen_buckets_probs_with_ppf(
    ppf: Callable[[float], float], nbuckets: int
) -> tuple[list[tuple[float, float]], list[float]]:
    """Returns `nbuckets` equally likely intervals of the quantiles `ppf`, and probabilities."""
    if nbuckets < 1:
        raise MXValueError(f"gen_buckets_probs_with_ppf: `nbuckets` is {nbuckets}, not positive")
    edges = [ppf(number / nbuckets) for number in range(nbuckets + 1)]
    return list(itertools.pairwise(edges)), [1 / nbuckets] * nbuckets


def mean_check(generator: Generator, mu: float, sigma: float, nsamples: int = 1000000) -> bool:
    """Returns whether `nsamples` draws of `generator` have the mean `mu`, to 3 standard errors.

    `sigma` is the standard deviation of one draw.
    """
    mean = _draws(generator, nsamples).mean(dtype=np.float64)
    return bool(abs(mean - mu) < 3 * sigma / nsamples**0.5)


def var_check(generator: Generator, sigma: float, nsamples: int = 1000000) -> bool:
    """Returns whether `nsamples` normal draws of `generator` have the variance `sigma` squared.

    It allows 3 standard errors.
    """
    variance = _draws(generator, nsamples).var(dtype=np.float64, ddof=1)
    return bool(abs(variance - sigma**2) < 3 * sigma**2 * (2 / (nsamples - 1)) ** 0.5)


def chi_square_check(
    generator: Generator, buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, Any, Any]:
    """Returns the p-value of Pearson's test, and the observed and the expected counts.

    `nsamples` draws of `generator` are counted in `buckets`, which are values or intervals
    [low, high), and have the probabilities `probs`.
    """
    from scipy.special import chdtrc

    if len(buckets) != len(probs) or len(probs) < 2:
        raise MXValueError(
            "chi_square_check: needs two or more `buckets` and as many `probs`, "
            f"not {len(buckets)} and {len(probs)}"
        )
    draws, edges = _draws(generator, nsamples), np.asarray(buckets)
    draws = np.sort(draws if draws.dtype.kind in "iu" else draws.astype(np.float64))
    if edges.ndim == 1:
        observed = np.searchsorted(draws, edges, "right") - np.searchsorted(draws, edges)
    else:
        observed = np.diff(np.searchsorted(draws, edges))[:, 0]
        observed[edges[:, 1].argmax()] += (draws == edges.max()).sum()  # Coarse floats round up.
    expected = nsamples * np.asarray(probs, np.float64)
    with np.errstate(all="ignore"):
        terms = np.where(observed == expected, 0, (observed - expected) ** 2 / expected)
    return float(chdtrc(len(probs) - 1, terms.sum())), observed, expected


def verify_generator(
    generator: Generator,
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    """Returns the p-values of `nrepeat` tests, of which `success_rate` must be above `alpha`.

    `generator`, `buckets`, `probs` and `nsamples` are as in `chi_square_check`.
    """
    tests = [chi_square_check(generator, buckets, probs, nsamples) for _ in range(nrepeat)]
    values = [test[0] for test in tests]
    if sum(value > alpha for value in values) < nrepeat * success_rate:
        raise AssertionError(
            f"the draws do not fit: the p-values are {values}, and the last counts were "
            f"{tests[-1][1].tolist()} where {tests[-1][2].tolist()} were expected"
        )
    return values
