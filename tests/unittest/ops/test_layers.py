"""What the table does not show of the layers: modes, extremes, long lines and many tiles."""

import numpy as np
import pytest

import widend as mx
from support.helpers import array, linux_only, refused, run_python, same
from support.op_table import images, layers
from widend import autograd, nd

pytestmark = pytest.mark.each_device


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def gradients(function, *values, dy=None):
    arrays = [array(x) for x in values]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        y = function(*arrays)
    y.backward(None if dy is None else array(dy))
    return [y, *(x.grad for x in arrays)]


def test_faults_of_mxnet():
    same(nd.softmax_cross_entropy(nd.array([[0, 100]]), nd.zeros(1)), [100])
    same(gradients(lambda x: nd.LeakyReLU(x, act_type="selu"), [-1.0])[1], [0.6467686], 1e-7)


def test_extreme_scores():
    x = nd.array([[-np.inf, 0, 0], [3e38, -3e38, 0], [np.nan, 0, 0]])
    same(x.softmax(), [[0, 0.5, 0.5], [1, 0, 0], [np.nan] * 3])
    same(x[1].softmax(temperature=1e-40), [1, 0, 0])
    same(nd.array([0, 200]).log_softmax(), [-200, 0])
    same(
        nd.Activation(nd.array([-np.inf, -50, 100]), "softrelu") / nd.array([1, np.exp(-50), 1]),
        [0, 1, 100],
        1e-6,
    )
    same(nd.LeakyReLU(nd.array([-1e-20]), act_type="elu", slope=1e20), [-1], 1e-6)
    same(nd.LeakyReLU(nd.array([-np.inf, np.inf]), act_type="gelu"), [0, np.inf])
    same(nd.Pooling(nd.array([[[1, np.nan, 2, 3]]]), (2,)), [[[np.nan, np.nan, 3]]])


def test_nothing_comes_back_from_beyond_a_softmax_length():
    dx = gradients(
        lambda x: nd.softmax(x, array([2]), use_length=True).log(), [[0.0, np.log(3), 5]]
    )[1]
    same(dx, [[0.5, -0.5, 0]], 1e-15)


def test_very_many_empty_lines():
    x = nd.zeros((2**50, 0))
    assert x.softmax().shape == nd.LayerNorm(x, nd.zeros(0), nd.zeros(0)).shape == x.shape


@pytest.mark.cpu_only
def test_ctrl_c_stops_a_single_long_item():
    run_python(
        """
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        image = nd.zeros((1, 2, 2**18, 2**17))
        for call in (
            lambda: nd.CTCLoss(nd.zeros((300_000, 2, 3)), nd.ones((2, 4000))),
            lambda: nd.Pooling(image, global_pool=True),
            lambda: nd.Pooling(image, (2**18, 2**17 - 1)),
            lambda: nd.ROIPooling(image, nd.array([[0, 0, 0, 2**18, 2**18]]), (1, 1), 1),
        ):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            try:
                call()
            except KeyboardInterrupt:
                continue
            raise AssertionError("not interrupted")
        """,
        timeout=30,
    )


def test_softmax_in_another_dtype():
    y, dx = gradients(lambda x: nd.softmax(x, dtype="float32")[:1], np.zeros(3, "float16"))
    same(y, np.array([1 / 3], "float32"), 1e-7)
    same(dx, np.array([2, -1, -1], "float16") / 9, 1e-3)


@pytest.mark.parametrize("dtype, tolerance", [("float64", 1e-12), ("float16", 2e-3)])
@pytest.mark.parametrize("shape", [(2, 70_001, 1), (1, 66_000, 2)])
def test_lines_of_several_pieces(shape, dtype, tolerance):
    x, ones = array(normal(*shape), dtype), nd.ones(shape[1], dtype=dtype)
    exact = x.asnumpy().astype("float64")
    same(x.log_softmax(1), layers.log_softmax(exact, 1).astype(dtype), tolerance)
    same(
        nd.LayerNorm(x, ones, ones, 1),
        (layers.standardized(exact, 1, 1e-5) + 1).astype(dtype),
        tolerance,
    )


@pytest.mark.parametrize("length", [1, 3, 8, 19, 192, 193])
def test_many_short_lines_keep_to_themselves(length):
    x, gamma = normal(900, length), normal(length)
    lengths = np.arange(900) % length + 1
    x[1::7] = np.nan
    same(array(x).log_softmax(), layers.log_softmax(x, 1), 1e-12)
    same(nd.LayerNorm(*map(array, (x, gamma, gamma))), layers.layer_norm(x, gamma, gamma), 1e-12)
    kept = np.arange(length) < lengths[:, None]
    want = np.where(kept, np.exp(layers.log_softmax(np.where(kept, x, -np.inf), 1)), 0)
    same(nd.softmax(array(x), array(lengths), use_length=True), want, 1e-12)


