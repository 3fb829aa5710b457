"""Calls that write straight into a sharded array's blocks: elementwise ones, updates and fills."""

from collections.abc import Callable
from typing import Any

from widend import _arguments, nd
from widend._native import _sharding
from widend._registry import OPS
from widend.dist import _collectives, _random, _rules
from widend.dist._array import ShardedArray
from widend.dist._calls import (
    Call,
    blocks_for,
    check_out,
    in_layouts,
    run_by_rule,
    run_gathered,
    sums_halves,
    write,
)
from widend.dist._einsum_rule import EinsumRule
from widend.dist._spec import Spec, without_partial
from widend.dist._transport import empty
from widend.nd import NDArray

_CHECK_VALUES = ("div", "divide", "power")


def same_shape_rule(call: Call) -> EinsumRule:
    """The rule of an elementwise call on arrays of one shape."""
    subscripts = _rules.subscripts_for(call.shapes[0])
    return EinsumRule([subscripts] * len(call.arrays), [subscripts])


def _layouts_as(call: Call, rule: EinsumRule, model: ShardedArray) -> tuple[list[Spec], Spec]:
    """The layouts of the inputs and the output, if the output is to be split as `model` is."""
    pairs = zip(rule.outputs[0], model.dims_mapping, strict=False)
    dims = {label: dim for label, dim in pairs if dim >= 0 and label not in f"_{rule.unsplit}"}
    inputs, outputs = rule.layouts([array.spec for array in call.arrays], dims)
    return inputs, outputs[0]


def _is_ready(call: Call, spec: Spec) -> bool:
    return len(call.outs) == 1 and call.outs[0].spec == spec


def elementwise(
    call: Call, rule: EinsumRule, function: Callable[..., Any] | None = None
) -> list[ShardedArray]:
    if call.outs:
        inputs, output = _layouts_as(call, rule, call.outs[0])
        # A zero divisor or a negative exponent would stop only the ranks that hold it.
        may_refuse = "int" in call.outs[0].dtype.__name__ and call.name.endswith(_CHECK_VALUES)
        if _is_ready(call, output) and not (may_refuse or sums_halves(call, inputs, output)):
            blocks, out = blocks_for(call, inputs), call.outs[0]._local
            if out.stype == "default":
                out._prepare_write()
            call.mesh._transport.agree(f"writing the result of {call.name}")
            (function or call.run_locally)(*blocks, out=out)
            return call.outs
    return run_by_rule(call, rule, function)


def update(call: Call) -> list[ShardedArray]:
    """An optimizer's step, in its weight's layout. No rank starts it unless all have the memory."""
    # With only its gradient sharded, each rank updates a weight and a state of its own.
    written = [call.arrays[0], *call.arrays[2:], *call.outs]
    is_own = bool(call.outs) and all(array._origin == "ordinary" for array in written)
    call.check_replicas(*written * is_own)
    rule = same_shape_rule(call)
    if call.name == "group_adagrad_update":  # Its state has one number for each row.
        subscripts = rule.outputs[0]
        rule = EinsumRule(
            [subscripts, subscripts, subscripts[:1] + "_" * (call.arrays[2].ndim - 1)],
            [subscripts],
            subscripts[1:],
        )
    inputs, output = _layouts_as(call, rule, call.arrays[0])
    arrays = in_layouts(call, inputs)
    direct = _is_ready(call, output)
    gradient = arrays[1]._local
    lazy = gradient.stype == "row_sparse" and (
        call.flag("lazy_update") if call.has("lazy_update") else True
    )
    for array in arrays[2:] + call.outs * direct:
        if array.stype == "default" and lazy:
            _sharding.prepare_rows(array._local, OPS["_sparse_part"](gradient.detach(), "indices"))
        elif array.stype == "default":
            array._local._prepare_write()
    call.mesh._transport.agree(f"applying {call.name}")
    block = call.run_locally(
        *(array._local for array in arrays), out=call.outs[0]._local if direct else None
    )
    write(call, list(zip(call.arrays[2:], arrays[2:], strict=True)))
    return call.outs if direct else [ShardedArray._of(block, call.mesh, output)]


def _checked_target(call: Call) -> ShardedArray | None:
    """`out`, if its blocks can be filled as they are."""
    out, shape = call.outs[0], call.param("shape", _arguments.integers)
    check_out(call, out, out.shape if shape is None else shape)
    return out if len(call.outs) == 1 and not out.partial else None


def constant(call: Call) -> list[ShardedArray]:
    out = _checked_target(call)
    if out is None:
        return run_gathered(call)
    if out.stype == "default":
        out._local._prepare_write()
    call.mesh._transport.agree(f"filling by {call.name}")
    call.run_locally(shape=None, out=out._local)
    return call.outs


def sampler(call: Call) -> list[ShardedArray]:
    out = _checked_target(call)
    if out is None or out.stype != "default":
        return run_gathered(call)
    with _collectives.recording(False):
        _random.fill(
            out._local,
            call.mesh,
            out.spec,
            lambda n: call.run_locally(shape=None, out=empty([n], out)),
        )
    return call.outs


def _drawn_like(call: Call, draw: Callable[[NDArray], NDArray]) -> ShardedArray:
    """Random values with the first input's layout. `draw` is given an array of ones."""
    array = call.arrays[0]
    block, spec = empty(array._local.shape, array), without_partial(array.spec)
    with _collectives.recording(False):
        _random.fill(block, call.mesh, spec, lambda n: draw(nd.ones(n, array.context, array.dtype)))
    return ShardedArray._of(block, call.mesh, spec)


def sampler_like(call: Call) -> list[ShardedArray]:
    return [_drawn_like(call, call.run_locally)]


def dropout(call: Call) -> list[ShardedArray]:
    array = call.arrays[0]
    if call.param("axes", _arguments.integers):
        return run_gathered(call)
    if not _random.values_per_block(
        lambda n: call.run_locally(nd.ones(n, array.context, array.dtype))
    ):
        return elementwise(call, same_shape_rule(call))
    product = call.on(OPS["elemwise_mul"], [array, _drawn_like(call, call.run_locally)])
    return run_by_rule(product, same_shape_rule(product))
