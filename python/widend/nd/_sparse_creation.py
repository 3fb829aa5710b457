"""Making sparse arrays."""

from typing import Any

import numpy as np

from widend import _arguments, _dtypes
from widend._arguments import ShapeLike
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._registry import OPS
from widend.context import Context
from widend.nd import _creation
from widend.nd._ndarray import NDArray


def zeros(
    stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, **kwargs: Any
) -> NDArray:
    """Returns an array of zeros with a given storage type. A sparse one stores no elements.

    Parameters
    ----------
    stype
        The storage type: 'default' (dense), 'row_sparse' or 'csr'.
    shape
        The length of each axis. A lone integer makes a vector.
    ctx
        The device. By default it is the current context.
    dtype
        The dtype of the elements, float32 by default.
    """
    return _creation.zeros(shape, ctx, dtype, stype, **kwargs)


def empty(stype: str, shape: ShapeLike, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Returns an array of zeros with a given storage type, as `zeros` does.

    Parameters
    ----------
    stype
        The storage type: 'default' (dense), 'row_sparse' or 'csr'.
    shape
        The length of each axis. A lone integer makes a vector.
    ctx
        The device. By default it is the current context.
    dtype
        The dtype of the elements, float32 by default.
    """
    return zeros(stype, shape, ctx, dtype)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Returns a copy of a sparse array.

    Parameters
    ----------
    source_array
        A sparse NDArray, or a SciPy sparse matrix, which becomes csr.
    ctx
        The device. By default it is the current context.
    dtype
        The result's dtype, by default that of the source.
    """
    if not _creation.is_scipy(source_array) and getattr(source_array, "stype", None) not in (
        "row_sparse",
        "csr",
    ):
        raise MXTypeError(
            f"array: `source_array` must be sparse, not {type(source_array).__name__}; use "
            "nd.array, and then tostype"
        )
    return _creation.array(source_array, ctx, dtype)


def _assemble(op: str, maker: str, data: NDArray, *indexing: Any) -> NDArray:
    """Makes a sparse array from its parts. Raises if repeated integers overflow as they add up."""
    result: NDArray = OPS[maker](data, *indexing)
    sums = OPS["_sparse_part"](result.detach(), "data")
    if "int" in data.dtype.__name__ and 0 < sums.size < data.size:
        wide = OPS[maker](data.detach().astype("float64"), *indexing)
        exact = OPS["_sparse_part"](wide, "data").asnumpy()
        # Wrapping is off by the whole range, and so is told apart from float64's rounding.
        wrapped = exact[np.abs(sums.asnumpy() - exact) > 255 + np.abs(exact) * 2.0**-40]
        if wrapped.size:
            raise MXValueError(
                f"{op}: repeated entries add up to {wrapped[0]:.17g}, which "
                f"{data.dtype.__name__} cannot hold"
            )
    return result


def _values(source: Any, ctx: Context | None, dtype: Any) -> NDArray:
    """A copy. Unlike in `nd.array`, a NumPy array keeps its dtype and an NDArray its device."""
    if ctx is None and isinstance(source, NDArray):
        ctx = source.context
    if dtype is None and isinstance(source, np.ndarray):
        dtype = (
            source.dtype if source.dtype.name in _dtypes.CODES.keys() - _dtypes.STORAGE else None
        )
    return _creation.array(source, ctx, dtype)


def _ids(source: Any, data: NDArray) -> NDArray:
    if isinstance(source, NDArray):
        return _creation.array(source.detach(), data.context)
    return _values(source, data.context, "int64")


def _extent(op: str, ids: NDArray) -> int:
    if ids.size == 0:
        raise MXValueError(f"{op}: `shape` must be given when nothing is stored")
    return int(ids.astype("int64", copy=False).max()) + 1


def _from_shape_or_array(
    op: str, stype: str, source: Any, shape: ShapeLike | None, ctx: Context | None, dtype: Any
) -> NDArray:
    if isinstance(source, tuple):
        result = zeros(stype, source, ctx, dtype)
    else:
        result = _values(source, ctx, dtype)
        result = result if result.stype == stype else result.tostype(stype)
    with error_prefix(f"{op}: `shape`"):
        if shape is not None and tuple(_arguments.integers(shape)) != result.shape:
            raise ValueError(f"is {shape}, but the source has shape {result.shape}")
    return result


def _has_parts(source: Any, count: int) -> bool:
    return (
        isinstance(source, tuple) and len(source) == count and not _arguments.is_number(source[0])
    )


def row_sparse_array(
    arg1: Any, shape: ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """Returns a row_sparse array. Indices may come in any order, and repeated rows are summed.

    Parameters
    ----------
    arg1
        `(data, indices)`, which are the stored rows and their numbers; or another array to convert;
        or a shape, for an array of zeros.
    shape
        The result's shape. By default the array ends at its last stored row.
    ctx
        The device. By default it is the current context.
    dtype
        The result's dtype, by default that of the given array, or float32 for lists.
    """
    if not _has_parts(arg1, 2):
        return _from_shape_or_array("row_sparse_array", "row_sparse", arg1, shape, ctx, dtype)
    data = _values(arg1[0], ctx, dtype)
    indices = _ids(arg1[1], data)
    if shape is None:
        shape = (_extent("row_sparse_array", indices), *data.shape[1:])
    return _assemble("row_sparse_array", "_row_sparse_array", data, indices, shape)


def csr_matrix(
    arg1: Any, shape: ShapeLike | None = None, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """Returns a csr matrix. Entries may come in any order, and repeated ones are summed.

    Parameters
    ----------
    arg1
        `(data, indices, indptr)` in compressed form; or `(data, (row, col))` in coordinate form; or
        an array or a SciPy matrix to convert; or a shape, for a matrix of zeros.
    shape
        The result's shape. By default the matrix ends at its last stored column.
    ctx
        The device. By default it is the current context.
    dtype
        The result's dtype, by default that of the given array, or float32 for lists.
    """
    if _has_parts(arg1, 3):
        data = _values(arg1[0], ctx, dtype)
        indices, indptr = _ids(arg1[1], data), _ids(arg1[2], data)
        if shape is None:
            shape = (indptr.size - 1, _extent("csr_matrix", indices))
        return _assemble("csr_matrix", "_csr_matrix", data, indices, indptr, shape)
    if not _has_parts(arg1, 2):
        return _from_shape_or_array("csr_matrix", "csr", arg1, shape, ctx, dtype)
    data = _values(arg1[0], ctx, dtype)
    with error_prefix("csr_matrix: `(row, col)`:"):
        row, col = (_ids(ids, data) for ids in arg1[1])
    if shape is None:
        shape = (_extent("csr_matrix", row), _extent("csr_matrix", col))
    return _assemble("csr_matrix", "_coo_matrix", data, row, col, shape)
