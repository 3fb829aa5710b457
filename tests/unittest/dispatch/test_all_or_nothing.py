"""A call that is refused or interrupted changes all that it would have, or none of it."""

import pytest

from support.helpers import linux_only, run_python


@pytest.mark.parametrize(
    "use",
    [
        "nd.Embedding(nd.arange(2**16, dtype='int64'), table, 2**16, 16)",
        "nd.take(table, nd.arange(16, dtype='int64'), axis=1)",
        "table[::-1]",
        "table * 1",
    ],
)
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_under_any_memory_limit_backward_fills_every_buffer_or_none(use, grad_req):
    run_python(f"""
        outcomes = set()
        for limit in range(4 * MIB, 64 * MIB, MIB):
            bias, rows = nd.ones(2), nd.ones((4, 2))
            table, lazy = nd.ones((2**16, 16)), nd.zeros((2**24, 1))
            for x in (bias, rows, table, lazy):
                x.attach_grad({grad_req!r}, "row_sparse" if x is rows else None)
            bias.grad[:] = table.grad[:] = lazy.grad[0] = 7
            ids = nd.arange(0, 2**24, 2**14, dtype="int64")
            with autograd.record():
                total = bias.sum() + rows.sum() + ({use}).sum() + lazy[ids].sum()
            mx.storage.configure(memory_limit=limit, spill_dir="")
            try:
                total.backward()
                new = 1
            except MemoryError:
                new = 0
            mx.storage.configure()
            old = 7 if {grad_req!r} == "add" or not new else 0
            for x in (bias.grad, table.grad, lazy.grad[0]):
                assert float(x.min()) == float(x.max()) == old + new, limit
            assert float(rows.grad.sum()) == 8 * new
            assert float(lazy.grad[ids[1:]].sum()) == 1023 * new
            outcomes.add(new)
            if new:
                break
            del bias, rows, table, lazy, total, x
        assert outcomes == {{0, 1}}
        """)


@linux_only
@pytest.mark.parametrize(
    "write",
    [
        "nd.gammaln(x, out=x)",
        "x **= 1.5",
        "x[::-1] = y",
        "x[y > 0] = 9",
        "nd.cumsum(y.reshape(-1, 1), axis=1, out=x.reshape(-1, 1))",
        "nd.random.uniform(2, 2, out=x)",
    ],
)
def test_ctrl_c_lets_a_write_in_place_finish(write):
    run_python(f"""
        import signal, time
        x, y = (nd.full(2**24, value, dtype="float64") for value in (4, 9))
        start = time.perf_counter()
        {write}
        seconds, new = time.perf_counter() - start, float(x[0])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for fraction in (0.2, 0.5):
            x[:] = 4
            try:
                signal.setitimer(signal.ITIMER_REAL, fraction * seconds)
                {write}
                time.sleep(30)
                raise AssertionError("Ctrl-C was lost")
            except KeyboardInterrupt:
                assert float(x.min()) == float(x.max()) in (4, new)
        """)
