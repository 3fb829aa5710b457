"""Symbols that are built alike on MXNet and on widend, and what can be observed of one.

As a script, under MXNet's interpreter, this observes its own and widend's of each.
"""

import functools
import json
import random
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np

from support.op_table import OPS

# Each gives a symbol, and for some of its variables a shape or the values.
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def build(mx, name):
    with mx.name.NameManager():
        return PROGRAMS[name](mx)


def _values(name, shape):
    rng = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("label"):
        return rng.randint(0, 2, shape).astype("float32")
    return rng.uniform(0.5 if name.endswith("_var") else -1, 1, shape).astype("float32")


def observed(mx, symbol, given, trained):
    shapes = {name: getattr(value, "shape", value) for name, value in given.items()}
    names = [symbol.list_arguments(), symbol.list_outputs(), symbol.list_auxiliary_states()]
    inferred = symbol.infer_shape(**shapes)
    shapes |= (
        zip(names[0] + names[2], inferred[0] + inferred[2], strict=True) if inferred[0] else ()
    )
    arrays = {}
    for name, shape in shapes.items():
        values = given[name] if hasattr(given.get(name), "shape") else _values(name, shape)
        arrays[name] = mx.nd.array(values, dtype=values.dtype)
    grads = {name: arrays[name].zeros_like() for name in names[0] if trained(name)}
    executor = symbol.bind(mx.cpu(), arrays, grads or None, aux_states=arrays)
    outputs = executor.forward(is_train=bool(grads))
    results = [x.asnumpy() for x in outputs]
    if grads:
        ramps = [(np.arange(x.size).reshape(x.shape) % 5 - 1).astype(x.dtype) for x in results]
        executor.backward([mx.nd.array(x, dtype=x.dtype) for x in ramps])
    results += [x.asnumpy() for x in (*grads.values(), *executor.aux_arrays)]
    return {
        "names": names,
        "shapes": inferred[0] and [[list(shape) for shape in part] for part in inferred],
        "values": [[x.dtype.name, list(x.shape), x.astype("f8").ravel().tolist()] for x in results],
    }


def structure(symbol):
    """Parameters' texts may differ, as 1 and 1.0 do."""
    nodes = json.loads(symbol.tojson(remove_amp_cast=False))["nodes"]
    return [[x["op"], x["name"], x["inputs"]] for x in nodes]


# ---- Each operator ----


def operator_symbol(op, sample, mx):
    """Only its data are given, if MXNet can infer the rest."""
    function = op.plain(mx.sym)
    inputs = {f"in{i}": x for i, x in enumerate(op.draw(sample, "float32"))}
    return function(*map(mx.sym.var, inputs), **sample.params), inputs


def with_own_variables(op, sample, mx):
    shape = op.draw(sample, "float32")[0].shape
    return op.plain(mx.sym)(mx.sym.var("data"), **sample.params), {"data": shape}


LAYERS = "FullyConnected Convolution Deconvolution Convolution_v1 BatchNorm LayerNorm GroupNorm "
LAYERS += "InstanceNorm LeakyReLU RNN Embedding SoftmaxOutput LinearRegressionOutput SVMOutput "
LAYERS += "LogisticRegressionOutput MAERegressionOutput SequenceMask SequenceLast UpSampling "
LAYERS += "contrib.SyncBatchNorm IdentityAttachKLSparseReg"
# MXNet has no symbols of these, or ones that it cannot run as they are called on arrays.
_LEFT_OUT = "arange full histogram linspace eye zeros ones moveaxis contrib.isnan contrib.isinf "
_LEFT_OUT += "contrib.isfinite fill_element_0index lamb_update_phase1 reset_arrays khatri_rao "
_LEFT_OUT += "contrib.SparseEmbedding contrib.ModulatedDeformableConvolution"
OPERATORS, WITH_OWN_VARIABLES = {}, {}
for _op in OPS:
    _samples = [x for x in _op.samples if x.mxnet is True or "float32" in (x.mxnet or ())]
    _is_plain = not (_op.stype or _op.weights or _op.name in _LEFT_OUT.split())
    if _is_plain and "float32" in _op.mxnet_dtypes and "float32" in _op.dtypes:
        for _sample in _samples if _op.name in LAYERS.split() else _samples[-1:]:
            OPERATORS[f"{_op}-{_sample}"] = _op, _sample
            PROGRAMS[f"{_op}-{_sample}"] = functools.partial(operator_symbol, _op, _sample)
            if _op.name in LAYERS.split():
                WITH_OWN_VARIABLES[f"{_op}-{_sample}"] = _op, _sample


