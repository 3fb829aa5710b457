"""Binding, parameters, optimizers and checkpoints."""

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, run_python, same
from support.module_programs import batches, classifier, initializer, listed, train, values
from widend import nd, sym
from widend.io import DataBatch

CPUS = [mx.cpu(i) for i in range(3)]


def ready(net=None, bind=None, **options):
    module = mx.mod.Module(classifier(mx) if net is None else net, **options)
    module.bind([("data", (8, 5))], [("softmax_label", (8,))], **bind or {})
    module.init_params(initializer(mx))
    return module


def all_same(got, want, rtol=1e-5):
    for a, b in zip(got, want, strict=True):
        same(a, b, rtol=rtol)


def test_a_step_follows_the_mean_gradient(ctx):
    net = sym.FullyConnected(sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    module = ready(sym.LinearRegressionOutput(net, name="softmax"), context=ctx)
    x, y, w = values(8, 5), values(8), values(1, 5)
    module.init_optimizer(optimizer_params={"learning_rate": 0.5})
    module.forward_backward(DataBatch([nd.array(x)], [nd.array(y)]))
    module.update()
    same(module.get_params()[0]["fc_weight"], w - 0.5 * (x @ w[0] - y) @ x / 8, rtol=1e-5)


def scores():
    return sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc")


def softmax(x):
    return sym.SoftmaxOutput(x, name="softmax")


NETS = {
    "plain": (3, lambda: classifier(mx)),
    "transposed": (3, lambda: softmax(sym.transpose(sym.softmax(sym.transpose(scores()), axis=0)))),
    "batch": (1, lambda: classifier(mx, normalization="batch")),
    "valid": (1, lambda: classifier(mx, normalization="valid", use_ignore=True, ignore_label=0)),
    "mean": (1, lambda: sym.MakeLoss(sym.mean(sym.square(scores())))),
    "across": (1, lambda: softmax(sym.softmax(scores(), axis=0))),
    "flipped": (1, lambda: softmax(sym.flip(scores(), axis=0))),
    "fixed size": (1, lambda: softmax(sym.reshape(scores(), (8, -1)))),
    "penalty": (1, lambda: sym.Group([softmax(scores()), sym.MakeLoss(sym.var("fc_bias") + 1)])),
}


@pytest.mark.parametrize("name", NETS)
def test_results_do_not_depend_on_the_contexts(name):
    parts, net = NETS[name]
    one = mx.mod.Module(net())
    three = mx.mod.Module(one.symbol, context=CPUS)
    all_same(*(train(mx, own, batches(mx), eval_metric="loss") for own in (one, three)))
    assert len(three._exec_group.execs) == parts
    all_same(three.get_outputs(), [x.asnumpy() for x in one.get_outputs()])
    assert three.output_shapes == one.output_shapes


@pytest.mark.parametrize("kvstore", [None, "local", "device"])
def test_replicas_in_another_memory_follow_the_parameters(kvstore, ctx):
    module = mx.mod.Module(classifier(mx), context=[ctx, mx.cpu_pinned()], work_load_list=[3, 1])
    want = train(mx, mx.mod.Module(classifier(mx)), batches(mx))
    all_same(train(mx, module, batches(mx), kvstore=kvstore), want)
    assert [x.shape for _, x in module._exec_group.data_arrays[0]] == [(6, 5), (2, 5)]


def test_a_graph_may_have_the_size_of_a_slice_built_in():
    net = softmax(sym.reshape(scores(), (4, 3)))
    want = train(mx, mx.mod.Module(softmax(scores())), batches(mx))
    all_same(train(mx, mx.mod.Module(net, context=CPUS[:2]), batches(mx)), want)


@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_batches_of_other_sizes(grad_req):
    modules = [ready(context=own, bind={"grad_req": grad_req}) for own in (CPUS[0], CPUS)]
    for module in modules:
        module.init_optimizer()
        for size in (8, 1, 11, 2):
            module.forward_backward(batches(mx, size, size).next())
            module.update()
        assert module.data_shapes == [("data", (2, 5))]
    all_same(*(listed(*module.get_params()) for module in modules))
    with refused(Exception, "shape"):
        module.forward(DataBatch([nd.ones((8, 6))]))
    assert module.data_shapes == [("data", (2, 5))]


def test_a_bias_learns_beside_a_fixed_weight():
    module = mx.mod.Module(classifier(mx), fixed_param_names=["a_weight"])
    bias, weight, *_ = train(mx, module, batches(mx))
    same(weight, values(4, 5))
    assert bias.all()


def test_groups_are_placed():
    with mx.AttrScope(ctx_group="first"):
        net = scores()
    module = mx.mod.Module(softmax(net), group2ctxs={"first": mx.cpu(2)})
    want = train(mx, mx.mod.Module(softmax(net)), batches(mx))
    all_same(train(mx, module, batches(mx)), want)
    assert module._arg_params["fc_weight"].context == mx.cpu(2)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"b_weight": np.ones((3, 5))}, r"has shape \(3, 5\)"),
        ({"c_weight": np.ones(1)}, "has 'c_weight'"),
        ({"b_weight": None}, "lacks"),
    ],
)
def test_bad_parameters_change_nothing(change, message):
    module = ready()
    before = listed(*module.get_params())
    given = {name: np.ones(x.shape) for name, x in module.get_params()[0].items()} | change
    with refused(ValueError, message):
        module.set_params({name: nd.array(x) for name, x in given.items() if x is not None}, {})
    all_same(listed(*module.get_params()), before, 0)


