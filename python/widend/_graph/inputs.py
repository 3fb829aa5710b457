"""Values on their way into the arrays that a symbol is bound to."""

from typing import Any

import numpy as np

from widend import _dtypes, nd
from widend.nd import NDArray


def _would_round_ids(given: NDArray, dtype: Any) -> bool:
    """Whether they are whole numbers that a float dtype cannot hold."""
    name = _dtypes.NAMES[given._dtype_code]
    if name not in ("int32", "int64", "float64") or given.stype != "default" or given.size == 0:
        return False
    if (given.astype(dtype).astype(name) == given).min().asscalar():
        return False
    return name != "float64" or bool((given.round() == given).min().asscalar())


def like(value: Any, bound: NDArray, dtype: Any = None) -> NDArray:
    """With the device and storage type of `bound`, and `dtype` or else its own.

    Ids that this dtype would round keep theirs.
    """
    if isinstance(value, NDArray):
        given = value.detach()
    else:
        values = np.asarray(value)
        given = nd.array(values, dtype=values.dtype)
    dtype = dtype or bound.dtype
    if given.dtype != dtype and np.dtype(dtype).kind in "iub" and given.stype == "default":
        whole = nd.empty(given.shape, given.context, dtype)
        whole[...] = given  # Unlike a cast, this refuses values that the dtype cannot hold.
        given = whole
    elif given.dtype != dtype and not _would_round_ids(given, dtype):
        given = given.astype(dtype)
    given = given.as_in_context(bound.context)
    return given if given.stype == bound.stype else given.tostype(bound.stype)
