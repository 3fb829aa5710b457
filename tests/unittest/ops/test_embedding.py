"""Embedding, forward and backward, in all its forms."""

import numpy as np
import pytest

from support.helpers import (
    DTYPES,
    FLOATS,
    INTS,
    array,
    linux_only,
    needs_on_gpu,
    numpy_dtype,
    refused,
    run_python,
    same,
)
from widend import autograd, nd

pytestmark = pytest.mark.each_device

sparse_or_dense = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])


def lookup(ids, table, sparse=False, op=nd.Embedding, **params):
    ids = ids if isinstance(ids, nd.NDArray) else array(ids, "int64")
    return op(ids, table, *table.shape, sparse_grad=sparse, **params)


def trained(ids, table, dy=None, sparse=False, grad_req="write", **params):
    """The lookup's result, after a backward pass into a new `table.grad`."""
    table.attach_grad(grad_req, "row_sparse" if sparse else None)
    with autograd.record():
        out = lookup(ids, table, sparse, **params)
    out.backward(dy)
    return out


def summed(ids, dy, rows):
    """The gradient, summed in float64."""
    return np.stack([np.bincount(ids, column, rows) for column in dy.astype("float64").T], axis=1)


@sparse_or_dense
@pytest.mark.parametrize("weight_dtype", FLOATS + INTS)
@pytest.mark.parametrize("id_dtype", DTYPES)
def test_every_id_and_weight_dtype(id_dtype, weight_dtype, sparse):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 2 if id_dtype == "bool" else 100, 40)
    dtype = numpy_dtype(weight_dtype)
    weight, dy = (
        rng.integers(0, 4, (100, 5)).astype(dtype),
        rng.integers(0, 4, (40, 5)).astype(dtype),
    )
    table = array(weight)
    same(trained(array(ids, id_dtype), table, array(dy), sparse), weight[ids])
    same(table.grad, summed(ids, dy, 100).astype(dtype))


