"""Operators that read, write or convert positions."""

import numpy as np

from support.op_table.rows import ALL, FLOATS, Op, Sample, ids
from support.op_table.sizes import (
    MARKS,
    NARROW,
    Ids,
    Long,
    Program,
    Repeated,
    Rows,
    edges,
    marked,
    numbered,
    with_gradient,
)


def pick(x, index, axis=-1, keepdims=False, mode="clip"):
    extent, index = x.shape[axis], index.astype("int64")
    chosen = index % extent if mode == "wrap" else index.clip(0, extent - 1)
    kept = chosen if chosen.ndim == x.ndim else np.expand_dims(chosen, axis)
    result = np.take_along_axis(x, kept, axis)
    return result if keepdims else np.atleast_1d(result.squeeze(axis))


def assigned(x, key, values):
    result = x.copy()
    result[key] = values
    return result


def points(indices):
    return tuple(indices.astype("int64"))


def one_hot(indices, depth, on_value=1, off_value=0, dtype=None):
    return np.where(np.trunc(indices)[..., None] == np.arange(depth), on_value, off_value)


def open_ended(shape):
    return [2**20 if extent == -1 else extent for extent in shape]


def index_array(x, axes=None):
    every = np.moveaxis(np.indices(x.shape), 0, -1)
    return every if axes is None else every[..., list(axes)]


def large_ravel(nd, n, same):
    coordinates = nd.array([[2] * 6, edges(n)], dtype="int64")
    same(nd.ravel_multi_index(coordinates, (3, n)), [2 * n + i for i in edges(n)])


def large_unravel(nd, n, same):
    same(nd.unravel_index(nd.array(edges(n), dtype="int64") + 2 * n, (3, n)), [[2] * 6, edges(n)])


def large_mask(nd, n, same):
    mask = marked(nd, n, edges(n), 1, "bool")
    y, dx = with_gradient(nd, lambda x: nd.contrib.boolean_mask(x, mask), numbered(nd, n))
    same(y, MARKS)
    same(dx[edges(n)], MARKS)


def large_index_array(nd, n, same):
    same(nd.contrib.index_array(nd.zeros(n, dtype="uint8"))[edges(n), 0], edges(n))


POSITIONS = {"differentiable": False, "dtypes": ["int64"], "mxnet_dtypes": ["int64"]}

