"""Tables on the host that serve a GPU."""

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import autograd, nd
from widend.embedding import EmbeddingBags

pytestmark = pytest.mark.gpu
gpu = mx.gpu()
TABLES = [(None, 4), (2**33, 3)]
IDS, OFFSETS = [7, -(2**60), 7, 2**32 + 1, 5, 2**32 + 1], [0, 1, 3, 3, 6]


def bags(**settings):
    return EmbeddingBags(TABLES, init="zeros", seed=1, ctx=mx.cpu(), **settings)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_gives_the_bits_that_it_gives_on_the_host(optimizer, dtype):
    def trained(device):
        model, found = bags(optimizer=optimizer, dtype=dtype), []
        ids, offsets = (nd.array(x, device, "int64") for x in (IDS, OFFSETS))
        weights = nd.arange(1, 7, ctx=device)
        weights.attach_grad()
        for _ in range(3):
            with autograd.record():
                out = model(ids, offsets, weights)
            out.backward(nd.arange(14, ctx=device).reshape(2, 7).astype(dtype))
            found += [out, weights.grad.copy(), model.rows(0, ids)]
        assert {x.context for x in found} == {device} and model.weights[1].context == mx.cpu()
        return [x.asnumpy() for x in found]

    for got, want in zip(trained(gpu), trained(mx.cpu()), strict=True):
        same(got, want)
    assert np.any(got)


def test_the_result_goes_where_the_ids_are():
    model, offsets = bags(), nd.array(OFFSETS, gpu, "int64")
    assert model(IDS, offsets).context == mx.cpu()
    assert model(nd.array(IDS, gpu, "int64"), OFFSETS).context == gpu


def test_a_bad_id_is_named():
    with refused(IndexError, r"indices\[4\].* is -5"):
        bags()(nd.array([1, 2, 3, 4, -5, 6], gpu, "int64"), OFFSETS)
