"""Buckets, chains, FeedForward, the executors' manager and monitors."""

import functools

import numpy as np

import widend as mx
from support import module_programs as programs
from support.helpers import refused, same
from support.module_programs import batches, classifier, initializer, listed, sentences, values
from widend import nd, sym


def test_buckets_train_as_one_module_that_is_reshaped(tmp_path):
    generate, shapes = functools.partial(programs.bucket, mx), sentences(mx, 5)
    buckets, single = mx.mod.BucketingModule(generate, 5), mx.mod.Module(generate(5)[0])
    for module in (buckets, single):
        module.bind(shapes.provide_data, shapes.provide_label)
        module.init_params(initializer(mx))
        module.init_optimizer(optimizer="adam")
        for steps in (3, 5, 2):
            module.forward_backward(sentences(mx, steps))
            module.update()
    buckets.save_checkpoint(tmp_path / "net", 1)
    same(nd.load(tmp_path / "net.buckets")[0], [5, 3, 2])
    loaded = mx.mod.BucketingModule.load(tmp_path / "net", 1, generate, 5)
    loaded.bind(shapes.provide_data, for_training=False)
    for module in (loaded, single):
        module.forward(sentences(mx, 4))
    same(loaded.get_outputs()[0], single.get_outputs()[0].asnumpy())


def test_a_chain_trains_as_one_module():
    whole = programs.train(mx, mx.mod.Module(classifier(mx)), batches(mx))
    for got, want in zip(programs.sequential(mx), whole, strict=True):
        same(got, want, rtol=1e-5)


def test_a_chain_drops_padding_and_checks_all_parameters_first():
    first = mx.mod.Module(sym.FullyConnected(sym.var("data"), num_hidden=5, name="z"), ["data"], [])
    chain = mx.mod.SequentialModule().add(first)
    chain.add(mx.mod.Module(classifier(mx)), take_labels=True, auto_wiring=True)
    programs.train(mx, chain, batches(mx, 21))
    right = chain.predict(batches(mx, 21)).asnumpy().argmax(1) == np.arange(21) % 3
    assert chain.score(batches(mx, 21), "acc") == [("accuracy", right.mean())]
    before = first.get_params()[0]["z_bias"].asnumpy()
    with refused(ValueError, "has shape"):
        chain.set_params({"z_bias": nd.ones(5), "b_bias": nd.ones(9)}, {}, allow_missing=True)
    same(first.get_params()[0]["z_bias"], before)


def test_feed_forward_on_arrays(tmp_path):
    x = values(50, 5)
    y = (x[:, 0] > 0).astype("float32")
    options = {"initializer": initializer(mx), "learning_rate": 1, "numpy_batch_size": 16}
    model = mx.model.FeedForward.create(classifier(mx), x, y, None, 9, eval_data=(x, y), **options)
    model.save(tmp_path / "net")
    loaded = mx.model.FeedForward.load(tmp_path / "net", 9)
    source = mx.io.NDArrayIter(x, y, 16)
    outputs, data, labels = loaded.predict(source, return_data=True)
    same(outputs, model.predict(x), rtol=1e-6)
    same(data, x)
    assert loaded.score(source) == (outputs.argmax(1) == labels).mean() > 0.8


def test_the_manager_gives_the_whole_gradient():
    net, module = classifier(mx), mx.mod.Module(classifier(mx))
    module.bind(batches(mx).provide_data, batches(mx).provide_label)
    module.init_params(initializer(mx))
    module.forward_backward(batches(mx).next())
    manager = mx.executor_manager.DataParallelExecutorManager(
        net, [mx.cpu(0), mx.cpu(1)], batches(mx), net.list_arguments(), module._param_names, []
    )
    manager.set_params(*module.get_params())
    manager.load_data_batch(batches(mx).next())
    manager.forward(is_train=True)
    manager.backward()
    for [got], [want] in zip(manager.grad_arrays, module._exec_group.grad_arrays, strict=True):
        same(got, want.asnumpy(), rtol=1e-5)
    manager.copy_to(copies := {}, {})
    same(listed(copies, {})[1], values(4, 5))


def test_slices():
    split = mx.executor_manager._split_input_slice
    assert split(10, [1, 1, 1]) == [slice(0, 3), slice(3, 6), slice(6, 10)]
    with refused(ValueError, "too small"):
        split(1, [1, 1])


def test_a_monitor_follows_a_module_through_other_shapes():
    module = mx.mod.Module(sym.square(sym.var("data"), name="sq"), label_names=None)
    module.bind([("data", (2,))])
    module.init_params()
    module.install_monitor(monitor := mx.mon.Monitor(2, sort=True))
    seen = []
    for size in (2, 3, 4):
        monitor.tic()
        module.predict(nd.full(size, size))
        seen += [(step, name, round(float(text))) for step, name, text in monitor.toc()]
    assert seen == [(1, "data", 2), (1, "sq_output", 4), (3, "data", 4), (3, "sq_output", 16)]
