"""Threads, instruction sets, fork and Ctrl-C."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from support.helpers import DATA, array, linux_only, preloading, run_python, same
from widend import autograd, nd
from widend._native import _hooks, _runtime

DIGEST = """
    import hashlib
    mx.random.seed(1)
    digest = hashlib.sha256()
    ids = (nd.random.uniform(shape=100_000).square().square().square() * 3000).astype("int32")
    for dtype in ("float32", "float64", "float16", "bfloat16"):
        for stype in ("default", "row_sparse"):
            table = nd.random.normal(shape=(3000, 13), dtype=dtype)
            table.attach_grad(stype=stype)
            with autograd.record():
                out = nd.Embedding(ids, table, 3000, 13)
            out.backward(nd.random.normal(shape=out.shape, dtype=dtype))
            nd.sgd_update(table, table.grad, lr=0.01, wd=0.1, out=table)
            for x in (table, table.grad, out.mean(axis=0), (out * out + out).mean()):
                digest.update(x.asnumpy().tobytes())
            flat = out.detach().reshape(-1)
            others = [flat.sort(), flat.argsort(), flat.topk(k=9), flat.norm(), nd.cumsum(flat)]
            others += [*nd.moments(flat), nd.shuffle(flat), nd.random.gamma_like(flat)]
            image, ones = flat[:2**18].reshape(2, 2, 256, 256), nd.ones(2, dtype=dtype)
            others += [flat.softmax(), nd.InstanceNorm(image, ones, ones)]
            others += [nd.Dropout(flat, mode="always"), nd.Pooling(image, (3, 3), "avg")]
            others += [flat.sin(), flat.tanh(), nd.gammaln(flat), abs(flat) ** flat, out.softmax()]
            others += [out.prod(1), nd.random.poisson_like(flat), flat.reshape(-1, 4).log_softmax()]
            for x in others:
                digest.update(x.asnumpy().tobytes())
    print(mx._native._runtime.current_isa(), mx._native._runtime.thread_count(), digest.hexdigest())
