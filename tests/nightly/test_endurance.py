"""A long training run."""

import numpy as np
import psutil

import widend as mx
from support.helpers import MIB
from support.large import needs
from widend import autograd, nd


@needs(1)
def test_memory_is_flat_over_a_million_training_steps():
    rng = np.random.default_rng(0)
    bags = mx.embedding.EmbeddingBags([(None, 4), (100, 4)], optimizer="adam", seed=0)
    table, weight = nd.random.normal(shape=(100, 8)), nd.random.normal(shape=(1, 8))
    table.attach_grad(stype="row_sparse")
    weight.attach_grad()
    update = mx.optimizer.get_updater(mx.optimizer.Adam())
    batches = [nd.array(rng.integers(0, 100, 4), dtype="int64") for _ in range(64)]
    offsets, resident, losses = nd.arange(5, dtype="int64"), [], []
    for step in range(1_000_000):
        ids = batches[step % 64]
        with autograd.record():
            hidden = bags(ids, offsets) + nd.Embedding(ids[:2], table, 100, 8, sparse_grad=True)
            loss = (
                nd.FullyConnected(hidden.tanh(), weight, num_hidden=1, no_bias=True) - 1
            ).square()
        loss.backward()
        update([0, 1], [table.grad, weight.grad], [table, weight])
        if step % 50_000 == 0:
            resident.append(psutil.Process().memory_info().rss)
            losses.append(float(loss.sum()))
    # One byte for each step would show.
    assert max(resident[1:]) - resident[1] < 0.75 * MIB and max(losses[1:]) < 0.01 < losses[0]
