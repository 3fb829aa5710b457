"""The modules for many tables in one call, whole or sharded."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch

from widend import dist, embedding
from widend._errors import MXTypeError, MXValueError
from widend.dist import _gloo
from widend.embedding._config import TableList
from widend.embedding._tables import table_number
from widend.torch._jagged import flat_input
from widend.torch._module import TablesModule
from widend.torch._tables import Bags


class _Weights(tuple[Any, ...]):
    names: Sequence[str | None]

    def __getitem__(self, table: SupportsIndex | slice | str) -> Any:
        return super().__getitem__(
            table_number(table, self.names, "weights") if isinstance(table, str) else table
        )


class EmbeddingBags(TablesModule):
    """`mx.embedding.EmbeddingBags` on PyTorch's tensors. docs/pytorch.md is the guide.

    With an `optimizer`, the tables are not among `parameters()`, and `widend.torch.Optimizer` steps
    them. With optimizer=None they are, and get sparse gradients. Tables on the CPU also take ids on
    a GPU, and give their result there.

    Parameters
    ----------
    args
        The arguments of `mx.embedding.EmbeddingBags`, from `tables` on.
    update
        When the tables change: in an `Optimizer`'s 'step', or at the end of 'backward'.
    feature_names
        Each feature's key in keyed jagged input. By default it is its table's name.
    kwargs
        The keywords of `mx.embedding.EmbeddingBags`.
    """

    __module__ = "widend.torch"

    def __init__(
        self,
        *args: Any,
        update: str = "step",
        feature_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self._start_named(embedding.EmbeddingBags(*args, **kwargs), update, feature_names)

    def _start_named(self, bags: Bags, update: str, feature_names: Sequence[str] | None) -> None:
        config = bags._config
        names = (
            [config.names[table] for table in config.features]
            if feature_names is None
            else feature_names
        )
        if feature_names is None and (None in names or len(set(names)) < len(names)):
            self._feature_names = None
        elif (
            isinstance(names, str)
            or len(names) != len(config.features)
            or not all(isinstance(name, str) for name in names)
        ):
            raise MXValueError(
                f"{type(self).__name__}: `feature_names` must be {len(config.features)} "
                f"strings, one for each feature, not {names!r}"
            )
        else:
            self._feature_names = [str(name) for name in names]
        self._start(bags, update)

    @classmethod
    def from_bags(
        cls, bags: Any, update: str = "step", feature_names: Sequence[str] | None = None
    ) -> "EmbeddingBags":
        """Returns a module on the memory of existing bags, such as loaded or quantised ones.

        Parameters
        ----------
        bags
            `mx.embedding.EmbeddingBags`, or for the sharded module `mx.dist.ShardedEmbeddingBags`.
        update
            When the tables change: in an `Optimizer`'s 'step', or at the end of 'backward'.
        feature_names
            Each feature's key in keyed jagged input. By default it is its table's name.
        """
        kind = (
            dist.ShardedEmbeddingBags
            if issubclass(cls, ShardedEmbeddingBags)
            else embedding.EmbeddingBags
        )
        if not isinstance(bags, kind):
            raise MXTypeError(
                f"{cls.__name__}.from_bags: `bags` must be {kind.__module__}.{kind.__name__}, not "
                f"{type(bags).__module__}.{type(bags).__name__}"
            )
        self = object.__new__(cls)
        TablesModule.__init__(self)
        self._start_named(bags, update, feature_names)
        return self

    @property
    def weights(self) -> tuple[torch.Tensor | None, ...]:
        """Each fixed table as a tensor on the same memory, by number or name; else None."""
        names = self._tables.bags._config.names
        self._tables.lend_weights()
        weights = _Weights(self._tables.weights.get(table) for table in range(len(names)))
        weights.names = names
        return weights

    def forward(
        self,
        indices: Any,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Pools each bag. The result is (batch size, the features' widths side by side).

        Parameters
        ----------
        indices
            The ids of all bags, one bag after another. Or the only argument, with the methods of
            TorchRec's KeyedJaggedTensor.
        offsets
            Where each bag starts in `indices`, and where the last one ends.
        per_sample_weights
            A factor for the row of each id.
        """
        if offsets is None and per_sample_weights is None:
            return self._look_up(*flat_input(indices, self._feature_names))
        return self._look_up(indices, offsets, per_sample_weights)


class ShardedEmbeddingBags(EmbeddingBags):
    """`EmbeddingBags` whose tables are spread over the ranks of a process group.

    All ranks make it and call it together, each with its own samples. Gradients are averaged over
    the ranks, as DistributedDataParallel averages the dense ones. `weights` and `state_dict` have
    this rank's shards.

    Parameters
    ----------
    tables
        A `Table` or a (rows, dim) pair for each table.
    process_group
        The ranks. By default they are the default group, else those of torchrun, else this one.
    sharding
        'row' (row id lives on rank id mod ranks), 'column', 'table' (each table whole on one rank)
        or 'auto', which mixes those to balance memory.
    update
        When the tables change: in an `Optimizer`'s 'step', or at the end of 'backward'.
    feature_names
        Each feature's key in keyed jagged input. By default it is its table's name.
    kwargs
        The keywords of `mx.dist.ShardedEmbeddingBags`.
    """

    __module__ = "widend.torch"

    def __init__(
        self,
        tables: TableList,
        process_group: Any = None,
        sharding: str = "auto",
        *,
        update: str = "step",
        feature_names: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        TablesModule.__init__(self)
        mesh = object.__new__(dist.Mesh)._arrange(_gloo.transport_for(process_group), -1)
        self._start_named(
            dist.ShardedEmbeddingBags(tables, mesh, sharding, **kwargs), update, feature_names
        )
