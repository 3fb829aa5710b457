"""Arrays that store only some of their elements. Indices are int64."""

import builtins
from typing import TYPE_CHECKING, Any

from widend import _arguments, _errors, _registry, _scipy, autograd
from widend._native import _handle
from widend.nd import _creation, _printing
from widend.nd._arithmetic import add, divide, subtract
from widend.nd._arithmetic import multiply as _multiply
from widend.nd._ndarray import NDArray
from widend.nd._sparse_creation import array, csr_matrix, empty, row_sparse_array, zeros

if TYPE_CHECKING:
    from widend.nd._stubs.sparse import *  # noqa: F403

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "add",
    "array",
    "csr_matrix",
    "divide",
    "empty",
    "multiply",
    "row_sparse_array",
    "subtract",
    "zeros",
]


class BaseSparseNDArray(NDArray):
    """The base class of sparse arrays. An operator with no sparse form works on a dense copy."""

    __slots__ = ()

    def _part(self, name: str) -> NDArray:
        part = _registry.OPS["_sparse_part"](self if name == "data" else self.detach(), name)
        return _handle.mark_copy(part.copy())

    @property
    def data(self) -> NDArray:
        """A copy of the stored values. Gradients pass through it."""
        return self._part("data")

    @property
    def indices(self) -> NDArray:
        """A copy of the stored rows' numbers, ascending; for csr, of each value's column."""
        return self._part("indices")

    def check_format(self, full_check: bool = True) -> None:
        """Does nothing, whatever `full_check` is: a sparse array is checked when it is made."""

    def __repr__(self) -> str:
        return f"\n{_printing.summary(self)}"

    def _refuse(self, op: str) -> _errors.MXTypeError:
        return _errors.MXTypeError(
            f"{op}: a {self.stype} array does not allow this; use tostype('default')"
        )

    def reshape(self, *shape: Any, **kwargs: Any) -> NDArray:
        """Always raises, because a sparse array has no views. Use tostype('default') first."""
        raise self._refuse("reshape")

    def __getitem__(self, key: Any) -> NDArray:
        if not (isinstance(key, builtins.slice) and key == builtins.slice(None)):
            raise self._refuse("index")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self._refuse_if_temporary("setitem")
        target = BaseSparseNDArray.__getitem__(self, key)
        if _arguments.is_number(value):
            value = (
                _creation.full(self.shape, value, self.context, self.dtype)
                if value
                else self.zeros_like()
            )
        elif not isinstance(value, NDArray):
            value = _creation.array(value, self.context, self.dtype)
        value.copyto(target)


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores some of its rows; the others are zeros."""

    __slots__ = ()

    @property
    def stype(self) -> str:
        """The storage type, which is 'row_sparse'."""
        return "row_sparse"

    def retain(self, indices: NDArray) -> NDArray:
        """Returns a copy that stores only the rows whose numbers are in `indices`."""
        return _registry.OPS["sparse.retain"](self, indices)

    def _add_rows(self, other: Any, sign: int) -> bool:
        """Adds in time for the rows that `other` stores, and tells whether it could."""
        can = (
            isinstance(other, RowSparseNDArray)
            and (other.shape, other.dtype, other.context) == (self.shape, self.dtype, self.context)
            and self.dtype.__name__ in ("float16", "bfloat16", "float32", "float64")
            and not autograd.is_recording()
        )
        if can:
            _registry.OPS["sgd_update"](self, other, lr=-sign, out=self)
        return can

    def __iadd__(self, other: Any) -> Any:  # type: ignore[misc]
        return self if self._add_rows(other, 1) else super().__iadd__(other)

    def __isub__(self, other: Any) -> Any:  # type: ignore[misc]
        return self if self._add_rows(other, -1) else super().__isub__(other)


class CSRNDArray(BaseSparseNDArray):
    """A matrix in compressed sparse row form."""

    __slots__ = ()

    @property
    def stype(self) -> str:
        """The storage type, which is 'csr'."""
        return "csr"

    @property
    def indptr(self) -> NDArray:
        """A copy of where each row starts in `data`, and where the last one ends."""
        return self._part("indptr")

    def asscipy(self) -> Any:
        """A copy as a scipy.sparse.csr_matrix."""
        with _scipy.load("sparse") as sparse:
            csr_matrix = sparse.csr_matrix

        whole = _registry.OPS["_snapshot"](self.detach())
        parts = (
            _registry.OPS["_sparse_part"](whole, name).asnumpy()
            for name in ("data", "indices", "indptr")
        )
        with _errors.error_prefix("asscipy:"):
            return csr_matrix(tuple(parts), shape=self.shape)

    def __getitem__(self, key: Any) -> NDArray:
        """A block of rows, or of rows and columns. An integer keeps its axis."""
        if isinstance(key, builtins.slice) and key == builtins.slice(None):
            return self
        entries = key if isinstance(key, tuple) else (key,)
        if len(entries) > 2:
            raise _errors.MXIndexError(
                f"index: {len(entries)} axes are indexed, but the shape is {self.shape}"
            )
        ranges = [self._range(axis, entry) for axis, entry in enumerate(entries)]
        block = _registry.OPS["slice"](self, [r.start for r in ranges], [r.stop for r in ranges])
        return _handle.mark_copy(block)

    def _range(self, axis: int, entry: Any) -> range:
        if not isinstance(entry, builtins.slice) and not _arguments.is_number(entry):
            raise self._refuse("index")
        extent = self.shape[axis]
        try:
            with _errors.error_prefix("index:"):
                chosen: int | range = range(extent)[entry]
        except IndexError:
            raise _errors.MXIndexError(
                f"index: {entry} is out of range for axis {axis} of extent {extent}"
            ) from None
        if isinstance(chosen, int):
            return range(chosen, chosen + 1)
        if chosen.step != 1:
            raise self._refuse("index with a step")
        return chosen


def multiply(lhs: Any, rhs: Any) -> Any:
    """Multiplies `lhs` by `rhs` element by element, as `nd.multiply` does.

    With equal shapes, the result is also sparse if only `rhs` is.
    """
    alike = isinstance(lhs, NDArray) and isinstance(rhs, NDArray) and lhs.shape == rhs.shape
    return _registry.OPS["elemwise_mul"](lhs, rhs) if alike else _multiply(lhs, rhs)


_handle.set_array_classes(NDArray, RowSparseNDArray, CSRNDArray)
_registry.export_operators(globals(), "sparse")
