"""Looking ids up in a sharded table. The table never moves, and its gradient is row_sparse."""

from widend import _arguments, _dtypes, nd
from widend._registry import OPS
from widend.dist import _collectives, _rules
from widend.dist._array import ShardedArray
from widend.dist._calls import Call, in_layouts, run_by_rule
from widend.dist._einsum_rule import EinsumRule
from widend.dist._partial_sums import upcast
from widend.dist._redistribute import redistribute
from widend.dist._spec import Spec, replicated, split_dims
from widend.dist._transport import view
from widend.nd import NDArray


def _rows_in(table: NDArray, rows: NDArray) -> NDArray:
    if table.stype != "default" and table.ndim == 2:
        return OPS["Embedding"](rows, table, *table.shape)
    return OPS["take"](table, rows)


def _look_up(
    call: Call, ids: ShardedArray, table: ShardedArray, padding: int | None, wraps: bool
) -> ShardedArray:
    """`call` has the ids and the table, in that order. The ids have been checked."""
    mesh, specs = call.mesh, [ids.spec, table.spec]
    rule = _rules.embedding(ids.shape, table.shape)
    wanted, (output,) = rule.layouts(specs, rule.assign(specs, priority=[1, 0]))
    height = table.shape[0]

    def rows_for(block: NDArray) -> NDArray:
        rows = view(block.astype("int64"), [block.size])
        return rows % max(height, 1) if wraps else rows.clip(0, max(height - 1, 0))

    with _collectives.recording(False):
        # The cost of comparing a table must follow the batch.
        if table._origin == "ordinary" and mesh.size > 1 and ids.size < height:
            used = _rows_in(table._local, rows_for(ids._redistribute(replicated(ids.shape))._local))
            table._check_replicas(f"{call.name}: the table", used)
        else:
            table._check_replicas(f"{call.name}: the table")
    ids, table = in_layouts(call, wanted)
    block, own = table._local, mesh._block(table.spec)[0]
    shape = (ids._local.size, *block.shape[1:])
    with _collectives.recording(False):
        rows = rows_for(ids._local) - own.start
        positions = None
        if len(own) < height or padding is not None:
            held = (rows >= 0) * (rows < len(own))
            positions = OPS["_nonzero"](
                held if padding is None else held * (rows != padding - own.start)
            )
            rows = OPS["take"](rows, positions)
        result = _rows_in(block, rows)
        if positions is not None:
            found, result = result, nd.zeros(shape, block.context, block.dtype)
            result[positions] = found
        result = view(result, mesh._block_shape(output))
    partials = Spec(table.shape, table.dims_mapping, sorted(split_dims(ids.spec)))
    block_shape = block.shape

    def summed(values: NDArray) -> NDArray:
        wide = upcast(values) if partials.partial else values
        own = OPS["_row_sparse_array"](wide, rows, block_shape)
        return redistribute(mesh, own, partials, wanted[1]).astype(values.dtype, copy=False)

    def gradient(dy: NDArray) -> NDArray:
        values = view(dy, shape) if positions is None else OPS["take"](view(dy, shape), positions)
        if values.dtype.__name__ in _dtypes.COMPLEX:  # No sparse array is.
            return (
                summed(values.real).tostype("default") * (1 + 0j)
                + summed(values.imag).tostype("default") * 1j
            )
        return summed(values)

    return ShardedArray._of(_collectives.with_gradient(mesh, block, result, gradient), mesh, output)


def _without_columns(table: ShardedArray) -> NDArray:
    """A stand-in with no columns, on which an operator checks ids as it would on the table."""
    return nd.zeros((table.shape[0], 0), table.context, table.dtype, table.stype)


def _complete_ids(ids: ShardedArray) -> ShardedArray:
    return ids._without_view().detach()._redistribute(Spec(ids.shape, ids.dims_mapping))


def embedding(call: Call) -> list[ShardedArray]:
    call.check_replicas(*call.arrays[1:] * (call.arrays[0] is not call.arrays[1]))
    ids, table = _complete_ids(call.arrays[0]), call.arrays[1]
    dims = tuple(call.param(name, _arguments.integer) for name in ("input_dim", "output_dim"))
    if table.shape != dims:
        raise ValueError(
            f"`weight` has shape {table.shape}, but input_dim is {dims[0]} and output_dim is "
            f"{dims[1]}"
        )
    with _collectives.recording(False):
        call.run_locally(ids._local, _without_columns(table), output_dim=0)
    padding = call.param("padding_idx", _arguments.integer)
    return [
        _look_up(call.on(call.op, [ids, table]), ids, table, padding and padding % dims[0], False)
    ]


def take(call: Call) -> list[ShardedArray]:
    table, ids = call.arrays[0], _complete_ids(call.arrays[1])
    (axis,) = _rules.axes_in(table.shape, call.param("axis", _arguments.integer))
    call.check_replicas(*[table] * (axis == 0 and table is not call.arrays[1]))
    if axis:
        subscripts = _rules.subscripts_for(table.shape + ids.shape)
        own, batch = subscripts[: table.ndim], subscripts[table.ndim :]
        return run_by_rule(
            call, EinsumRule([own, batch], [own[:axis] + batch + own[axis + 1 :]], own[axis])
        )
    with _collectives.recording(False):
        call.run_locally(_without_columns(table), ids._local)
    return [
        _look_up(call.on(call.op, [ids, table]), ids, table, None, call.param("mode") != "clip")
    ]
