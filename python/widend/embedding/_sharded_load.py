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
from widend.embedding._checkpoint import Part
from widend.embedding._config import Config
from widend.embedding._inputs import on_host
from widend.embedding._manifest import Manifest
from widend.embedding._reader import Reader, check_kind, read_config, read_counters, read_ids
from widend.embedding._shards import Placement, Shard, totals_for


class _ShardLoader:
    """Fills this rank's shard of one table from the shards that were saved."""

    def __init__(self, native: _bags.Bags, config: Config, number: int, own: Shard) -> None:
        self.native, self.config, self.number, self.own = native, config, number, own
        self._residues: set[int] = set()  # Those whose keys it has.
        self._counters: dict[Shard, dict[str, nd.NDArray]] = {}  # Of a shard of each residue.

    def _saved_parts(self, saved: Shard, count: int) -> list[tuple[Part, bool]]:
        """Each part as the file should have it, and whether it has one number for each row."""
        with _bags.Contents(self.native) as contents:
            parts = _checkpoint.parts_of(contents, self.number, count)
        by_row = [self.config.is_one_number(_checkpoint.PARTS[part.number]) for part in parts]
        return [
            (part if lone else dataclasses.replace(part, shape=(count, len(saved.columns))), lone)
            for part, lone in zip(parts, by_row, strict=True)
        ]

    def _add_keys(self, reader: Reader, keys: NumpyArray[Any], again: bool) -> None:
        """Every slice of a table's columns has the same keys."""
        if again:
            with _bags.Contents(self.native) as contents:
                if not np.array_equal(contents.ids(self.number).asnumpy(), keys):
                    raise reader.damaged(
                        f"its keys of table {self.number} are not those of the other parts"
                    )
            return
        try:
            self.native.add_keys(self.number, nd.array(keys, dtype="int64"))
        except ValueError as error:
            raise reader.damaged(str(error)) from None

    def counters(self) -> dict[str, nd.NDArray]:
        """This shard's `waiting` and `totals`."""
        saved, found = self._counters, {}
        if lists := [np.asarray(own["waiting"]) for own in saved.values() if "waiting" in own]:
            pairs = np.concatenate(lists)
            found["waiting"] = pairs[self.own.holds(pairs[:, 0])]
        if totals := [(s, own["totals"].asnumpy()) for s, own in saved.items() if "totals" in own]:
            found["totals"] = totals_for(self.own, totals)
        return {name: on_host(values) for name, values in found.items()}

    def count_from(self, reader: Reader, saved: Shard) -> None:
        if saved.rows is None and self.own.rows is None:
            self._counters[saved._replace(columns=range(0))] = read_counters(reader, self.number)

    def load_from(self, reader: Reader, saved: Shard) -> None:
        own = self.own
        listed = read_ids(reader, self.number, saved.rows)
        ids = None if listed is None else np.asarray(listed)
        if ids is not None and saved.rows is None:
            self._add_keys(reader, ids[own.holds(ids)], saved.residue in self._residues)
            self._residues.add(saved.residue)
        for part, by_row in self._saved_parts(
            saved, (saved.rows or 0) if ids is None else len(ids)
        ):
            reader.expect(part.name, part.dtype, part.shape)
            if own.rows and self.config.table(self.number).init != "zeros":
                self.native.part(self.number, part.number)._prepare_write()  # For huge pages.
            for block, values in reader.read(part.name, part.blocks()):
                names = np.arange(block.start, block.stop) if ids is None else ids[block]
                names = names if saved.rows is None else saved.ids_of(names)
                positions = np.flatnonzero(own.holds(names))
                rows = names[positions] if own.rows is None else names[positions] // own.modulus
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
                known = contents.read(self.number, part.number, rows, 0, len(rows))
            known[:, to] = values[:, source]
            values = known
        self.native.write(self.number, part.number, rows, 0, values)


def _manifest_of_file(reader: Reader) -> Manifest:
    config, steps = read_config(reader, wants_delta=None)
    placements = [Placement("table", 0)] * len(config.tables)
    version, follows = int(reader.metadata["version"]), reader.metadata.get("follows")
    layout = "row", placements, 1, reader.fingerprint
    return Manifest(config, steps, *layout, version, reader.position, follows)


class Checkpoint:
    """The folder of a checkpoint or a delta, or the file of unsharded bags as its only part."""

    def __init__(self, op: str, path: str, wants_delta: bool | None = False) -> None:
        self.op, self.path, self.is_folder = op, path, os.path.isdir(path)
        if self.is_folder:
            self.manifest = _manifest.read(op, path)
        else:
            with _formats.opened(op, path) as source:
                self.manifest = _manifest_of_file(Reader(source))
        check_kind(f"{op}: {path!r}", self.manifest.follows is not None, wants_delta)

    def path_of(self, rank: int) -> str:
        return self.manifest.part_path(self.path, rank) if self.is_folder else self.path

    @contextlib.contextmanager
    def part(self, rank: int) -> Iterator[Reader]:
        manifest = self.manifest
        with _formats.opened(self.op, self.path_of(rank)) as source:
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
            # The first rank takes the totals of all, even of those whose keys it never gets.
            counted = [
                table
                for table in tables
                if saved[table.number].rows is None and table.own.rows is None
                if table in wanted or table.own.residue == 0
            ]
            if wanted or counted or rank in checked:
                with self.part(rank) as reader, autograd.pause(), cpu():
                    for table in wanted:
                        table.load_from(reader, saved[table.number])
                    for table in counted:
                        table.count_from(reader, saved[table.number])
        _checkpoint.load_counters(native, {table.number: table.counters() for table in tables})


def load_unsharded(path: str, ctx: Context) -> tuple[Config, _bags.Bags, str]:
    saved = Checkpoint("EmbeddingBags.load", path)
    config = saved.manifest.config
    native = config.create(ctx, skip_init=True)
    shards = [Shard(rows, range(width)) for rows, width in config.tables]
    saved.restore(native, shards, range(saved.manifest.ranks))
    return config, native, saved.manifest.position