@pytest.mark.parametrize("length", [2, 3, 4])
@pytest.mark.parametrize("name", ["softmax", "softmin", "log_softmax", "L2Normalization"])
def test_lines_shorter_than_a_vector_agree_with_float64(name, length):
    x, dy = (normal(1003, length, seed=seed).astype("float32") for seed in (0, 1))
    x[1::7, 1], x[2::7, 0] = np.nan, -np.inf
    wide = gradients(getattr(nd, name), x.astype("float64"), dy=dy.astype("float64"))
    for got, want in zip(gradients(getattr(nd, name), x, dy=dy), wide, strict=True):
        same(got, want.asnumpy().astype("float32"), 1e-5)


def test_the_gradient_of_sampling_many_channels_is_its_adjoint():
    x, move = normal(3, 37, 5, 6), normal(3, 37, 5, 6, seed=1)
    grid, dy = normal(3, 2, 9, 8, seed=2), normal(3, 37, 9, 8, seed=3)
    _, dx, _ = gradients(nd.BilinearSampler, x, grid, dy=dy)
    moved = nd.BilinearSampler(array(move), array(grid)).asnumpy()
    same(np.sum(dx.asnumpy() * move), np.sum(dy * moved), 1e-10)


def test_an_empty_region_passes_nothing_back():
    regions = array([[0, 0, 0, 1, 1], [-1, 0, 0, 1, 1]], "float64")
    dy = np.array([2, np.inf]).reshape(2, 1, 1, 1)
    image = np.array([[[[1.0, 2], [4, 3]]]])
    y, dx = gradients(lambda x: nd.ROIPooling(x, regions, (1, 1), 1), image, dy=dy)
    same(y.reshape(-1), [4, 0])
    same(dx, [[[[0, 0], [2, 0]]]])


@pytest.mark.parametrize("side", [2, 600], ids=["by plane", "sorted"])
def test_regions_that_share_a_maximum_add_their_gradients_in_float64(side):
    image = np.zeros((3, 2, side, side), "float16")
    image[:, 0, 1, 0] = image[:, 1, 0, 1] = 1
    regions = array([[2, 0, 0, 1, 1], [0, 0, 0, 1, 1]] * 3000 + [[2, 0, 0, 0, 0]], "float16")
    _, dx = gradients(lambda x: nd.ROIPooling(x, regions, (1, 1), 1), image)
    want = np.float16(3000) * image
    want[1], want[2, :, 0, 0] = 0, 1
    same(dx, want)


WIDE_WINDOWS = {"kernel": (2, 3), "pad": (1, 1)}


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(
    "name, reference, params",
    [
        ("Pooling", images.pooling, {"pool_type": "max", **WIDE_WINDOWS}),
        ("Pooling", images.pooling, {"pool_type": "avg", **WIDE_WINDOWS}),
        ("im2col", images.im2col, WIDE_WINDOWS),
        ("Correlation", images.correlation, {"kernel_size": 3, "pad_size": 2}),
    ],
)
def test_rows_of_several_strips(name, reference, params, stride):
    params = {**params, **({"stride": (1, stride)} if "kernel" in params else {"stride1": stride})}
    inputs = [normal(1, 2, 3, 401, seed=k) for k in range(1 + (name == "Correlation"))]
    want = reference(*inputs, **params)
    dy, move = normal(*want.shape, seed=2), 1e-7 * normal(1, 2, 3, 401, seed=3)
    y, *derivatives = gradients(lambda *a: getattr(nd, name)(*a, **params), *inputs, dy=dy)
    same(y, want, 1e-12)
    for i, dx in enumerate(derivatives):
        change = reference(*inputs[:i], inputs[i] + move, *inputs[i + 1 :], **params) - want
        same(1e7 * np.sum(dx.asnumpy() * move), 1e7 * np.sum(dy * change), 1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(1, 1500, 3000), (5, 1500, 700)])
def test_lines_in_several_batches(shape):
    x, dy, gamma = normal(*shape), normal(*shape, seed=1), normal(1500)
    y, _, dgamma, _ = gradients(lambda *a: nd.LayerNorm(*a, axis=1), x, gamma, gamma, dy=dy)
    same(y, layers.layer_norm(x, gamma, gamma, 1), 1e-12)
    same(dgamma, np.sum(dy * layers.standardized(x, 1, 1e-5), (0, 2)), 1e-10)


