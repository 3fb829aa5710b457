"""The names of shards in a `state_dict`, and making one rank's shard from those that were saved."""

import re
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import NamedTuple

import torch

from widend._errors import MXValueError
from widend.embedding._shards import Shard, totals_for
from widend.embedding._state_dict import COUNTERS

_NUMBER = r"(\d{1,18})"
_NAME = re.compile(
    rf"(keys|weight|momentum|squares|usage|waiting|totals)(_\d+|)(?:\[{_NUMBER}::{_NUMBER},{_NUMBER}:{_NUMBER}/{_NUMBER}\])?"
)


class Piece(NamedTuple):
    """The rows `residue::modulus` and the columns `start:stop` of a table that is `dim` wide."""

    residue: int
    modulus: int
    start: int
    stop: int
    dim: int

    def __str__(self) -> str:
        return f"[{self.residue}::{self.modulus},{self.start}:{self.stop}/{self.dim}]"

    @property
    def shard(self) -> Shard:
        return Shard(None, range(self.start, self.stop), self.residue, self.modulus)

    @classmethod
    def of(cls, shard: Shard, dim: int) -> "Piece":
        return cls(shard.residue, shard.modulus, shard.columns.start, shard.columns.stop, dim)


def by_table(names: Collection[str], prefix: str) -> dict[str, dict[Piece | None, dict[str, str]]]:
    """The names under `prefix`, by table (such as "_0"), piece and part. None is a whole table."""
    found: dict[str, dict[Piece | None, dict[str, str]]] = {}
    for name in names:
        if name.startswith(prefix) and (match := _NAME.fullmatch(name, len(prefix))):
            part, table, *numbers = match.groups()
            piece = Piece(*map(int, numbers)) if numbers[0] else None
            found.setdefault(table, {}).setdefault(piece, {})[part] = name
    return found


class Assembler:
    """Fills one shard from saved pieces, which may come in any order and need not stay in memory.

    `targets` has a tensor for each part. A fixed table's are written; a growing table's only give
    dtypes and widths.
    """

    def __init__(
        self,
        name: str,
        own: Piece | None,
        targets: Mapping[str, torch.Tensor],
        saved: Collection[Piece | None],
    ) -> None:
        self._name = name
        self._targets = {part: own for part, own in targets.items() if part not in COUNTERS}
        # By name, those of a saved shard of each residue.
        self._counters: dict[str, dict[Shard, torch.Tensor]] = {
            name: {} for name in COUNTERS if name in targets
        }
        dim = own.dim if own else targets["weight"].shape[1]
        self._whole = Piece(0, 1, 0, dim, dim)
        self._own = (own or self._whole).shard
        pieces = [piece or self._whole for piece in saved]
        for piece in pieces:
            if (
                piece.dim != dim
                or not piece.start <= piece.stop <= dim
                or piece.residue >= piece.modulus
            ):
                raise MXValueError(f"{name} has {dim} columns, so {piece} is no part of it")
        share = sum(Fraction(piece.stop - piece.start, piece.modulus * dim) for piece in pieces)
        if share != 1 or len({piece.modulus for piece in pieces}) > 1:
            raise MXValueError(
                f"the state has {', '.join(map(str, pieces))} of {name}, which is not this rank's "
                "shard, nor the whole table. Each rank's state_dict has only its own shards"
            )
        self.needed = [p for p in saved if self._own.common_columns((p or self._whole).shard)]
        if self._counters and self._own.residue == 0:  # It takes the totals of all.
            self.needed += [p for p in saved if p not in self.needed and p and p.modulus > 1]
        self._chunks: dict[int, dict[str, torch.Tensor]] = {}  # Of a growing table, by residue.
        self._written = 0

    def _refuse(self, saved: Piece, what: str) -> MXValueError:
        return MXValueError(f"{self._name} does not fit the saved {saved}: {what}")

    def _destination(
        self, saved: Piece, parts: Mapping[str, torch.Tensor]
    ) -> tuple[Mapping[str, torch.Tensor], torch.Tensor, torch.Tensor]:
        """The tensors to write, their rows, and the saved rows that go there."""
        grows = "keys" in self._targets
        ids = (
            parts["keys"].cpu().long()
            if grows
            else torch.arange(len(parts["weight"])) * saved.modulus + saved.residue
        )
        chosen = (ids % self._own.modulus == self._own.residue).nonzero()[:, 0]
        if not grows:
            rows = ids[chosen] // self._own.modulus
            if len(rows) and rows[-1] >= len(self._targets["weight"]):
                raise self._refuse(saved, "that has more rows")
            return self._targets, rows, chosen
        if saved.residue not in self._chunks:
            chunk = {
                part: own.new_zeros(len(chosen), *own.shape[1:])
                for part, own in self._targets.items()
            }
            self._chunks[saved.residue] = chunk | {"keys": ids[chosen]}
        elif not torch.equal(self._chunks[saved.residue]["keys"], ids[chosen]):
            raise self._refuse(saved, "its keys are not those of the other columns")
        return self._chunks[saved.residue], torch.arange(len(chosen)), chosen

    def add(self, piece: Piece | None, parts: Mapping[str, torch.Tensor]) -> None:
        saved, own = piece or self._whole, self._own.columns
        for name in self._counters.keys() & parts.keys():
            self._counters[name][saved.shard._replace(columns=range(0))] = parts[name].cpu().long()
        parts = {part: values for part, values in parts.items() if part not in COUNTERS}
        if not self._own.common_columns(saved.shard):
            return
        if parts.keys() != self._targets.keys():
            raise self._refuse(saved, f"that has {sorted(parts)}, and not {sorted(self._targets)}")
        for part, values in parts.items():
            if values.dim() != self._targets[part].dim() or len(values) != len(parts["weight"]):
                raise self._refuse(saved, f"its {part} has shape {tuple(values.shape)}")
        targets, rows, chosen = self._destination(saved, parts)
        common = self._own.common_columns(saved.shard)
        self._written += len(rows) * len(common)
        for part in parts.keys() - {"keys"}:
            target, values = targets[part], parts[part]
            if (target.shape[1], values.shape[1]) == (len(own), saved.stop - saved.start):
                target = target[:, common.start - own.start : common.stop - own.start]
                values = values[:, common.start - saved.start : common.stop - saved.start]
            elif part not in ("squares", "usage") or (target.shape[1], values.shape[1]) != (
                1,
                1,
            ):  # One for each row.
                raise self._refuse(saved, f"its {part} has {values.shape[1]} columns")
            target[rows] = values[chosen].to(target)

    def _own_counters(self) -> dict[str, torch.Tensor]:
        found = {}
        if saved := self._counters.get("waiting"):
            pairs = torch.cat([*saved.values()])
            found["waiting"] = pairs[pairs[:, 0] % self._own.modulus == self._own.residue]
        if saved := self._counters.get("totals"):
            totals = [(shard, own.numpy()) for shard, own in saved.items()]
            found["totals"] = torch.tensor(totals_for(self._own, totals))
        return found

    def result(self) -> Mapping[str, torch.Tensor]:
        if "keys" in self._targets:
            chunks = [self._chunks.pop(residue) for residue in sorted(self._chunks)]
            return self._own_counters() | {
                part: torch.cat([own[:0], *(chunk.pop(part) for chunk in chunks)])
                for part, own in self._targets.items()
            }
        if self._written != len(self._targets["weight"]) * len(self._own.columns):
            raise MXValueError(f"{self._name} has more rows than the saved table")
        return self._targets
