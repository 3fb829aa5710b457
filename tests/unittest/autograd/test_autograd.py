"""Recording and the reverse walk."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.helpers import array, refused, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device


def variable(values, **options):
    x = nd.array(values)
    x.attach_grad(**options)
    return x


def test_the_unused_results_of_a_freed_call_are_constants_too():
    x, state = variable([1, 2]), nd.zeros(1)
    for _ in range(2):
        with autograd.record():
            output, state = nd.split(x * 2 + state, 2, axis=0)
        output.backward()
        same(x.grad, np.array([2, 0], "float32"))


def test_scopes_nest_and_belong_to_their_thread():
    def modes():
        return autograd.is_recording(), autograd.is_training()

    seen = []
    with autograd.record():
        seen.append(modes())
        with autograd.pause():
            seen.append(modes())
        with autograd.record(train_mode=False):
            seen.append(modes())
        other = threading.Thread(target=lambda: seen.append(modes()))
        other.start()
        other.join()
    assert [*seen, modes()] == [(True, True), (False, False), (True, False), *[(False, False)] * 2]


def test_a_scope_can_be_entered_again():
    scope = autograd.record()
    for _ in range(2):
        with scope, scope:
            assert autograd.is_recording()
        assert not autograd.is_recording()


def test_grad_req():
    for grad_req, want in [("write", [2, 4]), ("add", [4, 8])]:
        x = variable([1, 2], grad_req=grad_req)
        same(x.grad, [0, 0])
        for _ in range(2):
            with autograd.record():
                y = x * x
            y.backward()
        same(x.grad, want)
    assert variable([1], grad_req="null").grad is None and nd.ones(1).grad is None
    with refused(ValueError, "`grad_req` must be one of"):
        variable([1], grad_req="sum")
    with refused(ValueError, "attach_grad: a csr array cannot have shape"):
        variable([1], stype="csr")


def test_a_gradient_buffer_has_the_arrays_dtype():
    x = nd.ones((2, 2), dtype="float16")
    x.attach_grad(stype="row_sparse")
    assert (x.grad.dtype, x.grad.stype) == (x.dtype, "row_sparse")


def test_shared_results_and_several_heads():
    x = variable([3])
    with autograd.record():
        square = x * x
        cube = square * x
        total = square + cube
    autograd.backward([total, square, x], [None, nd.array([10]), nd.array([100])])
    same(x.grad, [6 + 27 + 60 + 100])


def test_pause_and_detach_cut_the_graph():
    x = variable([3])
    with autograd.record():
        with autograd.pause():
            constant = x * 2
        y = constant * x + x.detach() * x
    y.backward()
    same(x.grad, [9])


def test_a_variable_that_gets_nothing_gets_zeros():
    x = variable([3])
    x.grad[:] = 5
    with autograd.record():
        (x > 0).backward()
    same(x.grad, [0])


def test_a_second_backward_needs_retain_graph():
    x = variable([3])
    with autograd.record():
        y = x * x
        first, second = y + 1, y + 2
    first.backward(retain_graph=True)
    first.backward()
    for head in (first, second):
        with refused(RuntimeError, "retain_graph=True"):
            head.backward()
    with autograd.record():
        (y * x).backward()  # A result whose graph was freed is a constant.
    same(x.grad, [9])


def test_backward_needs_a_recording_and_a_gradient_that_fits():
    x = variable([1, 2])
    with refused(RuntimeError, r"not computed under autograd.record\(\)"):
        (x * 2).backward()
    with autograd.record():
        y = x * 2
    for gradient in (nd.ones(3), nd.ones(2, dtype="float64")):
        with refused(ValueError, "but its gradient is"):
            y.backward(gradient)
    with refused(TypeError, "NDArrays"):
        y.backward([1, 1])
    y.backward()
    same(x.grad, [2, 2])


def test_in_place_writes_while_recording_are_refused():
    x, plain = variable([1, 2]), nd.zeros(2)
    with autograd.record():
        for write in (
            lambda: x.__iadd__(1),
            lambda: x.__setitem__(0, 5),
            lambda: x.__setitem__([0], 5),
            lambda: x.__setitem__(slice(None), plain),
            lambda: (x + plain).__setitem__(slice(1), x[1]),
        ):
            with refused(RuntimeError, "in-place"):
                write()
    same(x, [1, 2])


def test_a_whole_untracked_array_can_receive_a_tracked_value():
    x, total, copy = variable([1, 2]), nd.ones(2), nd.zeros(2)
    with autograd.record():
        total += x * 3
        copy[:] = total
    copy.backward()
    same(x.grad, [3, 3])


def test_overwriting_a_value_that_backward_needs_is_an_error():
    x, other = variable([1, 2]), variable([5])
    with autograd.record():
        y = x * x + other
    x[0] = 7
    with refused(RuntimeError, "broadcast_mul: the gradient needs `rhs`.*was overwritten"):
        y.backward()
    same(other.grad, [0])
    with autograd.record():
        y = x * 3
    x[0] = 8  # No gradient that is wanted reads x.
    y.backward()
    same(x.grad, [3, 3])


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize(
    "read, rows, values",
    [
        (lambda w: w[:].take(array([7, 2**33])), [7, 2**33], [[1] * 4] * 2),
        (lambda w: w[2**32 :].take(array([7, 7])), [2**32 + 7], [[2] * 4]),
        (lambda w: w.reshape(-1, 2).take(array([2**34 + 1])), [2**33], [[0, 0, 1, 1]]),
        (lambda w: w[[2**33, 5], 1], [5, 2**33], [[0, 1, 0, 0]] * 2),
        (lambda w: w[2**33], [2**33], [[1] * 4]),
        (lambda w: w.reshape(-1)[3:6], [0, 1], [[0, 0, 0, 1], [1, 1, 0, 0]]),
    ],
)
@pytest.mark.cpu_only
def test_a_gradient_stays_partial_through_views_of_a_giant(read, rows, values, stype):
    table = nd.zeros((2**34, 4))
    table.attach_grad(stype=stype)
    with autograd.record():
        read(table).backward()
    same(table.grad.tostype("default")[rows] if stype != "default" else table.grad[rows], values)
    if stype == "row_sparse":
        same(table.grad.indices, rows)


def test_a_gradient_stays_sparse_through_a_copy():
    table = nd.zeros((2**50, 2), stype="row_sparse")
    table.attach_grad()
    with autograd.record():
        nd.Embedding(array([9, 2**40]), table.copy(), 2**50, 2).backward()
    same(table.grad.indices, [9, 2**40])


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_threads_adding_to_one_gradient_lose_nothing(stype):
    table = variable([[0] * 2000] * 4, grad_req="add", stype=stype)

    def work(_):
        for _ in range(300):
            with autograd.record():
                table.take(array([1], "int64").as_in_context(table.context)).backward()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    same(table.grad.asnumpy()[1], [600] * 2000)


def test_a_head_gradient_may_be_the_buffer_that_is_about_to_change():
    x = variable([1, 2])
    x.grad[:] = [10, 20]
    with autograd.record():
        y = x.take(array([1, 0]))
    y.backward(x.grad)
    same(x.grad, [20, 10])


def test_a_lookup_in_a_computed_table():
    x = variable([[1], [2], [3]])
    with autograd.record():
        y = nd.Embedding(array([2, 2, 0]), x * x, 3, 1, sparse_grad=True)
    y.backward()
    same(x.grad, [[2], [0], [12]])


@pytest.mark.cpu_only
def test_a_very_deep_graph_neither_recurses_nor_overflows():
    x = variable([0])
    for differentiate in (True, False):
        with autograd.record():
            y = x
            for _ in range(100_000):
                y = y + x
        if differentiate:
            y.backward()
        del y
    same(x.grad, [100_001])


@pytest.mark.parametrize("dtype, uses", [("bfloat16", 608), ("float16", 2400)])
@pytest.mark.parametrize("use", [lambda x: x * 1, lambda x: x[[0, 1]]])
def test_the_gradients_of_many_uses_add_up_wide(use, dtype, uses):
    x = nd.ones(2, dtype=dtype)
    x.attach_grad()
    with autograd.record():
        y = nd.add_n(*(use(x) for _ in range(uses)))
    same(autograd.grad(y, x, retain_graph=True)[0], x.asnumpy() * x.dtype(uses))
    y.backward()
    same(x.grad, [uses] * 2)


@pytest.mark.parametrize("width", [1, 2, 300])
def test_the_gradients_of_16_bit_slices_add_up_wide_where_they_overlap(width):
    x = nd.ones((600, 2), dtype="bfloat16")
    x.attach_grad()
    starts = range(0, 600 - width)
    with autograd.record():
        y = nd.concat(*(x[1:][i : i + width] for i in starts), dim=0)
    y.backward()
    counts = np.concatenate([[0], np.convolve(np.ones(len(starts)), np.ones(width))])
    same(x.grad, np.stack([counts, counts], axis=1).astype(x.dtype))


def test_a_loss_that_was_changed_after_it_was_recorded_is_refused():
    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        loss = x.sum()
    loss /= 4
    with refused(RuntimeError, "changed in place after it was recorded"):
        loss.backward()
