import contextlib
import functools
import gc
import io
import multiprocessing
import os
import random
import signal
import threading
import time
import traceback

import numpy as np
import psutil
import pytest

import widend as mx
from support.helpers import refused, run_python, same
from widend import nd
from widend.gluon.data import ArrayDataset, DataLoader, SimpleDataset, dataloader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
MODES = pytest.mark.parametrize(
    "mode", [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}], ids=str
)


def samples(function, count=6):
    return SimpleDataset(range(count)).transform(function)


def flat(batches):
    return [value for batch in batches for value in batch.asnumpy().tolist()]


def shared_files():
    """Those that this process has open or mapped."""
    found = [line for line in psutil.Process().memory_maps(False) if "widend-batch" in line.path]
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            found += [name] * ("widend-batch" in os.readlink(f"/proc/self/fd/{name}"))
    return found


@MODES
def test_ids_and_dtypes_are_kept(mode):
    columns = [
        np.array([2**53 + 1, 3]),
        np.array([2**64 - 1, 3], "uint64"),
        np.array([0.5, 3], "float16"),
        np.array([True, False]),
        np.zeros((2, 0), "float32"),
    ]
    halves = nd.ones((2, 3), dtype="bfloat16")
    dataset = ArrayDataset(*columns, [2**63 + 1, 3], [np.uint64(2**60 + 1), -1], halves)
    (batch,) = DataLoader(dataset, 2, pin_memory=True, pin_device_id=1, **mode)
    wanted = [*columns, np.array([2**63 + 1, 3], "uint64"), np.array([2**60 + 1, -1])]
    for got, want in zip(batch, [*wanted, halves.asnumpy()], strict=True):
        assert got.context == mx.cpu_pinned(1) and got.dtype == want.dtype
        assert got.asnumpy().tolist() == want.tolist()


def test_any_batch_crosses_and_large_ones_are_writable_and_freed():
    def batchify(indices):
        large = nd.arange(2**19, ctx=mx.Context("cpu_shared", 0)) + indices[0]
        sparse, lazy = nd.eye(3).tostype("csr"), nd.zeros(2**33)
        return {
            "large": large,
            "again": large,
            "others": (sparse, lazy, large[:2] > 0, np.ones(2**18)),
        }

    first, second = DataLoader(range(2), 1, batchify_fn=batchify, num_workers=1)
    assert len(shared_files()) == (4 if hasattr(os, "memfd_create") else 0)
    first["large"] += 1
    same(first["again"], second["large"].asnumpy())
    sparse, lazy, mask, ones = first["others"]
    ones += 1
    assert (sparse.stype, lazy.shape, flat([nd.arange(2)[mask]])) == ("csr", (2**33,), [1])
    del first, second, ones
    assert shared_files() == []


@MODES
def test_two_iterators_and_an_early_break(mode):
    loader = DataLoader(range(9), 2, **mode)
    next(iter(loader))
    pairs = list(zip(loader, loader, strict=True))
    assert flat(a for a, _ in pairs) == flat(b for _, b in pairs) == list(range(9))


@pytest.mark.parametrize("prefetch", [0, 3, 1000])
def test_prefetch_bounds_the_work_ahead(prefetch):
    taken = []
    batches = ((taken.append(i), [i])[1] for i in range(600))
    epoch = iter(DataLoader(range(600), batch_sampler=batches, num_workers=1, prefetch=prefetch))
    assert len(taken) == min(prefetch, 600)
    assert flat(epoch if prefetch > 600 else [next(epoch)])[-1] == len(taken) - 1 - prefetch % 1000


def test_auto_reload():
    loader = DataLoader(range(4), 2, num_workers=1, auto_reload=True)
    for step in (lambda: None, loader.clean, loader.refresh):
        assert loader._iter is not None
        step()
        assert flat(loader) == [0, 1, 2, 3]


def test_draws_differ_and_follow_each_seed():
    draws = samples(
        lambda _: np.array([np.random.rand(), random.random(), *flat([nd.random.uniform()])])
    )
    two, three = (DataLoader(draws, 1, num_workers=count) for count in (2, 3))
    for column, seed in enumerate([np.random.seed, random.seed, mx.random.seed]):
        runs = []
        for loader in (two, two, three):
            seed(1)
            runs.append([row[column] for _ in range(2) for row in flat(loader)])
        assert runs[0] == runs[1] == runs[2] and len(set(runs[0])) == 12


def test_workers_do_not_change_the_shuffles():
    orders = []
    for count in (0, 1):
        np.random.seed(0)
        loader = DataLoader(range(9), 2, shuffle=True, num_workers=count)
        orders.append([flat(loader) for _ in range(3)])
    assert orders[0] == orders[1] and orders[0][0] != orders[0][1]


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")


def fails_at_two(error, index):
    if index == 2:
        raise error
    return index


