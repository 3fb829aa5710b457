"""The memory limit, and arrays that spill to disk."""

import gc
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.bags import train
from support.helpers import MIB, linux_only, refused, run_python, same
from widend import nd
from widend._native import _runtime

pytestmark = linux_only


@pytest.fixture(autouse=True)
def defaults_afterwards():
    gc.collect()
    yield
    mx.storage.configure()


def limit_to(room, folder=None):
    """Leaves `room` beyond what other tests' arrays hold."""
    mx.cpu().empty_cache()
    mx.storage.configure(_runtime.storage_use()[1] + room, folder)


def mapped_in(folder, process="self"):
    """The bytes of that folder's files that are mapped, as the kernel tells it."""
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in lines if f"{folder}/" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


@pytest.mark.parametrize(
    "size, count",
    [
        (5, 5),
        (1e9, 10**9),
        ("77", 77),
        ("8GiB", 2**33),
        ("1.5 kib", 1536),
        ("2GB", 2 * 10**9),
        ("2G", 2**31),
    ],
)
def test_sizes(size, count):
    mx.storage.configure(size)
    assert _runtime.storage_use()[0] == count


def test_the_default_is_four_fifths_of_what_is_available():
    limit, held, *_ = _runtime.storage_use()
    assert limit == pytest.approx(0.8 * (_runtime.available_memory() + held), 0.05)


def test_bad_settings_change_nothing(tmp_path, monkeypatch):
    mx.storage.configure(123, tmp_path)
    for size in ("lots", "8 XiB", -1, "9999999999T"):
        with refused(ValueError, "`memory_limit`"):
            mx.storage.configure(size)
    for size in (True, 1.5, [1]):
        with refused(TypeError, "`memory_limit`"):
            mx.storage.configure(size)
    with refused(OSError, "spill folder.*missing"):
        mx.storage.configure(5, tmp_path / "missing")
    monkeypatch.setenv("WIDEND_MEMORY_LIMIT", "much")
    with refused(ValueError, "WIDEND_MEMORY_LIMIT"):
        mx.storage.configure()
    monkeypatch.undo()
    assert _runtime.storage_use()[::3] == (123, str(tmp_path))


def test_only_what_passes_the_limit_spills(tmp_path):
    limit_to(20 * MIB, tmp_path)
    a, b = (nd.full(8 * MIB, value, dtype="int8") for value in (1, 2))
    assert mapped_in(tmp_path) == 0
    c = a + b
    assert mapped_in(tmp_path) == 8 * MIB and not os.listdir(tmp_path)
    assert int(c.min()) == int(c.max()) == 3
    del a, c
    d = b + b
    assert mapped_in(tmp_path) == 0 and int(d[-1]) == 4


def test_without_a_folder_the_error_names_it():
    limit_to(20 * MIB)
    kept, lazy = nd.ones(4 * MIB), nd.zeros(4 * MIB)
    for work in (lambda: kept + 1, lambda: lazy.__iadd__(1)):
        with refused(MemoryError, "needs 16.0 MiB.*memory_limit.*WIDEND_SPILL_DIR.*spill_dir"):
            work()
    assert not lazy.max()
    kept = None
    lazy += 1
    assert lazy.min() == 1


def test_zeros_spill_once_they_pass_the_limit_and_keep_their_rows_and_views(spilling):
    limit_to(8 * MIB, spilling)
    table = nd.zeros((2**20, 16))
    view, foreign = table[70_000:70_002], np.asarray(table)
    table[[3, 70_000]] = 5
    table[100:2000] = 1
    assert table.sum() == 16 * 1910 and mapped_in(spilling) == 0
    table += 1
    assert mapped_in(spilling) == 64 * MIB and table.sum() == 16 * (1910 + 2**20)
    same(view[:, 0], [6, 1])
    view[:] = 9
    assert foreign[70_001, 15] == 9
    table[:] = 0
    assert mapped_in(spilling) == 0 and not table.max()


