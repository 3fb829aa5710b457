"""A store that the ranks share."""

import pytest

import widend as mx
from support.helpers import refused, same
from support.meshes import LAST, RANK, RANKS
from widend import kvstore, nd


@pytest.mark.parametrize("kind", ["dist_sync", "dist_device_sync"])
def test_dense(kind):
    store, out = kvstore.create(kind), nd.zeros(3)
    assert (store.rank, store.num_workers) == (RANK, RANKS)
    store.broadcast("w", nd.full(3, 5 + RANK), out)
    same(out, [5] * 3)
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.pushpull("w", [nd.full(3, RANK + 1)] * 2, out)
    same(out, [5 - RANKS * (RANKS + 1)] * 3)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_rows_past_2_32(stype):
    shape, row = (2**32 + 8, 1), 2**32 + 3
    store, out = kvstore.create("dist_sync"), nd.zeros(shape, stype="row_sparse")
    store.init(0, nd.sparse.row_sparse_array(([[7]], [RANK]), shape).tostype(stype))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1))
    store.push(0, out if LAST else nd.sparse.row_sparse_array(([[1]], [row]), shape))
    store.row_sparse_pull(0, out, row_ids=nd.array([0, 1, row], dtype="int64"))
    same(out.data, [[7], [0], [1 - RANKS]])


def test_a_fault_of_one_rank_is_raised_on_all():
    store, out = kvstore.create("dist"), nd.ones(2)
    store.init([0, 1], [nd.zeros(2)] * 2)
    with refused(ValueError, "has shape"):
        store.push(0, nd.ones(2 + LAST))
    if RANKS > 1:
        with refused(ValueError, "same calls"):
            store.push(int(LAST), out)
        store.set_optimizer(mx.optimizer.SGD(learning_rate=1 + RANK))
        with refused(ValueError, "same calls"):
            store.push(0, out)
    store.pull(0, out)
    same(out, [0, 0])


@pytest.mark.parametrize("changed", [[], [2**32 + 3]])
def test_a_giant_table_starts_from_the_first_values_of_rank_0(changed):
    store, table = kvstore.create("dist_sync"), nd.zeros((2**32 + 8, 2))
    mx.init.Constant(RANK + 1)("weight", table)
    for row in changed:
        table[row] = 7 + RANK
    store.broadcast(0, table, table)
    same(table[[5, 2**32 + 3], 0], [1, 7 if changed else 1])
