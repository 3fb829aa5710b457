"""Samplers, which give the indices of a dataset's samples, singly or in batches."""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from widend import _arguments, _errors, _opencv
from widend.io import _base

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler"]


class Sampler:
    """The base class of samplers. A subclass defines `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError


class SequentialSampler(Sampler):
    """`length` indices in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._length = _base.at_least(0, length, "SequentialSampler", "length")
        self._start = _base.at_least(0, start, "SequentialSampler", "start")

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """The indices below `length`, in a new order each time, which follows `np.random.seed`."""

    def __init__(self, length: int) -> None:
        self._length = _base.at_least(0, length, "RandomSampler", "length")

    def __iter__(self) -> Iterator[int]:
        _opencv.require_room("RandomSampler", (self._length,), 8)
        return map(int, np.random.permutation(self._length))

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """The indices of those samples of `dataset` for which `fn` is true. They are found at once."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class BatchSampler(Sampler):
    """Lists of `batch_size` indices from `sampler`.

    `last_batch` says what becomes of a shorter list at the end: 'keep' gives it, 'discard' leaves
    it out, and 'rollover' starts the next epoch with it.
    """

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        with _errors.error_prefix("BatchSampler: `last_batch`"):
            _arguments.choice(last_batch, ("keep", "discard", "rollover"))
        self._batch_size = _base.at_least(1, batch_size, "BatchSampler", "batch_size")
        self._sampler, self._last_batch = sampler, last_batch
        self._prev: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        indices, self._prev = chain(self._prev, self._sampler), []
        while len(batch := list(islice(indices, self._batch_size))) == self._batch_size:
            yield batch
        if self._last_batch == "rollover":
            self._prev = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        full, rest = divmod(len(self._prev) + len(self._sampler), self._batch_size)
        return full + (rest > 0 and self._last_batch == "keep")