def rows_step(table, ids):
    table[nd.array(ids, dtype="int64")] = 1


def slice_step(table, ids):
    table[ids[0] : ids[-1] + 1, :9] = 1


def optimizer_step(update):
    def step(table, ids):
        values = nd.full((len(ids), table.shape[1]), -1)
        update(0, nd.sparse.row_sparse_array((values, ids), shape=table.shape), table)

    return step


@pytest.mark.parametrize("way, copies", [("rows", 1), ("slice", 1), ("adam", 3)])
def test_rows_written_to_lazy_zeros_count_until_they_are_given_back(way, copies):
    adam = optimizer_step(mx.optimizer.get_updater(mx.optimizer.Adam()))
    step = {"rows": rows_step, "slice": slice_step, "adam": adam}[way]
    table, done = nd.zeros((2**30, 256)), 0
    limit_to(16 * MIB)
    for _ in range(200):  # Rows count once, however often they are written.
        step(table, np.arange(100))
    with refused(MemoryError, "for new rows.*`memory_limit`"):
        while done < 20_000:
            step(table, np.arange(done, done + 100))
            done += 100
    assert 10 * MIB < done * 1024 * copies < 16 * MIB
    assert table[:done, 0].min() > 0 and not table[done : done + 100].max()
    step(table, np.arange(100))
    table[:] = 0
    assert nd.ones(4 * MIB, dtype="int8")[-1] == 1


def test_a_scattered_row_counts_with_its_page_table():
    table = nd.zeros((2**34, 1))
    limit_to(64 * MIB)
    before = _runtime.storage_use()[1]
    rows_step(table, np.arange(1000) * 2**24)
    assert _runtime.storage_use()[1] - before == 2000 * os.sysconf("SC_PAGESIZE")
    with refused(MemoryError, "`memory_limit`"):
        table[:: 2**18] = 2
    same(table[[0, 2**18], 0], [1, 0])
    del table
    gc.collect()
    mx.cpu().empty_cache()
    assert _runtime.storage_use()[1] == before


@pytest.mark.parametrize("rows", [None, 2**30])
def test_bags_are_refused_the_step_that_would_pass_the_limit(rows, tmp_path):
    bags = mx.embedding.EmbeddingBags([(rows, 64)] * 2, optimizer="adagrad", init="zeros")
    done = 0
    limit_to(48 * MIB)
    with refused(MemoryError, "EmbeddingBags.*for new rows.*`memory_limit`"):
        while done < 60_000:
            train(bags, (np.tile(np.arange(done, done + 500), 2), [0, 500, 1000]))
            done += 500
    assert 30 * MIB < done * 1024 < 48 * MIB
    for table in range(2):
        same(bags.rows(table, [done - 1, done, done + 499])[:, 0] != 0, [1, 0, 0])
    assert rows or len(bags.keys(0)) == len(bags.keys(1)) == done
    bags.save(tmp_path / "bags")
    del bags
    gc.collect()
    assert nd.ones(40 * MIB, dtype="int8")[-1] == 1


