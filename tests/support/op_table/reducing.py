"""Reductions, scans and sorts."""

import numpy as np

from support.op_table.rows import ALL, FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    NARROW,
    WIDE,
    Long,
    Program,
    Rows,
    edges,
    falling,
    marked,
    numbered,
    rising,
)


def falling_at_the_end(x):
    """The greatest are in the last block, but not where they are in the others."""
    values = rising(x)
    return np.concatenate([values[:-NARROW], values[-NARROW:][::-1]])


def peaked(x):
    """One value in each row is the greatest: an integer gradient could not be shared among ties."""
    rows = np.arange(len(x))
    return np.where(np.arange(x.shape[1]) == rows[:, None] * 37 % 251, 5 + rows[:, None], x)


def reduction(name, function, *more, errors=(), long=None, rows=None, gib=None, **options):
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
        *more,
    ]
    errors = [
        *errors,
        (Sample((2, 3), axis=2), ValueError, r"axis 2 is out of range for shape \(2, 3\)"),
        (Sample((2, 3), axis=(0, -2)), ValueError, "twice"),
    ]
    long = {"gib": gib, **(long or {})}
    large = [
        Rows((2, 251), axis=1, drawn_as=long.get("drawn_as"), gib=gib, shaped=rows),
        Long((NARROW,), **long),
    ]
    return Op(name, reference, samples, errors, large=large, **options)


def near_one(x):
    """Factors whose products stay in range."""
    return np.sign(x) * abs(x) ** 0.02 if x.dtype.kind == "f" else x


def norm(x, ord=2, axis=None, keepdims=False, out_dtype=None):
    return np.atleast_1d(np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord))


def moments(x, axes=None, keepdims=False):
    return [np.atleast_1d(f(x, axes, keepdims=keepdims)) for f in (np.mean, np.var)]


def position_row(name, function, long):
    def reference(x, axis=None, keepdims=False):
        return np.atleast_1d(function(x, axis, keepdims=keepdims))

    def dtype(own, params):
        return ["int64" if own == "bool" else own]

    samples = [
        Sample((3, 4)),
        Sample((3, 4), keepdims=True),
        Sample((0, 3), axis=1, mxnet=False),
        Sample((100, 3), axis=0),
        Sample((2, 3, 4), axis=-2, keepdims=True),
    ]
    errors = [(Sample((0, 3), axis=0), "no elements"), (Sample((2,), axis=1), "axis 1")]
    large = [Rows((2, 251), axis=1), Long((NARROW,), positions=[0], **long)]
    options = {"differentiable": False, "result_dtype": dtype, "large": large}
    return Op(name, reference, samples, errors, dtypes=ALL, **options)


def argsort(x, axis=-1, is_ascend=True, dtype=None):
    return np.argsort(x if is_ascend else -x, axis, kind="stable")


def sort(x, axis=-1, is_ascend=True):
    return (
        np.take_along_axis(x, argsort(x, axis, is_ascend), axis)
        if axis is not None
        else sort(x.ravel(), 0, is_ascend)
    )


def topk(x, axis=-1, k=1, ret_typ="indices", is_ascend=False, dtype=None):
    lines, along = (x.ravel(), 0) if axis is None else (x, axis)
    positions = argsort(lines, along, is_ascend).take(range(k or lines.shape[along]), along)
    values, mask = np.take_along_axis(lines, positions, along), np.zeros_like(lines)
    np.put_along_axis(mask, positions, 1, along)
    results = {"value": values, "indices": positions, "mask": mask.reshape(x.shape)}
    return results.get(ret_typ, [values, positions])


def topk_dtypes(own, params):
    positions = params.get("dtype", "float32")
    return {"indices": [positions], "both": [own, positions]}.get(
        params.get("ret_typ", "indices"), [own]
    )


def orders(**params):
    return [
        Sample((3, 5), **params),
        Sample((2, 300), **params),
        Sample((0, 3), mxnet=False, **params),
        Sample((3, 4), axis=None, mxnet=False, **params),
        Sample((4, 3, 2), axis=1, is_ascend=False, **params),
    ]


def histogram(x, bins=10, range=None):
    edges = np.linspace(*range, bins + 1) if range else bins
    return [np.histogram(x, edges)[0], edges]


def moments_among_zeros(n, x):
    mean = x.sum(keepdims=True) / n
    return [mean, (x * x).sum() / n - mean**2]


