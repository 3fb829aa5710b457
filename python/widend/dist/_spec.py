"""The layout of an array on a mesh."""

import dataclasses
from collections.abc import Sequence

from widend import _arguments
from widend._errors import error_prefix

REDUCTIONS = ("sum", "max", "min")


def split_range(extent: int, parts: int, number: int) -> range:
    """The positions in block `number`, when `numpy.array_split` cuts an axis into `parts`."""
    each, longer = divmod(extent, parts)
    start = number * each + min(number, longer)
    return range(start, start + each + (number < longer))


@dataclasses.dataclass(frozen=True, init=False)
class Spec:
    """The shape of a sharded array, and its layout on a mesh.

    Parameters
    ----------
    shape
        The whole array's shape.
    dims_mapping
        For each axis, the mesh dimension that splits it, or -1 to keep it whole.
    partial
        The mesh dimensions along which ranks hold partial results, which have yet to be reduced.
    reduction
        What combines the partial results: 'sum', 'max' or 'min'.
    """

    __module__ = "widend.dist"

    shape: tuple[int, ...]
    dims_mapping: tuple[int, ...]
    partial: tuple[int, ...]
    reduction: str

    def __init__(
        self,
        shape: Sequence[int],
        dims_mapping: Sequence[int],
        partial: Sequence[int] = (),
        reduction: str = "sum",
    ) -> None:
        with error_prefix("Spec: `shape`"):
            extents = tuple(_arguments.integers(shape))
            if min(extents, default=0) < 0:
                raise ValueError(f"has a negative extent: {extents}")
        with error_prefix("Spec: `dims_mapping`"):
            mapping = tuple(_arguments.integers(dims_mapping))
            if len(mapping) != len(extents) or min(mapping, default=0) < -1:
                raise ValueError(
                    f"is {list(mapping)}, but needs a mesh dimension or -1 for each axis of "
                    f"shape {extents}"
                )
            for axis, dim in enumerate(mapping):
                if dim >= 0 and mapping.index(dim) < axis:
                    raise ValueError(
                        f"splits both axis {mapping.index(dim)} and axis {axis} along mesh "
                        f"dimension {dim}"
                    )
        with error_prefix("Spec: `partial`"):
            unordered = set(partial) if isinstance(partial, (set, frozenset)) else None
            partials = tuple(
                sorted(set(_arguments.integers(partial if unordered is None else [*unordered])))
            )
            if any(dim < 0 or dim in mapping for dim in partials):
                raise ValueError(
                    f"is {list(partials)}, but must name mesh dimensions that {list(mapping)} "
                    "does not"
                )
        with error_prefix("Spec: `reduction`"):
            _arguments.choice(reduction, REDUCTIONS)
        self.__dict__.update(
            shape=extents,
            dims_mapping=mapping,
            partial=partials,
            reduction=reduction if partials else "sum",
        )

    def __str__(self) -> str:
        partials = f", partial {self.reduction} over {list(self.partial)}" if self.partial else ""
        return f"{self.shape} as {list(self.dims_mapping)}{partials}"


def replicated(shape: Sequence[int]) -> Spec:
    return Spec(shape, [-1] * len(shape))


def without_partial(spec: Spec) -> Spec:
    """The layout once the partial results are reduced, which is also that of the gradient."""
    return Spec(spec.shape, spec.dims_mapping) if spec.partial else spec


def split_dims(*specs: Spec) -> set[int]:
    return {dim for spec in specs for dim in spec.dims_mapping if dim >= 0}


def block_of(
    spec: Spec, mesh_shape: Sequence[int], coordinates: Sequence[int]
) -> tuple[range, ...]:
    """The positions along each axis that the rank at `coordinates` holds."""
    return tuple(
        range(extent) if dim < 0 else split_range(extent, mesh_shape[dim], coordinates[dim])
        for extent, dim in zip(spec.shape, spec.dims_mapping, strict=True)
    )
