"""The checks that every row of the operator table gets."""

import inspect

import numpy as np
import pytest

import widend as mx
from support.helpers import array, numpy_dtype, refused, same
from support.op_table import OPS
from support.op_table.rows import listed
from support.table_checks import check_values
from widend import _registry, autograd, nd

pytestmark = pytest.mark.each_device

SAMPLES = [(op, sample) for op in OPS for sample in op.samples]
DIFFERENTIABLE = [(op, sample) for op, sample in SAMPLES if op.differentiable]
WITH_OUT = [op for op in OPS if op.takes_out]


def arrays_for(op, sample):
    return [array(x) for x in op.draw(sample, "float32")]


def seeded(op, with_changed=False):
    """The row's function, which draws the same numbers in every call."""

    def function(*arrays, **params):
        mx.random.seed(5)
        return op.function(nd, with_changed)(*arrays, **params)

    return function


def test_every_public_operator_has_a_row():
    covered = {_registry.OPS.get(op.name) for op in OPS}
    public = {op for name, op in _registry.OPS.items() if not name.startswith("_")}
    assert public - covered == set()


@pytest.mark.parametrize("op, sample", SAMPLES, ids=str)
def test_values_in_every_dtype(op, sample):
    for dtype in op.dtypes:
        inputs = op.draw(sample, numpy_dtype(dtype))
        results = listed(seeded(op, True)(*map(array, inputs), **sample.params))
        check_values(op, sample, dtype, inputs, results)


class Differentiated:
    """A recorded call in float64, with a random gradient for each of its results."""

    def __init__(self, op, sample, inputs):
        self.arrays = [array(x) for x in inputs]
        self.positions = [i for i, given in enumerate(sample.inputs) if isinstance(given, tuple)]
        self.variables = [self.arrays[i] for i in self.positions]
        for variable in self.variables:
            variable.attach_grad()
        with autograd.record():
            self.heads = listed(op.function(nd)(*self.arrays, **sample.params))
        rng = np.random.default_rng(1)
        self.dys = [array(rng.normal(size=head.shape), head.dtype) for head in self.heads]


def moved(inputs, position, change):
    return [x + change if i == position else x for i, x in enumerate(inputs)]


@pytest.mark.parametrize("op, sample", DIFFERENTIABLE, ids=str)
def test_gradient_matches_finite_differences(op, sample):
    rng, inputs = np.random.default_rng(2), op.draw(sample, "float64")
    call = Differentiated(op, sample, inputs)
    autograd.backward(call.heads, call.dys)

    def loss(position, change):
        if op.loss:
            return op.loss(*moved(inputs, position, change), **sample.params)
        results = listed(op.reference(*moved(inputs, position, change), **sample.params))
        return sum(np.sum(dy.asnumpy() * y) for dy, y in zip(call.dys, results, strict=True))

    for position, variable in zip(call.positions, call.variables, strict=True):
        for _ in range(3):
            direction = rng.normal(size=variable.shape)
            derivative = (
                loss(position, 1e-7 * direction) - loss(position, -1e-7 * direction)
            ) / 2e-7
            assert variable.grad.shape == variable.shape
            assert np.sum(variable.grad.asnumpy() * direction) == pytest.approx(
                derivative, 1e-5, 1e-5
            )