def large_sort(dtype, gib):
    """Narrow dtypes are counted, and the others go to the quicksort."""

    def check(nd, n, same):
        ordered = marked(nd, n, edges(n), [5, -3, 2, -1, 7, -2], dtype).sort()
        same(
            ordered[[0, 1, 2, 3, *edges(n)[1:5], *range(n - 4, n)]], [-3, -2, -1, *[0] * 6, 2, 5, 7]
        )

    return Program(check, gib, 170, dtype)


def large_argsort(nd, n, same):
    order = nd.argsort(numbered(nd, n))
    same(order[-6:], edges(n))
    _, _, half, _, limit, _ = edges(n)
    same(
        order[[0, half - 3, half, limit - 5, limit]], [1, half - 2, half + 3, limit - 2, limit + 5]
    )


def large_histogram(nd, n, same):
    same(nd.histogram(numbered(nd, n), 7, (0, 7))[0], [n - 6, *[1] * 6])


def large_finite(name):
    def check(nd, n, same):
        x = nd.zeros(n, dtype="bfloat16")
        same(getattr(nd, name)(x), [1])
        for position in edges(n):
            x[position] = np.inf
            same(getattr(nd, name)(x), [0])
            x[position] = 0

    return Program(check, 0, 8)


def large_allclose(nd, n, same):
    a, b = numbered(nd, n), numbered(nd, n)
    same(nd.contrib.allclose(a, b), 1)
    for position in edges(n):
        b[position] += 3
        same(nd.contrib.allclose(a, b, atol=2), 0)
        b[position] -= 1


NO_TERMS = Sample((2, 0), axis=1, mxnet=False)
NANS = ids([1, np.nan, 3], [np.nan] * 3, dtype="float32")
ONLY_FLOATS = {"mxnet_dtypes": FLOATS[:2]}
EMPTY = [(Sample((2, 0), axis=1), "no elements")]
CHECK = {"differentiable": False, "result_dtype": "float32", **ONLY_FLOATS}
GREATEST_LAST, LEAST_LAST = {"shaped": rising}, {"shaped": falling, "drawn_as": "int8"}
MEAN = {"counted": lambda n, x: x.sum(keepdims=True) / n, "drawn_as": "bfloat16"}
FACTORS = {"background": 1, "shaped": lambda x: x * np.resize([1.25, 0.875], x.shape)}
WILD = ids(1, np.inf, dtype="float32")

