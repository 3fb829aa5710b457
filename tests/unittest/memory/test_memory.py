"""Lazy pages, the cache of freed blocks, and refusing what would not fit."""

import gc

import numpy as np
import psutil
import pytest

from support.helpers import GIB, MIB, linux_only, refused, run_python, same
from widend import nd
from widend._native import _runtime
from widend._native._handle import HostBytes


@pytest.fixture(autouse=True)
def address_space():
    gc.collect()  # Caught errors keep earlier tests' giants alive.


@pytest.mark.parametrize("size", [1, 1000, 200_000, 5_000_000])
def test_arrays_are_aligned_and_recycled_zeros_are_zero(size):
    nd.ones(size)
    for x in (nd.zeros(size), nd.ones(size) - 1):
        values = np.frombuffer(HostBytes(x, writable=False), "float32")
        assert values.ctypes.data % 64 == 0 and not values.any()


@pytest.mark.parametrize(
    "work",
    [
        lambda x: nd.ones(x.shape),
        lambda x: x + 1,
        lambda x: x.copy(),
        lambda x: x.asnumpy(),
        lambda x: x.__iadd__(1),
        lambda x: x.__setitem__(slice(None), 1),
        lambda x: x.__setitem__((slice(None), 0), 1),
        lambda x: x.__setitem__(slice(None, None, -1000), 1),
        lambda x: nd.random.normal(out=x),
        lambda x: nd.sgd_update(x, x, lr=1, out=x),
        lambda x: nd.array(np.broadcast_to(1.0, x.shape)),
    ],
)
def test_filling_a_giant_is_refused_before_it_starts(work):
    giant = nd.zeros((2**36, 16))
    giant[0] = 5
    with refused(MemoryError, "out of memory: this needs .* but only .* is available"):
        work(giant)
    same(giant[[0, 1, -1], 0], [5, 0, 0])


def test_scattered_rows_that_would_not_fit_are_refused():
    count = psutil.virtual_memory().total // 4096
    if count > 2**25:
        pytest.skip("on a machine this large, the ids alone would be slow")
    giant = nd.zeros((count * 2048, 1))
    step = nd.sparse.row_sparse_array(
        (nd.ones((count, 1)), nd.arange(0, len(giant), 2048, dtype="int64")), giant.shape
    )
    with refused(MemoryError, "sgd_update: out of memory"):
        nd.sgd_update(giant, step, lr=1, out=giant)
    same(giant[0], [0])
    # As many rows side by side share their pages, and do fit.
    step = nd.sparse.row_sparse_array((step.data, nd.arange(count, dtype="int64")), giant.shape)
    nd.sgd_update(giant, step, lr=1, out=giant)
    same(giant[count - 1 : count + 1, 0], [-1, 0])


def test_reads_whose_page_tables_would_not_fit_are_refused():
    if psutil.virtual_memory().total > 64 * GIB:
        pytest.skip("this machine could hold the page tables")
    giant = nd.zeros(2**45, dtype="int8")
    far_apart = nd.arange(0, 2**45, 2**21, dtype="int64")
    for read in (giant.sum, lambda: giant[:: 2**21], lambda: giant.take(far_apart)):
        with refused(MemoryError, "out of memory"):
            read()
    same(giant.take(far_apart * 0).sum(), [0])


def test_more_than_the_address_space():
    with refused(MemoryError, "zeros: out of memory.*address space"):
        nd.zeros(2**56)


@linux_only
def test_zeroing_a_giant_gives_its_pages_back():
    run_python("""
        giant = nd.zeros(2**40, dtype="int8")
        giant[: 200 * MIB] = 1
        before = resident()
        giant[3:] = 0
        assert before - resident() > 190 * MIB
        assert giant[:5].asnumpy().tolist() == [1, 1, 1, 0, 0] and giant[: GIB // 4].sum() == 3
    """)


