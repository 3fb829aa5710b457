"""Operators that work on each element by itself."""

import math
import operator
import statistics

import numpy as np

from support.op_table.rows import ALL, FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    MARKS,
    NARROW,
    WIDE,
    Long,
    Program,
    Repeated,
    Rows,
    edges,
    numbered,
)


def unary(name, reference, *settings, long=None, **options):
    """Each of `settings` is a dict of parameters to try. `long` has options for the large case."""
    first, *others = settings or [{}]
    samples = [
        Sample((2, 3), **first),
        *(Sample((1100,), **params) for params in (first, *others)),
        Sample((0, 3), mxnet=False, **first),
        Sample((), mxnet=False, **first),
    ]
    errors = [(Sample(ids(1, dtype="bool"), **first), TypeError, "is bool")]
    errors = [] if options.get("dtypes") == ALL or options.get("promotion") else errors
    large = [Long((WIDE,), **first, **long or {})]
    return Op(name, reference, samples, errors, large=large, **options)


def real(*arguments, **options):
    return unary(*arguments, promotion="real", **options)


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


def binary(name, reference, drawn_as=None, errors=(), **options):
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
    errors = [(Sample((2, 3), (3, 2)), ValueError, r"\(2, 3\).*\(3, 2\)"), *errors]
    large = [Long((WIDE,), (WIDE,), drawn_as=drawn_as)]
    if name in ("broadcast_add", "broadcast_mul"):
        large.append(Rows((2, 251), (1, 251), fixed=[1], drawn_as=drawn_as))
    return Op(name, reference, samples, errors, large=large, **options)


def comparison(name, reference):
    return binary(f"broadcast_{name}", reference, dtypes=ALL)


def divide(a, b):
    return a / b if a.dtype.kind == "f" else np.trunc(a / b)


def quotient(name):
    errors = [(Sample(ids(1, 2), ids(1, 0)), ValueError, "cannot be divided by 0")]
    return binary(name, divide, errors=errors, prepare=[np.copy, lambda b: np.where(b, b, 3)])


NOT_ALL_FINITE = {
    "drawn_as": "float16",
    "shaped": lambda x: np.where(abs(x) < 2, x, np.where(x < 0, np.nan, np.inf)),
}


def large_storage(stype):
    def check(nd, n, same):
        x = numbered(nd, n).reshape((1, n) if stype == "csr" else (n, 1))
        y = nd.cast_storage(x, stype)
        same(y.indices, edges(n))
        same(y.data.reshape(-1), MARKS)
        same(nd.cast_storage(y, "default").reshape(-1)[edges(n)], MARKS)

    return Program(check, 4 if stype == "csr" else 8, 16, stype)


