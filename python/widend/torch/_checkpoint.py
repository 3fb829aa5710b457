"""Loading tables through `torch.distributed.checkpoint`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed import checkpoint

from widend.embedding._state_dict import SCALARS
from widend.torch._resharding import Assembler, Piece, by_table


@dataclasses.dataclass
class _Table:
    assembler: Assembler
    targets: Mapping[str, torch.Tensor]
    waiting: int  # The pieces that have yet to be read.

    def finish(self) -> None:
        for part, tensor in self.assembler.result().items():
            if tensor is not self.targets[part]:
                self.targets[part].set_(tensor)


@dataclasses.dataclass
class _SavedPiece:
    table: _Table
    piece: Piece | None
    names: Mapping[str, str]  # By part.
    waiting: int = 0  # The reads that have yet to end.
    tensors: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)  # By name.


class LoadPlanner(checkpoint.DefaultLoadPlanner):  # type: ignore[misc]
    """The `planner` with which `torch.distributed.checkpoint.load` reads widend's tables.

    It gives growing tables the size that was saved, and loads tables into any sharding, on any
    number of ranks. Everything else loads as with `DefaultLoadPlanner`, whose arguments it takes.
    """

    __module__ = "widend.torch"
    if TYPE_CHECKING:
        metadata: Any
        state_dict: dict[str, Any]

    def _tables(self) -> Iterator[tuple[dict[Any, dict[str, str]], dict[Any, dict[str, str]]]]:
        """The names of each table in the state, and in the checkpoint."""
        prefixes = [
            name.removesuffix(SCALARS[0]) for name in self.state_dict if name.endswith(SCALARS[0])
        ]
        for prefix in prefixes:
            if all(prefix + name in self.state_dict for name in SCALARS):
                saved = by_table(self.metadata.state_dict_metadata, prefix)
                for table, own in by_table(self.state_dict, prefix).items():
                    if table in saved:
                        yield own, saved[table]

    def create_local_plan(self) -> Any:
        """Lists what this rank reads: of a table, each saved piece that has some of its shard."""
        self._stored = self.metadata.state_dict_metadata
        stored = dict(self._stored)
        self._pieces: dict[str, _SavedPiece] = {}
        self.state_dict, reads = dict(self.state_dict), []
        for own, saved in list(self._tables()):
            ((piece, names),) = own.items()
            if piece in saved and "keys" not in names:
                continue
            targets = {part: self.state_dict.pop(name) for part, name in names.items()}
            assembler = Assembler(names["weight"], piece, targets, saved)
            table = _Table(assembler, targets, len(assembler.needed))
            for source in assembler.needed:
                entry = _SavedPiece(table, source, saved[source])
                for name in entry.names.values():
                    whole = checkpoint.ChunkStorageMetadata(
                        torch.Size([0] * len(stored[name].size)), stored[name].size
                    )
                    items = checkpoint.planner_helpers.create_read_items_for_chunk_list(
                        name, stored[name], [whole]
                    )
                    self._pieces[name] = entry
                    entry.waiting += len(items)
                    reads += items
                if not entry.waiting:
                    self._absorb(entry)
            for name in (name for own_names in saved.values() for name in own_names.values()):
                del stored[name]
        self.metadata = dataclasses.replace(self.metadata, state_dict_metadata=stored)
        plan = super().create_local_plan()
        return dataclasses.replace(plan, items=[*plan.items, *reads])

    def _buffer(self, name: str) -> torch.Tensor:
        tensors, stored = self._pieces[name].tensors, self._stored[name]
        if name not in tensors:
            tensors[name] = torch.empty(stored.size, dtype=stored.properties.dtype, device="cpu")
        return tensors[name]

    def _absorb(self, entry: _SavedPiece) -> None:
        entry.table.assembler.add(
            entry.piece, {part: self._buffer(name) for part, name in entry.names.items()}
        )
        entry.tensors.clear()
        entry.table.waiting -= 1
        if not entry.table.waiting:
            entry.table.finish()

    def lookup_tensor(self, index: Any) -> torch.Tensor:
        """Returns the tensor that the item `index` is read into."""
        return (
            self._buffer(index.fqn) if index.fqn in self._pieces else super().lookup_tensor(index)
        )

    def commit_tensor(self, read_item: Any, tensor: torch.Tensor) -> None:
        """Once `read_item` has filled `tensor`, moves a complete piece into this rank's shard."""
        if entry := self._pieces.get(read_item.dest_index.fqn):
            entry.waiting -= 1
            if not entry.waiting:
                self._absorb(entry)
