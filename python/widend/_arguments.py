"""Python values as typed parameters. Each function's error completes "op: `name` ..."."""

import ast
import operator
import os
import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _dtypes
from widend._errors import error_prefix

ShapeLike = int | Sequence[int]
Path = str | os.PathLike[str]

MAX_RANK = 32
DEVICE_TYPES = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
GRAD_REQS = ("null", "write", "add")
STYPES = ("default", "row_sparse", "csr")
_INT64 = range(-(2**63), 2**63)


def _show(value: Any) -> str:
    return (
        "a huge integer" if type(value) is int and value.bit_length() > 256 else reprlib.repr(value)
    )


def _parsed(value: Any) -> Any:
    """MXNet takes any parameter as a string too."""
    if not isinstance(value, str):
        return value
    for parse in (ast.literal_eval, float):
        try:
            return parse(value.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return value


def is_number(value: Any) -> bool:
    if isinstance(value, (int, float)):
        return True
    return isinstance(value, np.generic) and (
        value.dtype.kind in "biuf" or value.dtype.name in _dtypes.EXTENDED
    )


def is_complex_number(value: Any) -> bool:
    return isinstance(value, (complex, np.complexfloating))


def exact_number(value: Any) -> int | float:
    value = _parsed(value)
    if not is_number(value):
        raise TypeError(f"must be a number, not {_show(value)}")
    return int(value) if isinstance(value, (int, np.integer, np.bool_)) else float(value)


def number(value: Any) -> int | float:
    """An int if the value is an integer that int64 holds, and else a float."""
    value = exact_number(value)
    if type(value) is int and value in _INT64:
        return int(value)
    try:
        return float(value)
    except OverflowError:
        raise ValueError("is too large for any dtype") from None


def numbers(value: Any) -> list[int | float]:
    """A lone number is a list of one."""
    value = _parsed(value)
    many = isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim)
    return [number(entry) for entry in value] if many else [number(value)]


def integer(value: Any) -> int:
    if type(value) is not int:
        value = _parsed(value)
        try:
            value = int(operator.index(value))
        except TypeError:
            raise TypeError(f"must be an integer, not {_show(value)}") from None
    if not -(2**63) <= value < 2**63:
        raise ValueError(f"must fit in 64 bits, but is {_show(value)}")
    return int(value)


def _limit(value: Any) -> int:
    """The lowest int64 stands for None, as in widend::Limits."""
    return _INT64.start if value is None else max(integer(value), _INT64.start + 1)


def integers(value: Any, nullable: bool = False) -> list[int]:
    """A lone integer is a list of one."""
    if type(value) in (tuple, list) and len(value) <= MAX_RANK:
        for entry in value:
            if type(entry) is not int or not -(2**63) < entry < 2**63:
                break
        else:  # The usual shape, which needs no parsing.
            return list(value)
    parse = _limit if nullable else integer
    value = _parsed(value)
    many = isinstance(value, (tuple, list, range)) or (isinstance(value, np.ndarray) and value.ndim)
    if not many:
        return [parse(value)]
    if len(value[: MAX_RANK + 1]) > MAX_RANK:
        raise ValueError(f"has too many entries: an array has at most {MAX_RANK} axes")
    return [parse(entry) for entry in value]


def flag(value: Any) -> bool:
    if type(value) is bool:
        return value
    value = _parsed(value.capitalize() if isinstance(value, str) else value)
    if not isinstance(value, (int, np.integer, np.bool_)) or value not in (0, 1):
        raise TypeError(f"must be True or False, not {_show(value)}")
    return bool(value)


def choice(value: Any, choices: Sequence[str]) -> int:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"must be one of {', '.join(map(repr, choices))}, not {_show(value)}")
    return choices.index(value)


def dtype(value: Any) -> int:
    code = _dtypes.code_of(value)
    if code is None:
        raise TypeError(f"must be one of {', '.join(_dtypes.CODES)}, not {_show(value)}")
    return code


def memory_type(device_typeid: int) -> int:
    """Pinned and shared contexts hold their arrays in the CPU's ordinary memory."""
    return 1 if device_typeid in (3, 5) else device_typeid


def context(value: Any) -> tuple[int, int]:
    """The device's type and number, from a Context or its text."""
    match = (
        re.fullmatch(r"(cpu|gpu|cpu_pinned|cpu_shared)\((\d+)\)", value)
        if isinstance(value, str)
        else None
    )
    if match:
        return memory_type(DEVICE_TYPES[match[1]]), integer(match[2])
    if not hasattr(value, "device_typeid"):
        raise TypeError(f"must be a context such as mx.cpu(), not {_show(value)}")
    return memory_type(value.device_typeid), value.device_id


def path(value: Any) -> str:
    text = os.fsdecode(value)
    if "\0" in text:
        raise ValueError("a path cannot hold a null character")
    return text


def checked_path(value: Path, prefix: str) -> str:
    """`path`, raising an MXNetError whose message starts with `prefix`."""
    with error_prefix(prefix):
        return path(value)
