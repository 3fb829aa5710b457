"""Samples' weights, and the checks on class labels, for arrays and for symbols.

Symbols have no shapes or values to look at, so there operators that MXNet also has do the work.
Hybridized blocks take the way of arrays, which is cheaper and has the better messages.
"""

import math
from typing import Any

import numpy as np

from widend._errors import MXTypeError, MXValueError
from widend._graph import tracing
from widend.nd import NDArray

# Labels that were interpolated or smoothed may pass their bounds by a rounding error.
_SLACK = 1e-3


def _is_symbol(x: Any) -> bool:
    if trace := tracing.current.trace:
        trace.doubt("a loss looks at its labels or weights")
    return not isinstance(x, NDArray)


def _wide(F: Any, x: Any) -> Any:
    return F.cast(F.stop_gradient(x), "float64")


def aligned(F: Any, weight: Any, loss: Any, is_summed: bool = False) -> Any:
    """Pairs weights and losses one to one if their shapes differ only by axes of extent 1.

    Broadcasting (n,) against (n, 1) would give every sample the mean of all the weights.
    """
    if weight is None:
        return None
    if isinstance(loss, NDArray) and not isinstance(weight, NDArray):
        raise MXTypeError(f"`sample_weight` must be an NDArray, not {type(weight).__name__}")
    if not _is_symbol(weight):
        own, wanted = ([n for n in x.shape if n != 1] for x in (weight, loss))
        if own == wanted:
            return weight if weight.shape == loss.shape else weight.reshape_like(loss)
        # With all of the axes, it may have a weight for each class, as gluonnlp's masks do.
        ends = zip(weight.shape[::-1], loss.shape[::-1], strict=False)
        if weight.ndim < loss.ndim and any(n != 1 and m == 1 for n, m in ends):
            raise MXValueError(
                f"`sample_weight` has shape {weight.shape}, which does not fit losses of shape "
                f"{loss.shape}; give it their axes, with extent 1 where it repeats"
            )
        return weight
    # The broadcast cannot be avoided, so only its diagonal is kept, and scaled up for a mean.
    pairs = F.broadcast_equal(*(F.contrib.arange_like(_wide(F, x)) for x in (weight, loss)))
    sizes_differ = _wide(F, F.size_array(weight)) != _wide(F, F.size_array(loss))
    weight = F.broadcast_mul(weight, F.ones_like(loss))
    kept = F.where(F.broadcast_add(pairs, sizes_differ), F.ones_like(weight), F.zeros_like(weight))
    return weight * F.stop_gradient(kept if is_summed else F.broadcast_div(kept, F.mean(kept)))


def times(F: Any, factor: Any, x: Any) -> Any:
    """The product, in which 0 times infinity is 0."""
    product = F.broadcast_mul(factor, x)
    return F.where(
        F.broadcast_mul(factor == 0, F.abs(x) == math.inf), F.zeros_like(product), product
    )


def is_class(F: Any, label: Any, pred: Any, axis: int, reserved: int = 0) -> Any:
    """Which labels index `axis` of `pred`, less its last `reserved` positions."""
    extent = F.slice_axis(F.shape_array(pred), axis=0, begin=axis, end=axis + 1 or None)
    label = _wide(F, label)
    return label == F.broadcast_minimum(F.relu(F.floor(label)), _wide(F, extent) - (1 + reserved))


def is_ctc_label(F: Any, label: Any, pred: Any, lengths: Any) -> Any:
    """`label` has a row for each sample."""
    valid, label = is_class(F, label, pred, 2, reserved=1), _wide(F, label)
    if lengths is None:
        return F.where(F.cumsum(label == -1, axis=1), label == -1, valid)
    positions, lengths = F.contrib.arange_like(label, axis=1), _wide(F, lengths).reshape((-1, 1))
    return F.broadcast_logical_or(valid, F.broadcast_greater_equal(positions, lengths))


def is_probability(F: Any, label: Any) -> Any:
    return F.abs(label - 0.5) <= 0.5 + _SLACK


def checked(
    F: Any, loss: Any, label: Any, valid: Any, rule: str, weight: Any, like: Any = None
) -> Any:
    """`label`, with 0 for those that are not `valid`. They are refused unless their `weight` is 0.

    `weight` is aligned with `like`, which has as many elements as `label`.
    """
    is_symbol = _is_symbol(label)
    if not is_symbol and (not valid.size or valid.min().asscalar()):
        return label
    wrong = _wide(F, valid == 0)
    wrong = wrong if like is None else F.reshape_like(wrong, like)
    counted = wrong if weight is None else F.broadcast_mul(wrong, _wide(F, weight != 0))
    if is_symbol:  # Any count but 0 is an index out of range.
        options = {"mode": "raise", "name": "labels_out_of_range"}
        valid = F.squeeze(F.take(F.expand_dims(valid, 0), F.sum(counted), **options), axis=0)
    elif counted.sum().asscalar():
        numbers = np.broadcast_to(np.arange(wrong.size).reshape(wrong.shape), counted.shape)
        index = np.unravel_index(numbers.flat[counted.asnumpy().argmax()], label.shape)
        raise MXValueError(
            f"{type(loss).__name__}: label[{', '.join(map(str, index))}] is "
            f"{label.asnumpy()[index]}, but must be {rule}. To ignore a sample, give it a "
            "`sample_weight` of 0"
        )
    return F.where(F.stop_gradient(valid), label, F.zeros_like(label))


def class_range(pred: Any, axis: int, reserved: int = 0) -> str:
    """The rule of `is_class`, in words."""
    last = pred.shape[axis] - 1 - reserved if isinstance(pred, NDArray) else "the last"
    return f"a class from 0 to {last}"
