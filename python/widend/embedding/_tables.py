"""What sharded and unsharded bags have in common: the tables that this process holds."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar, overload

from widend import _arguments, autograd, nd
from widend._errors import MXIndexError, MXValueError, error_prefix
from widend._native import _bags
from widend.context import Context, cpu, current_context
from widend.embedding._config import Config, number_of, parse_setting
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
    small = [(rows and 1, width) for rows, width in config.tables]
    dataclasses.replace(config, tables=small).create(ctx, skip_init=True)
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
    __slots__ = ("__weakref__", "_config", "_ctx", "_native", "_weights")

    def _init_from(self: _Self, config: Config, native: _bags.Bags, ctx: Context) -> _Self:
        self._config, self._native, self._ctx = config, native, ctx
        self._weights = _Weights(native, config.names)
        return self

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
        """Returns the keys that growing table `t` has stored, as int64, in order of arrival."""
        table = table_number(t, self._config.names, "keys")
        if self._config.tables[table][0] is not None:
            raise MXValueError(f"EmbeddingBags.keys: table {table} is not a growing table")
        with _bags.Contents(self._native) as contents:
            return contents.keys(table)

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next update. It may be set at any time."""
        return self._native.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if self._config.optimizer is None:
            raise MXValueError("EmbeddingBags: `learning_rate` has no effect without an optimizer")
        self._native.learning_rate = parse_setting("learning_rate", rate)
