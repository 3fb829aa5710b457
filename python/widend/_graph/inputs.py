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


def like(value: Any, bound: NDArray) -> NDArray:
    """With the device, storage type and dtype of `bound`, unless that dtype would round ids."""
    if isinstance(value, NDArray):
        given = value.detach()
    else:
        values = np.asarray(value)
        given = nd.array(values, dtype=values.dtype)
    is_float = "float" in _dtypes.NAMES[bound._dtype_code]
    if given.dtype != bound.dtype and not (is_float and _would_round_ids(given, bound.dtype)):
        given = given.astype(bound.dtype)
    given = given.as_in_context(bound.context)
    return given if given.stype == bound.stype else given.tostype(bound.stype)
