"""Reductions of sharded arrays. Only reduced blocks travel."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from widend import _arguments, autograd
from widend._native import _runtime, _sharding
from widend._np_shape import is_np_shape
from widend._registry import OPS
from widend.dist import _collectives, _rules
from widend.dist._array import ShardedArray
from widend.dist._calls import Call, result_dtypes, run_by_rule, run_gathered
from widend.dist._einsum_rule import EinsumRule
from widend.dist._partial_sums import downcast
from widend.dist._spec import Spec, without_partial
from widend.dist._transport import view
from widend.nd import NDArray


def _axes(call: Call) -> list[int]:
    shape = call.shapes[0]
    named = _rules.axes_in(shape, call.param("axis", _arguments.integers) or [])
    if len(set(named)) < len(named):
        raise ValueError(f"`axis` names an axis twice: {named}")
    if named and call.name != "norm" and call.flag("exclude"):
        return [axis for axis in range(len(shape)) if axis not in named]
    return named or list(range(len(shape)))


def _rule_for(call: Call, axes: list[int], kind: str) -> EinsumRule:
    if not axes:
        return EinsumRule(
            [_rules.subscripts_for(call.shapes[0])], [_rules.subscripts_for(call.shapes[0])]
        )
    return _rules.reduction(kind, call.shapes[0], axes, call.flag("keepdims"))


def _reduced_size(shape: tuple[int, ...], axes: list[int]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _kept(shape: tuple[int, ...], axes: list[int]) -> list[int]:
    return [1 if axis in axes else extent for axis, extent in enumerate(shape)]


def _spans_ranks(call: Call, axes: list[int]) -> bool:
    dims = (call.arrays[0].dims_mapping[axis] for axis in axes)
    return any(dim >= 0 and call.mesh.shape[dim] > 1 for dim in dims)


def _is_integral(array: NDArray) -> bool:
    return np.dtype(array.dtype).kind in "iub"


def _wide_dtype(array: NDArray) -> str:
    return "complex128" if np.dtype(array.dtype).kind == "c" else "float64"


def _wide_sums(call: Call, axes: list[int]) -> ShardedArray:
    """Each rank's partial sum in float64 or complex128, with no wide copy of its floats."""

    def local(block: NDArray) -> NDArray:
        if call.name == "nansum" or _is_integral(block) or not block.size:
            op = call.op if call.name == "nansum" else OPS["sum"]
            return op(block.astype(_wide_dtype(block), copy=False), **call.params)
        shape, dtype, kept = block.shape, block.dtype, _kept(block.shape, axes)
        rest = [extent for axis, extent in enumerate(shape) if axis not in axes]
        sums = _sharding.wide_sum(block, kept)

        def gradient(dys: list[NDArray]) -> list[NDArray | None]:
            return [dys[0].astype(dtype).broadcast_to(shape)]

        if _runtime.is_recording():
            _runtime.record_function([block], [sums], gradient)
        return sums if call.flag("keepdims") else view(sums, rest or ([] if is_np_shape() else [1]))

    return run_by_rule(call, _rule_for(call, axes, "sum"), local)[0]


def sum_(call: Call) -> list[ShardedArray]:
    (array,), axes = call.arrays, _axes(call)
    is_wide = _is_integral(array) or np.dtype(array.dtype).name == _wide_dtype(array)
    if is_wide or not _spans_ranks(call, axes):
        return run_by_rule(call, _rule_for(call, axes, "sum"))
    (dtype,) = result_dtypes(call)
    return [downcast(_wide_sums(call, axes), dtype)]


def mean(call: Call) -> list[ShardedArray]:
    (array,), axes = call.arrays, _axes(call)
    count = _reduced_size(array.shape, axes)
    if count == 0:
        return run_gathered(call)
    if not _spans_ranks(call, axes):
        return run_by_rule(call, _rule_for(call, axes, "sum"))
    (dtype,), sums = result_dtypes(call), _wide_sums(call, axes)
    # Unless the partial sums are kept as they are, the whole sum is divided and rounded once.
    own = sums if sums.dtype == array.dtype else sums._redistribute(without_partial(sums.spec))
    means = (own._local / count).astype(dtype, copy=False)
    return [ShardedArray._of(means, call.mesh, own.spec)._redistribute(sums.spec)]


