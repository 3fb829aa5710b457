"""The tables of a checkpoint or a delta, in a file or in a folder of parts, read range by range."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _dtypes, _formats, autograd
from widend._errors import MXValueError
from widend._formats.blocks import Block
from widend.context import cpu
from widend.embedding._checkpoint import PARTS
from widend.embedding._reader import Reader
from widend.embedding._sharded_load import Checkpoint
from widend.embedding._shards import Shard


def id_ranges(count: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover a list of ids, each short enough to hold."""
    return ((first, min(count, first + 2**18)) for first in range(0, count, 2**18))


def _identity(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_ino, status.st_size, status.st_mtime_ns


class _File:
    """It keeps no descriptor, since a chain may have more files than a process may open."""

    def __init__(self, op: str, path: str, reader: Reader) -> None:
        reader.verify()
        self._op, self._path, self.damaged = op, path, reader.damaged
        self.blocks: Mapping[str, Block] = reader.blocks
        self.metadata = reader.metadata
        self._identity = _identity(reader.file.fileno())

    def block(self, name: str) -> Block:
        if name not in self.blocks:
            raise self.damaged(f"{name} is missing")
        return self.blocks[name]

    def rows(self, name: str, first: int, last: int) -> NumpyArray[Any]:
        with _formats.opened(self._op, self._path) as source, autograd.pause(), cpu():
            if _identity(source.file.fileno()) != self._identity:
                raise MXValueError(f"{source.label} was replaced while it was being read")
            block = dataclasses.replace(self.block(name), source=source)
            return np.asarray(block.rows(first, last).read())


class SavedRows:
    """The rows of one table that have one residue, whose columns may lie in several files."""

    def __init__(self, table: int, shards: list[tuple[Shard, _File]]) -> None:
        self._prefix = f"table.{table}."
        self._shards = sorted(shards, key=lambda pair: pair[0].columns.start)
        self.shard, self._file = self._shards[0]
        self.parts = [name for name in PARTS if self.has(name)]
        ids = self._file.blocks.get(self._prefix + "ids")
        self._count = ids.shape[0] if ids else self.shard.rows
        lists = {"ids": (), "removed": (), "waiting": (2,), "totals": ()}
        for _, file in self._shards:
            for name in {"weights", *self.parts}:
                block = file.blocks.get(self._prefix + name)
                fits = block and len(block.shape) == 2 and block.dtype in _dtypes.CODES
                if not (block and fits and block.shape[0] == self._count):
                    raise file.damaged(f"{self._prefix}{name} should have {self._count} rows")
            for name, rest in lists.items():
                block = file.blocks.get(self._prefix + name)
                if block and (block.dtype != "int64" or not block.shape or block.shape[1:] != rest):
                    raise file.damaged(f"{self._prefix}{name} is {block.dtype} {block.shape}")

    def __len__(self) -> int:
        return self._count or 0

    def damaged(self, name: str, fault: str) -> Exception:
        return self._file.damaged(f"{self._prefix}{name} {fault}")

    def has(self, name: str) -> bool:
        return self._prefix + name in self._file.blocks

    def length(self, name: str) -> int:
        return self._file.block(self._prefix + name).shape[0]

    def whole(self, name: str) -> NumpyArray[Any]:
        return self._file.rows(self._prefix + name, 0, self.length(name))

    def blocks(self, name: str) -> Iterator[NumpyArray[Any]]:
        return (self._file.rows(self._prefix + name, *at) for at in id_ranges(self.length(name)))

    def id_blocks(self) -> Iterator[NumpyArray[Any]]:
        return (self.ids(*at) for at in id_ranges(len(self)))

    def ids(self, first: int, last: int) -> NumpyArray[Any]:
        """Those of a range of the saved rows, in the whole table."""
        own = (
            self._file.rows(self._prefix + "ids", first, last)
            if self.has("ids")
            else np.arange(first, last)
        )
        return own if self.shard.rows is None else self.shard.ids_of(own)

    def rows(self, part: str, first: int, last: int, is_one_number: bool) -> NumpyArray[Any]:
        """Whole rows. A part that `is_one_number` for each row is the same in all the files."""
        files = self._shards[:1] if is_one_number else self._shards
        blocks = [file.rows(self._prefix + part, first, last) for _, file in files]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


class SavedTables:
    """Making one verifies the checksums."""

    def __init__(self, op: str, path: str, wants_delta: bool | None) -> None:
        saved = Checkpoint(op, path, wants_delta)
        self.manifest = manifest = saved.manifest
        self._files = []
        for rank in range(manifest.ranks):
            with saved.part(rank) as reader:
                self._files.append(_File(op, saved.path_of(rank), reader))

    def drops(self, what: str) -> list[int]:
        """The tables whose other "rows", or other "waiting" keys, a delta drops."""
        file = self._files[0]
        try:
            return [
                int(table) for table in json.loads(file.metadata.get("drops", "{}")).get(what, [])
            ]
        except (AttributeError, TypeError, ValueError, RecursionError):
            raise file.damaged("its `drops` are unusable") from None

    def rows_of(self, table: int) -> list[SavedRows]:
        manifest = self.manifest
        shape, placement = manifest.config.tables[table], manifest.placements[table]
        groups: dict[int, list[tuple[Shard, _File]]] = {}
        for rank, file in enumerate(self._files):
            if (shard := placement.shard(shape, rank, manifest.ranks)).rows != 0:
                groups.setdefault(shard.residue, []).append((shard, file))
        return [SavedRows(table, shards) for shards in groups.values()]