@pytest.mark.parametrize("total_bytes", [50_000, 9_000_000], ids=["cached", "streamed"])
@pytest.mark.parametrize(
    "width", [1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 65, 200, 256, 2049, 300_000]
)
def test_rows_of_any_number_of_bytes(width, total_bytes):
    rng = np.random.default_rng(width)
    weight = rng.integers(-128, 128, (20, width), "int8")
    ids = rng.integers(0, 20, total_bytes // width + 1, "int32")
    # The output starts in the middle of a cache line, between bytes that must not change.
    block = nd.full(len(ids) * width + 6, 77, dtype="int8")
    weight_read = np.where(np.arange(20)[:, None] == 3, 0, weight).astype("int8")
    for out in (None, block[3:-3].reshape(-1, width)):
        same(lookup(array(ids), array(weight), padding_idx=3, out=out), weight_read[ids])
    same(block[[0, 1, 2, -3, -2, -1]], [77] * 6)


@sparse_or_dense
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count, width", [(200_000, 1), (50_000, 3), (40_000, 64), (6000, 1100)])
def test_skewed_gradients_are_rounded_once(count, width, dtype, sparse):
    rng = np.random.default_rng(1)
    ids = (rng.zipf(1.5, count) - 1) % 5000
    assert np.bincount(ids).max() > 2048  # Long enough to be summed in pieces.
    dy = (rng.integers(-100, 101, (count, width)) / 64).astype(numpy_dtype(dtype))
    table = nd.zeros((5000, width), dtype=dtype)
    trained(ids, table, array(dy), sparse)
    same(table.grad, summed(ids, dy, 5000).astype(numpy_dtype(dtype)))


@sparse_or_dense
def test_more_ids_than_one_sort_takes(sparse):
    # Row 5 is in a band too crowded to sort at once, and the rest fill several further sorts.
    rows, count = 2**26, 2**25
    ids = np.full(count, 5, "int32")
    ids[1::2] = np.arange(count // 2) * 3 + 2**24
    dy = np.ones((count, 1), "int8")
    # Only a sum that is never rounded on the way keeps the 1 between these.
    wide = array(dy).astype("float32")
    wide[0], wide[-2] = 2.0**40, -(2.0**40)
    ids[2] = 7
    table = nd.zeros((rows, 1))
    trained(array(ids), table, wide, sparse, padding_idx=7)
    want = np.zeros((rows, 1), "float32")
    want[ids[1::2]], want[5] = 1, count // 2 - 3
    assert np.array_equal(table.grad.asnumpy(), want)
    if sparse:
        assert table.grad.indices.size == count // 2 + 1


@sparse_or_dense
@pytest.mark.parametrize("op", [nd.Embedding, nd.sparse.Embedding, nd.contrib.SparseEmbedding])
def test_rows_past_2_32(op, sparse):
    needs_on_gpu(33)
    table = nd.zeros((2**32 + 9, 2), dtype="float16")
    ids = [2**32 + 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**32 + 8]
    for row in ids:
        table[row] = row % 1009
    out = trained(
        ids, table, nd.arange(1, 8, repeat=2, dtype="float16").reshape(7, 2), sparse, op=op
    )
    same(out[:, 1], [row % 1009 for row in ids])
    if sparse:
        same(table.grad.indices, sorted(set(ids)))
        same(table.grad.data[:, 0], [2, 3, 4, 5, 7, 7])
        nd.sgd_update(table, table.grad, lr=1, out=table)
        same(table[2**32 + 1], [(2**32 + 1) % 1009 - 7] * 2)
        same(table[[0, 1, 8]].sum(), [0])
    else:
        same(table.grad[[*ids, 0, 1, 8], 0], [7, 2, 3, 4, 5, 7, 7, 0, 0, 0])


@sparse_or_dense
@pytest.mark.parametrize("id_dtype", ["int32", "float32"])
def test_small_ids_times_the_width_pass_2_32(id_dtype, sparse):
    needs_on_gpu(33)
    width = 1024
    ids = [2**21 - 1, 2**21, 2**22 - 1, 2**22, 2**22 + 3]
    table = nd.zeros((2**22 + 4, width))
    for value, row in enumerate(ids, 1):
        table.reshape(-1)[row * width + 5] = value
    out = trained(array(ids, id_dtype), table, None, sparse)
    same(out[:, 5], [1, 2, 3, 4, 5])
    gradient = table.grad.tostype("default") if sparse else table.grad
    same(gradient[[*ids, 0, 3], -1], [1] * 5 + [0, 0])


@pytest.mark.parametrize("stray", [None, 1, 64, 2**16, 2**17, 199_999])
def test_ids_that_are_sorted_or_nearly_so(stray):
    ids = np.arange(200_000) // 2 + 1
    if stray:
        ids[stray] = 0
    table = nd.zeros((100_001, 1))
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        out = nd.Embedding(array(ids), table, 100_001, 1, sparse_grad=True)
    out.backward()
    rows, counts = np.unique(ids, return_counts=True)
    same(table.grad.indices, rows)
    same(table.grad.data[:, 0], counts.tolist())


def test_the_largest_int32_id():
    needs_on_gpu(7)
    table = nd.zeros((2**31 + 1, 3), dtype="int8")
    table[2**31 - 1] = 9
    same(lookup(array([2**31 - 1], "int32"), table), [[9, 9, 9]])


def test_ids_out_of_range_clip_on_request_and_their_gradient_follows():
    table = nd.arange(6).reshape(6, 1)
    ids = [-1, 6, 3, 2**31 + 2, 2**32 + 1, -(2**40)]
    same(trained(ids, table, mode="clip")[:, 0], [0, 5, 3, 5, 5, 0])
    same(table.grad[:, 0], [2, 0, 0, 1, 0, 3])
    same(
        lookup(nd.array([np.nan, np.inf, -np.inf, 1e30, 2.9]), table, mode="clip")[:, 0],
        [0, 5, 0, 5, 2],
    )


def test_sparse_embedding_clips_on_a_dense_weight_backward_too():
    table = nd.ones((4, 1))
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        out = nd.contrib.SparseEmbedding(array([-3, 9, 9]), table, 4, 1, mode="clip")
    out.backward()
    same(table.grad.indices, [0, 3])
    same(table.grad.data, [[1], [2]])


@pytest.mark.parametrize("bad", [6, -1, 2**32 + 1, np.nan, np.inf])
def test_sparse_lookups_refuse_ids_out_of_range(bad):
    ids = np.zeros(100_000, type(bad))
    ids[[70_000, 90_000]] = bad
    dense, out = nd.ones((6, 2)), nd.zeros((100_000, 2))
    for table, sparse in [(dense, True), (dense.tostype("row_sparse"), False)]:
        with refused(IndexError, rf"data\[70000\] is {bad}, but `weight` has 6 rows"):
            lookup(array(ids), table, sparse, out=out)
    assert not out.asnumpy().any()


@pytest.mark.parametrize("op", [nd.Embedding, nd.contrib.SparseEmbedding])
@pytest.mark.parametrize("rows", [2**33, 2**63 - 1])
def test_row_sparse_weight(rows, op):
    stored = [3, 2**32, rows - 1]
    table = nd.sparse.row_sparse_array(([[1, 2], [3, 4], [5, 6]], stored), (rows, 2))
    ids = [rows - 1, 0, 2**32, 3, 0] * 100
    same(trained(ids, table, op=op)[:5], [[5, 6], [0, 0], [3, 4], [1, 2], [0, 0]])
    assert table.grad.stype == "row_sparse"
    same(table.grad.indices, [0, *stored])
    same(table.grad.data[:, 0], [200, 100, 100, 100])


def test_padding_gets_no_gradient_row():
    table = nd.ones((5, 2))
    same(trained([1, 3, 3], table, sparse=True, padding_idx=3)[:, 0], [1, 0, 0])
    same(table.grad.indices, [1])
    trained([3, 3], table, sparse=True, padding_idx=3)
    assert table.grad.indices.shape == (0,)


def test_two_lookups_merge_and_the_next_backward_replaces_them():
    table = nd.ones((50, 3))
    table.attach_grad(stype="row_sparse")
    gradient = table.grad
    for first, second, rows, sums in [
        ([40, 7, 40, 2], [7, 7, 49], [2, 7, 40, 49], [1, 21, 2, 10]),
        ([5, 5], [0, 5], [0, 5], [10, 12]),
    ]:
        with autograd.record():
            loss = lookup(first, table, True).sum() + 10 * lookup(second, table, True).sum()
        loss.backward()
        same(gradient.indices, rows)
        same(gradient.data[:, 0], sums)


def test_a_dense_term_fills_in_every_row():
    table = nd.ones((3, 1))
    table.attach_grad(stype="row_sparse")
    with autograd.record():
        (lookup([1], table, True).sum() + (table * table).sum()).backward()
    same(table.grad.indices, [0, 1, 2])
    same(table.grad.data[:, 0], [2, 3, 2])


@sparse_or_dense
def test_grad_req_add(sparse):
    table = nd.ones((4, 2))
    trained([0, 3], table, sparse=sparse, grad_req="add")
    with autograd.record():
        (lookup([3, 1], table, sparse) + lookup([3], table, sparse)).backward()
    same(table.grad.asnumpy()[:, 0], [1, 1, 0, 4])


@sparse_or_dense
def test_an_empty_batch_changes_nothing(sparse):
    table = nd.ones((5, 3))
    trained([1], table, sparse=sparse)
    with autograd.record():
        out = lookup([], table, sparse)
    out.backward()
    nd.sgd_update(table, table.grad, lr=0.5, out=table)
    assert out.shape == (0, 3)
    same(table, np.ones((5, 3), "float32"))


def test_ids_have_no_gradient():
    ids = nd.zeros(2)
    ids.attach_grad()
    with refused(ValueError, "Embedding: the ids in `data` have no gradient"):
        trained(ids, nd.ones((2, 2)))


@pytest.mark.parametrize("ids_of", [nd.contrib.arange_like, nd.argsort, nd.stop_gradient])
def test_ids_may_be_computed_from_a_variable(ids_of):
    x, table = nd.array([0, 1]), nd.ones((2, 2))
    x.attach_grad()
    table.attach_grad()
    with autograd.record():
        out = nd.Embedding(ids_of(x), table, 2, 2)
    out.backward()
    same(table.grad, np.ones((2, 2), "float32"))


def test_float_ids_are_refused_only_where_they_may_have_been_rounded():
    needs_on_gpu(17)
    giant, ids = nd.zeros((2**32, 1)), nd.array([5.0, 2.0**25])
    for call in (
        lambda: lookup(ids, giant),
        lambda: giant.take(ids),
        lambda: giant[ids],
        lambda: giant.__setitem__(ids, 1),
        lambda: nd.gather_nd(giant, ids.reshape(1, 2)),
        lambda: nd.pick(giant, ids[1:], axis=0),
        lambda: nd.sparse.retain(nd.sparse.zeros("row_sparse", giant.shape), ids),
        lambda: nd.sparse.row_sparse_array(([[1], [1]], ids), shape=giant.shape),
        lambda: giant.take(array([4096], "float16")),
    ):
        with refused(ValueError, "may have been rounded.*dtype='int64'"):
            call()
    same(lookup(nd.array([5.0, 2.0**24]), giant), [[0], [0]])
    same(lookup(array([2.0**31], "float64"), giant), [[0]])
    same(nd.arange(10).take(ids), [5, 9])
    same(giant[2**25], [0])


@linux_only
@pytest.mark.cpu_only
def test_a_lookup_allocates_its_output_and_under_one_percent_more():
    run_python("""
        table = nd.ones((100_000, 16))
        ids = nd.random.uniform(0, 100_000, 2**21 + 77)
        nd.Embedding(ids[:40_000], table, 100_000, 16, sparse_grad=True)
        used = peak_during(lambda: nd.Embedding(ids, table, 100_000, 16, sparse_grad=True))
        assert 0.99 < used / (ids.size * 16 * 4) < 1.01, used
    """)


@linux_only
@pytest.mark.cpu_only
def test_sparse_training_costs_memory_for_the_batch_only():
    run_python("""
        def train():
            table = nd.zeros((2**36, 16))
            table.attach_grad(stype="row_sparse")
            ids = nd.random.randint(0, 2**36, 2000, dtype="int64")
            for _ in range(3):
                with autograd.record():
                    out = nd.Embedding(ids, table, 2**36, 16, sparse_grad=True)
                out.backward()
                nd.sgd_update(table, table.grad, lr=1, out=table)
            assert (table[ids].asnumpy() == -3).all()
        import mmap
        assert peak_during(train) < 2000 * mmap.PAGESIZE + 16 * MIB
    """)


@linux_only
@pytest.mark.cpu_only
def test_a_giants_dense_gradient_stays_lazy():
    run_python("""
        def train():
            table = nd.zeros((2**36, 16))
            table.attach_grad()
            for row in (5, 2**35):
                with autograd.record():
                    out = nd.Embedding(nd.array([row], dtype="int64"), table, 2**36, 16)
                out.backward()
            assert table.grad[[5, 2**35], 0].asnumpy().tolist() == [0, 1]
        assert peak_during(train) < 16 * MIB
    """)
