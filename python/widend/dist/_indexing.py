"""`array[key]` on a sharded array, read and assigned."""

import operator
from typing import Any

import numpy as np

from widend import _arguments, nd
from widend._errors import BadIndex, blame
from widend._registry import OPS
from widend.dist._array import ShardedArray, on_mesh
from widend.dist._calls import Call, blocks_for, gathered, spelled
from widend.dist._spec import Spec
from widend.nd import NDArray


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
            raise BadIndex(f"index: {key} is out of range for axis 0 of extent {height}")
        return nd.array(operator.index(key) % height, array.context, "int64")
    if isinstance(key, (list, np.ndarray)) and (
        np.asarray(key).dtype.kind in "iu" or not np.size(key)
    ):
        key = nd.array(key, array.context, "int64")
    if not isinstance(key, NDArray) or key.dtype == np.bool_:
        return None
    if isinstance(key, ShardedArray):
        key = key.detach()._in(Spec(key.shape, key.dims_mapping))
        return ShardedArray._of(OPS["_index"](key.local, 0, height), key.mesh, key.spec)
    return OPS["_index"](key.detach().as_in_context(array.context), 0, height)


def _whole(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_whole, key))
    return key.detach().gather() if isinstance(key, ShardedArray) else key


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


def _get(array: ShardedArray, key: Any) -> Any:
    key = _shortened(key, array.ndim)
    entries = _basic(array, key)
    call = Call(array.mesh, OPS["_getitem"], [array], {}, [])
    is_plain = array.stype == "default" and array.ndim > 0
    if is_plain and (entries is None or (array.dims_mapping[0] >= 0 and not _is_all(entries[0]))):
        first, *rest = entries or [key]
        if (rows := _rows(array, first)) is not None:
            return _from_rows(array, rows, rest)
    if entries is None or not is_plain:
        return gathered(call, lambda whole: whole[_whole(key)])[0]
    mapping = [
        dim if _is_all(entry) else -1
        for entry, dim in zip(entries, array.dims_mapping, strict=True)
    ]
    block = blocks_for(call, [Spec(array.shape, mapping)])[0][tuple(entries)].copy()
    kept = [axis for axis, entry in enumerate(entries) if isinstance(entry, slice)]
    shape = [len(range(array.shape[axis])[entries[axis]]) for axis in kept]
    if not kept:
        return on_mesh(block, array.mesh, "index")
    return ShardedArray._of(block, array.mesh, Spec(shape, [mapping[axis] for axis in kept]))


def get(array: ShardedArray, key: Any) -> Any:
    with array._together("index"), blame("index:"):
        array.mesh._transport.meet(f"indexing by {spelled(key)}")
        return _get(array, key)


def put(array: ShardedArray, key: Any, value: Any) -> None:
    with array._together("setitem"):
        array.mesh._transport.meet(f"assigning {spelled(value)} to {spelled(key)}")
        entries = _basic(array, key)
        if entries is not None and all(map(_is_all, entries)):
            if _arguments.is_number(value):
                OPS["_full"](value, out=array)
                return
            if isinstance(value, NDArray) and value.shape == array.shape:
                value.copyto(array)
                return
        given = [on_mesh(value, array.mesh, "setitem")] if isinstance(value, NDArray) else []

        def assign(whole: NDArray, values: Any = value) -> NDArray:
            whole[_whole(key)] = values
            return whole

        gathered(Call(array.mesh, OPS["_setitem"], [array, *given], {}, []), assign)
