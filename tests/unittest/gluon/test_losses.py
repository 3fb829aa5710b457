"""Where the losses are not MXNet's. tests/parity compares the rest."""

import math

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import autograd, gluon, nd
from widend.gluon import SymbolBlock, loss

NAN, INF = math.nan, math.inf
SCORES, STEPS = [[1, 2], [4, 3]], np.arange(24).reshape(2, 4, 3) % 5
# Each loss, its inputs before the labels, two samples' labels, and bad ones for the first sample.
LABELLED = [
    (loss.SoftmaxCELoss, [SCORES], [0, 1], [-1, 2, 0.5, NAN, INF]),
    (loss.SigmoidBCELoss, [[1, 2]], [0.2, 1], [-1, 2, NAN]),
    (lambda: loss.LogisticLoss(label_format="binary"), [[1, 2]], [0, 1], [-1]),
    (loss.LogisticLoss, [[1, 2]], [-0.9, 1], [0, 2, NAN]),
    (loss.HingeLoss, [[1, 2]], [1, -1], [0, 0.5]),
    (loss.SquaredHingeLoss, [[1, 2]], [1, -1], [2, NAN]),
    (loss.CosineEmbeddingLoss, [SCORES, [[1, 0], [0, 1]]], [-1, 1], [0, NAN]),
    (loss.CTCLoss, [STEPS], [[0, -1], [1, 0]], [[2, 0], [-2, -1], [0.5, 0], [0, NAN], [-1, 0]]),
]
WAYS = ["arrays", "hybridized", "symbols"]


def prepared(block, way):
    """A function of lists, which gives the loss and the gradient of its first input."""

    def call(*inputs):
        arrays = [None if x is None else nd.array(x) for x in inputs]
        own = block
        if way == "symbols":
            data = [None if x is None else mx.sym.var(f"x{i}") for i, x in enumerate(arrays)]
            own = SymbolBlock(block(*data), [x for x in data if x is not None])
            arrays = [x for x in arrays if x is not None]
        arrays[0].attach_grad()
        for _ in range(3 if way == "hybridized" else 1):
            with autograd.record():
                out = own(*arrays)
        out.backward()
        return out.asnumpy(), arrays[0].grad.asnumpy()

    block.hybridize(way == "hybridized")
    return call


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make, inputs, labels, bad", LABELLED)
def test_a_bad_label_is_refused_unless_its_weight_is_0(make, inputs, labels, bad, way):
    call, lengths = prepared(make(), way), [None, None] * (make is loss.CTCLoss)
    want, gradient = call(*inputs, labels)
    want[0] = gradient[0] = 0
    for label in bad:
        for weights in [], [*lengths, [1, 0]], [*lengths, [[1], [0]]]:
            with refused(Exception, "out_of_range" if way == "symbols" else r"Loss: label\[0"):
                call(*inputs, [label, labels[1]], *weights)
        for weights in [0, 2], [[0], [2]]:
            got = call(*inputs, [label, labels[1]], *lengths, weights)
            same(got[0], want * 2, 1e-6)
            same(got[1], gradient * 2, 1e-6)


def test_the_message_shows_the_label_that_counts():
    with refused(ValueError, r"label\[1, 0\] is 1099511627777, but must be a class from 0 to 2"):
        label = nd.array([[7, 0], [2**40 + 1, 0]], dtype="int64")
        loss.SoftmaxCELoss(axis=1)(nd.ones((2, 3, 2)), label, nd.array([[0, 1], [1, 1]]))


@pytest.mark.parametrize("way", WAYS)
def test_ctc_reads_no_label_past_its_length_in_either_layout(way):
    want, _ = prepared(loss.CTCLoss(), way)(STEPS, [[0, -1], [1, 0]])
    call = prepared(loss.CTCLoss("TNC", "TN"), way)
    same(call(STEPS.swapaxes(0, 1), [[0, 1], [NAN, 0]], None, [1, 2])[0], want)
    same(call(STEPS.swapaxes(0, 1), [[9, 1], [9, 0]], None, None, [0, 1])[0], [0, want[1]])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "block, inputs, want, gradient",
    [
        (loss.L2Loss(), [[[1], [2]], [0, 0], [2, 4]], [1, 8], [[2], [8]]),
        (loss.KLDivLoss(), [[[-1], [-2]], [[1], [1]], [2, 4]], [2, 8], [[-2], [-4]]),
        (loss.SigmoidBCELoss(), [[0, 0], [0, 1]], [math.log(2)] * 2, [0.5, -0.5]),
        (loss.LogisticLoss(), [[0, 1e30], [1, -1]], [math.log(2), 1e30], [-0.5, 1]),
        (loss.SoftmaxCELoss(sparse_label=False), [[[0, -INF]], [[1, 0]]], [0], [[0, 0]]),
        (loss.SoftmaxCELoss(), [[[-INF, 0]], [-1], [0]], [0], [[0, 0]]),
        (loss.KLDivLoss(False), [[[0, -INF]], [[1, 0]]], [0], [[0, 0]]),
        (loss.CTCLoss(), [[[[0, 0]]], [[0, 0]], None, None, [0]], [0], [[[0, 0]]]),
        (loss.PoissonNLLLoss(compute_full=True), [[0, 0], [0, 2]], [1.325903], [0.5, -0.5]),
        (loss.CosineEmbeddingLoss(), [[[0, 0]], [[0, 2]], [1]], [[1]], [[0, -1]]),
    ],
)
def test_values_and_gradients_that_mxnet_gets_wrong(block, inputs, want, gradient, way):
    got = prepared(block, way)(*inputs)
    same(got[0], want, 1e-6)
    same(got[1], gradient, 1e-6)


@pytest.mark.parametrize(
    "block, inputs",
    [
        (loss.SigmoidBCELoss(from_sigmoid=True), [[0, 1], [0, 1]]),
        (loss.KLDivLoss(), [[[0, -9]], [[1, 0]]]),
        (loss.CosineEmbeddingLoss(), [[[300, 0]], [[400, 0]], [1]]),
    ],
)
def test_a_perfect_prediction_costs_nothing_in_float16(block, inputs):
    out = block(*(nd.array(x, dtype="float16") for x in inputs))
    same(out, np.zeros(out.shape, "float16"))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16"])
@pytest.mark.parametrize(
    "make", [loss.SoftmaxCELoss, loss.SigmoidBCELoss, loss.LogisticLoss, loss.HingeLoss]
)
def test_labels_may_have_any_dtype(make, dtype):
    pred = nd.array(SCORES if make is loss.SoftmaxCELoss else [1, 2])
    same(make()(pred, nd.ones(2, dtype=dtype)), make()(pred, nd.ones(2)).asnumpy())


def test_sdml_has_a_weight_and_needs_two_samples():
    x = nd.array(SCORES)
    same(loss.SDMLLoss(weight=3)(x, x), loss.SDMLLoss()(x, x).asnumpy() * 3, 1e-6)
    with refused(ValueError, "2 samples or more"):
        loss.SDMLLoss()(x[:1], x[:1])


def test_weights_that_would_enlarge_the_losses_are_refused():
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    for shape, count in [((2, 3, 4), 2), ((2, 4), 3)]:
        with refused(ValueError, "does not fit losses"):
            loss(nd.ones(shape), nd.zeros(shape[:-1]), nd.ones(count))
    with refused(TypeError, "`sample_weight` must be an NDArray"):
        loss(nd.ones((2, 4)), nd.zeros(2), 0.5)
