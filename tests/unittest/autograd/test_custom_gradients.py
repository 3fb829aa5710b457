"""`autograd.grad`, `mark_variables`, `Function`, the modes, and calls with several results."""

import gc
import json
import weakref

import numpy as np
import pytest

import widend as mx
from support.helpers import array, linux_only, refused, run_python, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device


def variable(values, **options):
    x = array(values, "float64")
    x.attach_grad(**options)
    return x


def test_modes():
    def modes():
        return autograd.is_recording(), autograd.is_training()

    with autograd.train_mode():
        assert modes() == (False, True)
        with autograd.record(), autograd.predict_mode():
            assert modes() == (True, False)
    assert (autograd.set_recording(True), autograd.set_training(True)) == (False, False)
    assert (autograd.set_recording(False), autograd.set_training(False)) == (True, True)


def test_grad_returns_new_arrays_and_leaves_the_buffers_alone():
    x, y, dy = variable([1, 2]), variable([3, 4]), array([5.0, 6])
    with autograd.record():
        z = x + y
    dx, other = autograd.grad(z, [x, y], dy, retain_graph=True)
    dx += 1
    same(other, [5, 6])
    same(dy, [5, 6])
    same(x.grad, [0, 0])
    for stranger, message in [
        (variable([1]), "not computed from variable 1"),
        (z, "no attach_grad"),
    ]:
        with refused(ValueError, message):
            autograd.grad(z, [x, stranger])
    same(autograd.grad(z, x)[0], [1, 1])
    with refused(RuntimeError, "retain_graph"):
        autograd.grad(z, x)


def test_grad_of_a_giant_table_is_sparse():
    table = nd.zeros((2**40, 2), stype="row_sparse")
    table.attach_grad()
    with autograd.record():
        rows = nd.Embedding(array([2**39] * 3), table, *table.shape)
    (gradient,) = autograd.grad(rows, table)
    same(gradient.indices, [2**39])
    same(gradient.data, [[3, 3]])


def test_derivatives_of_any_order():
    x = variable([0.5, 2])
    with autograd.record():
        wave, cubic = x.sin()[::-1], (x**3).sum()
        for _ in range(3):
            (wave,), (cubic,) = (autograd.grad(y, x, create_graph=True) for y in (wave, cubic))
    same(wave, -np.cos([0.5, 2]), 1e-15)
    same(cubic, [6, 6])
    autograd.backward([wave, cubic])
    same(x.grad, np.sin([0.5, 2]), 1e-15)


def test_a_constant_gradient_has_a_slope_of_zero():
    x = variable([1, 2])
    x.grad[:] = 9
    with autograd.record():
        (slope,) = autograd.grad(x.sum(), x, create_graph=True)
    slope.backward()
    same(x.grad, [0, 0])


def test_mark_variables_uses_the_callers_buffers():
    x, y, buffers = nd.ones(2), nd.ones(2), [nd.ones(2), nd.ones(2)]
    autograd.mark_variables([x, y], buffers, ["write", "add"])
    with autograd.record():
        z = 2 * x + 3 * y
    z.backward()
    same(nd.stack(*buffers, x.grad), [[2, 2], [4, 4], [2, 2]])
    with refused(ValueError, r"variable 1 is float32 of shape \(2,\).* shape \(3,\)"):
        autograd.mark_variables([y, x], [nd.ones(2), nd.ones(3)])
    same(y.grad, [4, 4])


def test_only_some_results_of_a_call_are_used():
    x = variable([[1, 2, 3]])
    with autograd.record():
        first, _, last = x.split(3)
        y = first * last + last
    y.backward()
    same(x.grad, [[3, 0, 2]])


@pytest.mark.cpu_only
def test_a_lookup_at_the_end_of_a_very_long_chain_of_views():
    x = variable(np.ones((4, 2)), stype="row_sparse")
    with autograd.record():
        y = x[1:]
        for _ in range(50_000):
            y = y.reshape(-1).reshape(3, 2)
        y = y[1:].take(array([1]))
    y.backward()
    same(x.grad.indices, [3])
    same(x.grad.data, [[1, 1]])


