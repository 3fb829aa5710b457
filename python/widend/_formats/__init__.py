"""The file formats. Each module has `scan`, which reads headers alone, and `encode`."""

import contextlib
import dataclasses
import errno
import os
import stat
from collections.abc import Iterator
from typing import Any, BinaryIO

from widend import _dtypes
from widend._errors import MXValueError, error_prefix, file_errors
from widend._formats import atomic_files, npy, npz, params, safetensors
from widend._formats.blocks import Source
from widend._formats.catalog import Catalog, Entry, Part
from widend._progress import Bar

__all__ = ["Catalog", "Entry", "Part"]

_BY_SUFFIX: dict[str, Any] = {m.SUFFIX: m for m in (params, safetensors, npy, npz)}


def kind_for_name(path: str) -> str:
    return next((suffix for suffix in _BY_SUFFIX if path.lower().endswith(suffix)), params.SUFFIX)


def source_of(file: BinaryIO, size: int, label: str) -> Source:
    """Tells the format by the first bytes."""
    start = file.read(9)
    if start.startswith(npy.MAGIC):
        kind = npy.SUFFIX
    elif safetensors.could_start_with(start):
        kind = safetensors.SUFFIX
    else:
        kind = npz.SUFFIX if start.startswith(npz.MAGICS) else params.SUFFIX
    return Source(file, size, label, kind)


@contextlib.contextmanager
def opened(op: str, path: str, writes: bool = False) -> Iterator[Source]:
    with file_errors(op, path):
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):  # Opening a pipe could wait for ever.
            raise OSError(errno.EINVAL, "this is not a regular file")
        with open(path, "r+b") if writes else open(path, "rb") as file:
            yield source_of(file, os.fstat(file.fileno()).st_size, f"{op}: {path!r}")


def scan(source: Source) -> Catalog:
    try:
        catalog: Catalog = _BY_SUFFIX[source.kind].scan(source)
    except MemoryError:
        raise source.damaged("its header is too large for memory") from None
    return catalog


def require_dtypes(source: Source, catalog: Catalog) -> None:
    for key, entry in catalog.keyed():
        if entry and (values := entry.parts[0]).dtype not in _dtypes.CODES:
            why = "does not unpickle objects" if values.dtype == "object" else "has no such dtype"
            raise MXValueError(
                f"{source.label} holds array {key!r} as {values.dtype}, but widend {why}"
            )


@dataclasses.dataclass(frozen=True)
class _ProgressPart(Part):
    part: Part
    bar: Bar

    def chunks(self) -> Iterator[memoryview]:
        return self.part.chunks()

    @property
    def stored_bytes(self) -> int:
        return self.part.stored_bytes

    def runs(self) -> Iterator[tuple[int, memoryview]]:
        end = 0
        for offset, data in self.part.runs():
            yield offset, data
            self.bar.advance(offset + len(data) - end)
            end = offset + len(data)
        self.bar.advance(self.nbytes - end)


def write(
    op: str, path: str, catalog: Catalog, kind: str | None = None, if_exists: str | None = None
) -> None:
    """Writes the file as `whole_files.replacing` does. By default its name gives the format."""
    with Bar(f"{op} {os.path.basename(path)}", catalog.nbytes) as bar:

        def counted(entry: Entry) -> Entry:
            parts = [_ProgressPart(p.dtype, p.item_size, p.shape, p, bar) for p in entry.parts]
            return dataclasses.replace(entry, parts=parts)

        watched = dataclasses.replace(catalog, entries=[e and counted(e) for e in catalog.entries])
        with error_prefix(f"{op}:"):
            size, fill = _BY_SUFFIX[kind or kind_for_name(path)].encode(watched)
        with file_errors(op, path), atomic_files.atomic_write(path, size, if_exists) as file:
            fill(file)
