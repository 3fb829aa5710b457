"""Losses and output layers."""

import itertools
import math

import numpy as np

from support.op_table.layers import log_softmax
from support.op_table.rows import FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    NARROW,
    WIDE,
    Block,
    Ids,
    Long,
    Repeated,
    Rows,
    towering,
)

LOSS = {"dtypes": FLOATS, "mxnet_dtypes": ("float32",), "twice": False}


def floats(*values):
    return ids(*values, dtype="float32")


def cross_entropy(x, label):
    return -log_softmax(x)[np.arange(len(x)), label.astype("int64")].sum(keepdims=True)


def class_logs(x, multi_output=False, preserve_shape=False):
    """As (samples, classes, positions)."""
    if multi_output:
        return log_softmax(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), 1)
    return log_softmax(
        x.reshape(-1, x.shape[-1] if preserve_shape else math.prod(x.shape[1:]), 1), 1
    )


def softmax_output(x, label, multi_output=False, preserve_shape=False, **_):
    return np.exp(class_logs(x, multi_output, preserve_shape)).reshape(x.shape)


def softmax_loss(
    x,
    label,
    grad_scale=1,
    ignore_label=-1,
    use_ignore=False,
    normalization="null",
    smooth_alpha=0,
    **layout,
):
    logs = class_logs(x, **layout)
    if label.shape == x.shape:
        return -grad_scale * np.sum(label.reshape(logs.shape) * logs)
    samples, classes, positions = logs.shape
    label = label.reshape(samples, 1, positions)
    hits = np.arange(classes)[:, None] == label
    targets = np.where(hits, 1 - smooth_alpha, smooth_alpha / (classes - 1))
    valid = label != ignore_label
    divisor = {"null": positions, "batch": samples * positions, "valid": valid.sum()}[normalization]
    return -grad_scale / divisor * np.sum(targets * logs * (valid if use_ignore else 1))


def regression(kind, predict, cost):
    def loss(x, label, grad_scale=1):
        return grad_scale * cost(x, label.reshape(x.shape)).sum() / math.prod(x.shape[1:])

    return Op(
        f"{kind}RegressionOutput",
        lambda x, label, **_: predict(x),
        [
            Sample((2, 1), floats(0, 1)),
            Sample((0, 1), floats(), mxnet=False),
            Sample((2, 3), floats([0, 1, 0.25], [1, 1, 0]), grad_scale=2),
        ],
        [(Sample((2, 3), (2,)), "needs 6 labels")],
        loss=loss,
        large=[Long((WIDE, 1), Repeated(np.linspace(0, 1, 251, dtype="float16")))],
        **LOSS,
    )


def made_loss(x, grad_scale=1, valid_thresh=0, normalization="null"):
    divisor = {"null": 1, "batch": len(x), "valid": np.sum(x > valid_thresh)}[normalization]
    return grad_scale * x.sum() / divisor


def hinge(x, label, margin=1, regularization_coefficient=1, use_linear=False):
    lack = np.maximum(0, margin - np.where(np.arange(x.shape[1]) == label[:, None], x, -x))
    return regularization_coefficient * np.sum(lack if use_linear else lack**2)


def ctc(x, label, *lengths, use_data_lengths=False, use_label_lengths=False, blank_label="first"):
    """Adds up every path, one by one."""
    logs, losses = log_softmax(x), []
    blank, padding = (0, 0) if blank_label == "first" else (x.shape[2] - 1, -1)
    for n, row in enumerate(label.tolist()):
        steps = int(lengths[0][n]) if use_data_lengths else len(x)
        wanted = row[: int(lengths[-1][n]) if use_label_lengths else [*row, padding].index(padding)]
        total = sum(
            np.exp(logs[range(steps), n, path].sum())
            for path in itertools.product(range(x.shape[2]), repeat=steps)
            if [c for c, _ in itertools.groupby(path) if c != blank] == wanted
        )
        losses.append(-np.log(total) if total else np.inf)
    return np.array(losses, "float64")


LABELS = floats([0, 2, 1, 1], [2, 2, 0, 1])

