"""Gluon's Trainer with a store that the ranks share."""

import pytest

import widend as mx
from support.helpers import refused, same
from support.meshes import LAST, RANK, RANKS
from widend import autograd, gluon, nd


def backward(*params):
    with autograd.record():
        heads = [own.data() * (RANK + 1) for own in params]
    autograd.backward(heads)


@pytest.mark.parametrize("grad_stype", ["default", "row_sparse"])
@pytest.mark.parametrize("on_store", [None, False])
def test_ranks_start_alike_and_stay_alike(on_store, grad_stype):
    a = gluon.Parameter("a", shape=(1, 2), grad_stype=grad_stype)
    b = gluon.Parameter("b", shape=0, allow_deferred_init=True)
    for own in (a, b):
        own.initialize(mx.init.Constant(RANK + 1))
    trainer = gluon.Trainer([a, b], "sgd", {"learning_rate": 1}, "dist_sync", None, on_store)
    same(a.data(), [[1, 1]])
    b.set_data(nd.full(1, RANK + 1))
    backward(a, *[b] * LAST)
    if RANKS > 1:
        with refused(mx.base.MXNetError, "ignore_stale_grad"):
            trainer.step(1)
        with refused(ValueError, "same calls"):
            trainer.step(1 + RANK, ignore_stale_grad=True)
    if on_store is None:
        trainer.step(1, ignore_stale_grad=True)
    else:
        trainer.allreduce_grads()
        trainer.update(1, ignore_stale_grad=True)
    same(a.data(), [[1 - RANKS * (RANKS + 1) / 2] * 2])
    same(b.data(), [1 - RANKS])
