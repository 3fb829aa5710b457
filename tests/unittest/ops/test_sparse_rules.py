"""csr matrices, and which results stay sparse."""

import operator

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.helpers import DTYPES, FLOATS, array, numpy_dtype, refused, same
from support.storage_rules import RULES, operands
from widend import autograd, nd

pytestmark = pytest.mark.each_device

STYPES = ("default", "row_sparse", "csr")


def scattered(shape, seed=0, share=0.3):
    rng = np.random.default_rng(seed)
    rows_in_use = rng.random((shape[0], 1)) < 0.7
    return rng.integers(1, 5, shape) * (rng.random(shape) < share) * rows_in_use * 1.0


def same_parts(matrix, want):
    """Checks that a csr result is in the one canonical form."""
    reference = scipy.sparse.csr_matrix(want)
    for name in ("data", "indices", "indptr"):
        same(getattr(matrix, name), getattr(reference, name).tolist())


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")
@pytest.mark.parametrize("expression, stype", RULES)
def test_storage_types_and_values(expression, stype):
    got = eval(expression, operands(nd))
    assert got.stype == stype
    dense = {k: x.tostype("default") if k != "nd" else x for k, x in operands(nd).items()}
    same(got, eval(expression, dense).asnumpy().reshape(got.shape), 1e-6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_change_of_storage_type(dtype):
    values = scattered((6, 5)).astype(numpy_dtype(dtype))
    for source in STYPES:
        for target in STYPES:
            got = array(values).tostype(source).tostype(target)
            assert got.stype == target
            same(got, values)
            same(
                array(values).tostype(source).copyto(nd.zeros((6, 5), dtype=dtype, stype=target)),
                values,
            )
    same_parts(array(values).tostype("csr").astype("float64"), values.astype("float64"))


def test_constructors_sort_and_sum():
    want = [[0, 2, 4], [0, 0, 0], [5, 0, 0]]
    coo = scipy.sparse.coo_matrix(([5.0, 1, 2, 3], ([2, 0, 0, 0], [0, 2, 1, 2])))
    for matrix, dtype in [
        (nd.sparse.csr_matrix(([1, 2, 3, 5], [2, 1, 2, 0], [0, 3, 3, 4])), np.float32),
        (nd.sparse.csr_matrix((coo.data, (coo.row, coo.col))), np.float64),
        (nd.sparse.csr_matrix(want, dtype="int8"), np.int8),
        (nd.sparse.csr_matrix(coo), np.float64),
        (nd.sparse.array(scipy.sparse.csc_array(coo), dtype="float32"), np.float32),
        (nd.sparse.array(nd.array(coo.tocsr())), np.float64),
    ]:
        assert (matrix.stype, matrix.dtype, matrix.indices.dtype) == ("csr", dtype, np.int64)
        same_parts(matrix, want)
        matrix.check_format()
        same(matrix.asscipy().toarray(), want)
    same_parts(nd.sparse.csr_matrix((2, 3)), np.zeros((2, 3)))
    same_parts(nd.sparse.empty("csr", (2, 3)), np.zeros((2, 3)))


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda c: nd.sparse.csr_matrix(([1], [3], [0, 1]), (1, 3)), ValueError, "do not describe"),
        (lambda c: nd.sparse.csr_matrix(([1], ([2], [0])), (2, 2)), IndexError, r"row\[0\] is 2"),
        (lambda c: nd.sparse.csr_matrix(([1], ([0, 0], [0, 0]))), ValueError, "`row` has shape"),
        (lambda c: nd.sparse.csr_matrix(([], [], [0])), ValueError, "`shape` must be given"),
        (lambda c: nd.sparse.csr_matrix(c, (3, 3)), ValueError, "the source has shape"),
        (lambda c: nd.sparse.array([1]), TypeError, "must be sparse"),
        (lambda c: nd.ones(3).tostype("csr"), ValueError, "cannot have shape"),
        (
            lambda c: nd.sparse.csr_matrix(([1], nd.array([np.nan]), [0, 1]), (1, 2)),
            ValueError,
            "do not describe",
        ),
        (lambda c: c.__setitem__(slice(None), None), TypeError, "must hold numbers"),
        (lambda c: c[2], IndexError, "2 is out of range"),
        (lambda c: c[::2], TypeError, "with a step"),
        (lambda c: c[[0]], TypeError, "does not allow"),
        (lambda c: c.__setitem__(0, 1), TypeError, "does not allow"),
        (lambda c: c + nd.zeros((3, 3), stype="csr"), ValueError, r"\(3, 3\)"),
        (lambda c: nd.contrib.getnnz(c.tostype("default")), TypeError, "must be csr"),
    ],
)
def test_refusals(call, kind, message):
    with refused(kind, message):
        call(nd.ones((2, 3)).tostype("csr"))


SPARSE_PAIRS = hnp.array_shapes(min_dims=2, max_dims=2, min_side=0).flatmap(
    lambda shape: hnp.arrays("float32", (2, *shape), elements=st.sampled_from([0, 0, 1, -2]))
)


