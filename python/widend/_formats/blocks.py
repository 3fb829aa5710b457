"""Dense elements that lie in a file: reading them whole, in chunks, or through a mapping."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from widend._arguments import MAX_RANK
from widend._errors import MXValueError
from widend._formats import holes
from widend._formats.catalog import CHUNK_BYTES, Part, in_chunks
from widend._native import _runtime
from widend._native._handle import HostBytes
from widend._registry import OPS
from widend.context import cpu

if TYPE_CHECKING:
    from widend.nd import NDArray


@dataclasses.dataclass(frozen=True)
class Source:
    """An open file. `label` starts its errors, and `kind` is the format that it seems to have."""

    file: BinaryIO
    size: int
    label: str
    kind: str

    def damaged(self, problem: str) -> MXValueError:
        return MXValueError(f"{self.label} is damaged or not a {self.kind} file: {problem}")

    def check_shape(self, shape: Sequence[Any], item_size: int) -> tuple[int, ...]:
        if len(shape) > MAX_RANK:
            raise self.damaged(f"an array claims {len(shape)} axes")
        whole = all(type(extent) is int and 0 <= extent < 2**63 for extent in shape)
        # The extents of an empty array must multiply too.
        if not whole or math.prod(max(1, extent) for extent in shape) * item_size >= 2**63:
            raise self.damaged(f"an array claims the shape {tuple(shape)!r:.200}")
        return tuple(shape)


def _boxes(shape: tuple[int, ...], limit: int) -> Iterator[tuple[slice, ...]]:
    """Keys that cover a shape in row-major order, with at most `limit` elements each."""
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= limit)
    step = limit // math.prod(shape[axis + 1 :])
    rest = [slice(0, extent) for extent in shape[axis + 1 :]]
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            own = slice(start, min(start + step, shape[axis]))
            yield (*(slice(i, i + 1) for i in outer), own, *rest)


@dataclasses.dataclass(frozen=True)
class Block(Part):
    """`offset` is None if the elements are compressed. `unpack`, if given, opens them to read.

    `crcs` are an archive's checksums of what precedes the elements, and of that and them.
    """

    source: Source
    offset: int | None
    big_endian: bool = False
    fortran: bool = False
    unpack: Callable[[], contextlib.AbstractContextManager[BinaryIO]] | None = None
    crcs: tuple[int, int] | None = None

    @property
    def _swapped_as(self) -> str:
        """NumPy's name for any dtype whose bytes are ordered as this one's are."""
        return f"{'c' if self.dtype.startswith('complex') else 'u'}{self.item_size}"

    def _opened(self) -> contextlib.AbstractContextManager[BinaryIO]:
        if self.unpack:
            return self.unpack()
        assert self.offset is not None
        self.source.file.seek(self.offset)
        return contextlib.nullcontext(self.source.file)

    def _fill(self, file: BinaryIO, target: memoryview, advance: Callable[[int], None]) -> None:
        for start in range(0, len(target), CHUNK_BYTES):
            left = chunk = target[start : start + CHUNK_BYTES]
            while left:
                count = file.readinto(left)  # type: ignore[attr-defined]
                if not count:
                    raise self.source.damaged("it ends in the middle of an array")
                left = left[count:]
            if self.big_endian:
                np.frombuffer(chunk, self._swapped_as).byteswap(inplace=True)
            advance(len(chunk))

    def _next(
        self, file: BinaryIO, shape: Sequence[int], advance: Callable[[int], None]
    ) -> NDArray:
        array = OPS["_array"](shape, cpu(), self.dtype)
        self._fill(file, memoryview(HostBytes(array, writable=True)), advance)
        return array

    @functools.cached_property
    def _data_ranges(self) -> list[tuple[int, int]] | None:
        """What lies between the file's holes, if the elements are to be read around those."""
        if self.offset is None or self.big_endian or self.fortran:
            return None
        return holes.find_data(self.source.file, self.offset, self.nbytes)

    @property
    def stored_bytes(self) -> int:
        ranges = self._data_ranges
        return self.nbytes if ranges is None else sum(last - first for first, last in ranges)

    def _around_holes(self, ranges: list[tuple[int, int]]) -> Iterator[tuple[int, memoryview]]:
        assert self.offset is not None
        buffer = memoryview(bytearray(min(self.stored_bytes, CHUNK_BYTES)))
        for first, last in in_chunks(ranges):
            self.source.file.seek(self.offset + first)
            self._fill(self.source.file, buffer[: last - first], lambda count: None)
            yield first, buffer[: last - first]

    def runs(self) -> Iterator[tuple[int, memoryview]]:
        if self._data_ranges is None:
            yield from super().runs()
        elif self.crcs is None:
            yield from self._around_holes(self._data_ranges)
        else:
            crc = holes.Crc(self.crcs[0])
            yield from crc.adding(self._around_holes(self._data_ranges), self.nbytes)
            if crc.value != self.crcs[1]:
                raise self.source.damaged("an array does not have the CRC-32 that it should")

    def read(self, advance: Callable[[int], None] = lambda count: None) -> NDArray:
        """A copy on the CPU, lazy if the file has holes. `advance` is told of the bytes done."""
        if self._data_ranges is not None:
            lazy, end = OPS["_zeros"](self.shape, cpu(), self.dtype), 0
            for offset, data in self.runs():
                _runtime.write_nonzero(lazy, offset, data)
                advance(offset - end)
                end = offset
            advance(self.nbytes - end)
            return lazy
        with self._opened() as file:
            if not self.fortran:
                return self._next(file, self.shape, advance)
            array = OPS["_array"](self.shape, cpu(), self.dtype)
            for key in _boxes(self.shape[::-1], CHUNK_BYTES // self.item_size):
                array[key[::-1]] = self._next(file, [s.stop - s.start for s in key], advance).T
            return array

    def rows(self, first: int, last: int) -> Block:
        """A range of the first axis, of a block that is neither compressed nor transposed."""
        assert self.offset is not None
        offset = self.offset + first * math.prod(self.shape[1:]) * self.item_size
        return dataclasses.replace(self, shape=(last - first, *self.shape[1:]), offset=offset)

    def chunks(self) -> Iterator[memoryview]:
        if self.fortran:
            yield from self._transposed_chunks()
            return
        buffer = memoryview(bytearray(min(self.nbytes, CHUNK_BYTES)))
        with self._opened() as file:
            for start in range(0, self.nbytes, CHUNK_BYTES):
                chunk = buffer[: self.nbytes - start]
                self._fill(file, chunk, lambda count: None)
                yield chunk

    def _transposed_chunks(self) -> Iterator[memoryview]:
        with contextlib.ExitStack() as stack:
            file, offset = self.source.file, self.offset
            if self.unpack or offset is None:
                file, offset = stack.enter_context(tempfile.TemporaryFile()), 0
                shutil.copyfileobj(stack.enter_context(self._opened()), file)
                file.flush()
            dtype = np.dtype(f"{'>' if self.big_endian else '<'}{self._swapped_as}")
            for key in _boxes(self.shape, CHUNK_BYTES // self.item_size):
                # A new mapping each time, so that the pages of earlier chunks are not kept.
                values = np.memmap(file, dtype, "r", offset, self.shape, "F")[key]
                ordered = np.ascontiguousarray(values, dtype.newbyteorder("<"))
                yield ordered.reshape(-1).view("uint8").data

    def why_not_mapped(self, mode: str) -> str | None:
        if self.offset is None:
            return "compressed"
        if self.unpack and mode == "r+":
            return "in an archive, whose checksum would go stale"
        if self.big_endian or self.fortran:
            return "big-endian" if self.big_endian else "in Fortran's order"
        return "not aligned in the file" if self.nbytes and self.offset % self.item_size else None
