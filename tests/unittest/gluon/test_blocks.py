import pickle

import numpy as np
import pytest

import widend as mx
from support.blocks import block_of, has_graph, settled
from support.helpers import refused
from widend import autograd, gluon, nd
from widend.gluon import nn


class Net(gluon.HybridBlock):
    def __init__(self, width=3, **kwargs):
        super().__init__(**kwargs)
        with self.name_scope():
            self.first, self.norm, self.last = nn.Dense(2), nn.BatchNorm(), nn.Dense(width)

    def hybrid_forward(self, F, x):
        return self.last(self.norm(self.first(x)))


def x():
    return nd.arange(8).reshape(2, 4)


def ready(net):
    net.initialize()
    net.hybridize()
    with autograd.record():
        net(x())
    return net


def assert_alike(first, second):
    np.testing.assert_array_equal(first(x()).asnumpy(), second(x()).asnumpy())


def test_names_follow_the_scopes():
    net = Net(prefix="n_")
    assert list(net.collect_params(".*weight")) == ["n_dense0_weight", "n_dense1_weight"]
    sharing = Net(prefix="m_", params=net.collect_params())
    assert sharing.first.name == "m_dense0" and sharing.first.weight is net.first.weight
    with net.name_scope(), gluon.Block(prefix="").name_scope():
        assert nn.Dense(1).name == "n_dense2"


def test_a_part_stays_a_part():
    net = Net()
    with refused(TypeError, "`first` is a Block"):
        net.first = None
    net.first = nn.Flatten()
    assert len(net.collect_params().keys()) == 6


def test_tied_weights_are_one_parameter():
    net = nn.HybridSequential()
    net.add(nn.Dense(4), nn.Dense(4))
    net[1].weight = net[0].weight
    assert len(ready(net).collect_params().keys()) == 3


@pytest.mark.parametrize(
    "hold", [list, tuple, set, lambda own: {"a": [own[0]], "b": ({1: own[1]},)}]
)
def test_layers_in_plain_containers_are_trained_and_saved(hold, tmp_path):
    def make():
        net, layers = gluon.Block(), [nn.Dense(1, in_units=1, prefix=f"{x}_") for x in "ab"]
        net.layers = hold(layers)
        return net, layers

    (net, layers), (other, loaded) = make(), make()
    with pytest.warns(UserWarning, match="plain container"):
        assert len(net.collect_params().keys()) == 4
        net.initialize()
    for own in (net, other):
        own.cast("float64")
    net.save_parameters(tmp_path / "p")
    other.load_parameters(tmp_path / "p")
    for first, second in zip(layers, loaded, strict=True):
        assert second.weight.data().dtype == np.float64
        assert first.weight.data().asscalar() == second.weight.data().asscalar()


def test_references_to_other_parts_add_nothing():
    net = Net()
    paths = list(net._collect_params_with_prefix())
    net.stages, net.first.parent, net.norm.peers = [net.first], [net], [net.last]
    net.stages.append(net.stages)
    assert list(net._collect_params_with_prefix()) == paths
    assert len(net.collect_params().keys()) == 8 and len(net.first.collect_params().keys()) == 2


def test_parameters_that_are_only_assigned_or_only_listed_are_kept(tmp_path):
    def make():
        net = gluon.Block()
        net.assigned = gluon.Parameter("assigned", shape=1)
        net.listed = [net.params.get(f"w{i}", shape=1) for i in range(2)]
        return net

    net, other = make(), make()
    net.initialize()
    net.save_parameters(tmp_path / "p")
    other.load_parameters(tmp_path / "p")
    assert sorted(nd.load(tmp_path / "p")) == ["assigned", "w0", "w1"]
    assert other.listed[1].data().asscalar() == net.listed[1].data().asscalar()


@pytest.mark.parametrize("way", ["save_parameters", "save_params", "names", "export"])
def test_every_kind_of_file_loads(way, tmp_path):
    net, path = ready(Net(prefix="n_")), tmp_path / "n-0000.params"
    save = {"names": net.collect_params().save, "export": lambda _: net.export(tmp_path / "n")}
    (save.get(way) or getattr(net, way))(path)
    other = Net(prefix="n_")
    other.load_parameters(path)
    assert_alike(net, other)


def test_a_refused_file_changes_nothing(tmp_path):
    net, path = ready(Net()), tmp_path / "p"
    before = net(x()).asnumpy()
    ready(Net(width=5)).save_parameters(path)
    with refused(AssertionError, r"has shape \(3, 2\), but was saved with shape \(5, 2\)"):
        net.load_parameters(path)
    other = ready(Net())
    other.last.cast("float16")
    other.save_parameters(path)
    with refused(AssertionError, "saved as float16"):
        net.load_parameters(path)
    nd.save(path, {"first.bias": nd.ones(2), "other": nd.ones(1)})
    with refused(AssertionError, r"lacks 'first.weight'"):
        net.load_parameters(path, ignore_extra=True)
    with refused(ValueError, "has 'other'"):
        net.load_parameters(path, allow_missing=True)
    nd.save(path, [nd.ones(1)])
    with refused(ValueError, "no names"):
        net.load_parameters(path)
    np.testing.assert_array_equal(net(x()).asnumpy(), before)


