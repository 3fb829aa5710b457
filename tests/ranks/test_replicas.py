"""What counts as replicated is refused if it differs from rank to rank."""

import numpy as np
import pytest

from support.helpers import array, refused, same
from support.meshes import LAST, RANK, RANKS, counted, mesh_of, sharded
from widend import autograd, dist, nd
from widend.dist import _replicas

VALUES = counted(8, 2)


def in_backward(function, head_gradient=None):
    def call(x, own):
        with autograd.record():
            y = function(x, own)
        y.backward(head_gradient and head_gradient(own))

    return call


def assigning(key, value):
    return lambda x, own: x.__setitem__(key(own), value(own))


def row(own):
    return array([1.0, own])


CALLS = {
    "ids": lambda x, own: nd.Embedding(array([0, own]), x, 8, 2),
    "take": lambda x, own: nd.take(x, array([own])),
    "take along axis 1": lambda x, own: nd.take(array(VALUES + own), x[:, 0] * 0, axis=1),
    "table": lambda x, own: nd.Embedding(x[:2, 0], array(VALUES + own), 8, 2),
    "index": lambda x, own: x[array([own])],
    "index among others": lambda x, own: x[:, array([own])],
    "mask": lambda x, own: x[array(np.arange(8) == own)],
    "operand": lambda x, own: x + row(own),
    "in place": lambda x, own: x.__imul__(row(own)),
    "complex number": lambda x, own: x * (1j + own),
    "factor": lambda x, own: nd.dot(x, row(own)),
    "without a rule": lambda x, own: nd.gather_nd(x, array([[own]])),
    "sparse": lambda x, own: nd.dot(array(np.eye(8, k=own)).tostype("csr"), x),
    "update": lambda x, own: nd.sgd_update(x, array(VALUES + own), lr=1, out=x),
    "parameter": lambda x, own: nd.sgd_update(x, x, lr=array([own + 1.0]), out=x),
    "into it": lambda x, own: array(VALUES + own).copyto(x),
    "assigned key": assigning(lambda own: array([own]), lambda own: 0),
    "assigned row": assigning(lambda own: 2, row),
    "assigned list": assigning(lambda own: 2, lambda own: [1, own]),
    "assigned whole": assigning(lambda own: slice(None), lambda own: array(VALUES + own)),
    "shard": lambda x, own: dist.shard(VALUES + own, x.mesh, [0, -1]),
    "from_local": lambda x, own: dist.from_local(row(own), x.mesh, [-1], [2]),
    "head gradient": in_backward(lambda x, own: x * 2, lambda own: array(VALUES + own)),
    "loss of a gathered array": in_backward(lambda x, own: x.gather()[own]),
    "loss of a replica": in_backward(lambda x, own: x.max(0).reshard([-1]).local[own]),
    "spacing": lambda x, own: dist.pfftfreq3d(x, 1 + own),
}


@pytest.mark.each_device
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_is_refused_only_if_ranks_differ(call):
    x = sharded(VALUES, [0, -1], mesh_of(RANKS))
    x.attach_grad()
    if RANKS > 1:
        with refused(ValueError, f"other values on rank {RANKS - 1} than on rank 0|same calls"):
            call(x, int(LAST))
        same(x, VALUES)
        same(x.grad, 0 * VALUES)
    call(x, 1)


def test_a_gradient_whose_replicas_differ_cannot_be_applied():
    weight = sharded(VALUES, [-1, -1])
    weight.attach_grad()
    with autograd.record():
        loss = weight.local[RANK].sum()
    loss.backward()
    for call in [lambda: nd.sgd_update(weight, weight.grad, lr=1, out=weight), weight.grad.asnumpy]:
        if RANKS > 1:
            with refused(ValueError, "same loss"):
                call()
    weight.grad[:] = 0
    same(weight - weight.grad, VALUES)


def test_ranks_that_are_in_different_modes_are_told_so():
    x = sharded(VALUES, [0, -1])
    if RANKS > 1:
        with autograd.pause(LAST), refused(ValueError, "in training mode"):
            nd.LeakyReLU(x, act_type="rrelu")


def test_a_rank_may_write_sharded_values_into_an_array_of_its_own():
    own, x = array(VALUES * RANK), sharded(VALUES, [0, -1], mesh_of(RANKS))
    nd.sgd_update(own, x, lr=1, out=own)
    own[:, 1] = x[:, 0]
    same(own, np.stack([VALUES[:, 0] * (RANK - 1), VALUES[:, 0]], 1))


def test_a_lookup_compares_only_the_rows_that_it_reads():
    table = array(VALUES)
    table[7] = RANK
    same(nd.take(table, sharded(np.array([3, 0, 3]), [0])), VALUES[[3, 0, 3]])


def test_a_lazy_giant_is_compared_by_what_was_written():
    block = nd.zeros((2**40, 2), dtype="int8")
    block[2**39] = 1
    block[RANK * 2**20 + 5] = 0  # Each has other pages in memory.
    dist.from_local(block, mesh_of(), [-1, -1], block.shape)
    block[-1, 1] = int(LAST)
    if RANKS > 1:
        with refused(ValueError, "from_local: `block`"):
            dist.from_local(block, mesh_of(), [-1, -1], block.shape)


@pytest.mark.each_device
def test_a_checksum_tells_where_values_are():
    sums = set()
    for position in (0, 1, 2**14, 2**22, 2**22 + 4):
        x = nd.zeros(2**22 + 5)
        x[position] = 1
        sums.add(_replicas.checksum(x))
        assert _replicas.checksum(x * 1) in sums
    assert len(sums) == 5
