"""Forked children, and a fork or an exit while other threads are inside the library."""

import subprocess
import sys
import textwrap

import pytest

from support.helpers import run_python

FORKS = """
        import os, signal, threading, time, traceback
        def fork_during(work, in_child, forks=6):
            running = True
            def repeat():
                while running:
                    work()
            thread = threading.Thread(target=repeat, daemon=True)
            thread.start()
            for number in range(forks):
                time.sleep(0.004 * (number + 1))
                if (child := os.fork()) == 0:
                    signal.alarm(20)
                    try:
                        in_child()
                    except BaseException:
                        traceback.print_exc()
                        os._exit(1)
                    os._exit(0)
                assert (status := os.waitpid(child, 0)[1]) == 0, f"fork {number}: status {status}"
            assert thread.is_alive()
            running = False
            thread.join()
"""


def test_a_child_sees_whole_updates_of_bags_and_can_make_its_own(tmp_path):
    run_python(
        f"""{FORKS}
        tables = [(50_000, 32), (None, 32)]
        bags = mx.embedding.EmbeddingBags(tables, init="zeros", learning_rate=1)
        def step():
            fresh = bags.keys(1).size + np.arange(5000)
            with autograd.record():
                out = bags(np.r_[0:50_000, fresh], [0, 50_000, 55_000])
            out.backward()
        def check():
            steps = bags.keys(1).size // 5000
            assert (bags.weights[0].asnumpy() == -steps).all()
            assert (bags.rows(1, range(5000 * steps)).asnumpy() == -1).all()
        def in_child():
            check(), step(), check()
        fork_during(step, in_child)
        fork_during(lambda: bags.save({str(tmp_path / "bags")!r}), in_child, 2)
        """,
        OMP_NUM_THREADS="2",
    )


def test_a_child_finds_gradient_buffers_whole_and_unlocked():
    run_python(
        f"""{FORKS}
        table, ids = nd.zeros((50_000, 32)), nd.arange(50_000)
        table.attach_grad("add")
        def step():
            with autograd.record():
                out = nd.Embedding(ids, table, 50_000, 32)
            out.backward()
        def in_child():
            before = float(table.grad.max())
            step()
            assert float(table.grad.min()) == before + 1
        fork_during(step, in_child)
        """,
        OMP_NUM_THREADS="2",
    )


@pytest.mark.parametrize("write", ["w.__iadd__(g)", "nd.sgd_update(w, g, lr=-1, out=w)"])
def test_a_child_sees_whole_writes_in_place(write):
    run_python(
        f"""{FORKS}
        w, g = nd.ones(2**23), nd.ones(2**23)
        def in_child():
            assert float(w.min()) == float(w.max())
        fork_during(lambda: {write}, in_child)
        """,
        OMP_NUM_THREADS="2",
    )


def test_a_child_can_use_scipy_which_another_thread_was_loading_or_calling():
    run_python(
        f"""{FORKS}
        a, counter = 2 * nd.eye(300), mx.profiler.Counter(mx.profiler.Domain("d"), "c")
        def work():
            assert float(nd.dot(a, a)[5, 5]) == 4 and float(nd.linalg.inverse(a)[5, 5]) == 0.5
            assert float(nd.contrib.fft(a)[0, 0]) == 2
            counter.increment()
        with mx.profiler.Profile():
            fork_during(work, work)
        """,
        OMP_NUM_THREADS="2",
    )


def test_forked_children_have_streams_of_their_own_which_the_seed_fixes():
    run_python("""
        import json, os
        def draws():
            seed = mx.embedding.EmbeddingBags([(1, 1)])._config.seed
            return [seed, *nd.random.randint(0, 2**62, 20, dtype="int64").asnumpy().tolist()]
        def in_child(work):
            reader, writer = os.pipe()
            if os.fork() == 0:
                os.write(writer, json.dumps(work()).encode())
                os._exit(0)
            os.close(writer)
            return json.load(open(reader))
        def family(seed):
            mx.random.seed(seed)
            children = in_child(draws) + in_child(lambda: in_child(draws) + draws())
            return draws() + children + in_child(draws)
        first = family(1)
        assert first == family(1) and len({*first, *family(2)}) == 2 * 5 * 21
        assert in_child(lambda: mx.random.seed(1) or draws()) == first[:21]
        mx.random.seed(1)
        assert draws() == first[:21]
    """)


DAEMONS = """
    import atexit, sys, threading, time
    def join():  # It runs after the handlers of widend, and the thread must still get on.
        stop.set()
        polite.join()
    atexit.register(join)
    import numpy as np, widend as mx
    from widend import autograd, nd

    class Slow(autograd.Function):
        def forward(self, x):
            return x + 1
        def backward(self, dy):
            time.sleep(0.01)
            return dy

    x, bags = nd.eye(400), mx.embedding.EmbeddingBags([(None, 16)], optimizer="adam")
    x.attach_grad()
    def backward(forward):
        with autograd.record():
            out = forward()
        out.backward()
    def repeat(work, stop):
        while not stop.is_set():
            work()
    def start(work, stop):
        thread = threading.Thread(target=repeat, args=(work, stop), daemon=True)
        thread.start()
        return thread

    polite = start(lambda: nd.contrib.fft(x), stop := threading.Event())
    for work in (
        lambda: nd.dot(x, x),
        lambda: nd.linalg.inverse(x),
        lambda: nd.contrib.fft(x),
        lambda: backward(lambda: Slow()(x).sin().sum()),
        lambda: backward(lambda: bags(np.arange(9999), [0, 9999])),
        lambda: bags.save(sys.argv[1]),
        lambda: nd.from_numpy(np.ones(10**5)).exp(),
    ):
        start(work, threading.Event())
    time.sleep(float(sys.argv[2]))
    sys.exit(5)
"""


@pytest.mark.parametrize("seconds", ["0", "1"])
def test_the_process_exits_with_its_own_status_beside_daemon_threads(seconds, tmp_path):
    command = [sys.executable, "-c", textwrap.dedent(DAEMONS), tmp_path / "bags", seconds]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (5, "")