OPS = [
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
        large=[
            Rows((2, 251), ids(250, 0, 7), fixed=[1], axis=1),
            Long((NARROW,), Ids((6,)), gib=0),
        ],
    ),
    Op(
        "pick",
        pick,
        [
            Sample((3, 4), ids(0, 3, 9)),
            Sample((3, 4), ids(-1, 2**32 + 1, 1), mxnet=False),
            Sample((3,), ids(1.5, dtype="float32")),
            Sample((0, 4), ids(), mxnet=False),
            Sample((3, 2), ids([-1, 4], dtype="int32"), axis=0, keepdims=True, mode="wrap"),
        ],
        [
            (Sample((3, 4), ids(0, 1)), r"needs \(3,\)"),
            (Sample((1, 0), ids(0)), IndexError, "0 rows"),
        ],
        dtypes=ALL,
        large=[Rows((3, 251), ids(250, 1, 7)), Long((6, NARROW), Ids((6,)), gib=0)],
    ),
    Op(
        "batch_take",
        lambda a, indices: pick(a, indices.reshape(a.shape[:-1])).reshape(indices.shape),
        [
            Sample((2, 3), ids([2, 0], dtype="int32")),
            Sample((3, 4), ids(0, 3, 1, dtype="int32")),
            Sample((0, 4), ids(), mxnet=False),
        ],
        [
            (Sample((3, 4), ids(0)), r"shape \(1,\)"),
            (Sample((2, 4), ids(0, 4)), IndexError, r"indices\[1\] is 4"),
        ],
        dtypes=ALL,
        mxnet_gradient=False,
        large=[Rows((3, 251), ids(250, 1, 7)), Long((6, NARROW), Ids((6,)), gib=0)],
    ),
    Op(
        "fill_element_0index",
        lambda x, values, columns: assigned(x, (np.arange(len(x)), columns.astype(int)), values),
        [
            Sample((3, 4), (3,), ids(0, 3, 1, dtype="float32")),
            Sample((0, 4), (0,), ids(), mxnet=False),
        ],
        [
            (Sample((1, 4), (1,), ids(4)), IndexError, r"rhs\[0\] is 4"),
            (Sample((4,), (1,), ids(0)), "must be a matrix"),
        ],
        dtypes=ALL,
        mxnet_dtypes=["float32"],
        mxnet_gradient=False,
        large=[Rows((3, 251), (3,), ids(250, 1, 7)), Long((2, NARROW), (2,), Ids((2,)))],
    ),
    Op(
        "one_hot",
        one_hot,
        [
            Sample(ids([0, 2], [-1, 3]), depth=3),
            Sample(ids(2**32 + 1, np.nan, dtype="float64"), depth=3, mxnet=False),
            Sample(ids(1), depth=0, mxnet=False),
            Sample(ids(1.7, 0, dtype="float32"), depth=2, on_value=5, off_value=-1, dtype="int32"),
        ],
        [(Sample(ids(0), depth=-1), "`depth`")],
        dtypes=["float32"],
        differentiable=False,
        large=[
            Rows(ids(250, 1, 7), depth=251, dtype="uint8"),
            Long(Ids((2,)), depth=NARROW, dtype="uint8", drawn_as="uint8"),
        ],
    ),
    Op(
        "gather_nd",
        lambda x, indices: np.atleast_1d(x[points(indices)]),
        [
            Sample((3, 4), ids([2, 0, 2], [1, 3, 1])),
            Sample((3, 4), ids([-1], [-4]), mxnet=False),
            Sample((3, 4), ids(1, 2), mxnet=False),
            Sample((3, 0), ids([1]), mxnet=False),
            Sample((3, 2, 2), ids([[2, 0], [1, 1]], dtype="float32")),
        ],
        [
            (Sample((3, 4), ids([0], [4])), IndexError, r"indices\[1\]\[0\] is 4"),
            (Sample((3,), ids([0], [0])), "need one row"),
        ],
        dtypes=ALL,
        large=[Long((NARROW,), Ids((1, 6)), gib=0)],
    ),
    Op(
        "scatter_nd",
        lambda x, indices, shape: assigned(np.zeros(shape, x.dtype), points(indices), x),
        [
            Sample((2,), ids([2, 0], [1, 3]), shape=(3, 4)),
            Sample((3, 2), ids([1, -1, 1]), shape=(3, 2), mxnet=False),
            Sample((0,), ids([]), shape=(2,), mxnet=False),
            Sample((2, 2), ids([2, 0], dtype="float32"), shape=(3, 2)),
        ],
        [
            (Sample((1,), ids([3]), shape=3), IndexError, "is 3"),
            (Sample((2,), ids([0]), shape=3), r"have shape \(1,\)"),
        ],
        dtypes=ALL,
        large=[Long((6,), Ids((1, 6)), shape=(NARROW,), gib=0)],
    ),
    Op(
        "ravel_multi_index",
        lambda x, shape: np.ravel_multi_index(x, open_ended(shape)),
        [
            Sample(ids([1, 0], [2, 1]), shape=(2, 3)),
            Sample(ids([], []), shape=(2, 3), mxnet=False),
            Sample(ids([7], [2]), shape=(-1, 3)),
        ],
        [
            (Sample(ids([0], [3]), shape=(2, 3)), IndexError, "is 3"),
            (Sample(ids([0]), shape=(2, 3)), "a row for each"),
        ],
        large=[
            Long(Repeated(ids([1, 0, 2], [2, 1, 1], dtype="int8"), 1), shape=(3, 3)),
            Program(large_ravel, label="values"),
        ],
        **POSITIONS,
    ),
    Op(
        "unravel_index",
        lambda x, shape: np.array(np.unravel_index(x, open_ended(shape))),
        [
            Sample(ids(5, 1), shape=(2, 3)),
            Sample(ids([5, 1]), shape=(3, 2), mxnet=False),
            Sample(ids(), shape=(2,), mxnet=False),
            Sample(ids(70), shape=(-1, 3)),
        ],
        [(Sample(ids(6), shape=(2, 3)), IndexError, "is 6"), (Sample(ids(0)), "`shape`")],
        large=[
            Long(Repeated(ids(7, 2, 5, dtype="int8")), shape=(3, 3)),
            Program(large_unravel, label="values"),
        ],
        **POSITIONS,
    ),
    Op(
        "contrib.boolean_mask",
        lambda x, index, axis=0: np.compress(index != 0, x, axis),
        [
            Sample((3, 2), ids(1, 0, 2, dtype="float32")),
            Sample((2, 2), ids(0, 0), mxnet=False),
            Sample((2, 3), ids(0, 1, 1, dtype="bool"), axis=1, mxnet=False),
        ],
        [(Sample((3, 2), ids(1, 0)), "does not fit axis 0")],
        dtypes=ALL,
        mxnet_dtypes=FLOATS[:1],
        large=[Program(large_mask, 0, 12)],
    ),
    Op(
        "contrib.index_copy",
        assigned,
        [
            Sample((4, 2), ids(3, 0), (2, 2)),
            Sample((4,), ids(1, 2, 1), (3,), mxnet=False),
            Sample((4, 0), ids(1), (1, 0), mxnet=False),
        ],
        [
            (Sample((4,), ids(4), (1,)), IndexError, "is 4"),
            (Sample((4, 2), ids(0), (1, 3)), "as many rows"),
        ],
        dtypes=ALL,
        mxnet_gradient=False,
        large=[Long((NARROW,), Ids((6,)), (6,))],
    ),
    Op(
        "contrib.index_array",
        index_array,
        [Sample((2, 3)), Sample((0, 2), mxnet=False), Sample((2, 3, 2), axes=(-1, 0))],
        [(Sample((2,), axes=(1,)), "axis 1")],
        differentiable=False,
        result_dtype="int64",
        large=[Program(large_index_array, 64, 68)],
    ),
]
