"""MXNet's switch for NumPy's shapes. Empty and 0-d arrays work without it."""

import contextlib
import threading
from collections.abc import Iterator


class _State(threading.local):
    active = False


_state = _State()


def is_np_shape() -> bool:
    """Whether this thread is inside `np_shape(True)`."""
    return bool(_state.active)


@contextlib.contextmanager
def np_shape(active: bool = True) -> Iterator[None]:
    """Returns a scope in which NumPy's shape rules are on, or off if `active` is false.

    With them on, `v[1]` of a vector has shape () and not (1,), and `nd.save` writes MXNet's V3
    records.
    """
    before, _state.active = is_np_shape(), active
    try:
        yield
    finally:
        _state.active = before
