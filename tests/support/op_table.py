"""One row for each operator. The unit tests and the parity tests both read this table.

It imports only NumPy, so that it also loads beside MXNet.
"""

import dataclasses
import functools
import math
import operator
import statistics
from collections.abc import Callable, Sequence

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int8", "uint8", "int32", "int64")
ALL = (*NUMBERS, "bool")


class Sample:
    """A call. An input is a shape, to be drawn in the dtype under test, or a fixed NumPy array."""

    def __init__(self, *inputs, mxnet=True, **params):
        self.inputs, self.params = inputs, params
        self.mxnet = mxnet  # False where MXNet refuses the call or gets it wrong.

    def draw(self, dtype, positive=False, within=None):
        rng = np.random.RandomState(7)
        dtype = np.dtype(dtype)

        def values(shape):
            if within:
                return np.asarray(rng.uniform(*within, shape)).astype(dtype)
            low = 1 if positive else 0 if dtype.kind in "ub" else -4
            if dtype.kind in "iub":
                return rng.randint(low, 2 if dtype.kind == "b" else 5, shape).astype(dtype)
            # Away from zero, where several operators have a kink.
            signs = 1 if positive else rng.choice([-1, 1], shape)
            return np.asarray(signs * rng.uniform(0.5, 3, shape)).astype(dtype)

        return [values(x) if isinstance(x, tuple) else x for x in self.inputs]

    def __str__(self):
        shapes = ["x".join(map(str, getattr(x, "shape", x))) or "0d" for x in self.inputs]
        return ",".join([*shapes, *(f"{k}={v}" for k, v in self.params.items())]).replace(" ", "")


@dataclasses.dataclass
class Op:
    name: str
    reference: Callable  # Gets float64 or int64 inputs; its result is cast to the output's dtype.
    samples: Sequence[Sample]
    errors: Sequence[tuple] = ()  # (sample, built-in error, part of the message)
    dtypes: Sequence[str] = NUMBERS
    positive: bool = False
    within: tuple | None = None  # The range to draw inputs from, for a narrower domain.
    differentiable: bool = True
    result_dtype: str | None = None  # If it is not that of the inputs.
    mxnet_dtypes: Sequence[str] = ("float32", "float64", "int32")  # Those that it gets right.

    def function(self, nd):
        return functools.reduce(getattr, self.name.split("."), nd)

    def __str__(self):
        return self.name


def ids(*values, dtype="int64"):
    return np.array(values, dtype)


def unary(name, reference, *settings, **options):
    """Each of `settings` is a dict of parameters to try."""
    first, *others = settings or [{}]
    samples = [
        Sample((2, 3), **first),
        *(Sample((1100,), **params) for params in (first, *others)),
        Sample((0, 3), mxnet=False, **first),
        Sample((), mxnet=False, **first),
    ]
    errors = [(Sample(ids(1, dtype="bool"), **first), TypeError, "is bool")]
    return Op(name, reference, samples, [] if options.get("dtypes") == ALL else errors, **options)


def each(function):
    return np.vectorize(function, otypes=[float])


def erfinv(x):
    return statistics.NormalDist().inv_cdf((1 + x) / 2) / math.sqrt(2)


def hard_sigmoid(x, alpha=0.2, beta=0.5):
    return np.clip(alpha * x + beta, 0, 1)


def smooth_l1(x, scalar):
    return np.where(abs(x) < scalar**-2, (scalar * x) ** 2 / 2, abs(x) - 0.5 / scalar**2)


def where(condition, x, y):
    return np.where(condition.reshape(condition.shape + (1,) * (x.ndim - condition.ndim)), x, y)


def binary(name, reference, **options):
    samples = [
        Sample((2, 3), (2, 3)),
        Sample((1100,), (1100,)),
        Sample((0, 2), (0, 2), mxnet=False),
    ]
    if name.startswith("broadcast"):
        samples += [
            Sample((2, 1, 3), (4, 1)),
            Sample((1,), (5, 2)),
            Sample((3, 1), (1, 400)),
            Sample((2, 3), (), mxnet=False),
            Sample((0, 3), (1, 3), mxnet=False),
        ]
    errors = [
        (Sample((2, 3), (3, 2)), ValueError, r"\(2, 3\).*\(3, 2\)"),
        (Sample((2,), ids(1, 2)), TypeError, "`lhs` is float32 but `rhs` is int64"),
    ]
    return Op(name, reference, samples, errors, **options)


