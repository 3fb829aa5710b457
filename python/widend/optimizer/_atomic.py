"""Making a step of several operators one whole, for other threads, forks and Ctrl-C."""

import importlib
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

# The functions behind `signal`, whose wrappers would cost more than a small step does.
_signal: Any = importlib.import_module("_signal")
_SIGNALS = sorted(map(int, signal.valid_signals()))
_FORCING_PRESSES = 3  # The Ctrl-C that is not put off, since a user's own `update` may hang.

# All optimizers share it, so it cannot be taken in the wrong order, and a fork can wait for it.
LOCK = threading.RLock()
os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

_within = False  # Guarded by LOCK.


class _DeferredSignals:
    """Stands in for Python's signal handlers, any of which may raise, and calls them afterwards."""

    def __init__(self) -> None:
        self.handlers: dict[int, Callable[..., Any]] = {}
        self.arrived: list[tuple[int, FrameType | None]] = []
        self.active = True

    def __call__(self, number: int, frame: FrameType | None) -> None:
        presses = 1 + sum(earlier == number == signal.SIGINT for earlier, _ in self.arrived)
        if self.active and presses < _FORCING_PRESSES:
            self.arrived.append((number, frame))
        else:
            self.handlers[number](number, frame)

    def begin(self) -> None:
        for number, handler in zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True):
            if callable(handler):
                self.handlers[number] = handler
                _signal.signal(number, self)

    def end(self) -> None:
        self.active = False
        for number, handler in self.handlers.items():
            if _signal.getsignal(number) is self:
                _signal.signal(number, handler)
        self._deliver(dict(self.arrived))

    def _deliver(self, signals: dict[int, FrameType | None]) -> None:
        if signals:
            number, frame = signals.popitem()
            try:
                self.handlers[number](number, frame)
            finally:
                self._deliver(signals)


def run_steps(function: Callable[..., None], steps: list[Any]) -> None:
    """Calls function(*step) for each. Signals and other threads' steps wait until all are done."""
    global _within
    with LOCK:
        outer, deferral = _within, None
        try:
            _within = True
            if not outer and threading.current_thread() is threading.main_thread():
                deferral = _DeferredSignals()
                deferral.begin()
            for step in steps:
                function(*step)
        finally:
            _within = outer
            if deferral:
                deferral.end()
