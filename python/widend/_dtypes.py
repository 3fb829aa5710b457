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
    "bfloat16": 12,
    "complex64": 64,
    "complex128": 65,
}
COMPLEX = ("complex64", "complex128")
NAMES = {code: name for name, code in CODES.items()}
_TYPES = {code: np.dtype(name).type for name, code in CODES.items() if name != "bfloat16"}
_KNOWN: dict[Any, int] = {**CODES, **{cls: code for code, cls in _TYPES.items()}}


def scalar_type(code: int) -> Any:
    """NumPy's class for a dtype, such as np.float32."""
    if code not in _TYPES:
        import ml_dtypes  # Slow to import, and only bfloat16 needs it.

        _TYPES[code] = ml_dtypes.bfloat16
    return _TYPES[code]


def complex_for(code: int) -> str:
    """The complex dtype that a dtype's values go into."""
    return (
        "complex128" if NAMES[code] in ("float64", "complex128", "int32", "int64") else "complex64"
    )


def item_size(code: int) -> int:
    return 2 if NAMES[code] == "bfloat16" else np.dtype(NAMES[code]).itemsize


def code_of(dtype: Any) -> int | None:
    """The number of anything that NumPy takes as a dtype, or None if it is not one of ours."""
    try:
        return _KNOWN[dtype] if dtype in _KNOWN else CODES.get(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):
        return None
