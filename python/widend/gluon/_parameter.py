"""One weight of a network."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _arguments, _deferred, _dtypes, autograd, initializer, nd, symbol
from widend._errors import MXAssertionError, MXTypeError, MXValueError, error_prefix, warn
from widend._graph import tracing
from widend._np_shape import is_np_shape
from widend._registry import OPS
from widend.base import MXNetError
from widend.context import Context, cpu, current_context
from widend.nd import NDArray

Contexts = Context | Sequence[Context] | None
Shape = tuple[int, ...]
DEFAULT_INIT = initializer.Uniform()
_MOST_DENSE_ELEMENTS = 2**42  # More would take most of the address space.


class DeferredInitializationError(MXNetError):
    """A parameter has no values yet, since its shape waits for its block's first call."""

    __module__ = "widend.gluon.parameter"


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether `shape` is given and has no unknown extent."""
    if shape is None or min(shape, default=1) < (0 if is_np_shape() else 1):
        return False
    return len(shape) > 0 or is_np_shape()


def merged_shape(first: Shape | None, second: Shape | None) -> Shape | None:
    """Each fills in the other's unknown extents. None if they disagree."""
    if first is None or second is None:
        return second if first is None else first
    if len(first) != len(second):
        return None
    pairs = list(zip(first, second, strict=True))
    if any(a != b and min(a, b) > 0 for a, b in pairs):
        return None
    return tuple(a if a > 0 else b for a, b in pairs)


def context_list(ctx: Contexts) -> list[Context]:
    listed = [current_context()] if ctx is None else [ctx] if isinstance(ctx, Context) else ctx
    if not isinstance(listed, (list, tuple)) or not all(isinstance(x, Context) for x in listed):
        raise MXTypeError(f"`ctx` must be a Context or a list of them, not {ctx!r}")
    if not listed or len(set(listed)) < len(listed):
        raise MXValueError(f"`ctx` must name one device or more, each once, not {ctx!r}")
    return list(listed)


def _with_rows(dense: NDArray, ids: NDArray) -> NDArray:
    """Some rows as a row_sparse array, through which gradients pass."""
    none = nd.zeros(len(dense), dense.context, stype="row_sparse")
    kept: Any = OPS["sparse.retain"](none, ids.detach().as_in_context(dense.context))
    rows = kept.indices
    return OPS["_row_sparse_array"](dense.take(rows), rows, dense.shape)


