"""A file's arrays as NDArrays, copied or mapped."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, cast

from widend import _formats
from widend._errors import MXValueError
from widend._formats import mappings
from widend._formats.blocks import Block, Source
from widend._formats.catalog import Entry
from widend._native import _dlpack
from widend._native._handle import HostBytes
from widend._progress import Bar
from widend._registry import OPS
from widend.context import cpu

if TYPE_CHECKING:
    from widend.nd import NDArray

_WARN_FROM_BYTES = 2**30


def _why_not_mapped(entry: Entry, mode: str) -> str | None:
    if entry.stype != "default":
        return entry.stype
    return cast(Block, entry.parts[0]).why_not_mapped(mode)


def _sparse(source: Source, entry: Entry, values: NDArray, *indices: NDArray) -> NDArray:
    try:
        if not any(index.size for index in indices):
            return OPS["_zeros"](entry.shape, cpu(), entry.parts[0].dtype, entry.stype)
        op = "_csr_matrix" if entry.stype == "csr" else "_row_sparse_array"
        return OPS[op](values, *reversed(indices), entry.shape)
    except (ValueError, IndexError, TypeError) as error:
        raise source.damaged(str(error)) from None


def _copy(source: Source, entry: Entry, mode: str | None, bar: Bar) -> NDArray:
    parts = [block.read(bar.advance) for block in cast(list[Block], entry.parts)]
    if entry.stype != "default":
        return _sparse(source, entry, *parts)
    if mode == "r":
        return _dlpack.from_buffer(HostBytes(parts[0], False), entry.shape, parts[0]._dtype_code)
    return parts[0]


def arrays_of(source: Source, mode: str | None = None, only: str = "") -> Any:
    """A list, or a dict if they have names. Every header is checked before any array is read.

    `mode` applies to the arrays whose names start with `only`.
    """
    catalog = _formats.scan(source)
    _formats.require_dtypes(source, catalog)
    modes = [mode if str(key).startswith(only) else None for key, _ in catalog.keyed()]
    for (key, entry), own in zip(catalog.keyed(), modes, strict=True):
        if not (own and entry and (why := _why_not_mapped(entry, own))):
            continue
        if mode == "r+":
            raise MXValueError(
                f"{source.label} cannot be written in place, because array {key!r} is {why}; "
                "save its dense arrays as .safetensors, or use mmap_mode='c'"
            )
        if entry.parts[0].nbytes >= _WARN_FROM_BYTES:
            message = f"{source.label}: array {key!r} is {why}, and so is read whole and not mapped"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
    mapped = {}
    if mode:
        blocks = {
            number: cast(Block, entry.parts[0])
            for number, entry in enumerate(catalog.entries)
            if entry and modes[number] and not _why_not_mapped(entry, mode)
        }
        mapped = dict(
            zip(blocks, mappings.map_blocks(source, [*blocks.values()], mode), strict=True)
        )
    with Bar("load", catalog.nbytes) as bar:
        arrays = [
            mapped[number]
            if number in mapped
            else entry and _copy(source, entry, modes[number], bar)
            for number, entry in enumerate(catalog.entries)
        ]
    return arrays if catalog.names is None else dict(zip(catalog.names, arrays, strict=True))
