"""Embedding and SparseEmbedding past 2^32 rows, against small tables with the same rows."""

import copy
import functools

import numpy as np
import pytest

import widend as mx
from support.helpers import same
from widend import autograd, gluon, nd
from widend.gluon.contrib.nn import SparseEmbedding

ROWS = 2**32 + 8
IDS = nd.array([0, 5, 2**31, 2**32 + 7], dtype="int64")
OTHERS = IDS[:3] + 1
LAYERS = [functools.partial(gluon.nn.Embedding, sparse_grad=True), SparseEmbedding]


def train(layer, ids, contexts, **options):
    trainer = gluon.Trainer(layer.collect_params(), **{"optimizer": "adam"} | options)
    for _ in range(2):
        with autograd.record():
            losses = [(layer(ids.as_in_context(ctx)) - 1) ** 2 for ctx in contexts]
        autograd.backward(losses)
        trainer.step(len(ids))
    return trainer


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("init", ["zeros", mx.init.Normal(1), mx.init.Mixed([""], [mx.init.One()])])
@pytest.mark.parametrize("devices, on_store", [(1, None), (2, None), (2, True)])
def test_it_trains_saves_and_loads(kind, init, devices, on_store, tmp_path):
    contexts = [*map(mx.cpu, range(devices))]
    giant = kind(ROWS, 3, weight_initializer=init)
    giant.initialize(ctx=contexts)
    small = kind(len(IDS), 3, weight_initializer=mx.init.Constant(giant(IDS)))
    small.initialize(ctx=contexts)
    untouched, numbers = giant(OTHERS).asnumpy(), nd.arange(len(IDS))
    train(small, numbers, contexts, update_on_kvstore=on_store)
    train(giant, IDS, contexts, update_on_kvstore=on_store).save_states(tmp_path / "states")
    giant.save_parameters(tmp_path / "params")
    assert max(path.stat().st_size for path in tmp_path.iterdir()) < 10_000
    fresh, used, zeros = kind(ROWS, 3), kind(ROWS, 3), kind(ROWS, 3)
    used.initialize(ctx=contexts)
    zeros.initialize("zeros")
    for layer in (fresh, used, zeros):
        layer.load_parameters(tmp_path / "params")
    for layer in (giant, fresh, used, zeros):
        same(layer(IDS), small(numbers).asnumpy())
        same(layer(OTHERS), untouched)
        train(layer, IDS, layer.weight.list_ctx())


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("init", ["zeros", "uniform"])
@pytest.mark.parametrize("rows", [9, ROWS])
def test_cast_move_hybridize_and_export(kind, init, rows, tmp_path):
    net, ids = gluon.nn.HybridSequential(), IDS % rows
    net.add(kind(rows, 3, weight_initializer=init))
    net.initialize(ctx=mx.cpu(1))
    train(net, ids, [mx.cpu(1)])
    want = net(ids.as_in_context(mx.cpu(1))).asnumpy().astype("float64")
    net.collect_params().reset_ctx(mx.cpu())
    net.cast("float64")
    net.hybridize()
    for _ in range(3):
        same(net(ids), want)
    net.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    same(gluon.SymbolBlock.imports(*files)(ids), want)
    train(net, ids, [mx.cpu()])
    assert (net(ids).asnumpy() > want).all()


def test_row_sparse_data_of_a_giant_has_the_rows_and_passes_gradients():
    layer = SparseEmbedding(ROWS, 2, weight_initializer="ones")
    layer.initialize()
    with autograd.record():
        rows = layer.weight.row_sparse_data(IDS[::-1])
        out = nd.Embedding(IDS[2:], rows, ROWS, 2)
    out.backward()
    same(rows.indices, IDS.asnumpy())
    same(rows.data, np.ones((4, 2), "float32"))
    same(layer.weight.grad().retain(IDS).data[:, 0], [0, 0, 1, 1])


def test_sparse_embedding_has_the_names_of_mxnet():
    layer = SparseEmbedding(10, 4, prefix="s_")
    assert repr(layer) == "SparseEmbedding(10 -> 4, float32)"
    assert [*layer.collect_params()] == ["s_weight"]
    layer.initialize()
    assert layer.weight.row_sparse_data(IDS[:1]).stype == layer.weight.grad().stype == "row_sparse"


@pytest.mark.parametrize("kind", LAYERS)
def test_a_copy_in_16_bits_resumes_from_its_master_weights(kind, tmp_path):
    layer = kind(ROWS, 2, dtype="float16")
    layer.initialize()
    options = {"optimizer": "sgd", "optimizer_params": {"momentum": 0.9, "multi_precision": True}}
    trainer = train(layer, IDS, [mx.cpu()], **options)
    trainer.save_states(tmp_path / "states")
    other = copy.deepcopy(layer)
    resumed = gluon.Trainer(other.collect_params(), **options)
    resumed.load_states(tmp_path / "states")
    for model, own in ((layer, trainer), (other, resumed)):
        with autograd.record():
            loss = model(nd.concat(IDS, OTHERS, dim=0)) ** 2
        loss.backward()
        own.step(1)
    for ids in (IDS, OTHERS):
        same(other(ids), layer(ids).asnumpy())
