"""gluon.contrib.nn.EmbeddingBags, against a dense Embedding and the bags themselves."""

import copy
import pickle

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import autograd, gluon, nd
from widend.embedding import Table
from widend.gluon.contrib.nn import EmbeddingBags

IDS = nd.array([1, 3, 3, 4], dtype="int64")
OFFSETS = nd.array([0, 2, 4], dtype="int64")
ALL = nd.arange(6, dtype="int64")


class Net(gluon.HybridBlock):
    def __init__(self, rows=6, **settings):
        super().__init__()
        with self.name_scope():
            self.bags = EmbeddingBags([(rows, 2)], **settings)
            self.dense = gluon.nn.Dense(1)

    def hybrid_forward(self, F, ids, offsets):
        return self.dense(self.bags(ids, offsets))

    def table(self):
        return self.bags.bags.rows(0, ALL).asnumpy()


class Plain(gluon.Block):
    """The same network of ordinary layers, for bags of two ids."""

    def __init__(self, net, ctx):
        super().__init__()
        self.rows = gluon.nn.Embedding(6, 2, weight_initializer=mx.init.Constant(net.table()))
        weight = mx.init.Constant(net.dense.weight.list_data()[0].copy())
        self.dense = gluon.nn.Dense(1, weight_initializer=weight)
        self.initialize(ctx=ctx)

    def forward(self, ids, offsets):
        return self.dense(self.rows(ids.reshape(-1, 2)).sum(1))

    def table(self):
        return self.rows.weight.list_data()[0].asnumpy()


def made(ctx=None, **settings):
    net = Net(**settings)
    net.initialize(mx.init.Normal(1), ctx)
    net(IDS, OFFSETS)
    return net


def backward(net, shift=0, ctx=None):
    with autograd.record():
        loss = net(*(x.as_in_context(ctx or mx.cpu()) for x in (IDS + shift, OFFSETS))) ** 2
    loss.backward()


def train(net, steps=1):
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    for _ in range(steps):
        backward(net)
        trainer.step(2)


@pytest.mark.parametrize("rows", [6, None])
@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("devices", [1, 2])
def test_it_trains_as_an_embedding_does(rows, grad_req, devices):
    contexts = [*map(mx.cpu, range(devices))]
    net = made(contexts, rows=rows)
    net.hybridize()
    plain = Plain(net, contexts)
    for model in (net, plain):
        parameters = model.collect_params()
        parameters.setattr("grad_req", grad_req)
        parameters.setattr("lr_mult", 0.5)
        schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.05)
        settings = {"lr_scheduler": schedule, "rescale_grad": 0.25}
        trainer = gluon.Trainer(parameters, "sgd", settings, update_on_kvstore=True)
        for step in range(4):
            for shift in (1, -1):
                for ctx in contexts:
                    backward(model, shift * ctx.device_id or -step % 2, ctx)
            with autograd.record():
                model(IDS, OFFSETS)
            trainer.step(2 + step)
            if step == 1:
                parameters.zero_grad()
    np.testing.assert_allclose(net.table(), plain.table(), atol=1e-5)


def test_a_trainer_of_it_alone_follows_its_scheduler():
    layer = EmbeddingBags([(6, 1)], init="zeros")
    layer.initialize()
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=1)
    trainer = gluon.Trainer(layer.collect_params(), "adam", {"lr_scheduler": schedule})
    for _ in range(3):
        with autograd.record():
            pooled = layer([2], [0, 1])
        pooled.backward()
        trainer.step(1)
    same(layer.bags.weights[0][2], [-1.75])
    with refused(UserWarning, "tables"):
        trainer.step(1)
    trainer.step(1, ignore_stale_grad=True)
    same(layer.bags.weights[0][2], [-1.75])


def test_its_own_optimizer_and_rate_and_the_weights_gradient():
    settings = {"optimizer": "adam", "learning_rate": 0.3, "seed": 4, "beta1": 0.5}
    layer = EmbeddingBags([(None, 2)], **settings)
    layer.initialize()
    bags = mx.embedding.EmbeddingBags([(None, 2)], **settings)
    trainer, gradients = gluon.Trainer(layer.collect_params(), "sgd"), []
    for model in (layer, bags):
        weights = nd.array([1, 2, 3, 4])
        weights.attach_grad()
        with autograd.record():
            loss = model(IDS, OFFSETS, weights) ** 2
        loss.backward()
        gradients.append(weights.grad.asnumpy())
    with autograd.record():
        loss = layer(IDS + 1, OFFSETS, weights)
    autograd.grad(loss, [weights])
    trainer.step(1)
    same(*gradients)
    same(layer.bags.rows(0, ALL), bags.rows(0, ALL).asnumpy())