def test_a_table_that_is_filled_bit_by_bit_spills_unless_others_may_be_writing(tmp_path):
    limit_to(4 * MIB, tmp_path)
    alone, lent, threaded = (nd.zeros((64, MIB // 16)) for _ in range(3))
    for row in range(63):
        alone[row] = row
    assert mapped_in(tmp_path) == 16 * MIB
    same(alone[:, -1], [*range(63), 0])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threaded.__setitem__, 0, 1).result()
    view = np.asarray(lent)
    for table in (lent, threaded):
        with refused(MemoryError, "only one thread"):
            table[:32] = 2
    del view
    gc.collect()
    lent[:32] = 2
    assert lent.sum() == 4 * MIB


def test_results_that_are_filled_in_batches_spill(spilling):
    a = nd.full((2**23, 1, 1), -2)
    signs, logarithms = nd.linalg.slogdet(a)
    assert mapped_in(spilling) == 3 * 32 * MIB
    assert signs.max() == -1 and logarithms.min() == logarithms.max() == np.float32(np.log(2))


@pytest.mark.parametrize("limit", [0, None])
@pytest.mark.parametrize("part", [np.s_[100:], np.s_[:-100]])
def test_zeroing_most_of_an_array_keeps_the_rest(limit, part, tmp_path):
    mx.storage.configure(limit, tmp_path)
    for x in (nd.ones(9 * MIB + 5), nd.zeros(9 * MIB + 5).__iadd__(1)):
        x[part] = 0
        assert x.sum() == 100


def test_an_array_counts_until_all_of_it_is_given_back():
    limit_to(100 * MIB)
    x = nd.zeros(96 * MIB, dtype="int8").__iadd__(1)
    x[: 40 * MIB] = 0
    x += 1
    with refused(MemoryError, "memory_limit"):
        nd.ones(8 * MIB, dtype="int8")
    x[:] = 0
    assert nd.ones(96 * MIB, dtype="int8")[-1] == 1


@pytest.mark.measures_memory
def test_scratch_space_and_gradients_spill(tmp_path):
    run_python(
        """
        def anonymous():
            use = psutil.Process().memory_info()
            return use.rss - use.shared
        import threading
        seen, done = [anonymous()], threading.Event()
        def watch():
            while not done.wait(0.002):
                seen.append(anonymous())
        threading.Thread(target=watch, daemon=True).start()
        n = 2**23
        x = nd.arange(n, 0, -1, dtype="float64")
        x.attach_grad()
        with autograd.record():
            y = nd.sort(x * x)
        y.backward()
        order = nd.argsort(x, dtype="int64")
        done.set()
        assert max(seen) - seen[0] < 48 * MIB, max(seen) - seen[0]
        assert (x.grad == 2 * x).min() == 1 and (order.astype("float64") == x - 1).min() == 1
        """,
        WIDEND_MEMORY_LIMIT="16MiB",
        WIDEND_SPILL_DIR=str(tmp_path),
    )


def test_a_full_disk_is_an_error_that_changes_nothing(spilling):
    giant = nd.zeros(2**44, dtype="int8")
    giant[7] = 7
    for work in (lambda: nd.ones(2**44, dtype="int8"), lambda: giant.__iadd__(1)):
        with refused(OSError, "16.0 TiB in the spill folder.*disk has only"):
            work()
    same(giant[6:8], [0, 7])
    # Space that seems to be free is refused only as it is reserved.
    run_python(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        files = psutil.Process().num_fds()
        try:
            nd.ones(MIB)
        except MemoryError as error:
            assert isinstance(error, mx.MXNetError) and "spill folder" in str(error)
        else:
            raise AssertionError
        assert psutil.Process().num_fds() == files and nd.ones(MIB // 8).sum() == MIB // 8
        """,
        WIDEND_MEMORY_LIMIT="0",
        WIDEND_SPILL_DIR=str(spilling),
    )


def test_the_space_is_reserved_and_a_kill_leaves_nothing(tmp_path):
    code = "from widend import nd; x = nd.ones(2**22); print(flush=True); input()"
    environment = {**os.environ, "WIDEND_MEMORY_LIMIT": "0", "WIDEND_SPILL_DIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as child:
        child.stdout.readline()
        links = Path(f"/proc/{child.pid}/fd").iterdir()
        (file,) = (link.stat() for link in links if str(tmp_path) in os.readlink(link))
        child.send_signal(signal.SIGKILL)
    assert file.st_nlink == 0 and file.st_blocks * 512 >= 16 * MIB
    assert not os.listdir(tmp_path)


def test_a_forked_child_cannot_change_its_parents_arrays(tmp_path):
    run_python(
        """
        import os
        whole, rows, foreign, zeroed = (nd.ones((2**16, 16)) for _ in range(4))
        if (child := os.fork()) == 0:
            whole += 1
            rows[[5, 9]] = 2
            np.asarray(foreign)[0] = 2
            zeroed[:] = 0
            sums = [int(x.sum()) for x in (whole, rows, foreign, zeroed)]
            os._exit(sums != [2**21, 2**20 + 32, 2**20 + 16, 0])
        assert os.waitpid(child, 0)[1] == 0
        assert all(x.min() == 1 == x.max() for x in (whole, rows, foreign, zeroed))
        """,
        WIDEND_MEMORY_LIMIT="0",
        WIDEND_SPILL_DIR=str(tmp_path),
    )


def test_a_parent_cannot_change_its_forked_childs_arrays(tmp_path):
    run_python(
        f"""
        import os
        np.save(path := {str(tmp_path / "a.npy")!r}, np.zeros((2**16, 16), "float32"))
        arrays = [nd.ones((2**16, 16)) for _ in range(5)] + [nd.load(path, "c")[0].__iadd__(1)]
        whole, rows, half, foreign, zeroed, mapped = arrays
        outside = np.asarray(foreign)
        for turn in range(2):
            before, (reader, writer) = [int(x.sum()) for x in arrays], os.pipe()
            if (child := os.fork()) == 0:
                os.read(reader, 1)
                os._exit([int(x.sum()) for x in arrays] != before)
            whole += 1
            rows[[5, 9]] += 1
            half[: 2**15] += 1
            outside[0] += 1
            zeroed[:] = turn
            mapped += 1
            os.write(writer, b".")
            assert os.waitpid(child, 0)[1] == 0
        assert [int(x.sum()) - 2**20 for x in arrays] == [2**21, 64, 2**20, 32, 0, 2**21]
        assert mx._native._runtime.storage_use()[2] < 25 * MIB
        """,
        WIDEND_MEMORY_LIMIT="0",
        WIDEND_SPILL_DIR=str(tmp_path),
    )


def test_many_spilled_arrays_leave_the_program_its_descriptors(tmp_path):
    run_python(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 1024))
        arrays = [nd.full(2**15, i) for i in range(200)]
        assert [int(x[-1]) for x in arrays] == list(range(200)) and resident()
        """,
        WIDEND_MEMORY_LIMIT="0",
        WIDEND_SPILL_DIR=str(tmp_path),
    )


def test_bags_train_on_spilled_tables(spilling):
    def trained():
        bags = mx.embedding.EmbeddingBags([(2**15, 8)], optimizer="adam", seed=1)
        with mx.autograd.record():
            out = bags([5, 2**15 - 1, 5], [0, 1, 3])
        out.backward()
        return bags

    spilled = trained()
    assert mapped_in(spilling) == 3 * MIB
    mx.storage.configure()
    same(spilled.weights[0], trained().weights[0].asnumpy())


# It would take a minute, so the alarm ends it as Ctrl-C does.
LONG_WORK = """
import signal
from widend import nd
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(2)
try:
    nd.zeros(2**38, dtype="int8").max()
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.parametrize("terminal, setting", [(True, ""), (True, "0"), (False, "")])
def test_long_work_shows_progress_only_on_a_terminal(terminal, setting):
    ours, theirs = pty.openpty() if terminal else os.pipe()
    done = subprocess.run(
        [sys.executable, "-c", LONG_WORK],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm", "WIDEND_PROGRESS": setting},
    )
    os.write(theirs, b".")
    shown = os.read(ours, MIB).decode(errors="ignore")
    for end in (ours, theirs):
        os.close(end)
    assert done.stdout == b"stopped\n"
    if terminal and not setting:
        assert "max" in shown and "%" in shown and "\x1b[?25h" in shown  # The cursor is back.
    else:
        assert shown == "."
