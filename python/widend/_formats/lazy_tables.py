"""A lazy giant as its changed rows and a description of the rest. See docs/params-format.md."""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from widend import _dtypes, autograd
from widend._errors import MXValueError, OutOfMemoryError
from widend._formats.catalog import CHUNK_BYTES, ArrayPart, Catalog, Entry, Part
from widend._native import _fills
from widend._native._handle import HostBytes
from widend._registry import OPS
from widend.context import Context, cpu

if TYPE_CHECKING:
    from widend.nd import NDArray

ROWS, VALUES, FILL = "widend.rows:", "widend.values:", "widend.fill:"
_VERSION = 1
_WIDEST = 2**16  # One write must not cost a longer row, so those are stored by the element.
_MOST_ROWS_OF_ZEROS = 2**27
_PROBED = 1024
_NOT_A_DESCRIPTION = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def _bytes_of(array: NDArray) -> memoryview:
    return memoryview(HostBytes(array, writable=False))


def _array_of(data: bytes, dtype: str) -> NDArray:
    count, rest = divmod(len(data), _dtypes.item_size(_dtypes.CODES[dtype]))
    if rest:
        raise ValueError(f"{len(data)} bytes are not elements of {dtype}")
    array: NDArray = OPS["_array"](count, cpu(), dtype)
    memoryview(HostBytes(array, writable=True))[:] = data
    return array


def _encode_step(call: Any, code: int, seed: int, block: int, constant: Any) -> dict[str, Any]:
    step: dict[str, Any] = {"dtype": _dtypes.NAMES[code]}
    if call is None:
        kind = "row" if constant.ndim else "number"
        return step | {kind: base64.b64encode(_bytes_of(constant)).decode()}
    step["operator"], step["parameters"] = call
    return step | ({"seed": seed, "block": block} if seed or block else {})


def _decode_step(step: dict[str, Any]) -> tuple[Any, ...]:
    dtype = step["dtype"]
    if "operator" not in step:
        data = base64.b64decode(step["row"] if "row" in step else step["number"], validate=True)
        constant = _array_of(data, dtype)
        if "row" not in step:
            constant = OPS["_reshape"](constant, (), literal=True)
        return None, _dtypes.CODES[dtype], 0, 0, constant
    name, parameters = step["operator"], dict(step["parameters"])
    if not all(type(value) in (int, float) for value in parameters.values()):
        raise TypeError(f"the parameters of {name!r} must be numbers")
    bound = OPS[name]._with(parameters | ({"dtype": dtype} if name == "cast" else {}))
    return bound, _dtypes.CODES[dtype], step.get("seed", 0), step.get("block", 0), None


def _untouched(fields: dict[str, Any], ctx: Context) -> NDArray:
    steps = [*map(_decode_step, fields["steps"])]
    device = ctx.device_typeid, ctx.device_id
    return _fills.with_fill(tuple(fields["shape"]), _dtypes.CODES[fields["dtype"]], device, steps)


def _probe(fields: dict[str, Any]) -> int:
    """A checksum of both ends of the fill, which tells if a sampler or an operator has changed."""
    flat = _untouched(fields, cpu()).reshape(-1)
    return zlib.crc32(_bytes_of(flat[-_PROBED:]), zlib.crc32(_bytes_of(flat[:_PROBED])))


@dataclasses.dataclass(frozen=True)
class Table:
    """`rows` are those of `matrix` that differ from the fill of the JSON `description`."""

    description: bytes
    rows: NDArray
    matrix: NDArray

    def values(self, first: int = 0, count: int | None = None) -> NDArray:
        rows = self.rows[first : None if count is None else first + count]
        return OPS["take"](self.matrix, rows)

    def entries(self, name: str) -> dict[str, Entry]:
        """The values are read as the file is written, and the checksum follows them."""
        whole, width = ArrayPart.of(self.matrix), self.matrix.shape[1]
        checksum = zlib.crc32(_bytes_of(self.rows), zlib.crc32(self.description))

        def pieces() -> Iterator[NDArray]:
            nonlocal checksum
            step = CHUNK_BYTES // (width * whole.item_size)
            for first in range(0, len(self.rows), step):
                piece = self.values(first, step)
                checksum = zlib.crc32(_bytes_of(piece), checksum)
                yield piece

        def text() -> Iterator[NDArray]:
            yield _array_of(self.description + checksum.to_bytes(4, "little"), "uint8")

        parts = {
            ROWS: ArrayPart.of(self.rows),
            VALUES: ArrayPart(whole.dtype, whole.item_size, (len(self.rows), width), pieces),
            FILL: ArrayPart("uint8", 1, (len(self.description) + 4,), text),
        }
        return {prefix + name: Entry.dense(part) for prefix, part in parts.items()}