OPS = [
    unary("negative", operator.neg),
    unary("abs", np.abs),
    unary("square", np.square),
    unary("relu", lambda x: np.maximum(x, 0)),
    real("sqrt", np.sqrt, positive=True),
    real("exp", np.exp),
    real("log", np.log, positive=True),
    real("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    unary("sign", np.sign),
    unary("floor", np.floor),
    unary("ceil", np.ceil),
    unary("trunc", np.trunc),
    unary("fix", np.trunc),
    unary("round", lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
    unary("rint", lambda x: np.ceil(x - 0.5)),
    unary("clip", np.clip, {"a_min": -1, "a_max": 2}, {"a_min": 1, "a_max": 1000}),
    real("rsqrt", lambda x: x**-0.5, positive=True),
    real("cbrt", np.cbrt),
    real("rcbrt", lambda x: 1 / np.cbrt(x), positive=True),
    real("reciprocal", lambda x: 1 / x, positive=True),
    real("expm1", np.expm1),
    real("log2", np.log2, positive=True),
    real("log10", np.log10, positive=True),
    real("log1p", np.log1p, positive=True),
    real("sin", np.sin),
    real("cos", np.cos),
    real("tan", np.tan, within=(0, 1.5)),
    real("arcsin", np.arcsin, within=(-0.99, 0.99)),
    real("arccos", np.arccos, within=(-0.99, 0.99)),
    real("arctan", np.arctan),
    real("sinh", np.sinh),
    real("cosh", np.cosh),
    real("tanh", np.tanh),
    real("arcsinh", np.arcsinh),
    real("arccosh", np.arccosh, within=(1.1, 9)),
    real("arctanh", np.arctanh, within=(-0.99, 0.99)),
    real("degrees", np.degrees, mxnet_dtypes=["float32"]),
    real("radians", np.radians, mxnet_dtypes=["float32"]),
    real("erf", each(math.erf)),
    real("erfinv", each(erfinv), within=(-0.99, 0.99)),
    real("gamma", each(math.gamma), positive=True, twice=False),
    real("gammaln", each(math.lgamma), positive=True, twice=False),
    real("softsign", lambda x: x / (1 + abs(x))),
    real("hard_sigmoid", hard_sigmoid, {}, {"alpha": 0.25, "beta": 0.125}),
    real("smooth_l1", smooth_l1, {"scalar": 1.0}, {"scalar": 0.75}),
    unary("logical_not", np.logical_not, dtypes=ALL),
    unary("contrib.isnan", np.isnan, dtypes=ALL, long=NOT_ALL_FINITE),
    unary("contrib.isinf", np.isinf, dtypes=ALL, long=NOT_ALL_FINITE),
    unary("contrib.isfinite", np.isfinite, dtypes=ALL, long=NOT_ALL_FINITE),
    unary("identity", np.copy, dtypes=ALL),
    unary("stop_gradient", np.copy, dtypes=ALL, differentiable=False),
    unary(
        "make_loss",
        np.copy,
        dtypes=ALL,
        differentiable=False,
        long={"gradient": lambda x, y, dy: np.ones_like(x)},
    ),
    binary("broadcast_hypot", np.hypot, promotion="real"),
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
        large=[
            Rows(ids(1, 0, 1, dtype="int8"), (3, 251), (3, 251)),
            Long(Repeated(ids(1, 0, 1, 1, 0, dtype="int8")), (NARROW,), (NARROW,), gib=12),
        ],
    ),
    binary("broadcast_add", operator.add, "uint8"),
    binary("broadcast_sub", operator.sub, "uint8"),
    binary("broadcast_mul", operator.mul, "uint8"),
    quotient("broadcast_div"),
    binary("broadcast_mod", lambda a, b: np.where(b == 0, 0, a % np.where(b, b, 1))),
    binary("broadcast_power", operator.pow, positive=True),
    binary("broadcast_maximum", np.maximum, "uint8"),
    binary("broadcast_minimum", np.minimum, "uint8"),
    binary("elemwise_add", operator.add, "uint8"),
    binary("elemwise_sub", operator.sub, "uint8"),
    binary("elemwise_mul", operator.mul, "uint8"),
    quotient("elemwise_div"),
    comparison("equal", operator.eq),
    comparison("not_equal", operator.ne),
    comparison("greater", operator.gt),
    comparison("greater_equal", operator.ge),
    comparison("lesser", operator.lt),
    comparison("lesser_equal", operator.le),
    Op(
        "zeros_like",
        np.zeros_like,
        [Sample((2, 3)), Sample((0,), mxnet=False)],
        dtypes=ALL,
        large=[Long((WIDE,), blind=True)],
    ),
    Op(
        "ones_like",
        np.ones_like,
        [Sample((2, 3)), Sample((0,), mxnet=False)],
        dtypes=ALL,
        large=[Long((WIDE,), blind=True)],
    ),
    # test_complex.py has their complex forms.
    unary("real", np.real, dtypes=ALL, mxnet_dtypes=()),
    unary("imag", np.imag, dtypes=ALL, mxnet_dtypes=(), long={"blind": True}),
    unary("conj", np.conj, dtypes=ALL, mxnet_dtypes=()),
    Op(
        "cast",
        lambda x, dtype: x,
        [Sample((2, 19), dtype="float64")],
        [(Sample((2,), dtype="int4"), TypeError, "`dtype` must be one of")],
        dtypes=ALL,
        large=[Long((WIDE,), dtype="float16")],
    ),
    Op(
        "cast_storage",
        lambda x, stype: x,
        [Sample((4, 3), stype=stype) for stype in ("default", "csr", "row_sparse")],
        [(Sample((2, 2), stype="dense"), ValueError, "`stype` must be one of")],
        dtypes=ALL,
        large=[Long((WIDE,), stype="default"), *map(large_storage, ["csr", "row_sparse"])],
    ),
    Op(
        "amp_cast",
        lambda x, dtype: x,
        [
            Sample((0, 2), dtype="float64", mxnet=False),
            Sample((2, 3), dtype="float64", mxnet=False),
        ],
        [(Sample((2,)), TypeError, "`dtype` must be given")],
        result_dtype=lambda dtype, params: [params["dtype"] if dtype in FLOATS else dtype],
        large=[Long((WIDE,), dtype="float16", drawn_as="bfloat16")],
    ),
    Op(
        "amp_multicast",
        lambda *arrays, **_: list(arrays),
        [Sample((2, 3), (4,), num_outputs=2), Sample((0,), (1,), num_outputs=2, mxnet=False)],
        [(Sample((2,), num_outputs=2), "`num_outputs` is 2")],
        mxnet_dtypes=["float32"],
        large=[Long((WIDE,), (3,), num_outputs=2)],
    ),
]
