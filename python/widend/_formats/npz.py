"""NumPy's .npz format: a zip archive of .npy files."""

import contextlib
import dataclasses
import errno
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from widend._errors import BadValue
from widend._formats import npy
from widend._formats.blocks import Block, Source
from widend._formats.catalog import Catalog, Part, Writing

SUFFIX = ".npz"
MAGICS = (b"PK\3\4", b"PK\5\6")
_LIST = b"widend.list 1"
_LOCAL_HEADER, _ZIP64_FIELD, _PADDING_ID = 30, 20, 0xD935
# By how much each method can expand its input.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError)


def encode(catalog: Catalog) -> Writing:
    members = {}
    for name, part in catalog.dense_parts(SUFFIX).items():
        if "\0" in name or len(name.encode()) > 65_000:
            raise ValueError(f"a {SUFFIX} file cannot hold the name {name!r:.100}")
        members[name + npy.SUFFIX] = npy.encode_part(part)

    def write(file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _LIST if catalog.names is None else b""
            for name, (_, write_member) in members.items():
                # Padding aligns the elements, so that they can be mapped.
                gap = -(file.tell() + _LOCAL_HEADER + len(name.encode()) + 4 + _ZIP64_FIELD) % 64
                info = zipfile.ZipInfo(name)
                info.extra = struct.pack("<HH", _PADDING_ID, gap) + bytes(gap)
                member: Any = archive.open(info, "w", force_zip64=True)
                with member:
                    write_member(member)

    return sum(size + 2 * len(name) + 256 for name, (size, _) in members.items()), write


@contextlib.contextmanager
def _checked(source: Source) -> Iterator[None]:
    try:
        yield
    except BadValue:
        raise
    except (*_ZIP_ERRORS, OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # An impossible seek.
            raise
        raise source.damaged(f"{str(error) or 'it ends too soon':.200}") from None


def _block(source: Source, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Block:
    if info.compress_type not in _EXPANSION:
        raise source.damaged(f"{info.filename!r} is compressed in a way that NumPy does not use")
    if info.file_size > info.compress_size * _EXPANSION[info.compress_type]:
        raise source.damaged(f"{info.filename!r} claims {info.file_size} bytes")
    member: Any
    with archive.open(info) as member:
        block = npy.scan_block(source, member, info.file_size)
    skip = block.offset or 0
    if block.item_size and skip + block.nbytes != info.file_size:
        raise source.damaged(f"{info.filename!r} is longer than its array")

    @contextlib.contextmanager
    def unpack() -> Iterator[Any]:
        with _checked(source), archive.open(info) as member:
            member.read(skip)
            yield member  # Reading its last byte checks the checksum.
            if member.tell() != info.file_size:
                raise source.damaged(f"{info.filename!r} is shorter than its array")

    source.file.seek(info.header_offset + _LOCAL_HEADER - 4)
    start = info.header_offset + _LOCAL_HEADER + sum(struct.unpack("<HH", source.file.read(4)))
    if start + info.compress_size > source.size:
        raise source.damaged(f"it ends in the middle of {info.filename!r}")
    stored = info.compress_type == zipfile.ZIP_STORED
    return dataclasses.replace(block, offset=start + skip if stored else None, unpack=unpack)


def scan(source: Source) -> Catalog:
    parts: dict[str, Part] = {}
    with _checked(source):
        archive = zipfile.ZipFile(source.file)
        if sum(info.compress_size for info in archive.infolist()) > source.size:
            raise source.damaged(f"its members claim more than its {source.size} bytes")
        for info in archive.infolist():
            name = info.filename.removesuffix(npy.SUFFIX)
            if name in parts:
                raise source.damaged("two arrays have the same name")
            parts[name] = _block(source, archive, info)
    return Catalog.from_dense_parts(parts, archive.comment == _LIST, {})