@pytest.mark.parametrize(
    "error, kind",
    [
        (KeyError("lost"), KeyError),
        (Unpicklable("is", "lost"), mx.MXNetError),
        (StopIteration("lost"), mx.MXNetError),
        (SystemExit("lost"), mx.MXNetError),
    ],
)
def test_an_error_comes_with_its_batch_and_traceback(error, kind):
    epoch = iter(DataLoader(samples(functools.partial(fails_at_two, error)), 2, num_workers=2))
    assert flat([next(epoch)]) == [0, 1]
    with pytest.raises(kind) as caught:
        next(epoch)
    text = "".join(traceback.format_exception(caught.value))
    assert "in fails_at_two" in text and "lost" in text and flat(epoch) == [4, 5]


@pytest.mark.parametrize(
    "fault, kind, cause",
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), mx.MXNetError, "signal 9.*memory"),
        (lambda: os._exit(3), mx.MXNetError, "exit code 3"),
        (lambda: time.sleep(60), multiprocessing.TimeoutError, "`timeout`"),
    ],
)
def test_the_next_epoch_follows_a_death_or_a_timeout(fault, kind, cause, tmp_path):
    def sample(index):
        return index if index != 2 or (tmp_path / "mended").exists() else fault()

    before = set(multiprocessing.active_children())
    loader = DataLoader(samples(sample), 1, num_workers=2, timeout=0.3 if "time" in cause else 60)
    with pytest.raises(kind, match=cause):
        list(loader)
    assert set(multiprocessing.active_children()) <= before
    (tmp_path / "mended").touch()
    loader._timeout = 60
    assert flat(loader) == list(range(6))


def test_threads_time_out():
    done = threading.Event()
    with refused(TimeoutError, "batch 0"):
        list(
            DataLoader(
                samples(lambda _: done.wait()), 1, num_workers=1, thread_pool=True, timeout=0.01
            )
        )
    done.set()


def test_workers_outlive_ctrl_c_and_end_with_the_last_iterator():
    gc.disable()
    try:
        before = set(multiprocessing.active_children())
        epoch = iter(DataLoader(range(4), 1, num_workers=1, prefetch=0, auto_reload=False))
        (worker,) = set(multiprocessing.active_children()) - before
        next(epoch)
        os.kill(worker.pid, signal.SIGINT)
        assert flat(epoch) == [1, 2, 3]
        del epoch
        assert not worker.is_alive()
    finally:
        gc.enable()


def test_busy_workers_end_with_a_killed_parent():
    """They hold the pipe of the output, so the run ends only when they have."""
    code = """
        import os, time
        slow = mx.gluon.data.SimpleDataset([0, 60, 60]).transform(lambda n: time.sleep(n) or n)
        epochs = [iter(mx.gluon.data.DataLoader(slow, 1, num_workers=2)) for _ in range(2)]
        print([next(epoch).asscalar().item() for epoch in epochs], flush=True)
        os._exit(0)
    """
    assert run_python(code, timeout=30).strip() == "[0, 0]"


def pickled_batch(indices, batchify, dataset):
    if indices == [9]:
        os._exit(3)
    dataloader.ForkingPickler(buffer := io.BytesIO()).dump(batchify(indices))
    return buffer.getvalue()


def test_packages_may_bring_their_own_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        epoch = dataloader._MultiWorkerIter(
            pool, dataloader.default_mp_batchify_fn, [[2**40 + 1], [9]], worker_fn=pickled_batch
        )
        assert flat([epoch.next()]) == [2**40 + 1]
        with pytest.raises(mx.MXNetError, match="exit code 3"):
            epoch.next()


@pytest.mark.parametrize(
    "dataset, options, cause",
    [
        ([1], {}, "needs `batch_size`"),
        ([1], {"batch_size": 0}, "at least 1"),
        ([1], {"batch_size": 1, "batch_sampler": [[0]]}, "excludes"),
        ([1], {"batch_size": 1, "shuffle": True, "sampler": [0]}, "excludes"),
        ([1], {"batch_size": 1, "last_batch": "pad"}, "`last_batch`"),
        ([1], {"batch_size": 1, "timeout": 0}, "`timeout`"),
        ([(1, 2), (3,)], {"batch_size": 2}, "batchify_fn"),
        (["a"], {"batch_size": 2}, "batchify_fn"),
    ],
)
def test_refusals(dataset, options, cause):
    with pytest.raises(mx.MXNetError, match=cause):
        list(DataLoader(dataset, **options))


def test_as_an_iterator_for_modules():
    ids = np.array([2**53 + 1, 1, 2])
    batches = mx.contrib.io.DataLoaderIter(DataLoader(ArrayDataset(ids, [4, 5, 6]), 2))
    for _ in range(2):
        first, last = batches
        same(first.data[0], ids[:2])
        same(last.label[0], np.array([6, 6], "float32"))
        assert (first.pad, last.pad) == (0, 1)
        batches.reset()
    with refused(ValueError, "whole number in data"):
        list(mx.contrib.io.DataLoaderIter(DataLoader(ArrayDataset(ids[::-1], ids), 2)))
