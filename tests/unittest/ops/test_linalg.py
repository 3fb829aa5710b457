"""Linear algebra in panels, batches and threads, and at the edges of its range."""

import numpy as np
import pytest

from support.helpers import array, needs_on_gpu, refused, same
from support.large import adds_less_than
from widend import autograd, nd

pytestmark = pytest.mark.each_device


def definite(shape):
    x = np.random.default_rng(0).normal(size=shape)
    return x @ x.swapaxes(-1, -2) / shape[-1] + np.eye(shape[-1])


@pytest.mark.parametrize("shape", [(260, 260), (700, 3, 3), (9, 1, 1)])
def test_factors_multiply_back(shape):
    values, la = definite(shape), nd.linalg
    a = array(values)
    lower, (q, left), (u, eigenvalues) = la.potrf(a), la.gelqf(a), la.syevd(a)
    same(la.syrk(lower), values, 1e-11)
    same(la.trmm(left, q), values, 1e-11)
    same(la.gemm2(u, eigenvalues.expand_dims(-1) * u, True), values, 1e-11)
    same(la.potri(lower), np.linalg.inv(values), 1e-11)
    same(la.inverse(a), np.linalg.inv(values), 1e-11)
    same(2 * la.sumlogdiag(lower), la.slogdet(a)[1].asnumpy(), 1e-11)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["potrf", "potri", "inverse", "det", "slogdet", "gelqf", "syevd"])
def test_gradients_of_a_stack_that_takes_several_slabs(name):
    def gradient(values):
        a = array(values)
        a.attach_grad()
        with autograd.record():
            results = getattr(nd.linalg, name)(a)
            last = results[-1] if isinstance(results, list) else results
        return autograd.grad(last, [a], last.detach())[0]

    few, copies = definite((7, 16, 16)), (1200, 1, 1)
    same(gradient(np.tile(few, copies)), np.tile(gradient(few).asnumpy(), copies), 1e-9)


@pytest.mark.parametrize("rightside", [False, True])
def test_many_systems_with_one_triangle(rightside):
    a = array(definite((2, 5, 5)))
    b = np.random.default_rng(1).normal(size=(2, 30_000, 5) if rightside else (2, 5, 30_000))
    x = nd.linalg.trsm(a, array(b), rightside=rightside)
    same(nd.linalg.trmm(a, x, rightside=rightside), b, 1e-12)


def test_the_other_triangle_is_never_read():
    a, b = nd.array([[4, np.nan], [2, 2]]), nd.ones((2, 1))
    same(nd.linalg.trmm(a, b), [[4], [4]])
    same(nd.linalg.trsm(a, b), [[0.25], [0.25]])
    same(nd.linalg.potrf(a), [[2, 0], [1, 1]])


def test_a_beta_of_zero_ignores_c():
    one = nd.ones((1, 1))
    for scope in (autograd.pause(), autograd.record()):
        with scope:
            same(nd.linalg.gemm(one, one, one * np.nan, beta=0), [[1]])


def test_determinants_of_extreme_singular_and_empty_matrices():
    same(nd.linalg.det(array(np.diag([2.0**1000, 2.0**1000, 2.0**-999, -(2.0**-999)]))), [-4])
    sign, log = nd.linalg.slogdet(array([np.eye(2) * 1e200, [[0, 1], [1, 0]], np.ones((2, 2))]))
    same(sign, [1, -1, 0])
    same(log, [400 * np.log(10), 0, -np.inf], 1e-15)
    same(nd.linalg.det(nd.zeros((2, 0, 0))), [1, 1])
    same(nd.stack(*nd.linalg.slogdet(nd.zeros((2, 0, 0)))), [[1, 1], [0, 0]])
    a = nd.array([[[1, 2], [2, 4]], [[1, 2], [3, 4]]])
    a.attach_grad()
    with autograd.record():
        y = nd.linalg_det(a)
    y.backward()
    same(a.grad, [[[4, -2], [-2, 1]], [[4, -3], [-2, 1]]], 1e-6)