@pytest.mark.parametrize(("source", "dtype"), [("current", np.float32), ("saved", np.float64)])
def test_cast_dtype(source, dtype, tmp_path):
    net, other = ready(Net()), ready(Net())
    net.cast("float64")
    net.save_parameters(tmp_path / "p")
    other.load_parameters(tmp_path / "p", cast_dtype=True, dtype_source=source)
    assert other.last.weight.data().dtype == other.last.weight.grad().dtype == dtype


def test_a_shared_parameter_may_be_saved_once(tmp_path):
    def make():
        net, first = nn.HybridSequential(), nn.Dense(4)
        net.add(first, nn.Dense(4, params=first.params))
        return net

    net, other = ready(make()), make()
    net.save_parameters(tmp_path / "p", deduplicate=True)
    assert list(nd.load(tmp_path / "p")) == ["1.weight", "1.bias"]
    other.load_parameters(tmp_path / "p")
    assert_alike(net, other)


def test_save_and_load_match_children_by_order(tmp_path):
    def make():
        net = nn.HybridSequential()
        for child in (Net(), nn.Dense(2)):
            net.register_child(child, child.name)
        return net

    net, other = ready(make()), make()
    net.save(tmp_path / "m")
    other.load(tmp_path / "m")
    assert_alike(net, other)
    with refused(ValueError, "nested as these"):
        Net().load(tmp_path / "m")


def test_a_pickled_network_works():
    net = ready(Net())
    assert_alike(net, pickle.loads(pickle.dumps(net)))


def test_hooks_run_in_order_until_they_are_detached():
    net, seen = ready(Net()), []
    before = net.register_forward_pre_hook(lambda block, inputs: seen.append(inputs[0].shape))
    net.register_forward_hook(lambda block, inputs, output: seen.append(output.shape))
    net(x())
    before.detach()
    net(x())
    assert seen == [(2, 4), (2, 3), (2, 3)]


def test_summary(capsys):
    net = ready(Net())
    settled(net, x())
    net.summary(x())
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["Dense-3", "(2,", "3)", "9"] in lines and ["Trainable", "params:", "23"] in lines


def imported(net, folder, names="data"):
    net.export(folder / "n", 3)
    return gluon.SymbolBlock.imports(folder / "n-symbol.json", names, folder / "n-0003.params")


@pytest.mark.each_device
def test_an_imported_model_is_a_layer_that_trains(tmp_path, ctx):
    net = ready(Net())
    block = imported(net, tmp_path)
    block.reset_ctx(ctx)
    outer = block_of(lambda self, F, x: self.inner(x) * 2)
    outer.inner = block
    for own in (net, outer):
        with autograd.record():
            y = settled(own, x())
        y.backward()
    got = block.params[net.last.bias.name].grad()
    assert has_graph(outer) and got.asnumpy().tolist() == [4] * 3
    assert block.params[net.norm.running_var.name].grad_req == "null"
    again = imported(outer, tmp_path)
    again.reset_ctx(ctx)
    assert_alike(outer, again)


def test_export_writes_the_code_as_it_is_for_inference(tmp_path):
    net = block_of(lambda self, F, a, b: a + b * (0 if autograd.is_training() else self.k), k=1)
    with autograd.record():
        settled(net, x(), nd.ones((1, 4)))
    net.k = 2
    block = imported(net, tmp_path, ["data0", "data1"])
    assert block(x(), nd.ones((1, 4)))[0, 0].asscalar() == 2
    assert "broadcast_add" in (tmp_path / "n-symbol.json").read_text()


def always_dropping(self, F, x):
    with autograd.train_mode():
        return F.Dropout(x)


@pytest.mark.parametrize(
    ("hybrid_forward", "reason"),
    [
        (lambda self, F, x: x * x.shape[0], "does not run on symbols"),
        (lambda self, F, x: x[0], "chooses an output"),
        (always_dropping, "another training mode"),
    ],
)
def test_export_refuses_what_a_file_would_get_wrong(hybrid_forward, reason, tmp_path):
    net = block_of(hybrid_forward)
    with refused(RuntimeError, "call it once"):
        net.export(tmp_path / "n")
    net(x())
    with refused(ValueError, reason):
        net.export(tmp_path / "n")
    assert not list(tmp_path.iterdir())


def test_a_symbol_block_initializes_as_its_symbols_say():
    data = mx.sym.var("data")
    block = gluon.SymbolBlock(mx.sym.BatchNorm(mx.sym.FullyConnected(data, num_hidden=2)), data)
    block.initialize(mx.init.One())
    np.testing.assert_allclose(block(x()).asnumpy(), [[6, 6], [22, 22]], rtol=1e-3)
    block.cast("float16")
    assert block(x().astype("float16")).dtype == np.float16
    with refused(AssertionError, "takes 1 inputs"):
        block(x(), x())
    assert_alike(
        *[
            lambda x, own=own: own(x.astype("float16"))
            for own in (block, pickle.loads(pickle.dumps(block)))
        ]
    )


def test_shapes_are_inferred_under_numpys_shapes():
    with mx.np_shape(True):
        net = Net()
        assert net.first.weight.shape == (2, -1)
        assert ready(net).first.weight.shape == (2, 4)
