"""Sampling classes from the log-uniform distribution, for sampled softmax."""

import math

from widend import _arguments, _errors
from widend.context import Context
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
    count = _integer_within(num_sampled, "num_sampled", 0, 2**63 - 1)
    classes = _integer_within(range_max, "range_max", 1, _MOST_CLASSES)
    span = math.log1p(classes)
    draws = random.uniform(0, span, (count,), "float64", ctx)
    samples = draws.expm1().astype("int64").clip(0, classes - 1)

    def expected(ids: NDArray) -> NDArray:
        wide = ids.as_in_context(samples.context).astype("float64")
        return (1 / (wide + 1)).log1p() * (count / span)

    return samples, expected(true_classes), expected(samples)
