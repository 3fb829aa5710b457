"""Refusing a write into a copy that nothing will read, such as `y[:, 1][0] = 5` or `out=y.T`.

In NumPy those are views, so the write is meant for `y`. A copy that has been given a name is an
array like any other. The two differ only in the caller's code: a temporary is written by the very
statement that made it.
"""

import dis
import functools
from types import CodeType

from widend._errors import MXValueError

# After one of these, a value may have been kept, or another statement may have begun.
_ENDS = ("STORE_", "POP_TOP", "FOR_", "RETURN_", "YIELD_")


@functools.lru_cache(maxsize=1024)
def _is_one_statement(code: CodeType, start: int, end: int) -> bool:
    steps = [step.opname for step in dis.get_instructions(code) if start < step.offset <= end]
    return bool(steps) and not any(name.startswith(_ENDS) for name in steps[:-1])


def check_write(made: tuple[CodeType, int], written: tuple[CodeType, int], op: str) -> None:
    """Raises if one statement has both the instruction that made a copy and one that writes it."""
    if made[0] is written[0] and _is_one_statement(*made, written[1]):
        raise MXValueError(
            f"{op}: this writes into a temporary copy, which is then lost: only contiguous parts "
            "of a dense array are views. Assign to the array itself, as in y[:, 1] = values"
        )
