"""Making `x[i], x[j] = x[j], x[i]` swap, though rows are views, so that shuffles lose none.

Python evaluates the whole right side first. Its views would change as the left side is assigned,
so before the first assignment each of them is given a copy of its values.
"""

import collections
import dis
import functools
import threading
import weakref
from types import CodeType, FrameType
from typing import Any

_LONGEST_TUPLE = 64
# The instructions that put a tuple's values in the order of its targets, and how many they are.
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3}
_UNPACKINGS = ("SWAP", "UNPACK_SEQUENCE")


class _Recent(threading.local):
    def __init__(self) -> None:
        self.views: collections.deque[tuple[weakref.ref[Any], CodeType, int]]
        self.views = collections.deque(maxlen=_LONGEST_TUPLE)


recent = _Recent()


def record_view(view: Any, caller: FrameType) -> None:
    """Remembers the instruction of the caller's that made `view`."""
    recent.views.append((weakref.ref(view), caller.f_code, caller.f_lasti))


@functools.lru_cache(maxsize=1024)
def _is_one_assignment(code: CodeType, read: int, write: int) -> bool:
    """Whether the two instructions belong to one assignment of a tuple, or are one call of C."""
    targets = 0
    for step in dis.get_instructions(code):
        if not read < step.offset < write:
            continue
        if step.opname.startswith(("STORE_", "POP_TOP", "RETURN_")):
            targets -= step.opname.count("STORE_") or 1  # STORE_FAST_STORE_FAST takes two.
            if targets <= 0:
                return False
        elif not targets:
            count = step.arg if step.opname in _UNPACKINGS else _ROTATIONS.get(step.opname)
            targets = count or 0
    return targets > 0 or read == write


def copy_aliased_views(target: Any, value: Any, caller: FrameType) -> None:
    """Before `target[...] = value`, copies the views of `target` that wait to be assigned."""
    views, waiting = recent.views, []
    while views:
        entry = reference, code, offset = views.popleft()
        view = reference()
        if view is None or code is not caller.f_code or view is target or view is value:
            continue
        if _is_one_assignment(code, offset, caller.f_lasti) and not view._copy_if_overlapping(
            target
        ):
            waiting.append(entry)
    views.extend(waiting)
