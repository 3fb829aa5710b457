"""Which rule each operator follows on sharded arrays. One that is not named here gathers them."""

import dataclasses
import math
from collections.abc import Callable

from widend import _arguments, nd
from widend._errors import MXTypeError
from widend._native._operator import Operator
from widend._registry import OPS
from widend.context import cpu
from widend.dist import _in_place, _lookup, _reductions, _rules, _views
from widend.dist._array import ShardedArray
from widend.dist._calls import (
    Call,
    as_replicated,
    assignment_for,
    blocks_for,
    result_dtypes,
    run_by_rule,
    run_gathered,
)
from widend.dist._einsum_rule import EinsumRule
from widend.dist._in_place import elementwise, same_shape_rule
from widend.dist._partial_sums import is_half, is_partial, upcast
from widend.dist._redistribute import effective_mapping
from widend.dist._rules import axes_in, subscripts_for
from widend.dist._spec import Spec
from widend.nd import NDArray

Handler = Callable[[Call], list[ShardedArray]]
HANDLERS: dict[Operator, Handler] = {}


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update({OPS[name]: handler for text in names for name in text.split()})
        return handler

    return register


def _handles_by_rule(*names: str) -> Callable[[Callable[[Call], EinsumRule | None]], None]:
    """Registers a function that gives a call's EinsumRule, or None if it must be gathered."""

    def register(rule: Callable[[Call], EinsumRule | None]) -> None:
        _handles(*names)(
            lambda call: run_by_rule(call, own) if (own := rule(call)) else run_gathered(call)
        )

    return register


def _axis(call: Call, name: str = "axis") -> int | None:
    axis = call.param(name, _arguments.integer)
    return None if axis is None else axes_in(call.shapes[0], axis)[0]


_SAMPLERS = [
    "uniform",
    "normal",
    "exponential",
    "gamma",
    "poisson",
    "negative_binomial",
    "generalized_negative_binomial",
]
_UPDATES = """
    sgd_update sgd_mom_update nag_mom_update signsgd_update signum_update adam_update ftml_update
    ftrl_update rmsprop_update rmspropalex_update sparse.adagrad_update _adamax_update
    _adadelta_update mp_sgd_update mp_sgd_mom_update mp_nag_mom_update lamb_update_phase1
    contrib.group_adagrad_update
"""

_handles(_rules.ELEMENTWISE, "_copyto")(lambda call: elementwise(call, same_shape_rule(call)))
_handles("Embedding contrib.SparseEmbedding")(_lookup.embedding)
_handles("take")(_lookup.take)
_handles("sum nansum")(_reductions.sum_)
_handles("mean")(_reductions.mean)
_handles("max min")(_reductions.min_max)
_handles("norm")(_reductions.norm)
_handles("prod nanprod")(_reductions.product)
_handles(_UPDATES)(_in_place.update)
_handles("_zeros _full")(_in_place.constant)
_handles("random_randint", *(f"random_{name}" for name in _SAMPLERS))(_in_place.sampler)
_handles(*(f"random.{name}_like" for name in _SAMPLERS))(_in_place.sampler_like)
_handles("Dropout")(_in_place.dropout)


@_handles("_snapshot _sparse_part")
def _refuse(call: Call) -> list[ShardedArray]:
    raise MXTypeError("this call does not take a sharded array; pass its `local` or `gather()`")


@_handles(_rules.BROADCASTING, "_floor_divide")
def _broadcasting(call: Call) -> list[ShardedArray]:
    """Between arrays of one shape, even an axis of extent 1 stays split."""
    lhs, rhs = call.shapes
    return elementwise(call, same_shape_rule(call) if lhs == rhs else _rules.elementwise(lhs, rhs))


@_handles_by_rule("where")
def _where(call: Call) -> EinsumRule:
    """A condition with one axis may pick whole rows."""
    subscripts = subscripts_for(call.shapes[1])
    return EinsumRule(
        [subscripts[:1] if len(call.shapes[0]) == 1 else subscripts, subscripts, subscripts],
        [subscripts],
    )


@_handles_by_rule("LeakyReLU")
def _leaky_relu(call: Call) -> EinsumRule | None:
    return (
        None
        if call.param("act_type") in ("prelu", "rrelu") or len(call.arrays) > 1
        else same_shape_rule(call)
    )


