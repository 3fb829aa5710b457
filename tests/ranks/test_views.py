"""Views of sharded arrays, against those of ordinary ones."""

import random

import numpy as np
import pytest

from support.helpers import array, refused, same
from support.meshes import RANKS, counted, mappings, mesh_of, sent_by, sharded
from widend import autograd, dist, nd

pytestmark = pytest.mark.each_device

VIEWS = {
    "row": lambda x: x[3],
    "rows": lambda x: x[1:4],
    "part of a row": lambda x: x[-1, 1:],
    "all": lambda x: x[...],
    "new axis": lambda x: x[None, 2],
    "iterated": lambda x: next(iter(x)),
    "reshaped": lambda x: x.reshape(3, -1),
    "expanded": lambda x: x.expand_dims(1, inplace=True).squeeze(inplace=True),
    "across rows": lambda x: x.reshape(-1)[2:13],
    "detached": lambda x: x[2:].detach()[1:],
    "copy of a column": lambda x: x[:, 1],
    "copy of rows": lambda x: x[[1, 2]],
    "copy in another shape": lambda x: nd.reshape(x, (-1,)),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_writes_pass_both_ways_or_neither(view):
    def history(x):
        part, other = view(x), x[1:]
        part += 100
        yield x
        x[2:4, ::2] = -1
        yield part
        part[0] = 7
        nd.negative(other, out=other)
        yield part
        nd.sgd_mom_update(part.ones_like(), part.ones_like(), part, lr=1, momentum=2)
        yield x

    want = [x.asnumpy() for x in history(array(counted(5, 3)))]
    for mapping in [(0, -1), (1, 0), (-1, 1)]:
        for got, own in zip(history(sharded(counted(5, 3), mapping)), want, strict=True):
            same(got, own)


def test_assignments_match_numpys_and_move_only_the_values():
    rng, want = np.random.default_rng(0), counted(7, 5)

    def entry(extent):
        limits = [None, *range(-extent, extent + 2)]
        chosen = slice(*rng.choice(limits, 2), rng.choice([1, 1, 2, -1, -3]))
        return int(rng.integers(-extent, extent)) if rng.random() < 0.25 else chosen

    for mapping in mappings(2):
        x = sharded(want, mapping)
        for i in range(8):
            key = entry(7), entry(5)
            values = rng.normal(size=np.shape(want[key])[i % 2 :]) if i % 3 else i
            want[key] = values
            assert sent_by(lambda: x.__setitem__(key, values), x.mesh)[1] == 0  # noqa: B023
        same(x, want)
    with refused(ValueError, "broadcast"):
        x[1:3] = np.zeros((3, 5))
    with refused(IndexError, "5 is out of range for axis 1"):
        x[0, 5] = 1
    same(x, want)


def test_elements_of_a_vector_can_be_written_and_swapped():
    x = sharded(counted(6), [0], mesh_of(RANKS))
    x[1][:] = 9
    x[2] += 10
    if RANKS > 1:
        x[0], x[5] = x[5], x[0]
        same(x, [6.0, 9, 13, 4, 5, 1])


def test_a_view_of_a_partial_sum_writes_to_it():
    total = sharded(counted(4, 3), [0, -1]).sum(0)
    total[1:][:] = 0
    total.reshape(3, 1)[2] = 5
    same(total, [22.0, 0, 5])


@pytest.mark.cpu_only
def test_rows_of_a_lazy_giant_are_written_where_they_lie():
    x = dist.zeros((2**36, 4), mesh_of(), [0, 1])
    rows = x[2**35 - 1 : 2**35 + 1]
    rows += 2
    x[2**35, 1:] += 1
    same(rows, np.array([[2, 2, 2, 2], [2, 3, 3, 3]], "f4"))


def test_gradients_follow_writes_through_views():
    x = sharded(counted(3), [0], mesh_of(RANKS))
    x.attach_grad()
    y, z = (dist.zeros((4, 3), mesh_of(RANKS), [0, -1], "float64") for _ in range(2))
    early = z[1:3]
    with autograd.record():
        y[2][:] = x * x
        z[:] = x.broadcast_to((4, 3))
    same(early, [[1.0, 2, 3]] * 2)
    if RANKS > 1:
        with autograd.record():
            loss = y.sum() + 10 * early.sum()
        loss.backward()
        same(x.grad, [22.0, 24, 26])


@pytest.mark.cpu_only
def test_what_could_not_reach_the_array_is_refused():
    values = counted(4, 3)
    x = sharded(values, [0, -1], mesh_of(RANKS))
    with refused(ValueError, "writes into a temporary copy"):
        nd.square(x[:, 0], out=x[:, 1])
    if RANKS > 1:
        rows = x[:2]
        with refused(ValueError, "read-only"):
            rows.local[:] = 0
        x *= 1
        with refused(ValueError, "has been written since"):
            _ = rows.local
    block = x.local.asnumpy()
    block.flags.writeable = False
    frozen = dist.from_local(nd.from_numpy(block), x.mesh, [0, -1], x.shape)
    row = frozen[1]
    with refused(ValueError, "read-only"):
        row += 1
    same(row, values[1])
    same(x, values)


@pytest.mark.parametrize("shape", [(6,), (6, 2)])
def test_swaps_and_shuffles_keep_every_row(shape):
    for mapping in ([0, -1], [-1, -1]):
        want = counted(*shape)
        x = sharded(want, mapping[: len(shape)])
        x[0], x[5] = x[5], x[0]
        same(x, want[[5, 1, 2, 3, 4, 0]])
        random.Random(0).shuffle(x)
        same(np.sort(x.asnumpy(), 0), want)