def min_max(call: Call) -> list[ShardedArray]:
    (array,), axes = call.arrays, _axes(call)
    if _reduced_size(array.shape, axes) == 0:
        return run_gathered(call)
    kind = np.dtype(array.dtype).kind
    info = np.iinfo(array.dtype) if kind in "iu" else None
    limits = (info.min, info.max) if info else (0, 1) if kind == "b" else (-math.inf, math.inf)

    def local(block: NDArray) -> NDArray:
        if _reduced_size(block.shape, axes):
            result: NDArray = call.run_locally(block)
            return result
        zeros = OPS["sum"](block.astype("int64" if kind in "iub" else "float64"), **call.params)
        return (zeros + limits[call.name == "min"]).astype(*result_dtypes(call))

    rule = _rule_for(call, axes, call.name)
    if not (_runtime.is_recording() and _spans_ranks(call, axes)) or kind in "iubc":
        return run_by_rule(call, rule, local)
    # Ties share the gradient whichever ranks they are on, so the extremes are needed now.
    mesh, array = call.mesh, array._redistribute(without_partial(array.spec))
    kept = _kept(array._local.shape, axes)
    with _collectives.recording(False):
        (partials,) = run_by_rule(call.on(call.op, [array], **call.params), rule, local)
        whole = partials._redistribute(without_partial(partials.spec))
        ties = _collectives.ties_with(array._local, view(whole._local, kept))
    spec = partials.spec

    def gradient(dy: NDArray) -> NDArray:
        _collectives.compare_gradients(mesh, dy, without_partial(spec))
        return _collectives.shares_of(mesh, dy, ties, _sharding.wide_sum(ties, kept), spec)

    block = _collectives.with_gradient(mesh, array._local, whole._local, gradient)
    return [ShardedArray._of(block, mesh, whole.spec)]


def _in_two_stages(
    call: Call, first: Callable[[NDArray], NDArray], second: Callable[[NDArray], NDArray]
) -> list[ShardedArray]:
    """Where no partial will do, the ranks' own results are gathered and reduced again.

    `first` keeps the reduced axes.
    """
    mesh, axes = call.mesh, _axes(call)
    array = call.arrays[0]._redistribute(without_partial(call.arrays[0].spec))
    rule = _rule_for(call, axes, "sum")
    rule = dataclasses.replace(rule, unsplit="".join(rule.inputs[0][axis] for axis in axes))
    if all(array.dims_mapping[axis] < 0 for axis in axes):
        return run_by_rule(call.on(call.op, [array], **call.params), rule)
    sizes = [1 if dim < 0 else mesh.shape[dim] for dim in array.dims_mapping]
    shape = [sizes[axis] if axis in axes else extent for axis, extent in enumerate(array.shape)]
    own = ShardedArray._of(first(array._local), mesh, Spec(shape, array.dims_mapping))
    return run_by_rule(call.on(call.op, [own]), rule, second)


def norm(call: Call) -> list[ShardedArray]:
    (dtype,) = result_dtypes(call)

    def first(block: NDArray) -> NDArray:
        norms: Callable[[NDArray], NDArray] = functools.partial(
            call.run_locally, keepdims=True, out_dtype="float64"
        )
        if not autograd.is_recording():
            return norms(block)
        # The norm has no derivative at zero, so a block of zeros counts as ones, times 0.
        is_zero = norms(block.detach()) == 0
        kept: NDArray = 1 - is_zero
        return norms(block + is_zero.astype(block.dtype)) * kept

    return _in_two_stages(call, first, lambda norms: call.run_locally(norms, out_dtype=dtype))


def product(call: Call) -> list[ShardedArray]:
    (dtype,) = result_dtypes(call)
    wide = dtype if _is_integral(call.arrays[0]) else _wide_dtype(call.arrays[0])
    return _in_two_stages(
        call,
        lambda block: call.run_locally(block.astype(wide, copy=False), keepdims=True),
        lambda factors: OPS["prod"](factors, **call.params).astype(dtype),
    )