@pytest.mark.parametrize("op, sample", DIFFERENTIABLE, ids=str)
def test_a_recorded_gradient_is_the_same_and_has_the_right_derivative_or_says_that_it_has_none(
    op, sample
):
    rng, inputs = np.random.default_rng(3), op.draw(sample, "float64")
    weights = [rng.normal(size=x.shape) for x in inputs]

    def energy(inputs, create_graph=False):
        """Its head gradients depend on the results, so even a linear operator's counts."""
        call = Differentiated(op, sample, inputs)
        with autograd.record():
            dys = [dy * (1 + head) for dy, head in zip(call.dys, call.heads, strict=True)]
            derivatives = autograd.grad(call.heads, call.variables, dys, create_graph=create_graph)
            terms = [
                (g * array(weights[i])).sum()
                for i, g in zip(call.positions, derivatives, strict=True)
            ]
            return call, nd.add_n(*terms)

    call, total = energy(inputs, create_graph=True)
    same(total, energy(inputs)[1].asnumpy(), 1e-9)
    try:
        total.backward()
    except RuntimeError as error:
        assert not op.twice and "cannot be differentiated again" in str(error)
        return
    for position, variable in zip(call.positions, call.variables, strict=True):
        direction = rng.normal(size=variable.shape)
        if op.name in ("linalg.potrf", "linalg.syevd"):
            direction += direction.swapaxes(-1, -2)
        up, down = (float(energy(moved(inputs, position, h * direction))[1]) for h in (1e-7, -1e-7))
        derivative = pytest.approx((up - down) / 2e-7, 1e-4, 1e-5 * (1 + abs(up)))
        assert np.sum(variable.grad.asnumpy() * direction) == derivative


@pytest.mark.parametrize("op, sample", [c for c in SAMPLES if c[0].takes_out], ids=str)
def test_out_receives_the_result_even_if_it_is_an_input(op, sample):
    arrays, function = arrays_for(op, sample), seeded(op)
    wanted = [x.asnumpy() for x in listed(function(*arrays, **sample.params))]
    fresh = [nd.full(want.shape, 99, dtype=want.dtype) for want in wanted]
    fits = [x for x in arrays if (x.shape, x.dtype) == (wanted[0].shape, wanted[0].dtype)]
    for first in [fresh[0], *fits[:1]]:
        out = [first, *fresh[1:]] if len(wanted) > 1 else first
        assert function(*arrays, **sample.params, out=out, name="ignored") is out
        for got, want in zip(listed(out), wanted, strict=True):
            same(got, want)


@pytest.mark.parametrize("op", WITH_OUT, ids=str)
def test_an_out_that_does_not_fit_is_refused_and_unchanged(op):
    sample = op.samples[0]
    arrays = arrays_for(op, sample)
    *others, last = listed(seeded(op)(*arrays, **sample.params))
    for misfit, kind in [
        (nd.ones((*last.shape, 2), dtype=last.dtype), ValueError),
        (nd.ones(last.shape, dtype="int8"), TypeError),
    ][: 1 if op.sized_by_out else 2]:
        outs = [*(x.ones_like() for x in others), misfit]
        with refused(kind, "`out`"):
            op.function(nd)(*arrays, **sample.params, out=outs)
        assert all((out.asnumpy() == 1).all() for out in outs)


@pytest.mark.parametrize("op, sample", [(op, op.samples[-1]) for op in WITH_OUT], ids=str)
def test_parameters_may_be_strings(op, sample):
    arrays, function = arrays_for(op, sample), seeded(op)
    results = listed(function(*arrays, **{key: str(value) for key, value in sample.params.items()}))
    for got, want in zip(results, listed(function(*arrays, **sample.params)), strict=True):
        same(got, want.asnumpy())


@pytest.mark.parametrize(
    "op, error",
    [(op, error) for op in OPS for error in op.errors],
    ids=lambda x: str(x[0] if type(x) is tuple else x),
)
def test_bad_calls_name_the_operator_and_the_values(op, error):
    sample, *kind, message = error
    with refused(kind[0] if kind else ValueError, f"^{op.name}: .*{message}"):
        op.function(nd)(*arrays_for(op, sample), **sample.params)


@pytest.mark.parametrize("op", WITH_OUT, ids=str)
def test_help_covers_each_argument(op):
    function = op.function(nd)
    names = list(inspect.signature(function).parameters)
    assert {"out", "name", *op.samples[0].params} <= set(names)
    assert all(f"\n{name}\n    " in function.__doc__ for name in names)
