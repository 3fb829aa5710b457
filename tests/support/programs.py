"""Programs that run unchanged on MXNet and on widend. Each returns its results as NumPy arrays.

As a script, under MXNet's interpreter, this runs them all and saves the results in one file.
"""

import functools
import os
import sys
import tempfile

import numpy as np

from support import network_programs
from support.op_table import OPS
from support.op_table.rows import listed, widened
from support.storage_rules import RULES, operands

PROGRAMS = dict(network_programs.PROGRAMS)
MXNET_DTYPES = ("float32", "float64", "float16", "int32", "int64", "int8", "uint8")


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def results(mx, name):
    return [
        x.asnumpy() if isinstance(x, mx.nd.NDArray) else np.asarray(x) for x in PROGRAMS[name](mx)
    ]


def table_call(op, sample, dtype, mx):
    positive = "div" in op.name and "int" in dtype  # Else MXNet dies of SIGFPE.
    inputs = [mx.nd.array(x, dtype=x.dtype) for x in op.draw(sample, dtype, positive=positive)]
    variables = [x for x, given in zip(inputs, sample.inputs, strict=True) if type(given) is tuple]
    if op.random:
        mx.random.seed(5)
        draws = op.function(mx.nd)(*inputs, **sample.params)
        want = op.reference(*(widened(x.asnumpy()) for x in inputs), **sample.params)
        return [draws.zeros_like(), want.test(draws.asnumpy())]
    if op.weights:
        return listed(
            op.function(mx.nd)(*inputs, **sample.params, out=[inputs[i] for i in op.weights])
        )
    if dtype != "float32" or not (op.differentiable and op.mxnet_gradient):
        return listed(op.function(mx.nd)(*inputs, **sample.params))
    for x in variables:
        x.attach_grad(stype="row_sparse" if "SparseEmbedding" in op.name else None)
    with mx.autograd.record():
        outs = listed(op.function(mx.nd)(*inputs, **sample.params))
    ramps = [mx.nd.arange(y.asnumpy().size, dtype=y.dtype).reshape(y.shape) % 7 for y in outs]
    mx.autograd.backward(outs, ramps)
    return [*outs, *(x.grad for x in variables)]


for op in OPS:
    for sample in op.samples:
        for dtype in op.mxnet_dtypes:
            if dtype in op.dtypes and (sample.mxnet is True or dtype in (sample.mxnet or ())):
                PROGRAMS[f"{op}-{sample}-{dtype}"] = functools.partial(
                    table_call, op, sample, dtype
                )


def storage_rule(expression, mx):
    result = eval(expression, operands(mx.nd))
    return [result.stype, result]


for expression, _ in RULES:
    PROGRAMS[expression] = functools.partial(storage_rule, expression)


