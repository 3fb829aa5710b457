"""The EmbeddingBags class."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from widend import _arguments, _formats, autograd
from widend._arguments import Path, checked_path
from widend._errors import MXValueError, error_prefix
from widend._native import _bags
from widend.context import Context, cpu
from widend.embedding import _checkpoint, _copying, _deltas, _mapped, _sharded_load
from widend.embedding._config import QUANTIZATIONS, Config, TableList
from widend.embedding._inputs import as_batch, as_input, beside, for_tables_on
from widend.embedding._reader import DELTA_FORMAT, DELTA_VERSION, Reader, read_config
from widend.embedding._table_settings import Init
from widend.embedding._tables import Tables, context_for, draw_seed, table_number
from widend.nd import NDArray


class EmbeddingBags(Tables):
    """Looks up and pools the ids of many features in one call, and trains its tables in backward.

    An optimizer setting that is left at None takes its default; giving one that would have no
    effect is an error. docs/embedding-bags.md has the formulas, defaults and limits.

    Parameters
    ----------
    tables
        A `Table` or a (rows, dim) pair for each table. With rows=None a table grows, and any int64
        is a key of it.
    feature_table_map
        The table that each feature reads. By default feature f reads table f.
    pooling
        How a bag's rows are combined: 'sum', 'mean', 'sqrtn', 'max' or 'none'.
    optimizer
        'sgd', 'adagrad', 'rowwise_adagrad', 'adam', 'partial_rowwise_adam', 'lamb',
        'partial_rowwise_lamb', 'lars' or 'ftrl'. With None nothing is updated, and tables that have
        `attach_grad` receive gradients.
    learning_rate
        The optimizer's learning rate.
    update
        When the tables change: in 'backward', or in 'step', with the sum of the gradients of all
        backward passes since the last one.
    eps
        Added to the denominator of an adaptive optimizer's step.
    weight_decay
        The strength of the weight decay.
    weight_decay_mode
        'none', 'l2' (added to the gradient) or 'decouple' (applied to the weights).
    beta1
        The decay of the gradient's running mean.
    beta2
        The decay of the squared gradient's running mean.
    momentum
        The momentum of 'lars'.
    eta
        The trust coefficient of 'lars'.
    max_norm
        If above 0, 'rowwise_adagrad' scales an updated row down to at most this norm.
    lamda1
        The L1 strength of 'ftrl'.
    beta
        What 'ftrl' adds to the root of a weight's squared gradients.
    gradient_clipping
        Whether to clip each element of the result's gradient at `max_gradient`.
    max_gradient
        The limit of that clipping.
    stochastic_rounding
        Whether updates of 16-bit tables are rounded at random, so that small steps are not lost.
    dtype
        The dtype of the tables.
    init
        'uniform' (within 1 / sqrt(dim) of zero), ('uniform', bound), ('normal', std), or 'zeros',
        which takes memory only where rows are written.
    seed
        The seed of the initial values and of stochastic rounding. By default it is drawn from
        `mx.random`'s stream.
    ctx
        The device. By default it is the current context.
    """

    __module__ = "widend.embedding"
    __slots__ = ("_named_by",)

    def __init__(
        self,
        tables: TableList,
        feature_table_map: Sequence[int | str] | None = None,
        pooling: str = "sum",
        optimizer: str | None = "sgd",
        learning_rate: float = 0.01,
        *,
        update: str = "backward",
        eps: float | None = None,
        weight_decay: float | None = None,
        weight_decay_mode: str | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        momentum: float | None = None,
        eta: float | None = None,
        max_norm: float | None = None,
        lamda1: float | None = None,
        beta: float | None = None,
        gradient_clipping: bool | None = None,
        max_gradient: float | None = None,
        stochastic_rounding: bool | None = None,
        dtype: Any = "float32",
        init: Init = "uniform",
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
            "lamda1": lamda1,
            "beta": beta,
            "gradient_clipping": gradient_clipping,
            "max_gradient": max_gradient,
            "stochastic_rounding": stochastic_rounding,
        }
        chosen = 0 if seed is None else seed
        config = Config(
            tables,
            feature_table_map,
            pooling,
            optimizer,
            dtype,
            init,
            chosen,
            settings,
            update=update,
        ).checked()
        context = context_for(ctx)
        if seed is None:
            config = dataclasses.replace(config, seed=draw_seed(config, context))
        self._init_from(config, config.create(context), context)

    def __call__(
        self,
        indices: NDArray | ArrayLike,
        offsets: NDArray | ArrayLike,
        per_sample_weights: NDArray | ArrayLike | None = None,
    ) -> NDArray:
        """Pools each bag. The result is (batch size, the features' widths side by side).

        With B samples, feature f's bag for sample b is
        `indices[offsets[f * B + b] : offsets[f * B + b + 1]]`. With pooling='none' the result has
        one row for each index. Under `autograd.record()`, backward updates the rows that were used.
        Tables on the CPU also take inputs on a GPU, and give the result where `indices` are.

        Parameters
        ----------
        indices
            The ids of all bags, one bag after another.
        offsets
            Where each bag starts in `indices`, and where the last one ends.
        per_sample_weights
            A factor for the row of each id.
        """
        inputs = [for_tables_on(self._ctx, x) for x in (indices, offsets, per_sample_weights)]
        with contextlib.ExitStack() as stack:
            batch = as_batch(stack, "EmbeddingBags", self._ctx, *inputs)
            return beside(indices, self._native.forward(*batch))

    def step(self) -> None:
        """With update='step', applies the gathered gradients in one update, and drops them."""
        with _bags.Step() as step:
            step.plan(self._pending("step"), *self._config.betas)
            step.apply()

    def _as_pieces(self) -> Any:
        self._verify()
        self._outside.report(doubts=False)
        return _copying.reading(self._config, self._native)

    def __reduce__(self) -> Any:
        with self._as_pieces() as (header, pieces):
            return _unpickled, (type(self), header, list(pieces), self._ctx)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EmbeddingBags":
        with self._as_pieces() as (header, pieces):
            return _unpickled(type(self), header, pieces, self._ctx)

    def rows(self, t: int | str, ids: NDArray | ArrayLike) -> NDArray:
        """Returns a copy of the rows `ids` of table `t`, with shape `ids.shape + (dim,)`.

        A growing table does not store the keys that this reads.
        """
        table = self._untracked_table(t)
        with contextlib.ExitStack() as stack:
            name = "EmbeddingBags.rows: `ids`"
            own = as_input(stack, for_tables_on(self._ctx, ids), name, self._ctx, ids=True)
            return beside(ids, self._native.rows(table, own))

    def upsert(self, t: int | str, ids: NDArray | ArrayLike, rows: NDArray | ArrayLike) -> None:
        """Writes rows into any table. Their optimizer state starts again.

        Parameters
        ----------
        t
            The table.
        ids
            The ids or keys. Of equal ones, the last counts.
        rows
            Their values, with shape `ids.shape + (dim,)`.
        """
        table = table_number(t, self._config.names, "upsert")
        with contextlib.ExitStack() as stack, autograd.pause(), _bags.Step() as step:
            keys, values = self._new_rows(stack, table, ids, rows)
            self._plan_edit(step, "upsert", table, ids=keys, weights=values)
            step.apply()

    def remove(self, t: int | str, keys: NDArray | ArrayLike) -> None:
        """Drops those of `keys` that growing table `t` has. One that comes back is new."""
        table = self._growing_table(t, "remove")
        with contextlib.ExitStack() as stack, autograd.pause(), _bags.Step() as step:
            removed = self._id_list(stack, keys, "EmbeddingBags.remove: `keys`")
            self._plan_edit(step, "remove", table, removed=removed)
            step.apply()

    def contains(self, t: int | str, keys: NDArray | ArrayLike) -> NDArray:
        """Returns whether table `t` has a row for each of `keys`, as bool."""
        table = table_number(t, self._config.names, "contains")
        with contextlib.ExitStack() as stack:
            name = "EmbeddingBags.contains: `keys`"
            own = as_input(stack, for_tables_on(self._ctx, keys), name, self._ctx, ids=True)
            return beside(keys, self._native.contains(table, own))

    def stats(self, t: int | str) -> dict[str, int]:
        """Returns table `t`'s rows and bytes, and the totals admitted, rejected and evicted."""
        return self._native.stats(table_number(t, self._config.names, "stats"))

    def quantize(self, dtype: str) -> "EmbeddingBags":
        """Returns new bags for inference, whose rows are integer codes with a scale and a bias.

        `dtype` is that of the codes: 'int8' or 'int4'.
        """
        with error_prefix("EmbeddingBags.quantize: `dtype`"):
            _arguments.choice(dtype, ("int8", "int4"))
        with self._saving():
            native = self._native.quantized(QUANTIZATIONS.index(dtype), os.urandom(8).hex())
        config = self._config.for_inference(dtype)
        return object.__new__(type(self))._init_from(config, native, self._ctx)

    def save(self, path: Path) -> None:
        """Writes the tables, optimizer state, step count and settings to the file `path`.

        It is a safetensors file, and is replaced atomically. Of a lazy table it holds only the rows
        that are not zero.
        """
        op = "EmbeddingBags.save"
        target = checked_path(path, f"{op}: `path`:")
        with self._saving() as contents:
            metadata, position = (
                self._metadata(contents),
                contents.position() or contents.promised(),
            )
            # Bags that have not changed keep their place in a chain of deltas. The file says so,
            # unless it is the very one that their state is named by.
            if position and getattr(self, "_named_by", None) != (position, metadata):
                metadata["position"] = position
            heights = [rows for rows, _ in self._config.tables]
            tensors = _checkpoint.tensors_of(contents, heights, with_index=True)
            position = _checkpoint.write(op, target, tensors, metadata)
            contents.mark_saved(position)
            self._named_by: tuple[str, dict[str, str]] = position, metadata

    def _metadata(self, contents: _bags.Contents) -> dict[str, str]:
        config = _checkpoint.current_config(self._config, self._native)
        return _checkpoint.metadata_of(config, contents.steps())

    def save_delta(self, path: Path) -> None:
        """Writes the rows written and the keys removed since the last save or delta to `path`.

        If it fails, the next delta has these changes too.
        """
        op = "EmbeddingBags.save_delta"
        target = checked_path(path, f"{op}: `path`:")
        _deltas.check_target(op, target)
        with self._saving() as contents:
            follows, changes = _deltas.changes_of(op, contents)
            tensors, metadata = _deltas.contents_of(contents, changes)
            kind = {"format": DELTA_FORMAT, "version": str(DELTA_VERSION), "follows": follows}
            metadata = self._metadata(contents) | kind | metadata
            if promised := contents.promised():
                metadata["position"] = promised
            contents.mark_saved(_checkpoint.write(op, target, tensors, metadata))

    def apply_delta(self, path: Path) -> None:
        """Applies the delta at `path`, all at once. It must follow the state that the bags are in.

        It may be a folder that sharded bags wrote.
        """
        op = "EmbeddingBags.apply_delta"
        with autograd.pause(), _bags.Step() as step:
            self._apply_delta(
                step, self._plan_delta(step, op, checked_path(path, f"{op}: `path`:"))
            )

    @classmethod
    def load(
        cls, path: Path, ctx: Context | None = None, mmap_mode: str | None = None
    ) -> "EmbeddingBags":
        """Loads the bags that `save` wrote. Training resumes exactly.

        Parameters
        ----------
        path
            The file, or the folder that `mx.dist.ShardedEmbeddingBags` saved. That needs no MPI.
        ctx
            The device. By default it is the current context.
        mmap_mode
            With 'r' the rows stay in the file, and processes share their pages. Such bags are on
            the CPU, answer lookups and take deltas, but do not train.
        """
        op, self = "EmbeddingBags.load", object.__new__(cls)
        context = cpu() if mmap_mode and ctx is None else context_for(ctx)
        name = checked_path(path, f"{op}: `path`:")
        if mmap_mode is not None:
            with error_prefix(f"{op}: `mmap_mode`"):
                _arguments.choice(mmap_mode, ("r",))
            if context.device_type == "gpu":
                raise MXValueError(f"{op}: mapped bags are on the CPU, but `ctx` is {context}")
            if os.path.isdir(name):
                raise MXValueError(
                    f"{op}: {name!r} is a folder of shards, but only a file can be mapped; make "
                    "one with `widend compact FOLDER --output FILE`"
                )
        if os.path.isdir(name):
            config, native, position = _sharded_load.load_unsharded(name, context)
            return self._init_from(config, native, context, position)
        with _formats.opened(op, name) as source:
            reader, lazy, verify = Reader(source), None, None
            config, steps = read_config(reader)
            if mmap_mode:
                config, context = config.for_inference(config.quantization), cpu()
                native, lazy = _mapped.open_mapped(reader, config, steps)
                verify = _mapped.Verifier(source)
            else:
                native = _checkpoint.create(reader, config, steps, context)
                _checkpoint.restore(reader, config, native)
        self._init_from(config, native, context, reader.position)._mapped_lazy = lazy
        self._verify = verify or self._verify
        self._named_by = (
            reader.position,
            {k: v for k, v in reader.metadata.items() if k != "checksum"},
        )
        return self


def _unpickled(
    cls: type[EmbeddingBags], header: dict[str, Any], pieces: Iterable[_copying.Piece], ctx: Context
) -> EmbeddingBags:
    """Pickles name this function."""
    config = _copying.config_in(header)
    native = config.create(ctx, skip_init=True)
    native.set_steps(header["steps"])
    _copying.fill(native, pieces)
    return object.__new__(cls)._init_from(config, native, ctx, header.get("position", ""))
