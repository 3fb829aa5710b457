"""`array[key]`, read and assigned. A key comes down to a strided box, and perhaps index arrays."""

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from widend import _arguments, _dtypes
from widend._errors import MXIndexError, MXTypeError, MXValueError, error_prefix
from widend._native import _runtime
from widend._native._handle import Handle, mark_copy
from widend._np_shape import is_np_shape
from widend._registry import OPS
from widend.nd import _casting, _conversion

if TYPE_CHECKING:
    from widend.nd import NDArray


# The positions that a larger mask selects could take far more memory than their values.
_SMALL_MASK = 2**16
_BASIC_TYPES = frozenset((int, slice))


def dense_strides(shape: Sequence[int]) -> list[int]:
    """The strides of a contiguous, row-major array, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def is_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    dense = 1
    for axis in range(len(shape) - 1, -1, -1):
        if strides[axis] != dense and shape[axis] != 1:
            return False
        dense *= shape[axis]
    return True


def _reshaped(array: "NDArray", shape: Sequence[int]) -> "NDArray":
    return OPS["_reshape"](array, shape, literal=True)


def _entry(item: Any, array: "NDArray") -> Any:
    """One entry of a key, as None, Ellipsis, a slice, an int or an NDArray."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, Handle):
        return item.detach().as_in_context(array.context)  # type: ignore[attr-defined]
    is_array = hasattr(item, "__array__") and not isinstance(item, np.number)
    if is_array or isinstance(item, (list, tuple, range, bool)):
        with error_prefix("index:"):
            values = np.asarray(item)
        if values.dtype.kind in "biuf":
            known = values.dtype.name in _dtypes.CODES
            return _conversion.from_values(
                values, array.context, values.dtype if known else "float64"
            )
    try:
        return operator.index(item)
    except TypeError:
        raise MXIndexError(
            "index: an entry must be an integer, a slice, None, Ellipsis or an array of 64-bit "
            f"numbers, not {type(item).__name__}"
        ) from None


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Handle) and entry._is_mask


class _IndexArray(NamedTuple):
    """An index array: ids below `extent`, or a mask of that many elements."""

    key: "NDArray"
    extent: int
    stride: int
    shape: tuple[int, ...]  # Of the ids, or of those that the mask stands for.
    is_mask: bool = False