def test_a_large_mean_costs_normalisation_no_precision():
    x = np.array([[0, 1, 1], [0, 0, 3]]) + 2.0**23
    same(
        nd.LayerNorm(nd.array(x), nd.ones(3), nd.zeros(3)),
        layers.standardized(x, 1, 1e-5).tolist(),
        1e-6,
    )


def test_batch_norm_moves_its_running_values_only_in_training_and_if_it_succeeds():
    x, ones, mean, var = (
        nd.array([[1, 2], [3, 8]], dtype="float16"),
        nd.ones(2),
        nd.zeros(2),
        nd.ones(2),
    )
    same(nd.BatchNorm(x, ones, ones, mean, var, eps=0), [[2, 3], [4, 9]])
    with autograd.train_mode():
        with refused(ValueError, "`out`"):
            nd.BatchNorm(x, ones, ones, mean, var, out=ones)
        same(nd.stack(mean, var), [[0, 0], [1, 1]])
        same(nd.BatchNorm(x, ones, ones, mean, var, eps=0, momentum=0.5), [[0, 0], [2, 2]])
    same(nd.stack(mean, var), [[1, 2.5], [1, 5]])


def test_random_layers_draw_only_in_training_and_their_gradients_follow():
    mx.random.seed(1)
    x = -1 - abs(normal(4001))
    same(nd.Dropout(array(x)), x)
    same(nd.LeakyReLU(array(x), act_type="rrelu"), x * 0.2295, 1e-15)
    assert 1800 < np.count_nonzero(nd.Dropout(array(x), mode="always").asnumpy()) < 2200
    same(nd.Dropout(array(x), 1, "always"), x * 0)
    for layer, low, high in [
        (nd.Dropout, 0, 2),
        (lambda x: nd.LeakyReLU(x, act_type="rrelu"), 0.125, 0.334),
    ]:
        y, dx = gradients(layer, x)
        same(y, dx.asnumpy() * x)
        same(nd.concat(dx.min(), dx.max(), dx.mean(), dim=0), [low, high, (low + high) / 2], 0.03)


def test_dropout_between_recurrent_layers():
    def run(p):
        return nd.RNN(
            nd.ones((1, 500, 1)),
            nd.array([1, 0, 1, 0, 0, 0, 0, 0]),
            nd.zeros((2, 500, 1)),
            state_size=1,
            num_layers=2,
            mode="rnn_relu",
            p=p,
        )

    assert set(run(0.5).asnumpy().flat) == {1}
    with autograd.train_mode():
        assert set(run(0.5).asnumpy().flat) == {0, 2}


def test_softmax_output_can_use_the_head_gradient():
    dx = gradients(
        lambda x: nd.SoftmaxOutput(x, nd.zeros(1), out_grad=True), [[0.0, 0]], dy=[[2.0, 4]]
    )[1]
    same(dx, [[-1, 2]])


def test_max_pooling_gives_ties_to_the_first():
    same(gradients(lambda x: nd.Pooling(x, (2,)), [[[1.0, 1, 1]]])[1], [[[1, 1, 0]]])


def test_a_csr_input_stays_sparse_in_a_dense_layer():
    x, weight = nd.sparse.csr_matrix(([2], [1], [0, 1, 1]), (2, 3), dtype="float64"), normal(4, 3)
    y, dweight, _ = gradients(lambda w, b: nd.sparse.FullyConnected(x, w, b, 4), weight, np.ones(4))
    same(y, x.asnumpy() @ weight.T + 1, 1e-15)
    same(dweight, [[0, 2, 0]] * 4)


@pytest.mark.cpu_only
def test_convolution_in_several_tiles():
    sizes = {"kernel": (3, 3), "stride": (2, 1), "pad": (1, 2), "num_filter": 5, "no_bias": True}
    x, w = normal(3, 16, 131, 127), normal(5, 16, 3, 3)
    want = images.convolution(x, w, **sizes)
    dy = normal(*want.shape)
    y, dx, dw = gradients(lambda *arrays: nd.Convolution(*arrays, **sizes), x, w, dy=dy)
    same(y, want, 1e-12)
    same(dx, images.deconvolution(dy, w, **{**sizes, "num_filter": 16}), 1e-12)
    columns = images.im2col(x, kernel=(3, 3), stride=(2, 1), pad=(1, 2))
    same(dw, np.einsum("nfp,nkp->fk", dy.reshape(3, 5, -1), columns).reshape(w.shape), 1e-10)


