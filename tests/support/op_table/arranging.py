"""Operators that move, repeat or lay out elements."""

import math

import numpy as np

from support.op_table.rows import ALL, FLOATS, NUMBERS, Op, Sample
from support.op_table.sizes import (
    MARKS,
    NARROW,
    WIDE,
    Block,
    Long,
    Program,
    Rows,
    edges,
    numbered,
    with_gradient,
)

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
    known = [to for shape, p, to in RESHAPES if (shape, p) == (x.shape, params)]
    return x.reshape(known[0] if known else params["shape"])


def arranging(name, reference, samples, errors=(), **options):
    """An operator that only moves elements."""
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


def split(x, num_outputs, axis=1, squeeze_axis=False):
    return [p.squeeze(axis) if squeeze_axis else p for p in np.split(x, num_outputs, axis)]


def diag(x, k=0, axis1=0, axis2=1):
    return np.diag(x, k) if x.ndim == 1 else np.diagonal(x, k, axis1, axis2)


def arange_like(x, start=0, step=1, repeat=1, axis=None):
    shape = x.shape if axis is None else (x.shape[axis],)
    return (start + step * (np.arange(math.prod(shape)) // repeat)).reshape(shape)


def large_shape(nd, n, same):
    same(nd.shape_array(nd.zeros((n, 2), dtype="uint8")), [n, 2])


def large_size(nd, n, same):
    same(nd.size_array(nd.zeros((n, 2), dtype="uint8")), [2 * n])


def large_slices(cut):
    def check(nd, n, same):
        x = numbered(nd, n).reshape(1, n)
        for first in (1, 3):
            begin = edges(n)[first]
            y, dx = with_gradient(nd, lambda x, at=begin: cut(nd, x, at, n), x)
            same(y[0, [position - begin for position in edges(n)[first:]]], MARKS[first:])
            same(dx[0, edges(n)], [0] * first + MARKS[first:])

    return Program(check, 8, 12)


def large_concat(nd, n, same):
    middle = edges(n)[4] + 1
    y, dx = with_gradient(nd, lambda x: nd.concat(x[:middle], x[middle:], dim=0), numbered(nd, n))
    same(y[edges(n)], MARKS)
    same(dx[edges(n)], MARKS)


def large_arange_like(nd, n, same):
    repeat = n // 251 + 1
    got = nd.contrib.arange_like(nd.zeros(n, dtype="uint8"), repeat=repeat)
    same(got[edges(n)], [i // repeat for i in edges(n)])


def large_eye(nd, n, same):
    for k in edges(n)[:-1]:
        same(nd.eye(2, n, k, dtype="int8")[:, [k - 1, k, k + 1]], [[0, 1, 0], [0, 0, 1]])


def large_linspace(nd, n, same):
    same(nd.linspace(0, 2, n, dtype="float16")[edges(n)], [2 * i / (n - 1) for i in edges(n)], 1e-3)


OPS = [
    Op(
        "reshape",
        reshape,
        [Sample(shape, mxnet=0 not in shape, **params) for shape, params, _ in RESHAPES],
        [
            (Sample((2, 3), shape=shape), ValueError, "cannot take the shape")
            for shape in [(2, 2), (-1, -1), (4, -1), (0, 0, 0), (-4, 2), (-4, 3, -1, 3), (-5, 6)]
        ],
        dtypes=ALL,
        large=[Long((WIDE, 1), shape=(1, WIDE))],
    ),
    Op(
        "transpose",
        lambda x, axes=None: np.transpose(x, axes),
        [Sample((2, 3, 4)), Sample((2, 3, 4), axes=(1, 2, 0)), Sample((0, 2), mxnet=False)],
        [(Sample((2, 3), axes=(0, 0)), ValueError, "each axis")],
        dtypes=ALL,
        large=[Rows((2, 33, 35), axes=(0, 2, 1)), Long((2, WIDE))],
    ),
    Op(
        "broadcast_to",
        lambda x, shape: np.broadcast_to(x, [n or x.shape[i] for i, n in enumerate(shape)]),
        [Sample((2, 1), shape=(0, 3)), Sample((3,), shape=(2, 3), mxnet=False)],
        [(Sample((2, 3), shape=(4, 3)), ValueError, "cannot be broadcast")],
        dtypes=ALL,
        large=[Rows((2, 1), shape=(0, 251)), Long((1, WIDE), shape=(2, 0))],
    ),
    arranging(
        "flatten",
        lambda x: x.reshape(len(x), math.prod(x.shape[1:])),
        [Sample((2, 3, 4)), Sample((3,)), Sample((0, 2, 3), mxnet=False)],
        large=[Long((1, WIDE, 1))],
    ),
    arranging(
        "expand_dims",
        np.expand_dims,
        [Sample((2, 3), axis=axis) for axis in (0, 2, -1, -3)],
        [(Sample((2, 3), axis=3), "axis 3")],
        large=[Long((WIDE,), axis=0)],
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
        large=[Long((1, WIDE))],
    ),
    arranging(
        "reshape_like",
        reshape_like,
        [
            Sample((6,), (3, 2)),
            Sample((6, 2), (2, 3, 5), lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=-1),
        ],
        [(Sample((6,), (4,)), "cannot take"), (Sample((6,), (6,), lhs_end=2), "no axes from")],
        large=[Long((WIDE,), (1, WIDE))],
    ),
    *(
        arranging(
            name,
            reference,
            [Sample((2, 3)), Sample((0, 3), mxnet=False)],
            differentiable=False,
            result_dtype="int64",
            large=[Program(large, 0, 8)],
        )
        for name, reference, large in [
            ("shape_array", np.shape, large_shape),
            ("size_array", lambda x: (x.size,), large_size),
        ]
    ),
    arranging(
        "swapaxes",
        lambda x, dim1=0, dim2=0: np.swapaxes(x, dim1, dim2),
        [Sample((2, 3)), Sample((2, 0), dim2=1, mxnet=False), Sample((2, 3, 4), dim1=-1, dim2=0)],
        [(Sample((2, 3), dim1=2), "axis 2")],
        large=[Rows((2, 33, 35), dim1=1, dim2=2), Long((WIDE, 2), dim2=1)],
    ),
    arranging(
        "depth_to_space",
        depth_to_space,
        [Sample((2, 8, 3, 2), block_size=2), Sample((0, 9, 1, 2), block_size=3, mxnet=False)],
        [(Sample((1, 6, 2, 2), block_size=b), "positive block size") for b in (0, 2)],
        large=[Rows((2, 4, 3, 61), block_size=2), Long((1, 4, 1, NARROW), block_size=2)],
    ),
    arranging(
        "space_to_depth",
        space_to_depth,
        [Sample((2, 3, 4, 6), block_size=2), Sample((1, 1, 3, 6), block_size=3)],
        [(Sample(shape, block_size=2), "positive block size") for shape in [(1, 1, 2, 3), (2, 2)]],
        large=[Rows((2, 1, 4, 62), block_size=2), Long((1, 1, 2, Block(10)), block_size=2)],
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
        large=[Rows((2, 1), axis=(1,), size=(251,)), Long((2, 1), axis=(1,), size=(WIDE,))],
    ),
    arranging(
        "broadcast_like",
        broadcast_like,
        [Sample((1, 3), (2, 3)), Sample((1, 3), (5, 4, 2), lhs_axes=(0,), rhs_axes=(-2,))],
        [(Sample((2, 3), (4, 3)), "cannot be broadcast")],
        large=[Rows((2, 1), (2, 251)), Long((1, WIDE), (2, WIDE), gib=12)],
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
        large=[Rows((2, 251), reps=(1, 3)), Long((251,), reps=(Block(1),))],
    ),
    arranging(
        "repeat",
        np.repeat,
        [
            *(Sample((2, 3, 2), repeats=3, axis=axis) for axis in (None, 0, 1, -1)),
            Sample((2, 3), repeats=0, axis=1, mxnet=False),
        ],
        [(Sample((2,), repeats=-1), "negative"), (Sample((2,), repeats=2, axis=1), "axis 1")],
        large=[Rows((2, 3), repeats=83, axis=1), Long((NARROW,), repeats=83)],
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
        large=[
            Rows((2, 251), begin=(None, 9), end=(None, 99)),
            large_slices(lambda nd, x, begin, end: nd.slice(x, (0, begin), (1, end))),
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
        large=[
            Rows((2, 251), axis=1, begin=9, end=99),
            large_slices(lambda nd, x, begin, end: nd.slice_axis(x, 1, begin, end)),
        ],
    ),
    arranging(
        "slice_like",
        slice_like,
        [Sample((3, 4), (2, 3)), Sample((3, 4), (9, 2, 2), axes=(-1,))],
        [(Sample((3, 4), like), "cannot be sliced") for like in [(3,), (4, 4)]],
        large=[Rows((2, 251), (2, 99), gib=7.5), Long((2, WIDE), (1, WIDE))],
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
        large=[Rows((2, 251), axis=1), Long((WIDE,), axis=0)],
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
            (Sample(), TypeError, "1 or more arrays, not 0"),
        ],
        large=[Rows((2, 251), (2, 99)), Program(large_concat, 12, 16)],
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
        large=[Rows((2, 251), (2, 251), axis=1, gib=8), Long((WIDE,), (WIDE,), gib=16)],
    ),
    Op(
        "add_n",
        lambda *arrays: sum(arrays),
        [Sample((2, 3), (2, 3)), Sample((0,), (0,), mxnet=False), Sample(*[(5,)] * 10)],
        [(Sample((2,), (1,)), ValueError, "array 1 has shape")],
        large=[Long((WIDE,), (WIDE,), (WIDE,), drawn_as="uint8")],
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
        large=[
            Rows((2, 251), mode="reflect", pad_width=(0, 0, 3, 4)),
            Long((1, WIDE), mode="edge", pad_width=(1, 0, 0, 0)),
        ],
    ),
    arranging(
        "split",
        split,
        [
            Sample((2, 6), num_outputs=3),
            Sample((2, 3), num_outputs=1),
            Sample((0, 4), num_outputs=2, mxnet=False),
            Sample((3, 2, 2), num_outputs=3, axis=-3, squeeze_axis=True),
        ],
        [(Sample((2, 3), num_outputs=n), f"split into {n} equal") for n in (0, 2)],
        large=[Rows((2, 250), num_outputs=2), Long((2, WIDE), num_outputs=2, axis=0)],
    ),
    arranging(
        "diag",
        diag,
        [
            *(Sample(shape, k=k) for shape in [(3,), (3, 4)] for k in (0, 1, -2)),
            *(Sample((2, 3), k=k, mxnet=False) for k in (3, -5)),
            Sample((2, 3, 4), k=1, axis1=2, axis2=0),
        ],
        [(Sample((2, 2), axis1=1), "twice"), (Sample((2,), k=-(2**63)), "64 bits")],
        large=[Rows((2, 16, 17), axis1=1, axis2=2), Long((1, 2, WIDE), k=1)],
    ),
    arranging(
        "contrib.arange_like",
        arange_like,
        [
            Sample((2, 3)),
            Sample((0,), mxnet=False),
            Sample((2, 5), start=1, step=2, repeat=2, axis=1),
        ],
        [(Sample((2,), repeat=0), "`repeat`")],
        differentiable=False,
        dtypes=NUMBERS,
        large=[Program(large_arange_like, 4, 8)],
    ),
    arranging(
        "eye",
        lambda N, M=0, k=0, dtype=None: np.eye(N, M or N, k),
        [
            Sample(N=3),
            Sample(N=0, mxnet=False),
            Sample(N=2, k=5),
            Sample(N=3, M=2, k=-1, dtype="int32"),
        ],
        [(Sample(N=-1), "negative")],
        differentiable=False,
        result_dtype="float32",
        sized_by_out=True,
        large=[Program(large_eye, 0, 8)],
    ),
    arranging(
        "linspace",
        lambda start, stop, num, endpoint=True, dtype=None: np.linspace(start, stop, num, endpoint),
        [
            Sample(start=0, stop=1, num=7),
            Sample(start=2, stop=3, num=1),
            Sample(start=2, stop=3, num=0, mxnet=False),
            Sample(start=-1, stop=-6, num=3, dtype="int32"),
            Sample(start=0.5, stop=-4, num=5, endpoint=False),
        ],
        [(Sample(start=0, stop=1, num=-1), "`num`")],
        dtypes=["float32"],
        differentiable=False,
        large=[Program(large_linspace, 8)],
    ),
]
