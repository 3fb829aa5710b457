"""A strided box of a dense array's elements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from widend.nd import NDArray
from widend.nd._indexing import dense_strides, is_contiguous


class Box(NamedTuple):
    array: NDArray
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def run(cls, array: NDArray, first: int, last: int) -> "Box":
        """A range of the flat elements."""
        return cls(array, first, (last - first,), (1,))

    @classmethod
    def packed(cls, array: NDArray, shape: Sequence[int], offset: int = 0) -> "Box":
        return cls(array, offset, tuple(shape), tuple(dense_strides(shape)))

    @classmethod
    def of(cls, array: NDArray) -> "Box":
        return cls.packed(array, array.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_contiguous(self) -> bool:
        return is_contiguous(self.shape, self.strides)

    def cut(self, ranges: Sequence[range]) -> "Box":
        """Those positions along the first axes."""
        offset = sum(r.start * stride for r, stride in zip(ranges, self.strides, strict=False))
        shape = (*map(len, ranges), *self.shape[len(ranges) :])
        return Box(self.array, self.offset + offset, shape, self.strides)

    def transposed(self, order: Sequence[int]) -> "Box":
        shape, strides = (tuple(own[axis] for axis in order) for own in (self.shape, self.strides))
        return Box(self.array, self.offset, shape, strides)


def pieces(shape: Sequence[int], costs: Sequence[int], limit: int) -> Iterator[list[range]]:
    """Covers a shape in row-major order, with cuts that each cost at most `limit`.

    `costs` has that of one step along each axis. They descend to 1.
    """
    if 0 in shape:
        return
    if not shape:
        yield []
        return
    axis = next(axis for axis, cost in enumerate(costs) if cost <= limit)
    step = limit // costs[axis]
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield [*(range(i, i + 1) for i in outer), range(start, min(start + step, shape[axis]))]
