"""Training programs that run on widend and on MXNet. As a script, it saves MXNet's results."""

import functools
import os
import sys

import numpy as np


def values(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("float32")


def batches(mx, count=24, size=8):
    return mx.io.NDArrayIter(values(count, 5), np.arange(count) % 3, size)


def classifier(mx, norm=False, **loss):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="a")
    net = mx.sym.BatchNorm(net, fix_gamma=False, name="norm") if norm else net
    net = mx.sym.FullyConnected(mx.sym.tanh(net), num_hidden=3, name="b")
    return mx.sym.SoftmaxOutput(net, name="softmax", **loss)


def initializer(mx):
    """It gives the same weights in both libraries."""

    class Fixed(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = values(*array.shape)

    return Fixed()


def listed(args, aux):
    return [own[name].asnumpy() for own in (args, aux) for name in sorted(own)]


def train(mx, module, source, **options):
    settings = {"learning_rate": 0.3, "momentum": 0.9, "wd": 0.01}
    defaults = {"initializer": initializer(mx), "optimizer_params": settings, "num_epoch": 2}
    module.fit(source, **{**defaults, **options})
    return listed(*module.get_params())


def fit(mx, contexts=1, norm=False, kvstore="local", **options):
    module = mx.mod.Module(classifier(mx, norm), context=[*map(mx.cpu, range(contexts))], **options)
    params = train(mx, module, batches(mx), kvstore=kvstore)
    scores = [value for _, value in module.score(batches(mx), ["acc", "ce"])]
    return [*params, module.predict(batches(mx, 21)).asnumpy(), np.array(scores)]


def bucket(mx, steps):
    net = mx.sym.Embedding(mx.sym.var("data"), input_dim=7, output_dim=3, name="words")
    net = mx.sym.FullyConnected(mx.sym.reshape(net, (-1, 3)), num_hidden=7, name="next")
    label = mx.sym.reshape(mx.sym.var("softmax_label"), (-1,))
    return mx.sym.SoftmaxOutput(net, label, name="softmax"), ["data"], ["softmax_label"]


def sentences(mx, steps):
    words = mx.nd.array(np.arange(4 * steps).reshape(4, steps) % 7)
    data, label = ([(name, (4, steps))] for name in ("data", "softmax_label"))
    return mx.io.DataBatch([words], [(words + 1) % 7], 0, None, steps, data, label)


def bucketing(mx):
    module = mx.mod.BucketingModule(functools.partial(bucket, mx), 5)
    module.bind([("data", (4, 5))], [("softmax_label", (4, 5))])
    module.init_params(initializer(mx))
    module.init_optimizer(optimizer="adam")
    for steps in (3, 5, 2, 3):
        module.forward_backward(sentences(mx, steps))
        module.update()
    return [*listed(*module.get_params()), module.get_outputs()[0].asnumpy()]


def sequential(mx):
    def gradient(scores, labels):
        return mx.nd.softmax(scores) - mx.nd.one_hot(labels, 3)

    chain, data = mx.mod.SequentialModule(), mx.sym.var("data")
    first = mx.sym.tanh(mx.sym.FullyConnected(data, num_hidden=4, name="a"))
    second = mx.sym.FullyConnected(data, num_hidden=3, name="b")
    chain.add(mx.mod.Module(first, label_names=None))
    chain.add(mx.mod.Module(second, label_names=None), auto_wiring=True)
    chain.add(mx.mod.PythonLossModule(grad_func=gradient), take_labels=True, auto_wiring=True)
    return train(mx, chain, batches(mx))


def input_gradients(mx):
    net = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="a")
    module = mx.mod.Module(net, label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    module.bind([("data", (6, 5))], inputs_need_grad=True)
    module.init_params(initializer(mx))
    module.forward(mx.io.DataBatch([mx.nd.array(values(6, 5))]))
    module.backward([mx.nd.array(values(6, 2))])
    return [module.get_input_grads()[0].asnumpy()]


def feed_forward(mx):
    model = mx.model.FeedForward.create(
        classifier(mx), batches(mx), num_epoch=3, epoch_size=2, initializer=initializer(mx), wd=0.1
    )
    scores = np.array(model.score(batches(mx)))
    return [*listed(model.arg_params, model.aux_params), model.predict(values(9, 5)), scores]


PROGRAMS = {
    "fit": fit,
    "fixed": functools.partial(fit, fixed_param_names=["a_weight", "a_bias"]),
    "norm": functools.partial(fit, norm=True),
    "loads": functools.partial(fit, contexts=2, work_load_list=[1, 3]),
    "split norm": functools.partial(fit, contexts=2, norm=True, kvstore="device"),
    "bucketing": bucketing,
    "sequential": sequential,
    "input gradients": input_gradients,
    "feed forward": feed_forward,
}


def save(mx, prefix):
    module = mx.mod.Module(classifier(mx, norm=True))
    train(mx, module, batches(mx))
    module.save_checkpoint(prefix, 2)
    return module.predict(batches(mx)).asnumpy()


def load(mx, prefix):
    module = mx.mod.Module.load(prefix, 2)
    module.bind([("data", (8, 5))], for_training=False)
    return module.predict(mx.io.NDArrayIter(values(24, 5), batch_size=8)).asnumpy()


if __name__ == "__main__":
    import mxnet

    folder = os.path.dirname(sys.argv[1])
    saved = {f"{k}#{i}": x for k, run in PROGRAMS.items() for i, x in enumerate(run(mxnet))}
    saved.update(saved=save(mxnet, f"{folder}/mxnet"), loaded=load(mxnet, f"{folder}/widend"))
    np.savez(sys.argv[1], **saved)