@_handles("cast_storage")
def _cast_storage(call: Call) -> list[ShardedArray]:
    if call.param("stype") == "csr":
        raise TypeError("a sharded array cannot be csr; gather() it first")
    # Whether a row is stored depends on all of its columns.
    rule = same_shape_rule(call)
    unsplit = rule.inputs[0][1:] * (call.param("stype") != "default" == call.arrays[0].stype)
    return run_by_rule(call, dataclasses.replace(rule, unsplit=unsplit))


# ---- Products ----


@_handles_by_rule("dot")
def _dot(call: Call) -> EinsumRule | None:
    """It contracts the last axis of `lhs` with the first of `rhs`: matmul only for matrices."""
    (lhs, rhs), flips = call.shapes, [call.flag(f"transpose_{side}") for side in "ab"]
    if not (lhs and rhs) or any(array.stype != "default" for array in call.arrays):
        return None
    if len(lhs) == len(rhs) == 2:
        return _rules.matmul(lhs, rhs, *flips)
    free = subscripts_for(lhs[1:] + rhs[1:])
    left, right = free[: len(lhs) - 1], free[len(lhs) - 1 :]
    return EinsumRule(
        [f"k{left}" if flips[0] else f"{left}k", f"{right}k" if flips[1] else f"k{right}"], [free]
    )


@_handles_by_rule("batch_dot linalg.gemm2")
def _batch_dot(call: Call) -> EinsumRule | None:
    lhs, rhs = call.shapes
    moved = call.has("axis") and _axis(call) != len(lhs) - 2
    if moved or min(len(lhs), len(rhs)) < 2 or lhs[:-2] != rhs[:-2]:
        return None
    return _rules.matmul(lhs, rhs, call.flag("transpose_a"), call.flag("transpose_b"))


@_handles("FullyConnected")
def _fully_connected(call: Call) -> list[ShardedArray]:
    data, weight, *bias = call.arrays
    units = call.param("num_hidden", _arguments.integer)
    if (
        data.ndim < 2
        or weight.shape[:1] != (units,)
        or bool(bias) == call.flag("no_bias")
        or data.stype != "default"
    ):
        return run_gathered(call)
    if bias and bias[0].shape != (units,):
        return run_gathered(call)
    batch = subscripts_for(data.shape[:-1])
    operands = [f"{batch}k", "nk"]
    if call.flag("flatten") and data.ndim > 2:
        batch, operands = "a", ["a" + "_" * (data.ndim - 1), "n_"]

    def product(x: NDArray, w: NDArray, b: NDArray | None = None) -> NDArray:
        if 0 in w.shape:  # The operator wants at least one unit.
            x = x if "k" in operands[0] else x.flatten()
            return (
                OPS["dot"](x, w, transpose_b=True)
                if b is None
                else OPS["dot"](x, w, transpose_b=True) + b
            )
        return call.op(x, w, b, num_hidden=len(w), no_bias=b is None, flatten=call.flag("flatten"))

    plain, rule = call.on(call.op, [data, weight]), EinsumRule(operands, [f"{batch}n"])
    if not bias or "k" not in assignment_for(plain, rule):
        return run_by_rule(
            call,
            dataclasses.replace(rule, inputs=operands + ["n"] * len(bias), unsplit="k" * len(bias)),
            product,
        )
    if any(map(is_half, call.arrays)):  # The sum is rounded once, with its bias.
        (dtype,) = result_dtypes(call, product)
        wide = [ShardedArray._of(upcast(x._local), x.mesh, x.spec) for x in call.arrays]
        (result,) = _fully_connected(call.on(call.op, wide, **call.params))
        return [ShardedArray._of(result._local.astype(dtype), call.mesh, result.spec)]
    # The bias must be added once, and not to each rank's partial sum.
    adding = call.on(OPS["broadcast_add"], [*run_by_rule(plain, rule, product), bias[0]])
    return run_by_rule(adding, _rules.elementwise(*adding.shapes))


# ---- Work along axes that are made whole ----


@_handles_by_rule("softmax log_softmax softmin")
def _softmax(call: Call) -> EinsumRule | None:
    return _rules.softmax(call.shapes[0], call.param("axis")) if len(call.arrays) == 1 else None


@_handles_by_rule("LayerNorm")
def _layer_norm(call: Call) -> EinsumRule:
    """It normalises one axis, which need not be the last, and keeps it in the statistics."""
    rule = _rules.softmax(call.shapes[0], call.param("axis"))
    return dataclasses.replace(
        rule, inputs=[*rule.inputs, *("_" * len(s) for s in call.shapes[1:])]
    )


