"""Containers, and dense, embedding and normalising layers. Their other keywords are `Block`'s."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from widend import _errors, nd, symbol
from widend.gluon import _block
from widend.gluon.block import Block, HybridBlock
from widend.gluon.nn._normalization import (
    BatchNorm,
    BatchNormReLU,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
)
from widend.gluon.nn._normalization import _BatchNorm as _BatchNorm
from widend.gluon.nn.activations import Activation as Activation
from widend.gluon.nn.activations import _activation_or_none

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "BatchNorm",
    "BatchNormReLU",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "Sequential",
]

_GIANT_ROWS = 2**32


class _Container(Block):
    """A block whose children are indexed like a list's items."""

    _is_container = True

    def add(self, *blocks: Block) -> None:
        """Appends the blocks."""
        for block in blocks:
            self.register_child(block)

    def __repr__(self) -> str:
        return _block.listing(type(self).__name__, self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Any]:
        return iter([*self._children.values()])

    def __getitem__(self, key: int | slice) -> Any:
        try:
            found = [*self._children.values()][key]
        except IndexError:
            raise _errors.MXIndexError(
                f"{self.name} has {len(self)} blocks, and no block {key}"
            ) from None
        if not isinstance(key, slice):
            return found
        part = self._empty()
        part.add(*found)
        return part

    def _empty(self) -> "Self":
        empty = type(self)(prefix=self._prefix)
        empty._children.clear()  # A subclass may have added its layers again.
        return empty


class Sequential(_Container):
    """Calls its blocks one after another. `prefix` and `params` are `Block`'s.

    An index gives one of them, and a slice a container that shares them.
    """

    def add(self, *blocks: Any) -> None:
        """Appends the blocks. A plain function becomes a `Lambda`."""
        for own in blocks:
            is_function = callable(own) and not isinstance(own, (Block, type))
            self.register_child(Lambda(own, prefix="") if is_function else own)

    def forward(self, x: Any) -> Any:
        """Passes `x` through each block."""
        for block in self._children.values():
            x = block(x)
        return x

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if self._children and all(isinstance(block, HybridBlock) for block in self):
            _errors.warn(
                f"{self.name} holds only HybridBlocks. As a HybridSequential it would be one "
                "graph, which is faster",
                UserWarning,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(_Container, HybridBlock):
    """A `Sequential` that can run as one graph. `prefix` and `params` are `Block`'s."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


class Dense(HybridBlock):
    """A fully connected layer: activation(x @ weight.T + bias).

    Parameters
    ----------
    units
        The number of outputs.
    activation
        The name of an `Activation`, or None.
    use_bias
        Whether it has a bias.
    flatten
        Whether all axes after the first hold features, or only the last.
    dtype
        Its parameters' dtype.
    weight_initializer
        The weight's initializer. By default it is the one given to `initialize`.
    bias_initializer
        The bias's initializer.
    in_units
        The number of features. With 0, the first call decides.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._flatten, self._units, self._in_units = flatten, units, in_units
        get = functools.partial(self.params.get, dtype=dtype, allow_deferred_init=True)
        self.weight = get("weight", shape=(units, in_units), init=weight_initializer)
        self.bias = get("bias", shape=(units,), init=bias_initializer) if use_bias else None
        with self.name_scope():
            self.act = _activation_or_none(activation)

    def __repr__(self) -> str:
        units, in_units = self.weight.shape
        return f"{type(self).__name__}({in_units or None} -> {units}, {self.act or 'linear'})"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        """Applies `weight` and `bias` to `x`, with the operators of `F`."""
        x = F.FullyConnected(
            x,
            weight,
            bias,
            no_bias=bias is None,
            num_hidden=self._units,
            flatten=self._flatten,
            name="fwd",
        )
        return x if self.act is None else self.act(x)


class Dropout(HybridBlock):
    """In training, zeroes the share `rate` of the values and scales up the rest.

    Along `axes`, values are dropped together.
    """

    def __init__(self, rate: float, axes: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._rate == 0:
            return F.identity(x)
        return F.Dropout(x, p=self._rate, axes=self._axes, cudnn_off=False, name="fwd")


class Embedding(HybridBlock):
    """Looks up ids in a table. An id out of range is refused; give int64 ids beyond 2^24.

    Parameters
    ----------
    input_dim
        The number of rows.
    output_dim
        The length of each row.
    dtype
        The table's dtype.
    weight_initializer
        The table's initializer. By default it is the one given to `initialize`.
    sparse_grad
        Whether the gradient is row_sparse, so that a step costs only the rows that were looked up.
        From 2^32 rows on, it always is.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        sparse_grad = sparse_grad or bool(input_dim >= _GIANT_ROWS)
        self._kwargs = {
            "input_dim": input_dim,
            "output_dim": output_dim,
            "dtype": dtype,
            "sparse_grad": sparse_grad,
        }
        self.weight = self.params.get(
            "weight",
            shape=(input_dim, output_dim),
            init=weight_initializer,
            dtype=dtype,
            allow_deferred_init=True,
            grad_stype="row_sparse" if sparse_grad else "default",
        )

    def __repr__(self) -> str:
        return type(self).__name__ + "({input_dim} -> {output_dim}, {dtype})".format(**self._kwargs)

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        """Looks up the ids `x` in `weight`, with the operators of `F`."""
        return F.Embedding(x, weight, name="fwd", **self._kwargs)


class Flatten(HybridBlock):
    """Merges all axes after the first. `prefix` and `params` are `Block`'s."""

    def __repr__(self) -> str:
        return type(self).__name__

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)


def _name_of(function: Any, block: Block, *modules: Any) -> str:
    label = f"{type(block).__name__}: `function`"
    if callable(function):
        return getattr(function, "__name__", type(function).__name__)
    if not isinstance(function, str):
        raise _errors.MXValueError(
            f"{label} must be a function or an operator's name, not {function!r}"
        )
    for module in modules:
        if not callable(getattr(module, function, None)):
            raise _errors.MXAssertionError(
                f"{label} is {function!r}, which {module.__name__} lacks"
            )
    return function


def _call_by_name(name: str, F: Any, *args: Any) -> Any:
    return getattr(F, name)(*args)


class Lambda(Block):
    """Calls `function`, which may be a name in `mx.nd`. `prefix` is `Block`'s."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._func_name = _name_of(function, self, nd)
        self._func_impl = getattr(nd, function) if isinstance(function, str) else function

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"

    def forward(self, *args: Any) -> Any:
        return self._func_impl(*args)


class HybridLambda(HybridBlock):
    """Calls `function(F, x, ...)`, or the operator of that name. `prefix` is `Block`'s."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._func_name = _name_of(function, self, nd, symbol)
        self._func = function if callable(function) else functools.partial(_call_by_name, function)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return self._func(F, x, *args)
