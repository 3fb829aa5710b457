"""Gluon's layers past 2^32 rows and elements."""

import functools

import numpy as np
import pytest

import widend as mx
from support.helpers import GIB, same
from support.large import EDGES, N, adds_less_than, needs, quick
from widend import autograd, gluon, nd
from widend._native import _runtime

WIDTH, SEED = 4, 5
LAYERS = {
    "Embedding": functools.partial(gluon.nn.Embedding, sparse_grad=True),
    "SparseEmbedding": gluon.contrib.nn.SparseEmbedding,
}


def first_values(rows):
    """A row of four float32 is one block of the stream, so a small eager draw can start there."""
    values = []
    for row in rows:
        _runtime.seed_random(SEED, row)
        values.append(nd.random.uniform(-1, 1, WIDTH).asnumpy())
    return np.array(values)


@quick
@needs(1)
@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_random_table_trains_and_is_saved_past_2_32_rows(kind, hybridize, tmp_path):
    if mx.current_context() != mx.cpu():
        pytest.skip("only the CPU defers a fill")

    def network():
        net = gluon.nn.HybridSequential()
        net.add(LAYERS[kind](N, WIDTH))
        net.hybridize(hybridize)
        return net

    others = sorted({12345, 2**31 + 777, 2**32 + 2} - set(EDGES))
    trained, probed = (nd.array(rows, dtype="int64") for rows in (EDGES, [*EDGES, *others]))
    want = np.concatenate([first_values(EDGES) / 8, first_values(others)])
    with adds_less_than(GIB // 8):
        net, loaded = network(), network()
        _runtime.seed_random(SEED)
        net.initialize(mx.init.Uniform(1))
        trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.25})
        for _ in range(3):
            with autograd.record():
                loss = net(trained) ** 2
            loss.backward()
            trainer.step(1)
        net.save_parameters(tmp_path / "net.params")
        loaded.load_parameters(tmp_path / "net.params")
        same(net(probed), want)
        same(loaded(probed), want)
        net.hybridize()
        net(trained)
        net.export(tmp_path / "net")
        files = tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
        same(gluon.SymbolBlock.imports(*files)(probed), want)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 10_000


@needs(18)
def test_dense_past_2_32_elements():
    units, inputs = 2**16 + 1, 2**16
    row = (np.arange(inputs) % 3 - 1).astype("float16")
    layer = gluon.nn.Dense(units, use_bias=False, dtype="float16", in_units=inputs)
    layer.initialize("zeros")  # The gradient and its buffer take all the memory that there is.
    layer.weight.data()[0], layer.weight.data()[-1] = row, 2 * row
    x, dy = nd.zeros((1, inputs), dtype="float16"), nd.zeros((1, units), dtype="float16")
    x[0, 2], x[0, -1] = 5, 2
    dy[0, 0], dy[0, -1] = 1, 3
    x.attach_grad()
    with autograd.record():
        y = layer(x)
    y.backward(dy)
    same(y[0], [3] + [0] * (units - 2) + [6])
    same(x.grad[0], 7 * row)
    same(layer.weight.grad()[[0, 1, -1]], np.outer([1, 0, 3], x.asnumpy()).astype("float16"))