@_handles_by_rule("cumsum sort argsort topk slice_axis repeat")
def _along_axis(call: Call) -> EinsumRule | None:
    axis = _axis(call)
    return None if axis is None else _rules.softmax(call.shapes[0], axis)


@_handles_by_rule("argmax argmin pick split")
def _dropping_axis(call: Call) -> EinsumRule | None:
    axis, subscripts = _axis(call), subscripts_for(call.shapes[0])
    if axis is None:
        return None
    rest = subscripts.replace(subscripts[axis], "")
    keeps = not call.flag("squeeze_axis") if call.has("squeeze_axis") else call.flag("keepdims")
    if call.name == "pick" and call.shapes[1] != call.shapes[0][:axis] + call.shapes[0][axis + 1 :]:
        return None
    return EinsumRule(
        [subscripts, *[rest] * (len(call.arrays) - 1)],
        [subscripts if keeps else rest],
        subscripts[axis],
    )


@_handles_by_rule("concat")
def _concat(call: Call) -> EinsumRule:
    subscripts = subscripts_for(call.shapes[0])
    subscripts = subscripts.replace(subscripts[_axis(call, "dim") or 0], "_")
    return EinsumRule([subscripts] * len(call.arrays), [subscripts])


# ---- Shapes and axes ----


@_handles_by_rule("stack")
def _stack(call: Call) -> EinsumRule:
    subscripts = subscripts_for(call.shapes[0])
    (axis,) = axes_in((*call.shapes[0], 1), call.param("axis", _arguments.integer))
    return EinsumRule([subscripts] * len(call.arrays), [f"{subscripts[:axis]}_{subscripts[axis:]}"])


@_handles_by_rule("transpose")
def _transpose(call: Call) -> EinsumRule:
    shape = call.shapes[0]
    return _rules.transpose(
        shape, call.param("axes", _arguments.integers) or range(len(shape))[::-1]
    )


@_handles_by_rule("swapaxes")
def _swapaxes(call: Call) -> EinsumRule:
    order, a, b = (
        list(range(len(call.shapes[0]))),
        _axis(call, "dim1") or 0,
        _axis(call, "dim2") or 0,
    )
    order[a], order[b] = b, a
    return _rules.transpose(call.shapes[0], order)


_VIEWS = {
    "reshape": "_reshape",
    **{name: f"_{name}_view" for name in ("flatten", "expand_dims", "squeeze")},
}


@_handles(*_VIEWS, *_VIEWS.values())
def _reshape(call: Call) -> list[ShardedArray]:
    """An axis stays split if the result has it too, with as many elements before it."""
    (array,) = call.arrays
    if call.params.keys() & {"target_shape", "keep_highest"}:
        return run_gathered(call)
    viewing = next(OPS[view] for name, view in _VIEWS.items() if call.op in (OPS[name], OPS[view]))
    shape = viewing(nd.zeros(array.shape, cpu(), "uint8"), **call.params).shape
    axes_by_offset = {(math.prod(shape[:axis]), extent): axis for axis, extent in enumerate(shape)}
    before, after = [-1] * array.ndim, [-1] * len(shape)
    for axis, dim in enumerate(array.dims_mapping):
        target = axes_by_offset.get((math.prod(array.shape[:axis]), array.shape[axis]))
        if target is not None and after[target] < 0 and array.size:
            before[axis] = after[target] = dim
    mesh, spec = call.mesh, Spec(shape, after)
    stays = effective_mapping(mesh, before) == effective_mapping(mesh, array.dims_mapping)
    stays = stays and not is_partial(mesh, array.spec)
    (block,) = [array._local] if stays else blocks_for(call, [Spec(array.shape, before)])
    shares = call.op is viewing and stays and array._view is None
    block = block.tostype("default") if call.op is not viewing or (stays and not shares) else block
    result = ShardedArray._of(
        OPS["_reshape"](block, mesh._block_shape(spec), literal=True), mesh, spec
    )
    return [_views.make_view(result, array) if call.op is viewing and not shares else result]


@_handles("shape_array size_array")
def _shape_array(call: Call) -> list[ShardedArray]:
    result = call.run_locally(nd.zeros(call.shapes[0], cpu(), "uint8"))
    return [as_replicated(call.mesh, result.copyto(call.arrays[0].context))]
