"""`array[key]`, read and assigned. A key comes down to a strided box, and perhaps index arrays."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from widend import _arguments
from widend._errors import BadIndex, BadType, BadValue, blame
from widend._handle import Handle
from widend._np_shape import is_np_shape
from widend._registry import OPS
from widend.nd import _host

if TYPE_CHECKING:
    from widend.nd import NDArray


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _reshaped(array: "NDArray", shape: Sequence[int]) -> "NDArray":
    return OPS["_reshape"](array, shape, literal=True)


def _entry(item: Any, array: "NDArray") -> Any:
    """One entry of a key, as None, Ellipsis, a slice, an int or an NDArray."""
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, Handle):
        return item.detach().as_in_context(array.context)  # type: ignore[attr-defined]
    if isinstance(item, (list, tuple, range, np.ndarray, bool, np.bool_)):
        with blame("index:"):
            values = np.asarray(item)
        if values.dtype == np.uint64 and values.size and values.max() >= 2**63:
            raise BadIndex(f"index: {values.max()} is beyond any axis")
        dtype = {"b": "bool", "f": "float64"}.get(values.dtype.kind, "int64")
        exact = values.dtype.name if values.dtype.name in ("float32", "float16") else dtype
        if values.dtype.kind in "biuf":
            return _host.from_values(values, array.context, exact)
    try:
        return operator.index(item)
    except TypeError:
        raise BadIndex(
            "index: an entry must be an integer, a slice, None, Ellipsis or an array of 64-bit "
            f"numbers, not {type(item).__name__}"
        ) from None


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Handle) and entry.dtype is np.bool_  # type: ignore[attr-defined]


class _Selection:
    """What a key selects. Index arrays broadcast together, and stand before box axis `place`."""

    def __init__(self, array: "NDArray", key: Any) -> None:
        self.array = array
        self.offset = 0
        self.extents: list[int] = []
        self.strides: list[int] = []
        self.picks: list[tuple[NDArray, int]] = []  # Positions, and the stride that they count in.
        self.place = 0
        self._read_key([_entry(item, array) for item in (key if isinstance(key, tuple) else [key])])

    def _read_key(self, entries: list[Any]) -> None:
        shape = self.array.shape
        strides = dense_strides(shape)
        widths = [e.ndim if _is_mask(e) else int(e is not None and e is not ...) for e in entries]
        spare = len(shape) - sum(widths)
        if spare < 0:
            raise BadIndex(f"index: {sum(widths)} axes are indexed, but the shape is {shape}")
        ellipses = sum(entry is ... for entry in entries)
        if ellipses > 1:
            raise BadIndex("index: a key may hold only one Ellipsis")
        if not ellipses:
            entries, widths = [*entries, ...], [*widths, 0]

        # As in NumPy, index arrays that a slice separates go first; integers count as arrays.
        advanced = [i for i, entry in enumerate(entries) if isinstance(entry, (int, Handle))]
        adjacent = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
        axis = 0
        for i, (entry, width) in enumerate(zip(entries, widths, strict=True)):
            if adjacent and i == advanced[0]:
                self.place = len(self.extents)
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

    def _add_mask(self, mask: "NDArray", extents: tuple[int, ...], stride: int) -> None:
        if mask.shape != extents:
            raise BadIndex(f"index: a mask of shape {mask.shape} does not fit axes {extents}")
        self.picks.append((OPS["_nonzero"](mask), stride))

    def _add_axis(self, entry: Any, axis: int, extent: int, stride: int) -> None:
        if isinstance(entry, slice):
            with blame("index:"):
                chosen = range(extent)[entry]
            self.offset += chosen.start * stride if chosen else 0
            self.extents.append(len(chosen))
            self.strides.append(chosen.step * stride if len(chosen) > 1 else stride)
        elif isinstance(entry, int):
            if not -extent <= entry < extent:
                raise BadIndex(f"index: {entry} is out of range for axis {axis} of extent {extent}")
            self.offset += entry % extent * stride
        else:
            self.picks.append((OPS["_index"](entry, axis, extent), stride))

    def shape(self) -> tuple[int, ...]:
        if not self.picks:
            return tuple(self.extents)
        shapes = [positions.shape for positions, _ in self.picks]
        try:
            picked = np.broadcast_shapes(*shapes)
        except ValueError:
            raise BadIndex(
                f"index: arrays of shapes {shapes} cannot be broadcast together"
            ) from None
        return (*self.extents[: self.place], *picked, *self.extents[self.place :])

    def is_whole(self) -> bool:
        """Whether the box is the whole array, in order."""
        return tuple(self.extents) == self.array.shape and self.is_contiguous()

    def is_contiguous(self) -> bool:
        return not self.picks and self.strides == dense_strides(self.extents)

    def plain_axis(self) -> int | None:
        """The axis, if the key is one index array that picks along it and keeps all else."""
        shape, place = self.array.shape, self.place
        if len(self.picks) != 1 or self.offset or len(self.extents) != len(shape) - 1:
            return None
        strides = dense_strides(shape)
        picks_that_axis = strides.pop(place) == self.picks[0][1]
        keeps_the_rest = self.extents == [*shape[:place], *shape[place + 1 :]]
        return place if picks_that_axis and keeps_the_rest and self.strides == strides else None

    def as_rows(self) -> tuple["NDArray", "NDArray"]:
        """The array as a matrix with the widest rows possible, and the selected rows in order."""
        box = [(n, stride) for n, stride in zip(self.extents, self.strides, strict=True)]
        run = 1
        while len(box) > self.place and (box[-1][0] == 1 or box[-1][1] == run):
            run *= box.pop()[0]
        steps = [stride for n, stride in box if n > 1] + [stride for _, stride in self.picks]
        width = math.gcd(run, self.offset, self.array.size, *steps)

        def counted(count: int, step: int, first: int = 0) -> "NDArray":
            step = step or 1
            return OPS["_arange"](first, first + count * step, step, 1, self.array.context, "int64")

        # Each term that is left out here saves a copy of all the rows' numbers.
        scaled = [p if stride == width else p * (stride // width) for p, stride in self.picks]
        terms = [counted(n, stride // width) for n, stride in box]
        terms.insert(self.place, functools.reduce(operator.add, scaled))
        if run > width or self.offset:
            terms.append(counted(run // width, 1, self.offset // width))
        rows = terms.pop()
        for term in reversed(terms):
            rows = term.reshape(-1, 1) + rows.reshape(1, -1)
        return self.array.reshape(-1, width), rows


def get(array: "NDArray", key: Any) -> "NDArray":
    selection = _Selection(array, key)
    shape = selection.shape()
    if not selection.picks:
        result = OPS["_getitem"](array, selection.offset, shape, selection.strides)
    elif 0 in shape:
        result = OPS["_getitem"](array, 0, shape, [0] * len(shape))
    elif (axis := selection.plain_axis()) is not None:
        result = OPS["take"](array, selection.picks[0][0], axis)
    else:
        result = _reshaped(OPS["take"](*selection.as_rows()), shape)
    return result if shape or not array.ndim or is_np_shape() else result.reshape(1)


def _as_values(value: Any, array: "NDArray") -> "NDArray":
    if _arguments.is_number(value):
        return OPS["_full"](value, (), array.context, array.dtype)
    if isinstance(value, Handle):
        values: NDArray = value.as_in_context(array.context)  # type: ignore[attr-defined]
        return values.astype(array.dtype, copy=False)
    if not isinstance(value, (list, tuple, range, np.ndarray, complex, np.complexfloating)):
        raise BadType(f"setitem: cannot assign a {type(value).__name__} to an array")
    return _host.from_values(value, array.context, array.dtype)


def put(array: "NDArray", key: Any, value: Any) -> None:
    selection = _Selection(array, key)
    shape = selection.shape()
    if _arguments.is_number(value) and selection.is_contiguous():
        OPS["_full"](value, out=OPS["_getitem"](array, selection.offset, shape, selection.strides))
        return
    if isinstance(value, Handle) and value.shape == shape and selection.is_whole():
        value.copyto(array)  # type: ignore[attr-defined]
        return
    values = _as_values(value, array)
    if not selection.picks:
        OPS["_setitem"](array, values, selection.offset, shape, selection.strides)
        return
    fitted = values.shape[max(0, values.ndim - len(shape)) :]
    if math.prod(fitted) != values.size or any(
        n not in (1, extent) for n, extent in zip(fitted[::-1], shape[::-1], strict=False)
    ):
        raise BadValue(f"setitem: shape {values.shape} cannot be broadcast to {shape}")
    if 0 in shape:
        return
    if values.size != math.prod(shape):
        values = _reshaped(values, fitted).broadcast_to(shape)
    matrix, rows = selection.as_rows()
    OPS["_setitem_rows"](array, rows, _reshaped(values, (rows.size, matrix.shape[1])))
