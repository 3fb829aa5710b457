"""Recurrent layers, and sequences with lengths."""

import math

import numpy as np

from support.op_table.rows import ALL, FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    NARROW,
    Block,
    Ids,
    Long,
    Program,
    Rows,
    edges,
    marked,
    numbered,
)

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}


def sequence_row(name, change, **params):
    """`change` gets one sample's steps and its length."""

    def reference(x, lengths=None, use_sequence_length=False, axis=0, **params):
        samples = np.moveaxis(x, 1 - axis, 0)
        lengths = [x.shape[axis]] * len(samples) if lengths is None else lengths
        each = np.array(
            [change(own, int(n), **params) for own, n in zip(samples, lengths, strict=True)]
        )
        return each if name == "SequenceLast" else np.moveaxis(each, 0, 1 - axis)

    given = {"use_sequence_length": True, **params}
    return Op(
        name,
        reference,
        [
            Sample((4, 2, 3), mxnet=name != "SequenceLast"),
            Sample((4, 2, 0), ids(1, 3), **given, mxnet=False),
            Sample((4, 3, 2), ids(1, 4, 3, dtype="f4"), **given),
            Sample((2, 4), ids(3, 2, dtype="f4"), axis=1, **given, mxnet=name != "SequenceReverse"),
        ],
        [
            (Sample((4, 2), ids(1, -1), **given), IndexError, r"sequence_length\[1\] is -1"),
            (Sample((4, 2), **given), TypeError, "`sequence_length` must be given"),
            (Sample((4, 2, 2), axis=2), "0 or 1"),
        ],
        dtypes=ALL,
        mxnet_dtypes=("float32",),
        large=[
            Rows((2, 3, 251), ids(2, 1, dtype="int8"), background=None, axis=1, **given),
            Long((NARROW, 1), Ids((1,)), reach=True, **given),
        ],
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(mode, of_input, of_state, h, c, clip):
    if mode == "lstm":
        i, f, g, o = np.split(of_input + of_state, 4)
        c = np.clip(sigmoid(f) * c + sigmoid(i) * np.tanh(g), *clip)
        return sigmoid(o) * np.tanh(c), c
    if mode == "gru":
        r, z, _ = np.split(sigmoid(of_input + of_state), 3)
        return (1 - z) * np.tanh(np.split(of_input, 3)[2] + r * np.split(of_state, 3)[2]) + z * h, c
    return (
        np.tanh(of_input + of_state) if mode == "rnn_tanh" else np.maximum(of_input + of_state, 0)
    ), c


def packing(size, mode, state_size, num_layers, bidirectional=False, projection_size=None, **_):
    """The shapes of each cell's weights."""
    rows, out = GATES[mode] * state_size, projection_size or state_size
    sizes = np.repeat([size] + [out * (1 + bidirectional)] * (num_layers - 1), 1 + bidirectional)
    return [[(rows, own), (rows, out), (projection_size or 0, state_size)] for own in sizes]


def rnn(x, parameters, *rest, mode, state_outputs=False, use_sequence_length=False, **params):
    shapes = packing(x.shape[2], mode, **params)
    ends = np.cumsum([math.prod(shape) for own in shapes for shape in own])
    *weights, biases = np.split(parameters, ends)
    biases, directions = biases.reshape(len(shapes), 2, -1), len(shapes) // params["num_layers"]
    h, c = rest[0].copy(), rest[mode == "lstm"].copy()
    lengths = rest[-1] if use_sequence_length else [len(x)] * x.shape[1]
    clip = params.get("lstm_state_clip_min", -np.inf), params.get("lstm_state_clip_max", np.inf)
    for layer in range(0, len(shapes), directions):
        y = np.zeros((*x.shape[:2], directions, h.shape[2]))
        for k in range(layer, layer + directions):
            wx, wh, wp = map(np.reshape, weights[3 * k : 3 * k + 3], shapes[k])
            for n, length in enumerate(lengths):
                for t in range(length)[:: 1 if k == layer else -1]:
                    terms = wx @ x[t, n] + biases[k, 0], wh @ h[k, n] + biases[k, 1]
                    state, c[k, n] = cell(mode, *terms, h[k, n], c[k, n], clip)
                    y[t, n, k - layer] = h[k, n] = wp @ state if wp.size else state
        x = y.reshape(*y.shape[:2], directions * h.shape[2])
    return [x, h, c][: 2 + (mode == "lstm")] if state_outputs else x


def rnn_sample(mode, *lengths, steps=3, mxnet=True, **params):
    params = {"state_size": 3, "num_layers": 1, **params}
    shapes = packing(4, mode, **params)
    count = (
        sum(math.prod(shape) for own in shapes for shape in own) + 2 * len(shapes) * shapes[0][0][0]
    )
    states = [(len(shapes), 2, params.get("projection_size", 3)), (len(shapes), 2, 3)]
    return Sample(
        (steps, 2, 4),
        (count,),
        *states[: 1 + (mode == "lstm")],
        *lengths,
        mode=mode,
        mxnet=mxnet,
        **params,
    )


def large_rnn(nd, n, same):
    x = numbered(nd, n, "float32").reshape(1, 1, n)
    parameters = marked(nd, n + 3, [*edges(n), n, n + 2], [10**i for i in range(8)], "float32")
    y = nd.RNN(x, parameters, nd.zeros((1, 1, 1)), mode="rnn_relu", **ONE)
    same(y, [[[10_654_321]]])


STACKED = {"num_layers": 2, "bidirectional": True, "state_outputs": True}
ONE = {"state_size": 1, "num_layers": 1}

OPS = [
    sequence_row("SequenceLast", lambda x, n: x[n - 1]),
    sequence_row("SequenceReverse", lambda x, n: np.concatenate([x[:n][::-1], x[n:]])),
    sequence_row(
        "SequenceMask",
        lambda x, n, value=0: np.concatenate([x[:n], np.full_like(x[n:], value)]),
        value=1,
    ),
    Op(
        "RNN",
        rnn,
        [
            *(rnn_sample(mode) for mode in GATES),
            rnn_sample("gru", steps=0, state_outputs=True, mxnet=False),
            rnn_sample("lstm", projection_size=2, **STACKED, mxnet=False),
            rnn_sample("lstm", lstm_state_clip_min=-0.25, lstm_state_clip_max=0.125, mxnet=False),
            rnn_sample("lstm", ids(2, 0), use_sequence_length=True, **STACKED, mxnet=False),
            rnn_sample("gru", ids(1, 3), use_sequence_length=True, **STACKED, mxnet=False),
            *(rnn_sample(mode, **STACKED) for mode in GATES),
        ],
        [
            (Sample((3, 2, 4), (9,), (1, 2, 1), mode="rnn_tanh", **ONE), r"must have shape \(7,\)"),
            (Sample((3, 2, 4), (7,), (1, 3, 1), mode="rnn_tanh", **ONE), "`state` has shape"),
            (Sample((3, 2, 4), (28,), (1, 2, 1), mode="lstm", **ONE), TypeError, "`state_cell`"),
        ],
        dtypes=FLOATS,
        within=(-0.8, 0.8),
        slack=4,
        twice=False,
        mxnet_dtypes=("float32", "float64"),
        large=[
            Rows((2, Block(2), 251), (254,), (1, Block(2), 1), mode="rnn_tanh", **ONE),
            Program(large_rnn, 0, 33),
        ],
    ),
]
