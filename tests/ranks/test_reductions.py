"""Results and gradients that are combined from the terms of several ranks."""

import numpy as np
import pytest

from support.helpers import array, numpy_dtype, same
from support.meshes import RANK, RANKS, mesh_of, sharded
from widend import autograd, dist, nd

pytestmark = pytest.mark.each_device

# Each half overflows or loses its small terms, but the sum is 6 of those.
TERMS = {
    "float16": ([60000, 60000, 32, 64, -60000, -60000, 32, 64], 32),
    "bfloat16": ([2048, 2048, 1, 2, -2048, -2048, 1, 2], 1),
    "float32": ([2**30, 2**30, 1, 2, -(2**30), -(2**30), 1, 2], 1),
}
HALVES = ["float16", "bfloat16"]


def terms(dtype):
    values, unit = TERMS[dtype]
    return np.array(values, numpy_dtype(dtype)), np.array([6 * unit], numpy_dtype(dtype))


@pytest.mark.parametrize("dtype", TERMS)
def test_sums_and_means_are_rounded_once(dtype):
    values, total = terms(dtype)
    for x in (sharded(values, [0], mesh_of(RANKS)), sharded(values.reshape(2, 4), [0, 1])):
        assert x.sum().partial == x.mean().partial == tuple(sorted(x.dims_mapping))
        same(x.sum(), total)
        same(x.nansum(), total)
        same(x.mean(), (total / 8).astype(total.dtype))
    same(x.sum().reshard([-1], [0]), total)


def test_terms_of_a_callers_are_added_in_one_stage():
    mesh = mesh_of()
    term = 60000 * (mesh.size == 4) * (1 - 2 * mesh.coordinates[0])
    x = dist.from_local(array([term] * 2, "float16"), mesh, [-1], [2], [0, 1])
    for target in [([-1], [0]), ([0], []), ([1], [])]:
        same(x.reshard(*target), np.zeros(2, "f2"))


@pytest.mark.parametrize("dtype", HALVES)
def test_products_of_halves_are_rounded_once(dtype):
    values, total = terms(dtype)
    x, ones = sharded(values[None], [-1, 0], mesh_of(RANKS)), nd.ones((1, 8), dtype=dtype)
    same(nd.dot(x, ones.T), total[None])
    same(nd.batch_dot(x.reshape(1, 1, 8), ones.reshape(1, 8, 1)), total[None, None])
    same(nd.FullyConnected(x, ones, array(total), num_hidden=1), (total + total)[None])


USES = {
    "added": lambda x, w: x + w,
    "multiplied": lambda x, w: nd.dot(x, w),
    "bias": lambda x, w: nd.FullyConnected(x, w.detach(), w.reshape(1), num_hidden=1),
    "looked up": lambda x, w: nd.Embedding(x[:, 0].astype("int64") * 0, w, 1, 1),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("dtype", HALVES)
def test_the_gradient_of_a_shared_half_is_rounded_once(dtype, use):
    values, total = terms(dtype)
    x = sharded(np.ones((8, 1), values.dtype), [0, -1], mesh_of(RANKS))
    weight = nd.ones((1, 1), dtype=dtype)
    weight.attach_grad()
    with autograd.record():
        y = use(x, weight)
    assert y.dtype == weight.dtype
    y.backward(array(values[:, None]))
    same(weight.grad, total[None])


@pytest.mark.parametrize("name, sign", [("max", 1), ("min", -1)])
def test_ties_share_the_gradient_whichever_ranks_they_are_on(name, sign):
    values = sign * np.array([[5, 5, 5, 0, 5], [1, 2, 3, 4, 0.0]])
    x = sharded(values, [-1, 0], mesh_of(RANKS))
    term = array([sign * (RANK % 2 == 0) * 1.0])
    for variable in (x, term):
        variable.attach_grad()
    with autograd.record():
        extremes = getattr(nd, name)(x, axis=1)
        whole = dist.from_local(term, x.mesh, [-1], [1], [0], name).gather()
    extremes.backward(array([8.0, 3]))
    whole.backward()
    same(term.grad, [(RANK % 2 == 0) / len(range(0, RANKS, 2))])
    if RANKS > 1:
        same(x.grad, [[2.0, 2, 2, 0, 2], [0, 0, 0, 3, 0]])


@pytest.mark.parametrize("dtype", ["uint8", "int32", "bool"])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max"])
def test_reductions_of_integers_have_the_ordinary_dtypes(name, dtype):
    values = np.array([[200, 100, 3, 255, 1]] * 2).astype(dtype)
    want = getattr(nd, name)(array(values), axis=1).asnumpy()
    same(getattr(nd, name)(sharded(values, [1, 0]), axis=1), want)
    same(sharded(values, [0, -1])[[1]], values[:1])
