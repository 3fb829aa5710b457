"""Arrays that store only some of their elements. Indices are int64."""

from typing import TYPE_CHECKING, Any

import numpy as np

from widend import _arguments, _dtypes, _handle, _registry
from widend._errors import BadType, BadValue, blame
from widend._registry import OPS
from widend.context import Context
from widend.nd import _creation, _printing
from widend.nd._ndarray import NDArray, ShapeLike

__all__ = ["BaseSparseNDArray", "CSRNDArray", "RowSparseNDArray", "row_sparse_array", "zeros"]


class BaseSparseNDArray(NDArray):
    """What both sparse types share. An operator without a sparse form works on a dense copy."""

    __slots__ = ()

    def _part(self, name: str) -> NDArray:
        return OPS["_sparse_part"](self.detach(), name)

    @property
    def data(self) -> NDArray:
        """A copy of the stored values."""
        return self._part("data").copy()

    @property
    def indices(self) -> NDArray:
        """A copy of the stored rows' numbers, ascending; for csr, of each value's column."""
        return self._part("indices").copy()

    def __repr__(self) -> str:
        return f"\n{_printing.summary(self)}"

    def _refuse(self, op: str) -> BadType:
        return BadType(f"{op}: a {self.stype} array does not allow this; use tostype('default')")

    def reshape(self, *shape: Any, **kwargs: Any) -> NDArray:
        """Raises: a sparse array has no views."""
        raise self._refuse("reshape")

    def __getitem__(self, key: Any) -> NDArray:
        if not (isinstance(key, slice) and key == slice(None)):
            raise self._refuse("index")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        if _arguments.is_number(value):
            value = _creation.full(self.shape, value, self.context, self.dtype) if value else None
        if value is None:
            value = self.zeros_like()
        elif not isinstance(value, NDArray):
            value = _creation.array(value, self.context, self.dtype)
        value.copyto(target)


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores some of its rows; the others are zeros."""

    __slots__ = ()

    @property
    def stype(self) -> str:
        """'row_sparse'."""
        return "row_sparse"

    def retain(self, indices: NDArray) -> NDArray:
        """A copy that stores just these rows."""
        return OPS["sparse.retain"](self, indices)


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse row form."""

    __slots__ = ()

    @property
    def stype(self) -> str:
        """'csr'."""
        return "csr"

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row starts in `data`, and where the last one ends."""
        return self._part("indptr").copy()


def zeros(
    stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, **kwargs: Any
) -> NDArray:
    """An array of that storage type with nothing stored."""
    return _creation.zeros(shape, ctx, dtype, stype, **kwargs)


def _values(source: Any, ctx: Context | None, dtype: Any) -> NDArray:
    """A copy. Unlike in `nd.array`, a NumPy array keeps its dtype and an NDArray its device."""
    if ctx is None and isinstance(source, NDArray):
        ctx = source.context
    if dtype is None and isinstance(source, (np.ndarray, NDArray)):
        dtype = source.dtype if _dtypes.code_of(source.dtype) is not None else None
    return _creation.array(source.detach() if isinstance(source, NDArray) else source, ctx, dtype)


def row_sparse_array(
    arg1: Any, shape: ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """A row_sparse array from `(data, indices)`, from another array, or empty from a shape.

    Indices may come in any order, and the rows of repeated ones are summed. Without `shape`, the
    array ends at its last stored row.
    """
    if isinstance(arg1, tuple) and len(arg1) == 2 and not _arguments.is_number(arg1[0]):
        data = _values(arg1[0], ctx, dtype)
        indices = _values(arg1[1], data.context, None if isinstance(arg1[1], NDArray) else "int64")
        if shape is None:
            if indices.size == 0:
                raise BadValue("row_sparse_array: `shape` must be given when no row is stored")
            shape = (int(indices.astype("int64").asnumpy().max()) + 1, *data.shape[1:])
        return OPS["_row_sparse_array"](data, indices, shape)
    if isinstance(arg1, tuple):
        result = zeros("row_sparse", arg1, ctx, dtype)
    else:
        result = _values(arg1, ctx, dtype).tostype("row_sparse")
    with blame("row_sparse_array: `shape`"):
        if shape is not None and tuple(_arguments.integers(shape)) != result.shape:
            raise ValueError(f"is {shape}, but the source has shape {result.shape}")
    return result


_handle.set_array_classes(NDArray, RowSparseNDArray, CSRNDArray)
_registry.publish(globals(), "sparse")

if TYPE_CHECKING:
    from widend._operator import Operator

    def __getattr__(name: str) -> Operator: ...
