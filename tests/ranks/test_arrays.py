"""Making sharded arrays, changing their layouts, and indexing them."""

import itertools
import pickle

import numpy as np
import pytest
from mpi4py import MPI

import widend as mx
from support.helpers import DTYPES, array, numpy_dtype, refused, same
from support.meshes import (
    GRIDS,
    LAST,
    RANK,
    RANKS,
    block_by_numpy,
    counted,
    mappings,
    mesh_of,
    sent_by,
    sharded,
)
from widend import autograd, dist, nd
from widend.dist import _random, _transport

pytestmark = pytest.mark.each_device


def layouts(rank):
    """Each mapping, with every partial that it leaves room for."""
    for mapping in mappings(rank):
        free = [dim for dim in (0, 1) if dim not in mapping]
        for count in range(len(free) + 1):
            for partial in itertools.combinations(free, count):
                for reduction in ("sum", "max", "min")[: 3 if partial else 1]:
                    yield mapping, partial, reduction


def terms_of(values, mesh, mapping, partial, reduction):
    """Blocks that differ from rank to rank and combine to `values`."""
    sizes = [mesh.shape[dim] for dim in partial]
    count = int(np.prod(sizes))
    own = np.ravel_multi_index([mesh.coordinates[dim] for dim in partial], sizes) if partial else 0
    if reduction == "sum":
        term = values - (count - 1) * count // 2 if own == 0 else np.full_like(values, own)
    else:
        term = values + (values % count != own) * (1 if reduction == "min" else -1)
    block = array(block_by_numpy(term, mesh, mapping))
    return dist.from_local(block, mesh, mapping, values.shape, partial, reduction)


def test_a_mesh_numbers_its_ranks_row_by_row():
    mesh = mesh_of()
    assert (mesh.rank, mesh.size) == (RANK, RANKS)
    assert mesh.coordinates == np.unravel_index(RANK, mesh.shape)
    assert dist.Mesh(-1) == dist.Mesh([RANKS]) != dist.Mesh((1, -1))
    for shape in [RANKS + 1, (), (-1, -1), (RANKS, 0), (-RANKS, -1)]:
        with refused(ValueError, f"not a grid of the {RANKS} running ranks"):
            dist.Mesh(shape)
    with refused(TypeError, "`comm`"):
        dist.Mesh(1, comm="world")


