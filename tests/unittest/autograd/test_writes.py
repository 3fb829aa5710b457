"""Writes reach the array that they are meant for, with their gradients, or they are refused."""

import copy
import operator
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import widend as mx
from support.helpers import array, refused, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device


def variable(values):
    x = nd.array(values)
    x.attach_grad()
    return x


def through_a_row(x, y):
    y[1][:] = x * x


def out_into_a_row(x, y):
    nd.square(x, out=y[1])


def through_a_reshape(x, y):
    y.reshape(-1)[3:] = x * x


def through_a_view_that_was_made_before(x, y):
    with autograd.pause():
        row = y[1]
    (x * x).copyto(row)


def added_to_a_row(x, y):
    y[1] += x * x


def element_by_element(x, y):
    for i in range(3):
        y[1][i] = x[i] ** 2


def through_an_element(x, y):
    for i in range(3):
        nd.square(x[i], out=y[1][i])


@pytest.mark.parametrize(
    "write",
    [
        through_a_row,
        out_into_a_row,
        through_a_reshape,
        through_a_view_that_was_made_before,
        added_to_a_row,
        element_by_element,
        through_an_element,
    ],
)
def test_a_gradient_follows_a_write_through_a_view(write):
    x, y = variable([1, 2, 3]), nd.zeros((2, 3))
    with autograd.record():
        earlier_view = y.reshape(3, 2)
        write(x, y)
        total = y.sum() + 10 * earlier_view[2].sum()
    total.backward()
    same(y, [[0, 0, 0], [1, 4, 9]])
    same(x.grad, [2, 44, 66])


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(1, 4), st.integers(0, 3)), max_size=5))
def test_any_writes_to_ranges_give_the_gradient_of_what_is_left_or_are_refused(writes):
    x, y, slopes = variable([1]), nd.zeros(8), np.zeros(8)
    with autograd.record():
        for first, count, slope in writes:
            part = y[first : first + count]
            try:
                part[:] = x * slope if slope else 5
            except mx.MXNetError:
                continue
            slopes[first : first + count] = slope
        total = (y * nd.arange(8)).sum() + 0 * x
    total.backward()
    same(x.grad, [slopes @ np.arange(8)])


def test_a_tracked_array_cannot_be_changed_through_a_view():
    x = variable([[1, 2], [3, 4]])
    unrecorded = x[0]
    with autograd.record():
        y = x * 2
        for view in (y[0], y.reshape(-1), x[1], unrecorded, y[0, 0]):
            with refused(RuntimeError, "in-place write"):
                view[:] = 0
    same(y, [[2, 4], [6, 8]])


def test_a_write_into_a_temporary_copy_is_refused():
    x, y = nd.array([1, 2, 3]), nd.zeros((3, 2))
    csr = nd.eye(3).tostype("csr")
    for write in (
        "nd.square(x, out=y[:, 1])",
        "nd.square(x, out=y[[0, 1, 2], 0])",
        "nd.zeros((2, 3), out=y.T)",
        "x.copyto(y[:, 0])",
        "y[:, 1][0] = 5",
        "y[:, 1][:] += 1",
        "y[:, 1][0 if x.size else 1] = 5",
        "y[:, 1].detach()[0] = 5",
        "y[::2][0][0] = 5",
        "y.T[0] = x",
        "y[y == 0][0] = 5",
        "y.flatten()[0] = 5",
        "csr.data[:] = 5",
        "csr[0][:] = 5",
    ):
        with refused(ValueError, "temporary copy"):
            exec(write, {"nd": nd, "x": x, "y": y, "csr": csr})
    assert not y.asnumpy().any()


def test_a_copy_with_a_name_can_be_written():
    y = nd.zeros((3, 2))
    for _ in range(2):
        column = y[:, 1]
        column[0] = 5
        nd.negative(column, out=column)
        y[:, 0] += column
    same(y, [[-10, 0], [0, 0], [0, 0]])


