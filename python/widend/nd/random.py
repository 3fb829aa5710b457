"""Samplers. Their results depend on the seed and the order of calls, never on threads.

A parameter is a number, or an array with a distribution for each element. With numbers, the result
has `shape`, or else that of `out`, or (1,). With arrays, `shape` follows their own. The dtype is by
default that of `out`, or float32.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from widend import _arguments, _errors, _registry
from widend._arguments import ShapeLike
from widend.context import Context
from widend.nd._ndarray import NDArray

if TYPE_CHECKING:
    from widend.nd._stubs.random import *  # noqa: F403

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "shuffle",
    "uniform",
]


def _draw(
    name: str,
    parameters: Sequence[Any],
    shape: ShapeLike | None,
    dtype: Any,
    ctx: Context | None,
    out: NDArray | None,
    kwargs: dict[str, Any],
) -> NDArray:
    like = next((p for p in parameters if isinstance(p, NDArray)), None)
    if like is None:
        return _registry.OPS[f"random_{name}"](*parameters, shape, ctx, dtype, out, **kwargs)
    arrays = [
        p
        if isinstance(p, NDArray)
        else _registry.OPS["_full"](p, like.shape, like.context, "float64")
        for p in parameters
    ]
    return _registry.OPS[f"sample_{name}"](*arrays, shape, dtype, out, **kwargs)


def uniform(
    low: float | NDArray = 0,
    high: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws from the uniform distribution on [low, high).

    Parameters
    ----------
    low
        The lower limit.
    high
        The upper limit, which is never drawn.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _draw("uniform", [low, high], shape, dtype, ctx, out, kwargs)


def normal(
    loc: float | NDArray = 0,
    scale: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws from the normal distribution.

    Parameters
    ----------
    loc
        The mean.
    scale
        The standard deviation.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _draw("normal", [loc, scale], shape, dtype, ctx, out, kwargs)


def exponential(
    scale: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws from the exponential distribution.

    Parameters
    ----------
    scale
        The mean, which is 1 over the rate.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    if isinstance(scale, NDArray):
        rate: float | NDArray = 1 / scale.astype("float64")
    else:
        with _errors.error_prefix("exponential: `scale`"):
            mean = _arguments.number(scale)
            if not mean >= 0:
                raise ValueError(f"must be at least 0, not {mean}")
        rate = 1 / mean if mean else float("inf")
    return _draw("exponential", [rate], shape, dtype, ctx, out, kwargs)


def gamma(
    alpha: float | NDArray = 1,
    beta: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws from the gamma distribution.

    Parameters
    ----------
    alpha
        The shape parameter.
    beta
        The scale parameter. The mean is alpha * beta.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _draw("gamma", [alpha, beta], shape, dtype, ctx, out, kwargs)


def poisson(
    lam: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws counts from the Poisson distribution.

    Parameters
    ----------
    lam
        The mean.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _draw("poisson", [lam], shape, dtype, ctx, out, kwargs)


def negative_binomial(
    k: float | NDArray = 1,
    p: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws the number of failures that come before a given number of successes.

    Parameters
    ----------
    k
        The number of successes.
    p
        The probability of each success.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _draw("negative_binomial", [k, p], shape, dtype, ctx, out, kwargs)


def generalized_negative_binomial(
    mu: float | NDArray = 1,
    alpha: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws counts from the negative binomial distribution with a given mean and dispersion.

    Parameters
    ----------
    mu
        The mean.
    alpha
        The dispersion. The variance is mu + alpha * mu^2.
    shape
        The shape of the draws. It is appended to the shape of parameters that are arrays.
    dtype
        The result's dtype, by default that of `out`, or float32.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _draw("generalized_negative_binomial", [mu, alpha], shape, dtype, ctx, out, kwargs)


def randn(*shape: int, **kwargs: Any) -> NDArray:
    """Draws from the normal distribution, with `shape` given as separate integers.

    The keywords are those of `normal`.
    """
    return normal(shape=shape or None, **kwargs)


def randint(
    low: int,
    high: int,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws integers uniformly from [low, high).

    Parameters
    ----------
    low
        The least value.
    high
        One more than the greatest value.
    shape
        The result's shape, by default that of `out`, or (1,).
    dtype
        The result's dtype, int32 by default.
    ctx
        The device. By default it is the current context.
    out
        An array to receive the result.
    """
    return _registry.OPS["random_randint"](low, high, shape, ctx, dtype, out, **kwargs)


def multinomial(
    data: NDArray,
    shape: ShapeLike | None = None,
    get_prob: bool = False,
    out: NDArray | Sequence[NDArray] | None = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Any:
    """Draws class numbers from categorical distributions; see `nd.sample_multinomial`.

    Parameters
    ----------
    data
        The probabilities of the classes, along the last axis.
    shape
        The shape of the draws from each distribution.
    get_prob
        Whether to also return the log-probability of each draw.
    out
        An array to receive the result, or with `get_prob` a list of two.
    dtype
        The dtype of the class numbers.
    """
    return _registry.OPS["sample_multinomial"](data, shape, get_prob, dtype, out, **kwargs)


def shuffle(data: NDArray, **kwargs: Any) -> NDArray:
    """Returns a copy of `data` with its first axis in a random order."""
    return _registry.OPS["shuffle"](data, **kwargs)


_registry.export_operators(globals(), "random")