@pytest.mark.parametrize("side, rank", [(1, 0), (2, 0), (3, 0), (3, 1), (3, 2), (6, 5)])
def test_the_gradient_of_a_singular_determinant_is_its_cofactors(side, rank):
    values = np.random.default_rng(0).integers(-3, 4, (side, side)).astype("float64")
    values[rank:] = 0
    a = array(values)
    a.attach_grad()
    with autograd.record():
        y, (_, log) = nd.linalg.det(a), nd.linalg.slogdet(a)
    y.backward()
    minors = [np.delete(np.delete(values, i, 0), j, 1) for i, j in np.ndindex(side, side)]
    signs = (-1) ** np.add.outer(range(side), range(side))
    same(a.grad, signs * np.linalg.det(minors).reshape(side, side), 1e-8)
    with refused(ValueError, "is singular"):
        log.backward()


@pytest.mark.cpu_only
@pytest.mark.measures_memory
def test_singular_determinants_are_differentiated_a_few_at_a_time():
    a = nd.zeros((2**17, 16, 16), dtype="bfloat16")
    a[0], a[-1] = nd.eye(16) * 2, nd.diag(nd.arange(16) > 0)
    a.attach_grad()
    with autograd.record():
        y = nd.linalg.det(a)
    with adds_less_than(2**29):  # One float64 copy of `a` is half of that.
        y.backward()
    same(a.grad[0].astype("float64"), np.eye(16) * 2**15)
    same(a.grad[-1].astype("float64").round(), np.diag([1.0] + [0] * 15))


def test_a_16_bit_product_may_overflow_before_it_is_scaled():
    a = nd.full((3, 1, 64), 40, dtype="float16")
    for got in (
        nd.linalg.gemm2(a, a, transpose_b=True, alpha=0.125),
        nd.linalg.syrk(a, alpha=0.125),
    ):
        same(got, np.full((3, 1, 1), 12800, "float16"))


def test_a_failed_factorisation_leaves_out_alone():
    a = -nd.eye(2)
    with refused(ValueError, "not positive definite"):
        nd.linalg.potrf(a, out=a)
    same(a, -np.eye(2, dtype="float32"))


@pytest.mark.parametrize(
    "name, side",
    [
        ("syevd", 2**15),
        *((name, 46341) for name in ("potrf", "potri", "inverse", "det", "slogdet", "gelqf")),
    ],
)
def test_a_factorisation_beyond_lapack_is_refused(name, side):
    needs_on_gpu(9)
    with refused(ValueError, f"{side} x {side} is beyond LAPACK's range"):
        getattr(nd.linalg, name)(nd.zeros((side, side)))


@pytest.mark.parametrize("shape", [(3, 1), (70_000, 64), (1, 10_007)])
def test_the_inverse_transform_lacks_only_the_length(shape):
    values = np.random.default_rng(2).normal(size=shape)
    same(nd.contrib.ifft(nd.contrib.fft(array(values))) / shape[1], values, 1e-12)


@pytest.mark.cpu_only
@pytest.mark.parametrize("flips", [(False, False), (True, True)])
@pytest.mark.parametrize(
    "count, m, n, k",
    [
        (2, 3001, 2999, 2),
        (1, 2, 3, 2**22 + 1),
        (1, 1, 2**23 + 1, 1),
        (9, 1000, 999, 3),
        (1, 2, 2, 0),
    ],
)
def test_a_scaled_16_bit_product_in_tiles(count, m, n, k, flips):
    rng = np.random.default_rng(0)
    a, b = (64.0 * rng.integers(-8, 9, shape) for shape in [(count, m, k), (count, k, n)])
    factors = [x.swapaxes(1, 2) if flip else x for x, flip in zip((a, b), flips, strict=True)]
    got = nd.linalg.gemm2(*(array(x, "float16") for x in factors), *flips, alpha=2**-16)
    np.testing.assert_array_equal(got.asnumpy(), (a @ b / 2**16).astype("float16"))