"""


def test_the_same_bits_on_any_threads_and_instruction_set():
    digests, own = set(), _runtime.current_isa()
    for isa, threads in [(own, "1"), (own, "5"), *((x, "2") for x in _runtime.supported_isas())]:
        *settings, digest = run_python(DIGEST, WIDEND_ISA=isa, OMP_NUM_THREADS=threads).split()
        assert settings == [isa, threads]
        digests.add(digest)
    assert len(digests) == 1


@pytest.mark.exhaustive
@pytest.mark.parametrize("isa", sorted(set(_runtime.supported_isas()) - {_runtime.current_isa()}))
def test_kernels_on_the_other_instruction_sets(isa):
    folders = [DATA.with_name(name) for name in ("ops", "bags", "nd")]
    options = ["-qx", "-m", "not gpu", "-p", "no:cacheprovider", "-k", "not spilled"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *folders],
        capture_output=True,
        text=True,
        env={**os.environ, "WIDEND_ISA": isa},
    )
    assert done.returncode == 0, done.stdout


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(AssertionError, match=r"WIDEND_ISA is 'mmx', but .* offer: \w+"):
        run_python("", WIDEND_ISA="mmx")


def test_threadpoolctl_sets_our_threads_and_dot_restores_those_of_blas():
    with threadpoolctl.threadpool_limits(3, "openmp"):
        assert _runtime.thread_count() == 3
    x = nd.ones((300, 300))
    nd.dot(x, x)
    before = threadpoolctl.threadpool_info()
    same(nd.dot(x, x).mean(), [300])
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.skipif(not _runtime.find_openmp(), reason="needs libgomp")
def test_a_thread_count_reaches_every_python_thread():
    run_python(
        """
        import ctypes, threadpoolctl
        from concurrent.futures import ThreadPoolExecutor
        count, old = mx._native._runtime.thread_count, ThreadPoolExecutor(1)
        def counts():
            return old.submit(count).result(), ThreadPoolExecutor(1).submit(count).result(), count()
        assert counts() == (2, 2, 2)
        with threadpoolctl.threadpool_limits(3):
            assert counts() == (3, 3, 3)
        assert counts() == (2, 2, 2)
        limits = old.submit(threadpoolctl.threadpool_limits, 1, "openmp").result()
        assert counts() == (1, 1, 1)
        old.submit(limits.restore_original_limits).result()
        assert counts() == (2, 2, 2)

        # As torch.set_num_threads does.
        set_openmp = ctypes.CDLL("libgomp.so.1").omp_set_num_threads
        old.submit(set_openmp, 1).result()
        assert counts() == (1, 2, 2)
        set_openmp(4)
        assert count() == 4 and counts() == (1, 4, 4)
        old.submit(mx._native._runtime.set_thread_count, 5).result()
        assert counts() == (5, 5, 5)
        """,
        OMP_NUM_THREADS="2",
    )


@linux_only
@pytest.mark.skipif(
    os.path.exists(f"{sys.base_prefix}/lib/libgomp.so.1"),
    reason="this Python brings its own OpenMP",
)
@pytest.mark.parametrize("asked, count", [("", 1), ("3", 3), ("4,2", 4), ("0", 1), ("many", 1)])
def test_threads_on_a_machine_without_openmp(asked, count, tmp_path):
    (tmp_path / "libgomp.so.1").touch()  # The loader stops at this, and finds it too short.
    run_python(
        f"""
        import os, threadpoolctl
        runtime = mx._native._runtime
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert not runtime.find_openmp() and runtime.thread_count() == {count}
        with threadpoolctl.threadpool_limits(5):
            before = len(os.listdir("/proc/self/task"))
            assert nd.ones(10**7).sum() == 10**7
            assert len(os.listdir("/proc/self/task")) == before + 4
        assert runtime.thread_count() == {count}
        """,
        OMP_NUM_THREADS=asked,
        LD_LIBRARY_PATH=str(tmp_path),
    )


def control_group(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        path = root / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    "membership, files, cpus",
    [
        ("0::/", {"cpu.max": "max 100000"}, 0),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "5000 50000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "200000 100000", "a/cpu.max": "max 100000"}, 2),
        ("4:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": -1, "cpu/a/cpu.cfs_period_us": 1000}, 0),
        ("4:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": 4000, "cpu/cpu.cfs_period_us": 1000}, 4),
    ],
)
def test_the_cpu_quota_of_control_groups(membership, files, cpus, tmp_path):
    assert _hooks.cpu_quota(control_group(tmp_path, membership, files)) == cpus


@linux_only
def test_the_quota_limits_the_default_thread_count_but_not_a_chosen_one(tmp_path):
    control_group(tmp_path, "0::/", {"cpu.max": "50000 100000"})
    mock = {**preloading("cgroup_root_mock", tmp_path), "MOCK_ROOT": str(tmp_path)}
    code = """
        import threadpoolctl
        print(mx._native._runtime.thread_count())
        with threadpoolctl.threadpool_limits(3):
            print(mx._native._runtime.thread_count())
        print(mx._native._runtime.thread_count())
        """
    assert run_python(code, **mock, OMP_NUM_THREADS="").split() == ["1", "3", "1"]
    assert run_python(code, **mock, OMP_NUM_THREADS="2").split() == ["2", "3", "2"]


def test_parent_and_child_both_compute_after_fork():
    run_python(
        """
        import os, signal
        table = nd.ones((20_000, 64))
        def total():
            return float(nd.dot(table.take(nd.arange(20_000)), nd.ones((64, 64))).mean())
        for generation in range(2):
            assert total() == 64
            child = os.fork()
            if child == 0:
                signal.alarm(20)
                table += 1
                os._exit(0 if total() == 128 else 1)
            assert os.waitpid(child, 0)[1] == 0
        """,
        OMP_NUM_THREADS="2",
    )


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_arrays_go_to_and_from_a_pool_of_processes(method):
    run_python(f"""
        import multiprocessing, operator
        arrays = [nd.full((2000, 300), k) for k in range(4)]
        assert float((arrays[1] + 1).sum()) == 1_200_000  # The threads are running.
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            sums = pool.map(operator.methodcaller("sum"), arrays)
        assert [float(x) for x in sums] == [0, 600_000, 1_200_000, 1_800_000]
    """)


@pytest.mark.each_device
def test_python_threads_share_one_table_and_train_their_own(ctx):
    start = np.arange(4000, dtype="float32").reshape(250, 16)
    common = array(start)

    def work(number):
        rng = np.random.default_rng(number)
        own = array(start)
        own.attach_grad(stype="row_sparse" if number % 2 else None)
        for _ in range(50):
            ids = rng.integers(0, 250, 10_000)
            same(nd.Embedding(array(ids), common, 250, 16), start[ids])
            with autograd.record():
                out = nd.Embedding(array(ids), own, 250, 16)
            out.backward()
            same(own.grad.asnumpy()[:, 0], np.bincount(ids, minlength=250).tolist())

    def on_device(number):
        with ctx:
            work(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(on_device, range(4)))


def test_ctrl_c_stops_a_long_loop():
    # The signal comes from another Python thread, which also shows that the GIL is released.
    # Left alone, this sum would read for minutes.
    run_python(
        """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        giant = nd.zeros(2**39, dtype="int8")
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            giant.sum()
        except KeyboardInterrupt:
            assert float(nd.ones(10**6).sum()) == 10**6
        else:
            raise AssertionError("not interrupted")
        """,
        timeout=20,
        OMP_NUM_THREADS="2",
    )


@linux_only
def test_idle_threads_sleep_and_end_before_a_fork():
    run_python(
        """
        import os, time
        def threads():
            return set(os.listdir("/proc/self/task"))
        def is_asleep(thread):
            return ") S " in open(f"/proc/self/task/{thread}/stat").read()
        def eventually(condition):
            return any(condition() or time.sleep(0.05) for _ in range(100))
        before = threads()
        for _ in range(2):
            assert float((nd.ones(10**7) + 1).sum()) == 2e7
            helpers = threads() - before
            assert len(helpers) == 3 and eventually(lambda: all(map(is_asleep, helpers)))
            if os.fork() == 0:
                os._exit(0)
            os.wait()
            assert eventually(lambda: not threads() & helpers)
        """,
        OMP_NUM_THREADS="4",
        OMP_WAIT_POLICY="active",
    )


@pytest.mark.parametrize("policy", ["active", "passive"])
def test_python_threads_share_the_helpers(policy):
    run_python(
        """
        from concurrent.futures import ThreadPoolExecutor
        def work(k):
            x = nd.full((200, 1000), k)
            sums = {float(nd.dot(x + 1, x, False, True)[-1, -1]) for _ in range(20)}
            return sums == {1000 * k * (k + 1)}
        assert all(ThreadPoolExecutor(4).map(work, range(8)))
        """,
        OMP_NUM_THREADS="3",
        OMP_WAIT_POLICY=policy,
    )
