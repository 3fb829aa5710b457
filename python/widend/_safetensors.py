"""The safetensors container, streamed.

The safetensors library wants every tensor whole in memory to write it, and copies it to read it.
Tables may be larger than memory, so the few lines of the container are here; the tests check them
against that library.
"""

import dataclasses
import json
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

from widend import _dtypes
from widend._arguments import MAX_RANK
from widend._errors import BadValue
from widend._handle import HostBytes
from widend._registry import OPS
from widend.context import cpu
from widend.nd import NDArray, _streaming

_NAMES = {
    "float32": "F32",
    "float64": "F64",
    "float16": "F16",
    "bfloat16": "BF16",
    "uint8": "U8",
    "int8": "I8",
    "int32": "I32",
    "int64": "I64",
    "bool": "BOOL",
}
_CODES = {theirs: _dtypes.CODES[ours] for ours, theirs in _NAMES.items()}
_LARGEST_HEADER = 100_000_000  # The library's limit.


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    dtype: int
    shape: tuple[int, ...]
    chunks: Iterable[memoryview]


def encode(
    tensors: Sequence[Tensor], metadata: dict[str, str]
) -> tuple[int, Iterator[bytes | memoryview]]:
    """The file's size, and its bytes in chunks."""
    # With the widest elements first, every tensor is aligned.
    ordered = sorted(tensors, key=lambda tensor: -_dtypes.item_size(tensor.dtype))
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for tensor in ordered:
        start, end = end, end + math.prod(tensor.shape) * _dtypes.item_size(tensor.dtype)
        dtype = _NAMES[_dtypes.NAMES[tensor.dtype]]
        header[tensor.name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)

    def chunks() -> Iterator[bytes | memoryview]:
        yield struct.pack("<Q", len(text)) + text
        for tensor in ordered:
            yield from tensor.chunks

    return 8 + len(text) + end, chunks()


@dataclasses.dataclass(frozen=True, order=True)
class Entry:
    start: int
    end: int
    dtype: int
    shape: tuple[int, ...]


def _entry(fields: Any) -> Entry:
    (start, end), shape = fields["data_offsets"], tuple(fields["shape"])
    if len(shape) > MAX_RANK or not all(type(n) is int and n >= 0 for n in (start, end, *shape)):
        raise ValueError("a shape or an offset is impossible")
    if fields["dtype"] not in _CODES:
        raise ValueError(f"widend has no dtype {fields['dtype']}")
    dtype = _CODES[fields["dtype"]]
    if end - start != math.prod(shape) * _dtypes.item_size(dtype):
        raise ValueError(f"{end - start} bytes do not make the shape {shape}")
    return Entry(start, end, dtype, shape)


class Reader:
    """Checks the whole header against the file's size before anything else is read."""

    def __init__(self, file: BinaryIO, size: int, source: str) -> None:
        self._file, self.source = file, source
        length = int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _LARGEST_HEADER):
            raise self.damaged(f"its {size} bytes cannot hold a header of {length}")
        self._base = 8 + length
        try:
            header = json.loads(file.read(length).decode())
            self.metadata: dict[str, str] = dict(header.pop("__metadata__", None) or {})
            self.entries = {name: _entry(fields) for name, fields in header.items()}
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise self.damaged(f"its header is unreadable: {error}") from None
        end = 0
        for entry in sorted(self.entries.values()):
            if entry.start != end:
                raise self.damaged("its tensors overlap or leave a gap")
            end = entry.end
        if self._base + end != size:
            raise self.damaged(f"it has {size} bytes, but its header describes {self._base + end}")

    def damaged(self, problem: str) -> BadValue:
        return BadValue(f"{self.source} is damaged or not a safetensors file: {problem}")

    def expect(self, name: str, dtype: int, shape: tuple[int | None, ...]) -> None:
        """Raises unless there is such a tensor. None stands for any extent."""
        entry = self.entries.get(name)
        if entry is None:
            raise self.damaged(f"{name} is missing")
        pairs = zip(shape, entry.shape, strict=False)
        fits = len(shape) == len(entry.shape) and all(a is None or a == b for a, b in pairs)
        if entry.dtype != dtype or not fits:
            raise self.damaged(
                f"{name} is {_dtypes.NAMES[entry.dtype]} of shape {entry.shape}, but should be "
                f"{_dtypes.NAMES[dtype]} of shape {shape}"
            )

    def array(self, name: str, rows: slice | None = None) -> NDArray:
        """A tensor, or a range of its first axis, on the CPU."""
        entry = self.entries[name]
        shape, skip = entry.shape, 0
        if rows is not None:
            shape = (rows.stop - rows.start, *shape[1:])
            skip = rows.start * math.prod(shape[1:]) * _dtypes.item_size(entry.dtype)
        array = OPS["_array"](shape, cpu(), _dtypes.NAMES[entry.dtype])
        self._file.seek(self._base + entry.start + skip)
        if not _streaming.fill(self._file, memoryview(HostBytes(array, writable=True))):
            raise self.damaged("it shrank while being read")
        return array
