"""The sizes at which the GPU takes another kernel or library routine."""

import numpy as np
import pytest

import widend as mx
from support.emulator import emulated_only
from support.helpers import array, numpy_dtype, refused, same
from widend import autograd, nd

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def on_the_gpu(ctx):
    with mx.gpu():
        yield


def drawn(shape, dtype="float32", levels=None):
    rng = np.random.default_rng(0)
    values = rng.integers(0, levels, shape) if levels else rng.normal(size=shape)
    return values.astype(numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
@pytest.mark.parametrize(
    "shape, axes",
    [
        ((70, 33), (1, 0)),
        ((3, 16, 2, 65), (2, 3, 0, 1)),
        ((40, 3, 17), (2, 1, 0)),
        ((5, 6, 8), (1, 0, 2)),
    ],
)
def test_transposes(shape, axes, dtype):
    x = drawn(shape, dtype, 250)
    same(array(x).transpose(axes), x.transpose(axes))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("first, last", [(0, 32), (16, 48), (4, 36), (2, 10), (1, 33), (0, 31)])
def test_slices_at_any_alignment(first, last, dtype):
    x = drawn((5, 48), dtype, 250)
    same(array(x)[::-2, first:last], x[::-2, first:last])


@pytest.mark.parametrize(
    "shape", [(2, 9000, 1), (1, 31, 1), (3, 1100, 3), (2, 300, 33), (2, 5, 16)]
)
def test_cumsum_and_its_gradient(shape):
    values = drawn(shape, "float64", 1000)
    x = array(values)
    x.attach_grad()
    with autograd.record():
        y = nd.cumsum(x, axis=1)
    y.backward(array(values))
    same(y, values.cumsum(1))
    same(x.grad, values[:, ::-1].cumsum(1)[:, ::-1])
    same(nd.cumsum(x.astype("int32"), axis=1), values.cumsum(1).astype("int64"))


@pytest.mark.parametrize("is_ascend", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "int64"])
@pytest.mark.parametrize(
    "shape, k, levels",
    [((2, 256, 1), 64, None), ((1, 40_000, 1), 700, 3), ((2, 700, 3), 5, 200), ((1, 300, 1), 1, 1)],
)
def test_topk_selects_the_first_of_equal_values(shape, k, levels, dtype, is_ascend):
    x = drawn(shape, dtype, levels or ("int" in dtype) * 100)
    order = np.argsort(x.astype("float64") * (1 if is_ascend else -1), 1, kind="stable")[:, :k]
    values, positions = nd.topk(array(x), 1, k, "both", is_ascend, dtype="int64")
    same(positions, order)
    same(values, np.take_along_axis(x, order, 1))


def test_topk_counts_nan_as_the_largest_and_both_zeros_as_equal():
    x = np.full(300, -1.0)
    x[[7, 20, 100, 150, 299]] = [-0.0, np.inf, 0.0, np.nan, -0.0]
    same(nd.topk(array(x), k=5, dtype="int64"), [150, 20, 7, 100, 299])


@pytest.mark.parametrize(
    "layer",
    [
        nd.softmax,
        nd.log_softmax,
        nd.L2Normalization,
        lambda x: nd.softmax(x, nd.array([20_000, 3]), use_length=True),
        lambda x: nd.LayerNorm(x, x[0].detach(), x[1].detach()),
        lambda x: nd.InstanceNorm(x.reshape(1, 2, -1), nd.array([2, 3]), nd.array([4, 5])),
        lambda x: nd.softmax_cross_entropy(x, nd.array([5, 49_999])),
    ],
)
def test_lines_that_several_blocks_share(layer):
    def run(device):
        with device:
            x = array(drawn((2, 50_000), "float64"))
            x.attach_grad()
            with autograd.record():
                y = layer(x)
            y.backward(array(drawn(y.shape, "float64", 9) + 1))
            return y.asnumpy(), x.grad.asnumpy()

    for got, want in zip(run(mx.gpu()), run(mx.cpu()), strict=True):
        np.testing.assert_allclose(got, want, 1e-9, 1e-12 * abs(want).max())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count, side", [(1, 5), (7, 5), (3, 40), (2, 257)])
def test_one_matrix_a_batch_and_a_stack_of_large_ones(count, side, dtype):
    b = drawn((count, side, side + 2), dtype)
    a = (b @ b.swapaxes(1, 2) / side + np.eye(side)).astype(dtype)

    def close(got, want):
        np.testing.assert_allclose(got.asnumpy(), want, 0, 1e-3 if dtype == "float32" else 1e-10)

    lower = np.linalg.cholesky(a)
    close(nd.linalg.potrf(array(a)), lower)
    close(nd.linalg.trsm(array(lower), array(b)), np.linalg.solve(lower, b))
    close(nd.linalg.inverse(array(a)), np.linalg.inv(a))
    close(nd.linalg.slogdet(array(a))[1], np.linalg.slogdet(a)[1])
    close(nd.linalg.syevd(array(a))[1], np.linalg.eigvalsh(a))
    close(nd.linalg.gelqf(array(b))[0], np.stack([np.linalg.qr(m.T)[0].T for m in b]))


def test_the_bad_matrix_of_a_batch_is_named():
    a = np.stack([np.eye(3)] * 5)
    a[3] = 0
    for factor in (nd.linalg.potrf, nd.linalg.inverse):
        with refused(ValueError, "matrix 3 of `A` is"):
            factor(array(a))


@emulated_only
def test_the_emulator_rounds_as_badly_as_cuda_may():
    x = nd.array([0.5], dtype="float64")
    assert abs(float(nd.arctanh(x)) - float(nd.arctanh(x.copyto(mx.cpu())))) == 2 * np.spacing(0.5)
