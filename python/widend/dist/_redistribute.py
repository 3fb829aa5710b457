"""From a rank's block in one layout to its block in another. Nothing here is recorded."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from widend import _dtypes, nd
from widend._registry import OPS
from widend.context import cpu
from widend.dist._box import Box
from widend.dist._mesh import Mesh, coordinates_of, ranks_along
from widend.dist._spec import Spec, block_of, split_dims
from widend.dist._transport import empty, reduce_partials
from widend.nd import NDArray

Ranges = tuple[range, ...]

# The dtypes whose sums accumulate in a wider one.
_NARROW = ("float16", "bfloat16", "float32", "complex64")


class Plan(NamedTuple):
    """By rank: the parts of this one's old block that go there, and of its new one that come."""

    sends: dict[int, Ranges]
    receives: dict[int, Ranges]
    partials: dict[int, int]  # Which of the partial results each source rank has.


def overlap(own: Ranges, other: Ranges) -> Ranges:
    """The intersection of two blocks, counted from the start of `own`."""
    pairs = zip(own, other, strict=True)
    return tuple(
        range(max(a.start, b.start) - a.start, min(a.stop, b.stop) - a.start) for a, b in pairs
    )


def parts_exchanged(
    rank: int, others: Iterable[int], held: Callable[[int], tuple[Ranges, Ranges]]
) -> tuple[dict[int, Ranges], dict[int, Ranges]]:
    """A plan's sends and receives. `held` gives a rank's old block and its new one."""
    (old, new), sends, receives = held(rank), {}, {}
    for other in others:
        their_old, their_new = held(other)
        if all(part := overlap(old, their_new)):
            sends[other] = part
        if all(part := overlap(new, their_old)):
            receives[other] = part
    return sends, receives


@functools.lru_cache(maxsize=256)
def plan_for(
    grid: tuple[int, ...], rank: int, source: Spec, target: Spec, reduced: tuple[int, ...]
) -> Plan:
    """The sends and receives of one rank. It reads the replica with its own coordinates."""

    def held(other: int) -> tuple[Ranges, Ranges]:
        there = coordinates_of(other, grid)
        return block_of(source, grid, there), block_of(target, grid, there)

    def partial_index(other: int) -> int:
        return functools.reduce(
            lambda n, d: n * grid[d] + coordinates_of(other, grid)[d], reduced, 0
        )

    others = ranks_along(split_dims(source) | set(reduced), rank, grid)
    sends, receives = parts_exchanged(rank, others, held)
    return Plan(sends, receives, {other: partial_index(other) for other in receives})


def step_name(block: NDArray, source: Spec, target: Spec) -> str:
    return f"moving {block.stype} {_dtypes.NAMES[block._dtype_code]} {source} to {target}"


def _exchange_dense(
    mesh: Mesh, block: NDArray, source: Spec, target: Spec, reduced: tuple[int, ...]
) -> NDArray:
    plan = plan_for(mesh.shape, mesh.rank, source, target, reduced)
    shape = mesh._block_shape(target)
    partials = math.prod(mesh.shape[dim] for dim in reduced)
    result = empty((partials, *shape) if reduced else shape, block)
    receives = {
        rank: Box.packed(result, shape, plan.partials[rank] * math.prod(shape)).cut(part)
        for rank, part in plan.receives.items()
    }
    sends = {rank: Box.of(block).cut(part) for rank, part in plan.sends.items()}
    mesh._transport.exchange(step_name(block, source, target), sends, receives)
    return reduce_partials(result, source.reduction) if reduced else result


def _exchange_rows(
    mesh: Mesh, block: NDArray, source: Spec, target: Spec, reduced: tuple[int, ...]
) -> NDArray:
    """For a row_sparse block. What arrives is padded with zeros, and repeated rows are summed."""
    plan = plan_for(mesh.shape, mesh.rank, source, target, reduced)
    exchange = functools.partial(mesh._transport.exchange, step_name(block, source, target))
    rows, values = (OPS["_sparse_part"](block, name) for name in ("indices", "data"))
    stored = rows.asnumpy()
    sent = {
        rank: range(*np.searchsorted(stored, [part[0].start, part[0].stop]).tolist())
        for rank, part in plan.sends.items()
    }
    counts = nd.array([len(sent.get(rank, ())) for rank in range(mesh.size)], cpu(), "int64")
    coming = nd.zeros(mesh.size, cpu(), "int64")
    exchange(
        {rank: Box.run(counts, rank, rank + 1) for rank in sent},
        {rank: Box.run(coming, rank, rank + 1) for rank in plan.receives},
    )
    starts = [0, *itertools.accumulate(coming.asnumpy().tolist())]
    got = {rank: range(starts[rank], starts[rank + 1]) for rank in plan.receives}

    shape = mesh._block_shape(target)
    rows = rows + mesh._block(source)[0].start
    new_rows = empty([starts[-1]], rows)
    new_values = nd.zeros((starts[-1], *shape[1:]), block.context, block.dtype)
    exchange(
        {rank: Box.of(rows).cut([own]) for rank, own in sent.items()},
        {rank: Box.of(new_rows).cut([own]) for rank, own in got.items()},
    )
    exchange(
        {rank: Box.of(values).cut([own, *plan.sends[rank][1:]]) for rank, own in sent.items()},
        {
            rank: Box.of(new_values).cut([own, *plan.receives[rank][1:]])
            for rank, own in got.items()
        },
    )
    return OPS["_row_sparse_array"](new_values, new_rows - mesh._block(target)[0].start, shape)


def effective_mapping(mesh: Mesh, mapping: Sequence[int]) -> list[int]:
    return [dim if dim >= 0 and mesh.shape[dim] > 1 else -1 for dim in mapping]


def redistribute(mesh: Mesh, block: NDArray, source: Spec, target: Spec) -> NDArray:
    """This rank's block in the `target` layout. It may be `block` itself."""
    kept = (
        set(source.partial) & set(target.partial) if source.reduction == target.reduction else set()
    )
    reduced = [dim for dim in source.partial if dim not in kept and mesh.shape[dim] > 1]
    # Partial sums that are added in two stages would be rounded in between.
    at_once = source.reduction == "sum" and _dtypes.NAMES[block._dtype_code] in _NARROW
    if at_once and reduced:
        kept, reduced = set(), [dim for dim in source.partial if mesh.shape[dim] > 1]
    # Where the result is replicated, sending every partial to every rank would cost ranks^2.
    if block.stype == "default" and (everywhere := set(reduced) - split_dims(target)):
        everywhere = set(reduced) if at_once else everywhere
        group = ranks_along(everywhere, mesh.rank, mesh.shape)
        block = mesh._transport.all_reduce(
            step_name(block, source, target), group, block, source.reduction
        )
        reduced = [dim for dim in reduced if dim not in everywhere]
    if reduced or effective_mapping(mesh, source.dims_mapping) != effective_mapping(
        mesh, target.dims_mapping
    ):
        move = _exchange_dense if block.stype == "default" else _exchange_rows
        block = move(mesh, block, source, target, tuple(reduced))
    # Replicas already make a partial max or min. For a partial sum, all but the first become zero.
    if target.reduction == "sum" and any(
        mesh.coordinates[dim] for dim in set(target.partial) - kept
    ):
        return nd.zeros(block.shape, block.context, block.dtype, block.stype)
    return block
