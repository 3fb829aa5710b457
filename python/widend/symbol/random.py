"""Symbols of random values. A distribution's parameters are all numbers, or all symbols."""

from typing import TYPE_CHECKING, Any

from widend import _errors
from widend.symbol import _operators, _symbol
from widend.symbol._symbol import Symbol

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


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


def _draw(name: str, parameters: list[Any], shape: Any, dtype: Any, kwargs: Any) -> Symbol:
    symbols = [isinstance(parameter, Symbol) for parameter in parameters]
    if any(symbols) != all(symbols):
        raise _errors.MXTypeError(f"{name}: its parameters must all be symbols, or all numbers")
    op = f"_sample_{name}" if any(symbols) else f"_random_{name}"
    return _symbol.apply(op, op, *parameters, shape=shape, dtype=dtype, **kwargs)


def uniform(
    low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Symbol:
    """Values of `shape` and `dtype` that are uniform from `low` up to `high`."""
    return _draw("uniform", [low, high], shape, dtype, kwargs)


def normal(
    loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Symbol:
    """Normal values of `shape` and `dtype`, with mean `loc` and standard deviation `scale`."""
    return _draw("normal", [loc, scale], shape, dtype, kwargs)


def randn(*shape: int, **kwargs: Any) -> Symbol:
    """`normal`, with the extents as separate arguments."""
    return normal(shape=shape or None, **kwargs)


def exponential(scale: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Exponential values of `shape` and `dtype`, with mean `scale`."""
    if isinstance(scale, Symbol):
        rate = 1.0 / scale.astype("float64")  # In its own dtype, that could overflow.
    else:
        rate = 1.0 / scale if scale else float("inf")
    return _draw("exponential", [rate], shape, dtype, kwargs)


def gamma(
    alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Symbol:
    """Gamma values of `shape` and `dtype`, with concentration `alpha` and scale `beta`."""
    return _draw("gamma", [alpha, beta], shape, dtype, kwargs)


def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Poisson counts of `shape` and `dtype`, with mean `lam`."""
    return _draw("poisson", [lam], shape, dtype, kwargs)


def negative_binomial(
    k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Symbol:
    """Counts of `shape` and `dtype`: the failures before `k` successes of probability `p`."""
    return _draw("negative_binomial", [k, p], shape, dtype, kwargs)


def generalized_negative_binomial(
    mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Symbol:
    """Negative binomial counts of `shape` and `dtype`, with mean `mu` and dispersion `alpha`."""
    return _draw("generalized_negative_binomial", [mu, alpha], shape, dtype, kwargs)


def randint(low: int, high: int, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Integers of `shape` and `dtype` that are uniform from `low` up to `high`."""
    return _draw("randint", [low, high], shape, dtype, kwargs)


def multinomial(
    data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any
) -> Symbol:
    """Classes of `shape` and `dtype` for each distribution along the last axis of `data`.

    With `get_prob`, their log-probabilities are a second output.
    """
    op = "_sample_multinomial"
    return _symbol.apply(op, op, data, shape, get_prob, dtype, **kwargs)


def shuffle(data: Symbol, **kwargs: Any) -> Symbol:
    """The rows of `data` in a random order."""
    return _symbol.apply("_shuffle", "_shuffle", data, **kwargs)


_operators.export_operators(globals(), "random")