OPS = [
    Op(
        "softmax_cross_entropy",
        cross_entropy,
        [Sample((3, 4), floats(0, 3, 3)), Sample((0, 4), floats(), mxnet=False)],
        [(Sample((2, 4), ids(0, 4)), IndexError, r"label\[1\] is 4, but must be from 0 to 3")],
        large=[Long((1, NARROW), Ids((1,)), shaped=towering, gib=16)],
        **LOSS,
    ),
    Op(
        "SoftmaxOutput",
        softmax_output,
        [
            Sample((3, 4), floats(0, 3, 1)),
            Sample((0, 4), floats(), mxnet=False),
            Sample((2, 2), floats([0.25, 0.75], [1, 0]), grad_scale=2),
            Sample((2, 2, 3), floats(5, 1), mxnet=False),
            Sample((2, 6), floats(5, 1), normalization="batch", smooth_alpha=0.25),
            Sample((3, 4), floats(0, 3, 1), ignore_label=3, use_ignore=True, normalization="valid"),
            Sample((2, 4, 3), LABELS, preserve_shape=True, normalization="batch"),
            *(
                Sample(
                    (2, 3, 4),
                    LABELS,
                    multi_output=True,
                    ignore_label=1,
                    use_ignore=True,
                    normalization=kind,
                )
                for kind in ("null", "batch", "valid")
            ),
        ],
        [(Sample((3, 4), ids(0, 1)), "needs 3 labels")],
        loss=softmax_loss,
        large=[
            Rows((2, 251), ids(250, 7, dtype="uint8")),
            Long((1, NARROW), Ids((1,)), shaped=towering),
        ],
        **LOSS,
    ),
    regression("Linear", np.copy, lambda x, label: (x - label) ** 2 / 2),
    regression(
        "Logistic", lambda x: 1 / (1 + np.exp(-x)), lambda x, label: np.logaddexp(0, x) - x * label
    ),
    regression("MAE", np.copy, lambda x, label: abs(x - label)),
    Op(
        "MakeLoss",
        lambda x, **_: x,
        [
            Sample((3, 4)),
            Sample((0, 4), mxnet=False),
            Sample((3, 4), normalization="batch"),
            Sample((3, 4), grad_scale=2, valid_thresh=1, normalization="valid"),
        ],
        [(Sample((2,), normalization="mean"), "'batch'")],
        loss=made_loss,
        large=[Long((WIDE,))],
        **LOSS,
    ),
    Op(
        "SVMOutput",
        lambda x, label, **_: x,
        [
            Sample((3, 4), floats(0, 3, 1)),
            Sample((0, 4), floats(), mxnet=False),
            Sample(
                (3, 4), floats(0, 3, 1), margin=2, regularization_coefficient=0.5, use_linear=True
            ),
        ],
        [(Sample((3, 4), ids(0, 1)), "needs 3 labels")],
        loss=hinge,
        large=[Rows((2, 251), ids(250, 7, dtype="uint8")), Long((1, NARROW), Ids((1,)))],
        **LOSS,
    ),
    Op(
        "CTCLoss",
        ctc,
        [
            Sample((4, 3, 3), floats([1, 2, 0], [2, 2, 1], [0, 0, 0])),
            Sample((4, 0, 3), np.zeros((0, 2)), mxnet=False),
            Sample(
                (4, 2, 3),
                floats([0, 1], [1, -1]),
                floats(4, 2),
                use_data_lengths=True,
                blank_label="last",
            ),
            Sample((4, 2, 3), floats([1, 1], [2, 1]), floats(2, 1), use_label_lengths=True),
            Sample(
                (4, 2, 3),
                floats([1, 1], [2, 1]),
                floats(3, 1),
                floats(2, 1),
                use_data_lengths=True,
                use_label_lengths=True,
            ),
        ],
        [
            (Sample((4, 1, 3), ids([1, 3])), IndexError, r"label\[0, 1\] is 3, but there are 3"),
            (Sample((4, 1, 3), ids([1]), ids(5), use_data_lengths=True), IndexError, "from 0 to 4"),
            (Sample((4, 1, 3), ids([1]), ids(1)), TypeError, "use_ flag"),
        ],
        large=[
            Rows((1, Block(2), 251), Repeated(ids([250], [7], dtype="uint8")), gib=11),
            Long((1, 1, NARROW), Ids((1, 1)), shaped=towering, backward=False),
        ],
        **LOSS,
    ),
]
