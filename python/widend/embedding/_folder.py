"""Checkpoints of sharded bags, which load into any layout. docs/distributed.md gives the format."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _bags, _formats, autograd, nd
from widend._errors import BadValue, file_errors
from widend._formats import whole_files
from widend.context import Context, cpu
from widend.embedding import _checkpoint
from widend.embedding._checkpoint import Part, Reader
from widend.embedding._config import Config
from widend.embedding._slices import SPLITS, Placement, Slice

FORMAT, VERSION = "widend.ShardedEmbeddingBags", 1
_MANIFEST = "manifest.json"
_PART_NAME = re.compile(r"([0-9a-f]{16})-rank\d+\.safetensors")


@dataclasses.dataclass(frozen=True)
class Manifest:
    config: Config
    steps: int
    sharding: str
    placements: Sequence[Placement]
    ranks: int
    token: str  # It tells the parts of one checkpoint from those of another.

    @classmethod
    def of(cls, config: Config, native: _bags.Bags, *layout: Any) -> "Manifest":
        with _bags.Contents(native) as contents:
            return cls(_checkpoint.current(config, native), contents.steps(), *layout)

    def part_path(self, folder: str, rank: int) -> str:
        return os.path.join(folder, f"{self.token}-rank{rank}.safetensors")

    def part_metadata(self, rank: int) -> dict[str, str]:
        return {
            "format": f"{FORMAT}.part",
            "version": str(VERSION),
            "token": self.token,
            "rank": str(rank),
        }


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_part(
    op: str, folder: str, manifest: Manifest, rank: int, slices: Sequence[Slice], native: _bags.Bags
) -> None:
    with file_errors(op, folder):
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        with _bags.Contents(native) as contents:
            heights = [own.rows for own in slices]
            _checkpoint.write(
                op,
                manifest.part_path(folder, rank),
                contents,
                heights,
                manifest.part_metadata(rank),
            )
        _sync(folder)


def remove_part(folder: str, manifest: Manifest, rank: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(manifest.part_path(folder, rank))


def publish(op: str, folder: str, manifest: Manifest) -> None:
    """Makes the parts the folder's checkpoint, and then removes all others."""
    text = json.dumps(
        {"format": FORMAT, "version": VERSION, **dataclasses.asdict(manifest)}
    ).encode()
    with file_errors(op, folder):
        present = set(os.listdir(folder))
        for rank in range(manifest.ranks):
            if os.path.basename(manifest.part_path(folder, rank)) not in present:
                raise BadValue(
                    f"{op}: rank 0 does not see rank {rank}'s part in {folder!r}; all "
                    "ranks must share that folder"
                )
        with whole_files.replacing(os.path.join(folder, _MANIFEST), len(text)) as file:
            file.write(text)
        _sync(folder)
    for name in present:
        if (match := _PART_NAME.fullmatch(name)) and match[1] != manifest.token:
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(folder, name))


def _read_manifest(op: str, folder: str) -> Manifest:
    path = os.path.join(folder, _MANIFEST)
    with file_errors(op, path), open(path, "rb") as file:
        text = file.read()
    try:
        fields = dict(json.loads(text))
        if fields.pop("format") != FORMAT:
            raise ValueError("it is of another format")
        version = fields.pop("version")
        if version == VERSION:
            fields["config"] = Config(**fields["config"]).checked()
            return _checked(Manifest(**fields))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise BadValue(
            f"{op}: {path!r} is damaged or not the manifest of sharded bags: {error}"
        ) from None
    raise BadValue(
        f"{op}: {path!r} has format version {version}, but this widend reads version "
        f"{VERSION}; upgrade widend"
    )


def _checked(manifest: Manifest) -> Manifest:
    placed = [Placement(*pair) for pair in manifest.placements]
    numbers = [manifest.steps, manifest.ranks, *(own.first_rank for own in placed)]
    if not (
        all(type(number) is int and 0 <= number < 2**63 - 1 for number in numbers)
        and manifest.ranks < 2**31
        and len(placed) == len(manifest.config.tables)
        and all(own.split in SPLITS and own.first_rank < manifest.ranks for own in placed)
        and _PART_NAME.fullmatch(f"{manifest.token}-rank0.safetensors")
        and not manifest.config.quantization
    ):
        raise ValueError("its fields do not fit together")
    return dataclasses.replace(manifest, placements=placed)