@linux_only
def test_freed_memory_goes_back_apart_from_a_bounded_cache():
    run_python("""
        before = resident()
        table = nd.ones((2**20, 128))
        del table
        assert resident() - before < 16 * MIB
        blocks = [nd.ones(10 * MIB) for _ in range(16)]
        del blocks
        assert resident() - before < 400 * MIB
        assert peak_during(lambda: nd.ones(10 * MIB)) < MIB
    """)


@linux_only
def test_a_loops_large_blocks_are_reused_and_go_back_when_it_ends():
    if _runtime.available_memory() < 4 * GIB:
        pytest.skip("needs 4 GiB of memory")
    run_python("""
        import time
        before = resident()
        rises = [peak_during(lambda: nd.ones(300 * MIB, dtype="int8")) for _ in range(8)]
        assert rises[0] > 290 * MIB and min(rises) < 10 * MIB, rises
        deadline = time.monotonic() + 20
        while resident() - before > 16 * MIB:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    """)


@linux_only
def test_an_address_space_limit_is_an_error_that_can_be_survived():
    run_python("""
        import resource
        nd.ones(10**6).sum()
        cap = psutil.Process().memory_info().vms + GIB
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        try:
            nd.ones((2**20, 2**9))
        except MemoryError:
            assert float(nd.ones(3).sum()) == 3
        else:
            raise AssertionError("no error")
    """)


@pytest.mark.parametrize(
    "files, want",
    [
        ({}, 8 * GIB),
        ({"proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"}, 8 * GIB),
        (
            {
                "proc/self/cgroup": "0::/a/b\n",
                "sys/fs/cgroup/a/b/memory.max": str(4 * GIB),
                "sys/fs/cgroup/a/memory.max": str(GIB),
                "sys/fs/cgroup/a/memory.current": str(600 * MIB),
                "sys/fs/cgroup/a/memory.stat": f"anon 5\ninactive_file {100 * MIB}\n",
            },
            524 * MIB,
        ),
        (
            {
                "proc/self/cgroup": "5:cpu:/x\n4:memory:/docker/abc\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": str(2 * GIB),
                "sys/fs/cgroup/memory/memory.usage_in_bytes": str(GIB),
            },
            GIB,
        ),
        (
            {
                "proc/self/cgroup": "0::/a/b\n",
                "sys/fs/cgroup/a/b/memory.max": str(4 * GIB),
                "sys/fs/cgroup/a/b/memory.high": "max\n",
                "sys/fs/cgroup/a/memory.max": "max\n",
                "sys/fs/cgroup/a/memory.high": str(3 * GIB),
                "sys/fs/cgroup/a/memory.current": str(GIB),
            },
            2 * GIB,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/pod/abc\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": str(2**63 - 4096),
                "sys/fs/cgroup/memory/memory.usage_in_bytes": str(GIB),
                "sys/fs/cgroup/memory/memory.stat": f"rss 1\nhierarchical_memory_limit {4 * GIB}\n",
            },
            3 * GIB,
        ),
        (
            {
                "proc/self/cgroup": "4:blkio,memory:/pod/abc/job\n",
                "proc/self/mountinfo": "9 1 0:5 /pod/abc /my\\040groups rw shared:2 - cgroup none "
                "rw,blkio,memory\n8 1 0:5 /other /elsewhere rw - cgroup none rw,blkio,memory\n",
                "my groups/job/memory.limit_in_bytes": str(5 * GIB),
                "elsewhere/memory.limit_in_bytes": str(GIB),
            },
            5 * GIB,
        ),
    ],
    ids=[
        "no group",
        "unlimited",
        "v2 ancestor",
        "v1 container",
        "v2 high",
        "v1 unseen ancestor",
        "mounted elsewhere",
    ],
)
def test_available_memory_honours_control_groups(files, want, tmp_path):
    meminfo = f"MemTotal: {16 * MIB} kB\nMemFree: 1 kB\nMemAvailable: {8 * MIB} kB\n"
    for name, text in {"proc/meminfo": meminfo, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _runtime.available_memory(str(tmp_path)) == want