def test_calls_out_of_order_are_refused():
    with refused(Exception, "call bind first"):
        mx.mod.Module(classifier(mx)).init_params()
    with refused(Exception, "call init_optimizer first"):
        ready().update()
    with refused(Exception, "call forward first"):
        ready().backward()
    with refused(TypeError, "num_epoch"):
        ready().fit(batches(mx))


def test_modules_share_parameters_and_optimizer():
    first, second = ready(), mx.mod.Module(classifier(mx))
    first.init_optimizer()
    second.bind([("data", (2, 5))], [("softmax_label", (2,))], shared_module=first)
    second.forward_backward(batches(mx, 2, 2).next())
    second.update()
    assert first._optimizer.num_update == 1 and first.get_params()[0]["b_bias"].asnumpy().any()


def test_training_resumes_from_a_checkpoint_on_other_contexts(tmp_path):
    module = mx.mod.Module(classifier(mx))
    save = mx.callback.module_checkpoint(module, tmp_path / "net", save_optimizer_states=True)
    options = {"optimizer": "adam", "optimizer_params": {"learning_rate": 0.1}}
    want = train(mx, module, batches(mx), epoch_end_callback=save, **options)
    resumed = mx.mod.Module.load(tmp_path / "net", 1, True, context=CPUS)
    all_same(train(mx, resumed, batches(mx), begin_epoch=1, **options), want)
    with refused(ValueError, "has shape"):
        mx.mod.Module.load(tmp_path / "net", 1).bind([("data", (8, 6))])


def test_a_store_gives_the_trained_rows():
    module, store, rows = ready(), mx.kv.create(), nd.zeros((3, 4), stype="row_sparse")
    train(mx, module, batches(mx), kvstore=store)
    store.row_sparse_pull("b_weight", rows, row_ids=nd.array([1]))
    same(rows.data, module.get_params()[0]["b_weight"].asnumpy()[1:2])


def test_states_last():
    module = ready(sym.var("data") + sym.var("total"), state_names=["total"], context=CPUS)
    module.set_states(value=1)
    for _ in range(2):
        module.forward(DataBatch([nd.ones((8, 5))]))
        module.set_states(module.get_outputs(merge_multi_context=False))
    same(module.get_states()[0], np.full((8, 5), 3, "float32"))


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.measures_memory
def test_a_huge_table_costs_its_written_rows(stype, tmp_path):
    code = f"""
    def work():
        table = mx.sym.var("weight", stype={stype!r})
        net = mx.sym.Embedding(mx.sym.var("data"), table, 2**32 + 9, 2, sparse_grad=True)
        net = mx.sym.LinearRegressionOutput(net, name="softmax")
        batches = mx.io.NDArrayIter(np.array([2**32 + 1, 2**24 + 1]), np.ones((2, 2)), 2)
        module = mx.mod.Module(net, context=[mx.cpu(0), mx.cpu(1)])
        module.fit(batches, None, "mse", optimizer="adam", initializer=mx.init.Zero(), num_epoch=2)
        module.save_checkpoint({str(tmp_path / "net")!r}, 2, True)
        loaded = mx.mod.Module.load({str(tmp_path / "net")!r}, 2, True)
        loaded.fit(batches, None, "mse", optimizer="adam", num_epoch=1)
        module.set_params(*loaded.get_params())
        print(*module.get_params()[0]["weight"].tostype("row_sparse").indices.asnumpy())
    assert peak_during(work) < 200 * MIB
    """
    assert run_python(code).split() == [str(2**24 + 1), str(2**32 + 1)]
