"""MXNet's setting of how many operators run as one. Calls are not queued, so it has no effect."""

import contextlib
from collections.abc import Iterator

from widend import _arguments, _errors

__all__ = ["bulk", "set_bulk_size"]

_bulk_size = 0


def set_bulk_size(size: int) -> int:
    """Records `size`, and returns the one before."""
    global _bulk_size
    with _errors.error_prefix("set_bulk_size: `size`"):
        before, _bulk_size = _bulk_size, _arguments.integer(size)
    return before


@contextlib.contextmanager
def bulk(size: int) -> Iterator[None]:
    """Returns a scope within which the recorded size is `size`."""
    before = set_bulk_size(size)
    try:
        yield
    finally:
        set_bulk_size(before)
