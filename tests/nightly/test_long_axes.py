"""Operators along a single axis of more than 2^32 elements."""

import numpy as np
import pytest

from support.helpers import array, same
from support.large import EDGES, PERIOD, N, assert_periodic, needs, patterned
from support.op_table.rows import marked
from widend import autograd, nd

pytestmark = pytest.mark.each_device

LATE = 2**32 + 7


@pytest.mark.quick
def test_searches_and_reductions():
    needs(2, on_gpu=6)
    x = marked(nd, N, [7, 2**31 + 1, LATE, N - 1], [4, 3, 12, -1], "int8")
    same(x.argmax(), np.array([LATE]))
    same(x.argmin(0), np.array([N - 1]))
    same(nd.concat(x.max(), x.min(), x.norm(1), x[:-1].norm(), dim=0), [12, -1, 20, 13])
    same(nd.pick(x, array([LATE])), [12])


def test_topk():
    needs(2, on_gpu=140)
    x = marked(nd, N, [7, 2**31 + 1, LATE], [4, 3, 12], "int8")
    same(x.topk(k=4), np.array([LATE, 7, 2**31 + 1, 0]))


def test_counting_sort():
    needs(9, on_gpu=140)
    ordered = patterned(N, "uint8").sort()
    ends = np.cumsum(N // 251 + (N % 251 > PERIOD))
    same(ordered[ends - 1], PERIOD.tolist())
    same(ordered[ends[:-1]], PERIOD[1:].tolist())


def test_quicksort():
    needs(18, on_gpu=170)
    ordered = marked(nd, N, EDGES, [5, -3, np.nan, 2, -1, 7, -2, 1]).sort()
    same(ordered[[0, 1, 2, 3, 2**31, *range(N - 6, N)]], [-3, -2, -1, 0, 0, 0, 1, 2, 5, 7, np.nan])


def test_running_sums():
    needs(9)
    sums = np.cumsum(np.tile(PERIOD, 256)) % 256
    assert_periodic(nd.cumsum(patterned(N, "uint8")), sums)


def test_the_gradient_of_a_pick_stays_lazy():
    needs(1, on_gpu=33)
    x = nd.zeros((1, N))
    x.attach_grad()
    with autograd.record():
        y = nd.pick(x, array([LATE]))
    y.backward()
    same(x.grad[0, [7, LATE]], [0, 1])


def test_a_permutation():
    needs(9)
    same(
        nd.shuffle(marked(nd, N, EDGES, 2 ** np.arange(8), "uint8")).topk(k=9, ret_typ="value"),
        [128, 64, 32, 16, 8, 4, 2, 1, 0],
    )


def test_a_class_past_2_32():
    needs(2, on_gpu=11)
    draws = nd.random.multinomial(marked(nd, N, [7, LATE], 0.5, "bfloat16"), 100)
    assert set(draws.asnumpy().tolist()) == {7, LATE}


def test_products_and_systems_with_a_side_past_2_31():
    needs(18, on_gpu=50)
    side = 2**31 + 1000
    places = [0, 2**31 - 1, 2**31, side - 1]
    values = np.array([[2.0, 4, 6, 8], [5, 6, 7, 12]])
    b = nd.zeros((1, 2, side))
    b[0, :, places] = values.T
    same(nd.linalg.syrk(b)[0], (values @ values.T).tolist())
    same(nd.batch_dot(b, b, transpose_b=True)[0], (values @ values.T).tolist())
    a = np.array([[2.0, 0], [1, 4]])
    same(nd.linalg.trmm(nd.array([a]), b)[0][:, places], (a @ values).tolist())
    same(nd.linalg.trsm(nd.array([a]), b)[0][:, places], np.linalg.solve(a, values).tolist())
