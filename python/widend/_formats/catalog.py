"""What every format reads and writes: a list of arrays, described without their values."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _dtypes
from widend._formats import holes
from widend._native import _fills, _runtime
from widend._native._handle import HostBytes
from widend._registry import OPS
from widend.context import cpu

if TYPE_CHECKING:
    from widend.nd import NDArray

# Short enough that Ctrl-C is seen between reads, and that copies of a chunk are small.
CHUNK_BYTES = 2**24
INDEX_PARTS = {"default": (), "row_sparse": ("indices",), "csr": ("indptr", "indices")}

# The disk space that a file needs, and what writes it.
Encoded = tuple[int, Callable[[BinaryIO], None]]


@dataclasses.dataclass(frozen=True)
class Part(abc.ABC):
    """Dense elements. A file may name a dtype that widend lacks."""

    dtype: str
    item_size: int
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_size

    @abc.abstractmethod
    def chunks(self) -> Iterator[memoryview]:
        """The bytes, row-major and little-endian. Each chunk is valid until the next is taken."""

    @property
    def stored_bytes(self) -> int:
        """The number of bytes that `runs` yields, which leaves out zeros that are known."""
        return self.nbytes

    def runs(self) -> Iterator[tuple[int, memoryview]]:
        """The bytes as (offset, chunk) pairs, without the ranges that are known to be zero."""
        offset = 0
        for chunk in self.chunks():
            yield offset, chunk
            offset += len(chunk)

    def write(self, file: BinaryIO) -> None:
        holes.write(file, self.runs(), self.nbytes)


def in_chunks(ranges: Iterable[Sequence[int]]) -> Iterator[tuple[int, int]]:
    for first, last in ranges:
        for start in range(first, last, CHUNK_BYTES):
            yield start, min(last, start + CHUNK_BYTES)


@dataclasses.dataclass(frozen=True)
class ArrayPart(Part):
    """The elements of the arrays that `pieces` gives, one after another."""

    pieces: Callable[[], Iterator[NDArray]]

    @classmethod
    def of(cls, array: NDArray) -> ArrayPart:
        code = array._dtype_code
        return cls(_dtypes.NAMES[code], _dtypes.item_size(code), array.shape, lambda: iter([array]))

    def chunks(self) -> Iterator[memoryview]:
        step = CHUNK_BYTES // self.item_size
        for array in self.pieces():
            for start in range(0, array.size, step):
                chunk = OPS["_getitem"](array, start, min(step, array.size - start), 1)
                on_cpu = chunk if chunk.context.device_type == "cpu" else chunk.copyto(cpu())
                yield memoryview(HostBytes(on_cpu, writable=False))


@dataclasses.dataclass(frozen=True)
class LazyPart(ArrayPart):
    """An array that is zero outside `ranges`, a matrix of first and last bytes."""

    ranges: NumpyArray[np.int64]

    @property
    def stored_bytes(self) -> int:
        return int((self.ranges[:, 1] - self.ranges[:, 0]).sum())

    def runs(self) -> Iterator[tuple[int, memoryview]]:
        (array,) = self.pieces()
        data = memoryview(HostBytes(array, writable=False))
        for first, last in in_chunks(pair.tolist() for pair in self.ranges):
            yield first, data[first:last]


def part_of(array: NDArray) -> Part:
    """The elements of a dense array."""
    if _fills.is_pending(array):
        HostBytes(array, writable=False)  # Chunk by chunk, it would be refused once memory is full.
    part, found = ArrayPart.of(array), _runtime.nonzero_runs(array)
    if found is None:
        return part
    ranges = np.frombuffer(memoryview(HostBytes(found, writable=False)), "int64").reshape(-1, 2)
    return LazyPart(part.dtype, part.item_size, part.shape, part.pieces, ranges)


@dataclasses.dataclass(frozen=True)
class Entry:
    """An array: its values, and then a sparse one's INDEX_PARTS."""

    shape: tuple[int, ...]
    parts: Sequence[Part]
    stype: str = "default"
    cpu_number: int = 0

    @classmethod
    def dense(cls, part: Part) -> Entry:
        return cls(part.shape, [part])

    @classmethod
    def of(cls, array: NDArray) -> Entry:
        snapshot = OPS["_snapshot"](array.detach())
        names = ("data", *INDEX_PARTS[array.stype])
        dense = array.stype == "default"
        parts = [snapshot] if dense else [OPS["_sparse_part"](snapshot, name) for name in names]
        number = array.context.device_id if array.context.device_type == "cpu" else 0
        return cls(array.shape, [part_of(part) for part in parts], array.stype, number)


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The arrays of a file. Without `names` they are a list. A .params entry may be None."""

    entries: Sequence[Entry | None]
    names: Sequence[str] | None
    metadata: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for entry in self.entries if entry for part in entry.parts)

    def keyed(self) -> Iterator[tuple[str | int, Entry | None]]:
        keys = range(len(self.entries)) if self.names is None else self.names
        return zip(keys, self.entries, strict=True)

    def dense_parts(self, suffix: str) -> dict[str, Part]:
        """The arrays by name, for a dense format. Raises ValueError if one is not dense."""
        parts = {}
        for key, entry in self.keyed():
            if entry is None or entry.stype != "default":
                raise ValueError(
                    f"a {suffix} file holds only dense arrays, but array {key!r} is "
                    f"{entry and entry.stype}; use .params"
                )
            name = key if isinstance(key, str) else f"arr_{key}"
            if any("\ud800" <= letter <= "\udfff" for letter in name):
                raise ValueError(f"a {suffix} file cannot hold the name {name!r}: it is not UTF-8")
            parts[name] = entry.parts[0]
        return parts

    @classmethod
    def from_dense_parts(
        cls, parts: dict[str, Part], is_list: bool, metadata: dict[str, str]
    ) -> Catalog:
        """The inverse of `dense_parts`. A list that another program has renamed becomes a dict."""
        listed = [f"arr_{number}" for number in range(len(parts))]
        if is_list and parts.keys() == set(listed):
            return cls([Entry.dense(parts[name]) for name in listed], None, metadata)
        return cls([Entry.dense(part) for part in parts.values()], list(parts), metadata)
