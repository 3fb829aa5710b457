"""Modules that the ranks train together."""

import numpy as np
import pytest

import widend as mx
from support.helpers import same
from support.meshes import RANK, RANKS
from support.module_programs import classifier, train, values


def test_ranks_train_as_one_process_does_on_their_batches_together():
    x, y = values(3, RANKS, 4, 5), np.arange(12 * RANKS).reshape(3, RANKS, 4) % 3
    whole = mx.io.NDArrayIter(x.reshape(-1, 5), y.ravel(), 4 * RANKS)
    own = mx.io.NDArrayIter(x[:, RANK].reshape(-1, 5), y[:, RANK].ravel(), 4)
    start = {"initializer": mx.init.One()} if RANK else {}
    together = train(mx, mx.mod.Module(classifier(mx)), own, kvstore="dist_sync", **start)
    for got, want in zip(together, train(mx, mx.mod.Module(classifier(mx)), whole), strict=True):
        same(got, want, rtol=1e-5)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_rows_past_2_32(stype):
    rows, table = 2**32 + 64, mx.sym.var("weight", stype=stype)
    net = mx.sym.Embedding(mx.sym.var("data"), table, rows, 1, sparse_grad=True)
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(net, name="softmax"))
    batches = mx.io.NDArrayIter(np.array([2**32 + RANK]), np.array([RANKS * (RANK + 1.0)]))
    module.fit(
        batches,
        eval_metric="mse",
        kvstore="dist_sync",
        initializer=mx.init.Zero(),
        optimizer_params={"learning_rate": 1},
        num_epoch=1,
    )
    learned = module.get_params()[0]["weight"].tostype("row_sparse")
    same(learned.indices, 2**32 + np.arange(RANKS))
    same(learned.data.reshape(-1), range(1, RANKS + 1), rtol=1e-6)
