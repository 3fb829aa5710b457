"""Operators that take only sparse arrays. storage_rules.py has the others' sparse forms."""

import numpy as np

from support.op_table.rows import Op, Sample, ids
from support.op_table.sizes import (
    MARKS,
    Program,
    edges,
    with_gradient,
)


def retain(data, indices):
    return np.where(np.isin(np.arange(len(data)), indices)[:, None], data, 0)


def large_retain(nd, n, same):
    rows = nd.array(edges(n), dtype="int64")
    x = nd.sparse.row_sparse_array((nd.array(MARKS).reshape(6, 1), rows), shape=(n, 1))
    for first in (0, 1):
        for kept in with_gradient(nd, lambda x, own=rows[first::2]: nd.sparse.retain(x, own), x):
            same(kept.indices, edges(n)[first::2])
            same(kept.data[:, 0], MARKS[first::2])


def large_counts(nd, n, same):
    columns = ids(*edges(n), *edges(n)[3:])
    x = nd.sparse.csr_matrix((np.ones(9), columns, [0, 6, 9]), shape=(2, n))
    same(nd.contrib.getnnz(x, axis=0)[[*edges(n), 999]], [1, 1, 1, 2, 2, 2, 0])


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
        large=[Program(large_retain, 0, 16)],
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
        large=[Program(large_counts, 0, 32)],
    ),
]
