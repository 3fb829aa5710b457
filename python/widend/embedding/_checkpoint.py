"""Saved EmbeddingBags. docs/tables.md gives the format."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from widend import _dtypes, _formats, autograd
from widend._errors import native_error_prefix
from widend._formats import safetensors
from widend._formats.catalog import ArrayPart, Catalog, Entry
from widend._formats.catalog import Part as Tensor
from widend._native import _bags
from widend.context import Context, cpu
from widend.embedding import _checksums
from widend.embedding._config import Config
from widend.embedding._reader import FORMAT, VERSION, Reader, read_counters, read_ids
from widend.nd import NDArray

# In the order of widend::TablePart.
PARTS = ("weights", "momentum", "squares", "usage")
INDEX = ("buckets", "index")


@dataclasses.dataclass(frozen=True)
class Part:
    table: int
    number: int
    dtype: int
    shape: tuple[int, int]  # In the file.

    @property
    def name(self) -> str:
        return f"table.{self.table}.{PARTS[self.number]}"

    @property
    def block_rows(self) -> int:
        """How many rows are few enough to copy."""
        return max(1, 2**21 // max(self.shape[1] * _dtypes.item_size(self.dtype), 16))

    def tensor(self, pieces: Callable[["Part"], Iterator[NDArray]]) -> Tensor:
        """Its rows come from `pieces` as the file is written."""
        name, size = _dtypes.NAMES[self.dtype], _dtypes.item_size(self.dtype)
        return ArrayPart(name, size, self.shape, lambda: pieces(self))

    def blocks(self) -> Iterator[slice]:
        rows, step = self.shape[0], self.block_rows
        return (slice(first, min(rows, first + step)) for first in range(0, rows, step))


def parts_of(contents: _bags.Contents, table: int, rows: int) -> list[Part]:
    empty = [contents.read(table, number, None, 0, 0) for number in range(len(PARTS))]
    return [
        Part(table, number, array._dtype_code, (rows, array.shape[1]))
        for number, array in enumerate(empty)
        if array is not None
    ]


def row_tensors(
    contents: _bags.Contents, table: int, rows: int | None, ids: NDArray | None
) -> dict[str, Tensor]:
    """The rows `ids`, or else all `rows`, which are read as the file is written."""

    def pieces(part: Part) -> Iterator[NDArray]:
        for block in part.blocks():
            yield contents.read(table, part.number, ids, block.start, block.stop)

    parts = parts_of(contents, table, (rows or 0) if ids is None else len(ids))
    return {part.name: part.tensor(pieces) for part in parts} | lists(table, ids=ids)


def lists(table: int, **arrays: NDArray | None) -> dict[str, Tensor]:
    return {
        f"table.{table}.{name}": ArrayPart.of(array)
        for name, array in arrays.items()
        if array is not None
    }


def index_tensors(table: int, ids: NDArray) -> dict[str, Tensor]:
    buckets = _bags.index_buckets(ids)
    count = len(buckets) - 1

    def pieces() -> Iterator[NDArray]:
        # Each piece takes a pass over the ids, and an eighth of the index at most.
        step = max(2**16, -(-count // 8))
        for first in range(0, count, step):
            yield _bags.index_entries(ids, buckets, first, min(count, first + step))

    entries = ArrayPart("int64", 8, (len(ids), 2), pieces)
    return lists(table, buckets=buckets) | {f"table.{table}.index": entries}


def tensors_of(
    contents: _bags.Contents, heights: Sequence[int | None], with_index: bool
) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for table, rows in enumerate(heights):
        ids = contents.ids(table)
        tensors |= row_tensors(contents, table, rows, ids)
        tensors |= lists(table, waiting=contents.waiting(table), totals=contents.totals(table))
        if with_index and rows is None:
            tensors |= index_tensors(table, ids)
    return tensors


def write(
    op: str,
    path: str,
    tensors: Mapping[str, Tensor],
    metadata: Mapping[str, str],
    if_exists: str | None = None,
) -> str:
    """Returns the name of the state that the file leads to."""
    header, parts, sums = _checksums.with_checksums(metadata, tensors)
    catalog = Catalog([*map(Entry.dense, parts.values())], list(parts), header)
    _formats.write(op, path, catalog, safetensors.SUFFIX, if_exists)
    return metadata.get("position") or _checksums.position_of(sums)


def current_config(config: Config, native: _bags.Bags) -> Config:
    """The configuration, with the learning rate as it is now."""
    rate = {} if config.optimizer is None else {"learning_rate": native.learning_rate}
    return dataclasses.replace(config, settings=config.settings | rate)


def metadata_of(config: Config, steps: int) -> dict[str, str]:
    fields = {"steps": str(steps), "config": json.dumps(dataclasses.asdict(config))}
    return {"format": FORMAT, "version": str(VERSION), **fields}


def create(reader: Reader, config: Config, steps: int, ctx: Context) -> _bags.Bags:
    """Bags for the file's contents to go into."""
    with native_error_prefix(f"{reader.source}:"):
        native = config.create(ctx, skip_init=True)
    native.set_steps(steps)
    return native


def load_counters(native: _bags.Bags, counters: Mapping[int, Mapping[str, Any]]) -> None:
    """Gives tables that are being loaded their `waiting` and `totals`."""
    with _bags.Contents(native) as contents:
        steps = contents.steps()
    edits = [counters.get(table, {}) for table in range(max(counters, default=-1) + 1)]
    with _bags.Step() as step:
        step.plan_edits(native, edits, ("", "", steps))
        step.apply()


def restore(reader: Reader, config: Config, native: _bags.Bags) -> None:
    known, counters = set(), {}
    with autograd.pause(), cpu():
        for table, (rows, _) in enumerate(config.tables):
            ids = read_ids(reader, table, rows)
            with _bags.Contents(native) as contents:
                parts = parts_of(contents, table, (rows or 0) if ids is None else len(ids))
            for part in parts:
                reader.expect(part.name, part.dtype, part.shape)
                known |= {part.name, f"table.{table}.ids"}
            for name in {f"table.{table}.{own}" for own in INDEX} & reader.blocks.keys():
                reader.verify([name])
                known.add(name)
            if rows is None and ids is not None:
                counters[table] = read_counters(reader, table)
                known |= {f"table.{table}.{name}" for name in counters[table]}
                try:
                    native.add_keys(table, ids)
                except ValueError as error:
                    raise reader.damaged(str(error)) from None
                ids = None
            for part in parts:
                for block, values in reader.read(part.name, part.blocks()):
                    native.write(table, part.number, ids, block.start, values)
    for name in reader.blocks.keys() - known:
        raise reader.damaged(f"its settings have no place for {name}")
    try:
        load_counters(native, counters)
    except ValueError as error:
        raise reader.damaged(str(error)) from None