class _Table:
    """Fills one table's slice from saved slices."""

    def __init__(self, native: _bags.Bags, config: Config, number: int, own: Slice) -> None:
        self.native, self.config, self.number, self.own = native, config, number, own
        self.stored = 0  # The keys of a growing table, so far.

    def _saved_parts(self, saved: Slice, count: int) -> list[tuple[Part, bool]]:
        """Each as the file should have it, and whether it has one number for a whole row."""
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

    def take(self, reader: Reader, saved: Slice) -> None:
        own, shared = self.own, self.own.shares_with(saved)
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
            for block in part.blocks():
                names = np.arange(block.start, block.stop) if ids is None else ids[block]
                names = names if saved.rows is None else saved.ids_of(names)
                places = np.flatnonzero(own.holds(names))
                rows = (
                    np.arange(next_row, next_row + len(places))
                    if own.rows is None
                    else names[places] // own.modulus
                )
                next_row += len(places)
                if len(places):
                    values = reader.blocks[part.name].rows(block.start, block.stop).read()[places]
                    self._write(
                        part, nd.array(rows, dtype="int64"), values, None if by_row else saved
                    )

    def _write(self, part: Part, rows: nd.NDArray, values: nd.NDArray, saved: Slice | None) -> None:
        """`values` has the columns of `saved`, if that is given."""
        if saved and saved.columns != self.own.columns:
            shared = self.own.shares_with(saved)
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


class Saved:
    """A checkpoint's folder, or the file of unsharded bags as its only part."""

    def __init__(self, op: str, path: str) -> None:
        self.op, self.path, self.is_folder = op, path, os.path.isdir(path)
        if self.is_folder:
            self.manifest = _read_manifest(op, path)
            return
        with _formats.opened(op, path) as source:
            config, steps = _checkpoint.described(Reader(source))
        self.manifest = Manifest(
            config, steps, "row", [Placement("table", 0)] * len(config.tables), 1, ""
        )

    @contextlib.contextmanager
    def _part(self, rank: int) -> Iterator[Reader]:
        manifest = self.manifest
        with _formats.opened(
            self.op, manifest.part_path(self.path, rank) if self.is_folder else self.path
        ) as source:
            reader = Reader(source)
            if (
                self.is_folder
                and not manifest.part_metadata(rank).items() <= reader.metadata.items()
            ):
                raise reader.damaged(f"it is not rank {rank}'s part of this checkpoint")
            if not self.is_folder and _checkpoint.described(reader) != (
                manifest.config,
                manifest.steps,
            ):
                raise BadValue(f"{reader.source} was replaced while it was being loaded")
            yield reader

    def restore(self, native: _bags.Bags, slices: Sequence[Slice]) -> None:
        """Fills blank bags. It opens only the parts that have something for them."""
        manifest = self.manifest
        native.set_steps(manifest.steps)
        tables = [_Table(native, manifest.config, number, own) for number, own in enumerate(slices)]
        for rank in range(manifest.ranks):
            pairs = zip(manifest.config.tables, manifest.placements, strict=True)
            saved = [placement.slice(shape, rank, manifest.ranks) for shape, placement in pairs]
            wanted = [table for table in tables if table.own.shares_with(saved[table.number])]
            if wanted:
                with self._part(rank) as reader, autograd.pause(), cpu():
                    for table in wanted:
                        table.take(reader, saved[table.number])


def load_whole(path: str, ctx: Context) -> tuple[Config, _bags.Bags]:
    saved = Saved("EmbeddingBags.load", path)
    config = saved.manifest.config
    native = config.create(ctx, blank=True)
    saved.restore(native, [Slice(rows, range(width)) for rows, width in config.tables])
    return config, native
