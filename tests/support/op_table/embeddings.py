"""Embeddings."""

import numpy as np

from support.op_table.rows import ALL, Op, Sample, ids
from support.op_table.sizes import (
    NARROW,
    Ids,
    Long,
    Rows,
)


def embedding(data, weight, padding_idx=None, **_):
    rows = np.clip(data.astype("int64"), 0, len(weight) - 1)
    padded = rows == (-1 if padding_idx is None else padding_idx % len(weight))
    return np.where(padded[..., None], 0, weight[rows])


def embedding_row(name, **options):
    sizes = {"input_dim": 5, "output_dim": 3}
    samples = [
        Sample(ids([4, 0], [4, 2]), (5, 3), **sizes),
        Sample(ids(1.9, 0.2, 4, dtype="float32"), (5, 3), **sizes),
        Sample(ids(-1, 5, 2**32 + 1), (5, 3), **sizes, mode="clip", mxnet=False),
        Sample(ids(1, 3, 3), (5, 3), **sizes, padding_idx=3, mxnet=False),
        Sample(ids(1, 4, 9), (5, 3), **sizes, padding_idx=-1, mode="clip", mxnet=False),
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
            Sample(ids([0, 1], [7, 2]), (5, 3), **sizes),
            IndexError,
            r"data\[1, 0\] is 7, but `weight` has 5 rows",
        ),
    ]
    large = [
        Rows(ids(4, 1, 2, dtype="int8"), (5, 251), fixed=[1], input_dim=5, output_dim=251),
        Long(Ids((6,)), (NARROW, 2), input_dim=NARROW, output_dim=2, gib=0),
    ]
    return Op(name, embedding, samples, errors, dtypes=ALL, large=large, **options)


OPS = [embedding_row("Embedding"), embedding_row("contrib.SparseEmbedding")]
