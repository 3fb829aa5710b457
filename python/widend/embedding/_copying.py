"""Bags as a stream of small pieces, for a copy, a pickle or another process."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from widend import autograd
from widend._errors import MXValueError
from widend._native import _bags
from widend.context import cpu
from widend.embedding import _checkpoint
from widend.embedding._config import Config
from widend.nd import NDArray

_VERSION = 2  # Version 1 has no usage and no counters.
_KEYS, _COUNTERS = -1, {-2: "waiting", -3: "totals"}

# A table, its part, the first row or else the rows' ids, and the values. A growing table's keys
# come before its rows, as the part _KEYS, and its _COUNTERS after them.
Piece = tuple[int, int, int, NDArray | None, NDArray]


def _pieces(config: Config, contents: _bags.Contents) -> Iterator[Piece]:
    for table, (rows, _) in enumerate(config.tables):
        ids = contents.ids(table)
        if rows is None:
            yield table, _KEYS, 0, None, ids
        for part in _checkpoint.parts_of(contents, table, rows if ids is None else len(ids)):
            for block in part.blocks():
                values = contents.read(table, part.number, ids, block.start, block.stop)
                first, own = (
                    (block.start, None) if ids is None or rows is None else (0, ids[block].copy())
                )
                yield table, part.number, first, own, values.as_in_context(cpu())
        for part_number, name in _COUNTERS.items():
            if (values := getattr(contents, name)(table)) is not None:
                yield table, part_number, 0, None, values


@contextlib.contextmanager
def reading(config: Config, native: _bags.Bags) -> Iterator[tuple[dict[str, Any], Iterator[Piece]]]:
    """Yields a header of plain data, and the pieces. Updates wait for the end of the block."""
    with _bags.Contents(native) as contents, autograd.pause():
        settings = dataclasses.asdict(_checkpoint.current_config(config, native))
        header = {"version": _VERSION, "config": settings, "steps": contents.steps()}
        header["position"] = contents.position()
        yield header, _pieces(config, contents)


def config_in(header: dict[str, Any]) -> Config:
    if header["version"] not in (1, _VERSION):
        raise MXValueError(
            f"EmbeddingBags: the pickle has version {header['version']}, but this widend reads "
            f"versions up to {_VERSION}; upgrade widend"
        )
    return Config(**header["config"]).checked()


def fill(native: _bags.Bags, pieces: Iterable[Piece]) -> None:
    """Writes into bags whose growing tables are empty, and whose lazy ones are zero."""
    for table, part, first, ids, values in pieces:
        if part == _KEYS:
            native.add_keys(table, values)
        elif part in _COUNTERS:
            _checkpoint.load_counters(native, {table: {_COUNTERS[part]: values}})
        else:
            native.write(table, part, ids, first, values)
