"""dtypes, between NumPy's names and the numbers of the C++ library and the .params format."""

from typing import Any

import numpy as np

CODES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "uint8": 3,
    "int32": 4,
    "int8": 5,
    "int64": 6,
    "bool": 7,
    "int16": 8,
    "uint16": 9,
    "uint32": 10,
    "uint64": 11,
    "bfloat16": 12,
    "float8_e4m3fn": 32,
    "float8_e5m2": 33,
    "complex64": 64,
    "complex128": 65,
}
COMPLEX = ("complex64", "complex128")
# No kernel computes in these: see widend::is_storage_dtype.
STORAGE = ("int16", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2")
# Those that NumPy lacks, and ml_dtypes adds, with their sizes.
EXTENDED = {"bfloat16": 2, "float8_e4m3fn": 1, "float8_e5m2": 1}
NAMES = {code: name for name, code in CODES.items()}
_TYPES = {code: np.dtype(name).type for name, code in CODES.items() if name not in EXTENDED}
_KNOWN: dict[Any, int] = {**CODES, **{cls: code for code, cls in _TYPES.items()}}


def scalar_type(code: int) -> Any:
    """NumPy's class for a dtype, such as np.float32."""
    if code not in _TYPES:
        import ml_dtypes  # Slow to import, and few programs need it.

        _TYPES[code] = getattr(ml_dtypes, NAMES[code])
    return _TYPES[code]


def complex_for(code: int) -> str:
    """The complex dtype that a dtype's values go into."""
    wide = ("float64", "complex128", "int32", "int64", "uint32", "uint64")
    return "complex128" if NAMES[code] in wide else "complex64"


def item_size(code: int) -> int:
    return EXTENDED.get(NAMES[code]) or np.dtype(NAMES[code]).itemsize


def code_of(dtype: Any) -> int | None:
    """The number of anything that NumPy takes as a dtype, or None if it is not one of ours."""
    try:
        return _KNOWN[dtype] if dtype in _KNOWN else CODES.get(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):
        return None
