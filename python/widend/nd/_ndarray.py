"""The NDArray class."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, _dtypes, autograd
from widend._arguments import ShapeLike
from widend._errors import MXTypeError, MXValueError, UnsupportedError, error_prefix
from widend._native import _runtime
from widend._native._handle import mark_copy
from widend._registry import OPS
from widend.context import Context
from widend.nd import _casting, _conversion, _indexing, _interop, _manipulation, _printing

if TYPE_CHECKING:
    from widend.nd._stubs.methods import Methods as _Base
else:
    from widend._native._operator import Indexable as _Base

_BinaryMethod = Callable[["NDArray", Any], "NDArray"]


def _operator_methods(op_name: str) -> tuple[_BinaryMethod, _BinaryMethod, _BinaryMethod]:
    """The plain, reflected and in-place methods of one Python operator."""
    call = OPS[op_name]._operator
    return (
        lambda self, other: call(self, other),
        lambda self, other: call(other, self),
        lambda self, other: call(self, other, self),
    )


def _logical_methods(op_name: str, symbol: str) -> tuple[_BinaryMethod, _BinaryMethod]:
    """The plain and in-place methods of a Python operator on masks."""

    def combine(self: "NDArray", other: Any, out: "NDArray | None" = None) -> Any:
        if not isinstance(other, (NDArray, bool, np.bool_)):
            return NotImplemented
        _require_masks(symbol, *(x for x in (self, other) if isinstance(x, NDArray)))
        return OPS[op_name]._arithmetic(self, other, out)

    return combine, lambda self, other: combine(self, other, self)


def _require_masks(symbol: str, *arrays: "NDArray") -> None:
    if not all(array._is_mask for array in arrays):
        raise MXTypeError(f"{symbol} takes only masks, such as the results of comparisons")


class NDArray(_Base):
    """An array whose extents and positions are 64-bit. Make one with `nd.array` or `nd.zeros`."""

    __slots__ = ()
    __module__ = "widend.nd"
    __array_priority__ = 1000.0  # NumPy's scalars leave `np.float32(2) * array` to this class.

    # ---- What it is ----

    @property
    def size(self) -> int:
        """The array's number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        """The dtype of the elements, as a NumPy class such as np.float32."""
        return _dtypes.scalar_type(self._dtype_code)

    @property
    def stype(self) -> str:
        """The storage type: 'default' (dense), 'row_sparse' or 'csr'."""
        return "default"

    @property
    def context(self) -> Context:
        """The device that holds the array."""
        return Context._of(self._device)

    ctx = context

    def __len__(self) -> int:
        if self.ndim == 0:
            raise MXTypeError("len: an array of shape () has no length")
        return int(self.shape[0])

    def __repr__(self) -> str:
        return f"\n{_printing.values(self)}\n{_printing.summary(self)}"

    def __floor__(self) -> int:
        return math.floor(self.asscalar().item())  # type: ignore[no-any-return]

    def __ceil__(self) -> int:
        return math.ceil(self.asscalar().item())  # type: ignore[no-any-return]

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        if self.size != 1:
            raise MXTypeError(f"format: {spec!r} is for one number, but the shape is {self.shape}")
        return format(self.asscalar().item(), spec)

    # ---- Reading values ----

    def wait_to_read(self) -> None:
        """Waits until the array's values have been computed. On the CPU they always have."""
        _runtime.synchronize(self._device)

    def asnumpy(self) -> NumpyArray[Any]:
        """A copy of the values as a dense NumPy array."""
        return _conversion.to_numpy(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray[Any]:
        return _interop.as_numpy(self, dtype, copy)

    def asscalar(self) -> Any:
        """Returns the value of an array that has one element, as a NumPy scalar."""
        if self.size != 1:
            raise MXValueError(f"asscalar: an array of shape {self.shape} is not a single value")
        return self.asnumpy().flat[0]

    def _real_scalar(self, op: str) -> Any:
        if self.dtype.__name__ in _dtypes.COMPLEX:
            raise MXTypeError(
                f"{op}: the array is {self.dtype.__name__}; use complex(), or take `real`"
            )
        return self.asscalar()

    def __float__(self) -> float:
        return float(self._real_scalar("float"))

    def __complex__(self) -> complex:
        return complex(self.asscalar())

    def __int__(self) -> int:
        return int(self._real_scalar("int"))

    def __bool__(self) -> bool:
        if self.size > 1:
            raise MXValueError(f"bool: an array of shape {self.shape} is neither true nor false")
        return self.size == 1 and bool(self.asscalar())

    # ---- Copies and views ----

    def astype(self, dtype: Any, copy: bool = True) -> "NDArray":
        """Returns a copy with its elements converted to `dtype`.

        If `copy` is false and the array has that dtype already, it returns the array itself.
        """
        if not copy and _dtypes.code_of(dtype) == self._dtype_code:
            return self
        return OPS["cast"](self, "float32" if dtype is None else dtype)

    def copy(self) -> "NDArray":
        """A copy, on the same device and with the same storage type."""
        return OPS["cast"](self, _dtypes.NAMES[self._dtype_code])

    def __copy__(self) -> "NDArray":
        if _runtime.is_recording() and self._is_tracked:
            return self.copy()
        lazy = None if self._is_sharded or self._is_mask else _runtime.lazy_copy(self)
        return self.detach().copy() if lazy is None else lazy

    def __deepcopy__(self, memo: dict[int, Any]) -> "NDArray":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        from widend.nd import _pickling

        return _pickling.reduce(self)

    def copyto(self, other: "NDArray | Context") -> "NDArray":
        """Copies the values into `other`, and returns the array that received them.

        `other` is an array of the same shape, or a device, on which a new array is made.
        """
        if isinstance(other, Context):
            return OPS["_copyto"](self, other)
        if not isinstance(other, NDArray):
            raise MXTypeError(f"copyto: needs an NDArray or a Context, not {type(other).__name__}")
        _casting.check_castable(self, other.dtype, "copyto", exact=True)
        if other.dtype != self.dtype and other.context == self.context:
            return OPS["cast"](self, other.dtype, out=other)
        return OPS["_copyto"](self.astype(other.dtype, copy=False), out=other)

    def as_in_context(self, context: Context) -> "NDArray":
        """Returns the array itself if it is on the device `context`, and else a copy there."""
        return self if self.context == context else self.copyto(context)

    def tostype(self, stype: str) -> "NDArray":
        """Returns a copy with the storage type `stype`: 'default', 'row_sparse' or 'csr'."""
        return OPS["cast_storage"](self, stype)

    def reshape(self, *shape: Any, **kwargs: Any) -> "NDArray":
        """Returns a view with another `shape`, given as a tuple or as separate integers.

        It takes the special values of `nd.reshape`, such as -1 for a length that is inferred.
        """
        view = OPS["_reshape"](self, *([shape] if len(shape) > 1 else shape), **kwargs)
        view._copied_at = self._copied_at
        return view

    def _reshape_by(
        self, op: str, inplace: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "NDArray":
        if not inplace:
            copy = OPS[op](self, *args, **kwargs)
            return copy if "out" in kwargs else mark_copy(copy)
        view = OPS[f"_{op}_view"](self, *args, **kwargs)
        view._copied_at = self._copied_at
        return view

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> "NDArray":
        """Returns a copy with a new axis of length 1 at `axis`; with `inplace`, a view."""
        return self._reshape_by("expand_dims", inplace, (axis,), kwargs)

    def flatten(self, inplace: bool = False, **kwargs: Any) -> "NDArray":
        """Returns a copy with all axes but the first merged into one; with `inplace`, a view."""
        return self._reshape_by("flatten", inplace, (), kwargs)

    def squeeze(
        self, axis: ShapeLike | None = None, inplace: bool = False, **kwargs: Any
    ) -> "NDArray":
        """Returns a copy without axes of length 1; with `inplace`, a view.

        `axis` names the axis or axes to drop. By default all of length 1 are dropped.
        """
        return self._reshape_by("squeeze", inplace, (axis,), kwargs)

    def broadcast_like(self, other: "NDArray", *args: Any, **kwargs: Any) -> "NDArray":
        """Returns a copy that is broadcast to the shape of `other`; see `nd.broadcast_like`."""
        return OPS["broadcast_like"](self, other, *args, **kwargs)

    def split_v2(self, *args: Any, **kwargs: Any) -> Any:
        """Splits the array along an axis. The arguments are the later ones of `nd.split_v2`."""
        return _manipulation.split_v2(self, *args, **kwargs)

    def transpose(self, *axes: Any, **kwargs: Any) -> "NDArray":
        """Returns a copy with its axes in the order `axes`, which by default reverses them.

        The order is given as a tuple or as separate integers.
        """
        copy = OPS["transpose"](self, *([axes] if len(axes) > 1 else axes), **kwargs)
        return copy if "out" in kwargs else mark_copy(copy)

    @property
    def T(self) -> "NDArray":
        """A copy with its axes reversed. An array with fewer than two axes gives itself."""
        return self if self.ndim < 2 else mark_copy(OPS["transpose"](self))

    @property
    def real(self) -> "NDArray":
        """A copy of the real parts."""
        return mark_copy(OPS["real"](self))

    @property
    def imag(self) -> "NDArray":
        """A copy of the imaginary parts."""
        return mark_copy(OPS["imag"](self))

    def take(self, indices: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> "NDArray":
        """Returns the slices at `indices` along `axis`; see `nd.take`.

        With axis=None, as `np.take` passes it, they index the flattened array.
        """
        if type(axis) is int and not (axis or args or kwargs):  # Parsing them costs a third.
            return OPS["take"](self, indices)
        source = self.reshape(-1) if axis is None else self
        return OPS["take"](source, indices, 0 if axis is None else axis, *args, **kwargs)

    _get_by_key, _set_by_key = _indexing.getitem, _indexing.setitem

    def _copy_if_overlapping(self, other: "NDArray") -> bool:
        """Rebinds the array to a copy if it shares memory with `other`. Returns whether it did."""
        shares = not other._is_sharded and self._overlaps(other)
        if shares:
            self._rebind(self.copy())
        return shares

    def slice_assign(
        self, rhs: Any, begin: Sequence[Any], end: Sequence[Any], step: Sequence[Any]
    ) -> "NDArray":
        """Assigns `rhs` to a slice of the array, and returns the array.

        `begin`, `end` and `step` have an entry for each of the first axes, so that the slice is
        `self[begin[0]:end[0]:step[0], ...]`.
        """
        with error_prefix("slice_assign: `begin`, `end` and `step`:"):
            steps = step or [None] * len(begin)
            key = tuple(slice(*limits) for limits in zip(begin, end, steps, strict=True))
        self[key] = rhs
        return self

    def slice_assign_scalar(
        self, value: float, begin: Sequence[Any], end: Sequence[Any], step: Sequence[Any]
    ) -> "NDArray":
        """Fills a slice with the number `value`, and returns the array.

        `begin`, `end` and `step` give the slice, as in `slice_assign`.
        """
        return self.slice_assign(value, begin, end, step)

    # ---- Other libraries ----

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return _interop.to_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _interop.dlpack_device(self)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return _interop.cuda_interface(self)

    def flush(self) -> None:
        """Waits until what was written to a file-backed array is on the disk. Others ignore it."""
        _runtime.flush(self)

    def to_dlpack_for_read(self) -> Any:
        """Returns a DLPack capsule on the array's memory, which its consumer must only read."""
        return _interop.to_dlpack_for_read(self)

    def to_dlpack_for_write(self) -> Any:
        """Returns a DLPack capsule on the array's memory, which its consumer may also write."""
        return _interop.to_dlpack_for_write(self)

    def as_nd_ndarray(self) -> "NDArray":
        """Returns the array itself. In MXNet, this converts an mx.np array to an NDArray."""
        return self

    def as_np_ndarray(self) -> NoReturn:
        """Always raises, because mx.np is not offered. `asnumpy` gives a NumPy array."""
        raise UnsupportedError("as_np_ndarray: mx.np is not offered; use asnumpy for a NumPy array")

    # ---- Autograd ----

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Makes the array a leaf of autograd, and gives it a `.grad` of zeros.

        Parameters
        ----------
        grad_req
            'write' overwrites `.grad` in each backward pass, 'add' adds to it, and 'null' computes
            no gradient.
        stype
            The gradient's storage type, by default the array's own. With 'row_sparse' it stores
            only the rows that were used.
        """
        with error_prefix("attach_grad: `grad_req`"):
            req = _arguments.choice(grad_req, _arguments.GRAD_REQS)
        with error_prefix("attach_grad: `stype`"):
            storage = _arguments.choice(self.stype if stype is None else stype, _arguments.STYPES)
        _runtime.attach_grad(self, req, storage)

    @property
    def grad(self) -> "NDArray | Any":
        """The array that backward writes the gradient into, or None without `attach_grad`."""
        return _runtime.grad_of(self)

    def backward(
        self, out_grad: "NDArray | None" = None, retain_graph: bool = False, train_mode: bool = True
    ) -> None:
        """Differentiates this array, and fills the `.grad` of each array that has `attach_grad`.

        Parameters
        ----------
        out_grad
            The gradient of this array, by default ones.
        retain_graph
            Whether to keep the recorded graph, so that it can be differentiated again.
        train_mode
            Whether the backward pass runs in training mode.
        """
        autograd.backward(self, out_grad, retain_graph, train_mode)

    # ---- Python's operators ----

    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator_methods("_floor_divide")
    __mod__, __rmod__, __imod__ = _operator_methods("broadcast_mod")
    __pow__, __rpow__ = _operator_methods("broadcast_power")[:2]
    __neg__, __abs__ = OPS["negative"], OPS["abs"]

    __and__, __iand__ = _logical_methods("broadcast_logical_and", "&")
    __or__, __ior__ = _logical_methods("broadcast_logical_or", "|")
    __xor__, __ixor__ = _logical_methods("broadcast_logical_xor", "^")

    def _complex_operands(self, lhs: Any, rhs: Any) -> list["NDArray"]:
        """This array and a complex number, in either order, with the number as a 0-d array."""
        dtype = _dtypes.complex_for(self._dtype_code)
        return [
            x if x is self else _conversion.from_values(x, self.context, dtype) for x in (lhs, rhs)
        ]

    def __invert__(self) -> "NDArray":
        _require_masks("~", self)
        return OPS["logical_not"](self)

    def __ipow__(self, other: Any) -> "NDArray":
        # Layers square their inputs in this way, which in MXNet rebinds the name.
        rebinds = _runtime.is_recording() and self._is_tracked
        return OPS["broadcast_power"]._operator(self, other, None if rebinds else self)

    def __pos__(self) -> "NDArray":
        return self

    def __matmul__(self, other: "NDArray") -> Any:
        return self._matmul(other, None)

    def __imatmul__(self, other: "NDArray") -> Any:
        keeps_shape = isinstance(other, NDArray) and other.shape == self.shape[-1:] * 2
        rebinds = not keeps_shape or (_runtime.is_recording() and self._is_tracked)
        return self._matmul(other, None if rebinds else self)

    def _matmul(self, other: Any, out: "NDArray | None") -> Any:
        if not isinstance(other, (NDArray, np.ndarray)) and hasattr(other, "__rmatmul__"):
            return NotImplemented
        if self.ndim > 2 or (isinstance(other, NDArray) and other.ndim > 2):
            raise MXValueError("matmul: `@` takes vectors and matrices; nd.dot takes more axes")
        return OPS["dot"](self, other, out=out)


for _op in OPS.values():
    if _op._is_method() and _op.__name__ not in vars(NDArray):
        setattr(NDArray, _op.__name__, _op)


def waitall() -> None:
    """Waits for the work queued on every GPU. On the CPU a call has finished when it returns."""
    _runtime.synchronize_all()
