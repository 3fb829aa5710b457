"""Pickles. One holds this module's `restore`, a version, the device and the contents.

In version 1 those are a file's bytes: .params, or for a complex array .npy. Version 2 is for lazy
arrays, and has only what is not zero. Version 3 is for those with a pending fill.
docs/params-format.md gives the layouts.
"""

from __future__ import annotations

import io
import operator
import struct
from typing import TYPE_CHECKING, Any

from widend import _deferred, _dtypes
from widend._errors import MXValueError
from widend._formats import Catalog, Entry, lazy_tables, npy, params
from widend._formats.catalog import LazyPart
from widend._native import _runtime
from widend._registry import OPS
from widend.context import Context
from widend.nd._io import load_frombuffer

if TYPE_CHECKING:
    from widend.nd import NDArray

_WHOLE, _LAZY, _PENDING = 1, 2, 3


class _Values:
    """Pickles as an array's values alone."""

    def __init__(self, array: NDArray) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduce_values(self.array)


def reduce(array: NDArray) -> tuple[Any, ...]:
    if array._is_mask and array.dtype.__name__ != "bool":  # It must come back as a mask.
        return operator.ne, (_Values(array), 0)
    return _reduce_values(array)


def _reduce_values(array: NDArray) -> tuple[Any, ...]:
    device = array.context.device_type, array.context.device_id
    may_split = _deferred.is_pending(array) and _deferred.is_giant(array)
    if table := may_split and lazy_tables.split(array):
        return restore, (_PENDING, *device, table.description, table.rows, table.values())
    entry, file = Entry.of(array), io.BytesIO()
    values = entry.parts[0]
    if entry.stype == "default" and isinstance(values, LazyPart):
        file.writelines(data for _, data in values.runs())
        ranges = values.ranges.astype("<i8").tobytes()
        return restore, (_LAZY, *device, values.dtype, values.shape, ranges, file.getvalue())
    _, write = (npy if values.dtype in _dtypes.COMPLEX else params).encode(Catalog([entry], None))
    write(file)
    return restore, (_WHOLE, *device, file.getvalue())


def _lazy(
    context: Context, dtype: str, shape: tuple[int, ...], ranges: bytes, data: bytes
) -> NDArray:
    pairs = list(struct.iter_unpack("<qq", ranges)) if len(ranges) % 16 == 0 else [(0, -1)]
    lengths = [last - first for first, last in pairs]
    if sum(lengths) != len(data) or min(lengths, default=0) < 0:
        raise MXValueError("pickle: this array is damaged: its ranges do not fit its values")
    array = OPS["_zeros"](shape, context, dtype)
    left = memoryview(data)
    for first, last in pairs:
        _runtime.write_nonzero(array, first, left[: last - first])
        left = left[last - first :]
    return array


def restore(version: int, *fields: Any) -> NDArray:
    """Stored pickles name this function, so it stays here under this name."""
    if version not in (_WHOLE, _LAZY, _PENDING):
        raise MXValueError(f"pickle: this array has version {version}; a newer widend wrote it")
    device_type, device_id, *contents = fields
    context = Context(device_type, device_id)
    if version == _LAZY:
        return _lazy(context, *contents)
    if version == _PENDING:
        description, rows, values = contents
        return lazy_tables.join("pickle: this array", description, rows, values, context)
    array: NDArray = load_frombuffer(*contents)[0]
    return array.as_in_context(context)
