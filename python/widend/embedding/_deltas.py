"""Writing and reading what has changed since a save. docs/tables.md gives the format."""

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _formats
from widend._errors import MXValueError
from widend._formats.catalog import Part as Tensor
from widend._native import _bags
from widend.base import MXNetError
from widend.embedding import _checkpoint
from widend.embedding._config import Config
from widend.embedding._inputs import on_host
from widend.embedding._reader import FORMAT, Reader
from widend.embedding._saved_tables import SavedRows, SavedTables
from widend.embedding._shards import Shard, totals_for

_DROPS = ("rows", "waiting")


def changes_of(op: str, contents: _bags.Contents) -> tuple[str, list[dict[str, Any]]]:
    follows, changes = contents.changes()
    if not follows:
        raise MXValueError(
            f"{op}: a delta follows a checkpoint, but these bags have not been saved or loaded, or "
            "their state was replaced since; call save first"
        )
    return follows, changes


def drop_flags(changes: Sequence[dict[str, Any]]) -> list[int]:
    return [int(own[f"drops_other_{what}"]) for own in changes for what in _DROPS]


def widen(
    contents: _bags.Contents,
    changes: Sequence[dict[str, Any]],
    shards: Sequence[Shard],
    flags: Sequence[int],
) -> None:
    """Lists all of this rank's rows, or waiting keys, of the tables where another rank must."""
    for table, own in enumerate(changes):
        if flags[2 * table] and not own["drops_other_rows"]:
            ids = contents.ids(table)
            own["ids"] = on_host(np.arange(shards[table].rows or 0)) if ids is None else ids
            own["drops_other_rows"] = True
        if flags[2 * table + 1] and not own["drops_other_waiting"]:
            own.update(waiting=contents.waiting(table), drops_other_waiting=True)


def contents_of(
    contents: _bags.Contents, changes: Sequence[dict[str, Any]]
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A delta's tensors, and the metadata that goes with them."""
    tensors: dict[str, Tensor] = {}
    for table, own in enumerate(changes):
        tensors |= _checkpoint.row_tensors(contents, table, None, own["ids"])
        lists = {name: own[name] for name in ("removed", "waiting", "totals")}
        tensors |= _checkpoint.lists(table, **lists)
    drops = {
        what: [table for table, own in enumerate(changes) if own[f"drops_other_{what}"]]
        for what in _DROPS
    }
    return tensors, {"drops": json.dumps(drops)}


def refuse_checkpoint(op: str, path: str) -> MXValueError:
    return MXValueError(
        f"{op}: {path!r} is a checkpoint, which the deltas need; give each delta a path of its own"
    )


def check_target(op: str, path: str) -> None:
    is_checkpoint = False
    if os.path.isfile(path):
        with contextlib.suppress(MXNetError), _formats.opened(op, path) as source:
            is_checkpoint = Reader(source).metadata.get("format") == FORMAT
    if is_checkpoint:
        raise refuse_checkpoint(op, path)


def _edit_for(
    own: Shard, pieces: Sequence[SavedRows], config: Config, saved: Config
) -> dict[str, Any]:
    """See widend::TableEdit."""
    found: dict[str, list[NumpyArray[Any]]] = {}

    def add(name: str, values: NumpyArray[Any], ids: NumpyArray[Any]) -> None:
        found.setdefault(name, []).append(values if own.modulus == 1 else values[own.holds(ids)])

    for piece in pieces:
        ids = piece.ids(0, len(piece))
        add("ids", ids if own.rows is None else ids // own.modulus, ids)
        for part in piece.parts if config.optimizer else {"weights", "usage"} & {*piece.parts}:
            is_one_number = saved.is_one_number(part)
            values = piece.rows(part, 0, len(piece), is_one_number)
            is_whole = is_one_number or saved.quantization
            add(part, values if is_whole else values[:, own.columns.start : own.columns.stop], ids)
        if piece.has("removed"):
            add("removed", keys := piece.whole("removed"), keys)
        if piece.has("waiting") and config.optimizer:
            add("waiting", pairs := piece.whole("waiting"), pairs[:, 0])
    edit = {}
    while found:
        name, blocks = found.popitem()
        edit[name] = on_host(blocks[0] if len(blocks) == 1 else np.concatenate(blocks))
    if totals := [(piece.shard, piece.whole("totals")) for piece in pieces if piece.has("totals")]:
        edit["totals"] = on_host(totals_for(own, totals))
    return edit


def read(
    op: str, path: str, config: Config, shards: Sequence[Shard]
) -> tuple[SavedTables, list[dict[str, Any]]]:
    """A delta, and its edits for the shards that this process holds."""
    delta = SavedTables(op, path, wants_delta=True)
    saved = delta.manifest.config
    if (saved.tables, saved.seed, saved.dtype) != (config.tables, config.seed, config.dtype):
        raise MXValueError(f"{op}: {path!r} is from other bags, with other tables or another seed")
    if config.optimizer not in (None, saved.optimizer) or (
        saved.quantization not in (None, config.quantization)
    ):
        raise MXValueError(
            f"{op}: {path!r} is from a copy for inference, and lacks what these hold"
        )
    edits = [
        _edit_for(own, delta.rows_of(table), config, saved) if own.rows != 0 else {}
        for table, own in enumerate(shards)
    ]
    for what in _DROPS:
        for table in {*delta.drops(what)} & {*range(len(edits))}:
            edits[table][f"drops_other_{what}"] = True
    return delta, edits