@given(SPARSE_PAIRS, st.sampled_from(STYPES), st.sampled_from(STYPES), st.data())
def test_arithmetic_slices_and_sums_match_numpy(pair, left, right, data):
    a, b = array(pair[0]).tostype(left), array(pair[1]).tostype(right)
    for op in (operator.add, operator.sub, operator.mul):
        same(op(a, b), op(*pair))
    key = tuple(data.draw(st.slices(n)) for n in a.shape)
    key = tuple(slice(s.start, s.stop) for s in key)
    same_parts(a.tostype("csr")[key], pair[0][key])
    same_parts(nd.concat(a.tostype("csr"), b.tostype("csr"), dim=0), np.concatenate(pair))
    for axis in (None, 0, 1):
        same(a.sum(axis), np.atleast_1d(pair[0].sum(axis)))
        same(a.norm(2, axis), np.atleast_1d(np.linalg.norm(pair[0], axis=axis)), 1e-6)
        same(nd.contrib.getnnz(a.tostype("csr"), axis), np.atleast_1d((pair[0] != 0).sum(axis)))


def test_a_result_is_dense_if_zeros_do_not_stay_zeros():
    c = nd.array([[0, 3]]).tostype("csr")
    for got, want in [(c.clip(1, 2), [[1, 2]]), (c / 0, [[np.nan, np.inf]])]:
        assert got.stype == "default"
        same(got, want)


def test_assignment_in_place_arithmetic_and_gradient_buffers():
    c = nd.zeros((2, 2), stype="csr")
    c[:] = np.eye(2)
    c *= 3
    c += nd.array([[0, 1], [0, -3]])
    same_parts(c, [[3, 1], [0, 0]])
    c.attach_grad("add")
    for _ in range(2):
        with autograd.record():
            y = c * c
        y.backward()
    same_parts(c.grad, [[12, 4], [0, 0]])


@pytest.mark.parametrize("left, right", [(a, b) for a in STYPES for b in STYPES])
@pytest.mark.parametrize("transpose_a, transpose_b", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_dot_and_its_gradients_in_every_storage_type(left, right, transpose_a, transpose_b):
    values, dy = [scattered((7, 5)), scattered((5, 4), 1, 0.6)], scattered((7, 4), 2, 1)
    flags = (transpose_a, transpose_b)
    factors = [
        array(x.T if t else x).tostype(s)
        for x, t, s in zip(values, flags, (left, right), strict=True)
    ]
    for x in factors:
        x.attach_grad()
    with autograd.record():
        out = nd.dot(*factors, *flags)
    out.backward(array(dy))
    same(out, values[0] @ values[1])
    for x, t, want in zip(factors, flags, (dy @ values[1].T, values[0].T @ dy), strict=True):
        same(x.grad, want.T if t else want)
    for stype in STYPES:
        forced = nd.dot(*factors, *flags, forward_stype=stype)
        assert forced.stype == stype
        same(forced, out.asnumpy())


@pytest.mark.parametrize("dtype", FLOATS)
def test_dot_with_long_rows_and_with_other_ranks(dtype):
    values, other = (
        x.astype(numpy_dtype(dtype))
        for x in (scattered((9, 900), share=0.9), scattered((900, 6), 1))
    )
    c, want = array(values).tostype("csr"), values.astype("f8") @ other.astype("f8")
    same(nd.dot(c, array(other)), want.astype(values.dtype))
    same(c @ array(other[:, 0]), want[:, 0].astype(values.dtype))
    same(nd.dot(c, array(other).reshape(900, 2, 3)), want.reshape(9, 2, 3).astype(values.dtype))
    same(nd.dot(array(other[:, 0]), c, transpose_b=True), want[:, 0].astype(values.dtype))


HUGE = 2**40


def giants():
    csr = nd.sparse.csr_matrix(([3, 4, 2], [5, HUGE - 1, HUGE - 1], [0, 2, 3]), (2, HUGE))
    return csr, nd.sparse.row_sparse_array(([[1, 2], [3, 0]], [7, HUGE - 1]), (HUGE, 2))


def test_giants_stay_sparse():
    c, r = giants()
    same((c * 2 + c * c - c.abs().clip(0, 3)).data, [12, 21, 6])
    same(nd.concat(c, c, dim=0)[1:3, HUGE - 2 :], [[0, 2], [0, 4]])
    same(c.take(array([1, 1, 0])).indices, [HUGE - 1, HUGE - 1, 5, HUGE - 1])
    same(c.sum(axis=1), [7, 2])
    same(c[0].norm(), [5])
    same(nd.add_n(r, -r / 2, r * r).sum(axis=0), [12, 5])
    same(r.mean(axis=0) * HUGE, [4, 2])
    same(r.take(array([HUGE - 1, 0])), [[3, 0], [0, 0]])
    same(r.tostype("row_sparse").size_array(), [2 * HUGE])
    same(nd.dot(nd.ones((1, 2)), c).indices, [5, HUGE - 1])


def test_a_linear_model_with_2_40_features_trains():
    features, weight = giants()
    weight.attach_grad()
    with autograd.record():
        scores = nd.dot(features, weight)
    scores.backward()
    same(scores, [[12, 0], [6, 0]])
    same(weight.grad.indices, [5, HUGE - 1])
    same(weight.grad.data, [[3, 3], [6, 6]])


@pytest.mark.parametrize("call", [nd.exp, nd.sort, nd.transpose, lambda x: x + 1, lambda x: x / x])
def test_making_a_giant_dense_is_refused_in_those_words(call):
    for giant in (*giants(), nd.zeros((2**62, 2**20), stype="row_sparse")):
        with refused(MemoryError, f"would make `.*`, a {giant.stype} array of shape .*, dense"):
            call(giant)
