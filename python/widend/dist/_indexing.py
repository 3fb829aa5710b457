"""`array[key]` on a sharded array, read and assigned."""

import bisect
import math
import operator
from typing import Any

import numpy as np

from widend import _arguments, nd
from widend._errors import MXIndexError, error_prefix
from widend._native import _runtime
from widend._native._handle import mark_copy
from widend._registry import OPS
from widend.dist import _collectives, _views
from widend.dist._array import ShardedArray, on_mesh
from widend.dist._calls import Call, as_replicated, blocks_for, describe, run_gathered
from widend.dist._partial_sums import is_partial
from widend.dist._redistribute import effective_mapping
from widend.dist._spec import Spec, replicated
from widend.nd import NDArray
from widend.nd._indexing import dense_strides


def _is_all(entry: Any) -> bool:
    return isinstance(entry, slice) and entry == slice(None)


def _is_integer(entry: Any) -> bool:
    return isinstance(entry, (int, np.integer)) and not isinstance(entry, bool)


def _basic(array: ShardedArray, key: Any) -> list[Any] | None:
    """An integer or a slice for each axis, if the key comes to that."""
    entries = list(key) if isinstance(key, tuple) else [key]
    dots = [i for i, entry in enumerate(entries) if entry is ...] or [len(entries)]
    entries[dots[0] : dots[0] + 1] = [slice(None)] * (
        array.ndim - len(entries) + (dots[0] < len(entries))
    )
    plain = all(isinstance(entry, slice) or _is_integer(entry) for entry in entries)
    return entries if plain and len(entries) == array.ndim else None


def _ranges(shape: tuple[int, ...], entries: list[Any]) -> list[range]:
    """The positions along each axis."""
    for axis, (extent, entry) in enumerate(zip(shape, entries, strict=True)):
        if _is_integer(entry) and not -extent <= entry < extent:
            raise MXIndexError(f"index: {entry} is out of range for axis {axis} of extent {extent}")
    return [
        range(n)[entry] if isinstance(entry, slice) else range(n)[int(entry) :][:1]
        for n, entry in zip(shape, entries, strict=True)
    ]


def _offset(shape: tuple[int, ...], box: list[range]) -> int | None:
    """Where a box starts, if its elements are consecutive. Only then has an array a view of it."""
    strides, dense = dense_strides(shape), dense_strides([len(own) for own in box])
    if any(len(r) > 1 and r.step * a != b for r, a, b in zip(box, strides, dense, strict=True)):
        return None
    return sum(own.start * stride for own, stride in zip(box, strides, strict=True))


def _rows(array: ShardedArray, key: Any) -> NDArray | None:
    """The rows that a key names, if it is a list of them, or an integer or short slice."""
    height = array.shape[0]
    if isinstance(key, slice):
        chosen = range(height)[key]
        few = len(chosen) * array.mesh.size <= height
        return (
            nd.arange(chosen.start, chosen.stop, chosen.step, ctx=array.context, dtype="int64")
            if few
            else None
        )
    if _is_integer(key):
        if not -height <= key < height:
            raise MXIndexError(f"index: {key} is out of range for axis 0 of extent {height}")
        return nd.array(operator.index(key) % height, array.context, "int64")
    if isinstance(key, (list, np.ndarray)) and (
        np.asarray(key).dtype.kind in "iu" or not np.size(key)
    ):
        key = nd.array(key, array.context, "int64")
    if not isinstance(key, NDArray) or key.dtype == np.bool_:
        return None
    if isinstance(key, ShardedArray):
        key = key._redistribute(Spec(key.shape, key.dims_mapping))
        return ShardedArray._of(OPS["_index"](key._local, 0, height), key.mesh, key.spec)
    if key._is_mask:
        return None
    return OPS["_index"](key.detach().as_in_context(array.context), 0, height)


def _gathered_key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_gathered_key, key))
    return key.gather() if isinstance(key, ShardedArray) else key


def _shortened(key: Any, rank: int) -> Any:
    """Without the whole slices that end it, so that `[ids, :]` is seen to name rows."""
    if not isinstance(key, tuple) or len(key) > rank or any(e is ... or e is None for e in key):
        return key
    while len(key) > 1 and _is_all(key[-1]):
        key = key[:-1]
    return key[0] if len(key) == 1 and not isinstance(key[0], tuple) else key


def _from_rows(array: ShardedArray, rows: NDArray, rest: list[Any]) -> Any:
    """A lookup, after which `rest` indexes the other axes."""
    picked = OPS["take"](array, rows)
    if not picked.ndim:
        return picked.reshape(1)
    return picked if all(map(_is_all, rest)) else picked[(*[slice(None)] * rows.ndim, *rest)]


def _read_copy(array: ShardedArray, key: Any) -> Any:
    """`array[key]`, always as a copy."""
    key = _shortened(key, array.ndim)
    entries = _basic(array, key)
    call = Call(array.mesh, OPS["_getitem"], [array], {}, [])
    is_plain = array.stype == "default" and array.ndim > 0
    if is_plain and (entries is None or (array.dims_mapping[0] >= 0 and not _is_all(entries[0]))):
        first, *rest = entries or [key]
        if (rows := _rows(array, first)) is not None:
            return _from_rows(array, rows, rest)
    if entries is None or not is_plain:
        return run_gathered(call, lambda whole: whole[_gathered_key(key)].copy())[0]
    mapping = [
        dim if _is_all(entry) else -1
        for entry, dim in zip(entries, array.dims_mapping, strict=True)
    ]
    block = blocks_for(call, [Spec(array.shape, mapping)])[0][tuple(entries)].copy()
    kept = [axis for axis, entry in enumerate(entries) if isinstance(entry, slice)]
    shape = [len(range(array.shape[axis])[entries[axis]]) for axis in kept]
    if not kept:
        return as_replicated(array.mesh, block)
    return ShardedArray._of(block, array.mesh, Spec(shape, [mapping[axis] for axis in kept]))


