"""The merge behind every layout rule: axes have letters, as in einsum, which get mesh dims."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from widend._errors import MXValueError
from widend.dist._spec import Spec

# For any axes. Rules keep j, k, m and n for particular ones.
ALPHABET = "abcdefghilopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

# The mesh dimension of each letter that is split.
Assignment = dict[str, int]


class Conflict(MXValueError):
    """Layouts that a rule cannot bring together."""


class Claim(NamedTuple):
    letter: str
    dim: int
    operand: int
    axis: int
    extent: int
    side: str

    def __str__(self) -> str:
        return f"axis {self.axis} of {self.side} {self.operand}"


def first_come(claims: Sequence[Claim]) -> Assignment:
    """Grants each claim whose letter and mesh dimension are both still free."""
    granted: Assignment = {}
    for claim in claims:
        if claim.letter not in granted and claim.dim not in granted.values():
            granted[claim.letter] = claim.dim
    return granted


def plain(claims: Sequence[Claim]) -> Assignment:
    """`first_come`, unless one letter claims two mesh dimensions."""
    first: dict[str, Claim] = {}
    for claim in claims:
        other = first.setdefault(claim.letter, claim)
        if other.dim != claim.dim:
            raise Conflict(
                f"{other} and {claim} must be split alike, but the one is split along mesh "
                f"dimension {other.dim} and the other along mesh dimension {claim.dim}"
            )
    return first_come(claims)


def exclusive(claims: Sequence[Claim]) -> Assignment:
    """`plain`, unless two letters claim one mesh dimension."""
    first: dict[int, Claim] = {}
    for claim in claims:
        other = first.setdefault(claim.dim, claim)
        if other.letter != claim.letter:
            raise Conflict(f"{other} and {claim} are both split along mesh dimension {claim.dim}")
    return plain(claims)


@dataclasses.dataclass(frozen=True)
class Letters:
    """A string for each operand. An axis written `_` has no letter, and is never split."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    whole: str = ""  # Letters that are never split either.
    reduction: str = "sum"  # What combines the results along a letter that an output lacks.
    passes_partial: bool = False
    merge: Callable[[Sequence[Claim]], Assignment] = plain  # Forward only.

    def _claims(self, side: str, specs: Sequence[Spec]) -> Iterator[Claim]:
        words = self.inputs if side == "input" else self.outputs
        for operand, (word, spec) in enumerate(zip(words, specs, strict=False)):
            for axis, (letter, dim) in enumerate(zip(word, spec.dims_mapping, strict=True)):
                if dim >= 0 and letter not in f"_{self.whole}":
                    yield Claim(letter, dim, operand, axis, spec.shape[axis], side)

    def extents(self, specs: Sequence[Spec]) -> dict[str, int]:
        """Each letter's extent. Raises if the inputs disagree on one."""
        found: dict[str, tuple[int, int, int]] = {}
        for operand, (word, spec) in enumerate(zip(self.inputs, specs, strict=True)):
            if len(word) != len(spec.shape):
                raise ValueError(
                    f"input {operand} has shape {spec.shape}, but needs {len(word)} axes"
                )
            for axis, (letter, extent) in enumerate(zip(word, spec.shape, strict=True)):
                known, other, its_axis = found.setdefault(letter, (extent, operand, axis))
                if letter != "_" and known != extent:
                    raise ValueError(
                        f"axis {its_axis} of shape {specs[other].shape} does not match axis {axis} "
                        f"of shape {spec.shape}"
                    )
        return {letter: entry[0] for letter, entry in found.items()} | {"_": 1}

    def assign(self, specs: Sequence[Spec], priority: Sequence[int] | None = None) -> Assignment:
        """With a `priority`, a conflict is settled in favour of the inputs earliest in it."""
        self.extents(specs)
        claims = list(self._claims("input", specs))
        try:
            return self.merge(claims)
        except Conflict:
            if priority is None:
                raise
            return first_come(sorted(claims, key=lambda claim: priority.index(claim.operand)))

    def layouts(
        self, specs: Sequence[Spec], dims: Assignment, partial: bool = True
    ) -> tuple[list[Spec], list[Spec]]:
        """Those of the inputs and of the outputs."""
        extents = self.extents(specs)
        passed = (specs[0].partial, specs[0].reduction) if partial and self.passes_partial else ()

        def mapping(word: str) -> list[int]:
            return [dims.get(letter, -1) for letter in word]

        def output(word: str) -> Spec:
            summed = [dim for letter, dim in dims.items() if letter not in word]
            return Spec(
                [extents[c] for c in word], mapping(word), *(passed or (summed, self.reduction))
            )

        pairs = zip(self.inputs, specs, strict=True)
        return [Spec(spec.shape, mapping(word), *passed) for word, spec in pairs], [
            *map(output, self.outputs)
        ]

    def backward(
        self, specs: Sequence[Spec], wanted: Sequence[Spec]
    ) -> tuple[list[Spec], list[Spec]]:
        shapes = [spec.shape for spec in self.layouts(specs, {})[1]]
        given = [spec.shape for spec in wanted]
        if not given or given != shapes[: len(given)]:
            raise ValueError(f"the outputs have shapes {shapes}, but `output_specs` has {given}")
        return self.layouts(specs, plain(list(self._claims("output", wanted))), partial=False)
