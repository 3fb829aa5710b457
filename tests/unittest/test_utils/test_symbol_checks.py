"""The checks of mx.test_utils pass on right values, and fail on wrong ones."""

import os

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import nd
from widend import test_utils as tu

X, Y = mx.sym.var("x"), mx.sym.var("y")
A, B = np.array([[1.0, 2], [3, 4]]), np.array([[0.5, -1], [2, 0.25]])
ONES, NAN = np.ones((2, 2)), float("nan")
BUCKETS = tu.gen_buckets_probs_with_ppf(lambda q: q, 4)


def bindings(*dtypes):
    return [{"ctx": mx.cpu(), "x": (2, 3), "type_dict": {"x": dtype}} for dtype in dtypes]


def leaky(error):
    """It has the value of x * y, and a gradient that is wrong by `error`."""
    return X * Y + error * (X - mx.sym.BlockGrad(X))


def sgd(error):
    return mx.optimizer.SGD(learning_rate=0.1 + error, momentum=0.9)


def holds(value):
    assert value


def normal(mean, deviation):
    return lambda count: np.random.RandomState(0).normal(mean, deviation, count)


CHECKS = {
    "forward": lambda e: tu.check_symbolic_forward(X * Y, [A, B], [A * B + e]),
    "forward by name": lambda e: tu.check_symbolic_forward(
        X, {"x": A}, {"x": A + e}, dtype="asnumpy"
    ),
    "backward": lambda e: tu.check_symbolic_backward(leaky(e), [A, B], [A], [A * B, A * A]),
    "backward, adding": lambda e: tu.check_symbolic_backward(
        leaky(e), [A, B], [ONES], [B, B], grad_req=["add", "null"]
    ),
    "backward, sparse": lambda e: tu.check_symbolic_backward(
        leaky(e), [A, B], [ONES], {"x": B}, grad_stypes={"x": "row_sparse"}
    ),
    "numeric": lambda e: tu.check_numeric_gradient(leaky(e), [A, B]),
    "numeric, adding": lambda e: tu.check_numeric_gradient(
        leaky(e), [A, B], grad_nodes={"x": "add", "y": "null"}
    ),
    "numeric, with states": lambda e: tu.check_numeric_gradient(
        mx.sym.BatchNorm(leaky(e * 5)), [A, B, A[0], B[0]], [B[0], A[0]], dtype="float64"
    ),
    "consistency": lambda e: tu.check_consistency(
        [X * 2, X * (2 + e)], bindings("float32", "float64")
    ),
    "consistent gradients": lambda e: tu.check_consistency(
        [X * X, X * X + e * (X - mx.sym.BlockGrad(X))], bindings("float32", "float64")
    ),
    "optimizer": lambda e: tu.compare_optimizer(sgd(0), sgd(e), (3, 4), "float32"),
    "optimizers": lambda e: tu.compare_optimizer(
        sgd(0), sgd(e), [(3, 4), (2,)], "float32", ntensors=2
    ),
    "allclose": lambda e: tu.assert_allclose(nd.array([1, NAN]), [1 + e, NAN]),
    "ignoring NaN": lambda e: tu.assert_almost_equal_ignore_nan([NAN, 1.0], [5, 1 + e]),
    "some errors": lambda e: tu.assert_almost_equal_with_err(
        [0.0, 0, 0, 0], [1, e, 0, 0], etol=0.25
    ),
    "by dtype": lambda e: tu.assert_almost_equal(A, A + 0.1 + e, atol={np.dtype("f8"): 0.2}),
    "tuples": lambda e: tu.compare_ndarray_tuple((A, (None, B)), (A, (None, B + e))),
    "mean": lambda e: holds(tu.mean_check(normal(e, 1), 0, 1, 4000)),
    "variance": lambda e: holds(tu.var_check(normal(0, 1 + e), 1, 4000)),
    "intervals": lambda e: tu.verify_generator(lambda n: np.linspace(0, 1 + e, n), *BUCKETS, 4000),
    "values": lambda e: tu.verify_generator(
        lambda n: np.arange(n) % (2 + 2 * e), [0, 1], [0.5, 0.5], 4000
    ),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_fails_only_on_wrong_values(name):
    np.random.seed(0)
    CHECKS[name](0)
    with pytest.raises(AssertionError):
        CHECKS[name](0.5)


@pytest.mark.parametrize(
    "location, expected, message",
    [
        ([A], [A], "lacks"),
        ([A, B], [], "empty"),
        ([A, B], [A, B], "2 entries"),
        ({"z": A}, [A], "'z'"),
    ],
)
def test_nothing_goes_unchecked(location, expected, message):
    with refused(ValueError, message):
        tu.check_symbolic_forward(X + Y, location, expected)


def test_running_symbols():
    same(tu.simple_forward(X * Y, x=A, y=B), (A * B).astype("f4"))
    executor = (X * X).simple_bind(mx.cpu(), x=(2, 2))
    same(tu.numeric_grad(executor, {"x": A}, eps=0.01)["x"], 2 * A.astype("f4"), 1e-3)
    assert 0 < tu.check_speed(X * X, N=2, x=(2, 2)) < 1
    assert tu.same_symbol_structure(X * 2, Y * 3)
    assert not tu.same_symbol_structure(X * 2, X + 2)


def test_references_and_makers():
    assert tu.get_tols(A.astype("f2"), nd.ones(1), None, None) == (1e-2, 1e-1)
    assert tu.find_max_violation([1, 5], [1, 2], 0.5, 0) == ((1,), 3)
    same(tu.np_reduce(A, -1, True, np.sum), [[3], [7]])
    same(tu.collapse_sum_like(A, (2,)), [4, 6])
    same(tu.assign_each2(A, B, max), np.maximum(A, B))
    same(tu.create_sparse_array((2, 1), "row_sparse", 2, [1]), [[0], [2]])
    assert not tu.create_sparse_array_zd((2, 1), "row_sparse", 0, 2, [1]).asnumpy().any()
    assert np.isreal(np.linalg.eigvals(tu.new_matrix_with_real_eigvals_nd((3, 4, 4)))).all()
    matrices = tu.new_sym_matrix_with_real_eigvals_nd((2, 3, 3))
    same(matrices, matrices.swapaxes(1, 2))


def test_same_array_leaves_the_values():
    x = nd.array([1e30, 0])
    assert tu.same_array(x, x.reshape(2))
    assert not tu.same_array(x, x.copy())
    same(x, np.array([1e30, 0], "f4"))


def test_surroundings(capfd):
    tries = []
    with pytest.raises(AssertionError):
        tu.retry(3)(lambda: holds(tries.append(0)))()
    assert len(tries) == 3
    with tu.environment("WIDEND_TEST_NAME", "1"), tu.discard_stderr():
        assert tu.environment({"WIDEND_TEST_NAME": None})(os.getenv)("WIDEND_TEST_NAME") is None
        assert os.environ["WIDEND_TEST_NAME"] == "1"
        os.write(2, b"dropped")
    os.write(2, b"kept")
    assert "WIDEND_TEST_NAME" not in os.environ
    assert capfd.readouterr().err == "kept"
    batches = tu.DummyIter(mx.io.NDArrayIter(A, batch_size=1))
    assert len({id(next(batches)) for _ in range(5)}) == 1
