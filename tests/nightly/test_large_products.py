"""float32 products and convolutions past 2^32 elements. The table's cases are in float16."""

import numpy as np
import pytest

from support.helpers import same
from widend import autograd, nd


@pytest.mark.quick
@pytest.mark.needs(memory=1, gpu=82)
@pytest.mark.each_device
def test_convolution():
    """Both channels are longer than 2^32, and the windows are far apart."""
    stride = 2**30 + 1
    windows = np.arange(2 * 2 * 3 * 6, dtype="float32").reshape(2, 2, 6, 3) + 1
    image = nd.zeros((2, 2, 5 * stride + 3))
    for position in range(6):
        image[:, :, position * stride : position * stride + 3] = nd.array(windows[:, :, position])
    filters = np.arange(4 * 2 * 3, dtype="float32").reshape(4, 2, 3) - 9
    weight, dy = nd.array(filters), np.arange(2 * 4 * 6, dtype="float32").reshape(2, 4, 6)
    weight.attach_grad()
    with autograd.record():
        out = nd.Convolution(image, weight, kernel=3, stride=stride, num_filter=4, no_bias=True)
    out.backward(nd.array(dy))
    same(out, np.einsum("ncpk,fck->nfp", windows, filters))
    same(weight.grad, np.einsum("ncpk,nfp->fck", windows, dy))


def in_some_samples(layer, small, weight, samples, backward):
    """The results of `layer` for a few samples alone, and among over 2^32 elements of zeros."""
    chosen = nd.array([0, samples // 2 + 1, samples - 2, samples - 1], dtype="int64")
    large = nd.zeros((samples, *small.shape[1:]))
    large[chosen] = small
    for x, places in [(small, nd.arange(4)), (large, chosen)]:
        (x if backward == "data" else weight).attach_grad()
        with autograd.record():
            out = layer(x, weight).take(places)
        values = out.asnumpy()
        [gradient] = autograd.grad(out, [x if backward == "data" else weight], out.detach())
        yield values, (gradient.take(places) if backward == "data" else gradient).asnumpy()


def check_samples(layer, channels, weight_shape, backward):
    rng, side = np.random.default_rng(0), 61
    small, weight = (
        nd.array(rng.integers(-3, 4, shape)) for shape in [(4, channels, side, side), weight_shape]
    )
    samples = 2**32 // (channels * side**2) + 4
    for alone, among in zip(*in_some_samples(layer, small, weight, samples, backward), strict=True):
        assert abs(alone).max() > 0
        np.testing.assert_allclose(among, alone, atol=1e-5 * abs(alone).max())


def convolution(groups, stride, pad=0):
    def layer(x, w):
        settings = {"num_filter": len(w), "num_group": groups, "stride": (stride, stride)}
        return nd.Convolution(x, w, kernel=(3, 3), pad=(pad, pad), no_bias=True, **settings)

    return layer


@pytest.mark.quick
@pytest.mark.needs(memory=18, gpu=35)
@pytest.mark.each_device
def test_depthwise_convolution():
    check_samples(convolution(16, 8), 16, (16, 1, 3, 3), "data")


@pytest.mark.needs(memory=2)
def test_depthwise_weights():
    check_samples(convolution(16, 8), 16, (16, 1, 3, 3), "weight")


@pytest.mark.needs(memory=18)
def test_three_channels():
    check_samples(convolution(1, 8), 3, (8, 3, 3, 3), "data")


@pytest.mark.needs(memory=18)
def test_strided_images():
    check_samples(convolution(1, 2, pad=1), 65, (8, 65, 3, 3), "data")


@pytest.mark.needs(memory=4)
@pytest.mark.parametrize("pad", [0, 1])
def test_strided_weights(pad):
    check_samples(convolution(1, 2, pad), 65, (16, 65, 3, 3), "weight")


@pytest.mark.needs(memory=10)
def test_winograd():
    check_samples(convolution(1, 1), 65, (16, 65, 3, 3), "weight")


@pytest.mark.needs(memory=18)
def test_max_pooling():
    check_samples(lambda x, _: nd.Pooling(x, (3, 3), stride=(8, 8)), 16, (1,), "data")


@pytest.mark.quick
@pytest.mark.needs(memory=2)
@pytest.mark.parametrize("side", ["left", "right"])
def test_dot(side):
    rows, depth = 2**22 + 5, 1024
    tall, chosen = nd.zeros((rows, depth)), [0, 2**21 + 1, 2**22 - 1, 2**22 + 4]
    values = np.arange(4 * depth, dtype="float32").reshape(4, depth) % 17
    tall[nd.array(chosen, dtype="int64")] = nd.array(values)
    other = np.arange(depth * 5, dtype="float32").reshape(depth, 5) % 7
    if side == "left":
        out = nd.dot(tall, nd.array(other))
    else:
        out = nd.dot(nd.array(other), tall, transpose_a=True, transpose_b=True).T
    same(out[nd.array(chosen, dtype="int64")], values @ other)
    assert float(out.astype("float64").sum()) == (values @ other).astype("float64").sum()
