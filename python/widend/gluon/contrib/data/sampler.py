"""Sampling at intervals."""

from collections.abc import Iterator

from widend import _errors
from widend.gluon.data.sampler import Sampler
from widend.io import _base

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """The indices below `length`, from 0 in steps of `interval`.

    With `rollover` it goes on from 1, then from 2 and so on, until it has given them all.
    """

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        self._length = _base.at_least(0, length, "IntervalSampler", "length")
        self._interval, self._rollover = (
            _base.at_least(1, interval, "IntervalSampler", "interval"),
            rollover,
        )
        if interval > length:
            raise _errors.MXAssertionError(
                f"IntervalSampler: `interval` {interval} is above `length` {length}"
            )

    def __iter__(self) -> Iterator[int]:
        for start in range(self._interval if self._rollover else 1):
            yield from range(start, self._length, self._interval)

    def __len__(self) -> int:
        return self._length if self._rollover else -(-self._length // self._interval)
