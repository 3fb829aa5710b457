"""Saved EmbeddingBags. docs/embedding-bags.md gives the format."""

import dataclasses
import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from widend import _dtypes, _formats, autograd
from widend._arguments import Path, checked_path
from widend._errors import MXValueError
from widend._formats import safetensors
from widend._formats.blocks import Block, Source
from widend._formats.catalog import ArrayPart, Catalog, Entry
from widend._native import _bags
from widend._native._handle import HostBytes
from widend.base import MXNetError
from widend.context import Context, cpu
from widend.embedding import _checksums
from widend.embedding._config import Config
from widend.nd import NDArray

FORMAT, VERSION = "widend.EmbeddingBags", 2
READABLE = (1, VERSION)  # Version 1 has no checksums.
# In the order of widend::TablePart.
PARTS = ("weights", "momentum", "squares")


@dataclasses.dataclass(frozen=True)
class Part:
    table: int
    number: int
    dtype: int
    shape: tuple[int, int]  # In the file.

    @property
    def name(self) -> str:
        return f"table.{self.table}.{PARTS[self.number]}"

    def blocks(self) -> Iterator[slice]:
        """Ranges of rows that are small enough to copy."""
        rows, columns = self.shape
        step = max(1, 2**21 // max(columns * _dtypes.item_size(self.dtype), 16))
        return (slice(first, min(rows, first + step)) for first in range(0, rows, step))


def parts_of(contents: _bags.Contents, table: int, rows: int) -> list[Part]:
    empty = [contents.read(table, number, None, 0, 0) for number in range(len(PARTS))]
    return [
        Part(table, number, array._dtype_code, (rows, array.shape[1]))
        for number, array in enumerate(empty)
        if array is not None
    ]


def _tensors(
    contents: _bags.Contents, table: int, rows: int | None
) -> Iterator[tuple[str, ArrayPart]]:
    ids = contents.keys(table) if rows is None else contents.written_rows(table)

    def produced(part: Part) -> ArrayPart:
        def pieces() -> Iterator[NDArray]:
            chosen = None if rows is None else ids
            for block in part.blocks():
                yield contents.read(table, part.number, chosen, block.start, block.stop)

        size = _dtypes.item_size(part.dtype)
        return ArrayPart(_dtypes.NAMES[part.dtype], size, part.shape, pieces)

    for part in parts_of(contents, table, (rows or 0) if ids is None else len(ids)):
        yield part.name, produced(part)
    if ids is not None:
        yield f"table.{table}.ids", ArrayPart.of(ids)


def write(
    op: str,
    path: str,
    contents: _bags.Contents,
    heights: Sequence[int | None],
    metadata: dict[str, str],
) -> None:
    with autograd.pause():
        tensors = {
            name: part
            for table, rows in enumerate(heights)
            for name, part in _tensors(contents, table, rows)
        }
        metadata, parts = _checksums.with_checksums(metadata, tensors)
        catalog = Catalog([*map(Entry.dense, parts.values())], list(parts), metadata)
        _formats.write(op, path, catalog, safetensors.SUFFIX)


def current_config(config: Config, native: _bags.Bags) -> Config:
    """The configuration, with the learning rate as it is now."""
    rate = {} if config.optimizer is None else {"learning_rate": native.learning_rate}
    return dataclasses.replace(config, settings=config.settings | rate)


def save(fname: Path, config: Config, native: _bags.Bags) -> None:
    path = checked_path(fname, "EmbeddingBags.save: `path`:")
    with _bags.Contents(native) as contents:
        metadata = {
            "format": FORMAT,
            "version": str(VERSION),
            "steps": str(contents.steps()),
            "config": json.dumps(dataclasses.asdict(current_config(config, native))),
        }
        write("EmbeddingBags.save", path, contents, [rows for rows, _ in config.tables], metadata)


class Reader:
    def __init__(self, source: Source) -> None:
        source = dataclasses.replace(source, kind=safetensors.SUFFIX)
        catalog = _formats.scan(source)
        self.source, self.damaged, self.metadata = source.label, source.damaged, catalog.metadata
        self.blocks = {
            str(key): cast(Block, entry.parts[0]) for key, entry in catalog.keyed() if entry
        }
        self._checksums: dict[str, int] = {}

    def check_header(self) -> None:
        """Verifies the header's checksum. Call it once the format and the version are known."""
        has_checksums = _checksums.FIELD in self.metadata or _checksums.TENSOR in self.blocks
        if self.metadata["version"] == "1" and not has_checksums:
            return
        if self.metadata.get(_checksums.FIELD) != _checksums.of_header(self.metadata, self.blocks):
            raise self.damaged("its header does not match its checksum")
        self.expect(_checksums.TENSOR, _dtypes.CODES["uint8"], (len(self.blocks) - 1, 4))
        sums = self.blocks.pop(_checksums.TENSOR).read().asnumpy().view("<u4")
        self._checksums = dict(zip(sorted(self.blocks), sums[:, 0].tolist(), strict=True))

    @property
    def fingerprint(self) -> str:
        """Tells files apart by their contents, if they have checksums."""
        return _checksums.of_json(self._checksums)

    def read(self, name: str, blocks: Iterable[slice]) -> Iterator[tuple[slice, NDArray]]:
        """Ranges of rows that cover a tensor in order. It is checked when the last is taken."""
        wanted = self._checksums.get(name)
        total = 0 if wanted is None else int(self.metadata[_checksums.FIELD], 16)
        for block in blocks:
            values = self.blocks[name].rows(block.start, block.stop).read()
            if wanted is not None:
                total = zlib.crc32(memoryview(HostBytes(values, writable=False)), total)
            yield block, values
        if wanted not in (None, total):
            raise self.damaged(f"{name} does not match its checksum")

    def expect(self, name: str, dtype: int, shape: tuple[int | None, ...]) -> None:
        """Raises unless there is such a tensor. None stands for any extent."""
        block = self.blocks.get(name)
        if block is None:
            raise self.damaged(f"{name} is missing")
        pairs = zip(shape, block.shape, strict=False)
        fits = len(shape) == len(block.shape) and all(a is None or a == b for a, b in pairs)
        if block.dtype != _dtypes.NAMES[dtype] or not fits:
            raise self.damaged(
                f"{name} is {block.dtype} of shape {block.shape}, but should be "
                f"{_dtypes.NAMES[dtype]} of shape {shape}"
            )


def read_config(reader: Reader) -> tuple[Config, int]:
    metadata = reader.metadata
    if metadata.get("format") != FORMAT:
        raise MXValueError(f"{reader.source} is a .safetensors file, but not saved EmbeddingBags")
    if metadata.get("version") not in [str(version) for version in READABLE]:
        raise MXValueError(
            f"{reader.source} has format version {metadata.get('version')}, but this widend reads "
            f"versions up to {VERSION}; upgrade widend"
        )
    reader.check_header()
    try:
        config, steps = Config(**json.loads(metadata["config"])).checked(), int(metadata["steps"])
        if not 0 <= steps < 2**63 - 1:
            raise ValueError(f"the step count is {steps}")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise reader.damaged(f"its settings are unusable: {error}") from None
    return config, steps


def read_ids(reader: Reader, table: int, rows: int | None) -> NDArray | None:
    name = f"table.{table}.ids"
    if name not in reader.blocks and rows is not None:
        return None
    reader.expect(name, _dtypes.CODES["int64"], (None,))
    ((_, ids),) = reader.read(name, [slice(0, reader.blocks[name].shape[0])])
    if rows is not None and len(ids):
        ascending = not (ids[1:] <= ids[:-1]).sum()
        if not ascending or int(ids[0]) < 0 or int(ids[-1]) >= rows:
            raise reader.damaged(f"{name} must ascend within the table's {rows} rows")
    return ids


def _restore(reader: Reader, config: Config, native: _bags.Bags) -> None:
    known = set()
    for table, (rows, _) in enumerate(config.tables):
        ids = read_ids(reader, table, rows)
        with _bags.Contents(native) as contents:
            parts = parts_of(contents, table, (rows or 0) if ids is None else len(ids))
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
            for block, values in reader.read(part.name, part.blocks()):
                native.write(table, part.number, ids, block.start, values)
    for name in reader.blocks.keys() - known:
        raise reader.damaged(f"its settings have no place for {name}")


def load(path: str, ctx: Context) -> tuple[Config, _bags.Bags]:
    with _formats.opened("EmbeddingBags.load", path) as source, autograd.pause(), cpu():
        reader = Reader(source)
        config, steps = read_config(reader)
        try:
            native = config.create(ctx, skip_init=True)
        except MXNetError as error:
            raise type(error)(f"{reader.source}: {error}") from None
        native.set_steps(steps)
        _restore(reader, config, native)
    return config, native
