"""Random networks give the same bits on arrays, hybridized, and exported."""

import copy
import random

import numpy as np
import pytest

import widend as mx
from support.blocks import has_graph
from widend import autograd, gluon, nd
from widend.gluon import nn, rnn

WIDTH = 4


class Joined(gluon.HybridBlock):
    def __init__(self, join, first, second):
        super().__init__()
        self.join, self.first, self.second, self.scale = join, first, second, 0.5

    def hybrid_forward(self, F, x):
        later = self.second(x)  # Not in the order of the operands.
        return self.join(F, self.first(x) * self.scale, later)


class ByMode(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.shift = self.params.get("shift", shape=(1, 1, WIDTH))

    def hybrid_forward(self, F, x, shift):
        return x + shift * F.random.normal() if autograd.is_training() else x - shift


class Unrolled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell = rnn.GRUCell(WIDTH)

    def hybrid_forward(self, F, x):
        return self.cell.unroll(WIDTH, x, merge_outputs=True)[0]


JOINS = [
    lambda F, a, b: a + b,
    lambda F, a, b: a * F.sigmoid(b.mean(axis=1, keepdims=True)),
    lambda F, a, b: F.where(a > b, a, 1 - b),
    lambda F, a, b: F.split(F.concat(a, b, dim=2), 2, axis=2)[1] - F.stop_gradient(a) ** 2,
    lambda F, a, b: F.batch_dot(F.softmax(a), b.transpose((0, 2, 1))),
    lambda F, a, b: F.contrib.foreach(lambda row, s: (row * s, s / 2), a, b.max(axis=0))[0],
]
LAYERS = [
    lambda: nn.Dense(WIDTH, flatten=False, activation="tanh"),
    lambda: nn.Conv1D(WIDTH, 3, padding=1),
    lambda: nn.Conv1DTranspose(WIDTH, 3, padding=1),
    lambda: nn.AvgPool1D(3, 1, 1),
    lambda: nn.Dropout(0.3),
    lambda: nn.GroupNorm(2),
    lambda: rnn.LSTM(WIDTH, 2, layout="NTC", dropout=0.2),
    nn.BatchNorm,
    nn.LayerNorm,
    nn.InstanceNorm,
    nn.PReLU,
    nn.GELU,
    ByMode,
    Unrolled,
]


def random_block(draw, depth):
    if depth == 0:
        return draw.choice(LAYERS)()
    first = random_block(draw, draw.randrange(depth))
    second = first if draw.random() < 0.2 else random_block(draw, depth - 1)
    if draw.random() < 0.6:
        return Joined(draw.choice(JOINS), first, second)
    net = nn.HybridSequential()
    net.add(first, second)
    return net


def history(net, seed):
    """Every result, gradient and parameter of some calls, between which things change."""
    draw, seen = random.Random(seed), []
    mx.random.seed(seed)
    parameters = list(net.collect_params().values())
    for turn in range(12):
        if turn % 6 == 5:
            net.apply(lambda own: isinstance(own, Joined) and setattr(own, "scale", draw.random()))
            for own in parameters:
                own.grad_req = draw.choice(["write", "add", "null"])
        x = nd.random.normal(shape=(draw.randint(2, 3), WIDTH, WIDTH))
        x.attach_grad()
        with autograd.record(turn % 6 < 3):
            y = net(x)
        y.backward(nd.random.normal(shape=y.shape))
        seen += [y, x.grad, net(x), *(own.data() for own in parameters)]
        seen += [own.grad() for own in parameters if own.grad_req != "null"]
        seen = [own if isinstance(own, np.ndarray) else own.asnumpy() for own in seen]
    return seen


@pytest.mark.parametrize("seed", [*range(24), 159])
def test_arrays_graphs_and_files_agree(seed, tmp_path):
    mx.random.seed(seed)
    plain = random_block(random.Random(seed), 3)
    plain.initialize(mx.init.Normal(0.5))
    hybrid = copy.deepcopy(plain)
    hybrid.hybridize()
    for expected, got in zip(history(plain, seed), history(hybrid, seed), strict=True):
        np.testing.assert_array_equal(got, expected)
    x = nd.random.normal(shape=(5, WIDTH, WIDTH))
    for _ in range(3):
        hybrid(x)
    assert has_graph(hybrid)
    hybrid.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    imported = gluon.SymbolBlock.imports(*files)
    np.testing.assert_array_equal(imported(x).asnumpy(), plain(x).asnumpy())
