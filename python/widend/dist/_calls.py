"""One call of an operator on sharded arrays: run by an EinsumRule, or on gathered copies."""

import ast
import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widend import _arguments, _dtypes, nd
from widend._errors import MXTypeError, MXValueError, warn
from widend._native import _runtime
from widend._native._operator import Operator
from widend.dist import _collectives, _replicas
from widend.dist._array import ShardedArray
from widend.dist._einsum_rule import Assignment, EinsumRule
from widend.dist._mesh import Mesh
from widend.dist._partial_sums import downcast, is_half, is_partial, upcast
from widend.dist._random import shared_stream
from widend.dist._spec import Spec, replicated, split_dims
from widend.nd import NDArray

_LARGE_BYTES = 2**26
_WITHOUT_GRADIENT = ("equal", "greater", "lesser", "logical")


class GatherWarning(UserWarning):
    """An operator is about to give every rank a large array whole."""

    __module__ = "widend.dist"


@functools.cache
def _defaults(op: Operator) -> dict[str, Any]:
    return {
        name: ... if text is None else ast.literal_eval(text) for name, _, text, _ in op._params()
    }


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, (list, tuple)) else [results]


def describe(value: Any) -> str:
    """A parameter or a key as text, which differs between ranks if the value does."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.dtype == object):
        value = value.tolist()
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, slice):
        return f"slice{describe((value.start, value.stop, value.step))}"
    if isinstance(value, ShardedArray):
        return value._summary()
    if isinstance(value, (np.ndarray, NDArray)):
        own = (
            _replicas.checksum(value) if isinstance(value, NDArray) else zlib.crc32(value.tobytes())
        )
        return f"{np.dtype(value.dtype)} of shape {value.shape} with checksum {own:08x}"
    return str(value)


def nbytes(array: NDArray) -> int:
    return array.size * _dtypes.item_size(array._dtype_code)


@dataclasses.dataclass
class Call:
    mesh: Mesh
    op: Operator
    inputs: list[ShardedArray | None]  # None stands for an optional one that is left out.
    params: dict[str, Any]
    outs: list[ShardedArray]

    @property
    def name(self) -> str:
        return self.op.__name__.lstrip("_")

    @property
    def arrays(self) -> list[ShardedArray]:
        return [array for array in self.inputs if array is not None]

    def check_replicas(self, *skipped: ShardedArray) -> None:
        """Raises if an input that counts as replicated is not."""
        names, seen = [name for name, _ in self.op._inputs()], {id(array) for array in skipped}
        for i, array in enumerate(self.inputs):
            if array is not None and id(array) not in seen:
                seen.add(id(array))
                array._check_replicas(f"{self.name}: `{names[min(i, len(names) - 1)]}`")

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape for array in self.arrays]

    def param(self, name: str, parse: Callable[[Any], Any] = lambda value: value) -> Any:
        """A parameter as the operator will read it, or None."""
        value = self.params.get(name, _defaults(self.op)[name])
        if value is None or (isinstance(value, str) and value in ("None", "")):
            nullable = self.op._param_types()[list(_defaults(self.op)).index(name)][1]
            value = None if nullable else _defaults(self.op)[name]
        try:
            if value is ...:
                raise TypeError("must be given")
            return None if value is None else parse(value)
        except (TypeError, ValueError) as error:
            raise type(error)(f"`{name}` {error}") from None

    def __str__(self) -> str:
        """What all ranks must agree on. Each may use its own device."""
        arrays = "; ".join(array._summary() for array in (*self.arrays, *self.outs))
        mode = " in training mode" * _runtime.is_training()
        return f"{self.name}{mode} of {arrays}" + "".join(
            f", {name}={describe(value)}"
            for name, value in sorted(self.params.items())
            if name != "ctx"
        )

    def has(self, name: str) -> bool:
        return name in _defaults(self.op)

    def flag(self, name: str) -> bool:
        return bool(self.param(name, _arguments.flag))

    def run_locally(self, *blocks: NDArray, **changed: Any) -> Any:
        """The operator itself, on a block for each array."""
        rest = iter(blocks)
        inputs = [None if array is None else next(rest) for array in self.inputs]
        return self.op(*inputs, **(self.params | changed))

    def on(self, op: Operator, inputs: Sequence[ShardedArray], **params: Any) -> "Call":
        return Call(self.mesh, op, list(inputs), params, [])


def _warn_of_gathering(call: Call, array: ShardedArray, why: str) -> None:
    if (
        array.stype == "default"
        and nbytes(array) >= _LARGE_BYTES
        and call.mesh.size > 1
        and split_dims(array.spec)
    ):
        warn(
            f"{call.name} {why}, so every rank gathers an array of shape {array.shape} "
            f"({nbytes(array) / 2**20:,.0f} MiB). If that is meant, call gather() first",
            GatherWarning,
        )


def in_layouts(call: Call, specs: Sequence[Spec]) -> list[ShardedArray]:
    """The call's inputs, redistributed to `specs`. An array that is given twice is moved once."""
    moved: dict[tuple[int, Spec], ShardedArray] = {}
    for array, spec in zip(call.arrays, specs, strict=True):
        if (id(array), spec) not in moved:
            if not split_dims(*specs):
                _warn_of_gathering(call, array, "needs its axes whole")
            moved[id(array), spec] = array._redistribute(spec)
    return [moved[id(array), spec] for array, spec in zip(call.arrays, specs, strict=True)]