def checked_choice(what: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise MXAssertionError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
    return value


class Parameter:
    """An array that a block reads, with a copy and a gradient on each of its devices.

    Parameters
    ----------
    name
        Its name, in symbols and in exported files.
    grad_req
        'write' overwrites its gradient in each backward pass, 'add' adds to it, 'null' freezes it.
    shape
        Its shape, in which 0 is an extent that is not known yet.
    dtype
        Its dtype.
    lr_mult
        The factor for its learning rate.
    wd_mult
        The factor for its weight decay.
    init
        Its own initializer, or that one's name.
    allow_deferred_init
        Whether `initialize` may wait for the first call, which decides unknown extents.
    differentiable
        If false, `grad_req` is always 'null'.
    stype
        Its storage type.
    grad_stype
        Its gradient's storage type.
    """

    __module__ = "widend.gluon.parameter"
    _is_fused = False  # Whether it has an optimizer of its own, and a `_plan_step` for Trainer.

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._dtype, self._differentiable = dtype, differentiable
        self._allow_deferred_init = allow_deferred_init
        self._stype = checked_choice(f"{self._label}: `stype`", stype, _arguments.STYPES)
        self._grad_stype = checked_choice(
            f"{self._label}: `grad_stype`", grad_stype, _arguments.STYPES
        )
        self._data: list[NDArray] | None = None
        self._grad: list[NDArray] | None = None
        self._ctx_list: list[Context] | None = None
        self._ctx_map: dict[tuple[int, int], int] = {}
        self._deferred_init: tuple[Any, ...] = ()  # The arguments of `_fill`.
        self._var: symbol.Symbol | None = None
        self._trainer: Any = None
        self._shape = self._parsed(shape)
        self._grad_req = "null"
        self.grad_req = grad_req

    @property
    def _label(self) -> str:
        return f"Parameter {self.name!r}"

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_var": None, "_trainer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._data and self._grad:  # Copies of arrays are no leaves.
            autograd.mark_variables(self._data, self._grad, self._grad_req)

    # ---- Its settings ----

    @property
    def grad_req(self) -> str:
        """How backward treats its gradient: 'write', 'add' or 'null'. It may be assigned."""
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        checked_choice(f"{self._label}: `grad_req`", req, _arguments.GRAD_REQS)
        req = req if self._differentiable else "null"
        if req == self._grad_req:
            return
        self._grad_req = req
        if self._data:
            self._adopt([x.detach() if req == "null" else x for x in self._data])

    @property
    def dtype(self) -> Any:
        """Its dtype. Assigning one casts it."""
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> Any:
        """Its shape, or None. An assigned shape may only fill in unknown extents."""
        if self._shape and is_np_shape():  # Layers still write 0 for an unknown extent.
            return tuple(extent or -1 for extent in self._shape)
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        merged = self._merged(shape)
        if merged != self._shape:
            self._shape, self._var = merged, None

    def _parsed(self, shape: Any) -> Shape | None:
        with error_prefix(f"{self._label}: `shape`"):
            return None if shape is None else tuple(_arguments.integers(shape))

    def _merged(self, shape: Any) -> Shape | None:
        given = self._parsed(shape)
        merged = merged_shape(self._shape, given)
        if merged is None and given is not None:
            raise MXAssertionError(f"{self._label} has shape {self._shape}, not {given}")
        return merged

    # ---- Giving it values ----

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = DEFAULT_INIT,
        force_reinit: bool = False,
    ) -> None:
        """Fills it on the devices `ctx`, by `init`, or else its own initializer or `default_init`.

        If it has values already, it keeps them and warns, unless `force_reinit` is true.
        """
        if self._data and not force_reinit:
            warn(
                f"{self._label} keeps its values; pass force_reinit=True for new ones", UserWarning
            )
            return
        contexts = context_list(ctx)
        own = self.init if init is None else init
        arguments = default_init if own is None else own, contexts, default_init
        if shape_is_known(self.shape):
            self._fill(*arguments)
        elif self._allow_deferred_init:
            self._deferred_init = arguments
        else:
            raise MXValueError(
                f"{self._label} cannot be initialized with the shape {self._shape}; give a whole "
                "one, or allow_deferred_init=True"
            )

    def _fill(self, init: Any, contexts: list[Context], default_init: Any) -> None:
        assert self._shape is not None
        if not callable(default_init):
            default_init = initializer.create(default_init or DEFAULT_INIT)
        is_giant = _deferred.giant_size() <= math.prod(self._shape) <= _MOST_DENSE_ELEMENTS
        may_defer = is_giant and self._stype == "row_sparse" and contexts[0].device_type != "gpu"
        with autograd.pause(), _deferred.deferring():
            stype = "default" if may_defer else self._stype
            array = nd.zeros(self._shape, contexts[0], self._dtype, stype)
            if not isinstance(init, initializer.Initializer) and callable(init):
                init(initializer.InitDesc(self.name), array)  # Mixed and Load go by its name.
            else:
                own = default_init if isinstance(default_init, initializer.Initializer) else None
                (own or DEFAULT_INIT)(initializer.InitDesc(self.name, {"__init__": init}), array)
            array = self._in_own_storage(array)
            self._adopt([array, *(array.copyto(ctx) for ctx in contexts[1:])])

    def _in_own_storage(self, array: NDArray) -> NDArray:
        """Only a dense array can have rows without values yet, so a row_sparse giant may be one."""
        stays = self._stype == "row_sparse" and _deferred.is_pending(array)
        return array if stays or array.stype == self._stype else array.tostype(self._stype)

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        if not shape_is_known(self.shape):
            raise MXAssertionError(
                f"{self._label}: the call does not decide its shape, {self._shape}; give its "
                "block `in_units`, `in_channels` or the like"
            )
        self._fill(*self._deferred_init)

    def _adopt(self, arrays: list[NDArray]) -> None:
        """Makes these its copies, with new gradients."""
        gradients = None
        if self._grad_req != "null":
            gradients = [nd.zeros(x.shape, x.context, x.dtype, self._grad_stype) for x in arrays]
            autograd.mark_variables(arrays, gradients, self._grad_req)
        self._data, self._grad, self._deferred_init = arrays, gradients, ()
        self._ctx_list = [array.context for array in arrays]
        self._ctx_map = {ctx._key: i for i, ctx in enumerate(self._ctx_list)}

    def _check_load(
        self, data: NDArray, ctx: Contexts, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        checked_choice("`dtype_source`", dtype_source, ("current", "saved"))
        if merged_shape(self._shape, data.shape) is None:
            raise MXAssertionError(
                f"{self._label} has shape {self._shape}, but was saved with shape {data.shape}"
            )
        own = data._dtype_code if self._dtype is None else _arguments.dtype(self._dtype)
        if not cast_dtype and own != data._dtype_code:
            raise MXAssertionError(
                f"{self._label} is {_dtypes.NAMES[own]}, but was saved as "
                f"{_dtypes.NAMES[data._dtype_code]}; cast the block first, or pass cast_dtype=True"
            )
        self._check_contexts(ctx)

    def _check_contexts(self, ctx: Contexts) -> None:
        if ctx is not None and self._data and set(context_list(ctx)) != set(self.list_ctx()):
            raise MXAssertionError(
                f"{self._label} is on {self.list_ctx()}, and cannot be loaded onto {ctx}; use "
                "reset_ctx"
            )

    def _load_init(
        self,
        data: NDArray,
        ctx: Contexts,
        cast_dtype: bool = False,
        dtype_source: str = "current",
        takes: bool = False,
    ) -> None:
        """With `takes`, it may keep `data` itself, and no copy."""
        self._check_load(data, ctx, cast_dtype, dtype_source)
        self.shape = data.shape
        if self._dtype is None or (cast_dtype and dtype_source == "saved"):
            self.cast(data.dtype)
        with autograd.pause(), _deferred.deferring():
            values = self._in_own_storage(data.detach().astype(self._dtype, copy=False))
            if self._data and self._data[0].stype == values.stype:
                for array in self._data:
                    values.copyto(array)
                return
            if self._data:
                ctx = self._ctx_list
            elif ctx is None:
                ctx = self._deferred_init[1] if self._deferred_init else cpu()
            first, *others = context_list(ctx)
            own = values.as_in_context(first) if takes else values.copyto(first)
            self._adopt([own, *map(values.copyto, others)])

    def set_data(self, data: Any) -> None:
        """Overwrites each of its copies with `data`."""
        if not (self._data or self._deferred_init):
            raise MXAssertionError(f"set_data: {self._label} has not been initialized")
        self._merged(np.shape(data) if not isinstance(data, NDArray) else data.shape)
        values = data if isinstance(data, NDArray) else nd.array(data, dtype=self._dtype)
        self._load_init(values, None, cast_dtype=True)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves it to the devices `ctx`."""
        contexts = context_list(ctx)
        if self._data:
            with autograd.pause(), _deferred.deferring():
                self._adopt([*map(self._merged_copies().copyto, contexts)])
        elif self._deferred_init:
            self._deferred_init = self._deferred_init[0], contexts, self._deferred_init[2]
        else:
            raise MXValueError(f"reset_ctx: {self._label} has not been initialized")

    def cast(self, dtype: Any) -> None:
        """Converts it to `dtype`."""
        with error_prefix(f"{self._label}: `dtype`"):
            code = _arguments.dtype(dtype)
        if self._data and self._data[0]._dtype_code != code:
            with autograd.pause(), _deferred.deferring():
                self._adopt([array.astype(dtype) for array in self._data])
        self._dtype, self._var = dtype, None

    # ---- Reading it ----

    def _check_and_get(self, arrays: list[NDArray] | None, ctx: Any) -> Any:
        """The one on `ctx`, or all of them if that is `list`."""
        tracing.doubt("it reads a parameter's values")
        if not arrays:
            if self._deferred_init:
                raise DeferredInitializationError(
                    f"{self._label} gets its shape and values in its block's first call; make "
                    "that call first, or give the block `in_units`, `in_channels` or the like"
                )
            raise MXNetError(
                f"{self._label} has not been initialized; call `initialize` or "
                "`load_parameters` on the network"
            )
        if ctx is list:
            return arrays
        if ctx is None and len(arrays) == 1:
            return arrays[0]
        ctx = ctx or current_context()
        if (index := self._ctx_map.get(ctx._key)) is None:
            raise MXNetError(
                f"{self._label} is on {self._ctx_list}, and not on {ctx}; move the input with "
                "as_in_context, or the network with reset_ctx"
            )
        return arrays[index]

    def _on(self, ctx: Context) -> NDArray:
        """Its whole copy, of any storage type."""
        return self.data(ctx) if self._stype == "default" else self._check_and_get(self._data, ctx)

    def _require_stype(self, call: str, stype: str) -> None:
        if self._stype != stype:
            other = "row_sparse_data" if stype == "default" else "data"
            raise MXNetError(f"{call}: {self._label} is stored as {self._stype}; use `{other}`")

    def data(self, ctx: Context | None = None) -> NDArray:
        """Returns its copy on `ctx`, by default its only one or that on the current device."""
        self._require_stype("data", "default")
        array: NDArray = self._check_and_get(self._data, ctx)
        return array

    def list_data(self) -> list[NDArray]:
        """Returns its copies, in the order of `list_ctx`."""
        self._require_stype("list_data", "default")
        return list(self._check_and_get(self._data, list))

    def list_row_sparse_data(self, row_id: NDArray) -> list[NDArray]:
        """Returns a row_sparse parameter's copies, with at least the rows `row_id`."""
        self._require_stype("row_sparse_data", "row_sparse")
        if not isinstance(row_id, NDArray):
            raise MXTypeError(f"`row_id` must be an NDArray, not {type(row_id).__name__}")
        arrays = self._check_and_get(self._data, list)
        return [_with_rows(own, row_id) if own.stype == "default" else own for own in arrays]

    def row_sparse_data(self, row_id: NDArray) -> NDArray:
        """Returns the one of `list_row_sparse_data` that is on the device of `row_id`."""
        array: NDArray = self._check_and_get(self.list_row_sparse_data(row_id), row_id.context)
        return array

    def _gradients(self) -> list[NDArray] | None:
        if self._data and not self._grad:
            raise MXNetError(f"{self._label} has no gradient, since its `grad_req` is 'null'")
        return self._grad

    def grad(self, ctx: Context | None = None) -> NDArray:
        """Returns the gradient of its copy on `ctx`."""
        array: NDArray = self._check_and_get(self._gradients(), ctx)
        return array

    def list_grad(self) -> list[NDArray]:
        """Returns the gradients of its copies."""
        return list(self._check_and_get(self._gradients(), list))

    def list_ctx(self) -> list[Context]:
        """Returns the devices that it is on, or will be on after its block's first call."""
        if self._deferred_init:
            return list(self._deferred_init[1])
        return [array.context for array in self._check_and_get(self._data, list)]

    def zero_grad(self) -> None:
        """Sets its gradients to zero."""
        with autograd.pause():
            for gradient in self._grad or ():
                gradient[:] = 0

    def _merged_copies(self) -> NDArray:
        """The first copy itself, unless they differ, as running averages do; then their mean."""
        copies: list[NDArray] = self._check_and_get(self._data, list)
        first, *rest = (array.detach() for array in copies)
        if first.stype != "default" or not first.size or _deferred.is_giant(first):
            return first
        others = [array.as_in_context(first.context) for array in rest]
        if not any((array != first).max().asscalar() for array in others):
            return first
        wide = [array.astype("float64") for array in (first, *others)]
        return (nd.add_n(*wide) / len(wide)).astype(first.dtype)

    def _saved(self, stack: contextlib.ExitStack) -> Any:
        """What `_parameter_files.save` is to write, before `stack` closes."""
        return self._merged_copies()

    def _reduce(self) -> NDArray:
        with _deferred.deferring():
            return self._merged_copies().copyto(cpu())

    def _init_attribute(self) -> Any:
        return self.init if isinstance(self.init, (str, initializer.Initializer)) else None

    def var(self) -> symbol.Symbol:
        """Returns the variable that stands for it in symbols."""
        if self._var is None:
            own = self.shape, self.lr_mult, self.wd_mult, self._dtype
            self._var = symbol.var(self.name, None, *own, self._init_attribute(), self._stype)
        if trace := tracing.current.trace:
            trace.bind(self.name, self)
        return self._var


class Constant(Parameter):
    """A parameter called `name` that always starts from `value`, and is never trained."""

    __module__ = "widend.gluon.parameter"

    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, NDArray) else nd.array(value)
        super().__init__(
            name,
            shape=self.value.shape,
            dtype=self.value.dtype,
            init=initializer.Constant(self.value),
            differentiable=False,
        )

    def _init_attribute(self) -> None:
        """Its values belong in the parameters' file."""