OPS = [
    reduction("sum", np.sum, NO_TERMS, promotion="sum"),
    reduction("mean", np.mean, long=MEAN, promotion="real"),
    reduction("nansum", np.nansum, NO_TERMS, gib=16.2, promotion="sum"),
    reduction(
        "prod", np.prod, NO_TERMS, prepare=[near_one], twice=False, long=FACTORS, promotion="sum"
    ),
    reduction(
        "nanprod",
        np.nanprod,
        NO_TERMS,
        prepare=[near_one],
        twice=False,
        long=FACTORS,
        promotion="sum",
    ),
    reduction("max", np.max, errors=EMPTY, dtypes=ALL, long=GREATEST_LAST, rows=peaked),
    reduction("min", np.min, errors=EMPTY, dtypes=ALL, long=LEAST_LAST, rows=lambda x: -peaked(x)),
    Op(
        "norm",
        norm,
        [
            Sample((3, 4)),
            Sample((3, 4), ord=1, axis=(0, 1)),
            Sample((0, 3), axis=1, mxnet=False),
            Sample((2, 300), axis=1),
            Sample((2, 3, 4), axis=(0, 2), mxnet=False),
            Sample((2, 3, 4), ord=1, axis=-2, keepdims=True),
        ],
        [(Sample((2,), ord=3), "`ord` must be 1 or 2")],
        large=[Rows((2, 251), axis=1, gib=16.2), Long((NARROW,), gib=16)],
        promotion="real",
    ),
    Op(
        "moments",
        moments,
        [
            Sample((3, 4), axes=(0,)),
            Sample((3, 5), mxnet=False),
            Sample((0, 3), axes=(1,), mxnet=False),
            Sample((2, 3, 70), axes=(0, 2), keepdims=True),
        ],
        [(Sample((2,), axes=(1,)), "axis 1")],
        promotion="real",
        mxnet_gradient=False,
        large=[
            Rows((2, 251), axes=(1,)),
            Long((NARROW,), counted=moments_among_zeros, drawn_as="bfloat16"),
        ],
    ),
    Op(
        "cumsum",
        lambda a, axis=None, dtype=None: np.cumsum(a, axis),
        [
            Sample((3, 4)),
            Sample((0, 3), axis=0, mxnet=False),
            Sample((2, 300), axis=1),
            Sample((2, 3), axis=0, dtype="float64", mxnet=False),
            Sample((2, 3, 4), axis=-2, mxnet=False),
            Sample((2, 3, 4), axis=1),
        ],
        [(Sample((2,), axis=1), "axis 1"), (Sample((2,), dtype="bool"), TypeError, "is bool")],
        promotion="sum",
        large=[
            Rows((2, 251), axis=1, dtype="uint8", drawn_as="uint8", gib=12),
            Long((WIDE,), dtype="uint8", drawn_as="uint8", gib=12),
        ],
    ),
    position_row("argmax", np.argmax, GREATEST_LAST),
    position_row("argmin", np.argmin, LEAST_LAST),
    Op(
        "argmax_channel",
        lambda x: x.argmax(1),
        [Sample((3, 4)), Sample((0, 3), mxnet=False), Sample((2, 3, 4))],
        [(Sample((2,)), "axis 1")],
        differentiable=False,
        large=[
            Rows((2, 251), drawn_as="uint8"),
            Long((1, NARROW), positions=[0], drawn_as="uint8", **GREATEST_LAST),
        ],
    ),
    Op(
        "sort",
        sort,
        orders(),
        [(Sample((2,), axis=1), "axis 1")],
        dtypes=ALL,
        twice=False,
        mxnet_gradient=False,
        large=[Rows((2, 251), gib=40), large_sort("int8", 4), large_sort("float32", 16)],
    ),
    Op(
        "argsort",
        argsort,
        orders(),
        [(Sample((300,), dtype="int8"), "only up to 127, but the positions go up to 299")],
        dtypes=ALL,
        differentiable=False,
        result_dtype="float32",
        large=[Rows((2, 251), dtype="uint8"), Program(large_argsort, 32, 140)],
        **ONLY_FLOATS,
    ),
    Op(
        "topk",
        topk,
        [
            *orders(k=2, ret_typ="value"),
            *orders(k=3, ret_typ="both", dtype="int64"),
            Sample((3, 5), k=2, ret_typ="mask", mxnet=False),
            Sample((3, 5), k=0, is_ascend=True, mxnet=False),
        ],
        [(Sample((2, 3), k=4), "`k` is 4"), (Sample((3000,), dtype="float16"), "only up to 2048")],
        dtypes=ALL,
        twice=False,
        result_dtype=topk_dtypes,
        large=[
            Rows((2, 1021), k=3, ret_typ="both"),
            Long((NARROW,), k=3, ret_typ="both", positions=[1], shaped=falling_at_the_end),
        ],
        **ONLY_FLOATS,
    ),
    Op(
        "histogram",
        histogram,
        [Sample((3, 50), bins=3, range=(0, 3)), Sample((0,), bins=2, range=(0, 2), mxnet=False)],
        [
            (Sample((2,), bins=0), "at least 1"),
            (Sample((2,), range=(1, 0)), "ascending"),
            (Sample((2,), ids(0, 2, 1)), "ascending"),
        ],
        differentiable=False,
        takes_out=False,
        result_dtype=lambda own, _: ["int64", "float32" if "16" in own else own],
        large=[Program(large_histogram, 0, 4)],
    ),
    Op(
        "all_finite",
        lambda x, init_output=True: (np.isfinite(x).all(),),
        [Sample((2, 3)), Sample(WILD), Sample(-WILD), Sample(NANS), Sample((0,), mxnet=False)],
        large=[large_finite("all_finite")],
        **CHECK,
    ),
    Op(
        "multi_all_finite",
        lambda *arrays, num_arrays: (all(np.isfinite(x).all() for x in arrays),),
        [Sample((2, 3), (4,), num_arrays=2), Sample((0,), WILD, num_arrays=2, mxnet=False)],
        [(Sample((2,), (2,)), "`num_arrays` is 1")],
        large=[large_finite("multi_all_finite")],
        **CHECK,
    ),
    Op(
        "contrib.allclose",
        lambda a, b, equal_nan=True, **limits: np.allclose(a, b, equal_nan=equal_nan, **limits),
        [
            Sample((2, 9), (2, 9)),
            Sample((0,), (0,), mxnet=False),
            Sample(WILD, WILD, mxnet=False),
            Sample(WILD, -WILD, rtol=9, mxnet=False),
            *(Sample(NANS, NANS, equal_nan=flag) for flag in (True, False)),
            Sample((2, 3), (2, 3), rtol=0, atol=9),
        ],
        [(Sample((2,), (1,)), r"`b` has shape \(1,\)")],
        large=[Program(large_allclose, 0, 8)],
        **{**CHECK, "result_dtype": "uint8"},
    ),
]
