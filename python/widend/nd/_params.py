"""MXNet's .params format. docs/params-format.md gives the layout."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from widend import _dtypes
from widend._arguments import MAX_RANK
from widend._errors import BadValue
from widend._handle import HostBytes
from widend._np_shape import is_np_shape
from widend._registry import OPS
from widend.context import cpu
from widend.nd import _streaming
from widend.nd._ndarray import STYPES, NDArray

_FILE_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_INDEX_PARTS = {"default": (), "row_sparse": ("indices",), "csr": ("indptr", "indices")}

Piece = bytes | NDArray


def _packed_shape(shape: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _record(array: NDArray) -> Iterator[Piece]:
    dense = array.stype == "default"
    snapshot = OPS["_snapshot"](array.detach())
    values = snapshot if dense else OPS["_sparse_part"](snapshot, "data")
    indices = [OPS["_sparse_part"](snapshot, name) for name in _INDEX_PARTS[array.stype]]
    # In V2, rank 0 means "no array", so a 0-d array is always written as V3.
    version = _V3 if dense and (array.ndim == 0 or is_np_shape()) else _V2
    yield struct.pack("<Ii", version, STYPES.index(array.stype))
    if not dense:
        yield _packed_shape(values.shape)
    yield _packed_shape(array.shape)
    device_id = array.context.device_id if array.context.device_type == "cpu" else 0
    yield struct.pack("<iii", cpu().device_typeid, device_id % 2**31, array._dtype_code)
    for index in indices:
        yield struct.pack("<i", index._dtype_code) + _packed_shape(index.shape)
    yield from (values, *indices)


def _chunks(pieces: Sequence[Piece]) -> Iterator[bytes | memoryview]:
    for piece in pieces:
        yield from [piece] if isinstance(piece, bytes) else _streaming.chunks(piece)


def encode(
    arrays: Sequence[NDArray], names: Sequence[str]
) -> tuple[int, Iterator[bytes | memoryview]]:
    """The file's size, and its bytes in chunks."""
    pieces: list[Piece] = [struct.pack("<QQQ", _FILE_MAGIC, 0, len(arrays))]
    for array in arrays:
        pieces.extend(_record(array))
    pieces.append(struct.pack("<Q", len(names)))
    for name in names:
        encoded = name.encode("utf-8", "surrogateescape")
        pieces.append(struct.pack("<Q", len(encoded)) + encoded)
    size = sum(
        len(piece)
        if isinstance(piece, bytes)
        else piece.size * _dtypes.item_size(piece._dtype_code)
        for piece in pieces
    )
    return size, _chunks(pieces)


class _Reader:
    """Checks each length against what is left of the file before it allocates anything."""

    def __init__(self, file: BinaryIO, size: int, source: str) -> None:
        self.file, self.size, self.source = file, size, source
        self.position = 0

    def damaged(self, problem: str) -> BadValue:
        return BadValue(
            f"load: {self.source} is damaged or not a .params file: {problem} (at byte "
            f"{self.position} of {self.size})"
        )

    def expect(self, count: int) -> None:
        if count > self.size - self.position:
            raise self.damaged(f"it ends where {count} more bytes should follow")

    def fill(self, target: memoryview) -> None:
        if not _streaming.fill(self.file, target):
            raise self.damaged("it shrank while being read")
        self.position += len(target)

    def take(self, count: int) -> bytearray:
        self.expect(count)
        data = bytearray(count)
        self.fill(memoryview(data))
        return data

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def shape(self, rank: int | None = None, extent_type: str = "q") -> tuple[int, ...]:
        if rank is None:
            (rank,) = self.unpack("i")
        if not 0 <= rank <= MAX_RANK:
            raise self.damaged(f"an array claims {rank} axes")
        shape = self.unpack(f"{rank}{extent_type}")
        if min(shape, default=0) < 0:
            raise self.damaged(f"an array claims the shape {shape}")
        return shape

    def dtype(self) -> int:
        (code,) = self.unpack("i")
        if code not in _dtypes.NAMES:
            raise self.damaged(f"an array claims the unknown dtype {code}")
        return code

    def values(self, dtype: int, shape: tuple[int, ...]) -> NDArray:
        self.expect(math.prod(shape) * _dtypes.item_size(dtype))
        array = self.build("_array", shape, cpu(), _dtypes.NAMES[dtype])
        self.fill(memoryview(HostBytes(array, writable=True)))
        return array

    def build(self, op: str, *arguments: Any) -> NDArray:
        try:
            return OPS[op](*arguments)
        except (ValueError, IndexError) as error:
            raise self.damaged(str(error)) from None

    def record(self) -> NDArray | None:
        (magic,) = self.unpack("I")
        (storage,) = self.unpack("i") if magic in (_V2, _V3) else (0,)
        if not 0 <= storage < len(STYPES):
            raise self.damaged(f"an array claims the unknown storage type {storage}")
        stored_shape = self.shape() if storage else ()
        if magic == _V3 and not storage:
            (rank,) = self.unpack("i")
            if rank == -1:
                return None
            shape = self.shape(rank)
        else:
            shape = self.shape() if magic in (_V1, _V2, _V3) else self.shape(magic, "I")
            if not shape:
                return None
        self.unpack("ii")  # The device that it was saved from.
        dtype = self.dtype()
        if not storage:
            return self.values(dtype, shape)
        return self.sparse(STYPES[storage], dtype, shape, stored_shape)

    def sparse(
        self, stype: str, dtype: int, shape: tuple[int, ...], stored_shape: tuple[int, ...]
    ) -> NDArray:
        headers = [(self.dtype(), self.shape()) for _ in _INDEX_PARTS[stype]]
        # MXNet can write a stale first extent for the values; the indices' is the true one.
        values = self.values(dtype, (math.prod(headers[-1][1]), *stored_shape[1:]))
        indices = [self.values(*header) for header in headers]
        if not any(index.size for index in indices):
            return self.build("_zeros", shape, cpu(), _dtypes.NAMES[dtype], stype)
        op = "_csr_matrix" if stype == "csr" else "_row_sparse_array"
        return self.build(op, values, *reversed(indices), shape)


def decode(file: BinaryIO, size: int, source: str) -> Any:
    """A list of the file's arrays, or a dict if they have names."""
    reader = _Reader(file, size, source)
    magic, _, count = reader.unpack("QQQ")
    if magic != _FILE_MAGIC:
        raise reader.damaged(f"it starts with {magic:#x} and not {_FILE_MAGIC:#x}")
    reader.expect(4 * count)
    arrays = [reader.record() for _ in range(count)]
    (named,) = reader.unpack("Q")
    if named == 0:
        return arrays
    if named != count:
        raise reader.damaged(f"it has {count} arrays but {named} names")
    names = [reader.take(*reader.unpack("Q")).decode("utf-8", "surrogateescape") for _ in arrays]
    if len(set(names)) < count:
        raise reader.damaged("two arrays have the same name")
    return dict(zip(names, arrays, strict=True))
