"""row_sparse arrays, and SGD on them."""

import numpy as np
import pytest

from support.helpers import FLOATS, array, numpy_dtype, refused, same
from widend import autograd, nd
from widend.nd.sparse import RowSparseNDArray, csr_matrix, row_sparse_array

pytestmark = pytest.mark.each_device


def test_rows_are_sorted_and_repeats_summed():
    x = row_sparse_array(([[1, 2], [3, 4], [10, 20]], [4, 1, 4]))
    assert isinstance(x, RowSparseNDArray) and (x.shape, x.dtype) == ((5, 2), np.float32)
    same(x.indices, np.array([1, 4]))
    same(x.data, [[3, 4], [11, 22]])
    same(x, [[0, 0], [3, 4], [0, 0], [0, 0], [11, 22]])


def test_the_constructor_copies():
    data, rows = nd.ones((2, 1)), array([1, 3])
    x = row_sparse_array((data, rows), (4, 1))
    data[:], rows[:] = 5, 99
    same(x, [[0], [1], [0], [1]])


def test_other_sources():
    dense = np.array([[0, 0], [0, np.nan], [0, 0], [-1, 1]])
    for source in (dense, array(dense), row_sparse_array(dense)):
        same(row_sparse_array(source).indices, [1, 3])
        same(row_sparse_array(source), dense)
    for empty in (row_sparse_array((3, 2)), nd.sparse.zeros("row_sparse", (3, 2))):
        assert (empty.data.shape, empty.shape) == ((0, 2), (3, 2))


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: row_sparse_array(([[1]], [5]), (5, 1)), IndexError, r"indices\[0\] is 5"),
        (lambda: row_sparse_array(([[1]], [0, 1]), (5, 1)), ValueError, "do not make rows"),
        (lambda: row_sparse_array(([[1]], [0]), ()), ValueError, "cannot have shape"),
        (lambda: row_sparse_array(np.ones((2, 2)), (3, 2)), ValueError, "the source has shape"),
        (lambda: row_sparse_array((3, 2))[1], TypeError, "tostype"),
        (lambda: row_sparse_array((3, 2)).reshape(6), TypeError, "tostype"),
        (lambda: row_sparse_array((2**44, 2)).asnumpy(), MemoryError, "out of memory"),
        (lambda: row_sparse_array((2**44, 2)) + 1, MemoryError, "would make `lhs`"),
        (lambda: nd.sparse.retain(nd.ones((2, 2)), array([0])), TypeError, "must be row_sparse"),
        (lambda: row_sparse_array((3, 2)).retain(array([3])), IndexError, "is 3"),
    ],
)
def test_refusals(call, kind, message):
    with refused(kind, message):
        call()


def test_copies_stay_sparse_and_apart():
    x = row_sparse_array(([[1.5]], [2**40]), (2**41, 1))
    copy, integers = x.copy(), x.astype("int32")
    data = x.data
    data[:] = 9
    same(x.data, [[1.5]])
    nd.sgd_update(x, x, lr=1, out=x)
    same(copy.data, [[1.5]])
    same(integers.data, np.array([[1]], "int32"))
    copy[:] = 0
    assert copy.indices.size == 0


def test_copying_between_storage_types():
    sparse, dense = row_sparse_array((3, 1)), nd.ones((3, 1))
    sparse[:] = [[0], [2], [0]]
    same(sparse.indices, [1])
    same(sparse.copyto(dense), [[0], [2], [0]])
    same(sparse + dense, [[0], [4], [0]])


def test_retain_and_its_gradient():
    x = row_sparse_array(([[1], [2], [3]], [0, 2, 4]), (6, 1))
    x.attach_grad()
    with autograd.record():
        kept = nd.sparse.retain(x, array([4, 1, 4]))
    same(kept.indices, [1, 4])
    same(kept.data, [[0], [3]])
    kept.backward(nd.arange(6).reshape(6, 1))
    same(x.grad.asnumpy()[:, 0], [0, 1, 0, 0, 4, 0])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 5, 16, 130, 1030])
