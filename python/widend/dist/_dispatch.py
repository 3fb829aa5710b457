"""Running an operator on sharded arrays: checks its arguments, and calls its handler."""

from typing import Any

from widend import _arguments
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._native._operator import Operator
from widend.dist import _in_place, _indexing, _lookup, _views
from widend.dist._array import Dispatcher, ShardedArray, on_mesh
from widend.dist._calls import Call, as_list, run_gathered, write
from widend.dist._in_place import elementwise, same_shape_rule
from widend.dist._mesh import Mesh
from widend.dist._operators import HANDLERS, Handler
from widend.nd import NDArray

# These may touch only a few rows of an ordinary array, which may be huge.
_CHECK_THEIR_OWN_REPLICAS = (_lookup.embedding, _lookup.take, _in_place.update)


def _call(mesh: Mesh, op: Operator, inputs: list[Any], params: dict[str, Any], out: Any) -> Call:
    call, names = Call(mesh, op, [], params, []), [name for name, _ in op._inputs()]
    known: dict[int, ShardedArray] = {}

    def sharded(array: Any, name: str) -> ShardedArray:
        if not isinstance(array, NDArray):
            raise MXTypeError(
                f"{call.name}: `{name}` must be an NDArray, not {type(array).__name__}; "
                "convert it with nd.array"
            )
        return known.setdefault(id(array), on_mesh(array, mesh, call.name))

    for i, array in enumerate(inputs):
        name = names[min(i, len(names) - 1)]
        call.inputs.append(
            None if array is None and name in op._optional_inputs() else sharded(array, name)
        )
    call.outs = [sharded(array, "out") for array in ([] if out is None else as_list(out))]
    return call


def _finish(call: Call, handler: Handler, out: Any) -> Any:
    # What is not sharded may be csr, whose blocks cannot be cut.
    if any(array.stype == "csr" for array in (*call.arrays, *call.outs)) or (
        call.inputs == [] and call.op._inputs()
    ):
        handler = run_gathered
    call.mesh._transport.agree(str(call))
    with _views.synchronized([*call.arrays, *call.outs]):
        if handler not in _CHECK_THEIR_OWN_REPLICAS:
            # A rank that assigns into an array of its own gets its own answer.
            call.check_replicas(*call.arrays[:1] * call.name.startswith("setitem"))
        with error_prefix(f"{call.name}:"):
            results = handler(call)
        if call.outs:
            if len(results) != len(call.outs):
                raise MXValueError(
                    f"{call.name}: there are {len(results)} results, but `out` has {len(call.outs)}"
                )
            write(call, list(zip(call.outs, results, strict=True)))
    return out if call.outs else results[0] if len(results) == 1 else results


def _run_operator(
    mesh: Mesh, op: Operator, inputs: list[Any], params: dict[str, Any], out: Any
) -> Any:
    with mesh._transport.collective(op.__name__):
        return _finish(_call(mesh, op, inputs, params, out), HANDLERS.get(op, run_gathered), out)


def _run_arithmetic(mesh: Mesh, op: Operator, lhs: Any, rhs: Any, out: Any) -> Any:
    if not (_arguments.is_number(lhs) or _arguments.is_number(rhs)):
        return _run_operator(mesh, op, [lhs, rhs], {}, out)
    first = isinstance(lhs, NDArray)

    def function(block: NDArray, out: NDArray | None = None) -> NDArray:
        return op._arithmetic(block, rhs, out) if first else op._arithmetic(lhs, block, out)

    with mesh._transport.collective(op.__name__):
        call = _call(
            mesh, op, [lhs if first else rhs], {"rhs": rhs} if first else {"lhs": lhs}, out
        )
        return _finish(call, lambda call: elementwise(call, same_shape_rule(call), function), out)


def register() -> None:
    ShardedArray._dispatcher = Dispatcher(
        _run_operator, _run_arithmetic, _indexing.getitem, _indexing.setitem
    )
