"""The ShardedEmbeddingBags class."""

import contextlib
import dataclasses
import functools
import os
import secrets
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, autograd
from widend._arguments import Path, checked_path
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._native import _bags, _sharding
from widend.context import Context, cpu
from widend.dist import _bag_edits
from widend.dist._mesh import Mesh, checked_mesh
from widend.dist._placement import SHARDINGS, placements
from widend.embedding import _checkpoint, _deltas, _manifest, _sharded_load, _sharded_save
from widend.embedding._config import Config, TableList
from widend.embedding._inputs import as_batch, as_input
from widend.embedding._manifest import Manifest
from widend.embedding._shards import Shard
from widend.embedding._table_settings import Init
from widend.embedding._tables import Tables, context_for, draw_seed, table_number
from widend.nd import NDArray

_NAME = "ShardedEmbeddingBags"


@dataclasses.dataclass(frozen=True, eq=False)
class PartitionStats:
    """The sizes of the partitions that this rank sends to the ranks that own the rows.

    They are counted after repeats in a bag are merged, and before any cut into minibatches.

    Parameters
    ----------
    max_ids_per_partition
        The number of ids, with a row for each table and a column for each owner.
    max_unique_ids_per_partition
        The number of distinct ids, in the same shape.
    required_buffer_size
        For each table, its ids for all owners together.
    id_drop_counters
        For each table, how many ids were dropped, counted before merging.
    """

    __module__ = "widend.dist"

    max_ids_per_partition: NumpyArray[Any]
    max_unique_ids_per_partition: NumpyArray[Any]
    required_buffer_size: NumpyArray[Any]
    id_drop_counters: NumpyArray[Any]


class PreprocessedInput:
    """One rank's batch, as `ShardedEmbeddingBags.preprocess` returns it. It may be reused."""

    __module__ = "widend.dist"
    _routed: _sharding.RoutedBatch

    def __init__(self) -> None:
        raise MXTypeError(f"PreprocessedInput cannot be called; use {_NAME}.preprocess")

    @property
    def num_minibatches(self) -> int:
        """How many minibatches the partition limits cut the batch into, the same on all ranks."""
        return self._routed.minibatches()

    @functools.cached_property
    def stats(self) -> PartitionStats:
        """The sizes of this rank's partitions."""
        return PartitionStats(*(array.asnumpy() for array in self._routed.stats()))

    def __repr__(self) -> str:
        return f"<PreprocessedInput num_minibatches={self.num_minibatches}>"


def _limits(ids: Any, unique_ids: Any, drops: Any) -> tuple[int, int, bool]:
    def limit(name: str, value: Any) -> int:
        with error_prefix(f"{_NAME}: `{name}`"):
            number = 2**63 - 1 if value is None else _arguments.integer(value)
            if number < 1:
                raise ValueError(f"must be at least 1, or None for no limit, not {number}")
        return number

    with error_prefix(f"{_NAME}: `allow_id_dropping`"):
        dropping = _arguments.flag(drops)
    return (
        limit("max_ids_per_partition", ids),
        limit("max_unique_ids_per_partition", unique_ids),
        dropping,
    )


