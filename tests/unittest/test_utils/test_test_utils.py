"""mx.test_utils and mx.runtime."""

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import nd
from widend import test_utils as utils


def test_comparisons():
    x = nd.array([[1, np.nan], [1, 4]])
    assert utils.almost_equal(x, x.asnumpy() + 1e-4, equal_nan=True)
    assert not utils.almost_equal(x, x) and not utils.almost_equal([1j], [2j], 1e-3, 1e-3)
    assert not utils.almost_equal(np.ones(1), np.ones(1) + 1e-4)
    assert utils.almost_equal(x[:, 0], 1) and utils.almost_equal(nd.zeros(0), [])
    assert not utils.almost_equal(nd.array([2**60], dtype="int64"), [2**60 + 1])
    assert (
        utils.same(x[1], [1, 4]) and not utils.same(x[:, 0], [1]) and not utils.same(x[1], [1, 5])
    )
    with pytest.raises(AssertionError, match="shapes differ"):
        utils.assert_almost_equal(x[:, 0], 1, use_broadcast=False)
    late = nd.zeros((3, 2**21))
    late[2, 5] = 3
    with pytest.raises(AssertionError, match=r"got and want differ\n  at \(2, 5\): 3.0 and 0.0"):
        utils.assert_almost_equal(late, late * 0, names=("got", "want"))


def test_assert_exception():
    utils.assert_exception(nd.ones, mx.MXNetError, shape=-2)
    with pytest.raises(AssertionError, match="did not raise"):
        utils.assert_exception(nd.ones, mx.MXNetError, 2)


def test_default_context():
    try:
        utils.set_default_context(mx.cpu(3))
        assert nd.ones(1).context == utils.default_context() == mx.cpu(3)
    finally:
        utils.set_default_context(mx.cpu())


def test_random_shapes_and_arrays():
    np.random.seed(0)
    assert {utils.rand_shape_2d(2, 1) for _ in range(40)} == {(1, 1), (2, 1)}
    assert {utils.rand_shape_nd(1, 1, True) for _ in range(40)} == {(0,), (1,)}
    assert utils.rand_shape_3d(1, 1, 1) == (1, 1, 1)
    assert utils.rand_coord_2d(2**40, 2**40 + 1, 0, 1) == (2**40, 0)
    assert [x.shape for x in utils.random_arrays((2,), ())] == [(2,), ()]
    assert utils.rand_ndarray((2, 3), dtype="float64").dtype == np.float64
    assert utils.rand_ndarray((10, 2**40), "csr", 2**-40).data.size == 10
    rows, (data, ids) = utils.rand_sparse_ndarray(
        (5, 2), "row_sparse", rsp_indices=[3, 1], data_init=2, modifier_func=lambda x: x + 1
    )
    same(rows, [[0, 0], [3, 3]] * 2 + [[0, 0]])
    assert data.shape == (2, 2) and ids.tolist() == [1, 3]
    assert 400 < utils.rand_ndarray((1000, 2), "row_sparse", 0.5).indices.size < 600
    same(
        utils.rand_sparse_ndarray((4, 5), "csr", 0.5, distribution="powerlaw")[1][0],
        [0, 1, 3, 7, 10],
    )


def test_fixed_arrays():
    same(utils.create_2d_tensor(2, 3), np.array([[0, 0, 0], [1, 1, 1]]))
    same(utils.get_identity_mat_batch(3), np.stack([utils.get_identity_mat(3).asnumpy()] * 2))
    same(utils.get_identity_mat(2), [[1, 0], [0, 1]])


def test_the_numeric_gradient_check_finds_a_wrong_gradient():
    x = np.linspace(-1, 1, 6).reshape(2, 3)
    utils.check_numeric_gradient(lambda a, ids: nd.take(a, ids).tanh(), {"a": x, "ids": [1, 1, 0]})
    utils.check_numeric_gradient(lambda a, b: a * nd.stop_gradient(b), [x, x], grad_nodes=[0])
    with pytest.raises(AssertionError, match="gradient of argument 1"):
        utils.check_numeric_gradient(lambda a, b: a * nd.stop_gradient(b), [x, x])


def test_features():
    features = mx.runtime.Features()
    assert features.is_enabled("int64_tensor_size") and features["INT64_TENSOR_SIZE"].enabled
    assert features.is_enabled("CUDA") == bool(mx._native._runtime.gpu_build())
    assert "✔ INT64_TENSOR_SIZE" in repr(features) and "✖ MKLDNN" in repr(features)
    with refused(ValueError, "no feature 'WINGS'"):
        features.is_enabled("WINGS")
