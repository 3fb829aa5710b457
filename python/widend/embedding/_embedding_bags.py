"""The EmbeddingBags class."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, overload

from numpy.typing import ArrayLike

from widend import _arguments, _bags, autograd, nd
from widend._errors import BadIndex, BadType, BadValue, blame
from widend._formats.whole_files import Path
from widend.context import Context, cpu, current_context
from widend.embedding import _checkpoint
from widend.embedding._config import QUANTIZATIONS, Config, parse_setting
from widend.embedding._inputs import lent
from widend.nd import NDArray


def _table_number(table: Any, count: int, op: str) -> int:
    with blame(f"EmbeddingBags.{op}: the table"):
        number = _arguments.integer(table)
    if not -count <= number < count:
        raise BadIndex(f"EmbeddingBags.{op}: there is no table {number} among {count}")
    return number % count


def _context(ctx: Any) -> Context:
    with blame("EmbeddingBags: `ctx`"):
        return Context._of(_arguments.context(ctx))


def _drawn_seed() -> int:
    """From the stream that `mx.random.seed` restarts."""
    with autograd.pause():
        return int(nd.random.randint(0, 2**63 - 1, dtype="int64", ctx=cpu()))


class _Weights(Sequence[NDArray]):
    def __init__(self, native: _bags.Bags, count: int) -> None:
        self._native, self._count = native, count
        self._made: dict[int, NDArray] = {}

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, table: int) -> NDArray: ...
    @overload
    def __getitem__(self, table: slice) -> list[NDArray]: ...
    def __getitem__(self, table: int | slice) -> NDArray | list[NDArray]:
        if isinstance(table, slice):
            return [self[number] for number in range(self._count)[table]]
        number = _table_number(table, self._count, "weights")
        return self._made.setdefault(number, self._native.part(number, 0))

    def __setitem__(self, table: int, values: Any) -> None:
        """Copies into the table, which also lets `weights[t] -= step` work."""
        if values is not self[table]:
            self[table][:] = values


class EmbeddingBags:
    """Looks up and pools the ids of many features in one call, and trains its tables in backward.

    `tables` lists (rows, dim); with rows=None a table grows, and any int64 is a key of it.
    Feature f reads table `feature_table_map[f]`, by default table f. `pooling` is 'sum', 'mean',
    'sqrtn' or 'none'.

    `optimizer` is 'sgd', 'adagrad', 'rowwise_adagrad', 'adam', 'partial_rowwise_adam', 'lamb',
    'partial_rowwise_lamb' or 'lars'. With None nothing is updated, and tables that have
    `attach_grad` receive gradients. A setting left at None takes its default; giving one that
    would have no effect is an error.

    `init` is 'uniform' (within 1 / sqrt(dim) of zero) or 'zeros', which takes memory only where
    rows are written. Without a `seed`, one is drawn from `mx.random`'s stream.
    docs/embedding-bags.md has the formulas, defaults and limits.
    """

    __module__ = "widend.embedding"
    __slots__ = ("__weakref__", "_config", "_ctx", "_native", "_weights")

    def __init__(
        self,
        tables: Sequence[tuple[int | None, int]],
        feature_table_map: Sequence[int] | None = None,
        pooling: str = "sum",
        optimizer: str | None = "sgd",
        learning_rate: float = 0.01,
        *,
        eps: float | None = None,
        weight_decay: float | None = None,
        weight_decay_mode: str | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        momentum: float | None = None,
        eta: float | None = None,
        max_norm: float | None = None,
        gradient_clipping: bool | None = None,
        max_gradient: float | None = None,
        stochastic_rounding: bool | None = None,
        dtype: Any = "float32",
        init: str = "uniform",
        seed: int | None = None,
        ctx: Context | None = None,
    ) -> None:
        settings = {
            "learning_rate": learning_rate,
            "eps": eps,
            "weight_decay": weight_decay,
            "weight_decay_mode": weight_decay_mode,
            "beta1": beta1,
            "beta2": beta2,
            "momentum": momentum,
            "eta": eta,
            "max_norm": max_norm,
            "gradient_clipping": gradient_clipping,
            "max_gradient": max_gradient,
            "stochastic_rounding": stochastic_rounding,
        }
        chosen = 0 if seed is None else seed
        config = Config(
            tables, feature_table_map, pooling, optimizer, dtype, init, chosen, settings
        ).checked()
        context = _context(current_context() if ctx is None else ctx)
        if seed is None:
            # Settings that are refused must not move the random stream, so try them in one row.
            small = [(rows and 1, width) for rows, width in config.tables]
            dataclasses.replace(config, tables=small).create(context, blank=True)
            config = dataclasses.replace(config, seed=_drawn_seed())
        self._adopt(config, config.create(context), context)

    def _adopt(self, config: Config, native: _bags.Bags, ctx: Context) -> "EmbeddingBags":
        self._config, self._native, self._ctx = config, native, ctx
        self._weights = _Weights(native, len(config.tables))
        return self

    def __repr__(self) -> str:
        config = self._config
        return (
            f"<EmbeddingBags {config.tables} {config.quantization or config.dtype}, "
            f"pooling={config.pooling!r}, optimizer={config.optimizer!r} @{self._ctx}>"
        )

    def __reduce__(self) -> Any:
        raise BadType("EmbeddingBags cannot be copied or pickled; use save and load")

    def __call__(
        self,
        indices: NDArray | ArrayLike,
        offsets: NDArray | ArrayLike,
        per_sample_weights: NDArray | ArrayLike | None = None,
    ) -> NDArray:
        """Pools each bag: the result is (batch size, the features' widths side by side).

        With B samples, feature f's bag for sample b is
        `indices[offsets[f * B + b] : offsets[f * B + b + 1]]`. With pooling='none' the result has
        one row for each index. Under `autograd.record()`, backward updates the rows that were used.
        """
        with contextlib.ExitStack() as stack:
            ids = lent(stack, indices, "EmbeddingBags: `indices`", self._ctx, ids=True)
            bounds = lent(stack, offsets, "EmbeddingBags: `offsets`", self._ctx, ids=True)
            scales, name = per_sample_weights, "EmbeddingBags: `per_sample_weights`"
            weights = None if scales is None else lent(stack, scales, name, self._ctx, ids=False)
            return self._native.forward(ids, bounds, weights)

    @property
    def weights(self) -> _Weights:
        """`weights[t]` is fixed table t itself, as a writable NDArray."""
        return self._weights

    def rows(self, t: int, ids: NDArray | ArrayLike) -> NDArray:
        """A copy of some rows of any table, with shape `ids.shape + (dim,)`. It stores nothing."""
        table = _table_number(t, len(self._weights), "rows")
        with contextlib.ExitStack() as stack:
            name = "EmbeddingBags.rows: `ids`"
            return self._native.rows(table, lent(stack, ids, name, self._ctx, ids=True))

    def keys(self, t: int) -> NDArray:
        """The keys that growing table t has stored, as int64, in the order of their arrival."""
        table = _table_number(t, len(self._weights), "keys")
        if self._config.tables[table][0] is not None:
            raise BadValue(f"EmbeddingBags.keys: table {table} is not a growing table")
        with _bags.Contents(self._native) as contents:
            return contents.keys(table)

    @property
    def learning_rate(self) -> float:
        """The rate of the next update. It may be set at any time."""
        return self._native.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        if self._config.optimizer is None:
            raise BadValue("EmbeddingBags: `learning_rate` has no effect without an optimizer")
        self._native.learning_rate = parse_setting("learning_rate", rate)

    def quantize(self, dtype: str) -> "EmbeddingBags":
        """New bags for inference, with each row as 'int8' or 'int4' codes, a scale and a bias."""
        with blame("EmbeddingBags.quantize: `dtype`"):
            _arguments.choice(dtype, ("int8", "int4"))
        native = self._native.quantized(QUANTIZATIONS.index(dtype))
        config = dataclasses.replace(self._config, optimizer=None, settings={}, quantization=dtype)
        return object.__new__(type(self))._adopt(config.checked(), native, self._ctx)

    def save(self, path: Path) -> None:
        """Writes the tables, optimizer state, step count and settings to a safetensors file.

        The file is replaced atomically. Of a lazy table it holds only the rows that are not zero.
        """
        _checkpoint.save(path, self._config, self._native)

    @classmethod
    def load(cls, path: Path, ctx: Context | None = None) -> "EmbeddingBags":
        """The bags that `save` wrote, on `ctx` or the current context. Training resumes exactly."""
        context = _context(current_context() if ctx is None else ctx)
        return object.__new__(cls)._adopt(*_checkpoint.load(path, context), context)
