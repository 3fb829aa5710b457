"""The part of a table that one rank holds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend._native import _sharding

# In the order of widend::Split.
SPLITS = ("row", "column", "table")


class Shard(NamedTuple):
    """Some columns of the ids that leave `residue` modulo `modulus`. `rows` is None if it grows."""

    rows: int | None
    columns: range
    residue: int = 0
    modulus: int = 1

    def common_columns(self, other: "Shard") -> range:
        """The columns that both have, of some row."""
        apart = (self.residue - other.residue) % math.gcd(self.modulus, other.modulus)
        if apart or 0 in (self.rows, other.rows):
            return range(0)
        return range(
            max(self.columns.start, other.columns.start), min(self.columns.stop, other.columns.stop)
        )

    def ids_of(self, rows: NumpyArray[Any]) -> NumpyArray[Any]:
        """The ids of a fixed table's rows."""
        ids: NumpyArray[Any] = rows * self.modulus + self.residue
        return ids

    def holds(self, ids: NumpyArray[Any]) -> NumpyArray[Any]:
        held: NumpyArray[Any] = ids % self.modulus == self.residue
        return held


def totals_for(own: Shard, saved: Sequence[tuple[Shard, NumpyArray[Any]]]) -> NumpyArray[Any]:
    """A shard's totals, from those of a saved shard of each residue. See widend::TableState."""
    for shard, totals in saved:
        if (shard.residue, shard.modulus) == (own.residue, own.modulus):
            return totals
    rows = np.stack([totals for _, totals in saved])
    return np.append(rows[:, :3].sum(0) * (own.residue == 0), rows[:, 3:].max(0))


class Placement(NamedTuple):
    """See widend::Placement."""

    split: str
    first_rank: int

    @property
    def codes(self) -> tuple[int, int]:
        return SPLITS.index(self.split), self.first_rank

    def shard(self, table: tuple[int | None, int], rank: int, ranks: int) -> Shard:
        rows, width, first = _sharding.slice_of(table, self.codes, rank, ranks)
        return Shard(
            rows, range(first, first + width), *((rank, ranks) if self.split == "row" else ())
        )