def test_freezing():
    net = made(rows=None)
    before = net.table()
    net.bags.tables.grad_req = "null"
    train(net)
    same(net.table(), before)
    assert net.bags.bags.keys(0).size == 0
    net.bags.tables.grad_req = "write"
    train(net)
    assert (net.table() != before).any()


def test_a_gradient_that_is_not_finite_changes_nothing():
    net = made()
    before = net.table(), net.dense.weight.data().asnumpy()
    with autograd.record():
        loss = net(IDS, OFFSETS) * np.inf
    loss.backward()
    with refused(ValueError, "finite"):
        gluon.Trainer(net.collect_params(), "sgd").step(1)
    same(net.table(), before[0])
    same(net.dense.weight.data(), before[1])


@pytest.mark.parametrize("settings", [{}, {"rows": None}, {"rows": 2**33, "init": "zeros"}])
def test_training_resumes_exactly_from_its_files(settings, tmp_path):
    net, loaded = made(optimizer="adam", **settings), Net(optimizer="adam", **settings)
    loaded.initialize()
    trainers = [gluon.Trainer(x.collect_params(), "adam") for x in (net, loaded)]
    backward(net)
    trainers[0].step(2)
    net.save_parameters(tmp_path / "net.params")
    trainers[0].save_states(tmp_path / "net.states")
    assert (tmp_path / "net.params").stat().st_size < 4000
    loaded.load_parameters(tmp_path / "net.params")
    trainers[1].load_states(tmp_path / "net.states")
    for model, trainer in zip((net, loaded), trainers, strict=True):
        backward(model, 1)
        trainer.step(2)
    same(loaded.table(), net.table())


def test_loading_with_another_optimizer_keeps_the_rows_and_the_object(tmp_path):
    net, other = made(rows=None, optimizer="adam"), made(rows=None, optimizer="rowwise_adagrad")
    train(net)
    net.save_parameters(tmp_path / "net.params")
    bags = other.bags.bags
    other.load_parameters(tmp_path / "net.params")
    same(bags.rows(0, ALL), net.table())
    train(other)


def test_a_refused_file_changes_nothing(tmp_path):
    path, net = tmp_path / "net.params", made()
    before = net.table(), net.dense.weight.data().asnumpy()
    made(rows=7).save_parameters(path)
    with refused(ValueError, r"has the tables \[\(7, 2\)\], but the block has"):
        net.load_parameters(path)
    made().save_parameters(path)
    arrays = nd.load(path)
    arrays["widend.file:bags.tables"][-9] += 1
    nd.save(path, arrays)
    with refused(ValueError, "checksum"):
        net.load_parameters(path)
    same(net.table(), before[0])
    same(net.dense.weight.data(), before[1])


def test_saving_leaves_a_chain_of_deltas_whole(tmp_path):
    layer = EmbeddingBags([Table(None, 2, capacity=9)])
    layer.initialize()
    layer.bags.save(tmp_path / "base")
    train(layer)
    layer.save_parameters(tmp_path / "net.params")
    layer.bags.save_delta(tmp_path / "delta")
    served = mx.embedding.EmbeddingBags.load(tmp_path / "base")
    served.apply_delta(tmp_path / "delta")
    layer.load_parameters(tmp_path / "net.params")
    same(served.rows(0, ALL), layer.bags.rows(0, ALL).asnumpy())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_apart(clone):
    net = made()
    other = clone(net)
    train(other)
    assert (other.table() != net.table()).any()
    train(net)
    same(other.table(), net.table())


def test_sharing_moving_and_casting():
    first = EmbeddingBags([(6, 2)])
    second = EmbeddingBags([(6, 2)], params=first.params)
    first.initialize()
    want = first(IDS, OFFSETS).asnumpy()
    second.collect_params().reset_ctx(mx.cpu(1))
    second.cast("float64")
    got = second(IDS.as_in_context(mx.cpu(1)), OFFSETS)
    assert (got.context, got.dtype) == (mx.cpu(1), np.float64) and first.bags is second.bags
    same(got, want.astype("float64"))


def test_refusals(tmp_path):
    net = made()
    net.hybridize()
    net(IDS, OFFSETS)
    with refused(ValueError, "export: .*EmbeddingBags, which a symbol file cannot hold"):
        net.export(tmp_path / "net")
    assert not [*tmp_path.iterdir()]
    with refused(TypeError, "use the block's `bags`"):
        net.bags.tables.grad()
    with refused(RuntimeError, "has not been initialized"):
        Net()(IDS, OFFSETS)
    with refused(ValueError, "needs an `optimizer`"):
        Net(optimizer=None)
    with refused(ValueError, "has other arguments"):
        EmbeddingBags([(7, 2)], params=net.bags.params)
    with refused(ValueError, "sharded bags"):
        trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore=TwoWorkers())
        backward(net)
        trainer.step(1)


class TwoWorkers(mx.kv.KVStore):
    num_workers = 2

    def __init__(self):
        super().__init__("local")