class ShardedEmbeddingBags(Tables):
    """`EmbeddingBags` whose tables are spread over all the ranks of a mesh.

    It trains as `EmbeddingBags` would on the ranks' samples together, and takes the same optimizer
    settings as keywords. A partition is the ids that one rank asks of one owner for one table. If
    any is over a limit, the batch is cut into minibatches, with the same result.

    `weights` and `keys` give this rank's part, and need no other rank. All ranks must call the
    other methods together.

    Parameters
    ----------
    tables
        A `Table` or a (rows, dim) pair for each table. With rows=None a table grows, and any int64
        is a key of it.
    mesh
        The ranks that share the tables. Its shape does not matter.
    sharding
        'row' (row id lives on rank id mod ranks), 'column', 'table' (each table whole on one rank)
        or 'auto', which mixes those to balance memory.
    max_ids_per_partition
        The most ids in a partition. None is no limit.
    max_unique_ids_per_partition
        The most distinct ids in a partition. None is no limit.
    allow_id_dropping
        Whether a partition that is over a limit drops and counts its highest ids, instead of being
        cut into minibatches.
    feature_table_map
        The table that each feature reads. By default feature f reads table f.
    pooling
        How a bag's rows are combined: 'sum', 'mean', 'sqrtn', 'max' or 'none'.
    optimizer
        'sgd', 'adagrad', 'rowwise_adagrad', 'adam', 'partial_rowwise_adam', 'lamb',
        'partial_rowwise_lamb', 'lars' or 'ftrl'. With None nothing is updated, and tables that have
        `attach_grad` receive gradients.
    update
        When the tables change: in 'backward', or in 'step', with the sum of the gradients of all
        backward passes since the last one.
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

    __module__ = "widend.dist"
    __slots__ = ("_mesh", "_name", "_placements", "_sharded", "_sharding")

    def __init__(
        self,
        tables: TableList,
        mesh: Mesh,
        sharding: str = "row",
        max_ids_per_partition: int | None = None,
        max_unique_ids_per_partition: int | None = None,
        allow_id_dropping: bool = False,
        *,
        feature_table_map: Sequence[int | str] | None = None,
        pooling: str = "sum",
        optimizer: str | None = "sgd",
        update: str = "backward",
        dtype: Any = "float32",
        init: Init = "uniform",
        seed: int | None = None,
        ctx: Context | None = None,
        **settings: Any,
    ) -> None:
        with checked_mesh(mesh, _NAME)._transport.collective(_NAME):
            limits = _limits(max_ids_per_partition, max_unique_ids_per_partition, allow_id_dropping)
            config = Config(
                tables,
                feature_table_map,
                pooling,
                optimizer,
                dtype,
                init,
                seed or 0,
                settings,
                update=update,
            ).checked()
            context = context_for(ctx)
            if mesh._transport.agree(f"{_NAME} with{'out' * (seed is None)} a seed", seed is None):
                seed = mesh._transport.all_gather("drawing a seed", [draw_seed(config, context)])[
                    0
                ][0]
                config = dataclasses.replace(config, seed=seed)
            self._create(config, mesh, sharding, limits, context, skip_init=False)

    def _create(
        self,
        config: Config,
        mesh: Mesh,
        sharding: str,
        limits: tuple[int, int, bool],
        ctx: Context,
        skip_init: bool,
    ) -> None:
        with error_prefix(f"{_NAME}: `sharding`"):
            _arguments.choice(sharding, SHARDINGS)
        mesh._transport.agree(f"{_NAME}({sharding!r}, limits={limits}, {config})")
        self._mesh, self._sharding = mesh, sharding
        self._name = f"bags {mesh._transport.sequence_number}"
        self._placements = placements(config.tables, mesh.size, sharding)
        codes = [placement.codes for placement in self._placements]
        self._sharded = _sharding.ShardedBags(
            config.native(ctx), codes, limits, mesh._transport.native, skip_init
        )
        self._init_from(config, self._sharded.local(), ctx)

    def _shards(self) -> list[Shard]:
        pairs = zip(self._config.tables, self._placements, strict=True)
        return [
            placement.shard(table, self._mesh.rank, self._mesh.size) for table, placement in pairs
        ]

    def _description(self) -> str:
        return f"{super()._description()}, sharding={self._sharding!r} on {self._mesh!r}"

    @property
    def shardings(self) -> list[str]:
        """How each table is spread: 'row', 'column' or 'table'."""
        return [placement.split for placement in self._placements]

    def preprocess(
        self,
        indices: NDArray | ArrayLike,
        offsets: NDArray | ArrayLike,
        per_sample_weights: NDArray | ArrayLike | None = None,
    ) -> PreprocessedInput:
        """Checks this rank's samples, merges repeats, and sends the ids to the ranks that own them.

        The arguments are copied. Ranks may have any numbers of samples, or none.

        Parameters
        ----------
        indices
            The ids of all bags, one bag after another.
        offsets
            Where each bag starts in `indices`, and where the last one ends.
        per_sample_weights
            A factor for the row of each id.
        """
        batch = object.__new__(PreprocessedInput)
        name = f"{_NAME}.preprocess"
        with self._mesh._transport.collective(name), contextlib.ExitStack() as stack:
            batch._routed = self._sharded.route(
                *as_batch(stack, name, cpu(), indices, offsets, per_sample_weights)
            )
        return batch

    def __call__(self, batch: PreprocessedInput) -> NDArray:
        """Pools the bags of this rank's `batch`, which comes from `preprocess`.

        Backward sums the gradients of all ranks, and all must run it.
        """
        with self._mesh._transport.collective(_NAME):
            if not isinstance(batch, PreprocessedInput):
                raise MXTypeError(
                    f"{_NAME}: `batch` must come from preprocess, not be {type(batch).__name__}"
                )
            return self._sharded.forward(batch._routed)

    def step(self) -> None:
        """With update='step', applies the gathered gradients in one update, and drops them."""
        transport = self._mesh._transport
        with _bags.Step() as step:
            with transport.collective(f"the end of a step of {self._name}"):
                pending = self._pending("step")
                transport.agree(self._step_name(bool(pending)))
                step.plan(pending, *self._config.betas)
            step.apply()

    def _step_name(self, has_gradients: bool) -> str:
        """What all ranks must agree on before a step."""
        gradients = f"with{'out' * (not has_gradients)} gradients"
        return f"a step of {self._name} {gradients}, at the learning rate {self.learning_rate}"

    def __reduce__(self) -> Any:
        raise MXTypeError(f"{_NAME} cannot be copied or pickled; use save and load")

    def rows(self, t: int | str, ids: NDArray | ArrayLike) -> NDArray:
        """Returns a copy of the rows `ids` of table `t`. Ranks may ask for other ids, or none."""
        name = f"{_NAME}.rows"
        with self._mesh._transport.collective(name), contextlib.ExitStack() as stack:
            table = self._untracked_table(t)
            return self._sharded.rows(
                table, as_input(stack, ids, f"{name}: `ids`", cpu(), ids=True)
            )

    def upsert(self, t: int | str, ids: NDArray | ArrayLike, rows: NDArray | ArrayLike) -> None:
        """Writes the rows of all ranks into any table. Their optimizer state starts again.

        Parameters
        ----------
        t
            The table.
        ids
            This rank's ids or keys, if any. Of equal ones, the last of the last rank counts.
        rows
            Their values, with shape `ids.shape + (dim,)`.
        """
        transport = self._mesh._transport
        with contextlib.ExitStack() as stack, autograd.pause(), _bags.Step() as step:
            with transport.collective(f"the end of an upsert into {self._name}"):
                table = table_number(t, self._config.names, "upsert")
                own = _bag_edits.own_rows(self, table, *self._new_rows(stack, table, ids, rows))
                self._plan_edit(step, "upsert", table, **own)
            step.apply()

    def remove(self, t: int | str, keys: NDArray | ArrayLike) -> None:
        """Drops all ranks' `keys` from growing table `t`. Ranks may give other keys, or none."""
        transport = self._mesh._transport
        with contextlib.ExitStack() as stack, autograd.pause(), _bags.Step() as step:
            with transport.collective(f"the end of a removal from {self._name}"):
                table = self._growing_table(t, "remove")
                given = self._id_list(stack, keys, f"{_NAME}.remove: `keys`")
                self._plan_edit(
                    step, "remove", table, **_bag_edits.own_removals(self, table, given)
                )
            step.apply()

    def contains(self, t: int | str, keys: NDArray | ArrayLike) -> NDArray:
        """Returns whether table `t` has a row for each of this rank's `keys`, as bool."""
        name = f"{_NAME}.contains"
        with self._mesh._transport.collective(name), contextlib.ExitStack() as stack:
            stack.enter_context(autograd.pause())
            table = table_number(t, self._config.names, "contains")
            found = _bag_edits.contains(self, table, self._id_list(stack, keys, f"{name}: `keys`"))
            return found.as_in_context(self._ctx)

    def stats(self, t: int | str) -> dict[str, int]:
        """Returns table `t`'s rows, bytes and totals as `EmbeddingBags` does, over all ranks."""
        with self._mesh._transport.collective(f"{_NAME}.stats"):
            return _bag_edits.stats(self, table_number(t, self._config.names, "stats"))

    def _save(self, name: str, path: Path, is_delta: bool) -> None:
        transport, shards = self._mesh._transport, self._shards()
        with self._saving() as contents:
            with transport.collective(name):
                folder = checked_path(path, f"{name}: `path`:")
                transport.agree(f"{name} to {os.path.basename(os.path.abspath(folder))!r}")
                position, follows = contents.position(), None
                facts = transport.all_gather(name, [secrets.randbits(64), not position])
                token = f"{facts[0][0]:016x}"
                # Bags that have not changed keep their place in a chain of deltas.
                if is_delta or any(has_changed for _, has_changed in facts):
                    position = token
                if is_delta:
                    follows, changes = _deltas.changes_of(name, contents)
                    flags = transport.all_gather(name, _deltas.drop_flags(changes))
                    _deltas.widen(contents, changes, shards, [*map(any, zip(*flags, strict=True))])
                    tensors, metadata = _deltas.contents_of(contents, changes)
                else:
                    heights = [own.rows for own in shards]
                    tensors, metadata = _checkpoint.tensors_of(contents, heights, False), {}
                config = _checkpoint.current_config(self._config, self._native)
                layout = self._sharding, self._placements, transport.size, token
                manifest = Manifest(
                    config, contents.steps(), *layout, position=position, follows=follows
                )
                is_there = transport.rank == 0 and _sharded_save.current_token(name, folder)
                if is_there and is_delta and _manifest.read(name, folder).follows is None:
                    raise _deltas.refuse_checkpoint(name, folder)
                transport.agree(f"{name} of {config}, at step {manifest.steps}, {self._name}")
                try:
                    with transport.collective("writing the parts of a checkpoint"):
                        _sharded_save.write_part(
                            name, folder, manifest, transport.rank, tensors, metadata
                        )
                except Exception:
                    _sharded_save.remove_part(folder, manifest, transport.rank)
                    raise
                if transport.rank == 0:
                    _sharded_save.commit(name, folder, manifest)
            contents.mark_saved(position)

    def save(self, path: Path) -> None:
        """Writes a checkpoint into the folder `path`, which all ranks must see.

        An earlier checkpoint there is replaced atomically.
        """
        self._save(f"{_NAME}.save", path, is_delta=False)

    def save_delta(self, path: Path) -> None:
        """Writes what has changed since the last save or delta into the folder `path`.

        Bags in any layout can apply it, unsharded and mapped ones too.
        """
        self._save(f"{_NAME}.save_delta", path, is_delta=True)

    def apply_delta(self, path: Path) -> None:
        """Applies the delta at `path`, from bags in any layout, on all ranks or on none."""
        name, transport = f"{_NAME}.apply_delta", self._mesh._transport
        with autograd.pause(), _bags.Step() as step:
            with transport.collective(name):
                manifest = self._plan_delta(step, name, checked_path(path, f"{name}: `path`:"))
                transport.agree(f"{name} to the state {manifest.position}")
            self._apply_delta(step, manifest)

    @classmethod
    def load(
        cls,
        path: Path,
        mesh: Mesh,
        sharding: str | None = None,
        max_ids_per_partition: int | None = None,
        max_unique_ids_per_partition: int | None = None,
        allow_id_dropping: bool = False,
        *,
        ctx: Context | None = None,
    ) -> "ShardedEmbeddingBags":
        """Loads what this class or `EmbeddingBags` saved, onto any number of ranks.

        Parameters
        ----------
        path
            The checkpoint's folder, or the file of unsharded bags.
        mesh
            The ranks that share the tables. Its shape does not matter.
        sharding
            How to spread the tables; by default as they were saved, or by row.
        max_ids_per_partition
            The most ids in a partition. None is no limit.
        max_unique_ids_per_partition
            The most distinct ids in a partition. None is no limit.
        allow_id_dropping
            Whether a partition that is over a limit drops and counts its highest ids, instead of
            being cut into minibatches.
        ctx
            The device. By default it is the current context.
        """
        self, name = object.__new__(cls), f"{_NAME}.load"
        with checked_mesh(mesh, name)._transport.collective(name):
            limits = _limits(max_ids_per_partition, max_unique_ids_per_partition, allow_id_dropping)
            saved = _sharded_load.Checkpoint(name, checked_path(path, f"{name}: `path`:"))
            manifest = saved.manifest
            if manifest.config.quantization:
                raise MXValueError(
                    f"{name}: {saved.path!r} has quantised tables, which cannot be sharded"
                )
            mesh._transport.agree(
                f"{name} of checkpoint {manifest.token}, at step {manifest.steps}"
            )
            chosen = manifest.sharding if sharding is None else sharding
            self._create(manifest.config, mesh, chosen, limits, context_for(ctx), skip_init=True)
            saved.restore(self._native, self._shards(), range(mesh.rank, manifest.ranks, mesh.size))
            self._init_from(self._config, self._native, self._ctx, manifest.position)
        return self
