"""Counting and encoding values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _arguments, _dtypes
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._registry import OPS
from widend.nd import _creation
from widend.nd._ndarray import NDArray


def _even_edges(a: NDArray, bins: Any, limits: Sequence[float] | None) -> NDArray:
    with error_prefix("histogram: `bins`"):
        count = _arguments.integer(bins)
        if count < 1:
            raise ValueError(f"must be at least 1, not {count}")
    dtype = _dtypes.NAMES[a._dtype_code]
    dtype = "float64" if dtype in _dtypes.STORAGE else dtype
    if limits is None:
        limits = (a.min().asscalar(), a.max().asscalar()) if math.prod(a.shape) else (0, 1)
        dtype = dtype if "float" in dtype else "float64"
    with error_prefix("histogram: `range`"):
        low, high = map(_arguments.number, limits)
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"must be finite and ascending, not ({low}, {high})")
    if low == high:
        low, high = low - 0.5, high + 0.5
    if dtype in _dtypes.COMPLEX:
        raise MXTypeError(
            f"histogram: `a` is {dtype}, but this operator works only with real numbers"
        )
    if "float" not in dtype:
        held = range(2) if dtype == "bool" else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        whole = low % 1 == 0 and (high - low) % count == 0
        dtype = dtype if whole and int(low) in held and int(high) in held else "float64"
    elif "16" in dtype:
        dtype = "float32"
    return OPS["linspace"](low, high, count + 1, True, a.context, dtype)


def histogram(a: NDArray, bins: Any = 10, range: Sequence[float] | None = None) -> list[NDArray]:
    """Counts the values that fall into each bin. Returns [the counts as int64, the bins' edges].

    A bin includes its lower edge, and the last one also its upper. The edges of equal bins have the
    values' dtype, or float32 for 16-bit floats. For integers they are float64, unless `range` is
    given and the dtype holds each edge.

    Parameters
    ----------
    a
        The values, in any shape.
    bins
        An array of edges, or the number of equal bins.
    range
        The lowest and the highest edge of equal bins, by default the least and the greatest value.
    """
    if not isinstance(a, NDArray):
        raise MXTypeError(f"histogram: `a` must be an NDArray, not {type(a).__name__}")
    a = a.detach()
    if isinstance(bins, NDArray):
        edges = bins.detach().copy()
    elif isinstance(bins, (list, tuple, np.ndarray)):
        edges = _creation.array(bins, a.context, "float64")
    else:
        edges = _even_edges(a, bins, range)
    return [OPS["_histogram"](a, edges), edges]


def onehot_encode(indices: NDArray, out: NDArray) -> NDArray:
    """Writes the one-hot rows for `indices` into the matrix `out`, and returns that.

    The number of classes is the width of `out`.
    """
    if not isinstance(out, NDArray) or out.ndim != 2:
        raise MXValueError("onehot_encode: `out` must be an NDArray with two axes")
    return OPS["one_hot"](indices, out.shape[1], dtype=out.dtype, out=out)
