"""A program's own entries in a profile. They are recorded only while one is running."""

import math
import threading
from typing import TypeVar

from widend import _arguments
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._native import _profiling
from widend.profiler._profile import annotate, locked

_Self = TypeVar("_Self", bound="_Span")
_SCOPES = ("global", "process", "thread", "task", "marker")


class _Named:
    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            kind = type(name).__name__
            raise MXTypeError(f"{type(self).__name__}: `name` must be a string, not {kind}")
        self.name = name

    def __str__(self) -> str:
        return self.name


class Domain(_Named):
    """A heading called `name`, for related tasks, frames, counters and markers."""

    def new_task(self, name: str) -> "Task":
        """Returns a Task called `name` in this domain."""
        return Task(self, name)

    def new_frame(self, name: str) -> "Frame":
        """Returns a Frame called `name` in this domain."""
        return Frame(self, name)

    def new_counter(self, name: str, value: float | None = None) -> "Counter":
        """Returns a Counter called `name` in this domain, set to `value` if that is given."""
        return Counter(self, name, value)

    def new_marker(self, name: str) -> "Marker":
        """Returns a Marker called `name` in this domain."""
        return Marker(self, name)


class _InDomain(_Named):
    def __init__(self, domain: Domain, name: str) -> None:
        if not isinstance(domain, Domain):
            kind = type(domain).__name__
            raise MXTypeError(f"{type(self).__name__}: `domain` must be a Domain, not {kind}")
        super().__init__(name)
        self.domain = domain


class _Span(_InDomain):
    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(domain, name)
        self._starts: dict[int, list[int]] = {}

    def start(self) -> None:
        """Starts the timing. It may be started again before a stop, and on several threads."""
        self._starts.setdefault(threading.get_ident(), []).append(_profiling.clock())

    def stop(self) -> None:
        """Ends the timing that this thread started last, or else one of another thread's."""
        now, own = _profiling.clock(), self._starts.get(threading.get_ident())
        starts = own or next(filter(None, list(self._starts.values())), None)
        if not starts:
            raise MXValueError(f"{type(self).__name__}.stop: {self.name!r} has not been started")
        start = starts.pop()
        annotate("span", self.domain.name, self.name, start, now - start)

    def __enter__(self: _Self) -> _Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Task(_Span):
    """Times a piece of work by the host's clock, from `start` to `stop` or over a `with` block.

    Parameters
    ----------
    domain
        The Domain that it is listed under.
    name
        Its name in the profile.
    """


class Frame(_Span):
    """Times one iteration of a loop, from `start` to `stop` or over a `with` block.

    Parameters
    ----------
    domain
        The Domain that it is listed under.
    name
        Its name in the profile.
    """


class Event(_Span):
    """Times a piece of work as a Task does, under `name` in the domain "event"."""

    def __init__(self, name: str) -> None:
        super().__init__(Domain("event"), name)


class Counter(_InDomain):
    """A number whose changes over time are recorded. It takes `+=` and `-=`.

    Parameters
    ----------
    domain
        The Domain that it is listed under.
    name
        Its name in the profile.
    value
        Its first value, by default 0.
    """

    def __init__(self, domain: Domain, name: str, value: float | None = None) -> None:
        super().__init__(domain, name)
        self._value: float = 0
        if value is not None:
            self.set_value(value)

    def _change(self, kept: int, sign: int, amount: float) -> None:
        with error_prefix(f"Counter {self.name!r}: the value"):
            amount = _arguments.number(amount)
            if not math.isfinite(amount):
                raise ValueError(f"must be finite, not {amount}")
        with locked():
            self._value = kept * self._value + sign * amount
            annotate("counter", self.domain.name, self.name, _profiling.clock(), self._value)

    def set_value(self, value: float) -> None:
        """Sets the counter to `value`."""
        self._change(0, 1, value)

    def increment(self, delta: float = 1) -> None:
        """Adds `delta` to the counter."""
        self._change(1, 1, delta)

    def decrement(self, delta: float = 1) -> None:
        """Subtracts `delta` from the counter."""
        self._change(1, -1, delta)

    def __iadd__(self, delta: float) -> "Counter":
        self.increment(delta)
        return self

    def __isub__(self, delta: float) -> "Counter":
        self.decrement(delta)
        return self


class Marker(_InDomain):
    """Marks instants in a trace.

    Parameters
    ----------
    domain
        The Domain that it is listed under.
    name
        Its name in the profile.
    """

    def mark(self, scope: str = "process") -> None:
        """Records this instant, to be drawn across `scope`: "global", "process" or "thread"."""
        with error_prefix("Marker.mark: `scope`"):
            _arguments.choice(scope, _SCOPES)
        annotate("marker", self.domain.name, self.name, _profiling.clock(), scope)
