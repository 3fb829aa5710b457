"""Saved EmbeddingBags. docs/embedding-bags.md gives the format."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterator

from widend import _bags, _dtypes, _safetensors, _whole_files, autograd
from widend._errors import BadValue, file_errors
from widend._handle import HostBytes
from widend.base import MXNetError
from widend.context import Context, cpu
from widend.embedding._config import Config
from widend.nd import NDArray, _streaming

FORMAT, VERSION = "widend.EmbeddingBags", 1
# In the order of widend::TablePart.
_PARTS = ("weights", "momentum", "squares")


def _parts(contents: _bags.Contents, table: int) -> dict[str, NDArray]:
    found = {name: contents.part(table, number) for number, name in enumerate(_PARTS)}
    return {f"table.{table}.{name}": a.detach() for name, a in found.items() if a is not None}


def _row_blocks(array: NDArray, count: int) -> Iterator[slice]:
    """Cuts `count` rows of `array` into blocks that are small enough to copy."""
    row_bytes = array.shape[1] * _dtypes.item_size(array._dtype_code)
    step = max(1, 2**22 // max(row_bytes, 64))
    return (slice(first, min(count, first + step)) for first in range(0, count, step))


def _chosen_rows(array: NDArray, rows: NDArray) -> Iterator[memoryview]:
    for block in _row_blocks(array, len(rows)):
        yield from _streaming.chunks(array.take(rows[block]))


def _tensors(contents: _bags.Contents, table: int, growing: bool) -> list[_safetensors.Tensor]:
    ids = contents.keys(table) if growing else contents.written_rows(table)
    whole = _parts(contents, table)
    tensors = []
    if ids is not None and not growing:
        for name, array in whole.items():
            shape, chunks = (len(ids), array.shape[1]), functools.partial(_chosen_rows, array, ids)
            tensors.append(_safetensors.Tensor(name, array._dtype_code, shape, chunks))
        whole = {}
    if ids is not None:
        whole[f"table.{table}.ids"] = ids
    for name, array in whole.items():
        chunks = functools.partial(_streaming.chunks, array)
        tensors.append(_safetensors.Tensor(name, array._dtype_code, array.shape, chunks))
    return tensors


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
            for tensor in _tensors(contents, table, growing=rows is None)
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


def _read_part(
    reader: _safetensors.Reader, name: str, array: NDArray, rows: NDArray | None
) -> None:
    count = len(array) if rows is None else len(rows)
    if rows is None and array.context.device_type == "cpu":
        reader.read_into(name, memoryview(HostBytes(array, writable=True)))
        return
    for block in _row_blocks(array, count):
        array[block if rows is None else rows[block]] = reader.array(name, block)


def _restore(reader: _safetensors.Reader, config: Config, native: _bags.Bags) -> None:
    known = set()
    for table, (rows, _) in enumerate(config.tables):
        ids = _read_ids(reader, table, rows)
        with _bags.Contents(native) as contents:
            for name, array in _parts(contents, table).items():
                shape = (len(array) if ids is None else len(ids), array.shape[1])
                reader.expect(name, array._dtype_code, shape)
                known |= {name, f"table.{table}.ids"}
        if rows is None and ids is not None:
            try:
                native.add_keys(table, ids)
            except ValueError as error:
                raise reader.damaged(str(error)) from None
            ids = None
        with _bags.Contents(native) as contents:
            for name, array in _parts(contents, table).items():
                _read_part(reader, name, array, ids)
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
