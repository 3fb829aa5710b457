"""Choosing how each embedding table is spread over the ranks. It needs no MPI."""

import heapq
from collections.abc import Sequence

from widend.embedding._shards import Placement

SHARDINGS = ("row", "column", "table", "auto")
Tables = Sequence[tuple[int | None, int]]

# How much more than an even share "auto" lets the fullest rank hold.
_SLACK = 0.05


def _packed(sizes: dict[int, int], ranks: int) -> tuple[dict[int, Placement], int]:
    """Each whole table goes to the emptiest rank, largest first. Also gives the greatest load."""
    loads, placed = [(0, rank) for rank in range(ranks)], {}
    for table in sorted(sizes, key=lambda table: -sizes[table]):
        load, rank = loads[0]
        placed[table] = Placement("table", rank)
        heapq.heapreplace(loads, (load + sizes[table], rank))
    return placed, max(loads)[0]


def placements(tables: Tables, ranks: int, sharding: str) -> list[Placement]:
    sizes = {t: rows * width for t, (rows, width) in enumerate(tables) if rows is not None}
    placed: dict[int, Placement] = {}
    if sharding == "table":
        guess = max(sizes.values(), default=1)  # For a growing table.
        placed = _packed({t: sizes.get(t, guess) for t in range(len(tables))}, ranks)[0]
    elif sharding == "auto":
        # A whole table costs the fewest bytes to look up, so the largest are split only as needed.
        allowed = _SLACK * sum(sizes.values())
        while True:
            placed, fullest = _packed(sizes, ranks)
            if fullest * ranks - sum(sizes.values()) <= allowed:
                break
            del sizes[max(sizes, key=sizes.__getitem__)]
    first = 0  # Columns that do not divide evenly go to each rank in turn.
    for t, (rows, width) in enumerate(tables):
        flat = rows is not None and rows < min(width, ranks / _SLACK) and width <= 2**32
        if t not in placed and (sharding == "column" or (sharding == "auto" and flat)):
            placed[t], first = Placement("column", first), (first + width) % ranks
    return [placed.get(t, Placement("row", 0)) for t in range(len(tables))]
