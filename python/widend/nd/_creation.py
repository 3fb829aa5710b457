"""Making dense arrays."""

import sys
from typing import Any

from widend import _arguments, _dtypes
from widend._arguments import ShapeLike
from widend._errors import MXTypeError, error_prefix
from widend._registry import OPS
from widend.context import Context, current_context
from widend.nd import _casting, _conversion
from widend.nd._ndarray import NDArray


def _given(shape: ShapeLike, op: str) -> ShapeLike:
    if shape is None:
        raise MXTypeError(f"{op}: `shape` must be given")
    return shape


def is_scipy(source: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(source))


def _from_scipy(source: Any, ctx: Context | None, dtype: Any) -> NDArray:
    matrix = source.tocsr()
    if dtype is None and matrix.dtype.name in _dtypes.CODES.keys() - _dtypes.STORAGE:
        dtype = matrix.dtype
    ids = (_conversion.from_values(part, ctx, "int64") for part in (matrix.indices, matrix.indptr))
    return OPS["_csr_matrix"](_conversion.from_values(matrix.data, ctx, dtype), *ids, matrix.shape)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """Returns a new array with a copy of some values.

    An NDArray or a sparse matrix keeps its dtype. Everything else becomes float32, or complex64,
    unless `dtype` is given. But integers beyond 2^24 and floats beyond float32's range give
    float64, and integers beyond 2^53 give int64.

    Parameters
    ----------
    source_array
        An NDArray, a NumPy array, nested lists, or a SciPy sparse matrix, which becomes csr.
    ctx
        The device. By default it is the current context.
    dtype
        The result's dtype. An integer dtype drops fractions, and refuses a value outside its range.
    """
    if is_scipy(source_array):
        return _from_scipy(source_array, ctx, dtype)
    if not isinstance(source_array, NDArray):
        return _conversion.from_values(source_array, ctx, dtype)
    if dtype is not None:
        with error_prefix("array: `dtype`"):
            dtype = _dtypes.scalar_type(_arguments.dtype(dtype))
        _casting.check_castable(source_array, dtype, "array")
        source_array = source_array.astype(dtype, copy=False)
    return OPS["_copyto"](source_array, ctx or current_context())


def zeros(
    shape: ShapeLike,
    ctx: Context | None = None,
    dtype: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> NDArray:
    """Returns an array of zeros.

    A large array takes memory only where it is written, so it may be far larger than RAM. Each
    scattered row that is written costs about 8 KiB: a page, and its page table.

    Parameters
    ----------
    shape
        The length of each axis. A lone integer makes a vector.
    ctx
        The device. By default it is the current context.
    dtype
        The dtype of the elements, float32 by default.
    stype
        The storage type: 'default' (dense), 'row_sparse' or 'csr'.
    """
    return OPS["_zeros"](_given(shape, "zeros"), ctx, dtype, stype, **kwargs)


def empty(
    shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, stype: str | None = None
) -> NDArray:
    """Returns an array whose values are unspecified. It takes memory only where it is written.

    Parameters
    ----------
    shape
        The length of each axis. A lone integer makes a vector.
    ctx
        The device. By default it is the current context.
    dtype
        The dtype of the elements, float32 by default.
    stype
        The storage type: 'default' (dense), 'row_sparse' or 'csr'.
    """
    return zeros(_given(shape, "empty"), ctx, dtype, stype)


def ones(shape: ShapeLike, ctx: Context | None = None, dtype: Any = None, **kwargs: Any) -> NDArray:
    """Returns an array of ones.

    Parameters
    ----------
    shape
        The length of each axis. A lone integer makes a vector.
    ctx
        The device. By default it is the current context.
    dtype
        The dtype of the elements, float32 by default.
    """
    return OPS["_full"](1, _given(shape, "ones"), ctx, dtype, **kwargs)


def full(
    shape: ShapeLike,
    val: complex,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """Returns an array with one value in every element.

    Parameters
    ----------
    shape
        The length of each axis. A lone integer makes a vector.
    val
        The value. One that the dtype cannot hold is refused.
    ctx
        The device. By default it is the current context.
    dtype
        The dtype of the elements, by default float32 if that holds `val`.
    out
        An array to fill, in its own dtype, and return.
    """
    if _arguments.is_complex_number(val):
        value = array(val, ctx if out is None else out.context, dtype if out is None else out.dtype)
        return OPS["broadcast_like"](
            value, zeros(_given(shape, "full"), value.context, "uint8"), out=out
        )
    return OPS["_full"](val, _given(shape, "full"), ctx, dtype if out is None else None, out)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: None = None,
    ctx: Context | None = None,
    dtype: Any = None,
) -> NDArray:
    """Returns a vector of evenly spaced values. Whole numbers are computed exactly, in 64 bits.

    Parameters
    ----------
    start
        The first value. If `stop` is None, this is the end, and the values start at 0.
    stop
        The end, which is not included.
    step
        The difference between neighbouring values.
    repeat
        How many times in a row each value is written.
    infer_range
        Has no effect.
    ctx
        The device. By default it is the current context.
    dtype
        By default float32, or float64 or int64 if that would round whole numbers or make neighbours
        equal.
    """
    if stop is None:
        start, stop = 0, start
    return OPS["_arange"](start, stop, step, repeat, ctx, dtype)
