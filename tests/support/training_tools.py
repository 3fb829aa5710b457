"""Programs on initializers, iterators, metrics, stores and optimizers, for either library."""

import functools
import json
import sys
import tempfile

import numpy as np


def initializers(mx):
    init, results = mx.init, []
    fused = [
        init.FusedRNN(init.Constant(3), 2, 2, mode, bidirectional, 5)
        for mode, bidirectional in (("lstm", True), ("gru", False))
    ]
    cases = [(init.Bilinear(), (2, 1, 4, 4)), (init.Bilinear(), (1, 1, 3, 5)), (init.LSTMBias(), 8)]
    for own, shape in [*cases, (fused[0], 240), (fused[1], 78)]:
        own(init.InitDesc("weight"), array := mx.nd.ones(shape))
        results.append(array)
    names = ["Zero", "One", "Uniform", "Normal", "Orthogonal", "Xavier", "MSRAPrelu", "LSTMBias"]
    return results + [own.dumps() for own in fused + [getattr(init, name)() for name in names]]


def epochs(batches, count=1):
    results = [str(batches.provide_data), str(batches.provide_label)]
    for _ in range(count):
        for batch in batches:
            results += [*batch.data, *batch.label, batch.pad]
        batches.reset()
    return results


def iterators(mx):
    data, results = {"b": np.arange(10).reshape(5, 2), "a": np.arange(5.0)}, []
    for handle in ("pad", "discard"):
        results += epochs(mx.io.NDArrayIter(data, [np.arange(5)] * 2, 3, False, handle), 2)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (("csv", "1,2\n3,4\n5,6\n"), ("svm", "1 0:2\n0 1:3\n1 0:4 1:5\n")):
            with open(f"{folder}/{name}", "w") as file:
                file.write(text)
        options = {"data_shape": (2,), "batch_size": 2}
        results += epochs(mx.io.CSVIter(data_csv=f"{folder}/csv", **options))
        return results + epochs(mx.io.LibSVMIter(data_libsvm=f"{folder}/svm", **options))


def metrics(mx):
    random, results = np.random.RandomState(0), []
    for classes, names in [
        (2, ["f1", "mcc", "pcc"]),
        (5, ["acc", "pcc", "ce", "nll_loss", "loss", '["perplexity", {"ignore_label": 1}]']),
        (5, ['["top_k_acc", {"top_k": 2}]']),
        (1, ["mae", "mse", "rmse", "pearsonr", lambda a, b: (a * b).mean()]),
    ]:
        label = random.randint(max(classes, 2), size=50)
        pred = random.dirichlet([1] * classes, 50) if classes > 1 else random.rand(50)
        metric = mx.metric.create(names)
        metric.update([mx.nd.array(label)], [mx.nd.array(pred)])
        results += [str(metric.get()[0]), np.array(metric.get()[1], "float64")]
    return results


def store(mx):
    own, out = mx.kv.create(), mx.nd.zeros((4, 2), stype="row_sparse")
    rows = mx.nd.array([[1, 2], [5, 6], [3, 4], [7, 8]]).tostype("row_sparse")
    own.init("w", rows)
    own.set_optimizer(mx.optimizer.SGD(learning_rate=0.25))
    own.push("w", [rows, rows])
    own.row_sparse_pull("w", out, row_ids=mx.nd.array([2, 1, 2]))
    return [out, out.indices]


def optimizer(name, options, mx):
    random = np.random.RandomState(0)
    common = {"learning_rate": 0.1, "wd": 0.1, "rescale_grad": 0.5, "clip_gradient": 0.6}
    if name == "test":
        del common["clip_gradient"]
    own = mx.optimizer.create(name, param_idx2name={0: "a_weight"}, **common, **options)
    update, weight = mx.optimizer.get_updater(own), mx.nd.array(random.randn(3, 2))
    for _ in range(8):
        update(0, mx.nd.array(random.randn(3, 2)), weight)
    return [weight]


PROGRAMS = {program.__name__: program for program in (initializers, iterators, metrics, store)}
for name, options in [
    *((name, {}) for name in ("test", "ccsgd", "dcasgd", "nadam", "lars")),
    ("lars", {"momentum": 0.5, "eta": 0.5}),
    *(
        (
            "lbsgd",
            {"momentum": 0.5, "batch_scale": 2, "updates_per_epoch": 1, "warmup_strategy": how},
        )
        for how in ("linear", "power2", "sqrt", "lars")
    ),
]:
    PROGRAMS[f"{name} {json.dumps(options)}"] = functools.partial(optimizer, name, options)


def results(mx, name):
    return [r.asnumpy() if hasattr(r, "asnumpy") else np.asarray(r) for r in PROGRAMS[name](mx)]


if __name__ == "__main__":
    import mxnet

    saved = {f"{name}#{i}": r for name in PROGRAMS for i, r in enumerate(results(mxnet, name))}
    np.savez(sys.argv[1], **saved)
