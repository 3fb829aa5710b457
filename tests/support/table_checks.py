"""Comparing a call with its row's reference."""

import numpy as np

from support.helpers import numpy_dtype, same
from support.op_table.rows import listed, widened

TOLERANCE = {"float64": 1e-12, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}


def check_values(op, sample, dtype, inputs, results):
    wanted = listed(op.reference(*map(widened, inputs), **sample.params))
    dtypes = op.result_dtypes(sample, dtype, len(wanted))
    for got, want, own in zip(results, wanted, dtypes, strict=True):
        if op.random:
            assert (got.shape, got.dtype) == (want.shape, numpy_dtype(own))
            assert want.test(got.asnumpy())
            continue
        want = np.asarray(want)
        exact = want.astype("int64") if "int" in own else want
        tolerance = TOLERANCE.get(dtype, TOLERANCE.get(own, 0) if op.promotion else 0)
        same(got, exact.astype(numpy_dtype(own)), op.slack * tolerance)