def blocks_for(call: Call, specs: Sequence[Spec], upcasts: bool = False) -> list[NDArray]:
    """The inputs' blocks in those layouts, ready for a local operator."""
    varying = split_dims(*specs)
    return [
        _collectives.all_reduce_gradient(
            call.mesh,
            upcast(array._local) if upcasts else array._local,
            array.spec,
            varying - split_dims(array.spec),
        )
        for array in in_layouts(call, specs)
    ]


def assignment_for(call: Call, rule: EinsumRule) -> Assignment:
    """The mesh dimension of each label. In a conflict, the larger arrays keep their layouts."""
    arrays = call.arrays
    priority = sorted(range(len(arrays)), key=lambda i: -nbytes(arrays[i]))
    return rule.assign([array.spec for array in arrays], priority)


def from_block(mesh: Mesh, block: NDArray, spec: Spec) -> ShardedArray:
    """A result's block as a ShardedArray. The block gives the extents that are not split."""
    mapping = spec.dims_mapping or (-1,) * block.ndim
    shape = [n if mapping[axis] < 0 else spec.shape[axis] for axis, n in enumerate(block.shape)]
    if tuple(shape) != spec.shape:
        spec = Spec(shape, mapping, spec.partial, spec.reduction)
    return ShardedArray._of(block, mesh, spec)


def as_replicated(mesh: Mesh, block: NDArray) -> ShardedArray:
    """A block that all ranks have computed alike, as a replicated array."""
    return ShardedArray._of(block, mesh, replicated(block.shape))


def result_dtypes(call: Call, function: Callable[..., Any] | None = None) -> list[Any]:
    """The dtypes of the results that the operator gives on ordinary arrays."""
    samples = [nd.zeros((1,) * array.ndim, array.context, array.dtype) for array in call.arrays]
    with _collectives.recording(False):
        return [result.dtype for result in as_list((function or call.run_locally)(*samples))]


def sums_halves(call: Call, inputs: Sequence[Spec], output: Spec) -> bool:
    """Whether ranks would add up 16-bit partial sums, of the result or of an input's gradient."""
    halves = [
        spec
        for array, spec in zip(call.arrays, inputs, strict=True)
        if is_half(array) and not array._is_mask
    ]
    if len(inputs) < 2 or any(part in call.name for part in _WITHOUT_GRADIENT):
        return False
    if is_partial(call.mesh, output):
        return any(map(is_half, call.arrays))
    varying = {dim for dim in split_dims(*inputs) if call.mesh.shape[dim] > 1}
    return _runtime.is_recording() and any(varying - split_dims(spec) for spec in halves)


def run_by_rule(
    call: Call, rule: EinsumRule, function: Callable[..., Any] | None = None
) -> list[ShardedArray]:
    """Redistributes the inputs as `rule` asks, and runs the operator on each rank's blocks.

    Results beyond the rule's outputs are laid out as the last of those.
    """
    inputs, outputs = rule.layouts(
        [array.spec for array in call.arrays], assignment_for(call, rule)
    )
    dtypes = result_dtypes(call, function) if sums_halves(call, inputs, outputs[0]) else []
    blocks = as_list(
        (function or call.run_locally)(*blocks_for(call, inputs, upcasts=bool(dtypes)))
    )
    results = [
        from_block(call.mesh, block, outputs[min(i, len(outputs) - 1)])
        for i, block in enumerate(blocks)
    ]
    return [*map(downcast, results, dtypes)] or results


def check_out(call: Call, out: ShardedArray, shape: Sequence[int]) -> None:
    if out.shape != tuple(shape):
        raise MXValueError(
            f"{call.name}: the result has shape {tuple(shape)}, but `out` has shape {out.shape}"
        )


def write(call: Call, pairs: Sequence[tuple[ShardedArray, ShardedArray]]) -> None:
    """Copies each second array into the first, once every rank knows that it can."""
    pairs = [(target, values) for target, values in pairs if target._local is not values._local]
    if not pairs:
        return
    for target, values in pairs:
        check_out(call, target, values.shape)
        if target.dtype != values.dtype:
            raise MXTypeError(
                f"{call.name}: the result is {values.dtype.__name__}, but `out` is "
                f"{target.dtype.__name__}"
            )
    blocks = [values._redistribute(target.spec)._local for target, values in pairs]
    for target, _ in pairs:
        if target.stype == "default":
            target._local._prepare_write()
    call.mesh._transport.agree(f"writing the results of {call.name}")
    for (target, _), block in zip(pairs, blocks, strict=True):
        block.copyto(target._local)


def run_gathered(call: Call, function: Callable[..., Any] | None = None) -> list[ShardedArray]:
    """The fallback: every rank runs the whole call. What that changes in place is written back."""
    arrays = {id(array): array for array in (*call.arrays, *call.outs)}
    for array in arrays.values():
        _warn_of_gathering(call, array, "has no layout rule")
    wholes = {key: array._redistribute(replicated(array.shape)) for key, array in arrays.items()}
    versions = {key: whole._version for key, whole in wholes.items()}
    outs = [wholes[id(array)]._local for array in call.outs]
    with shared_stream(call.mesh):
        results = (function or call.run_locally)(
            *(wholes[id(array)]._local for array in call.arrays), **({"out": outs} if outs else {})
        )
    written = {id(array) for array in call.outs}
    changed = [
        key for key, whole in wholes.items() if key in written or whole._version != versions[key]
    ]
    write(call, [(arrays[key], wholes[key]) for key in changed])
    return call.outs or [as_replicated(call.mesh, block) for block in as_list(results)]
