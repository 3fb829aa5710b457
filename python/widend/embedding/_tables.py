"""What sharded and unsharded bags have in common: the tables that this process holds."""

import contextlib
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from widend import _arguments, autograd, nd
from widend._errors import (
    MXIndexError,
    MXTypeError,
    MXValueError,
    error_prefix,
    native_error_prefix,
)
from widend._native import _bags
from widend.context import Context, cpu, current_context
from widend.embedding import _deltas
from widend.embedding._config import Config, number_of, parse_setting
from widend.embedding._inputs import as_input
from widend.embedding._manifest import Manifest
from widend.embedding._outside_writes import OutsideWrites
from widend.embedding._shards import Shard
from widend.nd import NDArray

_Self = TypeVar("_Self", bound="Tables")


def table_number(table: Any, names: Sequence[str | None], op: str) -> int:
    with error_prefix(f"EmbeddingBags.{op}: the table"):
        number, count = number_of(table, names), len(names)
    if not -count <= number < count:
        raise MXIndexError(f"EmbeddingBags.{op}: there is no table {number} among {count}")
    return number % count


def context_for(ctx: Any) -> Context:
    with error_prefix("EmbeddingBags: `ctx`"):
        return Context._of(_arguments.context(current_context() if ctx is None else ctx))


def draw_seed(config: Config, ctx: Context) -> int:
    """Draws a seed for the tables from the stream that `mx.random.seed` restarts."""
    # Settings that are refused must not move the random stream, so try them in one row.
    config.in_one_row(ctx)
    with autograd.pause():
        return int(nd.random.randint(0, 2**63 - 1, dtype="int64", ctx=cpu()))


class _Weights(Sequence[NDArray]):
    def __init__(self, native: _bags.Bags, names: Sequence[str | None]) -> None:
        self._native, self._names = native, names
        self._made: dict[int, NDArray] = {}

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, table: int | str) -> NDArray: ...
    @overload
    def __getitem__(self, table: slice) -> list[NDArray]: ...
    def __getitem__(self, table: int | str | slice) -> NDArray | list[NDArray]:
        if isinstance(table, slice):
            return [self[number] for number in range(len(self))[table]]
        number = table_number(table, self._names, "weights")
        return self._made.setdefault(number, self._native.part(number, 0))

    def __setitem__(self, table: int | str, values: Any) -> None:
        """Copies into the table, which also lets `weights[t] -= step` work."""
        if values is not self[table]:
            self[table][:] = values


