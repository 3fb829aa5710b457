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
    """Draws evenly from [low, high)."""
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
    """Draws with mean `loc` and standard deviation `scale`."""
    return _draw("normal", [loc, scale], shape, dtype, ctx, out, kwargs)


def exponential(
    scale: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws exponential waiting times with mean `scale`."""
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
    """Draws from the gamma distribution with shape `alpha` and scale `beta`."""
    return _draw("gamma", [alpha, beta], shape, dtype, ctx, out, kwargs)


def poisson(
    lam: float | NDArray = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws Poisson counts with mean `lam`."""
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
    """Draws the number of failures before `k` successes, each of which has chance `p`."""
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
    """Draws counts with mean `mu` and variance mu + alpha * mu^2."""
    return _draw("generalized_negative_binomial", [mu, alpha], shape, dtype, ctx, out, kwargs)


def randn(*shape: int, **kwargs: Any) -> NDArray:
    """`normal`, with the shape given extent by extent."""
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
    """Draws integers evenly from [low, high), as int32 by default."""
    return _registry.OPS["random_randint"](low, high, shape, ctx, dtype, out, **kwargs)


def multinomial(
    data: NDArray,
    shape: ShapeLike | None = None,
    get_prob: bool = False,
    out: NDArray | Sequence[NDArray] | None = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Any:
    """Draws positions on the last axis of `data`; see `nd.sample_multinomial`."""
    return _registry.OPS["sample_multinomial"](data, shape, get_prob, dtype, out, **kwargs)


def shuffle(data: NDArray, **kwargs: Any) -> NDArray:
    """A copy with its first axis in a random order."""
    return _registry.OPS["shuffle"](data, **kwargs)


_registry.export_operators(globals(), "random")
