"""The thread pool, and what Python threads may share, under ThreadSanitizer."""

import pytest

from support.helpers import linux_only
from support.sanitizers import sanitized_python

pytestmark = linux_only

POOL = [
    "core/test_threads.py::test_the_same_bits_on_any_threads_and_instruction_set",
    "core/test_threads.py::test_a_thread_count_reaches_every_python_thread",
    "core/test_threads.py::test_python_threads_share_one_table_and_train_their_own",
    "core/test_threads.py::test_python_threads_share_the_helpers",
    "symbol/test_fusion.py::test_the_same_bits_on_any_threads",
    "bags/test_bags_resources.py::test_the_same_bits_on_any_threads_and_instruction_set",
]
LIVE_TABLES = [
    "bags/test_live_tables.py",
    "bags/test_bags_resources.py::test_threads_train_read_and_save_the_same_bags",
    "bags/test_deltas.py::test_a_lookup_sees_all_of_a_delta_or_none",
    "bags/test_deltas.py::test_threads_that_save_deltas_make_one_chain",
    "bags/test_table_policies.py::test_threads_share_a_large_index",
]
OTHER_SHARED = [
    "autograd/test_autograd.py::test_threads_adding_to_one_gradient_lose_nothing",
    "gluon/test_hybridizing.py::test_threads_share_a_block",
    "memory/test_deferred_fills.py::test_threads_that_fill_and_write_the_same_pages_lose_nothing",
    "ops/test_sparse_growth.py::test_threads_lose_none_of_each_others_rows",
    "symbol/test_executor.py::test_threads_share_an_executor",
    "symbol/test_fusion.py::test_threads_share_packed_weights_for_several_shapes",
]


@pytest.fixture(scope="module")
def sanitized():
    # The sanitizer cannot see how OpenBLAS's threads wait for one another.
    return sanitized_python("thread", "libtsan.so", OMP_NUM_THREADS="4", OPENBLAS_NUM_THREADS="1")


@pytest.fixture
def run(sanitized, tmp_path):
    """Returns the finished process, and the reports of it and of all that it started."""

    def run_and_collect(*arguments):
        # glibc frees an ended thread's variables under a lock that the sanitizer cannot see.
        (tmp_path / "unseen").write_text("race:_dl_deallocate_tls\n")
        options = f"log_path={tmp_path}/report:suppressions={tmp_path}/unseen:halt_on_error=1"
        done = sanitized(*arguments, TSAN_OPTIONS=options)
        return done, "".join(path.read_text() for path in tmp_path.glob("report.*"))

    return run_and_collect


def test_the_sanitizer_sees_threads_that_write_one_array(run):
    code = """if True:
        from concurrent.futures import ThreadPoolExecutor
        from widend import nd
        x = nd.ones(10**6)
        list(ThreadPoolExecutor(4).map(lambda _: nd.negative(x, out=x), range(200)))
    """
    _, reports = run("-c", code)
    assert "data race" in reports and "libwidend" in reports


@pytest.mark.parametrize("test", POOL + LIVE_TABLES + OTHER_SHARED)
def test_there_is_no_race(test, run):
    done, reports = run("-m", "pytest", "-qx", "-m", "not gpu", f"unittest/{test}")
    assert not reports, reports[:9000]
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
