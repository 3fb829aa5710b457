"""Values on their way into the arrays that a symbol is bound to."""

from typing import Any

import numpy as np

from widend import _dtypes, nd
from widend.nd import NDArray


def _would_round_ids(given: NDArray, dtype: Any) -> bool:
    """Whether they are whole numbers that the dtype cannot hold."""
    name = _dtypes.NAMES[given._dtype_code]
    if name not in ("int32", "int64", "float64") or given.stype != "default" or given.size == 0:
        return False
    if (given.astype(dtype).astype(name) == given).min().asscalar():
        return False
    return name != "float64" or bool((given.round() == given).min().asscalar())


def cast(given: NDArray, dtype: Any) -> NDArray:
    """Floats are rounded, but values that an integer dtype cannot hold are refused."""
    if given.dtype == dtype:
        return given
    if np.dtype(dtype).kind not in "iub" or given.stype != "default":
        return given.astype(dtype)
    whole = nd.empty(given.shape, given.context, dtype)
    whole[...] = given
    return whole


def like(value: Any, bound: NDArray, is_trained: bool = False) -> NDArray:
    """With the device, storage type and dtype of `bound`.

    Ids that this dtype would round keep theirs, or become float64 if they are to have a gradient.
    """
    if isinstance(value, NDArray):
        given = value.detach()
    else:
        values = np.asarray(value)
        given = nd.array(values, dtype=values.dtype)
    if given.dtype == bound.dtype or not _would_round_ids(given, bound.dtype):
        given = cast(given, bound.dtype)
    elif is_trained and not _would_round_ids(given, "float64"):
        given = given.astype("float64")
    given = given.as_in_context(bound.context)
    return given if given.stype == bound.stype else given.tostype(bound.stype)
