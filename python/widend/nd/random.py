"""Samplers. Their results depend on the seed and the order of calls, never on threads."""

from typing import Any

from widend._registry import OPS
from widend.context import Context
from widend.nd._ndarray import NDArray, ShapeLike

__all__ = ["normal", "randint", "uniform"]


def uniform(
    low: float = 0,
    high: float = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws evenly from [low, high). Shape and dtype default to `out`'s, or (1,) and float32."""
    return OPS["random_uniform"](low, high, shape, ctx, dtype, out, **kwargs)


def normal(
    loc: float = 0,
    scale: float = 1,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> NDArray:
    """Draws with mean `loc` and standard deviation `scale`. Defaults are as in `uniform`."""
    return OPS["random_normal"](loc, scale, shape, ctx, dtype, out, **kwargs)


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
    return OPS["random_randint"](low, high, shape, ctx, dtype, out, **kwargs)