def _synchronized_key(key: Any) -> Any:
    """The key with its sharded arrays up to date, and those that are masks as bool."""
    if isinstance(key, tuple):
        return tuple(map(_synchronized_key, key))
    if not isinstance(key, ShardedArray):
        return key
    key._synchronize("index: the key")
    is_mask = not key.mesh._transport.agree("looking for a mask", not key._is_mask)
    key = key._without_view().detach()
    return key.astype("bool") if is_mask else key


def _without_new_axes(key: Any) -> Any:
    return tuple(entry for entry in (key if isinstance(key, tuple) else [key]) if entry is not None)


def _local_view(array: ShardedArray, entries: list[Any]) -> ShardedArray | None:
    """A view of the blocks themselves, if the key takes all of each split axis."""
    mesh, splits = array.mesh, effective_mapping(array.mesh, array.dims_mapping)
    if array._view or is_partial(mesh, array.spec):
        return None
    if not all(dim < 0 or _is_all(entry) for entry, dim in zip(entries, splits, strict=True)):
        return None
    block = array._local[tuple(entries)]
    kept = [axis for axis, entry in enumerate(entries) if isinstance(entry, slice)]
    if not kept:
        return as_replicated(mesh, block)
    shape = [len(range(array.shape[axis])[entries[axis]]) for axis in kept]
    return ShardedArray._of(block, mesh, Spec(shape, [array.dims_mapping[axis] for axis in kept]))


def getitem(array: ShardedArray, key: Any) -> Any:
    with array._collective_read("index"), error_prefix("index:"):
        array.mesh._transport.agree(f"indexing by {describe(key)}")
        if array.stype != "default" and _is_all(key):
            return array
        key = _synchronized_key(key)
        entries = _basic(array, _without_new_axes(key)) if array.stype == "default" else None
        offset = None if entries is None else _offset(array.shape, _ranges(array.shape, entries))
        if entries is None or offset is None:
            return mark_copy(_read_copy(array._without_view(), key)._without_view())
        if _basic(array, key) is not None and (shared := _local_view(array, entries)) is not None:
            return shared
        is_element = array.ndim > 0 and all(map(_is_integer, _basic(array, key) or [None]))
        copy = _read_copy(array._without_view(), key)
        copy = ShardedArray._of(
            _collectives.masked_like(copy._local, array._local), copy.mesh, copy.spec
        )
        return _views.make_view(copy, array, offset, follows=not is_element)


def _within(chosen: range, own: range) -> tuple[slice, slice]:
    """Which of the chosen positions a block has, and where they are in it."""
    ascending = chosen if chosen.step > 0 else chosen[::-1]
    first, last = (bisect.bisect_left(ascending, at) for at in (own.start, own.stop))
    if chosen.step < 0:
        first, last = len(chosen) - last, len(chosen) - first
    held = chosen[first:last]
    stop = held.stop - own.start
    local_key = slice(held.start - own.start, stop if stop >= 0 else None, held.step)
    return slice(first, last), local_key if held else slice(0, 0)


def _assign_box(array: ShardedArray, entries: list[Any], value: Any) -> None:
    """Each rank writes its own part, so the array does not move."""
    box, block = _ranges(array.shape, entries), array._local
    pairs = [*map(_within, box, array.mesh._block(array.spec))]
    parts, local_key = (tuple(pair[side] for pair in pairs) for side in (0, 1))
    if not _arguments.is_number(value):
        shape = [len(r) for r, entry in zip(box, entries, strict=True) if isinstance(entry, slice)]
        values = nd.zeros(shape or [1], array.context, array.dtype)
        is_sharded = isinstance(value, ShardedArray)
        values[:] = value._redistribute(replicated(value.shape))._local if is_sharded else value
        value = OPS["_reshape"](values, [len(r) for r in box], literal=True)[parts]
    own = _ranges(block.shape, list(local_key))
    if math.prod(map(len, own)):
        rows = slice(min(own[0][0], own[0][-1]), max(own[0][0], own[0][-1]) + 1)
        block[rows if _offset(block.shape, own) is None else local_key]._prepare_write()
    array.mesh._transport.agree("writing to part of an array")
    block[local_key] = value


def _assign(array: ShardedArray, key: Any, value: Any) -> None:
    entries = _basic(array, key)
    if entries is not None and all(map(_is_all, entries)):
        if _arguments.is_number(value):
            OPS["_full"](value, out=array)
            return
        if isinstance(value, NDArray) and value.shape == array.shape:
            value.copyto(array)
            return
    if entries and array.stype == "default" and not (array.partial or _runtime.is_recording()):
        _assign_box(array, entries, value)
        return
    given = [on_mesh(value, array.mesh, "setitem")] if isinstance(value, NDArray) else []

    def assign(whole: NDArray, values: Any = value) -> NDArray:
        whole[_gathered_key(key)] = values
        return whole

    run_gathered(Call(array.mesh, OPS["_setitem"], [array, *given], {}, []), assign)


def setitem(array: ShardedArray, key: Any, value: Any) -> None:
    with array._collective("setitem"):
        array._refuse_if_temporary("setitem")
        value = on_mesh(value, array.mesh, "setitem") if isinstance(value, NDArray) else value
        array.mesh._transport.agree(f"assigning {describe(value)} to {describe(key)}")
        if isinstance(value, ShardedArray):
            value._synchronize("setitem: the value")
            value = value._without_view()
        with _views.synchronized([array]), error_prefix("index:"):
            _assign(array._without_view(), _synchronized_key(key), value)
