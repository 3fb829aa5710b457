"""MXNet's calls, which control one profile for the whole process."""

import atexit
import contextlib
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any

from widend import _arguments
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.profiler._profile import Profile, set_paused


def _worker(process: Any) -> int:
    return _arguments.choice(process, ["worker"])


def _period(seconds: Any) -> float:
    if not 0 < (period := _arguments.number(seconds)) < threading.TIMEOUT_MAX:
        raise ValueError(f"must be a positive number of seconds, not {seconds}")
    return period


# Each setting's check and default.
_SETTINGS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "filename": (_arguments.path, None),
    "profile_all": (_arguments.flag, False),
    "profile_imperative": (_arguments.flag, True),
    "profile_memory": (_arguments.flag, True),
    "continuous_dump": (_arguments.flag, False),
    "dump_period": (_period, 1.0),
    "profile_symbolic": (_arguments.flag, True),
    "profile_api": (_arguments.flag, True),
    "aggregate_stats": (_arguments.flag, True),
    "profile_process": (_worker, 0),
}


def _default_name() -> str:
    """Nobody has asked to replace that file, so it must be an earlier trace."""
    name = "profile.json"
    with contextlib.suppress(FileNotFoundError), open(name, "rb") as file:
        if b'"traceEvents"' not in file.read(4096):
            raise MXValueError(
                f"dump: {name!r} exists already, and is not a trace; set a `filename`"
            )
    return name


class _Process:
    def __init__(self) -> None:
        self.profile, self.owner = Profile(), os.getpid()
        self.settings = {name: default for name, (_, default) in _SETTINGS.items()}
        self.running = self.finished = False
        self.dumped = (0, 0, 0)
        self.stop_dumping = threading.Event()
        self.dumping = threading.RLock()  # An older trace must not replace a newer one.

    def after_fork(self) -> None:
        self.stop_dumping, self.dumping = threading.Event(), threading.RLock()

    def run(self, running: bool) -> None:
        if running and self.finished:
            self.profile, self.finished, self.dumped = Profile(), False, (0, 0, 0)
        operators, memory = (
            self.settings["profile_all"] or self.settings[f"profile_{part}"]
            for part in ("imperative", "memory")
        )
        self.profile._run(running, (operators, memory))
        self.running = running
        self.stop_dumping.set()
        if running and self.settings["continuous_dump"]:
            self.stop_dumping = stop = threading.Event()
            threading.Thread(target=self.keep_dumping, args=[stop], daemon=True).start()

    def dump(self) -> None:
        with self.dumping:
            counts = self.profile._snapshot().counts()
            self.profile.dump(self.settings["filename"] or _default_name())
            self.dumped = counts

    def dump_if_changed(self) -> None:
        if os.getpid() == self.owner and self.profile._snapshot().counts() != self.dumped:
            self.dump()

    def keep_dumping(self, stop: threading.Event) -> None:
        while not stop.wait(self.settings["dump_period"]):
            self.dump_if_changed()

    def at_exit(self) -> None:
        self.stop_dumping.set()
        if self.settings["filename"] or self.settings["continuous_dump"]:
            self.dump_if_changed()


_process = _Process()
atexit.register(_process.at_exit)
os.register_at_fork(after_in_child=_process.after_fork)


def _check_process(call: str, process: str) -> None:
    with error_prefix(f"profiler.{call}: `profile_process`"):
        _worker(process)


def set_config(**kwargs: Any) -> None:
    """Sets up the profile that `set_state` runs. A setting that is left out takes its default.

    filename
        Where `dump` writes the trace, by default "profile.json". If one is given, what has not
        been dumped when the program ends is written then.
    profile_imperative, profile_memory
        Whether to record calls, and memory. Both are on by default, and with `profile_all`.
    continuous_dump, dump_period
        Whether to write the trace again every `dump_period` seconds. By default it is off.
    aggregate_stats, profile_symbolic, profile_api
        These are accepted, and change nothing.
    """
    settings = {name: default for name, (_, default) in _SETTINGS.items()}
    for name, value in kwargs.items():
        if name not in _SETTINGS:
            known = ", ".join(_SETTINGS)
            raise MXTypeError(f"profiler.set_config: has no setting `{name}`; it takes {known}")
        with error_prefix(f"profiler.set_config: `{name}`"):
            settings[name] = _SETTINGS[name][0](value)
    _process.settings, _process.owner = settings, os.getpid()
    _process.run(_process.running)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    """Starts or stops the process's profile. A later run adds to what was recorded.

    Parameters
    ----------
    state
        "run" or "stop".
    profile_process
        Must be "worker", since there are no parameter servers.
    """
    _check_process("set_state", profile_process)
    with error_prefix("profiler.set_state: `state`"):
        running = bool(_arguments.choice(state, ["stop", "run"]))
    _process.run(running)


def pause(profile_process: str = "worker") -> None:
    """Suspends all running profiles, until `resume`.

    Parameters
    ----------
    profile_process
        Must be "worker", since there are no parameter servers.
    """
    _check_process("pause", profile_process)
    set_paused(True)


def resume(profile_process: str = "worker") -> None:
    """Resumes the profiles that `pause` suspended.

    Parameters
    ----------
    profile_process
        Must be "worker", since there are no parameter servers.
    """
    _check_process("resume", profile_process)
    set_paused(False)


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Writes the process's trace so far to the file that `set_config` named.

    Parameters
    ----------
    finished
        Whether to also stop recording, so that the next run starts afresh.
    profile_process
        Must be "worker", since there are no parameter servers.
    """
    _check_process("dump", profile_process)
    if finished:
        _process.run(False)
    _process.dump()
    _process.finished |= bool(finished)


def dumps(
    reset: bool = False,
    format: str = "table",
    sort_by: str = "total",
    ascending: bool = False,
    *,
    by_shape: bool = False,
) -> str:
    """Returns the process's statistics for each operator, task, counter and device, as text.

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
    return _process.profile.dumps(reset, format, sort_by, ascending, by_shape=by_shape)


def _deprecated(old: str, new: str) -> None:
    warnings.warn(f"profiler.{old} is MXNet's old name for {new}", DeprecationWarning, stacklevel=3)


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    """Deprecated: calls `set_config` with `filename`. `mode` has no effect."""
    _deprecated("profiler_set_config", "set_config")
    set_config(filename=filename)


def profiler_set_state(state: str = "stop") -> None:
    """Deprecated: calls `set_state` with `state`, which is "run" or "stop"."""
    _deprecated("profiler_set_state", "set_state")
    set_state(state)


def dump_profile() -> None:
    """Deprecated: calls `dump`, which writes the trace and stops recording."""
    _deprecated("dump_profile", "dump")
    dump()
