"""What a profile is made of. Times are nanoseconds, and sizes are bytes."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

# In the order of widend::Phase and widend::Gauge.
_PREFIXES = ("", "", "_backward_", "_update_")
_WALK = 1
_GAUGES = ("Memory", "Lazy zeros", "Resident")


class Call(NamedTuple):
    number: int
    phase: int
    op: str
    device: str
    thread: int
    host_start: int
    host_length: int
    start: int
    length: int
    inputs: str
    outputs: str
    allocated: int
    peak: int
    failed: bool
    node: str = ""

    @property
    def name(self) -> str:
        return _PREFIXES[self.phase] + self.op

    @property
    def category(self) -> str:
        return "autograd" if self.phase == _WALK else "operator"


class MemorySample(NamedTuple):
    gauge: int
    device: str
    time: int
    size: int

    @property
    def name(self) -> str:
        return f"{_GAUGES[self.gauge]}: {self.device}"


class Annotation(NamedTuple):
    """Something that the program recorded itself."""

    kind: str  # "span", "counter" or "marker".
    domain: str
    name: str
    thread: int
    time: int
    value: int | float | str  # Its length, value or scope.


@dataclasses.dataclass
class Records:
    calls: list[Call] = dataclasses.field(default_factory=list)
    samples: list[MemorySample] = dataclasses.field(default_factory=list)
    annotations: list[Annotation] = dataclasses.field(default_factory=list)
    thread_names: dict[int, str] = dataclasses.field(default_factory=dict)

    def counts(self) -> tuple[int, int, int]:
        return len(self.calls), len(self.samples), len(self.annotations)

    def after(self, counts: tuple[int, int, int]) -> "Records":
        calls, samples, annotations = counts
        names = dict(self.thread_names)
        return Records(
            self.calls[calls:], self.samples[samples:], self.annotations[annotations:], names
        )


def merge_calls(calls: Iterable[Call]) -> list[Call]:
    """Joins each call with the work that it left for later."""
    joined: dict[int, Call] = {}
    for call in calls:
        first = joined.setdefault(call.number, call)
        if first is not call:
            joined[call.number] = first._replace(
                length=first.length + call.length,
                allocated=first.allocated + call.allocated,
                peak=max(first.peak, call.peak),
            )
    return list(joined.values())
