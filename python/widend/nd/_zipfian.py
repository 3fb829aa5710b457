"""Sampling classes from the log-uniform distribution, for sampled softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

from widend import _arguments, _errors
from widend.context import Context, current_context
from widend.nd import random
from widend.nd._ndarray import NDArray

# Beyond this, the doubles that the draws pass through would miss some classes.
_MOST_CLASSES = 2**44


def _integer_within(value: int, name: str, low: int, high: int) -> int:
    with _errors.error_prefix(f"rand_zipfian: `{name}`"):
        value = _arguments.integer(value)
        if not low <= value <= high:
            raise ValueError(f"must be from {low} to {high}, not {value}")
    return value


def sampled(
    uniform: Callable[..., Any], true_classes: Any, num_sampled: int, range_max: int
) -> tuple[Any, Any, Any]:
    """`rand_zipfian`, of arrays or of symbols."""
    count = _integer_within(num_sampled, "num_sampled", 0, 2**63 - 1)
    classes = _integer_within(range_max, "range_max", 1, _MOST_CLASSES)
    span = math.log1p(classes)
    samples = uniform(0, span, (count,), "float64").expm1().astype("int64").clip(0, classes - 1)

    def expected(ids: Any) -> Any:
        return (1 / (ids.astype("float64") + 1)).log1p() * (count / span)

    return samples, expected(true_classes), expected(samples)


def rand_zipfian(
    true_classes: NDArray, num_sampled: int, range_max: int, ctx: Context | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """Draws `num_sampled` of `range_max` classes, with replacement, on the device `ctx`.

    Class k has probability log((k + 2) / (k + 1)) / log(range_max + 1), which suits classes that
    are numbered from the most frequent on. It returns the int64 samples, and then, as float64, how
    often each of `true_classes` and each of the samples is expected among them.
    """
    if not isinstance(true_classes, NDArray):
        kind = type(true_classes).__name__
        raise _errors.MXTypeError(f"rand_zipfian: `true_classes` must be an NDArray, not {kind}")
    ids = true_classes.as_in_context(ctx or current_context())
    return sampled(functools.partial(random.uniform, ctx=ctx), ids, num_sampled, range_max)
