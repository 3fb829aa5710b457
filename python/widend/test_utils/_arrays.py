"""Arrays and shapes to test with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widend import nd
from widend._errors import MXValueError
from widend._native import _runtime
from widend.context import Context, current_context
from widend.nd import NDArray


def default_context() -> Context:
    """Returns the device on which this thread creates arrays."""
    return current_context()


def set_default_context(ctx: Context) -> None:
    """Makes this thread create its arrays on the device `ctx` from now on."""
    _runtime.set_current_context(Context(ctx)._key)


def default_dtype() -> type[np.float32]:
    """Returns the dtype that arrays have by default, np.float32."""
    return np.float32


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Returns a random shape.

    Parameters
    ----------
    num_dim
        The number of axes.
    dim
        The greatest length of an axis.
    allow_zero_size
        Whether an axis may have length 0.
    """
    return _shape_within([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Returns a random shape with two axes.

    Parameters
    ----------
    dim0
        The greatest length of axis 0.
    dim1
        The greatest length of axis 1.
    allow_zero_size
        Whether an axis may have length 0.
    """
    return _shape_within([dim0, dim1], allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> tuple[int, ...]:
    """Returns a random shape with three axes.

    Parameters
    ----------
    dim0
        The greatest length of axis 0.
    dim1
        The greatest length of axis 1.
    dim2
        The greatest length of axis 2.
    allow_zero_size
        Whether an axis may have length 0.
    """
    return _shape_within([dim0, dim1, dim2], allow_zero_size)


def _shape_within(limits: Sequence[int], allow_zero_size: bool) -> tuple[int, ...]:
    return tuple(_between(0 if allow_zero_size else 1, limit + 1) for limit in limits)


def _between(low: int, high: int) -> int:
    return int(np.random.randint(low, high, dtype=np.int64))


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    """Returns random integers (x, y) with `x_low` <= x < `x_high` and `y_low` <= y < `y_high`."""
    return _between(x_low, x_high), _between(y_low, y_high)


def random_arrays(*shapes: Sequence[int]) -> Any:
    """Returns a float32 NumPy array of normal draws for each of `shapes`; a list if several."""
    arrays = [np.random.standard_normal(shape).astype(np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def _distinct(count: int, limit: int) -> Any:
    """Ascending numbers below a limit that may be far too large to list."""
    generator = np.random.default_rng(_between(0, 2**63 - 1))
    return np.sort(generator.choice(limit, count, replace=False, shuffle=False))


def rand_sparse_ndarray(
    shape: Sequence[int],
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[NDArray, tuple[Any, ...]]:
    """Returns a random sparse array, and its parts.

    The parts are NumPy's (data, indices) for row_sparse, and (indptr, indices, data) for csr.

    Parameters
    ----------
    shape
        The array's shape.
    stype
        'row_sparse' or 'csr'.
    density
        The fraction of a row_sparse array's rows, or of a csr matrix's elements, that is stored. By
        default it is random.
    dtype
        The dtype of the elements, float32 by default.
    distribution
        'uniform', or for csr 'powerlaw', in which each row stores twice as many elements as the one
        before, while they last.
    data_init
        The value of every stored element. By default they are drawn from [0, 1).
    rsp_indices
        The rows that a row_sparse array stores. By default they are random.
    modifier_func
        A function that is applied to each stored value of a sparse array.
    shuffle_csr_indices
        Has no effect, since widend keeps indices sorted.
    ctx
        The device. By default it is the current context.
    """
    density = np.random.random_sample() if density is None else density
    if stype not in ("row_sparse", "csr") or not 0 <= density <= 1:
        raise MXValueError(
            f"rand_sparse_ndarray: needs 'row_sparse' or 'csr' and a density from 0 to 1, "
            f"not {stype!r} and {density}"
        )
    if distribution not in (None, "uniform", "powerlaw" if stype == "csr" else None):
        raise MXValueError(f"rand_sparse_ndarray: {stype} has no distribution {distribution!r}")

    def values(*extents: int) -> Any:
        drawn = (
            np.random.random_sample(extents) if data_init is None else np.full(extents, data_init)
        )
        if modifier_func is not None:
            drawn = np.vectorize(modifier_func, otypes=[np.float64])(drawn)
        return nd.array(drawn, ctx, dtype or "float32")

    rows, shape = shape[0], tuple(shape)
    if stype == "row_sparse":
        chosen = (
            _distinct(np.random.binomial(rows, density), rows)
            if rsp_indices is None
            else rsp_indices
        )
        indices = np.unique(np.asarray(chosen, np.int64))
        data = values(len(indices), *shape[1:])
        return nd.sparse.row_sparse_array((data, indices), shape, ctx, data.dtype), (
            data.asnumpy(),
            indices,
        )
    columns = shape[1]
    count = round(rows * columns * density)
    if distribution == "powerlaw":
        ends = np.minimum(np.cumsum(np.minimum(2 ** np.arange(rows).clip(max=62), columns)), count)
        lengths = np.diff(ends, prepend=0)
        row_of = np.repeat(np.arange(rows), lengths)
        column_of = np.arange(len(row_of)) - (ends - lengths)[row_of]
    else:
        row_of, column_of = np.divmod(_distinct(count, rows * columns), max(columns, 1))
    data, indptr = values(len(row_of)), np.searchsorted(row_of, np.arange(rows + 1))
    csr: Any = nd.sparse.csr_matrix((data, column_of, indptr), shape, ctx, data.dtype)
    return csr, (csr.indptr, csr.indices, csr.data)


def rand_ndarray(
    shape: Sequence[int],
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Callable[[Any], Any] | None = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> NDArray:
    """Returns a dense array of normal draws, or a sparse one from `rand_sparse_ndarray`.

    Parameters
    ----------
    shape
        The array's shape.
    stype
        The storage type: 'default' (dense), 'row_sparse' or 'csr'.
    density
        The fraction of a row_sparse array's rows, or of a csr matrix's elements, that is stored. By
        default it is random.
    dtype
        The dtype of the elements, float32 by default.
    modifier_func
        A function that is applied to each stored value of a sparse array.
    shuffle_csr_indices
        Has no effect, since widend keeps indices sorted.
    distribution
        'uniform', or for csr 'powerlaw', in which each row stores twice as many elements as the one
        before, while they last.
    ctx
        The device. By default it is the current context.
    """
    if stype == "default":
        return nd.array(random_arrays(shape), ctx, dtype)
    return rand_sparse_ndarray(
        shape, stype, density, dtype, distribution, modifier_func=modifier_func, ctx=ctx
    )[0]


def create_vector(size: int, dtype: Any = np.int64) -> NDArray:
    """Returns the vector 0, 1, ... `size` - 1, in `dtype`."""
    return nd.arange(0, size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> NDArray:
    """Returns a `rows` x `columns` matrix in `dtype`, with its row's number in each element."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def get_identity_mat(size: int) -> NDArray:
    """Returns a float32 identity matrix with `size` rows."""
    return nd.eye(size)


def get_identity_mat_batch(size: int) -> NDArray:
    """Returns a stack of two float32 identity matrices with `size` rows."""
    stack = nd.zeros((2, size, size))
    stack.reshape(2, size * size)[:, :: size + 1] = 1
    return stack