# ---- Random graphs ----


def _image_step(sym, rng, x, channels):
    filters = rng.choice([2, 4, 6])
    same_size = {"kernel": (3, 3), "pad": (1, 1), "no_bias": rng.random() < 0.5}
    return rng.choice(
        [
            lambda: (sym.Convolution(x, num_filter=filters, **same_size), filters),
            lambda: (sym.Deconvolution(x, num_filter=filters, **same_size), filters),
            lambda: (sym.Convolution(x, kernel=(1, 1), num_filter=4, num_group=2), 4),
            lambda: (sym.BatchNorm(x, fix_gamma=rng.random() < 0.5), channels),
            # MXNet overwrites the input of a "prelu" here, and gets its gradient wrong.
            lambda: (sym.LeakyReLU(x, act_type=rng.choice(["leaky", "elu"])), channels),
            lambda: (sym.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="avg"), channels),
            lambda: (x + sym.Convolution(x, num_filter=channels, **same_size), channels),
            lambda: (sym.concat(x, sym.tanh(x)), 2 * channels),
            lambda: (sym.concat(*reversed(sym.split(x, 2))), channels),
            lambda: (sym.broadcast_mul(x, x.mean(axis=(2, 3), keepdims=True)), channels),
        ]
    )()


def _vector_step(sym, rng, pool):
    x, y = rng.choice(pool), rng.choice(pool)
    return rng.choice(
        [
            lambda: sym.FullyConnected(x, num_hidden=6, no_bias=rng.random() < 0.5),
            lambda: sym.FullyConnected(sym.zeros((0, 3)) + 1, num_hidden=6) + x,
            lambda: sym.Activation(x, rng.choice(["tanh", "sigmoid", "softrelu"])),
            lambda: sym.LayerNorm(x),
            lambda: x * sym.var(f"w{len(pool)}"),
            lambda: x - y * rng.choice([2, 0.5]),
            lambda: 1 / (2 + x**2),
            lambda: sym.add_n(x, y, -x),
            lambda: sym.BlockGrad(x) * y,
            lambda: sym.where(x > 0.1, x, y.sigmoid()),
            lambda: sym.stack(x, y, axis=1).reshape((0, -1)).slice_axis(1, 2, 8),
            lambda: sym.dot(x, sym.var(f"m{len(pool)}", shape=(6, 6))).softmax(),
        ]
    )()


def random_graph(seed, mx):
    sym, rng = mx.sym, random.Random(seed)
    x, channels = sym.var("data"), 2
    for _ in range(rng.randrange(4)):
        x, channels = _image_step(sym, rng, x, channels)
    pool = [sym.FullyConnected(x, num_hidden=6)]
    for _ in range(rng.randrange(1, 9)):
        pool.append(_vector_step(sym, rng, pool).tanh())
    losses = [sym.SoftmaxOutput, sym.LinearRegressionOutput, sym.MakeLoss, sym.identity]
    heads = [rng.choice(losses)(x) for x in (pool[-1], rng.choice(pool))]
    return sym.Group(heads), {"data": (rng.randrange(2, 5), 2, 4, 5)}


for _seed in range(80):
    PROGRAMS[f"random-{_seed}"] = functools.partial(random_graph, _seed)


# ---- What is not one operator ----


@program
def arithmetic(mx):
    sym = mx.sym
    a, b = sym.var("a") + 2, sym.var("b") + 3
    pairs = [(a, b), (a, 2), (1.5, a)]
    results = [y for p, q in pairs for y in (p + q, p - q, p * q, p / q, p % q, p**q)]
    results += [y for p, q in pairs for y in (p == q, p != q, p > q, p >= q, p < q, p <= q)]
    functions = sym.maximum, sym.minimum, sym.hypot, sym.pow
    results += [function(p, q) for p, q in pairs for function in functions]
    return sym.Group([*results, -a, abs(a)]), {"a": (2, 3)}


@program
def constants(mx):
    sym = mx.sym
    x = sym.var("x")
    made = [sym.zeros((0, 3)), sym.ones((2, 0)), sym.full((2, 3), 7), sym.eye(2, 3, 1)]
    made += [sym.arange(6).reshape((2, 3)), sym.linspace(0, 1, 6).reshape((2, 3))]
    results = [x * own for own in made]
    return sym.Group([*results, sym.arange(2, infer_range=True) * x.reshape(-1)]), {"x": (2, 3)}


@program
def uneven_splits(mx):
    x = mx.sym.var("x")
    return mx.sym.Group([x.split_v2((1, 3), axis=1), mx.sym.split_v2(x, 2)]), {"x": (2, 6)}


