"""Operators that take only sparse arrays. storage_rules.py has the others' sparse forms."""

import numpy as np

from support.op_table.rows import Op, Sample, ids


def retain(data, indices):
    return np.where(np.isin(np.arange(len(data)), indices)[:, None], data, 0)


def large_retain(nd, n, same):
    rows = nd.array([7, n - 2, n - 1], dtype="int64")
    x = nd.sparse.row_sparse_array((nd.arange(6).reshape(3, 2), rows), shape=(n, 2))
    kept = nd.sparse.retain(x, rows[::2])
    same(kept.indices, [7, n - 1])
    same(kept.data, [[0, 1], [4, 5]])


def large_counts(nd, n, same):
    x = nd.sparse.csr_matrix(([1, 2, 3], ids(7, n - 1, n - 1), [0, 2, 3]), shape=(2, n))
    same(nd.contrib.getnnz(x, axis=0)[[7, (n - 1) % 2**12, n - 1]], [1, 0, 2])


OPS = [
    Op(
        "sparse.retain",
        retain,
        [
            Sample((4, 3), ids(0, 2)),
            Sample((4, 3), ids(), mxnet=False),
            Sample((4, 3), ids(3, 1, 3), mxnet=False),
        ],
        [(Sample((4, 3), ids(4)), IndexError, "is 4")],
        stype={0: "row_sparse"},
        twice=False,
        large=large_retain,
    ),
    Op(
        "contrib.getnnz",
        lambda data, axis=None: np.atleast_1d(np.count_nonzero(data, axis)),
        [
            Sample((4, 3)),
            Sample((0, 3), axis=1, mxnet=False),
            Sample((4, 3), axis=0, mxnet=False),
            Sample((4, 3), axis=1),
        ],
        [(Sample((4, 3), axis=2), "axis 2")],
        prepare=[lambda x: x * (x > 1)],
        stype={0: "csr"},
        result_dtype="int64",
        differentiable=False,
        large=large_counts,
    ),
]
