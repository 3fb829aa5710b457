"""NumPy's .npz format: a zip archive of .npy files."""

import contextlib
import dataclasses
import errno
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from widend._errors import MXValueError
from widend._formats import holes, npy
from widend._formats.blocks import Block, Source
from widend._formats.catalog import Catalog, Encoded, Part

SUFFIX = ".npz"
MAGICS = (b"PK\3\4", b"PK\5\6")
_LIST = b"widend.list 1"
_LOCAL_HEADER, _ZIP64_FIELD, _PADDING_ID = 30, 20, 0xD935
# By how much each method can expand its input.
_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, ValueError)


def _write_member(file: BinaryIO, name: str, header: bytes, part: Part) -> zipfile.ZipInfo:
    """`ZipFile.open` would need every zero of a lazy array, for the checksum."""
    info = zipfile.ZipInfo(name)
    info.header_offset, info.external_attr, info.CRC = file.tell(), 0o600 << 16, 0
    info.file_size = info.compress_size = len(header) + part.nbytes
    # Padding aligns the elements, so that they can be mapped.
    gap = -(info.header_offset + _LOCAL_HEADER + len(name.encode()) + 4 + _ZIP64_FIELD) % 64
    info.extra = struct.pack("<HH", _PADDING_ID, gap) + bytes(gap)
    file.write(info.FileHeader(zip64=True) + header)
    crc = holes.Crc(zlib.crc32(header))
    holes.write(file, crc.adding(part.runs(), part.nbytes), part.nbytes)
    info.CRC, end = crc.value, file.tell()
    file.seek(info.header_offset)
    file.write(info.FileHeader(zip64=True))
    file.seek(end)
    return info


def encode(catalog: Catalog) -> Encoded:
    members = []
    for name, part in catalog.dense_parts(SUFFIX).items():
        if "\0" in name or len(name.encode()) > 65_000:
            raise ValueError(f"a {SUFFIX} file cannot hold the name {name!r:.100}")
        members.append((name + npy.SUFFIX, npy.header(part.dtype, part.shape), part))

    def write(file: BinaryIO) -> None:
        written = [_write_member(file, *member) for member in members]
        with zipfile.ZipFile(file, "w") as archive:  # Closing it writes the directory.
            archive.comment = _LIST if catalog.names is None else b""
            archive.filelist.extend(written)

    sizes = (
        2 * len(name) + 256 + len(header) + part.stored_bytes for name, header, part in members
    )
    return sum(sizes), write


@contextlib.contextmanager
def _checked(source: Source) -> Iterator[None]:
    try:
        yield
    except MXValueError:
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
    if info.compress_type != zipfile.ZIP_STORED:
        return dataclasses.replace(block, offset=None, unpack=unpack)
    source.file.seek(start)
    crcs = zlib.crc32(source.file.read(skip)), info.CRC
    return dataclasses.replace(block, offset=start + skip, unpack=unpack, crcs=crcs)


def scan(source: Source) -> Catalog:
    parts: dict[str, Part] = {}
    with _checked(source):
        archive = zipfile.ZipFile(source.file)
        if sum(info.compress_size for info in archive.infolist()) > source.size:
            raise source.damaged(f"its members claim more than its {source.size} bytes")
        # Newer versions of zipfile only warn of this.
        if len({info.header_offset for info in archive.infolist()}) < len(archive.infolist()):
            raise source.damaged("two arrays start at the same byte")
        for info in archive.infolist():
            name = info.filename.removesuffix(npy.SUFFIX)
            if name in parts:
                raise source.damaged("two arrays have the same name")
            parts[name] = _block(source, archive, info)
    return Catalog.from_dense_parts(parts, archive.comment == _LIST, {})