@program
def composed(mx):
    sym = mx.sym
    with mx.name.Prefix("top_"), mx.AttrScope(ctx_group="g"):
        top = sym.FullyConnected(num_hidden=2, name="fc")
    bottom = sym.BatchNorm(sym.FullyConnected(sym.var("x"), num_hidden=3))
    return top(top_fc_data=bottom, name="joined"), {"x": (4, 5)}


@program
def foreach(mx):
    sym = mx.sym
    scale = sym.var("scale").exp()

    def step(rows, states):
        state = sym.tanh(sym.FullyConnected(rows[0], num_hidden=3, name="fc") + states[0] * scale)
        return [state * rows[1], rows[1]], [state, states[1] + 1]

    data, states = [sym.var("x"), sym.var("y")], [sym.var("h") * 2, sym.var("n")]
    outputs, last = sym.contrib.foreach(step, data, states)
    shapes = {"x": (4, 2, 5), "y": (4, 2, 3), "h": (2, 3), "scale": (2, 3), "n": (1,)}
    return sym.Group(outputs + last), shapes


@program
def while_loop(mx):
    sym = mx.sym
    w = sym.var("w")
    outputs, last = sym.contrib.while_loop(
        lambda i, s: i < 3,
        lambda i, s: ([s * 2], [i + 1, sym.tanh(s * w)]),
        [sym.zeros(1), sym.var("s")],
        max_iterations=3,
    )
    return sym.Group(outputs + last), {"s": (2, 2), "w": (2, 2)}


@program
def cond(mx):
    sym = mx.sym
    a, b = sym.var("a"), sym.var("b")
    both = [sym.contrib.cond(a.sum() > x, lambda: a * b, lambda: a - b.exp()) for x in (-9, 9)]
    return sym.Group(both), {"a": (2, 2), "b": (2, 2)}


@program
def custom(mx):
    class Scale(mx.operator.CustomOp):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] * in_data[1] * self.factor)
            aux[0][:] = 5

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * in_data[1] * self.factor)
            self.assign(in_grad[1], req[1], (out_grad[0] * in_data[0]).sum(0) * self.factor)

    @mx.operator.register("scale")
    class Prop(mx.operator.CustomOpProp):
        def __init__(self, factor):
            super().__init__()
            self.factor = float(factor)

        def list_arguments(self):
            return ["data", "gain"]

        def list_auxiliary_states(self):
            return ["calls"]

        def infer_shape(self, in_shape):
            return [in_shape[0], in_shape[0][1:]], [in_shape[0]], [(1,)]

        def create_operator(self, ctx, in_shapes, in_dtypes):
            return Scale(self.factor)

    return mx.sym.Custom(data=mx.sym.var("x") + 1, op_type="scale", factor=3), {"x": (2, 3)}


def trains(name):
    """Which variables get gradients. In a row of the table, those that are drawn."""
    if name not in OPERATORS:
        return lambda variable: True
    op, sample = OPERATORS[name]
    has_gradient = op.differentiable and op.mxnet_gradient and not op.random
    return lambda variable: has_gradient and type(sample.inputs[int(variable[2:])]) is tuple


def partial_shapes(mx, name):
    with mx.name.NameManager():
        symbol, shapes = with_own_variables(*WITH_OWN_VARIABLES[name], mx)
    inferred = symbol.infer_shape_partial(**shapes)
    initializers = {key: own.get("__init__") for key, own in symbol.attr_dict().items()}
    initializers = sorted([key, text] for key, text in initializers.items() if text)
    return [structure(symbol), initializers, [[list(shape) for shape in part] for part in inferred]]


def _report(mx, name, folder):
    symbol, given = build(mx, name)
    report = {"file": symbol.tojson(remove_amp_cast=False), "structure": structure(symbol)}
    if name in WITH_OWN_VARIABLES:
        report["partial"] = partial_shapes(mx, name)
    report["own"] = observed(mx, symbol, given, trains(name))
    report["widend's"] = observed(mx, mx.sym.load_json(folder[name]), given, trains(name))
    return report


if __name__ == "__main__":
    import mxnet

    warnings.simplefilter("ignore")
    path = Path(sys.argv[1])
    files, reports = json.loads(path.read_text()), {}
    for each in files:
        try:
            reports[each] = _report(mxnet, each, files)
        except Exception as error:
            reports[each] = {"error": f"{type(error).__name__}: {str(error)[-400:]}"}
    path.write_text(json.dumps(reports))
