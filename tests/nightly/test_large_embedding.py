"""Embedding with each of its three sizes past 2^32, on fully written arrays."""

import numpy as np
import pytest

import widend as mx
from support.helpers import GIB, array, refused, same
from support.large import (
    EDGES,
    PERIOD,
    N,
    adds_less_than,
    assert_periodic,
    backward_from,
    covers,
    fill,
    needs,
    patterned,
    quick,
)
from widend import autograd, nd

pytestmark = [pytest.mark.each_device, covers("Embedding", "contrib.SparseEmbedding")]


def recorded(ids, table, stype, grad_req="write"):
    """A dense gradient goes through Embedding, and a sparse one through SparseEmbedding."""
    table.attach_grad(grad_req, stype)
    op = nd.Embedding if stype == "default" else nd.contrib.SparseEmbedding
    with autograd.record():
        return op(ids, table, *table.shape, sparse_grad=stype == "row_sparse")


def scattered_ids(count):
    """Both sides of each boundary, twice, then random rows."""
    return np.concatenate([EDGES, EDGES, np.random.default_rng(0).integers(0, N, count)])


@quick
@needs(9)
def test_input_dim_with_a_sparse_gradient_and_sgd():
    table = patterned((N, 1), "float16")
    ids = scattered_ids(10**6)
    out = recorded(array(ids), table, "row_sparse")
    same(out[:, 0], (ids % 251).astype("float16"))
    with adds_less_than(GIB // 4):
        out.backward()
        nd.sgd_update(table, table.grad, lr=1, out=table)
    rows, uses = np.unique(ids, return_counts=True)
    same(table.grad.indices, rows)
    same(table[rows, 0], (rows % 251 - uses).astype("float16"))
    table[rows, 0] = rows % 251
    assert_periodic(table, PERIOD)


@pytest.mark.parametrize("count", [10**6, 2**27], ids=["one sort", "many sorts"])
@needs(15)
def test_input_dim_with_a_dense_gradient(count):
    table = patterned((N, 1), "uint8")
    ids = scattered_ids(count)
    out = recorded(array(ids), table, "default", "add")
    same(out[:, 0], (ids % 251).astype("uint8"))
    fill(table.grad, PERIOD)
    dy = nd.ones(out.shape, dtype="uint8")
    with adds_less_than(GIB):
        out.backward(dy)
    got = table.grad.asnumpy()[:, 0]
    np.subtract.at(got, ids, np.uint8(1))
    del table, out
    assert_periodic(array(got), PERIOD)


@quick
@needs(2, gpu=9)
def test_many_ids_in_the_last_rows_of_a_lazy_table():
    """They are too many for one sort, so they are first counted by bands of rows."""
    count, table = 251 * (2**16 + 3), nd.zeros((N, 1), dtype="uint8")
    recorded(array(N - 1 - np.arange(count) % 251), table, "default").backward()
    same(table.grad[N - 252 :, 0], [0] + [3] * 251)
    assert not table.grad[:1000].asnumpy().any()


@quick
@needs(1, gpu=9)
def test_a_bad_id_past_2_32_is_named():
    ids = nd.zeros(N, dtype="uint8")
    ids[2**32 + 7] = 9
    with refused(IndexError, rf"\[{2**32 + 7}\] is 9"):
        nd.Embedding(ids, nd.zeros((9, 1), dtype="uint8"), 9, 1, sparse_grad=True)


@pytest.mark.parametrize(
    "rows, ids, stype",
    [
        pytest.param(1, [0], "default", marks=[needs(13), quick], id="one row"),
        pytest.param(1, [0, 0], "row_sparse", marks=[needs(17), quick], id="a repeated id"),
        pytest.param(2, [1], "default", marks=needs(17, gpu=21), id="the second row"),
    ],
)
def test_output_dim(rows, ids, stype):
    table = patterned((rows, N), "uint8")
    period = np.roll(PERIOD, -ids[0] * N % 251)
    out = recorded(array(ids), table, stype)
    for row in out.detach():
        assert_periodic(row, period)
    with adds_less_than(N + GIB):
        backward_from(out, out.detach())
    del out, row
    gradient = table.grad[ids[0]] if stype == "default" else table.grad.data
    assert_periodic(gradient, period * len(ids) % 256)
    if rows == 2:
        same(table.grad[0, EDGES], [0] * len(EDGES))


@pytest.mark.parametrize("stype", [pytest.param("default", marks=quick), "row_sparse"])
@needs(14)
def test_number_of_ids(stype):
    table = array(np.arange(256)[:, None] + 1000, "float16")
    out = recorded(patterned(N, "uint8"), table, stype)
    assert_periodic(out, PERIOD + 1000)

    # Each row gets 17 million terms of +1 and -1, and a mark from each side of each boundary.
    dy = fill(out.detach(), np.repeat([1, -1], 251))
    want = np.zeros(256)
    want[:251] = (N // 251 + (N % 251 > PERIOD)) % 2
    for mark, position in enumerate(EDGES, 1):
        dy[position] += 100 * mark
        want[position % 251] += 100 * mark
    with adds_less_than(GIB):
        backward_from(out, dy)
    same(table.grad.asnumpy()[:, 0], want.astype("float16"))


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param("float16", marks=needs(17)),
        pytest.param("float32", marks=[needs(18, disk=17, gpu=33), pytest.mark.spills]),
    ],
)
def test_one_random_row_of_2_32_elements(dtype):
    weight = nd.random_normal(shape=(1, 2**32), dtype=dtype)
    out = nd.Embedding(
        data=nd.random_normal(shape=(1,)), weight=weight, input_dim=1, output_dim=2**32, mode="clip"
    )
    assert out.shape == (1, 2**32)
    for start in (0, 2**31 - 50_000, 2**32 - 100_000):
        values = out[0, start : start + 100_000].asnumpy()
        same(weight[0, start : start + 100_000], values)
        assert values.astype("float64").std() == pytest.approx(1, 0.02)


@pytest.mark.cpu_only
@needs(17)
def test_the_same_in_float32_is_refused_where_it_does_not_fit():
    mx.storage.configure(memory_limit="24GiB", spill_dir="")
    with refused(MemoryError, "needs 16.0 GiB"):
        nd.Embedding(
            data=nd.random_normal(shape=(1,)),
            weight=nd.random_normal(shape=(1, 2**32)),
            input_dim=1,
            output_dim=2**32,
            mode="clip",
        )
