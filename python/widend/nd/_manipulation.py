"""Joining, splitting and moving axes, in NumPy's manner."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

from widend import _arguments
from widend._errors import MXTypeError, error_prefix
from widend._native._handle import Handle
from widend._registry import OPS

if TYPE_CHECKING:
    from widend.nd import NDArray


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    """Joins arrays along an existing axis.

    Parameters
    ----------
    arrays
        A list of arrays whose shapes differ only along `axis`.
    axis
        The axis along which they are joined.
    always_copy
        If false, a list of one array gives that array itself.
    """
    if not isinstance(arrays, (list, tuple)):
        raise MXTypeError(f"concatenate: `arrays` must be a list, not {type(arrays).__name__}")
    if len(arrays) == 1 and not always_copy and isinstance(arrays[0], Handle):
        return cast("NDArray", arrays[0])
    return OPS["concat"](*arrays, dim=axis)


def split_v2(
    ary: NDArray,
    indices_or_sections: int | Sequence[int],
    axis: int = 0,
    squeeze_axis: bool = False,
) -> Any:
    """Splits an array along an axis. Returns a list of the parts, or a lone part by itself.

    Parameters
    ----------
    ary
        The array to split.
    indices_or_sections
        The number of equal parts, or the ascending positions before which to cut.
    axis
        The axis to cut.
    squeeze_axis
        Whether to drop that axis from the parts, where it must have length 1.
    """
    if not isinstance(indices_or_sections, (list, tuple)):
        return OPS["split"](ary, indices_or_sections, axis, squeeze_axis)
    parts = [
        OPS["slice_axis"](ary, axis, begin, end)
        for begin, end in pairwise([0, *indices_or_sections, None])
    ]
    if squeeze_axis:
        parts = [part.squeeze(axis, inplace=True) for part in parts]
    return parts[0] if len(parts) == 1 else parts


def _axes(given: int | Sequence[int], rank: int) -> list[int]:
    axes = _arguments.integers(given)
    positions = [axis % rank for axis in axes if -rank <= axis < rank]
    if len(set(positions)) != len(axes):
        raise ValueError(f"is {given}, but must name distinct axes among {rank}")
    return positions


def moveaxis(
    tensor: NDArray, source: int | Sequence[int], destination: int | Sequence[int]
) -> NDArray:
    """Returns a copy with some axes moved. The other axes keep their order.

    Parameters
    ----------
    tensor
        The array.
    source
        The axis or axes to move.
    destination
        The new position of each.
    """
    if not isinstance(tensor, Handle):
        raise MXTypeError(f"moveaxis: `tensor` must be an NDArray, not {type(tensor).__name__}")
    with error_prefix("moveaxis: `source`"):
        moved = _axes(source, tensor.ndim)
    with error_prefix("moveaxis: `destination`"):
        positions = _axes(destination, tensor.ndim)
        if len(positions) != len(moved):
            raise ValueError(f"has {len(positions)} axes, but `source` has {len(moved)}")
    chosen = dict(zip(positions, moved, strict=True))
    rest = (axis for axis in range(tensor.ndim) if axis not in moved)
    order = [chosen[at] if at in chosen else next(rest) for at in range(tensor.ndim)]
    return OPS["transpose"](tensor, order)
