"""Products, factorisations and Fourier transforms."""

import functools

import numpy as np

from support.op_table.rows import FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    NARROW,
    Long,
    Rows,
)


def dot(a, b, transpose_a=False, transpose_b=False):
    return np.atleast_1d(np.tensordot(a, b, (0 if transpose_a else -1, -1 if transpose_b else 0)))


def turned(x, flag=True):
    return x.swapaxes(-1, -2) if flag else x


def gemm(a, b, c=0, transpose_a=False, transpose_b=False, alpha=1, beta=1, axis=-2):
    a, b = np.moveaxis(a, axis, -2), np.moveaxis(b, axis, -2)
    return alpha * np.moveaxis(turned(a, transpose_a) @ turned(b, transpose_b), -2, axis) + beta * c


def triangular(change):
    def reference(a, b, transpose=False, rightside=False, lower=True, alpha=1):
        factor = change(turned(np.tril(a) if lower else np.triu(a), transpose))
        return alpha * (b @ factor if rightside else factor @ b)

    return reference


def symmetric(x):
    """The references for symmetric matrices use this, so their derivatives are symmetric too."""
    return (x + turned(x)) / 2


def well_conditioned(x):
    """Its eigenvalues are also well apart, and positive."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        return x
    return x / 8 + np.diag(np.arange(1.0, x.shape[-1] + 1)) * 2


def gelqf(a):
    q, r = np.linalg.qr(turned(a))
    return [turned(q), turned(r)]


def syevd(a):
    values, columns = np.linalg.eigh(symmetric(a))
    rows = turned(columns)
    largest = np.take_along_axis(rows, abs(rows).argmax(-1)[..., None], -1)
    return [rows * np.sign(largest), values]


def makediag(a, offset=0):
    side, along = a.shape[-1] + abs(offset), np.arange(a.shape[-1])
    out = np.zeros((*a.shape[:-1], side, side), a.dtype)
    out[..., along + max(0, -offset), along + max(0, offset)] = a
    return out


def packed_places(side, offset, lower):
    rows, columns = np.tril_indices(side, -abs(offset))
    return (..., rows, columns) if offset < 0 or (lower and not offset) else (..., columns, rows)


def maketrian(a, offset=0, lower=True):
    side = int((2 * a.shape[-1]) ** 0.5) + abs(offset)
    out = np.zeros((*a.shape[:-1], side, side), a.dtype)
    out[packed_places(side, offset, lower)] = a
    return out


def khatri_rao(*matrices):
    def pair(a, b):
        return np.einsum("ik,jk->ijk", a, b).reshape(len(a) * len(b), a.shape[1])

    return functools.reduce(pair, matrices)


def fft(x, compute_size=None):
    return np.ascontiguousarray(np.fft.fft(x)).view("float64")


def ifft(x, compute_size=None):
    return np.fft.ifft(x[..., ::2] + 1j * x[..., 1::2], norm="forward").real


def row(name, reference, samples, errors=(), **options):
    return Op(name, reference, samples, errors, **{"dtypes": FLOATS, "slack": 4, **options})


def of_squares(name, reference, *more, background=None, drawn_as=None, side=32, **options):
    own = {"background": background, "drawn_as": drawn_as}
    samples = [Sample((3, 3)), Sample((0, 2, 2), mxnet=False), Sample((1, 1)), Sample((2, 2, 4, 4))]
    errors = [
        (Sample((2, 3)), "must be square"),
        (Sample((2,)), "2 or more axes"),
        (Sample(ids([1])), TypeError, "float dtype"),
        *more,
    ]
    large = [
        Rows((2, side, side), **own),
        Long((NARROW, 1, 1), **own, backward=False),
    ]
    options = {"prepare": [well_conditioned], "large": large, **options}
    return row(f"linalg.{name}", reference, samples, errors, **options)


def definite(x):
    return symmetric(well_conditioned(x)) if x.ndim > 1 and x.shape[-1] == x.shape[-2] else x


TRANSPOSES = [
    Sample((2, 2, 3), (2, 3, 4)),
    *(Sample((2, 5, 5), (2, 5, 5), transpose_a=a, transpose_b=not a) for a in (False, True)),
    Sample((2, 3, 2), (2, 3, 4), transpose_a=True),
    Sample((2, 2, 0), (2, 0, 4), mxnet=False),
    Sample((0, 2, 3), (0, 3, 4), mxnet=False),
    Sample((2, 1, 3, 2), (2, 1, 4, 3), transpose_a=True, transpose_b=True),
]
MISFITS = [(Sample((2, 2, 3), b), "cannot be multiplied") for b in [(2, 2, 3), (3, 3, 2)]]
TRIANGLES = [
    Sample(
        (2, 3, 3),
        (2, 4, 3) if right else (2, 3, 4),
        transpose=t,
        rightside=right,
        lower=low,
        alpha=0.5,
    )
    for t in (False, True)
    for right in (False, True)
    for low in (False, True)
] + [Sample((2, 2), (2, 0), mxnet=False), Sample((3, 3), (3, 2))]
OFFSETS = [{}, {"offset": 1}, {"offset": -2}]
SINGULAR = ids([[2, 0], [0, 1]], [[1, 2], [2, 4]], dtype="float32")

OPS = [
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
        large=[Rows((2, 64), (64, 3), fixed=[1]), Long((1, NARROW), (NARROW, 1))],
    ),
    row(
        "batch_dot",
        gemm,
        TRANSPOSES,
        MISFITS,
        large=[Rows((2, 64, 64), (2, 64, 2)), Long((1, 1, NARROW), (1, NARROW, 1))],
    ),
    row(
        "linalg.gemm2",
        gemm,
        [*TRANSPOSES, Sample((2, 3, 2), (2, 3, 4), axis=0, alpha=0.5)],
        [*MISFITS, (Sample((2, 2), (2, 2), axis=1), "`axis` is 1")],
        large=[Rows((2, 64, 64), (2, 64, 2), alpha=0.5), Long((1, 1), (1, NARROW), alpha=0.5)],
    ),
    row(
        "linalg.gemm",
        gemm,
        [
            Sample((2, 3), (3, 4), (2, 4)),
            Sample((2, 0), (0, 4), (2, 4), mxnet=False),
            Sample((2, 2, 3), (2, 4, 3), (2, 2, 4), transpose_b=True, alpha=2, beta=-0.5),
        ],
        [(Sample((2, 3), (3, 4), (1, 4)), "`C` has shape")],
        slack=8,
        large=[Rows((2, 64, 64), (2, 64, 2), (2, 64, 2)), Long((1, NARROW), (NARROW, 1), (1, 1))],
    ),
    row(
        "linalg.syrk",
        lambda a, transpose=False, alpha=1: gemm(a, a, 0, transpose, not transpose, alpha),
        [Sample((2, 3)), Sample((2, 0), mxnet=False), Sample((2, 2, 3), transpose=True, alpha=0.5)],
        [(Sample((2,)), "2 or more axes")],
        large=[Rows((2, 4, 1021), gib=24), Long((1, NARROW), backward=False)],
    ),
    *(
        row(
            f"linalg.{name}",
            triangular(change),
            TRIANGLES,
            [(Sample((3, 3), (2, 3)), "cannot be applied from the left")],
            prepare=[well_conditioned],
            large=[
                Rows((2, 2, 2), (2, 2, 1021)),
                # `trsm` would work on a float32 copy of a 16-bit matrix.
                Long((1, 1), (1, NARROW), backward=False, drawn_as="float32"),
            ],
        )
        for name, change in [("trmm", np.copy), ("trsm", np.linalg.inv)]
    ),
    row(
        "khatri_rao",
        khatri_rao,
        [
            Sample((2, 3), (4, 3)),
            Sample((2, 2)),
            Sample((0, 2), (2, 2), mxnet=False),
            Sample((2, 2), (3, 2), (2, 2)),
        ],
        [(Sample((2, 3), (2, 2)), "must be matrices with")],
        mxnet_gradient=False,
        large=[Rows((2, 251), (1, 251), fixed=[1]), Long((NARROW, 1), (1, 1), backward=False)],
    ),
    of_squares(
        "potrf",
        lambda a: np.linalg.cholesky(symmetric(a)),
        (Sample(SINGULAR), "matrix 1 of `A` is not positive definite"),
        prepare=[definite],
    ),
    of_squares(
        "potri",
        lambda a: np.linalg.inv(np.tril(a) @ turned(np.tril(a))),
        (Sample(SINGULAR - 1), "matrix 0 of `A` is singular"),
    ),
    of_squares("inverse", np.linalg.inv, (Sample(SINGULAR), "matrix 1 of `A` is singular")),
    of_squares(
        "det",
        lambda a: np.atleast_1d(np.linalg.det(a)),
        drawn_as="bfloat16",
        side=24,
    ),
    of_squares("slogdet", lambda a: [np.atleast_1d(x) for x in np.linalg.slogdet(a)]),
    of_squares(
        "sumlogdiag",
        lambda a: np.atleast_1d(np.log(a.diagonal(0, -2, -1)).sum(-1)),
        large=[Rows((2, 32, 32), gib=10), Long((NARROW, 1, 1), backward=False, gib=40)],
    ),
    of_squares("syevd", syevd, prepare=[definite], background=0),
    row(
        "linalg.gelqf",
        gelqf,
        [Sample((2, 4)), Sample((3, 1, 1)), Sample((0, 2, 3), mxnet=False), Sample((2, 3, 3))],
        [(Sample((3, 2)), "more rows than columns")],
        prepare=[well_conditioned],
        large=[Rows((2, 2, 1021)), Long((NARROW, 1, 1), backward=False)],
    ),
    row(
        "linalg.extractdiag",
        lambda a, offset=0: a.diagonal(offset, -2, -1),
        [Sample((0, 2, 2), mxnet=False), *(Sample((2, 3, 3), **params) for params in OFFSETS)],
        [(Sample((2, 3)), "must be square")],
        large=[Rows((2, 16, 16)), Long((NARROW, 1, 1))],
    ),
    row(
        "linalg.makediag",
        makediag,
        [Sample((0,), mxnet=False), *(Sample((2, 3), **params) for params in OFFSETS)],
        [(Sample(()), "axis -1")],
        large=[Rows((2, 16)), Long((NARROW, 1))],
    ),
    row(
        "linalg.extracttrian",
        lambda a, offset=0, lower=True: a[packed_places(a.shape[-1], offset, lower)],
        [
            Sample((0, 0), mxnet=False),
            *(Sample((2, 4, 4), **p) for p in [*OFFSETS, {"lower": False}]),
        ],
        [(Sample((2, 3)), "must be square")],
        large=[Rows((2, 16, 16), offset=-12), Long((NARROW, 1, 1))],
    ),
    row(
        "linalg.maketrian",
        maketrian,
        [Sample((0,), mxnet=False), *(Sample((2, 6), **p) for p in [*OFFSETS, {"lower": False}])],
        [(Sample((4,)), "has 4 elements on its last axis")],
        large=[Rows((2, 10), offset=-12), Long((NARROW, 1))],
    ),
    *(
        row(
            f"contrib.{name}",
            reference,
            [
                Sample(shape, compute_size=9, mxnet=False)
                for shape in [(2, 8), (0, 4), (2, 1, 3, 14)]
            ],
            [(Sample(ids(1, 2)), TypeError, "float dtype"), *errors],
            large=[Rows((2, 64)), Long((NARROW, 1 + (name == "ifft")), backward=False)],
        )
        for name, reference, errors in [("fft", fft, []), ("ifft", ifft, [(Sample((3,)), "pairs")])]
    ),
]
