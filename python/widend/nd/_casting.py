"""Checking that a cast to an integer dtype loses no values."""

import math
from typing import Any

import numpy as np

from widend._errors import MXValueError


def check_integral(values: Any, dtype: Any, op: str) -> None:
    """Raises if an NDArray or a NumPy array of finite floats has a value with a fraction."""
    if "float" not in np.dtype(values.dtype).name or not values.size:
        return
    if (values % 1 != 0).max():
        raise MXValueError(
            f"{op}: {np.dtype(dtype)} cannot hold a fraction; drop those first with astype"
        )


def check_castable(values: Any, dtype: Any, op: str, exact: bool = False) -> None:
    """Raises if an NDArray or a NumPy array has a value outside an integer `dtype`'s range.

    With `exact`, it also raises for a value with a fraction.
    """
    if values.dtype == dtype:
        return
    own, wanted = np.dtype(values.dtype), np.dtype(dtype)
    if wanted.kind not in "iu" or own.kind in "bc" or not values.size:
        return
    if own.kind in "iu" and np.can_cast(own, wanted):
        return
    if isinstance(stored := values, np.ndarray):
        with np.errstate(invalid="ignore"):
            ends = [values.min(), values.max()]
    else:
        stored = values.detach() if values.stype == "default" else values.data
        ends = [stored.min().asscalar(), stored.max().asscalar()] if stored.size else []
    limits = np.iinfo(wanted)
    for end in ends:
        if not math.isfinite(end) or not limits.min <= int(end) <= limits.max:
            raise MXValueError(f"{op}: {wanted} cannot hold the value {end}; use a dtype that can")
    if exact:
        check_integral(stored, dtype, op)
