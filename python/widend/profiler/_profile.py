"""Profiles, and handing the library's records to those that are running."""

import os
import threading

from widend import _arguments
from widend._arguments import Path, checked_path
from widend._errors import MXValueError, error_prefix
from widend._native import _profiling
from widend.profiler import _summary
from widend.profiler._records import Annotation, Call, MemorySample, Records
from widend.profiler._trace import write_trace

_lock = threading.RLock()
_running: "list[Profile]" = []
_paused = False


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


def locked() -> "threading.RLock":
    """The lock of everything in this package, which a forked child finds free."""
    return _lock


def _collect() -> None:
    calls, samples = _profiling.take()
    names = {thread.ident or 0: thread.name for thread in threading.enumerate()}
    for profile in _running:
        records, since = profile._records, profile._since
        records.thread_names |= names
        if profile._operators:
            records.calls += (c for c in map(Call._make, calls) if c.host_start >= since)
        if profile._memory:
            records.samples += map(MemorySample._make, samples)


def _switch() -> None:
    live = [] if _paused else _running
    _profiling.switch(any(p._operators for p in live), any(p._memory for p in live))


def set_paused(paused: bool) -> None:
    global _paused
    with _lock:
        _paused = paused
        _switch()


def annotate(kind: str, domain: str, name: str, time: int, value: int | float | str) -> None:
    for profile in () if _paused else tuple(_running):
        profile._records.annotations.append(
            Annotation(kind, domain, name, threading.get_ident(), time, value)
        )


class Profile:
    """Records every thread's calls within a `with` block. Profiles may be nested, or entered again.

    If there is a `filename`, the trace is written to it at the end. `memory=False` leaves out the
    counting of arrays.
    """

    __module__ = "widend.profiler"

    def __init__(self, filename: Path | None = None, *, memory: bool = True) -> None:
        self._path = None if filename is None else checked_path(filename, "Profile: `filename`")
        with error_prefix("Profile: `memory`"):
            self._operators, self._memory = True, _arguments.flag(memory)
        self._records, self._summarised = Records(), (0, 0, 0)
        self._origin = self._since = _profiling.clock()

    def __enter__(self) -> "Profile":
        if self in _running:
            raise MXValueError("Profile: it is already running")
        self._run(True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._run(False)
        if self._path is not None:
            self.dump(self._path)

    def _run(self, running: bool, parts: tuple[bool, bool] | None = None) -> None:
        global _paused
        with _lock:
            try:
                _collect()
            finally:
                self._operators, self._memory = parts or (self._operators, self._memory)
                if running and self not in _running:
                    _paused &= bool(_running)  # A pause ends with the profiles that it paused.
                    self._since = _profiling.clock()
                    _running.append(self)
                elif not running and self in _running:
                    _running.remove(self)
                _switch()

    def _snapshot(self, start: tuple[int, int, int] = (0, 0, 0)) -> Records:
        with _lock:
            _collect()
            return self._records.after(start)

    def dump(self, filename: Path) -> None:
        """Writes all that has been recorded to `filename`, as a Chrome trace for Perfetto."""
        write_trace(checked_path(filename, "dump: `filename`"), self._snapshot(), self._origin)

    def dumps(
        self,
        reset: bool = False,
        format: str = "table",
        sort_by: str = "total",
        ascending: bool = False,
        *,
        by_shape: bool = False,
    ) -> str:
        """Returns statistics for each operator, task, counter and device, as text.

        Parameters
        ----------
        reset
            Whether the next statistics start from here. The trace stays whole.
        format
            "table" or "json".
        sort_by
            The column that orders the rows: "total", "avg", "min", "max" or "count".
        ascending
            Whether the smallest value comes first.
        by_shape
            Whether each set of shapes and dtypes has a row of its own.
        """
        with error_prefix("dumps: `format`"):
            _arguments.choice(format, _summary.FORMATS)
        with error_prefix("dumps: `sort_by`"):
            _arguments.choice(sort_by, _summary.ORDERS)
        with _lock:
            records = self._snapshot(self._summarised)
            if reset:
                self._summarised = self._records.counts()
        return _summary.summary(records, format, sort_by, ascending, by_shape)
