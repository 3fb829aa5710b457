"""The EmbeddingBags class."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from widend import _arguments
from widend._arguments import Path, checked_path
from widend._errors import error_prefix
from widend._native import _bags
from widend.context import Context
from widend.embedding import _checkpoint, _copying, _sharded_load
from widend.embedding._config import QUANTIZATIONS, Config, TableList
from widend.embedding._inputs import as_batch, as_input, beside, for_tables_on
from widend.embedding._tables import Tables, context_for, draw_seed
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
        How a bag's rows are combined: 'sum', 'mean', 'sqrtn' or 'none'.
    optimizer
        'sgd', 'adagrad', 'rowwise_adagrad', 'adam', 'partial_rowwise_adam', 'lamb',
        'partial_rowwise_lamb' or 'lars'. With None nothing is updated, and tables that have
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
    gradient_clipping
        Whether to clip each element of the result's gradient at `max_gradient`.
    max_gradient
        The limit of that clipping.
    stochastic_rounding
        Whether updates of 16-bit tables are rounded at random, so that small steps are not lost.
    dtype
        The dtype of the tables.
    init
        'uniform' (within 1 / sqrt(dim) of zero) or 'zeros', which takes memory only where rows are
        written.
    seed
        The seed of the initial values and of stochastic rounding. By default it is drawn from
        `mx.random`'s stream.
    ctx
        The device. By default it is the current context.
    """

    __module__ = "widend.embedding"
    __slots__ = ()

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

    def __reduce__(self) -> Any:
        with _copying.reading(self._config, self._native) as (header, pieces):
            return _unpickled, (type(self), header, list(pieces), self._ctx)

    def __deepcopy__(self, memo: dict[int, Any]) -> "EmbeddingBags":
        with _copying.reading(self._config, self._native) as (header, pieces):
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

    def quantize(self, dtype: str) -> "EmbeddingBags":
        """Returns new bags for inference, whose rows are integer codes with a scale and a bias.

        `dtype` is that of the codes: 'int8' or 'int4'.
        """
        with error_prefix("EmbeddingBags.quantize: `dtype`"):
            _arguments.choice(dtype, ("int8", "int4"))
        native = self._native.quantized(QUANTIZATIONS.index(dtype))
        config = dataclasses.replace(
            self._config, optimizer=None, settings={}, quantization=dtype, update="backward"
        )
        return object.__new__(type(self))._init_from(config.checked(), native, self._ctx)

    def save(self, path: Path) -> None:
        """Writes the tables, optimizer state, step count and settings to the file `path`.

        It is a safetensors file, and is replaced atomically. Of a lazy table it holds only the rows
        that are not zero.
        """
        _checkpoint.save(path, self._config, self._native)

    @classmethod
    def load(cls, path: Path, ctx: Context | None = None) -> "EmbeddingBags":
        """Loads the bags that `save` wrote to `path`, onto `ctx` or the current context.

        Training resumes exactly. It also loads the folder that `mx.dist.ShardedEmbeddingBags`
        saved, without MPI.
        """
        context, source = context_for(ctx), checked_path(path, "EmbeddingBags.load: `path`:")
        load = _sharded_load.load_unsharded if os.path.isdir(source) else _checkpoint.load
        return object.__new__(cls)._init_from(*load(source, context), context)


def _unpickled(
    cls: type[EmbeddingBags], header: dict[str, Any], pieces: Iterable[_copying.Piece], ctx: Context
) -> EmbeddingBags:
    """Pickles name this function."""
    config = _copying.config_in(header)
    native = config.create(ctx, skip_init=True)
    native.set_steps(header["steps"])
    _copying.fill(native, pieces)
    return object.__new__(cls)._init_from(config, native, ctx)
