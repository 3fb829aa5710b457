"""The safetensors container, streamed.

The safetensors library wants every tensor whole in memory to write it, and copies it to read it.
Tables may be larger than memory, so the few lines of the container are here; the tests check them
against that library.
"""

import json
import struct
from typing import Any, BinaryIO

from widend._errors import MXValueError
from widend._formats.blocks import Block, Source
from widend._formats.catalog import Catalog, Encoded, Part

SUFFIX = ".safetensors"
# Each dtype's name here, and its size. Others, such as F4, are listed under their own names.
_DTYPES = {
    **{f"F{8 * size}": (f"float{8 * size}", size) for size in (2, 4, 8)},
    **{f"I{8 * size}": (f"int{8 * size}", size) for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": (f"uint{8 * size}", size) for size in (1, 2, 4, 8)},
    **{f"F8_{form}": (f"float8_{form.lower()}", 1) for form in ("E5M2", "E4M3FNUZ", "E5M2FNUZ")},
    "F8_E4M3": ("float8_e4m3fn", 1),
    "F8_E8M0": ("float8_e8m0fnu", 1),
    "BF16": ("bfloat16", 2),
    "BOOL": ("bool", 1),
    "C64": ("complex64", 8),
}
_THEIR_NAMES = {ours: theirs for theirs, (ours, _) in _DTYPES.items()}
_LARGEST_HEADER = 100_000_000  # The library's limit.
_METADATA = "__metadata__"
_LIST, _LIST_VERSION = "widend.list", "1"


def could_start_with(start: bytes) -> bool:
    """Whether nine bytes are a header's length, and the start of a JSON object."""
    # Text and archives may have whitespace there too, but no length that is short enough.
    return start[8:] == b"{" or (start[8:] in (b" ", b"\t", b"\n", b"\r") and not any(start[4:8]))


def layout(catalog: Catalog) -> tuple[bytes, list[Part]]:
    """A file's header, and the parts that follow it."""
    parts = catalog.dense_parts(SUFFIX)
    if _METADATA in parts:
        raise ValueError(f"a {SUFFIX} file cannot hold an array named {_METADATA!r}")
    metadata = catalog.metadata | ({_LIST: _LIST_VERSION} if catalog.names is None else {})
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    for name, part in parts.items():
        if part.dtype not in _THEIR_NAMES:
            raise ValueError(f"a {SUFFIX} file cannot hold {part.dtype}; use .npz or .npy")
        header[name] = {"dtype": _THEIR_NAMES[part.dtype], "shape": part.shape}
    # With the widest elements first, every tensor is aligned.
    ordered = sorted(parts, key=lambda name: -parts[name].item_size)
    end = 0
    for name in ordered:
        header[name]["data_offsets"] = [end, end := end + parts[name].nbytes]
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LARGEST_HEADER:
        raise ValueError(f"a {SUFFIX} file cannot hold a header of {len(text)} bytes")
    return struct.pack("<Q", len(text)) + text, [parts[name] for name in ordered]


def encode(catalog: Catalog) -> Encoded:
    header, parts = layout(catalog)

    def write(file: BinaryIO) -> None:
        file.write(header)
        for part in parts:
            part.write(file)

    return len(header) + sum(part.stored_bytes for part in parts), write


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        raise ValueError("a name occurs twice")
    return result


def _block(source: Source, base: int, fields: Any) -> Block:
    (start, end), shape = fields["data_offsets"], fields["shape"]
    if not (type(start) is type(end) is int and type(shape) is list):
        raise ValueError("a shape or an offset is impossible")
    name = fields["dtype"]
    if type(name) is not str or end < start:
        raise ValueError("a dtype or an offset is impossible")
    if name not in _DTYPES:  # Its size is unknown, and may be less than a byte.
        return Block(f"{name!a:.50}", 0, source.check_shape(shape, 1), source, base + start)
    dtype, size = _DTYPES[name]
    block = Block(dtype, size, source.check_shape(shape, size), source, base + start)
    if end - start != block.nbytes:
        raise ValueError(f"{end - start} bytes do not make the shape {block.shape}")
    return block


def scan(source: Source) -> Catalog:
    source.file.seek(0)
    length = int.from_bytes(source.file.read(8), "little")
    if length > min(source.size - 8, _LARGEST_HEADER):
        raise source.damaged(f"its {source.size} bytes cannot hold a header of {length}")
    end = 8 + length
    try:
        header = json.loads(source.file.read(length).decode(), object_pairs_hook=_without_repeats)
        metadata = header.pop(_METADATA, None) or {}
        if not all(isinstance(value, str) for value in metadata.values()):
            raise ValueError("its metadata are not all strings")
        blocks = {name: _block(source, end, fields) for name, fields in header.items()}
    except MXValueError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise source.damaged(f"its header is unreadable: {error}") from None
    for first, last in sorted(fields["data_offsets"] for fields in header.values()):
        if 8 + length + first != end:
            raise source.damaged("its tensors overlap or leave a gap")
        end += last - first
    if end != source.size:
        raise source.damaged(f"it has {source.size} bytes, but its header describes {end}")
    parts: dict[str, Part] = dict(blocks)
    return Catalog.from_dense_parts(parts, metadata.pop(_LIST, None) == _LIST_VERSION, metadata)
