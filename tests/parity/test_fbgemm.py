"""EmbeddingBags beside real FBGEMM 1.8, which runs in an environment of its own."""

import numpy as np
import pytest

from support import fbgemm_cases
from support.bags import train
from support.helpers import array, peer_results, same
from widend.embedding import EmbeddingBags


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    path = tmp_path_factory.mktemp("fbgemm") / "results.npz"
    return peer_results("WIDEND_FBGEMM_PYTHON", "fbgemm_gpu", "support.fbgemm_cases", path)


@pytest.mark.parametrize("name", fbgemm_cases.CASES)
def test_same_outputs_gradients_and_tables(name, theirs):
    bags, results = EmbeddingBags(**fbgemm_cases.arguments(name)), []
    for table in bags.weights:
        table[:] = fbgemm_cases.initial(*table.shape)
    for ids, offsets, weights, dy in fbgemm_cases.steps(name):
        scales = None if weights is None else array(weights)
        if scales is not None:
            scales.attach_grad()
        out = train(bags, (ids, offsets, scales), dy)
        results += [out] if scales is None else [out, scales.grad]
    for i, result in enumerate([*results, *bags.weights]):
        same(result, theirs[f"{name}#{i}"], rtol=2e-5)


@pytest.mark.parametrize("codes", ["int8", "int4"])
def test_same_quantised_bytes(codes, theirs):
    bags = EmbeddingBags([(300, 64)])
    bags.weights[0] = fbgemm_cases.initial(300, 64)
    same(bags.quantize(codes).weights[0], theirs[codes].astype(np.uint8))
