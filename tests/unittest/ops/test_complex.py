"""complex64 and complex128 arrays, against NumPy."""

import operator
import pickle

import numpy as np
import pytest

import widend as mx
from support.helpers import array, refused, same
from support.op_table import OPS
from support.op_table.rows import listed
from widend import autograd, nd

pytestmark = pytest.mark.each_device
each_dtype = pytest.mark.parametrize("dtype", ["complex64", "complex128"])
TOLERANCE = {"complex64": 1e-5, "complex128": 1e-13}

# These only move or add up elements, so they treat real and imaginary parts alike.
LINEAR = """
    reshape Reshape reshape_like flatten expand_dims squeeze transpose swapaxes depth_to_space
    space_to_depth concat concatenate stack split slice slice_axis slice_like flip tile repeat
    take pad broadcast_to broadcast_axes broadcast_like identity stop_gradient make_loss
    negative sum mean add_n broadcast_add broadcast_sub elemwise_add elemwise_sub zeros_like
"""
OTHERS = """
    broadcast_mul broadcast_div broadcast_power elemwise_mul elemwise_div abs real imag conj cast
    ones_like shape_array size_array
"""


def drawn(*shape, dtype="complex128", seed=0):
    re, im = np.random.default_rng(seed).normal(size=(2, *shape))
    return np.asarray(re + 1j * im).astype(dtype)


def complex_inputs(op, sample, dtype):
    pairs = zip(
        op.draw(sample, "float64", 1), op.draw(sample, "float64", 2), sample.inputs, strict=True
    )
    return [
        np.asarray(re + 1j * im, dtype) if type(given) is tuple else re for re, im, given in pairs
    ]


@each_dtype
@pytest.mark.parametrize("op", [op for op in OPS if op.name in LINEAR.split()], ids=str)
def test_a_linear_operator_and_its_gradient_work_on_each_part(op, dtype):
    def outcome(inputs, part):
        arrays = [array(part(x) if x.dtype.kind == "c" else x) for x in inputs]
        variables = [a for a, x in zip(arrays, inputs, strict=True) if x.dtype.kind == "c"]
        for variable in variables:
            variable.attach_grad()
        with autograd.record():
            results = listed(op.plain(nd)(*arrays, **sample.params))
        autograd.backward(results, [array(part(drawn(*y.shape, dtype=dtype))) for y in results])
        return [
            x.asnumpy() for x in results + [v.grad for v in variables if op.name != "make_loss"]
        ]

    for sample in op.samples:
        inputs = complex_inputs(op, sample, dtype)
        if sample.params.get("constant_value") or inputs[0].dtype.kind != "c":
            continue
        parts = zip(outcome(inputs, np.real), outcome(inputs, np.imag), strict=True)
        for got, (re, im) in zip(outcome(inputs, np.asarray), parts, strict=True):
            same(got, np.asarray(re + 1j * im, dtype), TOLERANCE[dtype])


@pytest.mark.parametrize(
    "op", [op for op in OPS if op.name not in (LINEAR + OTHERS).split()], ids=str
)
def test_every_other_operator_refuses_them(op):
    sample = op.samples[0]
    inputs = [array(x.astype("complex64")) for x in op.draw(sample, "float32")]
    params = sample.params if inputs else {**sample.params, "dtype": "complex64"}
    with refused(TypeError, "complex64.* only with real numbers"):
        op.plain(nd)(*inputs, **params)


@each_dtype
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow"])
def test_arithmetic(name, dtype):
    function, a, b = (
        getattr(operator, name),
        drawn(3, 700, dtype=dtype),
        drawn(700, dtype=dtype, seed=1),
    )
    same(function(array(a), array(b)), function(a, b), 10 * TOLERANCE[dtype])
    for number in (2, -3, 0.5, 1 - 2j, np.complex64(1j)):
        same(function(array(a), number), function(a, number).astype(dtype), 10 * TOLERANCE[dtype])
        same(function(number, array(a)), function(number, a).astype(dtype), 10 * TOLERANCE[dtype])
    same(function(array(a.real), 2j), function(a.real, 2j).astype(dtype), 10 * TOLERANCE[dtype])


@each_dtype
def test_extreme_values(dtype):
    big = np.finfo(dtype).max / 4
    x = array([big + big * 1j, 3 + 4j, complex(np.inf, np.nan), 0], dtype)
    same(abs(x), np.array([big * 2**0.5, 5, np.inf, 0], np.finfo(dtype).dtype), 1e-6)
    same((x / x)[:2], np.ones(2, dtype))
    same(array([1j, 0], dtype) ** 2, np.array([-1, 0], dtype))
    same(nd.ones(2**25 + 2, dtype=dtype).sum() * 1j, np.array([(2**25 + 2) * 1j], dtype))


