"""MXNet's .params format. docs/params-format.md gives the layout."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from widend import _dtypes
from widend._arguments import MAX_RANK, STYPES
from widend._errors import MXValueError
from widend._formats.blocks import Block, Source
from widend._formats.catalog import INDEX_PARTS, Catalog, Encoded, Entry, Part
from widend._np_shape import is_np_shape
from widend.context import cpu

SUFFIX = ".params"
_FILE_MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_LONGEST_NAME = 2**24


def _packed_shape(shape: Sequence[int]) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def _record(entry: Entry | None) -> Iterator[bytes | Part]:
    if entry is None:
        yield struct.pack("<Iii", _V2, 0, 0)
        return
    dense, (values, *indices) = entry.stype == "default", entry.parts
    if values.dtype in _dtypes.COMPLEX:
        raise ValueError(f"a {SUFFIX} file cannot hold {values.dtype}; use .npz or .npy")
    # In V2, rank 0 means "no array", so a 0-d array is always written as V3.
    version = _V3 if dense and (not entry.shape or is_np_shape()) else _V2
    yield struct.pack("<Ii", version, STYPES.index(entry.stype))
    if not dense:
        yield _packed_shape(values.shape)
    yield _packed_shape(entry.shape)
    code = _dtypes.CODES[values.dtype]
    yield struct.pack("<iii", cpu().device_typeid, entry.cpu_number % 2**31, code)
    for index in indices:
        yield struct.pack("<i", _dtypes.CODES[index.dtype]) + _packed_shape(index.shape)
    yield from entry.parts


def encode(catalog: Catalog) -> Encoded:
    pieces: list[bytes | Part] = [struct.pack("<QQQ", _FILE_MAGIC, 0, len(catalog.entries))]
    for entry in catalog.entries:
        pieces.extend(_record(entry))
    names = catalog.names or []
    pieces.append(struct.pack("<Q", len(names)))
    for name in names:
        encoded = name.encode("utf-8", "surrogateescape")
        if len(encoded) > _LONGEST_NAME:
            raise ValueError(f"a name may have up to {_LONGEST_NAME} bytes, not {len(encoded)}")
        pieces.append(struct.pack("<Q", len(encoded)) + encoded)

    def write(file: BinaryIO) -> None:
        for piece in pieces:
            if isinstance(piece, bytes):
                file.write(piece)
            else:
                piece.write(file)

    return sum(len(p) if isinstance(p, bytes) else p.stored_bytes for p in pieces), write


class _Reader:
    """Walks over the headers, checking each length against what is left of the file."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, 0

    def damaged(self, problem: str) -> MXValueError:
        return self.source.damaged(f"{problem} (at byte {self.position} of {self.source.size})")

    def expect(self, count: int) -> None:
        if count > self.source.size - self.position:
            raise self.damaged(f"it ends where {count} more bytes should follow")

    def take(self, count: int) -> bytes:
        self.expect(count)
        self.source.file.seek(self.position)
        data = self.source.file.read(count)
        if len(data) < count:
            raise self.damaged("it shrank while being read")
        self.position += count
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
        if code not in _dtypes.NAMES or _dtypes.NAMES[code] in _dtypes.COMPLEX:
            raise self.damaged(f"an array claims the unknown dtype {code}")
        return code

    def block(self, dtype: int, shape: tuple[int, ...]) -> Block:
        size = _dtypes.item_size(dtype)
        self.expect(math.prod(shape) * size)
        checked = self.source.check_shape(shape, size)
        block = Block(_dtypes.NAMES[dtype], size, checked, self.source, self.position)
        self.position += block.nbytes
        return block

    def record(self) -> Entry | None:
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
            return Entry.dense(self.block(dtype, shape))
        headers = [(self.dtype(), self.shape()) for _ in INDEX_PARTS[STYPES[storage]]]
        # MXNet can write a stale first extent for the values; the indices' is the true one.
        headers.insert(0, (dtype, (math.prod(headers[-1][1]), *stored_shape[1:])))
        return Entry(shape, [self.block(*header) for header in headers], STYPES[storage])


def scan(source: Source) -> Catalog:
    reader = _Reader(source)
    magic, _, count = reader.unpack("QQQ")
    if magic != _FILE_MAGIC:
        raise reader.damaged(
            f"it starts with {magic:#x} and not {_FILE_MAGIC:#x}, nor as a .safetensors, .npy or "
            ".npz file does"
        )
    reader.expect(4 * count)
    entries: list[Entry | None] = []
    absent = 0
    while len(entries) < count:
        entries.append(reader.record())
        # Any run of zeros reads as such records, and a large one would take minutes.
        if (absent := absent + (entries[-1] is None)) > 2**16:
            raise reader.damaged(f"over {2**16} of its records hold no array")
    (named,) = reader.unpack("Q")
    if named == 0:
        return Catalog(entries, None)
    if named != count:
        raise reader.damaged(f"it has {count} arrays but {named} names")
    names = []
    for _ in entries:
        (length,) = reader.unpack("Q")
        reader.expect(length)
        if length > _LONGEST_NAME:
            raise reader.damaged(f"a name claims {length} bytes")
        names.append(reader.take(length).decode("utf-8", "surrogateescape"))
    if len(set(names)) < count:
        raise reader.damaged("two arrays have the same name")
    return Catalog(entries, names)
