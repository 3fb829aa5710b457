"""Pencils: layouts of a field whose last stored axis is whole, and the moves between them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from widend import _arguments
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.dist import _collectives
from widend.dist._array import ShardedArray
from widend.dist._box import Box
from widend.dist._mesh import Mesh
from widend.dist._redistribute import effective_mapping, plan_for, step_name
from widend.dist._spec import Spec
from widend.dist._transport import empty
from widend.nd import NDArray


class Pencil(NamedTuple):
    """How a field is stored: the order of its axes, and the mesh dimension that splits each."""

    order: tuple[int, ...]
    dims: tuple[int, ...]  # By the field's own axes, as are the shapes below.

    def spec(self, shape: Sequence[int]) -> Spec:
        """The layout of the stored array. `shape` may have batch axes before the field's."""
        batch = len(shape) - len(self.order)
        return Spec(
            [*shape[:batch], *(shape[batch + axis] for axis in self.order)],
            [-1] * batch + [self.dims[axis] for axis in self.order],
        )

    def field_shape(self, stored: Sequence[int]) -> tuple[int, ...]:
        batch = len(stored) - len(self.order)
        return (
            *stored[:batch],
            *(stored[batch + self.order.index(axis)] for axis in range(len(self.order))),
        )

    def box(self, block: NDArray) -> Box:
        """A block with its batch axes as one, and then the field's axes in their own order."""
        batch = block.ndim - len(self.order)
        stored = Box.packed(block, (math.prod(block.shape[:batch]), *block.shape[batch:]))
        return stored.transposed(
            [0, *(1 + self.order.index(axis) for axis in range(len(self.order)))]
        )


PENCILS = {
    "x": Pencil((0, 1, 2), (0, 1, -1)),
    "y": Pencil((2, 0, 1), (0, -1, 1)),
    "z": Pencil((1, 2, 0), (-1, 0, 1)),
}
_KINDS = ("x_y", "y_z", "z_y", "y_x")


def checked_field(x: Any, op: str) -> ShardedArray:
    if not isinstance(x, ShardedArray):
        raise MXTypeError(f"{op}: `x` must be a sharded array, not {type(x).__name__}")
    return x


def route_for(x: ShardedArray, names: str, op: str) -> list[Pencil]:
    """The pencils of those names, after checking that `x` is the first. A matrix has just two."""
    if x.stype != "default":
        raise MXTypeError(f"{op}: `x` must be dense, not {x.stype}")
    if x.ndim == 2 and x.dims_mapping[1] < 0 and not x.partial:
        dim = x.dims_mapping[0]
        pair = [Pencil((0, 1), (dim, -1)), Pencil((1, 0), (-1, dim))]
        return pair if names < names[::-1] else pair[::-1]
    if x.ndim < 3:
        raise MXValueError(
            f"{op}: `x` is {x.spec}, but must have three axes after any batch axes, or be a matrix "
            "with its last axis whole and no partial"
        )
    route = [PENCILS[name] for name in names]
    expected = route[0].spec(route[0].field_shape(x.shape))
    grid = x.mesh.shape
    if (
        len(grid) != 2
        or x.partial
        or effective_mapping(x.mesh, x.dims_mapping)
        != effective_mapping(x.mesh, expected.dims_mapping)
    ):
        raise MXValueError(
            f"{op}: `x` is {x.spec} on a mesh of shape {grid}, but must be a {names[0].upper()} "
            f"pencil: dims_mapping {list(expected.dims_mapping)} on a mesh of two dimensions"
        )
    return route


def wire_order(source: Pencil, target: Pencil) -> list[int]:
    """An order of a box's axes in which packing is a plain transpose, and unpacking copies runs."""
    last = [source.order[-1], target.order[-1]]
    return [0, *(1 + axis for axis in [*(a for a in target.order if a not in last), *last])]


def _transposed(
    mesh: Mesh, block: NDArray, shape: tuple[int, ...], source: Pencil, target: Pencil
) -> NDArray:
    result = empty(mesh._block_shape(target.spec(shape)), block)
    old, new, order = source.box(block), target.box(result), wire_order(source, target)
    field = (old.shape[0], *shape[len(shape) - len(source.order) :])
    plan = plan_for(
        mesh.shape, mesh.rank, Spec(field, (-1, *source.dims)), Spec(field, (-1, *target.dims)), ()
    )
    mesh._transport.exchange(
        step_name(block, source.spec(shape), target.spec(shape)),
        {rank: old.cut(part).transposed(order) for rank, part in plan.sends.items()},
        {rank: new.cut(part).transposed(order) for rank, part in plan.receives.items()},
    )
    return result


def transpose_pencil(x: ShardedArray, kind: str) -> ShardedArray:
    """Moves the field `x` to the next pencil: `kind` is 'x_y', 'y_z', 'z_y' or 'y_x'.

    On its last three axes, the first two kinds equal `transpose(2, 0, 1)` and the others
    `transpose(1, 2, 0)`. X and Z pencils have dims_mapping [0, 1, -1], and Y ones [1, 0, -1]. A
    matrix whose last axis is whole is transposed, and keeps its dims_mapping.
    """
    with checked_field(x, "transpose_pencil")._collective_read("transpose_pencil"):
        with error_prefix("transpose_pencil: `kind`"):
            _arguments.choice(kind, _KINDS)
        source, target = route_for(x, kind[::2], "transpose_pencil")
        x.mesh._transport.agree(f"transpose_pencil {kind} of {x._summary()}")
        mesh, shape = x.mesh, source.field_shape(x.shape)
        with _collectives.recording(False):
            block = _transposed(mesh, x._local, shape, source, target)
        block = _collectives.with_gradient(
            mesh, x._local, block, lambda dy: _transposed(mesh, dy, shape, target, source)
        )
        return ShardedArray._of(block, mesh, target.spec(shape))