@pytest.mark.parametrize("lazy", [True, False])
def test_sgd_with_a_sparse_gradient(lazy, width, dtype):
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(3000, 1500, replace=False))
    weight = rng.integers(-8, 9, (3000, width)).astype("float64")
    grad = rng.integers(-8, 9, (1500, width)).astype("float64")
    want = weight.copy() if lazy else weight * 0.75
    want[rows] = weight[rows] * 0.75 - 0.5 * np.clip(grad / 2, -3, 3)
    step = row_sparse_array((array(grad, dtype), rows), weight.shape)
    settings = {"lr": 0.5, "wd": 0.5, "rescale_grad": 0.5, "clip_gradient": 3, "lazy_update": lazy}
    for table in (array(weight, dtype), array(weight, dtype).tostype("row_sparse")):
        same(nd.sgd_update(table, step, **settings), want.astype(numpy_dtype(dtype)))
        same(table, weight.astype(numpy_dtype(dtype)))
        nd.sparse.sgd_update(table, step, **settings, out=table)
        same(table, want.astype(numpy_dtype(dtype)))


def test_a_row_sparse_weight_gains_the_rows_that_are_trained():
    table = row_sparse_array(([[1], [2]], [5, 2**50]), (2**60, 1))
    step = row_sparse_array(([[10], [20]], [2**40, 2**50]), table.shape)
    nd.sgd_update(table, step, lr=0.5, out=table)
    same(table.indices, [5, 2**40, 2**50])
    same(table.data, [[1], [-5], [-8]])


WEIGHTS = np.array([[1, 2, 3], [4, 5, 6]], "float32")


@pytest.mark.parametrize(
    "make, want",
    [
        (lambda x: csr_matrix((x, [2, 0, 2], [0, 1, 3]), (2, 3)), [3, 4, 6]),
        (lambda x: csr_matrix((x, [1, 1, 0], [0, 3, 3]), (2, 3)), [2, 2, 1]),
        (lambda x: csr_matrix((x, ([1, 0, 1], [2, 1, 2])), (2, 3)), [6, 2, 6]),
        (lambda x: csr_matrix(nd.stack(x, 2 * x), dtype="float64").astype("float32"), [9, 12, 15]),
        (lambda x: row_sparse_array((x.reshape(1, 3), [1]), (2, 3)), [4, 5, 6]),
        (lambda x: row_sparse_array((nd.stack(x, x), [0, 0]), (2, 3)), [2, 4, 6]),
        (lambda x: row_sparse_array(nd.stack(x, x)), [5, 7, 9]),
        (lambda x: nd.sparse.array(nd.stack(x, x).tostype("csr")), [5, 7, 9]),
        (lambda x: nd.stack(0 * x, x).tostype("row_sparse").data, [5, 7, 9]),
        (lambda x: csr_matrix((x, [2, 1, 0], [0, 3]), (1, 3)).data, [9, 7, 5]),
    ],
)
def test_constructors_and_data_pass_the_gradient_on(make, want):
    x = nd.array([1, 2, 3])
    x.attach_grad()
    with autograd.record():
        loss = (make(x).tostype("default") * array(WEIGHTS)).sum()
    loss.backward()
    same(x.grad, want)


def test_the_gradient_of_a_giants_data_stays_sparse():
    x = row_sparse_array(([[1], [2]], [3, 2**59]), (2**60, 1))
    x.attach_grad()
    with autograd.record():
        loss = x.data.square().sum()
    loss.backward()
    same(x.grad.indices, [3, 2**59])
    same(x.grad.data, [[2], [4]])


@pytest.mark.parametrize(
    "make",
    [
        lambda: row_sparse_array(([[200], [100]], [1, 1]), dtype="uint8"),
        lambda: csr_matrix(([-100, -100], [0, 0], [0, 2]), dtype="int8"),
        lambda: csr_matrix(([2**62, 2**62], ([0, 0], [1, 1])), dtype="int64"),
        lambda: row_sparse_array((nd.array([[300]]), [0]), dtype="uint8"),
        lambda: nd.sparse.array(csr_matrix([[0, -1]]), dtype="uint8"),
    ],
)
def test_constructors_do_not_wrap(make):
    with refused(ValueError, "int"):
        make()


def test_integers_that_fit_are_kept():
    same(csr_matrix(([2**62, 2**62 - 1], ([0, 0], [0, 0])), dtype="int64"), [[2**63 - 1]])
    same(nd.sparse.array(csr_matrix([[0, 255.5]]), dtype="uint8"), [[0, 255]])


@pytest.mark.cpu_only
def test_a_lazy_giant_becomes_sparse_without_being_read():
    table = nd.zeros((2**20, 2**18))
    table[5, 7], table[2**20 - 1, 2**18 - 1], table[9, 9], table[11, 0] = 1, 2, 0, -0.0
    same(table.tostype("row_sparse").indices, [5, 2**20 - 1])
    same(table.tostype("csr").indices, [7, 2**18 - 1])
    same(table.tostype("csr").data, [1, 2])
