"""Reductions of sharded arrays. Only reduced blocks travel."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from widend import _arguments, autograd, nd
from widend._registry import OPS
from widend.dist import _flow, _rules
from widend.dist._array import ShardedArray
from widend.dist._calls import Call, by_letters, gathered
from widend.dist._letters import Letters
from widend.dist._spec import Spec, complete
from widend.nd import NDArray


def _axes(call: Call) -> list[int]:
    shape = call.shapes[0]
    named = _rules.axes_in(shape, call.setting("axis", _arguments.integers) or [])
    if len(set(named)) < len(named):
        raise ValueError(f"`axis` names an axis twice: {named}")
    if named and call.name != "norm" and call.flag("exclude"):
        return [axis for axis in range(len(shape)) if axis not in named]
    return named or list(range(len(shape)))


def _letters(call: Call, axes: list[int], kind: str) -> Letters:
    if not axes:
        return Letters([_rules.word_for(call.shapes[0])], [_rules.word_for(call.shapes[0])])
    return _rules.reduction(kind, call.shapes[0], axes, call.flag("keepdims"))


def _terms(shape: tuple[int, ...], axes: list[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def total(call: Call) -> list[ShardedArray]:
    return by_letters(call, _letters(call, _axes(call), "sum"))


def mean(call: Call) -> list[ShardedArray]:
    (array,), axes = call.arrays, _axes(call)
    letters, terms = _letters(call, axes, "sum"), _terms(array.shape, axes)
    if terms == 0:
        return gathered(call)

    def weighted(block: NDArray) -> NDArray:
        own = _terms(block.shape, axes)
        if own == 0:
            return OPS["sum"](block, **call.params)
        result: NDArray = call.locally(block)
        wide = "complex128" if np.dtype(block.dtype).kind == "c" else "float64"
        return (result.astype(wide) * (own / terms)).astype(block.dtype)

    whole = np.dtype(array.dtype).kind in "iub"
    if not whole and np.dtype(array.dtype).itemsize > 2:
        return by_letters(call, letters, weighted)
    # An integer or 16-bit mean is rounded once, after the whole sum.
    wide = "int64" if whole else "float64"
    (sums,) = by_letters(call, letters, lambda block: OPS["sum"](block.astype(wide), **call.params))
    sums = sums._in(complete(sums.spec))
    return [ShardedArray._of((sums.local / terms).astype(array.dtype), call.mesh, sums.spec)]


def extreme(call: Call) -> list[ShardedArray]:
    (array,), axes = call.arrays, _axes(call)
    if _terms(array.shape, axes) == 0:
        return gathered(call)
    kind = np.dtype(array.dtype).kind
    info = np.iinfo(array.dtype) if kind in "iu" else None
    limits = (info.min, info.max) if info else (0, 1) if kind == "b" else (-math.inf, math.inf)

    def local(block: NDArray) -> NDArray:
        if _terms(block.shape, axes):
            result: NDArray = call.locally(block)
            return result
        zeros = OPS["sum"](block.astype("int64" if kind in "iub" else "float64"), **call.params)
        return (zeros + limits[call.name == "min"]).astype(block.dtype)

    return by_letters(call, _letters(call, axes, call.name), local)


def _in_two_stages(
    call: Call, first: Callable[[NDArray], NDArray], second: Callable[[NDArray], NDArray]
) -> list[ShardedArray]:
    """Where no partial will do, the ranks' own results are gathered and reduced again.

    `first` keeps the reduced axes.
    """
    mesh, axes = call.mesh, _axes(call)
    array = call.arrays[0]._in(complete(call.arrays[0].spec))
    letters = _letters(call, axes, "sum")
    letters = dataclasses.replace(letters, whole="".join(letters.inputs[0][axis] for axis in axes))
    if all(array.dims_mapping[axis] < 0 for axis in axes):
        return by_letters(call.on(call.op, [array], **call.params), letters)
    sizes = [1 if dim < 0 else mesh.shape[dim] for dim in array.dims_mapping]
    shape = [sizes[axis] if axis in axes else extent for axis, extent in enumerate(array.shape)]
    own = ShardedArray._of(first(array.local), mesh, Spec(shape, array.dims_mapping))
    return by_letters(call.on(call.op, [own]), letters, second)


def norm(call: Call) -> list[ShardedArray]:
    (array,) = call.arrays
    with _flow.recording(False):
        dtype = call.locally(nd.zeros((1,) * array.ndim, array.context, array.dtype)).dtype

    def first(block: NDArray) -> NDArray:
        norms: Callable[[NDArray], NDArray] = functools.partial(
            call.locally, keepdims=True, out_dtype="float64"
        )
        if not autograd.is_recording():
            return norms(block)
        # A block of zeros has no slope, so ones take its place and their norm is left out.
        is_zero = norms(block.detach()) == 0
        kept: NDArray = 1 - is_zero
        return norms(block + is_zero.astype(block.dtype)) * kept

    return _in_two_stages(call, first, lambda norms: call.locally(norms, out_dtype=dtype))


def product(call: Call) -> list[ShardedArray]:
    dtype = call.arrays[0].dtype
    wide = dtype if np.dtype(dtype).kind in "iubc" else "float64"
    return _in_two_stages(
        call,
        lambda block: call.locally(block.astype(wide, copy=False), keepdims=True),
        lambda factors: OPS["prod"](factors, **call.params).astype(dtype),
    )