class Tables:
    __slots__ = (
        "__weakref__",
        "_config",
        "_ctx",
        "_edits",
        "_mapped_lazy",
        "_native",
        "_outside",
        "_saver",
        "_verify",
        "_weights",
    )

    def _init_from(
        self: _Self, config: Config, native: _bags.Bags, ctx: Context, position: str = ""
    ) -> _Self:
        """`position` names the saved state that the bags are in."""
        self._config, self._native, self._ctx = config, native, ctx
        self._weights = _Weights(native, config.names)
        self._outside = OutsideWrites(native, len(config.tables))
        self._mapped_lazy: frozenset[int] | None = None  # A set for mapped bags.
        self._edits: int | None = None  # For replicas, a checksum of their upserts and removals.
        self._verify: Callable[[], None] = lambda: None
        self._saver: dict[int, threading.RLock] = {}  # By process, since a fork may copy it locked.
        if position:
            with _bags.Contents(native) as contents:
                contents.mark_saved(position)
        return self

    def _is_array(self, table: int) -> bool:
        """Whether `weights` has the table."""
        return self._config.tables[table][0] is not None and table not in (self._mapped_lazy or ())

    @contextlib.contextmanager
    def _saving(self) -> Iterator[_bags.Contents]:
        """One thread saves at a time, or two deltas would follow the same state."""
        self._verify()
        lock = self._saver.setdefault(os.getpid(), threading.RLock())
        with lock, _bags.Contents(self._native) as contents, autograd.pause():
            self._outside.report()
            yield contents

    def _growing_table(self, t: Any, op: str) -> int:
        table = table_number(t, self._config.names, op)
        if self._config.tables[table][0] is not None:
            raise MXValueError(f"EmbeddingBags.{op}: table {table} is not a growing table")
        return table

    def _id_list(self, stack: contextlib.ExitStack, ids: Any, name: str) -> NDArray:
        """On the host, and valid until `stack` closes."""
        own: NDArray = as_input(stack, ids, name, cpu(), ids=True).as_in_context(cpu())
        if own.dtype not in (np.int32, np.int64):
            raise MXTypeError(f"{name} must be int32 or int64, not {np.dtype(own.dtype).name}")
        return own

    def _new_rows(
        self, stack: contextlib.ExitStack, table: int, ids: Any, rows: Any
    ) -> tuple[NDArray, NDArray]:
        """The arguments of `upsert`: a flat list, and a matrix of the tables' dtype."""
        op, width = f"{type(self).__name__}.upsert", self._config.tables[table][1]
        keys = self._id_list(stack, ids, f"{op}: `ids`")
        values = as_input(stack, rows, f"{op}: `rows`", cpu(), ids=False)
        if values.shape != (*keys.shape, width) and (keys.size or values.size):
            raise MXValueError(
                f"{op}: `rows` has shape {values.shape}, but ids of shape {keys.shape} in table "
                f"{table} need {(*keys.shape, width)}"
            )
        if keys.size == 0:
            return nd.zeros(0, cpu(), "int64"), nd.zeros((0, width), cpu(), self._config.dtype)
        values = values.tostype("default") if values.stype != "default" else values
        values = values.reshape((keys.size, width)).astype(self._config.dtype, copy=False)
        return keys.reshape(-1), values

    def _plan_edit(self, step: _bags.Step, op: str, table: int, **edit: NDArray) -> None:
        with native_error_prefix(f"{type(self).__name__}.{op}:"):
            step.plan_edits(self._native, [*[{}] * table, edit])
        if self._edits is not None:
            for array in edit.values():
                self._edits = zlib.crc32(array.asnumpy().tobytes(), self._edits + table)

    def _plan_delta(self, step: _bags.Step, op: str, path: str) -> Manifest:
        delta, edits = _deltas.read(op, path, self._config, self._shards())
        manifest = delta.manifest
        self._outside.report(doubts=False)
        with native_error_prefix(f"{op}: {path!r} cannot be applied:"):
            link = str(manifest.follows), manifest.position, manifest.steps
            step.plan_edits(self._native, edits, link)
        return manifest

    def _apply_delta(self, step: _bags.Step, manifest: Manifest) -> None:
        if self._config.optimizer is not None:
            self._native.learning_rate = manifest.config.settings["learning_rate"]
        step.apply()

    def _shards(self) -> list[Shard]:
        """What this process holds of each table."""
        return [Shard(rows, range(width)) for rows, width in self._config.tables]

    def _description(self) -> str:
        config = self._config
        return (
            f"{config.tables} {config.quantization or config.dtype}, "
            f"pooling={config.pooling!r}, optimizer={config.optimizer!r}"
        )

    def _untracked_table(self, t: Any) -> int:
        """The number of a table from which `rows` may copy without cutting off a gradient."""
        table = table_number(t, self._config.names, "rows")
        weights = self._weights._made.get(table)
        if weights is not None and weights._is_tracked and autograd.is_recording():
            raise MXValueError(
                f"EmbeddingBags.rows: the copy has no gradient, but weights[{table}] expects one; "
                f"use weights[{table}][ids], or call `rows` under autograd.pause()"
            )
        return table

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._description()} @{self._ctx}>"

    def _pending(self, op: str) -> _bags.PendingGradients:
        if self._config.update != "step":
            raise MXValueError(
                f"{type(self).__name__}.{op}: needs bags that were made with update='step'"
            )
        return _bags.PendingGradients(self._native, of_tape=True)

    def zero_grad(self) -> None:
        """With update='step', drops the gradients that `backward` has gathered."""
        self._pending("zero_grad").clear()

    @property
    def weights(self) -> _Weights:
        """The fixed tables: `weights[t]` is table t itself, as a writable NDArray."""
        return self._weights

    def keys(self, t: int | str) -> NDArray:
        """Returns the keys that growing table `t` has stored, as int64.

        They are in order of arrival, until one is dropped.
        """
        table = self._growing_table(t, "keys")
        with _bags.Contents(self._native) as contents:
            keys: NDArray | None = contents.ids(table)
        return nd.zeros(0, cpu(), "int64") if keys is None else keys  # Other ranks hold it.

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next update. It may be set at any time."""
        return self._native.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if self._config.optimizer is None:
            raise MXValueError("EmbeddingBags: `learning_rate` has no effect without an optimizer")
        self._native.learning_rate = parse_setting("learning_rate", rate)