def comparison(name, reference):
    return binary(f"broadcast_{name}", reference, dtypes=ALL)


def divide(a, b):
    return a / b if a.dtype.kind == "f" else np.where(b == 0, 0, np.trunc(a / np.where(b, b, 1)))


def reduction(name, function):
    def reference(x, axis=None, keepdims=False, exclude=False):
        axes = (
            {a % x.ndim for a in np.atleast_1d(axis).tolist()} if axis not in (None, ()) else None
        )
        if axes and exclude:
            axes = set(range(x.ndim)) - axes
        result = function(x, axis=None if axes is None else tuple(axes), keepdims=keepdims)
        return np.atleast_1d(result)

    samples = [
        Sample((2, 3, 4)),
        Sample((2, 3, 4), axis=()),
        Sample((2, 3, 4), axis=0),
        Sample((2, 3, 4), axis=-1, keepdims=True),
        Sample((2, 3, 4), axis=(0, 2)),
        Sample((2, 3, 4), axis=1, exclude=True),
        Sample((2, 3), axis=(0, 1), exclude=True),
        Sample((2, 1, 3, 2, 2), axis=(0, 1, 3), keepdims=True),
        Sample((300, 3), axis=0),
        Sample((2, 1030), axis=0),
        Sample((0, 3), axis=1, mxnet=False),
        Sample((), mxnet=False),
    ]
    errors = [
        (Sample((2, 3), axis=2), ValueError, r"axis 2 is out of range for shape \(2, 3\)"),
        (Sample((2, 3), axis=(0, -2)), ValueError, "twice"),
    ]
    return Op(name, reference, samples, errors)


def dot(a, b, transpose_a=False, transpose_b=False):
    return np.atleast_1d(np.tensordot(a, b, (0 if transpose_a else -1, -1 if transpose_b else 0)))


def embedding(data, weight, padding_idx=None, **_):
    rows = np.clip(data.astype("int64"), 0, len(weight) - 1)
    padded = rows == (-1 if padding_idx is None else padding_idx % len(weight))
    return np.where(padded[..., None], 0, weight[rows])


def embedding_row(name, **options):
    sizes = {"input_dim": 5, "output_dim": 3}
    samples = [
        Sample(ids([4, 0], [4, 2]), (5, 3), **sizes),
        Sample(ids(1.9, 0.2, 4, dtype="float32"), (5, 3), **sizes),
        Sample(ids(-1, 5, 2**32 + 1), (5, 3), **sizes, mxnet=False),
        Sample(ids(1, 3, 3), (5, 3), **sizes, padding_idx=3, mxnet=False),
        Sample(ids(1, 4, 9), (5, 3), **sizes, padding_idx=-1, mxnet=False),
        Sample(ids(), (5, 3), **sizes, mxnet=False),
        Sample(np.array(2), (5, 3), **sizes, mxnet=False),
    ]
    errors = [
        (Sample(ids(0), (5, 4), **sizes), ValueError, r"\(5, 4\).*output_dim is 3"),
        (Sample(ids(0), (5, 3), input_dim=2**32 + 5, output_dim=3), ValueError, "4294967301"),
        (Sample(ids(0), (5, 3), input_dim=5), TypeError, "`output_dim` must be given"),
        (Sample(ids(0), (5, 3), **sizes, padding_idx=5), ValueError, "`padding_idx` is 5"),
        (Sample(ids(0), (0, 3), input_dim=0, output_dim=3), IndexError, "has 0 rows"),
        (
            Sample(ids([0, 1], [7, 2]), (5, 3), **sizes, sparse_grad=True),
            IndexError,
            r"data\[1, 0\] is 7, but `weight` has 5 rows",
        ),
    ]
    return Op(name, embedding, samples, errors, dtypes=ALL, **options)


def sgd(weight, grad, lr, wd=0.0, rescale_grad=1.0, clip_gradient=-1.0):
    limit = np.inf if clip_gradient < 0 else clip_gradient
    return weight - lr * (np.clip(rescale_grad * grad, -limit, limit) + wd * weight)


