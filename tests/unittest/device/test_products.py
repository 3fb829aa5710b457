"""The CPU's float32 kernels for products, against float64, which takes BLAS."""

import numpy as np
import pytest

from support.helpers import array, run_python
from widend import nd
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


def test_the_same_bits_on_any_threads():
    code = """
        import hashlib
        mx.random.seed(1)
        digest, draw = hashlib.sha256(), lambda *shape: nd.random.normal(shape=shape)
        for m, n, k in [(300, 500, 700), (8, 900, 500), (2000, 3, 600), (600, 49, 1000)]:
            for out in nd.dot(draw(m, k), draw(k, n)), nd.dot(draw(m, k), draw(n, k), False, True):
                digest.update(out.asnumpy())
        for c, groups, k, step in [(40, 1, 3, 1), (40, 1, 1, 1), (3, 1, 5, 2), (48, 48, 3, 2)]:
            x, w = draw(7, c, 41, 30), draw(48, c // groups, k, k)
            x.attach_grad(), w.attach_grad()
            with autograd.record():
                steps = (k, k), (step, step), (1, 1), (1, 1)
                out = nd.Convolution(x, w, draw(48), *steps, 48, groups)
            out.backward(draw(*out.shape))
            for y in (out, x.grad, w.grad):
                digest.update(y.asnumpy())
        print(digest.hexdigest())
        """
    for isa in _runtime.supported_isas():
        assert len({run_python(code, WIDEND_ISA=isa, OMP_NUM_THREADS=n) for n in "125"}) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_many_small_products_of_16_bits(dtype):
    rng = np.random.default_rng(0)
    a, b = integers(rng, 40_001, 5, 7), integers(rng, 40_001, 3, 7)
    got = nd.batch_dot(nd.array(a, dtype=dtype), nd.array(b, dtype=dtype), transpose_b=True)
    np.testing.assert_array_equal(got.astype("int64").asnumpy(), a @ b.swapaxes(1, 2))
