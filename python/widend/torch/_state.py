"""A module's tables in its `state_dict`."""

from collections.abc import Mapping
from typing import Any

import torch

from widend import autograd
from widend._errors import MXValueError
from widend.embedding import _state_dict
from widend.torch._devices import in_stream_order
from widend.torch._resharding import Assembler, Piece, by_table
from widend.torch._tables import Tables
from widend.torch._tensors import as_tensor, shared


class State:
    """Without `numbered`, there is one table, and its names are as in `nn.Embedding`."""

    def __init__(self, tables: Tables, numbered: bool) -> None:
        self._tables, self._numbered = tables, numbered
        bags = tables.bags
        self._pieces: dict[str, Piece | None] = {}  # For each table of which this rank has a part.
        for table, (shard, (_, dim)) in enumerate(
            zip(bags._shards(), bags._config.tables, strict=True)
        ):
            if shard.rows != 0 or shard.modulus > 1:
                self._pieces[str(table)] = Piece.of(shard, dim) if tables.transport else None
        self.names = {own: key for own in self._arrays(with_rows=False) if (key := self._key(own))}

    def _key(self, name: str) -> str | None:
        """The key for one of _state_dict's names."""
        if name in _state_dict.SCALARS:
            return name
        part, _, table = name.partition("_")
        if table not in self._pieces:
            return None
        return f"{name if self._numbered else part}{self._pieces[table] or ''}"

    def _arrays(self, with_rows: bool) -> dict[str, Any]:
        bags = self._tables.bags
        with autograd.pause(), in_stream_order([self._tables.device]):
            return _state_dict.fixed_state(bags) | _state_dict.extra_state(bags, with_rows)

    def tensors(self, with_rows: bool = True) -> dict[str, torch.Tensor]:
        arrays = self._arrays(with_rows)
        # PyTorch then sees a write through the state as one to the table.
        own = {
            self._key(f"weight_{t}"): table.detach() for t, table in self._tables.weights.items()
        }
        states = self._tables.states
        for table in self._tables.weights:
            for part in _state_dict.PARTS[1:]:
                if (name := f"{part}_{table}") in self.names and with_rows:
                    if (table, part) not in states:
                        with torch.inference_mode(False):
                            states[table, part] = as_tensor(arrays[name])
                    own[self.names[name]] = states[table, part].detach()
        return {
            key: own[key] if key in own else as_tensor(arrays[name])
            for name, key in self.names.items()
        }

    def _resharded(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        """Our shards of the tables that come in another layout, and the names of all shards."""
        own, saved = self.tensors(with_rows=False), by_table(given, "")
        made: dict[str, Any] = {}
        for table, pieces in by_table(own, "").items():
            ((piece, names),) = pieces.items()
            if table not in saved or piece in saved[table]:
                continue
            parts = {part for own_names in saved[table].values() for part in own_names} | {
                "weight",
                "keys",
            }
            targets = {
                part: torch.empty_like(own[name]) for part, name in names.items() if part in parts
            }
            assembler = Assembler(names["weight"], piece, targets, saved[table])
            for source in assembler.needed:
                assembler.add(
                    source,
                    {
                        part: torch.as_tensor(given[name]).detach()
                        for part, name in saved[table][source].items()
                    },
                )
            made |= {names[part]: tensor for part, tensor in assembler.result().items()}
        known = {
            f"_{t}" if self._numbered else "" for t in range(len(self._tables.bags._config.tables))
        }
        others = [
            n
            for t in known & saved.keys()
            for piece, names in saved[t].items()
            if piece or self._tables.transport
            for n in names.values()
        ]
        return made, set(others)

    def load(self, given: Mapping[str, Any]) -> tuple[list[str], set[str]]:
        """Returns the keys that are missing, and those that it knows."""
        made, known = self._resharded(given)
        given, own = {**given, **made}, self.tensors(with_rows=False)
        arrays = {}
        for name, key in self.names.items():
            if key in given:
                try:
                    arrays[name] = shared(torch.as_tensor(given[key], dtype=own[key].dtype))
                except (TypeError, RuntimeError) as error:
                    raise MXValueError(f"{key} is no tensor with values: {error}") from None
        if arrays:
            with autograd.pause(), in_stream_order([self._tables.device]):
                _state_dict.restore(self._tables.bags, arrays)
            self._tables.count_write()
        is_plain = not self._numbered and arrays.keys() == {"weight_0"}  # It is one of torch.nn's.
        return [] if is_plain else [key for key in own if key not in given], known | own.keys()