def test_an_element_keeps_its_value_and_a_write_to_it_reaches_the_vector():
    x = nd.arange(4)
    first = x[0]
    x[0], x[3] = x[3], x[0]
    x[1][:] = 7
    third = x[2]
    third += 10
    same(first, [0])
    same(x, [3, 7, 12, 0])
    y = nd.arange(4).reshape(2, 2)
    y[0, 0], y[1, 1] = y[1, 1], y[0, 0]
    same(y, [[3, 1], [2, 0]])


@pytest.mark.parametrize("shuffle", [random.Random(1).shuffle, np.random.RandomState(1).shuffle])
@pytest.mark.parametrize("shape", [(20,), (20, 1), (20, 3)])
@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_shuffle_keeps_every_row(shuffle, shape):
    values = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    x = array(values)
    shuffle(x)
    assert x.asnumpy().tolist() != values.tolist()
    same(np.sort(x.asnumpy(), 0), values)


def test_rows_and_slices_swap():
    x, y = nd.arange(8).reshape(4, 2), nd.zeros((2, 2))
    x[0], x[1] = x[1], x[0]
    x[0], x[1], x[2], x[3] = x[1], x[2], x[3], x[0]
    same(x[:, 0], [0, 4, 6, 2])
    x[:2], y[:] = y[:], x[:2]
    same(nd.concat(x, y, dim=0)[:, 0], [0, 0, 6, 2, 0, 4])


def test_rows_that_were_kept_stay_views():
    x, rows = nd.zeros((2, 2)), [None] * 3
    rows[0], rows[1] = x[0], x[1]
    x[0] = 1
    rows[2] = x[1]
    x[1] += 2
    x[0], x[1] = x[0] + 10, x[1] + 10
    same(nd.concat(*rows, dim=0), [11, 11, 12, 12, 12, 12])


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "imod", "ifloordiv", "ipow"])
def test_augmented_assignment_is_in_place(name):
    values = np.array([[3, 4], [5, 6]], "float32")
    x = array(values)
    row = x[0]
    assert getattr(operator, name)(x, 2) is x
    same(row, getattr(operator, name)(values, 2)[0])


def test_a_power_of_a_tracked_array_rebinds_its_name():
    x = variable([3])
    with autograd.record():
        y = x
        y **= 2
    y.backward()
    same(nd.concat(x, y, x.grad, dim=0), [3, 9, 6])


def test_an_array_made_of_tracked_ones_is_tracked():
    x = variable([1, 2, 3])
    with autograd.record():
        made = [
            nd.array([x, x * 2]),
            nd.array([[x[0]], [[5]], [x[0]]], dtype="float64"),
            nd.array(x),
        ]
        y = nd.zeros((2, 3))
        y[:] = [x, x]
        total = nd.add_n(*(z.sum() for z in (*made, y, copy.copy(x))))
    total.backward()
    same(x.grad, [9, 7, 7])


def test_a_tracked_array_is_refused_where_a_number_is_taken():
    x = variable([2])
    with autograd.record(), refused(TypeError, "has no gradient"):
        nd.LeakyReLU(nd.ones(2), slope=x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("lend", [np.asarray, np.from_dlpack, lambda x: np.asarray(memoryview(x))])
@pytest.mark.parametrize("early", [True, False])
def test_backward_notices_another_librarys_write(lend, early):
    for writes in (False, True):
        x, factor = variable([1, 2]), nd.array([3, 4])
        shared = lend(factor) if early else None
        with autograd.record():
            y = x * factor
        shared = shared if early else lend(factor)
        if not writes or not shared.flags.writeable:
            y.backward()
            same(x.grad, [3, 4])
            continue
        shared[1] = 0
        del shared
        with refused(RuntimeError, "overwritten"):
            y.backward()


def test_grad_does_not_copy_a_gradient_that_is_a_view():
    x = nd.ones((2, 2**9, 2**10))
    x.attach_grad()
    with autograd.record():
        y = nd.FullyConnected(x, nd.ones((1, 2**10)), num_hidden=1, no_bias=True, flatten=False)
    with mx.profiler.Profile() as profile:
        [gradient] = autograd.grad(y, [x])
    assert max(call.peak for call in profile._snapshot().calls) < 1.5 * 4 * x.size
    assert (gradient.asnumpy() == 1).all()
