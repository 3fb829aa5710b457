"""Layers for huge tables."""

from collections.abc import Sequence
from typing import Any

from widend import embedding, nd, symbol
from widend._errors import MXTypeError, MXValueError
from widend.context import cpu
from widend.embedding._config import Config, TableList
from widend.embedding._table_settings import Init
from widend.gluon._bags_parameter import BagsParameter
from widend.gluon._block import Block
from widend.gluon._parameter_dict import ParameterDict


class SparseEmbedding(Block):
    """Looks up rows of a table whose weight and gradient are row_sparse.

    Parameters
    ----------
    input_dim
        The number of rows.
    output_dim
        The length of each.
    dtype
        The table's dtype.
    weight_initializer
        The table's initializer.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "input_dim": input_dim,
            "output_dim": output_dim,
            "dtype": dtype,
            "sparse_grad": True,
        }
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            stype="row_sparse",
            grad_stype="row_sparse",
        )

    def forward(self, x: Any) -> Any:
        """Returns the rows that the ids in `x` name."""
        if isinstance(x, symbol.Symbol):
            # It is declared dense, since SymbolBlock takes no other parameters.
            weight = symbol.var(str(self.weight.var().name), dtype=self.weight.dtype)
            return symbol.Embedding(x, weight, name=f"{self.prefix}fwd", **self._kwargs)
        if not isinstance(x, nd.NDArray):
            raise MXTypeError(f"{self.name}: takes an NDArray of ids, not {type(x).__name__}")
        return nd.Embedding(x, self.weight._on(x.context), **self._kwargs)

    def __repr__(self) -> str:
        sizes = "{input_dim} -> {output_dim}, {dtype}".format(**self._kwargs)
        return f"{type(self).__name__}({sizes})"


class EmbeddingBags(Block):
    """`mx.embedding.EmbeddingBags` as a layer, which `Trainer.step` trains.

    Its one parameter, `tables`, stands for all the tables and their optimizer's state. Keywords
    other than those below, such as `eps` and `weight_decay`, are that optimizer's settings.

    Parameters
    ----------
    tables
        A `Table` or a (rows, dim) pair for each table. With rows=None a table grows.
    feature_table_map
        The table that each feature reads. By default feature f reads table f.
    pooling
        How a bag's rows are combined: 'sum', 'mean', 'sqrtn', 'max' or 'none'.
    optimizer
        The name of the fused optimizer, which is used whatever the trainer's is.
    learning_rate
        A rate of its own. By default it takes the trainer's at each step, times `lr_mult`.
    dtype
        The tables' dtype.
    init
        How rows start, as for `mx.embedding.EmbeddingBags`. The network's initializer is not used.
    seed
        The seed of those values. By default `initialize` draws one from `mx.random`'s stream.
    prefix
        The start of its parameter's name.
    params
        The parameters of another such block, whose tables this one shares.
    """

    def __init__(
        self,
        tables: TableList,
        feature_table_map: Sequence[int | str] | None = None,
        pooling: str = "sum",
        optimizer: str = "sgd",
        learning_rate: float | None = None,
        *,
        dtype: Any = "float32",
        init: Init = "uniform",
        seed: int | None = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        **settings: Any,
    ) -> None:
        if optimizer is None:
            raise MXValueError(
                "EmbeddingBags: needs an `optimizer`; to freeze it, set tables.grad_req to 'null'"
            )
        if settings.pop("update", "step") != "step":
            raise MXValueError("EmbeddingBags: Trainer.step updates it, so `update` must be 'step'")
        settings["learning_rate"] = learning_rate
        arguments = tables, feature_table_map, pooling, optimizer, dtype, init, seed or 0, settings
        config = Config(*arguments, update="step").checked()
        config.in_one_row(cpu())
        super().__init__(prefix, params)
        name = f"{self.params.prefix}tables"
        own = self.params._find(name) or BagsParameter(
            name, config, has_seed=seed is not None, own_rate=learning_rate is not None
        )
        if not isinstance(own, BagsParameter) or own._config != config:
            raise MXValueError(f"EmbeddingBags: {name!r} in `params` has other arguments")
        self.params.update({name: own})
        self.tables = own

    @property
    def bags(self) -> embedding.EmbeddingBags:
        """The bags themselves, once it is initialized: for `rows`, `save_delta` and so on."""
        return self.tables.bags()

    def forward(self, indices: Any, offsets: Any, per_sample_weights: Any = None) -> Any:
        """Pools the bags into which `offsets` cuts `indices`, weighted by `per_sample_weights`."""
        if any(isinstance(own, symbol.Symbol) for own in (indices, offsets, per_sample_weights)):
            raise MXTypeError(
                f"{self.name} is EmbeddingBags, which a symbol file cannot hold; export the layers "
                "after it, and save its tables with `bags.save`"
            )
        return self.tables.lookup(indices, offsets, per_sample_weights)

    def __repr__(self) -> str:
        config = self.tables._config
        return (
            f"{type(self).__name__}({config.tables}, {config.dtype}, pooling={config.pooling!r}, "
            f"optimizer={config.optimizer!r})"
        )
