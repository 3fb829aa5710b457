"""Padding, large ids and absent labels."""

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from support.module_programs import batches, bucket, classifier, initializer, sentences, values
from widend import nd, sym
from widend.io import DataBatch, DataDesc


class Batches(list):
    def reset(self):
        pass


def bound(net, shape, layout="NCHW", dtype="float32", **options):
    module = mx.mod.Module(net, **options)
    module.bind([DataDesc("data", shape, dtype, layout)], for_training=False)
    module.init_params(initializer(mx))
    return module


# Each takes 4 samples of 4 steps, so that no shape tells which axis is which.
OUTPUTS = {
    "as it is": (lambda x: x + 0, lambda x: x),
    "transposed": (sym.transpose, np.transpose),
    "flat": (lambda x: sym.reshape(x, -1), np.ravel),
    "flat with a fixed size": (lambda x: sym.reshape(x, 16), np.ravel),
    "transposed and flat": (lambda x: sym.reshape(sym.transpose(x), 16), lambda x: x.T.ravel()),
    "joined": (lambda x: sym.concat(x, -x, dim=0), lambda x: np.concatenate([x, -x])),
    "last step": (lambda x: sym.SequenceLast(x), lambda x: x[-1]),
    "product": (lambda x: sym.linalg.gemm2(x, x, transpose_a=True), lambda x: x.T @ x),
    "first axis summed": (lambda x: sym.sum(x, axis=0), lambda x: x.sum(0)),
    "second axis summed": (lambda x: sym.sum(x, axis=1), lambda x: x.sum(1)),
    "mean": (sym.mean, lambda x: x.mean().reshape(1)),
    "sorted": (lambda x: sym.sort(x, axis=0), lambda x: np.sort(x, 0)),
}


@pytest.mark.parametrize("layout", ["NT", "TN"])
@pytest.mark.parametrize("name", OUTPUTS)
def test_predictions_have_no_padding(name, layout, ctx):
    (build, reference), x = OUTPUTS[name], values(4, 4)
    module = bound(build(sym.var("data")), (4, 4), layout, context=[ctx, ctx])
    real = x[:3] if layout == "NT" else x[:, :3]
    same(module.predict(Batches([DataBatch([nd.array(x)], pad=1)])), reference(real), rtol=1e-6)


def test_padding_that_cannot_be_found_is_refused():
    module = bound(sym.mean(sym.reshape(sym.var("data"), (4, 4))), (4, 4))
    with refused(ValueError, "cannot drop 1 samples"):
        module.predict(Batches([DataBatch([nd.ones((4, 4))], pad=1)]))


def test_time_major_batches_are_scored_and_joined():
    net = sym.SoftmaxOutput(sym.one_hot(sym.var("data"), 2), preserve_shape=True, name="softmax")
    module = mx.mod.Module(net)
    module.bind(*([DataDesc(name, (2, 2), layout="TN")] for name in ("data", "softmax_label")))
    module.init_params()
    source = Batches([DataBatch([nd.array([[1, 0], [1, 0]])], [nd.ones((2, 2))], 1)] * 3)
    assert module.score(source, mx.metric.Accuracy(axis=2)) == [("accuracy", 1)]
    assert module.predict(source).shape == (2, 3, 2)


@pytest.mark.parametrize("reduce", [lambda x: x, sym.mean])
def test_the_training_metric_has_no_padding(reduce):
    metric, source = mx.metric.Loss(), mx.io.NDArrayIter(np.array([1, 1, 1, 1, 6]), batch_size=4)
    module = mx.mod.Module(sym.MakeLoss(reduce(sym.var("data"))), label_names=None)
    module.fit(source, eval_metric=metric, num_epoch=1)
    assert metric.get()[1] == (3.5 if reduce is sym.mean else 2)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_later_batch_may_be_the_first_with_large_ids(dtype, ctx):
    module = bound(sym.var("data") + 0, (2,), dtype=dtype, context=[ctx, ctx])
    for ids in ([1, 2], [3, 2**24 + 1], [2**32 + 1, 2**53 + 1], [4, 5]):
        assert module.predict(nd.array(ids, dtype="int64")).asnumpy().tolist() == ids
    assert module.get_outputs()[0].dtype == np.dtype(dtype)


def test_ids_may_share_an_array_with_fractions():
    module = bound(sym.var("data") + 0, (2,))
    same(module.predict(np.array([2**24 + 1, 0.5])), np.array([2**24 + 1, 0.5]))
    same(module.predict(np.array([7, 0.1])), np.array([7, 0.1], "float32"))


@pytest.mark.parametrize("label_names", [None, ["softmax_label"]])
def test_scores_need_no_bound_labels(label_names):
    module = bound(classifier(mx), (8, 5), label_names=label_names)
    right = module.predict(batches(mx, 21)).asnumpy().argmax(1) == np.arange(21) % 3
    assert module.score(batches(mx, 21), "acc") == [("accuracy", right.mean())]
    assert "softmax_label" not in module.get_params()[0]


def test_a_reshaped_label_may_be_absent():
    module = bound(bucket(mx, 3)[0], (4, 3))
    assert module.predict(sentences(mx, 3).data[0]).shape == (12, 7)


def test_labels_that_matter_are_never_made_up():
    module = bound(sym.var("data") - sym.var("softmax_label"), (2,))
    with refused(ValueError, "depend on the label"):
        module.predict(nd.ones(2))
    module = mx.mod.Module(classifier(mx))
    module.fit(batches(mx), num_epoch=1)
    with refused(ValueError, "need the labels"):
        module.forward_backward(DataBatch([nd.ones((8, 5))]))


def test_inputs_go_by_the_names_that_the_iterator_gives():
    module = mx.mod.Module(sym.var("a") - sym.var("b"), ["b", "a"], None)
    module.bind([("b", (2,)), ("a", (2,))])
    module.init_params()
    same(module.predict(mx.io.NDArrayIter({"a": np.ones(2), "b": np.zeros(2)}, None, 2)), [1, 1])


def test_a_batch_may_come_in_slices():
    module, whole = bound(classifier(mx), (8, 5)), batches(mx, 8).next()
    parts = [DataBatch([whole.data[0][i : i + 4]], [whole.label[0][i : i + 4]]) for i in (0, 4)]
    assert module.score(Batches([parts]), "ce") == module.score(Batches([whole]), "ce")


def test_sparse_batches():
    x, weight = values(5, 6).clip(0), sym.var("weight", stype="row_sparse", shape=(6, 2))
    net = sym.dot(sym.var("data", stype="csr"), weight)
    module = mx.mod.Module(net, label_names=None, context=[mx.cpu(0), mx.cpu(1)])
    source = mx.io.NDArrayIter(nd.array(x).tostype("csr"), batch_size=4)
    module.bind(source.provide_data)
    module.set_params({"weight": nd.array(values(6, 2))}, None)
    same(module.predict(source), x @ values(6, 2), rtol=1e-6)
