"""The CPU's float32 kernels for products and convolutions, against float64, which takes BLAS."""

import numpy as np
import pytest

from support.helpers import array, run_python
from widend import autograd, nd
from widend._native import _runtime

EXTENTS = [1, 2, 3, 5, 6, 7, 8, 15, 16, 17, 31, 33, 49, 64, 65, 100, 209, 290, 601, 801]


def integers(rng, *shape):
    """Their sums are exact in any order."""
    return rng.integers(-3, 4, shape)


@pytest.mark.parametrize("seed", range(150))
def test_products(seed):
    rng = np.random.default_rng(seed)
    (m, n, k), count = rng.choice(EXTENTS, 3), rng.choice([1, 1, 3])
    a, b = integers(rng, count, m, k), integers(rng, count, k, n)
    flips = seed % 2 == 1, seed % 4 > 1
    factors = [x.swapaxes(1, 2) if flip else x for x, flip in zip((a, b), flips, strict=True)]
    got = nd.batch_dot(*(array(x, "float32") for x in factors), *flips)
    np.testing.assert_array_equal(got.asnumpy(), a.astype(float) @ b.astype(float))


def convolved(inputs, dtype, settings, is_transposed):
    arrays = [array(x, dtype) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        out = (nd.Deconvolution if is_transposed else nd.Convolution)(*arrays, **settings)
    out.backward(array(integers(np.random.default_rng(0), *out.shape), dtype))
    return [x.asnumpy() for x in (out, *(x.grad for x in arrays))]


@pytest.mark.parametrize("seed", range(150))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank, groups, is_transposed = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2]), seed % 5 == 0
    kernel, stride, dilate = (
        rng.choice(x, rank) for x in ([1, 2, 3, 3, 7], [1, 1, 2, 3], [1, 1, 2])
    )
    pad = rng.integers(0, kernel // 2 + 1)
    extents = (kernel - 1) * dilate + rng.integers(1, [3000, 30, 6][rank - 1], rank)
    channels, filters = rng.choice([2, 3, 7, 16, 40, 150 if rank == 2 else 5], 2)
    first, second = (channels, filters) if is_transposed else (filters, channels)
    inputs = [
        integers(rng, rng.choice([1, 3]), groups * channels, *extents),
        integers(rng, groups * first, second, *kernel),
        integers(rng, groups * filters),
    ]
    settings = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    settings = {key: tuple(value.tolist()) for key, value in settings.items()}
    settings |= {"num_filter": groups * filters, "num_group": groups, "no_bias": False}
    results = (
        convolved(inputs, dtype, settings, is_transposed) for dtype in ("float32", "float64")
    )
    for got, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pixel_reaches_only_its_own_windows(stride):
    image = np.ones((2, 2, 16, 16), "float32")
    image[0, 1, 5, -1] = image[1, 0, 0, 0] = np.nan
    settings = {"kernel": (3, 3), "pad": (1, 1), "stride": (stride, stride), "num_filter": 2}
    inputs = image, np.ones((2, 2, 3, 3)), np.ones(2)
    results = (convolved(inputs, dtype, settings, False) for dtype in ("float32", "float64"))
    for got, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(got, expected)


def test_the_same_bits_on_any_threads():
    code = """
        import hashlib
        mx.random.seed(1)
        digest, draw = hashlib.sha256(), lambda *shape: nd.random.normal(shape=shape)
        for m, n, k in [(300, 500, 700), (8, 900, 500), (2000, 3, 600), (600, 49, 1000)]:
            for out in nd.dot(draw(m, k), draw(k, n)), nd.dot(draw(m, k), draw(n, k), False, True):
                digest.update(out.asnumpy())
        x, w = draw(4, 40, 30, 30), draw(50, 40, 3, 3)
        x.attach_grad(), w.attach_grad()
        with autograd.record():
            out = nd.Convolution(x, w, draw(50), (3, 3), pad=(1, 1), num_filter=50)
        out.backward(draw(*out.shape))
        for y in (out, x.grad, w.grad):
            digest.update(y.asnumpy())
        print(digest.hexdigest())
        """
    for isa in _runtime.supported_isas():
        assert len({run_python(code, WIDEND_ISA=isa, OMP_NUM_THREADS=n) for n in "125"}) == 1
