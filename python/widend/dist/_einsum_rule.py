"""The basis of every layout rule: axes have labels, as in einsum, which get mesh dimensions."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from widend._errors import MXValueError
from widend.dist._spec import Spec

# For any axes. Rules keep j, k, m and n for particular ones.
LABELS = "abcdefghilopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

# The mesh dimension of each label that is split.
Assignment = dict[str, int]


class LayoutConflictError(MXValueError):
    """Layouts that a rule cannot bring together."""


class AxisSplit(NamedTuple):
    label: str
    dim: int
    operand: int
    axis: int
    extent: int
    side: str

    def __str__(self) -> str:
        return f"axis {self.axis} of {self.side} {self.operand}"


def merge_greedy(splits: Sequence[AxisSplit]) -> Assignment:
    """Accepts each split, in order, whose label and mesh dimension are both still free."""
    assignment: Assignment = {}
    for split in splits:
        if split.label not in assignment and split.dim not in assignment.values():
            assignment[split.label] = split.dim
    return assignment


def merge_consistent(splits: Sequence[AxisSplit]) -> Assignment:
    """`merge_greedy`, but raises if one label is split along two mesh dimensions."""
    first: dict[str, AxisSplit] = {}
    for split in splits:
        other = first.setdefault(split.label, split)
        if other.dim != split.dim:
            raise LayoutConflictError(
                f"{other} and {split} must be split alike, but the one is split along mesh "
                f"dimension {other.dim} and the other along mesh dimension {split.dim}"
            )
    return merge_greedy(splits)


def merge_exclusive(splits: Sequence[AxisSplit]) -> Assignment:
    """`merge_consistent`, but raises if two labels are split along one mesh dimension."""
    first: dict[int, AxisSplit] = {}
    for split in splits:
        other = first.setdefault(split.dim, split)
        if other.label != split.label:
            raise LayoutConflictError(
                f"{other} and {split} are both split along mesh dimension {split.dim}"
            )
    return merge_consistent(splits)


@dataclasses.dataclass(frozen=True)
class EinsumRule:
    """Einsum subscripts for each operand. An axis written `_` has no label, and is never split."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    unsplit: str = ""  # Labels that are never split either.
    reduction: str = "sum"  # What combines the results along a label that an output lacks.
    passes_partial: bool = False
    merge: Callable[[Sequence[AxisSplit]], Assignment] = merge_consistent  # Forward only.

    def _splits(self, side: str, specs: Sequence[Spec]) -> Iterator[AxisSplit]:
        operands = self.inputs if side == "input" else self.outputs
        for operand, (subscripts, spec) in enumerate(zip(operands, specs, strict=False)):
            for axis, (label, dim) in enumerate(zip(subscripts, spec.dims_mapping, strict=True)):
                if dim >= 0 and label not in f"_{self.unsplit}":
                    yield AxisSplit(label, dim, operand, axis, spec.shape[axis], side)

    def extents(self, specs: Sequence[Spec]) -> dict[str, int]:
        """The extent of each label. Raises if the inputs disagree on one."""
        found: dict[str, tuple[int, int, int]] = {}
        for operand, (subscripts, spec) in enumerate(zip(self.inputs, specs, strict=True)):
            if len(subscripts) != len(spec.shape):
                raise ValueError(
                    f"input {operand} has shape {spec.shape}, but needs {len(subscripts)} axes"
                )
            for axis, (label, extent) in enumerate(zip(subscripts, spec.shape, strict=True)):
                known, other, its_axis = found.setdefault(label, (extent, operand, axis))
                if label != "_" and known != extent:
                    raise ValueError(
                        f"axis {its_axis} of shape {specs[other].shape} does not match axis {axis} "
                        f"of shape {spec.shape}"
                    )
        return {label: entry[0] for label, entry in found.items()} | {"_": 1}

    def assign(self, specs: Sequence[Spec], priority: Sequence[int] | None = None) -> Assignment:
        """Chooses the labels' mesh dimensions. In a conflict, inputs early in `priority` win."""
        self.extents(specs)
        splits = list(self._splits("input", specs))
        try:
            return self.merge(splits)
        except LayoutConflictError:
            if priority is None:
                raise
            return merge_greedy(sorted(splits, key=lambda split: priority.index(split.operand)))

    def layouts(
        self, specs: Sequence[Spec], dims: Assignment, partial: bool = True
    ) -> tuple[list[Spec], list[Spec]]:
        """The layouts of the inputs and of the outputs, when labels are split along `dims`."""
        extents = self.extents(specs)
        passed = (specs[0].partial, specs[0].reduction) if partial and self.passes_partial else ()

        def mapping(subscripts: str) -> list[int]:
            return [dims.get(label, -1) for label in subscripts]

        def output(subscripts: str) -> Spec:
            summed = [dim for label, dim in dims.items() if label not in subscripts]
            return Spec(
                [extents[c] for c in subscripts],
                mapping(subscripts),
                *(passed or (summed, self.reduction)),
            )

        pairs = zip(self.inputs, specs, strict=True)
        return [Spec(spec.shape, mapping(subscripts), *passed) for subscripts, spec in pairs], [
            *map(output, self.outputs)
        ]

    def backward(
        self, specs: Sequence[Spec], wanted: Sequence[Spec]
    ) -> tuple[list[Spec], list[Spec]]:
        shapes = [spec.shape for spec in self.layouts(specs, {})[1]]
        given = [spec.shape for spec in wanted]
        if not given or given != shapes[: len(given)]:
            raise ValueError(f"the outputs have shapes {shapes}, but `output_specs` has {given}")
        return self.layouts(
            specs, merge_consistent(list(self._splits("output", wanted))), partial=False
        )
