"""How far arrays of each dtype may differ."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

_FLOATS = (ml_dtypes.bfloat16, np.float16, np.float32, np.float64)
_EXACT = ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64")


def _by_dtype(*values: float) -> dict[Any, float]:
    return dict(zip(map(np.dtype, _FLOATS), values, strict=True))


def default_rtols() -> dict[Any, float]:
    """Returns the relative tolerance of each dtype."""
    return _by_dtype(5e-2, 1e-2, 1e-4, 1e-5) | dict.fromkeys(map(np.dtype, _EXACT), 0)


def default_atols() -> dict[Any, float]:
    """Returns the absolute tolerance of each dtype."""
    return _by_dtype(1e-1, 1e-1, 1e-3, 1e-20) | dict.fromkeys(map(np.dtype, _EXACT), 0)


def default_numeric_eps() -> dict[Any, float]:
    """Returns the step of finite differences for each float dtype."""
    return _by_dtype(2**-3, 2**-6, 2**-9, 2**-14)


def effective_dtype(dat: Any) -> np.dtype[Any]:
    """Returns the dtype whose precision the array or number `dat` has."""
    return np.dtype(dat.dtype if hasattr(dat, "dtype") else np.asarray(dat).dtype)


def get_tolerance(dat: Any, tol: Any, default_tol: Mapping[Any, float]) -> float:
    """Returns `tol` if it is a number; else its entry for `dat`'s dtype, or `default_tol`'s."""
    if tol is not None and not isinstance(tol, Mapping):
        return tol  # type: ignore[no-any-return]
    known = {np.dtype(key): value for key, value in (*default_tol.items(), *(tol or {}).items())}
    return known.get(effective_dtype(dat), 0)


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[float, float]:
    """Returns `rtol` and `atol` as numbers, by default those of the coarser of `x` and `y`."""
    return (
        max(get_tolerance(own, rtol, default_rtols()) for own in (x, y)),
        max(get_tolerance(own, atol, default_atols()) for own in (x, y)),
    )


def get_rtol(rtol: float | None = None, dtype: Any = np.float64) -> float:
    """Returns `rtol`, or for None the relative tolerance of `dtype`."""
    return get_tolerance(np.empty(0, dtype), rtol, default_rtols())


def get_atol(atol: float | None = None, dtype: Any = np.float64) -> float:
    """Returns `atol`, or for None the absolute tolerance of `dtype`."""
    return get_tolerance(np.empty(0, dtype), atol, default_atols())


def get_etol(etol: float | None = None) -> float:
    """Returns `etol`, the fraction of elements that may be wrong, or 0 for None."""
    return etol or 0
