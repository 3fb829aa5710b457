"""Refusing a write into a copy that nothing will read, such as `y[:, 1][0] = 5` or `out=y.T`.

In NumPy those are views, so the write is meant for `y`. A copy that has been given a name is an
array like any other. The two differ only in the caller's code: a temporary is written by the very
statement that made it.
"""

import dis
import functools
import os
import sys
from types import CodeType, FrameType
from typing import Any, TypeVar

from widend._errors import MXValueError

_Array = TypeVar("_Array")
_PACKAGE = os.path.dirname(__file__) + os.sep
# After one of these, a value may have been kept, or another statement may have begun.
_ENDS = ("STORE_", "POP_TOP", "FOR_", "RETURN_", "YIELD_")


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def mark_copy(copy: _Array) -> _Array:
    """Records which instruction of the caller's made a copy that could be taken for a view."""
    frame = _caller()
    copy._copied_at = frame.f_code, frame.f_lasti  # type: ignore[attr-defined]
    return copy


@functools.lru_cache(maxsize=1024)
def _is_one_statement(code: CodeType, start: int, end: int) -> bool:
    steps = [step.opname for step in dis.get_instructions(code) if start < step.offset <= end]
    return bool(steps) and not any(name.startswith(_ENDS) for name in steps[:-1])


def check_target(array: Any, op: str) -> None:
    """Raises if `array` is such a copy, and the statement that made it is now writing to it."""
    code, start = array._copied_at
    frame = _caller()
    if frame.f_code is code and _is_one_statement(code, start, frame.f_lasti):
        raise MXValueError(
            f"{op}: this writes into a temporary copy, which is then lost: only contiguous parts "
            "of a dense array are views. Assign to the array itself, as in y[:, 1] = values"
        )