RESHAPES = [
    ((2, 3, 4), {"shape": (6, 4)}, (6, 4)),
    ((2, 3, 4), {"shape": (0, -1)}, (2, 12)),
    ((2, 3, 4), {"shape": (2, -2, 1)}, (2, 3, 4, 1)),
    ((2, 3, 4), {"shape": (-3, 4)}, (6, 4)),
    ((2, 3, 4), {"shape": (-4, 1, 2, -2)}, (1, 2, 3, 4)),
    ((2, 3, 4), {"shape": (-3, -4, -1, 2)}, (6, 2, 2)),
    ((0, 3, 4), {"shape": (0, -1)}, (0, 12)),
    ((10, 5, 4), {"shape": (-1, 0)}, (40, 5)),
    ((10, 5, 4), {"shape": (-1, 0), "reverse": True}, (50, 4)),
    ((2, 3, 4), {"target_shape": (4, 0)}, (4, 6)),
    ((2, 3, 4), {"target_shape": (9, 0), "keep_highest": True}, (2, 12)),
]


def reshape(x, **params):
    return x.reshape(next(to for shape, p, to in RESHAPES if (shape, p) == (x.shape, params)))


def arranging(name, reference, samples, errors=(), **options):
    """An operator that only moves elements. `errors` are (sample, message), for ValueError."""
    errors = [error if len(error) == 3 else (error[0], ValueError, error[1]) for error in errors]
    return Op(name, reference, samples, errors, **{"dtypes": ALL, **options})


def sliced(x, begin, end, step=None):
    return x[tuple(map(slice, begin, end, step or [None] * len(begin)))]


def slice_like(x, like, axes=None):
    cut = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
    return x[tuple(slice(like.shape[a] if a in cut else None) for a in range(x.ndim))]


def reshape_like(x, like, lhs_begin=0, lhs_end=None, rhs_begin=None, rhs_end=None):
    shape = list(x.shape)
    shape[lhs_begin:lhs_end] = like.shape[rhs_begin:rhs_end]
    return x.reshape(shape)


def stretched(x, axis, size):
    shape = np.array(x.shape)
    shape[list(axis)] = size
    return np.broadcast_to(x, shape)


def broadcast_like(x, like, lhs_axes=None, rhs_axes=None):
    if lhs_axes is None:
        return np.broadcast_to(x, like.shape)
    return stretched(x, lhs_axes, [like.shape[axis] for axis in rhs_axes])