def split(array: NDArray) -> Table | None:
    """None unless the array is all of one that has a pending fill, or that is mostly lazy zeros."""
    width = math.prod(array.shape[1:])
    matrix = array.detach().reshape((-1, width if width <= _WIDEST else 1))
    found = _fills.split(matrix, min(len(matrix) // 4, _MOST_ROWS_OF_ZEROS))
    if found is None:
        return None
    fields = {
        "version": _VERSION,
        "shape": array.shape,
        "dtype": _dtypes.NAMES[array._dtype_code],
        "steps": [_encode_step(*step) for step in found[0]],
    }
    return Table(json.dumps(fields | {"probe": _probe(fields)}).encode(), found[1], matrix)


def _parsed(label: str, description: bytes) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(description)
        if (version := fields["version"]) == _VERSION:
            fields["shape"] = tuple(fields["shape"])
            if not all(type(extent) is int and extent > 0 for extent in fields["shape"]):
                raise ValueError(f"its shape is {fields['shape']}")
    except (*_NOT_A_DESCRIPTION, RecursionError) as error:
        raise MXValueError(f"{label} is damaged: {error!r}") from None
    if version != _VERSION:
        raise MXValueError(f"{label} has version {version!r}; a newer widend wrote it")
    return fields


def join(label: str, description: bytes, rows: NDArray, values: NDArray, ctx: Context) -> NDArray:
    """The inverse of `split`."""
    fields = _parsed(label, description)
    try:
        array, is_same = _untouched(fields, ctx), _probe(fields) == fields["probe"]
        (count,), (stored, width) = rows.shape, values.shape
        fits = count == stored and width > 0 and array.size % width == 0
        if not (fits and rows.dtype == np.int64 and values.dtype == array.dtype):
            raise ValueError("its rows do not fit its shape and dtype")
        if count:
            with autograd.pause():
                array.reshape((-1, width))[rows] = values
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{label}: {error}") from None
    except _NOT_A_DESCRIPTION as error:
        raise MXValueError(f"{label} is damaged: {error!r}") from None
    if not is_same:
        raise MXValueError(
            f"{label} cannot be loaded: this widend would give its untouched rows other values "
            "than the one that saved it"
        )
    return array


def join_saved(label: str, text: NDArray, rows: Any, values: Any) -> NDArray:
    """Takes the three arrays of `Table.entries`. One that the file lacks is None."""
    if not all(part is not None and part.stype == "default" for part in (text, rows, values)):
        raise MXValueError(f"{label} is damaged: one of its three arrays is missing")
    data = bytes(_bytes_of(text))
    _parsed(label, data[:-4])
    checksum = zlib.crc32(_bytes_of(values), zlib.crc32(_bytes_of(rows), zlib.crc32(data[:-4])))
    if data[-4:] != checksum.to_bytes(4, "little"):
        raise MXValueError(f"{label} is damaged: its checksum does not match")
    return join(label, data[:-4], rows, values, cpu())


def table_name(key: str | int) -> str | None:
    """The name of the table that a file's array is a part of."""
    is_part = isinstance(key, str) and key.startswith((ROWS, VALUES, FILL))
    return str(key).partition(":")[2] if is_part else None


def folded(label: str, catalog: Catalog) -> Catalog:
    """A file's catalog with one entry for each table, of the storage type 'lazy', to be shown."""
    if catalog.names is None:
        return catalog
    given, entries = dict(catalog.keyed()), {}
    for key in catalog.names:
        if (name := table_name(key)) is None:
            entries[key] = given[key]
            continue
        own = f"{label}: table {name!r}"
        parts: list[Part] = [
            entry.parts[0] for kind in (VALUES, ROWS, FILL) if (entry := given.get(kind + name))
        ]
        if len(parts) < 3:
            raise MXValueError(f"{own} is damaged: one of its three arrays is missing")
        description = b"".join(map(bytes, parts[2].chunks()))[:-4]
        entries[name] = Entry(_parsed(own, description)["shape"], parts, "lazy")
    return dataclasses.replace(catalog, entries=list(entries.values()), names=list(entries))