class Polar(autograd.Function):
    def forward(self, radius, angle):
        assert not autograd.is_recording()
        x, y = radius * angle.cos(), radius * angle.sin()
        self.save_for_backward(radius, x, y)
        return x, y

    def backward(self, dx, dy):
        radius, x, y = self.saved_tensors
        return (dx * x + dy * y) / radius, dy * x - dx * y


def test_a_function_with_several_inputs_and_results():
    radius, angle = variable([2]), variable([0.5])
    polar = Polar()
    with autograd.record():
        x, _ = polar(radius * 1, angle)
    x.backward()
    same(radius.grad, [np.cos(0.5)], 1e-15)
    same(angle.grad, [-2 * np.sin(0.5)], 1e-15)
    with refused(RuntimeError, "only once"):
        polar(radius, angle)
    same(Polar()(radius, angle)[0], x.asnumpy())


def test_a_function_that_saves_its_results_goes_with_them():
    polar = Polar()
    with autograd.record():
        results = polar(variable([2]), variable([0.5]))
    alive = weakref.ref(polar)
    del polar
    assert alive() is not None
    del results
    gc.collect()
    assert alive() is None


def test_a_function_notices_an_overwritten_input():
    radius, angle = array([2.0]), variable([0.5])
    with autograd.record():
        x, _ = Polar()(radius, angle)
    radius += 1
    with refused(RuntimeError, "saved array 0 was overwritten"):
        x.backward()


@pytest.mark.parametrize(
    "answer, kind, message",
    [
        (lambda dy: 1 / 0, ZeroDivisionError, "division"),
        (lambda dy: (dy, dy), ValueError, "2 gradients for 1 inputs"),
        (lambda dy: dy[:1], ValueError, r"its gradient is float64 of shape \(1,\)"),
        (lambda dy: dy.__imul__(2), ValueError, "read-only"),
        (lambda dy: 3, TypeError, "must hold NDArrays"),
    ],
)
def test_a_faulty_backward_raises_and_changes_nothing(answer, kind, message):
    faulty = type(
        "Faulty",
        (autograd.Function,),
        {"forward": lambda _, x: x, "backward": lambda _, dy: answer(dy)},
    )
    x = variable([1, 2])
    with autograd.record():
        y = faulty()(x) + x
    with pytest.raises(kind, match=message):
        y.backward()
    same(x.grad, [0, 0])


@linux_only
@pytest.mark.cpu_only
@pytest.mark.measures_memory
def test_deep_graphs_do_not_leak():
    run_python("""
        def deep(finish):
            x = nd.ones((1, 2))
            x.attach_grad()
            with autograd.record():
                y = x
                for _ in range(25_000):
                    y = nd.concat(*nd.split(y.relu(), 2)).abs()
                finish(x, y)
        ends = [
            lambda x, y: None,
            lambda x, y: y.backward(),
            lambda x, y: autograd.grad(y, x, create_graph=True)[0].backward(),
        ]
        sizes = []
        for _ in range(3):
            for finish in ends:
                deep(finish)
            sizes.append(resident())
        assert sizes[2] - sizes[1] < 20 * MIB, sizes
    """)


def test_grad_copies_a_gradient_only_if_something_else_has_it():
    class Lent(autograd.Function):
        def forward(self, x):
            return x * 1

        def backward(self, dy):
            return nd.from_dlpack(lent) if dy.context == mx.cpu() else nd.array(lent)

    lent, dy = np.ones(1000, "float32"), nd.ones(1000)
    x, y, z = (nd.ones(1000) for _ in range(3))
    autograd.mark_variables([x, y, z], [nd.zeros(1000) for _ in range(3)])
    with autograd.record():
        own, passed_on, shared, foreign = nd.exp(x), x.reshape(1000), nd.exp(x + y), Lent()(z)
    with mx.profiler.Profile() as profile:
        autograd.grad(own, [x], dy)
    assert json.loads(profile.dumps(format="json"))["Time"]["autograd"]["grad"]["Allocated"] == 4

    results = [
        *autograd.grad(passed_on, [x], dy),
        *autograd.grad(shared, [x, y, x], dy),
        *autograd.grad(foreign, [z], dy),
    ]
    for number, result in enumerate(results):
        result[:] = -number
    same(nd.stack(*results, dy)[:, 0], [0, -1, -2, -3, -4, 1])
    assert lent[0] == 1
