"""Comparing a call with its row's reference, at small sizes and at large ones."""

import numpy as np

import widend as mx
from support.helpers import array, numpy_dtype, same
from support.op_table.rows import Rows, listed, widened
from widend import nd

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
        same(got, exact.astype(numpy_dtype(own)), op.slack * TOLERANCE.get(dtype, 0))


def check_large(op, limit, needs=lambda gib: None):
    """Runs the row's large case with over `limit` elements. `needs` may skip it for its memory."""
    mx.random.seed(5)
    if not isinstance(op.large, Rows):
        needs(9 * limit / 2**32)
        return op.large(nd, limit + 1000, same)
    case, function = op.large, op.function(nd)
    dtype = case.drawn_as or ("uint8" if "uint8" in op.dtypes else "float16")
    sample = op.draw(case, numpy_dtype(dtype))
    grown = [x for i, x in enumerate(sample) if i not in case.fixed]
    outputs = listed(function(*map(array, sample), **case.params))
    block, sizes = len(grown[0]), {x.size for x in (*grown, *outputs)}
    blocks = limit // max(sizes) + 3
    held = [*(x.asnumpy() for x in outputs), *(grown if case.filled else [])]
    needs(1 + blocks * sum(x.nbytes for x in held) / 2**30)

    # The blocks on and after each array's elements number limit / 2 and limit, and at both ends.
    edges = {edge // size + i for edge in (limit // 2, limit) for size in sizes for i in (0, 1)}
    places = sorted({0, blocks - 1, *(edge for edge in edges if edge < blocks)})
    drawn = {place: op.draw(case, numpy_dtype(dtype), seed) for seed, place in enumerate(places)}
    inputs = []
    for i, small in enumerate(sample):
        if i in case.fixed:
            inputs.append(array(small))
            for own in drawn.values():
                own[i] = small
            continue
        stack = nd.zeros((blocks, *small.shape), dtype=small.dtype)
        if case.filled:
            stack[:] = array(small)
        for place, own in drawn.items():
            stack[place] = array(own[i])
        inputs.append(stack.reshape(-1, *small.shape[1:]))

    results = listed(function(*inputs, **case.params))
    assert max(x.size for x in (*inputs, *results)) > limit
    assert all(len(result) == blocks * block for result in results)
    for place, own in drawn.items():
        rows = [result[place * block : (place + 1) * block] for result in results]
        check_values(op, case, dtype, own, rows)