class _Selection:
    """The elements that a key selects: a strided view, and perhaps index arrays.

    The index arrays broadcast together, and their axes stand before the view's axis `position`.
    """

    def __init__(self, array: "NDArray", key: Any) -> None:
        self.array = array
        self.offset = 0
        self.extents: list[int] = []
        self.strides: list[int] = []
        self.indices: list[_IndexArray] = []
        self.position = 0
        items = key if isinstance(key, tuple) else (key,)
        if len(items) <= array.ndim and _BASIC_TYPES.issuperset(map(type, items)):
            self._read_basic_key(items)
        else:
            self._read_key([_entry(item, array) for item in items])

    def _read_basic_key(self, entries: tuple[int | slice, ...]) -> None:
        """`_read_key` for integers and slices alone, which are common and need few of its steps."""
        shape = self.array.shape
        strides = dense_strides(shape)
        for axis, entry in enumerate(entries):
            self._add_axis(entry, axis, shape[axis], strides[axis])
        self.extents += shape[len(entries) :]
        self.strides += strides[len(entries) :]

    def _read_key(self, entries: list[Any]) -> None:
        shape = self.array.shape
        strides = dense_strides(shape)
        widths = [e.ndim if _is_mask(e) else int(e is not None and e is not ...) for e in entries]
        spare = len(shape) - sum(widths)
        if spare < 0:
            raise MXIndexError(f"index: {sum(widths)} axes are indexed, but the shape is {shape}")
        ellipses = sum(entry is ... for entry in entries)
        if ellipses > 1:
            raise MXIndexError("index: a key may hold only one Ellipsis")
        if not ellipses:
            entries, widths = [*entries, ...], [*widths, 0]

        # As in NumPy, index arrays that a slice separates go first; integers count as arrays.
        advanced = [i for i, entry in enumerate(entries) if isinstance(entry, (int, Handle))]
        adjacent = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
        axis = 0
        for i, (entry, width) in enumerate(zip(entries, widths, strict=True)):
            if adjacent and i == advanced[0]:
                self.position = len(self.extents)
            if entry is ...:
                self.extents += shape[axis : axis + spare]
                self.strides += strides[axis : axis + spare]
                axis += spare
            elif entry is None:
                self.extents.append(1)
                self.strides.append(0)
            elif _is_mask(entry):
                self._add_mask(entry, shape[axis : axis + width], math.prod(shape[axis + width :]))
            else:
                self._add_axis(entry, axis, shape[axis], strides[axis])
            axis += width
        if not self._reads_mask_in_slabs():
            self.indices = [
                index._replace(key=OPS["_nonzero"](index.key), is_mask=False)
                if index.is_mask
                else index
                for index in self.indices
            ]

    def _reads_mask_in_slabs(self) -> bool:
        """Whether the key is just one mask over the first axes."""
        if len(self.indices) != 1 or self.position or self.offset:
            return False
        index = self.indices[0]
        is_first = index.extent * index.stride == self.array.size
        keeps_the_rest = math.prod(self.extents) == index.stride
        return (
            index.is_mask
            and is_first
            and keeps_the_rest
            and self.strides == dense_strides(self.extents)
        )

    def _add_mask(self, mask: "NDArray", extents: tuple[int, ...], stride: int) -> None:
        if mask.shape != extents:
            raise MXIndexError(f"index: a mask of shape {mask.shape} does not fit axes {extents}")
        # A recorded call keeps its key, so it gets one that the caller cannot overwrite.
        if mask.size <= _SMALL_MASK or _runtime.is_recording():
            positions = OPS["_nonzero"](mask)
            self.indices.append(_IndexArray(positions, mask.size, stride, positions.shape))
        else:
            count = int(OPS["_count_nonzero"](mask))
            self.indices.append(_IndexArray(mask, mask.size, stride, (count,), is_mask=True))

    def _add_axis(self, entry: Any, axis: int, extent: int, stride: int) -> None:
        if isinstance(entry, slice):
            with error_prefix("index:"):
                chosen = range(extent)[entry]
            self.offset += chosen.start * stride if chosen else 0
            self.extents.append(len(chosen))
            self.strides.append(chosen.step * stride if len(chosen) > 1 else stride)
        elif isinstance(entry, int):
            if not -extent <= entry < extent:
                raise MXIndexError(
                    f"index: {entry} is out of range for axis {axis} of extent {extent}"
                )
            self.offset += entry % extent * stride
        else:
            ids = OPS["_index"](entry, axis, extent, _runtime.is_recording())
            self.indices.append(_IndexArray(ids, extent, stride, ids.shape))

    def shape(self) -> tuple[int, ...]:
        if not self.indices:
            return tuple(self.extents)
        shapes = [index.shape for index in self.indices]
        try:
            index_shape = shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            raise MXIndexError(
                f"index: arrays of shapes {shapes} cannot be broadcast together"
            ) from None
        return (*self.extents[: self.position], *index_shape, *self.extents[self.position :])

    def is_whole(self) -> bool:
        """Whether the box is the whole array, in order."""
        return tuple(self.extents) == self.array.shape and self.is_view()

    def is_view(self) -> bool:
        """Whether the selection is a contiguous box."""
        return not self.indices and is_contiguous(self.extents, self.strides)

    def take_axis(self) -> int | None:
        """The axis, if the key is one index array that picks along it and keeps all else."""
        shape, position = self.array.shape, self.position
        if len(self.indices) != 1 or self.offset or len(self.extents) != len(shape) - 1:
            return None
        if self.indices[0].is_mask:
            return None
        strides = dense_strides(shape)
        indexes_that_axis = strides.pop(position) == self.indices[0].stride
        keeps_the_rest = self.extents == [*shape[:position], *shape[position + 1 :]]
        return (
            position if indexes_that_axis and keeps_the_rest and self.strides == strides else None
        )

    def as_rows(self) -> "_Rows":
        """The selection as the widest rows possible of the array, seen as a matrix."""
        box = list(zip(self.extents, self.strides, strict=True))
        run = 1
        while len(box) > self.position and (box[-1][0] == 1 or box[-1][1] == run):
            run *= box.pop()[0]
        steps = [stride for n, stride in box if n > 1] + [index.stride for index in self.indices]
        width = math.gcd(run, self.offset, self.array.size, *steps)
        index_shape = np.broadcast_shapes(*(index.shape for index in self.indices))
        before, after = box[: self.position], [*box[self.position :], (run // width, width)]
        axes = [*(n for n, _ in before), *index_shape, *(n for n, _ in after)]
        rows = _Rows(axes, width, self.offset // width)
        for index in self.indices:
            rows.add(index, len(before) + len(index_shape))
        for axis, (n, stride) in [*enumerate(before), *enumerate(after, len(axes) - len(after))]:
            if n > 1:
                ids = OPS["_arange"](0, n, 1, 1, self.array.context, "int64")
                rows.add(_IndexArray(ids, n, stride, (n,)), axis + 1)
        return rows


class _Rows:
    """The arguments of `_getitem_rows` and `_setitem_rows`. Axes of extent 1 are left out."""

    def __init__(self, axes: list[int], width: int, offset: int) -> None:
        self.axes, self.width = axes, width
        self.keys: list[NDArray] = []
        shape = self.squeezed([*axes, width])
        self.params: dict[str, Any] = {
            "shape": shape,
            "offset": offset,
            "extents": [],
            "strides": [],
        }

    def squeezed(self, shape: Sequence[int]) -> list[int]:
        kept = [n for n, whole in zip(shape, self.axes, strict=False) if whole != 1]
        return [*(kept or [1]), shape[-1]]

    def add(self, index: _IndexArray, end: int) -> None:
        """The key's last axis is the one before `end`."""
        shape = [1] * (end - len(index.shape)) + [*index.shape] + [1] * (len(self.axes) - end + 1)
        key = index.key if index.key.stype == "default" else index.key.tostype("default")
        self.keys.append(key if index.is_mask else _reshaped(key, self.squeezed(shape)))
        self.params["extents"].append(index.extent)
        self.params["strides"].append(index.stride // self.width)
        self.params["masked"] = index.is_mask

    def broadcastable(self, values: "NDArray", shape: tuple[int, ...]) -> "NDArray":
        """Values of the rank of the selection's `shape`, in a shape that broadcasts to the rows."""
        lead = len(self.axes) - 1
        own, run = values.shape[:lead], [self.axes[-1], self.width]
        if values.size == math.prod(own):
            run = [1, 1]
        elif values.shape[lead:] != shape[lead:]:
            values = values.broadcast_to(own + shape[lead:])
        return _reshaped(values, self.squeezed([*own, *run]))


def getitem(array: "NDArray", key: Any) -> "NDArray":
    selection = _Selection(array, key)
    shape = selection.shape()
    if not selection.indices:
        is_element = not shape and array.ndim > 0
        box = ((1,), (1,)) if is_element and not is_np_shape() else (shape, selection.strides)
        result = OPS["_getitem"](array, selection.offset, *box)
        if not selection.is_view():
            return mark_copy(result)
        result = OPS["_element"](result, 0, box[0], True) if is_element else result
        result._copied_at = array._copied_at
        return result
    if 0 in shape:
        result = OPS["_getitem"](array, 0, shape, [0] * len(shape))
    elif (axis := selection.take_axis()) is not None:
        result = OPS["take"](array, selection.indices[0].key, axis, "wrap")
    else:
        rows = selection.as_rows()
        result = _reshaped(OPS["_getitem_rows"](array, *rows.keys, **rows.params), shape)
    result = result if shape or not array.ndim or is_np_shape() else result.reshape(1)
    return mark_copy(result)


def _as_values(value: Any, array: "NDArray") -> "NDArray":
    if _arguments.is_number(value):
        return OPS["_full"](value, (), array.context, array.dtype)
    if isinstance(value, Handle):
        values: NDArray = value.as_in_context(array.context)  # type: ignore[attr-defined]
        _casting.check_castable(values, array.dtype, "setitem", exact=True)
        return values.astype(array.dtype, copy=False)
    if not isinstance(value, (list, tuple, range, np.ndarray, complex, np.complexfloating)):
        raise MXTypeError(f"setitem: cannot assign a {type(value).__name__} to an array")
    values = _conversion.from_values(value, array.context, array.dtype, "setitem")
    if "int" in array.dtype.__name__ and not isinstance(value, range):
        _casting.check_integral(np.asarray(value), array.dtype, "setitem")
    return values


def _is_zeros_and_ones(value: Any) -> bool:
    """Whether assigning the value to a mask leaves that a mask."""
    if isinstance(value, Handle):
        values: Any = value
        return value._is_mask or not int(OPS["_count_nonzero"](values * (values != 1)))
    return bool(np.isin(value, (0, 1)).all())


def setitem(array: "NDArray", key: Any, value: Any) -> None:
    array._refuse_if_temporary("setitem")
    version = array._version if array._is_mask else None
    _assign(array, _Selection(array, key), value)
    if version is not None and _is_zeros_and_ones(value):
        array._mark_as_mask(version)


def _assign(array: "NDArray", selection: _Selection, value: Any) -> None:
    shape = selection.shape()
    if selection.is_view():
        # Autograd follows a write to a view, and so lets an array be filled part by part.
        if not selection.is_whole():
            array = OPS["_getitem"](array, selection.offset, shape, selection.strides)
        if _arguments.is_number(value):
            OPS["_full"](value, out=array)
        elif isinstance(value, Handle) and value.shape == shape:
            value.copyto(array)  # type: ignore[attr-defined]
        else:
            OPS["_setitem"](array, _as_values(value, array), 0, shape, dense_strides(shape))
        return
    values = _as_values(value, array)
    if not selection.indices:
        OPS["_setitem"](array, values, selection.offset, shape, selection.strides)
        return
    broadcastable = values.shape[max(0, values.ndim - len(shape)) :]
    if math.prod(broadcastable) != values.size or any(
        n not in (1, extent) for n, extent in zip(broadcastable[::-1], shape[::-1], strict=False)
    ):
        raise MXValueError(f"setitem: shape {values.shape} cannot be broadcast to {shape}")
    if 0 in shape:
        return
    rows = selection.as_rows()
    values = rows.broadcastable(
        _reshaped(values, (1,) * (len(shape) - len(broadcastable)) + broadcastable), shape
    )
    OPS["_setitem_rows"](array, values, *rows.keys, **rows.params)
