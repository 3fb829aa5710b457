"""Helpers for test suites that were written for `mx.nd`. Their random values come from NumPy."""

from widend.test_utils._arrays import (
    create_2d_tensor,
    create_vector,
    default_context,
    default_dtype,
    get_identity_mat,
    get_identity_mat_batch,
    rand_coord_2d,
    rand_ndarray,
    rand_shape_2d,
    rand_shape_3d,
    rand_shape_nd,
    rand_sparse_ndarray,
    random_arrays,
    set_default_context,
)
from widend.test_utils._checks import (
    almost_equal,
    assert_almost_equal,
    assert_exception,
    check_numeric_gradient,
    same,
)

__all__ = [
    "almost_equal",
    "assert_almost_equal",
    "assert_exception",
    "check_numeric_gradient",
    "create_2d_tensor",
    "create_vector",
    "default_context",
    "default_dtype",
    "get_identity_mat",
    "get_identity_mat_batch",
    "rand_coord_2d",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "rand_sparse_ndarray",
    "random_arrays",
    "same",
    "set_default_context",
]
