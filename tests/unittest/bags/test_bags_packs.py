"""A GPU's bags move packs of columns where widths and addresses allow. The CPU is the reference."""

import numpy as np
import pytest

import widend as mx
from support.helpers import array
from widend import autograd, nd
from widend.embedding import EmbeddingBags

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("optimizer", ["sgd", "rowwise_adagrad", "lamb"])
@pytest.mark.parametrize(
    "widths, empty, shift",
    [((8, 136), 0, 0), ((4, 12), 0, 0), ((8, 16), 0, 1), ((3, 8), 1, 0), ((3, 8), 0, 0)],
    ids=["wide", "quads", "shifted gradient", "after an odd empty table", "odd"],
)
def test_a_step(widths, empty, shift, optimizer, dtype):
    rng = np.random.default_rng(0)
    lengths = [0, 0] if empty else [5, 1], [3, 600]  # A popular row is summed in pieces.
    offsets = np.cumsum([0, *lengths[0], *lengths[1]])
    ids = rng.integers(0, 7, offsets[-1]) * (rng.random(offsets[-1]) < 0.3)
    weights = rng.integers(1, 4, ids.size) / 64
    dy = rng.integers(-8, 8, shift + 2 * sum(widths)) / 8

    def step(device):
        with device:
            bags = EmbeddingBags([(7, w) for w in widths], optimizer=optimizer, dtype=dtype, seed=1)
            with autograd.record():
                out = bags(array(ids), array(offsets), array(weights))
            out.backward(nd.array(dy, dtype=dtype)[shift:].reshape(out.shape))
            return [x.asnumpy().astype("float64") for x in (out, *bags.weights)]

    for got, want in zip(step(mx.gpu()), step(mx.cpu()), strict=True):
        np.testing.assert_allclose(
            got, want, 0, {"float16": 5e-4, "float32": 1e-7}.get(dtype, 1e-14)
        )
