"""Products of sparse factors that could not be made dense."""

import itertools

import numpy as np
import pytest
import scipy.sparse

from support.helpers import array, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device

STYPES = ("default", "row_sparse", "csr")
FLAGS = list(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize("share, width", [(0, 4), (0.01, 300), (0.6, 30)])
@pytest.mark.parametrize("flags", FLAGS)
def test_csr_times_csr_matches_scipy(flags, share, width):
    a = scipy.sparse.random(50, 200, share, "csr", random_state=0)
    b = scipy.sparse.random(200, width, share, "csr", random_state=1)
    factors = [nd.sparse.array(x.T if t else x) for x, t in zip((a, b), flags, strict=True)]
    for stype in STYPES:
        same(nd.dot(*factors, *flags, forward_stype=stype), (a @ b).toarray(), 1e-14)


@pytest.mark.cpu_only
def test_a_product_in_several_blocks():
    n = 2**20 + 3
    shift = nd.sparse.csr_matrix((np.arange(n), np.roll(np.arange(n), -1), np.arange(n + 1)))
    shift = shift.astype("float64")
    product = nd.dot(shift, shift, forward_stype="csr")
    same(product.indices, np.roll(np.arange(n), -2))
    same(product.data, np.arange(n) * np.roll(np.arange(n, dtype="float64"), -1))


def test_16_bit_terms_are_summed_wide():
    a = nd.array([[300, 300, 1]], dtype="float16").tostype("csr")
    b = nd.array([[300], [-300], [0.5]], dtype="float16").tostype("csr")
    same(nd.dot(a, b), [[0.5]])


def test_giant_factors_in_every_arrangement():
    n = 2**40
    c = nd.sparse.csr_matrix(([3, 4, 2], [5, n - 1, n - 1], [0, 2, 3]), (2, n))
    r = nd.sparse.row_sparse_array(([[1, 2], [3, 0]], [7, n - 1]), (n, 2))
    d = nd.array([[1, 0], [1, 1]])
    same(nd.dot(c, c, transpose_b=True), [[25, 8], [8, 4]])
    same(nd.dot(r, r, transpose_a=True), [[10, 2], [2, 4]])
    same(nd.dot(r, c, True, True), [[12, 6], [0, 0]])
    for other in (d, d.tostype("csr"), d.tostype("row_sparse")):
        same(nd.dot(r, other, forward_stype="row_sparse").data, [[3, 2], [3, 0]])
        same(nd.dot(other, r, False, True, forward_stype="csr").data[-2:], [3, 3])
        same(nd.dot(c, other, True, forward_stype="row_sparse").data, [[3, 0], [6, 2]])
        same(nd.dot(other, c, forward_stype="csr").data, [3, 4, 3, 6])


def test_gradients_of_giant_factors_have_only_their_rows():
    n = 2**60
    vector = nd.sparse.row_sparse_array(([2, 5], [7, n - 1]), (n,))
    matrix = nd.sparse.row_sparse_array(([[1, 2], [3, 0]], [3, n - 1]), (n, 2))
    for x in (vector, matrix):
        x.attach_grad()
    with autograd.record():
        out = nd.dot(vector, matrix)
    out.backward(nd.array([1, 10]))
    same(out, [15, 0])
    same(vector.grad.indices, [3, n - 1])
    same(vector.grad.data, [21, 3])
    same(matrix.grad.indices, [7, n - 1])
    same(matrix.grad.data, [[2, 20], [5, 50]])


@pytest.mark.cpu_only
def test_gradients_of_two_large_csr_matrices():
    n = 2**18
    a = nd.sparse.csr_matrix(([2], [9], [0, 1]), (1, n))
    b = nd.sparse.csr_matrix(([3, 5], ([9, n - 1], [4, 6])), (n, n))
    for x in (a, b):
        x.attach_grad()
    with autograd.record():
        out = nd.dot(a, b)[0, 4:7]
    out.backward(nd.array([1, 0, 10]))
    same(a.grad.data, [3, 50])
    same(b.grad[9].data, [2, 20])


@pytest.mark.parametrize("shapes", [[(4,), (4,)], [(3, 2, 4), (4, 2, 3)], [(4,), (4, 0)]])
@pytest.mark.parametrize("flags", FLAGS)
def test_row_sparse_factors_of_other_ranks(shapes, flags):
    rng, results = np.random.default_rng(0), []
    values = [
        rng.integers(0, 3, s[::-1] if t else s) * 1.0 for s, t in zip(shapes, flags, strict=True)
    ]
    for x in values:
        x[:1] = 0
    for stypes in itertools.product(STYPES[:2], repeat=2):
        factors = [array(x).tostype(s) for x, s in zip(values, stypes, strict=True)]
        for x in factors:
            x.attach_grad()
        with autograd.record():
            out = nd.dot(*factors, *flags)
        out.backward(out + 1)
        results.append([x.asnumpy() for x in (out, *(x.grad for x in factors))])
        for got, want in zip(results[-1], results[0], strict=True):
            same(got, want)


@pytest.mark.parametrize("stypes", list(itertools.product(STYPES, repeat=2)), ids="-".join)
def test_a_dense_layer_with_sparse_data_or_weights(stypes):
    data, weight = np.array([[0, 0, 0], [1, 0, 2.0]]), np.array([[3, 0, 4], [0, 0, 0], [0, 5, 6.0]])
    x, w = (array(v).tostype(s) for v, s in zip((data, weight), stypes, strict=True))
    for each in (x, w):
        each.attach_grad()
    with autograd.record():
        out = nd.FullyConnected(x, w, array(np.ones(3)), num_hidden=3)
    out.backward()
    same(out, data @ weight.T + 1)
    same(x.grad, np.ones((2, 3)) @ weight)
    same(w.grad, np.ones((3, 2)) @ data)
