"""Stores within one process."""

import pytest

import widend as mx
from support.helpers import refused, same
from widend import kvstore, nd


def pulled(store, key):
    store.pull(key, out := nd.zeros(2))
    return out


@pytest.mark.parametrize("kind", ["local", "device"])
@pytest.mark.parametrize("keys", [[3, 2**40], ["a", "b"]])
def test_a_push_sums_over_devices(kind, keys):
    store, first = kvstore.create(kind), nd.ones(2)
    store.init(keys, [first, first])
    first[:] = 9
    same(pulled(store, keys[0]), [1, 1])
    values = [[nd.full(2, n, mx.cpu(i)) for i in range(3)] for n in (1, 2)]
    store.pushpull(keys, values)
    same(values[1][2], [6, 6])
    store._set_updater(lambda key, total, stored: stored.__iadd__(total))
    store.push(keys[0], first)
    same(pulled(store, keys[0]), [12, 12])
    assert (store.type, store.rank, store.num_workers) == (kind, 0, 1)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_table_past_2_32_rows(stype):
    shape, row = (2**32 + 8, 2), 2**32 + 3
    store, out = kvstore.create(), nd.zeros(shape, stype="row_sparse")
    store.init("table", nd.zeros(shape, stype=stype))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
    store.push("table", [nd.sparse.row_sparse_array(([[1, 2]], [row]), shape)] * 2)
    store.row_sparse_pull("table", out, row_ids=nd.array([row, 3, row], dtype="int64"))
    same(out.indices, [3, row])
    same(out.data, [[0, 0], [-2, -4]])
    with refused(ValueError, "use int64"):
        store.row_sparse_pull("table", out, row_ids=nd.array([row], dtype="float64").astype("f4"))
    with refused(IndexError, "rows"):
        store.row_sparse_pull("table", out, row_ids=nd.array([-1]))


def test_saved_states_resume(tmp_path):
    stores = kvstore.create(), kvstore.create()
    for store in stores:
        store.init(0, nd.zeros(2))
        store.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
    stores[0].push(0, nd.ones(2))
    stores[0].save_optimizer_states(tmp_path / "states")
    stores[1].load_optimizer_states(tmp_path / "states")
    stores[1].push(0, nd.zeros(2))
    same(pulled(stores[1], 0), [-0.5, -0.5])


def test_compression_keeps_the_remainder():
    store = kvstore.create("device")
    store.set_gradient_compression({"type": "2bit", "threshold": 1})
    store.broadcast(0, nd.zeros(2), out := nd.ones(2))
    for want in ([0, -1], [1, -1]):
        store.pushpull(0, nd.array([0.6, -3]), out)
        same(out, want)


def test_a_refused_call_changes_nothing():
    store = kvstore.create()
    store.init([0, 1], [nd.zeros(2)] * 2)
    for kind, message, keys, second in [
        (ValueError, "not been given to init", [0, 2], nd.ones(2)),
        (ValueError, "has shape", [0, 1], nd.ones(3)),
        (TypeError, "not int32", [0, 1], nd.ones(2, dtype="int32")),
    ]:
        with refused(kind, message):
            store.push(keys, [nd.ones(2), second])
    with refused(ValueError, "already"):
        store.init(0, nd.ones(2))
    same(pulled(store, 0), [0, 0])
    with refused(ValueError, "parameter servers"):
        kvstore.create("dist_async")


def test_a_registered_store(monkeypatch):
    monkeypatch.setattr(kvstore.KVStoreBase, "kv_registry", {})
    mine = kvstore.KVStoreBase.register(type("Mine", (kvstore.KVStoreBase,), {}))
    assert isinstance(kvstore.create("mine"), mine)