FORMULAS = {
    "product": lambda a, b: a * b * a,
    "quotient": lambda a, b: a / b - 2j / a,
    "power": lambda a, b: a**3 + b ** (0.5 + 1j),
    "parts": lambda a, b: a.real * b.imag * 1j + a.conj() * b,
    "modulus": lambda a, b: abs(a * b) * (1 + 0j),
    "indexing": lambda a, b: a[[1, 1, 0], 1:] * b[::-1][:2],
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_a_gradient_has_the_derivatives_along_both_parts(formula):
    values = [drawn(2, 3), drawn(3, seed=1)]
    arrays = [*map(array, values)]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        y = formula(*arrays)
    same(y, formula(*values), 1e-12)
    dy = drawn(*y.shape, seed=2)
    y.backward(array(dy))
    steps = [1e-6 * drawn(*x.shape, seed=3) for x in values]
    up, down = (
        formula(*(x + sign * h for x, h in zip(values, steps, strict=True))) for sign in (1, -1)
    )
    derivative = sum(np.vdot(h, x.grad.asnumpy()).real for x, h in zip(arrays, steps, strict=True))
    assert derivative == pytest.approx(np.vdot(up - down, dy).real / 2, 1e-6)


@each_dtype
def test_creation_and_conversion(dtype):
    assert nd.array([1j]).dtype is nd.array(drawn(2)).dtype is np.complex64
    same(nd.array(drawn(3, 2).T, dtype=dtype), drawn(3, 2).T.astype(dtype))
    same(nd.zeros(3, dtype=dtype) + nd.ones(3, dtype=dtype), np.ones(3, dtype))
    same(nd.full((2, 0, 3), 1j, dtype=dtype), np.ones((2, 0, 3), dtype))
    x = nd.full((2, 2), 1 - 2j, dtype=dtype)
    x[0] = 3
    x[[1], 1] = 4j
    x[:, 0] += array([1, 1], "int32").astype(dtype)
    want = np.array([[4, 3], [2 - 2j, 4j]], dtype)
    same(x.copy().astype("complex128").astype("complex64"), want.astype("complex64"))
    assert complex(x[1, 1]) == 4j and str(want) in repr(x)
    for call, message in [
        (lambda: x.astype("float64"), "would drop the imaginary parts"),
        (lambda: nd.array([1j], dtype="float32"), "holds complex numbers"),
        (lambda: nd.ones(2).__setitem__(0, 1j), "holds complex numbers"),
        (lambda: float(x[0, 0]), r"use complex\(\)"),
        (lambda: nd.take(x, x), "ids are real"),
        (lambda: x.attach_grad(stype="row_sparse"), "row_sparse array cannot be complex"),
        (lambda: nd.ones((2, 2)).tostype("csr").astype(dtype), "csr array cannot be complex"),
        (lambda: mx.embedding.EmbeddingBags([(2, 2)], dtype=dtype), "must be float32"),
    ]:
        with refused(TypeError, message):
            call()


@each_dtype
def test_large_ones_are_transposed_and_broadcast(dtype):
    values = drawn(1500, 2100, dtype=dtype)
    same(array(values).T, values.T)
    same(array(values) - array(values[0]), values - values[0])


@pytest.mark.cpu_only
@each_dtype
def test_they_are_shared_saved_and_pickled(dtype, tmp_path):
    values = drawn(3, 4, dtype=dtype)
    x = array(values)
    for shared in (np.asarray(x), np.from_dlpack(x), np.asarray(memoryview(x))):
        same(shared, values)
        assert shared.ctypes.data == x._address
    same(nd.from_dlpack(values), values)
    same(nd.from_numpy(values.copy()), values)
    same(pickle.loads(pickle.dumps(x)), values)
    for suffix in [".npy", ".npz"] + [".safetensors"] * (dtype == "complex64"):
        nd.save(tmp_path / f"x{suffix}", x)
        same(nd.load(tmp_path / f"x{suffix}")[0], values)
    np.save(
        tmp_path / "turned.npy", np.asfortranarray(values.astype(values.dtype.newbyteorder(">")))
    )
    same(nd.load(tmp_path / "turned.npy")[0], values)
    for suffix in [".params"] + [".safetensors"] * (dtype == "complex128"):
        with refused(ValueError, f"cannot hold {dtype}; use .npz"):
            nd.save(tmp_path / f"y{suffix}", x)