def test_a_mesh_on_a_communicator_of_ones_own_ends_with_it():
    comm = MPI.COMM_WORLD.Split(RANK % 2)
    mesh = dist.Mesh(-1, comm)
    duplicate = mesh._transport.backend.comm
    assert (mesh.rank, mesh.size) == (RANK // 2, comm.size)
    assert dist.Mesh((1, -1), comm)._transport.backend.comm is duplicate
    x = dist.from_local(array([RANK]), mesh, [0], [comm.size])
    same(x.gather(), np.arange(RANK % 2, RANKS, 2))
    comm.Free()
    assert duplicate == MPI.COMM_NULL
    with refused(RuntimeError, "communicator was freed"):
        x.gather()


@pytest.mark.parametrize("grid", GRIDS, ids=str)
@pytest.mark.parametrize("shape", [(7, 5, 3), (1, 2), (0, 3), (5,), ()], ids=str)
def test_blocks_are_cut_as_array_split_cuts(grid, shape):
    mesh, values = mesh_of(*grid), counted(*shape)
    for mapping in mappings(len(shape)):
        x = sharded(values, mapping, mesh)
        assert (x.shape, x.dims_mapping, x.partial, x.size) == (shape, mapping, (), values.size)
        same(x.local, block_by_numpy(values, mesh, mapping))
        same(x.local, values[x.local_slices])
        assert type(x.gather()) is nd.NDArray
        same(x.gather(), values)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_travels(dtype):
    values = (counted(5, 7) % 3).astype(numpy_dtype(dtype))
    same(dist.shard(values, mesh_of(), [0, 1]).reshard([1, 0]).gather(), values)


@pytest.mark.parametrize("shape", [(5, 3), (1, 2)], ids=str)
def test_every_layout_reshards_to_every_other_and_so_does_its_gradient(shape):
    mesh, values = mesh_of(), counted(*shape)
    for source, target in itertools.product(layouts(2), repeat=2):
        x = terms_of(values, mesh, *source)
        x.local.attach_grad()
        with autograd.record():
            y = x.reshard(*target)
            whole = y.gather()
        assert (y.dims_mapping, y.partial, y.reduction) == target
        same(whole, values)
        if not y.partial:
            same(y.local, block_by_numpy(values, mesh, y.dims_mapping))
        whole.backward(array(values + 10))
        own = block_by_numpy(values, mesh, x.dims_mapping)
        wins = x.local.asnumpy() == own if x.reduction != "sum" else 1
        same(x.local.grad, (own + 10) * wins)


def test_replicas_of_a_sum_have_the_same_bits():
    terms = [np.random.default_rng(rank).normal(size=1000).astype("f4") for rank in range(RANKS)]
    total = dist.from_local(array(terms[RANK]), mesh_of(RANKS), [-1], [1000], [0]).gather()
    same(total, np.sum(terms, 0, "f8").astype("f4"))


def test_long_messages_go_in_pieces(monkeypatch):
    monkeypatch.setattr(_transport, "PIECE_BYTES", 40)
    values = counted(9, 11, 7)
    for before, after in [
        ([0, 1, -1], [-1, 0, 1]),
        ([1, -1, -1], [-1, -1, 0]),
        ([0, -1, -1], [-1] * 3),
    ]:
        same(sharded(values, before).reshard(after).gather(), values)


def test_only_what_changes_hands_is_sent():
    mesh = mesh_of(RANKS)
    x = sharded(counted(12, 24), [0, -1], mesh)
    assert sent_by(lambda: x.reshard([-1, 0]), mesh)[1] == 8 * 12 * 24 * (RANKS - 1) // RANKS**2
    assert sent_by(lambda: sharded(counted(12, 24), [0, -1], mesh), mesh)[1] == 0


def test_shard_and_gather_copy_but_from_local_does_not():
    whole = array(counted(4, 4))
    for mapping in [(-1, -1), (0, -1)]:
        x = dist.shard(whole, mesh_of(), mapping)
        x.gather()[:] = 7
        same(x, counted(4, 4))
        x[:] = 0
        same(whole, counted(4, 4))
    assert dist.from_local(whole, mesh_of(), [-1, -1], (4, 4)).local is whole


@pytest.mark.cpu_only
def test_a_row_sparse_giant_stays_sparse_in_any_layout():
    rows, values = np.array([0, 5, 2**32, 2**33 + 2]), counted(4, 3)
    whole = nd.sparse.row_sparse_array((array(values), array(rows)), (2**33 + 3, 3))
    for before, after in itertools.product(mappings(2), repeat=2):
        x = dist.shard(whole, mesh_of(), before).reshard(after)
        assert x.stype == "row_sparse"
        back = x.gather()
        same(back.indices, rows)
        same(back.data, values)
    with refused(TypeError, "csr"):
        dist.shard(array(values).tostype("csr"), mesh_of(), [0, -1])


@pytest.mark.cpu_only
def test_zeros_are_lazy():
    x = dist.zeros((2**34 + 1, 16), mesh_of(RANKS), [0, -1], "float16")
    assert x.local.shape == (len(range(RANK, 2**34 + 1, RANKS)), 16)
    x.local[-1] = RANK + 1
    same(x[2**34], np.full(16, RANKS, "f2"))
    assert [x[key].shape for key in (np.s_[[1, 2], :], np.array([1], "u4"), [], np.s_[5:5])] == [
        (2, 16),
        (1, 16),
        (0, 16),
        (0, 16),
    ]
    with refused(ValueError, "index:"):
        x[0:5:0]
    same(x[[-1, 0]][:, 0], np.array([RANKS, 0], "f2"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("span", [8, 64, 2**18])
def test_random_values_are_those_of_the_unsharded_array(dtype, span, monkeypatch):
    monkeypatch.setattr(_random, "_SPAN", span)
    shape = (5, 3, 7)

    def drawn(mapping):
        mx.random.seed(3)
        if mapping is None:
            first = [nd.random.uniform(-1, 2, shape, dtype), nd.random.normal(1, 2, shape, dtype)]
        else:
            first = [
                draw(shape, mesh_of(), mapping, a, 2, dtype)
                for draw, a in [(dist.uniform, -1), (dist.normal, 1)]
            ]
        gamma = nd.random.gamma(2, 3, out=first[0].zeros_like())
        integers = nd.random.randint(0, 2**40, out=first[0].astype("int64"))
        return [x.asnumpy() for x in (*first, gamma, integers, nd.random.uniform(shape=3))]

    for mapping in [(0, -1, -1), (1, 0, -1), (-1, 1, 0), (-1, -1, -1)]:
        for got, want in zip(drawn(mapping), drawn(None), strict=True):
            same(got, want)


def test_ranks_with_their_own_seeds_draw_from_the_first_ones_stream_and_keep_their_own():
    mx.random.seed(0)
    want = nd.random.normal(shape=(9, 2)).asnumpy()
    mx.random.seed(RANK)
    nd.random.normal(shape=(9, 2))
    later = nd.random.uniform(shape=4).asnumpy()
    mx.random.seed(RANK)
    same(dist.normal((9, 2), mesh_of(), [0, -1]), want)
    same(nd.random.uniform(shape=4), later)


KEYS = [
    3, -1, np.s_[1:2], np.s_[::-2], np.s_[:], np.s_[:, 1], np.s_[..., 1:], np.s_[2, :, 0],
    (1, 2, 0), [4, -1, 4], np.s_[[0, 2], [1, 1]], np.s_[None, 2], np.s_[3:3],
    np.arange(6) % 2 == 0,
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_reads_writes_and_differentiates_as_on_the_whole(key):
    values = counted(6, 3, 2)
    for mapping in [(0, -1, -1), (1, 0, -1), (-1, 1, 0)]:
        results = []
        for x in (sharded(values, mapping), array(values)):
            x.attach_grad()
            with autograd.record():
                y = x[key]
                loss = (y * y).sum()
            loss.backward()
            results.append([y.asnumpy(), x.grad.asnumpy()])
            x[key] = -y.detach()
            results[-1].append(x.asnumpy())
        for got, want in zip(*results, strict=True):
            same(got, want)


def test_what_needs_an_ordinary_array_says_so(tmp_path):
    x = sharded(counted(4), [0])
    assert "float64 (4,) as [0]" in repr(x)
    for call in [
        lambda: nd.save(tmp_path / "x", x),
        lambda: memoryview(x),
        lambda: pickle.dumps(x),
    ]:
        with refused(TypeError, r"`local` or `gather\(\)`"):
            call()
    with refused(ValueError, "mesh dimension 2"):
        x.reshard([2])
    with refused(ValueError, "different meshes"):
        x + sharded(counted(4), [0], mesh_of(RANKS))
    with refused(ValueError, rf"shape \(9,\), but rank {RANKS - 1}'s block"):
        dist.from_local(nd.zeros(9) if LAST else x.local, mesh_of(), [0], [4])
