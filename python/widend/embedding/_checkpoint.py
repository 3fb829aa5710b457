"""Saved EmbeddingBags. docs/embedding-bags.md gives the format."""

import dataclasses
import json
import os
from collections.abc import Iterator

from widend import _bags, _dtypes, _safetensors, _whole_files, autograd
from widend._errors import BadValue, file_errors
from widend._safetensors import Tensor
from widend.base import MXNetError
from widend.context import Context, cpu
from widend.embedding._config import Config
from widend.nd import NDArray, _streaming

FORMAT, VERSION = "widend.EmbeddingBags", 1
# In the order of widend::TablePart.
_PARTS = ("weights", "momentum", "squares")


@dataclasses.dataclass(frozen=True)
class _Part:
    table: int
    number: int
    dtype: int
    shape: tuple[int, int]  # In the file.

    @property
    def name(self) -> str:
        return f"table.{self.table}.{_PARTS[self.number]}"

    def blocks(self) -> Iterator[slice]:
        """Ranges of rows that are small enough to copy."""
        rows, columns = self.shape
        step = max(1, 2**21 // max(columns * _dtypes.item_size(self.dtype), 16))
        return (slice(first, min(rows, first + step)) for first in range(0, rows, step))


def _parts(contents: _bags.Contents, table: int, rows: int) -> list[_Part]:
    empty = [contents.read(table, number, None, 0, 0) for number in range(len(_PARTS))]
    return [
        _Part(table, number, array._dtype_code, (rows, array.shape[1]))
        for number, array in enumerate(empty)
        if array is not None
    ]


def _tensors(contents: _bags.Contents, table: int, rows: int | None) -> Iterator[Tensor]:
    ids = contents.keys(table) if rows is None else contents.written_rows(table)

    def chunks(part: _Part) -> Iterator[memoryview]:
        for block in part.blocks():
            chosen = None if rows is None else ids
            values = contents.read(table, part.number, chosen, block.start, block.stop)
            yield from _streaming.chunks(values)

    for part in _parts(contents, table, (rows or 0) if ids is None else len(ids)):
        yield Tensor(part.name, part.dtype, part.shape, chunks(part))
    if ids is not None:
        yield Tensor(f"table.{table}.ids", ids._dtype_code, ids.shape, _streaming.chunks(ids))


def save(fname: _whole_files.Path, config: Config, native: _bags.Bags) -> None:
    path = _whole_files.checked_path(fname, "EmbeddingBags.save: `path`:")
    with _bags.Contents(native) as contents, autograd.pause():
        described = dataclasses.asdict(config)
        if config.optimizer is not None:
            described["settings"]["learning_rate"] = native.learning_rate
        metadata = {
            "format": FORMAT,
            "version": str(VERSION),
            "steps": str(contents.steps()),
            "config": json.dumps(described),
        }
        tensors = [
            tensor
            for table, (rows, _) in enumerate(config.tables)
            for tensor in _tensors(contents, table, rows)
        ]
        with file_errors("EmbeddingBags.save", path):
            _whole_files.replace(path, *_safetensors.encode(tensors, metadata))


def _described(reader: _safetensors.Reader) -> tuple[Config, int]:
    metadata = reader.metadata
    if metadata.get("format") != FORMAT:
        raise BadValue(f"{reader.source} is a safetensors file, but not saved EmbeddingBags")
    if metadata.get("version") != str(VERSION):
        raise BadValue(
            f"{reader.source} has format version {metadata.get('version')}, but this widend reads "
            f"version {VERSION}; upgrade widend"
        )
    try:
        config, steps = Config(**json.loads(metadata["config"])).checked(), int(metadata["steps"])
        if not 0 <= steps < 2**63 - 1:
            raise ValueError(f"the step count is {steps}")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise reader.damaged(f"its settings are unusable: {error}") from None
    return config, steps


def _read_ids(reader: _safetensors.Reader, table: int, rows: int | None) -> NDArray | None:
    name = f"table.{table}.ids"
    if name not in reader.entries and rows is not None:
        return None
    reader.expect(name, _dtypes.CODES["int64"], (None,))
    ids = reader.array(name)
    if rows is not None and len(ids):
        ascending = not (ids[1:] <= ids[:-1]).sum()
        if not ascending or int(ids[0]) < 0 or int(ids[-1]) >= rows:
            raise reader.damaged(f"{name} must ascend within the table's {rows} rows")
    return ids


def _restore(reader: _safetensors.Reader, config: Config, native: _bags.Bags) -> None:
    known = set()
    for table, (rows, _) in enumerate(config.tables):
        ids = _read_ids(reader, table, rows)
        with _bags.Contents(native) as contents:
            parts = _parts(contents, table, (rows or 0) if ids is None else len(ids))
        for part in parts:
            reader.expect(part.name, part.dtype, part.shape)
            known |= {part.name, f"table.{table}.ids"}
        if rows is None and ids is not None:
            try:
                native.add_keys(table, ids)
            except ValueError as error:
                raise reader.damaged(str(error)) from None
            ids = None
        for part in parts:
            for block in part.blocks():
                native.write(table, part.number, ids, block.start, reader.array(part.name, block))
    for name in reader.entries.keys() - known:
        raise reader.damaged(f"its settings have no place for {name}")


def load(fname: _whole_files.Path, ctx: Context) -> tuple[Config, _bags.Bags]:
    path = _whole_files.checked_path(fname, "EmbeddingBags.load: `path`:")
    with file_errors("EmbeddingBags.load", path), open(path, "rb") as file, autograd.pause(), cpu():
        size = os.fstat(file.fileno()).st_size
        reader = _safetensors.Reader(file, size, f"EmbeddingBags.load: {path!r}")
        config, steps = _described(reader)
        try:
            native = config.create(ctx, blank=True)
        except MXNetError as error:
            raise type(error)(f"{reader.source}: {error}") from None
        native.set_steps(steps)
        _restore(reader, config, native)
    return config, native
