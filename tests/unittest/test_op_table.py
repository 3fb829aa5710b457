"""The checks that every row of the operator table gets."""

import inspect
from pathlib import Path

import numpy as np
import pytest

from support.helpers import array, numpy_dtype, refused, same
from support.op_table import OPS, TESTED_ELSEWHERE
from widend import _registry, autograd, nd

pytestmark = pytest.mark.each_device

TOLERANCE = {"float64": 1e-12, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}
SAMPLES = [(op, sample) for op in OPS for sample in op.samples]


def widened(values):
    return values.astype("int64" if values.dtype.kind in "iub" else "float64")


def test_every_public_operator_has_a_row():
    covered = {_registry.OPS[name] for name in [*(op.name for op in OPS), *TESTED_ELSEWHERE]}
    public = {op for name, op in _registry.OPS.items() if not name.startswith("_")}
    assert public - covered == set()
    for name, file in TESTED_ELSEWHERE.items():
        assert name.split("_")[-1] in Path(__file__).with_name(file).read_text()


@pytest.mark.parametrize("op, sample", SAMPLES, ids=str)
def test_values_in_every_dtype(op, sample):
    for dtype in op.dtypes:
        inputs = sample.draw(numpy_dtype(dtype), op.positive, op.within)
        got = op.function(nd)(*map(array, inputs), **sample.params)
        want = np.asarray(op.reference(*map(widened, inputs), **sample.params))
        result_dtype = op.result_dtype or sample.params.get("dtype", dtype)
        if "int" in result_dtype:
            want = want.astype("int64")
        same(got, want.astype(numpy_dtype(result_dtype)), TOLERANCE.get(dtype, 0))


@pytest.mark.parametrize("op, sample", [c for c in SAMPLES if c[0].differentiable], ids=str)
def test_gradient_matches_finite_differences(op, sample):
    rng = np.random.default_rng(1)
    inputs = sample.draw("float64", op.positive, op.within)
    arrays = [array(x) for x in inputs]
    variables = [i for i, given in enumerate(sample.inputs) if isinstance(given, tuple)]
    for i in variables:
        arrays[i].attach_grad()
    with autograd.record():
        out = op.function(nd)(*arrays, **sample.params)
    dy = rng.normal(size=out.shape)
    out.backward(array(dy))

    def loss(i, change):
        moved = [x + change if j == i else x for j, x in enumerate(inputs)]
        return np.sum(dy * op.reference(*moved, **sample.params))

    for i in variables:
        for _ in range(3):
            direction = rng.normal(size=inputs[i].shape)
            slope = (loss(i, 1e-7 * direction) - loss(i, -1e-7 * direction)) / 2e-7
            assert arrays[i].grad.shape == inputs[i].shape
            assert np.sum(arrays[i].grad.asnumpy() * direction) == pytest.approx(slope, 1e-5, 1e-5)


@pytest.mark.parametrize("op, sample", SAMPLES, ids=str)
def test_out_receives_the_result_even_if_it_is_an_input(op, sample):
    arrays = [array(x) for x in sample.draw("float32", op.positive, op.within)]
    function = op.function(nd)
    want = function(*arrays, **sample.params).asnumpy()
    fits = [x for x in arrays if (x.shape, x.dtype) == (want.shape, want.dtype)]
    for out in [nd.full(want.shape, 99, dtype=want.dtype), *fits[:1]]:
        assert function(*arrays, **sample.params, out=out, name="ignored") is out
        same(out, want)


@pytest.mark.parametrize("op", OPS, ids=str)
def test_an_out_that_does_not_fit_is_refused_and_unchanged(op):
    sample = op.samples[0]
    arrays = [array(x) for x in sample.draw("float32", op.positive, op.within)]
    result = op.function(nd)(*arrays, **sample.params)
    for out, kind in [
        (nd.ones((*result.shape, 2), dtype=result.dtype), ValueError),
        (nd.ones(result.shape, dtype="int8"), TypeError),
    ]:
        with refused(kind, "`out`"):
            op.function(nd)(*arrays, **sample.params, out=out)
        assert out.asnumpy().all()


@pytest.mark.parametrize("op, sample", [(op, op.samples[-1]) for op in OPS], ids=str)
def test_parameters_may_be_strings(op, sample):
    arrays = [array(x) for x in sample.draw("float32", op.positive, op.within)]
    as_text = {name: str(value) for name, value in sample.params.items()}
    same(op.function(nd)(*arrays, **as_text), op.function(nd)(*arrays, **sample.params).asnumpy())


@pytest.mark.parametrize(
    "op, sample, kind, message", [(op, *error) for op in OPS for error in op.errors], ids=str
)
def test_bad_calls_name_the_operator_and_the_values(op, sample, kind, message):
    with refused(kind, f"^{op.name}: .*{message}"):
        op.function(nd)(*map(array, sample.draw("float32")), **sample.params)


@pytest.mark.parametrize("op", OPS, ids=str)
def test_help_covers_each_argument(op):
    function = op.function(nd)
    names = list(inspect.signature(function).parameters)
    assert {"out", "name", *op.samples[0].params} <= set(names)
    assert all(f"\n{name}\n    " in function.__doc__ for name in names)
