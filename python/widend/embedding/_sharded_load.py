"""Checkpoints of sharded bags, which load into any layout. docs/distributed.md gives the format."""

import contextlib
import dataclasses
import os
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _formats, autograd, nd
from widend._errors import MXValueError
from widend._native import _bags
from widend.context import Context, cpu
from widend.embedding import _checkpoint, _manifest
from widend.embedding._checkpoint import Part, Reader
from widend.embedding._config import Config
from widend.embedding._manifest import Manifest
from widend.embedding._shards import Placement, Shard


class _ShardLoader:
    """Fills this rank's shard of one table from the shards that were saved."""

    def __init__(self, native: _bags.Bags, config: Config, number: int, own: Shard) -> None:
        self.native, self.config, self.number, self.own = native, config, number, own
        self.stored = 0  # The keys of a growing table, so far.

    def _saved_parts(self, saved: Shard, count: int) -> list[tuple[Part, bool]]:
        """Each part as the file should have it, and whether it has one number for each row."""
        with _bags.Contents(self.native) as contents:
            parts = _checkpoint.parts_of(contents, self.number, count)
        by_row = [
            part.name.endswith("squares") and "rowwise" in str(self.config.optimizer)
            for part in parts
        ]
        return [
            (part if lone else dataclasses.replace(part, shape=(count, len(saved.columns))), lone)
            for part, lone in zip(parts, by_row, strict=True)
        ]

    def _add_keys(self, reader: Reader, keys: NumpyArray[Any], again: bool) -> int:
        """Returns the first one's row. Every slice of a table's columns has the same keys."""
        if again and self.stored:
            with _bags.Contents(self.native) as contents:
                if not np.array_equal(contents.keys(self.number).asnumpy(), keys):
                    raise reader.damaged(
                        f"its keys of table {self.number} are not those of the other parts"
                    )
            return 0
        try:
            self.native.add_keys(self.number, nd.array(keys, dtype="int64"))
        except ValueError as error:
            raise reader.damaged(str(error)) from None
        self.stored += len(keys)
        return self.stored - len(keys)

    def load_from(self, reader: Reader, saved: Shard) -> None:
        own, shared = self.own, self.own.common_columns(saved)
        listed = _checkpoint.read_ids(reader, self.number, saved.rows)
        ids = None if listed is None else np.asarray(listed)
        first = 0
        if ids is not None and saved.rows is None:
            first = self._add_keys(reader, ids[own.holds(ids)], shared != own.columns)
        for part, by_row in self._saved_parts(
            saved, (saved.rows or 0) if ids is None else len(ids)
        ):
            reader.expect(part.name, part.dtype, part.shape)
            if own.rows and self.config.init != "zeros":
                self.native.part(self.number, part.number)._prepare_write()  # For huge pages.
            next_row = first
            for block, values in reader.read(part.name, part.blocks()):
                names = np.arange(block.start, block.stop) if ids is None else ids[block]
                names = names if saved.rows is None else saved.ids_of(names)
                positions = np.flatnonzero(own.holds(names))
                rows = (
                    np.arange(next_row, next_row + len(positions))
                    if own.rows is None
                    else names[positions] // own.modulus
                )
                next_row += len(positions)
                if len(positions):
                    self._write(
                        part,
                        nd.array(rows, dtype="int64"),
                        values[positions],
                        None if by_row else saved,
                    )

    def _write(self, part: Part, rows: nd.NDArray, values: nd.NDArray, saved: Shard | None) -> None:
        """`values` has the columns of `saved`, if that is given."""
        if saved and saved.columns != self.own.columns:
            shared = self.own.common_columns(saved)
            to, source = (
                slice(shared.start - s.columns.start, shared.stop - s.columns.start)
                for s in (self.own, saved)
            )
            with _bags.Contents(self.native) as contents:
                device = contents.read(self.number, part.number, None, 0, 0).context
                known = contents.read(
                    self.number, part.number, rows.as_in_context(device), 0, len(rows)
                )
            known[:, to] = values[:, source]
            values = known
        self.native.write(self.number, part.number, rows, 0, values)


def _manifest_of_file(reader: Reader) -> Manifest:
    config, steps = _checkpoint.read_config(reader)
    placements = [Placement("table", 0)] * len(config.tables)
    return Manifest(config, steps, "row", placements, 1, reader.fingerprint)


class Checkpoint:
    """A checkpoint's folder, or the file of unsharded bags as its only part."""

    def __init__(self, op: str, path: str) -> None:
        self.op, self.path, self.is_folder = op, path, os.path.isdir(path)
        if self.is_folder:
            self.manifest = _manifest.read(op, path)
            return
        with _formats.opened(op, path) as source:
            self.manifest = _manifest_of_file(Reader(source))

    @contextlib.contextmanager
    def _part(self, rank: int) -> Iterator[Reader]:
        manifest = self.manifest
        with _formats.opened(
            self.op, manifest.part_path(self.path, rank) if self.is_folder else self.path
        ) as source:
            reader = Reader(source)
            if self.is_folder:
                if not manifest.part_metadata(rank).items() <= reader.metadata.items():
                    raise reader.damaged(f"it is not rank {rank}'s part of this checkpoint")
                reader.check_header()
            elif _manifest_of_file(reader) != manifest:
                raise MXValueError(f"{reader.source} was replaced while it was being loaded")
            yield reader

    def restore(self, native: _bags.Bags, shards: Sequence[Shard], checked: Container[int]) -> None:
        """Fills uninitialised bags. It opens the parts that they need, and the `checked` ones."""
        manifest = self.manifest
        native.set_steps(manifest.steps)
        tables = [
            _ShardLoader(native, manifest.config, number, own) for number, own in enumerate(shards)
        ]
        for rank in range(manifest.ranks):
            pairs = zip(manifest.config.tables, manifest.placements, strict=True)
            saved = [placement.shard(shape, rank, manifest.ranks) for shape, placement in pairs]
            wanted = [table for table in tables if table.own.common_columns(saved[table.number])]
            if wanted or rank in checked:
                with self._part(rank) as reader, autograd.pause(), cpu():
                    for table in wanted:
                        table.load_from(reader, saved[table.number])


def load_unsharded(path: str, ctx: Context) -> tuple[Config, _bags.Bags]:
    saved = Checkpoint("EmbeddingBags.load", path)
    config = saved.manifest.config
    native = config.create(ctx, skip_init=True)
    shards = [Shard(rows, range(width)) for rows, width in config.tables]
    saved.restore(native, shards, range(saved.manifest.ranks))
    return config, native
