"""Giant arrays whose rows get their first values on first use. See docs/large-tensors.md."""

import contextlib
from collections.abc import Iterator
from typing import Any

from widend._native._fills import giant_size, is_pending, set_deferring

__all__ = ["deferring", "giant_size", "is_giant", "is_pending"]


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    """Within it, this thread's draws, constants and copies of giant size take no memory yet."""
    outer = set_deferring(True)
    try:
        yield
    finally:
        set_deferring(outer)


def is_giant(array: Any) -> bool:
    """Whether it is a dense CPU array of a size that MXNet refuses."""
    return bool(
        array.stype == "default"
        and array.size >= giant_size()
        and not array._is_sharded
        and array.context.device_type != "gpu"
    )