def depth_to_space(x, block_size):
    b, (n, c, h, w) = block_size, x.shape
    out = np.zeros((n, c // b**2, h * b, w * b), x.dtype)
    for i, part in enumerate(np.split(x, b**2, axis=1)):
        out[:, :, i // b :: b, i % b :: b] = part
    return out


def space_to_depth(x, block_size):
    b = block_size
    return np.concatenate([x[:, :, i // b :: b, i % b :: b] for i in range(b**2)], axis=1)


PAD_COPIES = ("edge", "reflect")


def pad(x, mode, pad_width, constant_value=0):
    constant = {"constant_values": constant_value} if mode == "constant" else {}
    return np.pad(x, np.reshape(pad_width, (-1, 2)), mode, **constant)


OPS = [
    unary("negative", operator.neg),
    unary("abs", np.abs),
    unary("square", np.square),
    unary("relu", lambda x: np.maximum(x, 0)),
    unary("sqrt", np.sqrt, positive=True),
    unary("exp", np.exp),
    unary("log", np.log, positive=True),
    unary("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    unary("sign", np.sign),
    unary("floor", np.floor),
    unary("ceil", np.ceil),
    unary("trunc", np.trunc),
    unary("fix", np.trunc),
    unary("round", lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
    unary("rint", lambda x: np.ceil(x - 0.5)),
    unary("clip", np.clip, {"a_min": -1, "a_max": 2}, {"a_min": 1, "a_max": 1000}),
    unary("rsqrt", lambda x: x**-0.5, positive=True),
    unary("cbrt", np.cbrt),
    unary("rcbrt", lambda x: 1 / np.cbrt(x), positive=True),
    unary("reciprocal", lambda x: 1 / x, positive=True),
    unary("expm1", np.expm1),
    unary("log2", np.log2, positive=True),
    unary("log10", np.log10, positive=True),
    unary("log1p", np.log1p, positive=True),
    unary("sin", np.sin),
    unary("cos", np.cos),
    unary("tan", np.tan, within=(0, 1.5)),
    unary("arcsin", np.arcsin, within=(-0.99, 0.99)),
    unary("arccos", np.arccos, within=(-0.99, 0.99)),
    unary("arctan", np.arctan),
    unary("sinh", np.sinh),
    unary("cosh", np.cosh),
    unary("tanh", np.tanh),
    unary("arcsinh", np.arcsinh),
    unary("arccosh", np.arccosh, within=(1.1, 9)),
    unary("arctanh", np.arctanh, within=(-0.99, 0.99)),
    unary("degrees", np.degrees, mxnet_dtypes=["float32", "int32"]),
    unary("radians", np.radians, mxnet_dtypes=["float32", "int32"]),
    unary("erf", each(math.erf)),
    unary("erfinv", each(erfinv), within=(-0.99, 0.99)),
    unary("gamma", each(math.gamma), positive=True),
    unary("gammaln", each(math.lgamma), positive=True),
    unary("softsign", lambda x: x / (1 + abs(x))),
    unary(
        "hard_sigmoid", hard_sigmoid, {}, {"alpha": 0.25, "beta": 0.125}, mxnet_dtypes=FLOATS[:2]
    ),
    unary("smooth_l1", smooth_l1, {"scalar": 1.0}, {"scalar": 0.75}, mxnet_dtypes=FLOATS[:2]),
    unary("logical_not", np.logical_not, dtypes=ALL),
    unary("contrib.isnan", np.isnan, dtypes=ALL),
    unary("contrib.isinf", np.isinf, dtypes=ALL),
    unary("contrib.isfinite", np.isfinite, dtypes=ALL),
    unary("identity", np.copy, dtypes=ALL),
    unary("stop_gradient", np.copy, dtypes=ALL, differentiable=False),
    unary("make_loss", np.copy, dtypes=ALL, differentiable=False),
    binary("broadcast_hypot", np.hypot),
    comparison("logical_and", np.logical_and),
    comparison("logical_or", np.logical_or),
    comparison("logical_xor", np.logical_xor),
    Op(
        "where",
        where,
        [
            Sample(ids([0, 0.5, -2], [1, 0, 0], dtype="float32"), (2, 3), (2, 3)),
            Sample(ids([0, 256, 2**32], [1, 0, 0]), (2, 3), (2, 3)),
            Sample(ids(1, 0, 7, dtype="int8"), (3, 2, 3), (3, 2, 3)),
            Sample(ids(1, 0, dtype="bool"), (2, 1), (2, 1), mxnet=False),
            Sample(ids(), (0, 2), (0, 2), mxnet=False),
        ],
        [
            (Sample(ids(1, 0, 1), (2, 3), (2, 3)), ValueError, r"`condition` has shape \(3,\)"),
            (Sample(ids(1, 0), (2, 3), (2, 1)), ValueError, r"`y` has shape \(2, 1\)"),
        ],
        dtypes=ALL,
    ),
    binary("broadcast_add", operator.add),
    binary("broadcast_sub", operator.sub),
    binary("broadcast_mul", operator.mul),
    binary("broadcast_div", divide),
    binary("broadcast_mod", lambda a, b: np.where(b == 0, 0, a % np.where(b, b, 1))),
    binary("broadcast_power", operator.pow, positive=True),
    binary("broadcast_maximum", np.maximum),
    binary("broadcast_minimum", np.minimum),
    binary("elemwise_add", operator.add),
    binary("elemwise_sub", operator.sub),
    binary("elemwise_mul", operator.mul),
    binary("elemwise_div", divide),
    comparison("equal", operator.eq),
    comparison("not_equal", operator.ne),
    comparison("greater", operator.gt),
    comparison("greater_equal", operator.ge),
    comparison("lesser", operator.lt),
    comparison("lesser_equal", operator.le),
    reduction("sum", np.sum),
    reduction("mean", np.mean),
    Op("zeros_like", np.zeros_like, [Sample((2, 3)), Sample((0,), mxnet=False)], dtypes=ALL),
    Op("ones_like", np.ones_like, [Sample((2, 3)), Sample((0,), mxnet=False)], dtypes=ALL),
    Op(
        "cast",
        lambda x, dtype: x,
        [Sample((2, 19), dtype="float64")],
        [(Sample((2,), dtype="int16"), TypeError, "`dtype` must be one of")],
        dtypes=ALL,
    ),
    Op(
        "cast_storage",
        lambda x, stype: x,
        [Sample((4, 3), stype="default"), Sample((4, 3), stype="row_sparse")],
        [(Sample((2, 2), stype="dense"), ValueError, "`stype` must be one of")],
        dtypes=ALL,
    ),
    Op(
        "reshape",
        reshape,
        [Sample(shape, mxnet=0 not in shape, **params) for shape, params, _ in RESHAPES],
        [
            (Sample((2, 3), shape=shape), ValueError, "cannot take the shape")
            for shape in [(2, 2), (-1, -1), (4, -1), (0, 0, 0), (-4, 2), (-4, 3, -1, 3), (-5, 6)]
        ],
        dtypes=ALL,
    ),
    Op(
        "transpose",
        lambda x, axes=None: np.transpose(x, axes),
        [Sample((2, 3, 4)), Sample((2, 3, 4), axes=(1, 2, 0)), Sample((0, 2), mxnet=False)],
        [(Sample((2, 3), axes=(0, 0)), ValueError, "each axis")],
        dtypes=ALL,
    ),
    Op(
        "broadcast_to",
        lambda x, shape: np.broadcast_to(x, [n or x.shape[i] for i, n in enumerate(shape)]),
        [Sample((2, 1), shape=(0, 3)), Sample((3,), shape=(2, 3), mxnet=False)],
        [(Sample((2, 3), shape=(4, 3)), ValueError, "cannot be broadcast")],
        dtypes=ALL,
    ),
    arranging(
        "flatten",
        lambda x: x.reshape(len(x), math.prod(x.shape[1:])),
        [Sample((2, 3, 4)), Sample((3,)), Sample((0, 2, 3), mxnet=False)],
    ),
    arranging(
        "expand_dims",
        np.expand_dims,
        [Sample((2, 3), axis=axis) for axis in (0, 2, -1, -3)],
        [(Sample((2, 3), axis=3), "axis 3")],
    ),
    arranging(
        "squeeze",
        lambda x, axis=None: np.atleast_1d(np.squeeze(x, axis)),
        [
            Sample((1, 3, 1)),
            Sample((1, 1)),
            Sample((1, 3, 1), axis=-1),
            Sample((1, 0), mxnet=False),
        ],
        [(Sample((1, 3), axis=1), "axis 1 of shape"), (Sample((1, 3), axis=(0, -2)), "twice")],
    ),
    arranging(
        "reshape_like",
        reshape_like,
        [
            Sample((6,), (3, 2)),
            Sample((6, 2), (2, 3, 5), lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=-1),
        ],
        [(Sample((6,), (4,)), "cannot take"), (Sample((6,), (6,), lhs_end=2), "no axes from")],
    ),
    *(
        arranging(
            name,
            reference,
            [Sample((2, 3)), Sample((0, 3), mxnet=False)],
            differentiable=False,
            result_dtype="int64",
        )
        for name, reference in [("shape_array", np.shape), ("size_array", lambda x: [x.size])]
    ),
    arranging(
        "swapaxes",
        lambda x, dim1=0, dim2=0: np.swapaxes(x, dim1, dim2),
        [Sample((2, 3)), Sample((2, 0), dim2=1, mxnet=False), Sample((2, 3, 4), dim1=-1, dim2=0)],
        [(Sample((2, 3), dim1=2), "axis 2")],
    ),
    arranging(
        "depth_to_space",
        depth_to_space,
        [Sample((2, 8, 3, 2), block_size=2), Sample((0, 9, 1, 2), block_size=3, mxnet=False)],
        [(Sample((1, 6, 2, 2), block_size=b), "blocks of size") for b in (0, 2)],
    ),
    arranging(
        "space_to_depth",
        space_to_depth,
        [Sample((2, 3, 4, 6), block_size=2), Sample((1, 1, 3, 6), block_size=3)],
        [(Sample(shape, block_size=2), "blocks of size") for shape in [(1, 1, 2, 3), (2, 2)]],
    ),
    arranging(
        "broadcast_axes",
        stretched,
        [
            Sample((1, 3, 1), axis=(0, 2), size=(2, 4)),
            Sample((1,), axis=(0,), size=(0,), mxnet=False),
        ],
        [
            (Sample((2,), axis=0, size=4), "cannot be broadcast"),
            (Sample((1,), axis=0), "0 extents"),
        ],
    ),
    arranging(
        "broadcast_like",
        broadcast_like,
        [Sample((1, 3), (2, 3)), Sample((1, 3), (5, 4, 2), lhs_axes=(0,), rhs_axes=(-2,))],
        [(Sample((2, 3), (4, 3)), "cannot be broadcast")],
    ),
    arranging(
        "tile",
        np.tile,
        [
            *(Sample((2, 3), reps=reps) for reps in [(2, 3), (2,), (2, 1, 2)]),
            Sample((2, 3), reps=(0, 2), mxnet=False),
            Sample((1,) * 20, reps=(1,) * 19 + (2,), mxnet=False),
        ],
        [(Sample((2,), reps=-1), "negative")],
    ),
    arranging(
        "repeat",
        np.repeat,
        [
            *(Sample((2, 3, 2), repeats=3, axis=axis) for axis in (None, 0, 1, -1)),
            Sample((2, 3), repeats=0, axis=1, mxnet=False),
        ],
        [(Sample((2,), repeats=-1), "negative"), (Sample((2,), repeats=2, axis=1), "axis 1")],
    ),
    arranging(
        "slice",
        sliced,
        [
            Sample((4, 5), begin=(1,), end=(3,)),
            Sample((4, 5), begin=(None, -4), end=(-1, 9)),
            Sample((4, 5), begin=(2, 1), end=(2, 0), mxnet=False),
            Sample((4, 5), begin=(-(2**63), 9), end=(2**62, -9), step=(2**63 - 1, -3), mxnet=False),
            Sample((4, 5, 2), begin=(None, 4), end=(None, 0), step=(-1, -2)),
        ],
        [
            (Sample((4,), begin=(0, 0), end=(1, 1)), "equally many"),
            (Sample((4,), begin=0, end=1, step=0), r"step\[0\] is 0"),
        ],
    ),
    arranging(
        "slice_axis",
        lambda x, axis, begin, end: x[(slice(None),) * (axis % x.ndim) + (slice(begin, end),)],
        [
            Sample((4, 5), axis=0, begin=1, end=3),
            Sample((4, 5), axis=1, begin=2, end=2, mxnet=False),
            Sample((2, 4, 5), axis=-2, begin=-3, end=None),
        ],
        [
            (Sample((4,), axis=0, begin=0, end=5), IndexError, "from 0 to 5"),
            (Sample((4,), axis=0, begin=0), TypeError, "`end` must be given"),
        ],
    ),
    arranging(
        "slice_like",
        slice_like,
        [Sample((3, 4), (2, 3)), Sample((3, 4), (9, 2, 2), axes=(-1,))],
        [(Sample((3, 4), like), "cannot be cut") for like in [(3,), (4, 4)]],
    ),
    arranging(
        "flip",
        np.flip,
        [
            Sample((2, 3), axis=1),
            Sample((0, 3), axis=0, mxnet=False),
            Sample((2, 3, 4), axis=(0, 2)),
        ],
        [(Sample((2,), axis=3), "axis 3")],
    ),
    arranging(
        "concat",
        lambda *arrays, dim=1: np.concatenate(arrays, dim),
        [
            Sample((2, 3), (2, 1)),
            Sample((2, 3), dim=0),
            Sample((0, 2), (3, 2), (0, 2), dim=0, mxnet=False),
            Sample(*[(2, n, 3) for n in range(1, 12)], dim=-2),
        ],
        [
            (Sample((2, 3), (3, 3)), r"array 1 has shape \(3, 3\)"),
            (Sample((2, 3), (2,)), r"array 1 has shape \(2,\)"),
            (Sample((2, 3), num_args=2), "`num_args` is 2"),
            (Sample((2,), ids(1), dim=0), TypeError, "array 1 is int64"),
            (Sample(), TypeError, "1 or more arrays, not 0"),
        ],
    ),
    arranging(
        "stack",
        lambda *arrays, axis=0: np.stack(arrays, axis),
        [
            Sample((2, 3), (2, 3)),
            Sample((), (), mxnet=False),
            Sample((2, 3), (2, 3), (2, 3), axis=-1),
        ],
        [(Sample((2,), (3,)), "array 1 has shape"), (Sample((2,), axis=2), "axis 2")],
    ),
    Op(
        "add_n",
        lambda *arrays: sum(arrays),
        [Sample((2, 3), (2, 3)), Sample((0,), (0,), mxnet=False), Sample(*[(5,)] * 10)],
        [(Sample((2,), (1,)), ValueError, "array 1 has shape")],
    ),
    arranging(
        "pad",
        pad,
        [
            Sample(
                (1, 2, 2, 3), mode="constant", pad_width=(0, 0, 0, 0, 1, 0, 2, 1), constant_value=1
            ),
            Sample((0, 2), mode="constant", pad_width=(1, 1, 0, 1), mxnet=False),
            *(Sample((2, 1, 3, 4), mode=m, pad_width=(0, 0, 0, 0, 2, 1, 1, 3)) for m in PAD_COPIES),
            *(Sample((3, 2), mode=m, pad_width=(2, 2, 1, 0), mxnet=False) for m in PAD_COPIES),
        ],
        [
            (Sample((2,), mode=mode, pad_width=widths), "`pad_width` is")
            for mode, widths in [("edge", (1,)), ("constant", (0, -1)), ("reflect", (2, 0))]
        ],
        mxnet_dtypes=FLOATS[:2],
    ),
    Op(
        "dot",
        dot,
        [
            Sample((2, 3), (3, 4)),
            Sample((3,), (3,)),
            Sample((2, 3), (3,)),
            Sample((2, 3, 4), (4, 2, 2)),
            Sample((3, 2, 2), (3, 4), transpose_a=True),
            Sample((2, 3), (4, 2, 3), transpose_b=True),
            Sample((3, 2), (4, 3), transpose_a=True, transpose_b=True),
            Sample((2, 0), (0, 3), mxnet=False),
        ],
        [
            (Sample((4, 3), (5, 2)), ValueError, r"\(4, 3\) and \(5, 2\)"),
            (Sample(ids(1), ids(1)), TypeError, "float dtype"),
        ],
        dtypes=FLOATS,
    ),
    Op(
        "take",
        lambda a, i, axis=0, mode="clip": np.take(a, i.astype("int64"), axis, mode=mode),
        [
            Sample((4, 3), ids([3, 0], [-1, 9])),
            Sample((2, 4, 3), ids(1, 1, 3, dtype="int32"), axis=1),
            Sample((2, 4), ids(-1, 9, -6, dtype="float32"), axis=-1, mode="wrap"),
            Sample((4, 3), ids(3, 0), mode="raise"),
            Sample((4, 3), ids(), mxnet=False),
        ],
        [
            (Sample((4, 3), ids(0, -1), mode="raise"), IndexError, r"indices\[1\] is -1"),
            (Sample((4, 3), ids(0), axis=2), ValueError, "axis 2"),
            (Sample((4, 3), ids(0), mode="fill"), ValueError, "'clip', 'wrap', 'raise'"),
        ],
        dtypes=ALL,
    ),
    embedding_row("Embedding"),
    embedding_row("contrib.SparseEmbedding"),
    Op(
        "sgd_update",
        sgd,
        [
            Sample((4, 3), (4, 3), lr=0.1),
            Sample((4, 3), (4, 3), lr=0.1, wd=0.5, rescale_grad=0.5, clip_gradient=1),
            Sample((4, 3), (4, 3), lr=0.1, clip_gradient=0),
        ],
        [(Sample((4, 3), (3, 4), lr=0.1), ValueError, r"`grad` has shape \(3, 4\)")],
        dtypes=FLOATS,
        differentiable=False,
    ),
]

# Operators that a row cannot describe, and the file that tests each.
TESTED_ELSEWHERE = {
    "random_uniform": "test_random.py",
    "random_normal": "test_random.py",
    "random_randint": "test_random.py",
    "sparse.retain": "test_sparse.py",
}
