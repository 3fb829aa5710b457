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
        self.callers: list[int] = []  # A thread for each call.
        self.blockers: list[int] = []

    def close(self) -> None:
        me = threading.get_ident()
        with self.changed:
            self.blockers.append(me)
            self.changed.wait_for(lambda: set(self.callers) <= set(self.blockers))

    def leave(self, threads: list[int]) -> None:
        with (
            self.changed,
            contextlib.suppress(ValueError),
        ):  # Ctrl-C may have come before it joined.
            threads.remove(threading.get_ident())
            self.changed.notify_all()

    def reopen(self) -> None:
        self.leave(self.blockers)

    def reset_in_child(self) -> None:
        self.changed, self.blockers = threading.Condition(), []
        self.callers[:] = [thread for thread in self.callers if thread == threading.get_ident()]


_gate = _Gate()
os.register_at_fork(
    before=_gate.close, after_in_parent=_gate.reopen, after_in_child=_gate.reset_in_child
)


@contextlib.contextmanager
def critical_section() -> Iterator[None]:
    """A fork or an exit in another thread waits for this block, and later blocks wait for that."""
    me = threading.get_ident()
    with _gate.changed:
        _gate.changed.wait_for(lambda: not _gate.blockers or me in _gate.blockers + _gate.callers)
        _gate.callers.append(me)
    try:
        yield
    finally:
        _gate.leave(_gate.callers)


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