@program
def second_derivatives_and_functions(mx):
    class Cube(mx.autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x**3

        def backward(self, dy):
            return 3 * dy * self.saved_tensors[0] ** 2

    x = mx.nd.array([0.5, 2])
    x.attach_grad()
    with mx.autograd.record():
        (slope,) = mx.autograd.grad(x.sin().log(), x, create_graph=True)
        total = slope + Cube()(x)
    total.backward()
    return [slope, x.grad]


@program
def shapes_and_dtypes_of_draws(mx):
    nd, ones = mx.nd, mx.nd.ones((2, 3), dtype="float64")
    draws = [nd.random.poisson(), nd.random.gamma(ones, ones, 4), nd.random.normal_like(ones)]
    draws += [nd.sample_exponential(ones), nd.random.randn(2, 1), nd.random.shuffle(ones)]
    draws += [nd.random.multinomial(ones[0] / 3), *nd.random.multinomial(ones / 3, (4, 5), True)]
    return [x.zeros_like() for x in draws]


@program
def resized_pixels(mx):
    image = mx.nd.array(np.random.RandomState(0).randint(0, 256, (18, 26, 3)), dtype="uint8")
    for size in [(13, 9), (40, 31), (15, 25)]:
        yield from (mx.nd.image.resize(image, size=size, interp=interp) for interp in (0, 1, 3))


@program
def creation(mx):
    nd = mx.nd
    yield from (nd.zeros(2), nd.ones((2, 1), dtype="int8"), nd.full((2, 3), 2.5), nd.array(3))
    yield from (nd.arange(3), nd.arange(5, 1, -1.5, repeat=2), nd.arange(0, 1, 0.3, dtype="int32"))
    yield from (nd.array(np.arange(3)), nd.array([]), nd.array([1.9, -1.9]).astype("int32"))
    for x in (nd.random.uniform(), nd.random.randint(0, 5, 3), nd.random_normal(shape=(2, 2))):
        yield x * 0 == 0


@program
def text(mx):
    grid = mx.nd.arange(4000).reshape(40, 100)
    shown = (grid, grid[:2, :2], mx.nd.array(3), grid.tostype("row_sparse"), mx.cpu(1), grid.dtype)
    return [repr(x) for x in shown]


@program
def python_operators(mx):
    for dtype in ("float32", "int32"):
        x = mx.nd.array([[-7, 2, 3]], dtype=dtype)
        yield from (x + 1, 1 - x, x * 2, x / 2, 10 / x, x % 3, 5 % x, x % 0, x**2, -x, abs(x))
        yield from (x > 2, x >= 2, x == 2, x != x.T, 2 < x, mx.nd.maximum(x, 0))  # noqa: SIM300


@program
def indexing(mx):
    s_ = np.s_
    keys = [1, -1, s_[1, 2, 3], s_[1:], s_[::-1], s_[:, 1], s_[..., ::2], None, s_[1, None, 1:]]
    keys += [[1, 0], s_[[0, 1], [2, 0]], s_[:, [2, 0]], s_[[0, 1], :, [3, 1]], s_[1, [0, 2], 1:3]]
    for key in keys:
        x = mx.nd.arange(24).reshape(2, 3, 4)
        part = x[key]
        yield part.copy()
        part += 100  # Shows in x only if the part is a view.
        yield x.copy()
        x[key] = -1
        yield x
    x = mx.nd.arange(4)
    yield x[mx.nd.array([1.7, -1])]


@program
def embedding_dtypes(mx):
    for weight_dtype in MXNET_DTYPES:
        table = mx.nd.arange(12).reshape(4, 3).astype(weight_dtype)
        for id_dtype in MXNET_DTYPES:
            yield mx.nd.Embedding(mx.nd.array([[3, 0], [2, 1]], dtype=id_dtype), table, 4, 3)


def training(op_name, weight_stype, grad_stype, lazy_update, mx):
    nd, rng = mx.nd, np.random.RandomState(0)
    lookup = functools.reduce(getattr, op_name.split("."), nd)
    options = {} if "contrib" in op_name else {"sparse_grad": grad_stype != "default"}
    table = nd.array(rng.uniform(0.5, 1, (60, 4))).tostype(weight_stype)
    mix = nd.array(rng.normal(size=(4, 2)))
    table.attach_grad(stype=grad_stype)
    mix.attach_grad()
    for _ in range(20):
        ids = [nd.array(rng.zipf(1.5, 16) % 60, dtype="int64") for _ in range(2)]
        with mx.autograd.record():
            a, b = (lookup(x, table, 60, 4, **options) for x in ids)
            loss = (nd.dot(a * b, mix).sigmoid() - 0.25).square().mean()
        loss.backward()
        nd.sgd_update(table, table.grad, lr=0.5, wd=0.01, lazy_update=lazy_update, out=table)
        nd.sgd_update(mix, mix.grad, lr=0.1, out=mix)
        yield loss
    yield from (table, table.stype, table.grad, table.grad.stype, mix)
    if grad_stype == "row_sparse":
        yield table.grad.indices


for settings in [
    ("Embedding", "default", "default", True),
    ("Embedding", "default", "row_sparse", True),
    ("Embedding", "default", "row_sparse", False),
    ("sparse.Embedding", "row_sparse", "row_sparse", True),
    ("contrib.SparseEmbedding", "row_sparse", "row_sparse", True),
]:
    PROGRAMS["-".join(map(str, ("training", *settings)))] = functools.partial(training, *settings)


@program
def rows_that_are_not_stored(mx):
    table = mx.nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [1, 4]), shape=(6, 2))
    table.attach_grad()
    with mx.autograd.record():
        out = mx.nd.contrib.SparseEmbedding(mx.nd.array([4, 2, 2]), table, 6, 2)
    out.backward()
    kept = mx.nd.sparse.retain(table, mx.nd.array([0, 4]))
    return [out, table.grad.indices, table.grad.data, kept.indices, kept.data]


@program
def saved_bytes(mx):
    nd = mx.nd
    grid = nd.array([[0, 0], [1, 2], [0, 0], [3, 0]])
    contents = [
        grid,
        [],
        [grid.astype(dtype) for dtype in (*MXNET_DTYPES, "bool")],
        {"arg:größe": grid[1:], "empty": nd.array([]), "other": nd.ones(1, mx.cpu(1))},
        [grid.tostype("row_sparse"), *(nd.sparse.zeros(s, (3, 2)) for s in ("row_sparse", "csr"))],
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "saved")
        for content in contents:
            nd.waitall()
            nd.save(path, content)
            yield np.fromfile(path, "uint8")
        with mx.np_shape(True):
            nd.save(path, [nd.ones(()), nd.zeros((0, 3)), grid])
        yield np.fromfile(path, "uint8")


if __name__ == "__main__":
    import mxnet

    saved = {}
    for name in PROGRAMS:
        try:
            saved.update({f"{name}#{i}": x for i, x in enumerate(results(mxnet, name))})
        except Exception as error:
            saved[f"{name}#error"] = str(error)
    np.savez(sys.argv[1], **saved)
