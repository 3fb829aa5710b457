"""Calls of other libraries that neither a fork nor Python's shutdown may cut short.

A child would wait for ever for a module that another thread was importing. At shutdown Python ends
a daemon thread by unwinding its stack, and that aborts the process within SciPy's C++ code.
"""

import atexit

# Their handlers for a fork take locks that importing SciPy needs. Those that are registered first
# run last, and so after ours has waited.
import concurrent.futures.thread  # noqa: F401
import contextlib
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator

from widend._native import _hooks


class _Gate:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.inside: list[int] = []  # A thread for each call.
        self.closers: list[int] = []

    def close(self) -> None:
        me = threading.get_ident()
        with self.changed:
            self.closers.append(me)
            self.changed.wait_for(lambda: set(self.inside) <= set(self.closers))

    def leave(self, threads: list[int]) -> None:
        with (
            self.changed,
            contextlib.suppress(ValueError),
        ):  # Ctrl-C may have come before it joined.
            threads.remove(threading.get_ident())
            self.changed.notify_all()

    def reopen(self) -> None:
        self.leave(self.closers)

    def renew(self) -> None:
        self.changed, self.closers = threading.Condition(), []
        self.inside[:] = [thread for thread in self.inside if thread == threading.get_ident()]


_gate = _Gate()
os.register_at_fork(before=_gate.close, after_in_parent=_gate.reopen, after_in_child=_gate.renew)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """A fork or an exit in another thread waits for this block, and later blocks wait for that."""
    me = threading.get_ident()
    with _gate.changed:
        _gate.changed.wait_for(lambda: not _gate.closers or me in _gate.closers + _gate.inside)
        _gate.inside.append(me)
    try:
        yield
    finally:
        _gate.leave(_gate.inside)


class _AfterExitHandlers:
    """`atexit` drops its handlers once all have run, and any of them may still join a thread."""

    exiting = False

    def __call__(self) -> None:
        self.exiting = True
        _hooks.begin_exit()

    def __del__(self) -> None:
        if self.exiting:
            _gate.close()


atexit.register(_AfterExitHandlers())