@linux_only
@pytest.mark.cpu_only
@pytest.mark.parametrize("op", ["Convolution", "Deconvolution"])
@pytest.mark.parametrize(
    "image, kernel, stride, dilate, pad",
    [
        ((2500,), (5,), (1,), (2,), (3,)),
        ((70, 45), (3, 3), (1, 1), (1, 1), (1, 1)),
        ((61, 50), (5, 3), (2, 3), (1, 2), (2, 0)),
        ((3, 1100), (2, 4), (1, 2), (1, 3), (0, 4)),
        ((5, 9, 8), (3, 2, 3), (2, 1, 2), (1, 2, 1), (1, 1, 2)),
    ],
)
def test_a_depthwise_filter_is_a_diagonal_one(op, image, kernel, stride, dilate, pad):
    rng, own = np.random.RandomState(0), np.arange(2)
    values, filters = rng.randint(-3, 4, (2, 2, *image)), rng.randint(-3, 4, (2, 1, *kernel))
    diagonal = np.zeros((2, 2, *kernel))
    diagonal[own, own] = filters[:, 0]
    sizes = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "num_filter": 2}

    def step(weights, groups):
        x, w = nd.array(values), nd.array(weights)
        x.attach_grad()
        w.attach_grad()
        with autograd.record():
            y = getattr(nd, op)(x, w, nd.array([1, 2]), no_bias=False, num_group=groups, **sizes)
        y.backward(nd.arange(y.size).reshape(y.shape) % 5)
        return y, x.grad, w.grad

    (y, dx, dw), wanted = step(filters, 2), step(diagonal, 1)
    same(y, wanted[0].asnumpy())
    same(dx, wanted[1].asnumpy())
    same(dw[:, 0], wanted[2].asnumpy()[own, own])


def test_convolution_needs_little_beyond_its_result():
    run_python(
        """
        x, w = nd.ones((1, 4, 2048, 1024)), nd.ones((4, 4, 5, 5))
        sizes = dict(kernel=(5, 5), pad=(2, 2), num_filter=4, no_bias=True)
        nd.dot(w[0, 0], w[0, 0])
        for layer in (nd.Convolution, nd.Deconvolution):  # Unfolded, x would take 800 MiB.
            assert peak_during(lambda: layer(x, w, **sizes)) < 64 * MIB
        """
    )


@pytest.mark.parametrize(
    "layer, shape, axes, power",
    [
        (lambda x, ones, **rest: nd.LayerNorm(x, ones, ones, axis=1, **rest), (2, 4, 3), 1, 0.5),
        (
            lambda x, ones, **rest: nd.GroupNorm(x, ones[:2], ones[:2], 2, **rest),
            (2, 2, 6),
            2,
            0.5,
        ),
        (
            lambda x, ones, **rest: nd.BatchNorm(x, ones, ones, ones + 0, ones + 0, **rest),
            (2, 4, 3),
            (0, 2),
            -0.5,
        ),
    ],
)
def test_a_loss_can_use_a_normalizations_statistics(layer, shape, axes, power):
    values = np.random.default_rng(0).normal(size=shape)
    x = array(values.reshape(2, 4, 3))
    x.attach_grad()
    with autograd.record():
        _, mean, scale = layer(x, nd.ones(4, dtype="float64"), eps=0, output_mean_var=True)
        loss = mean.sum() + scale.sum()
    loss.backward()
    variance = values.var(axes, keepdims=True)
    derivative = 1 + 2 * power * variance ** (power - 1) * (
        values - values.mean(axes, keepdims=True)
    )
    same(x.grad, (derivative * variance.size / values.size).reshape(2, 4, 3), 1e-12)


def test_labels_that_need_more_steps_than_there_are_have_an_infinite_loss():
    x = nd.zeros((2, 2, 3))
    x.attach_grad()
    with autograd.record():
        losses = nd.CTCLoss(x, nd.array([[1, 1], [1, 2]]))
    losses.backward()
    same(losses, [np.inf, np.log(9)], 1e-6)
    same(x.grad[:, 0], np.zeros((2, 3), "float32"))


def test_a_region_of_an_image_that_is_not_there_is_refused():
    with refused(IndexError, r"rois\[:, 0\]\[0\] is 1"):
        nd.ROIPooling(nd.ones((1, 1, 4, 4)), nd.array([[1, 0, 0, 2, 2]]), (1, 1), 1)
