"""float32 products and convolutions past 2^32 elements. The table's cases are in float16."""

import numpy as np
import pytest

from support.helpers import same
from widend import autograd, nd

pytestmark = pytest.mark.quick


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
