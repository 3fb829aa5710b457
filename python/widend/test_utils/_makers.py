"""Sparse arrays, matrices and references to test with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from widend._errors import MXValueError
from widend.nd import NDArray
from widend.test_utils._arrays import rand_sparse_ndarray

Modifier = Callable[[Any], Any] | None


def random_uniform_arrays(
    *shapes: Sequence[int], low: float = 0.0, high: float = 1.0, dtype: Any = np.float32
) -> list[Any]:
    """Returns a NumPy array in `dtype` for each of `shapes`, drawn from `low` to `high`."""
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """Returns `k` members of `population`, drawn without replacement."""
    if not 0 <= k <= len(population):
        raise MXValueError(f"random_sample: cannot draw {k} of {len(population)}")
    return [population[i] for i in np.random.permutation(len(population))[:k]]


def create_sparse_array(
    shape: Sequence[int],
    stype: str,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """Returns the array of `rand_sparse_ndarray`, without its parts.

    `shape`, `stype`, `data_init`, `rsp_indices`, `dtype`, `modifier_func`, `density` and
    `shuffle_csr_indices` are as they are there.
    """
    return rand_sparse_ndarray(
        shape, stype, density, dtype, None, data_init, rsp_indices, modifier_func
    )[0]


def create_sparse_array_zd(
    shape: Sequence[int],
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """Like `create_sparse_array`, but a `density` of 0 stores no row, whatever `rsp_indices` has.

    `shape`, `stype`, `data_init`, `dtype`, `modifier_func` and `shuffle_csr_indices` are the same.
    """
    rows = rsp_indices if density else None
    return create_sparse_array(shape, stype, data_init, rows, dtype, modifier_func, density)


def shuffle_csr_column_indices(csr: Any) -> None:
    """Shuffles the column indices within each row of SciPy's matrix `csr`, in place."""
    for start, end in zip(csr.indptr[:-1], csr.indptr[1:], strict=True):
        np.random.shuffle(csr.indices[start:end])
    csr.has_sorted_indices = False


def assign_each(the_input: Any, function: Modifier) -> Any:
    """Returns `function` of each element of `the_input`, as float64; or for None a copy."""
    values = np.array(the_input)
    return values if function is None else np.vectorize(function, otypes="d")(values)


def assign_each2(input1: Any, input2: Any, function: Callable[[Any, Any], Any] | None) -> Any:
    """Returns `function` of the elements of `input1` and `input2`; or for None the first's copy."""
    first = np.array(input1)
    return (
        first if function is None else np.vectorize(function, otypes="d")(first, np.asarray(input2))
    )


def np_reduce(dat: Any, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Reduces `dat` with `numpy_reduce_func` over each `axis`, or all. `keepdims` keeps them."""
    rank = np.ndim(dat)
    axes = sorted(range(rank) if axis is None else (int(own) % rank for own in np.ravel(axis)))
    for own in reversed(axes):
        dat = numpy_reduce_func(dat, axis=own)
    return np.expand_dims(dat, tuple(axes)) if keepdims else dat


def collapse_sum_like(a: Any, shape: Sequence[int]) -> Any:
    """Returns the sums of `a` that undo a broadcast from `shape`."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    if not a.size or 0 in shape:
        return np.zeros(shape, a.dtype)
    return a.sum(axis=tuple(i for i, n in enumerate(padded) if n == 1)).reshape(shape)


def new_orthonormal_matrix_2d(n: int) -> Any:
    """Returns a random orthonormal matrix with `n` rows."""
    return np.linalg.qr(np.random.standard_normal((n, n)))[0]


def _eigenvalues(n: int) -> Any:
    """Apart from each other and from zero, so that decompositions are well conditioned."""
    return (1 + np.arange(n) + np.random.uniform(0, 0.5, n)) * np.random.choice([-1, 1], n)


def new_sym_matrix_with_real_eigvals_2d(n: int) -> Any:
    """Returns a random symmetric matrix with `n` rows and distinct eigenvalues."""
    basis = new_orthonormal_matrix_2d(n)
    matrix = basis * _eigenvalues(n) @ basis.T
    return (matrix + matrix.T) / 2


def new_matrix_with_real_eigvals_2d(n: int) -> Any:
    """Returns a random matrix with `n` rows and distinct real eigenvalues."""
    basis = new_orthonormal_matrix_2d(n) * np.random.uniform(1, 2, n) @ new_orthonormal_matrix_2d(n)
    return basis * _eigenvalues(n) @ np.linalg.inv(basis)


def _stack(make: Callable[[int], Any], shape: Sequence[int]) -> Any:
    return np.array([make(shape[-1]) for _ in np.ndindex(*shape[:-2])]).reshape(shape)


def new_sym_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Any:
    """Returns a stack of that `shape`, of random symmetric matrices."""
    return _stack(new_sym_matrix_with_real_eigvals_2d, shape)


def new_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> Any:
    """Returns a stack of that `shape`, of random matrices with real eigenvalues."""
    return _stack(new_matrix_with_real_eigvals_2d, shape)
