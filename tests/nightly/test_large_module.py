"""Training through Module, on a parameter of more than 2^32 elements."""

import numpy as np
import pytest

import widend as mx
from support.helpers import GIB, same
from support.large import EDGES, N, adds_less_than, needs, quick


@quick
@needs(1)
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_table_learns_and_is_saved_past_2_32(stype, tmp_path):
    table = mx.sym.var("weight", stype=stype)
    net = mx.sym.Embedding(mx.sym.var("data"), table, N, 1, sparse_grad=True)
    module = mx.mod.Module(mx.sym.LinearRegressionOutput(net, name="softmax"))
    targets = np.arange(1.0, len(EDGES) + 1)
    batches = mx.io.NDArrayIter(np.array(EDGES), targets, len(EDGES))
    with adds_less_than(GIB // 2):
        module.fit(
            batches,
            eval_metric="mse",
            initializer=mx.init.Zero(),
            optimizer_params={"learning_rate": len(EDGES) / 2},
            num_epoch=2,
        )
        module.save_checkpoint(tmp_path / "table", 2)
        saved = mx.model.load_params(tmp_path / "table", 2)[0]["weight"].tostype("row_sparse")
    same(saved.indices, EDGES)
    same(saved.data.reshape(-1), (0.75 * targets).tolist())
    same(module.predict(batches).reshape(-1), (0.75 * targets).tolist())
