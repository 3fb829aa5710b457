"""Train rows of a table with more than 2^32 rows, and check the result."""

import argparse
import time

import numpy as np
import psutil

import widend as mx
from widend import autograd, nd

ROWS, WIDTH = 5_000_000_000, 16
KNOWN_IDS, BATCH, STEPS, RATE = 20_000, 65_536, 30, 0.05


def run(_: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    landmarks = [2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 7, ROWS - 1]
    known = np.unique(np.concatenate([landmarks, rng.integers(0, ROWS, KNOWN_IDS)]))
    targets = rng.uniform(-1, 1, (len(known), WIDTH)).astype("float32")
    expected = np.zeros(targets.shape)

    table = nd.zeros((ROWS, WIDTH))
    table.attach_grad(stype="row_sparse")
    print(f"Table: {ROWS:,} x {WIDTH} float32, or {table.size * 4 / 2**30:.0f} GiB if all written")
    print(f"Fitting {len(known):,} scattered rows to targets, {BATCH:,} lookups a step")

    seconds = 0.0
    for step in range(1, STEPS + 1):
        chosen = rng.integers(0, len(known), BATCH)
        ids, wanted = nd.array(known[chosen], dtype="int64"), nd.array(targets[chosen])
        start = time.perf_counter()
        with autograd.record():
            rows = nd.Embedding(ids, table, input_dim=ROWS, output_dim=WIDTH, sparse_grad=True)
            loss = (rows - wanted).square().sum()
        loss.backward()
        nd.sgd_update(table, table.grad, lr=RATE, out=table)
        seconds += time.perf_counter() - start
        # The same step in NumPy, on just the known rows.
        expected -= (
            RATE * 2 * np.bincount(chosen, minlength=len(known))[:, None] * (expected - targets)
        )
        if step == 1 or step % 10 == 0:
            print(f"  step {step:>2}: mean squared error {float(loss) / wanted.size:.2e}")

    trained = table[known].asnumpy()
    error = np.abs(trained - expected).max()
    # These are the rows that a 32-bit index would have hit instead.
    aliases = np.setdiff1d(known % 2**32, known)
    if not error < 1e-5 or table[aliases].asnumpy().any():
        raise mx.MXNetError(f"demo: the trained table is wrong (off by {error:.1e})")
    for row in landmarks[2:4]:
        at = np.searchsorted(known, row)
        print(
            f"Row {row:,} starts {trained[at, :2].round(3)}; its target {targets[at, :2].round(3)}"
        )
    print(f"Checked: every row is within {error:.0e} of NumPy's float64 result, and the")
    print(f"{len(aliases):,} rows that 32-bit ids would have hit instead are still zero")
    print(f"Time: {seconds:.2f} s for {STEPS} steps")
    print(f"Memory: {psutil.Process().memory_info().rss / 2**20:.0f} MiB resident")
