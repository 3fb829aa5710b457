"""The loader, which makes batches of a dataset's samples, in other processes or threads too."""

import functools
import math
import multiprocessing
import os
import pickle
import random
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler as ForkingPickler
from typing import Any

import numpy as np

from widend import _arguments, _dtypes, _errors, nd
from widend._native import _runtime
from widend.base import MXNetError
from widend.context import Context, cpu, cpu_pinned
from widend.gluon.data import _workers
from widend.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from widend.io import _base
from widend.nd import NDArray
from widend.nd._conversion import _as_numpy

__all__ = ["DataLoader", "default_batchify_fn", "default_mp_batchify_fn"]

_Batchify = Callable[[list[Any]], Any]
_POLL_SECONDS = 0.1


class _TimeoutError(TimeoutError, MXNetError, multiprocessing.TimeoutError):
    """A batch did not come in time."""


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stacks the samples `data` along a new axis, in their dtype. Tuples give a list of arrays."""
    if not len(data):
        raise _errors.MXValueError("DataLoader: a batch has no samples")
    if isinstance(data[0], NDArray):
        return nd.stack(*data)
    with _errors.error_prefix(
        "DataLoader: without a `batchify_fn`, samples must be alike in shape:"
    ):
        if isinstance(data[0], tuple):
            return [default_batchify_fn(parts) for parts in zip(*data, strict=True)]
    with _errors.error_prefix(
        "DataLoader: without a `batchify_fn`, a batch of samples of one shape"
    ):
        values = _as_numpy(data, None)
    if values.dtype.name not in _dtypes.CODES:
        return nd.array(values, dtype="int64" if values.dtype.kind in "iu" else "float64")
    return nd.array(values, dtype=values.dtype.name)


def default_mp_batchify_fn(data: Sequence[Any]) -> Any:
    """As `default_batchify_fn` of `data`, but new arrays are on the CPU in any context."""
    with cpu():
        return default_batchify_fn(data)


def _as_in_context(data: Any, ctx: Context) -> Any:
    if isinstance(data, (list, tuple)):
        return [_as_in_context(part, ctx) for part in data]
    return data.as_in_context(ctx) if isinstance(data, NDArray) else data


def _worker_fn(samples: Sequence[Any], batchify_fn: _Batchify, dataset: Any = None) -> Any:
    try:
        return batchify_fn([dataset[index] for index in samples])
    except StopIteration as error:
        raise MXNetError("DataLoader: making a batch raised StopIteration") from error


def _seeded_work(
    dataset: Any, batchify_fn: _Batchify, samples: Sequence[Any], seeds: list[int], number: int
) -> Any:
    """Draws follow from the batch's number, and not from the worker that happens to take it."""
    numpy, python, ours = (
        np.random.SeedSequence([library, seed, number]).generate_state(4)
        for library, seed in enumerate(seeds)
    )
    np.random.seed(numpy)
    random.seed(python.tobytes())
    _runtime.seed_random(int(ours.view("uint64")[0]))
    return _worker_fn(samples, batchify_fn, dataset)


class _MultiWorkerIter:
    """Batches in order from a pool of multiprocessing's, which works `prefetch` batches ahead.

    Without a `dataset`, the workers have their own, and give pickles. Packages subclass this.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: _Batchify,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _worker_fn,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float | None = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._dataset, self._data_loader, self._timeout = dataset, data_loader, timeout
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = self._rcvd_idx = 0
        # Such a pool replaces a dead worker, and forgets its task.
        self._watched = list(getattr(worker_pool, "_pool", ()))
        while self._sent_idx < prefetch:
            sent = self._sent_idx
            self._push_next()
            if self._sent_idx == sent:
                break

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> "_MultiWorkerIter":
        return self

    def _submit(self, samples: Any) -> Any:
        arguments = (samples, self._batchify_fn, self._dataset)
        return self._worker_pool.apply_async(self._worker_fn, arguments)

    def _push_next(self) -> None:
        if (samples := next(self._iter, None)) is not None:
            self._data_buffer[self._sent_idx] = self._submit(samples)
            self._sent_idx += 1

    def _wait(self, result: Any) -> None:
        deadline = time.monotonic() + (self._timeout or math.inf)
        while not result.ready():
            result.wait(_POLL_SECONDS)
            if result.ready():
                return
            if error := _workers.death_among(self._watched):
                raise error
            if time.monotonic() > deadline:
                if isinstance(self._worker_pool, _workers.ProcessPool):
                    self._worker_pool.terminate()
                raise _TimeoutError(
                    f"DataLoader: batch {self._rcvd_idx} took more than {self._timeout} seconds; "
                    "if samples are that slow, raise `timeout`"
                )

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx == self._sent_idx:
            raise StopIteration
        self._wait(self._data_buffer[self._rcvd_idx])
        self._rcvd_idx += 1
        batch = self._data_buffer.pop(self._rcvd_idx - 1).get()
        if self._dataset is None:
            batch = pickle.loads(batch)
        return _as_in_context(batch, cpu_pinned(self._pin_device_id)) if self._pin_memory else batch

    def next(self) -> Any:
        return self.__next__()


class _ProcessIter(_MultiWorkerIter):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._numpy_state = _numpy_state()
        super().__init__(*args, **kwargs)

    @functools.cached_property
    def _seeds(self) -> list[int]:
        """One from each library's stream, so that seeding any of them fixes its workers' draws."""
        state, has_shuffled = np.random.get_state(), _numpy_state() != self._numpy_state
        numpy = int(np.random.randint(2**62, dtype="int64"))
        if has_shuffled:  # The next epoch's order is then the same with and without workers.
            np.random.set_state(state)
        ours = nd.random.randint(0, 2**62, 1, dtype="int64", ctx=cpu()).asscalar()
        return [numpy, random.getrandbits(64), int(ours)]

    def _submit(self, samples: Any) -> Any:
        return self._worker_pool.submit(samples, self._seeds, self._sent_idx)


def _numpy_state() -> bytes:
    return pickle.dumps(np.random.get_state(legacy=False))


class _Threads:
    """A ThreadPool that ends when it is dropped."""

    def __init__(self, count: int) -> None:
        pool, self._pid = ThreadPool(count), os.getpid()
        self.apply_async, self.terminate = pool.apply_async, weakref.finalize(self, pool.terminate)

    def is_usable(self) -> bool:
        return self._pid == os.getpid()


class DataLoader:
    """Makes batches of a dataset's samples. Each iteration over it is an epoch.

    Parameters
    ----------
    dataset
        Anything that has a length and takes an index.
    batch_size
        The samples in a batch.
    shuffle
        Whether each epoch has a new order.
    sampler
        In place of `shuffle`, what gives the samples' indices.
    last_batch
        'keep', 'discard' or 'rollover', as in `BatchSampler`. By default it is kept.
    batch_sampler
        In place of the four above, what gives each batch's list of indices.
    batchify_fn
        Makes a batch from a list of samples. By default it is `default_batchify_fn`.
    num_workers
        How many processes make batches. They are forked now, and keep the dataset as it is now.
        With 0, the calling thread makes them.
    pin_memory
        Whether batches are put into the context `cpu_pinned`, which equals `cpu`.
    pin_device_id
        That context's number.
    prefetch
        How many batches the workers make ahead, by default two each.
    thread_pool
        Whether the workers are threads.
    timeout
        For how many seconds a batch is awaited, or None for no limit.
    auto_reload
        Whether the workers start on an epoch now, and on the next as soon as one has ended.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: _Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
    ) -> None:
        if timeout is not None and not (_arguments.is_number(timeout) and timeout > 0):
            raise _errors.MXAssertionError(
                f"DataLoader: `timeout` must be above 0, not {timeout!r}"
            )
        if batch_sampler is not None:
            if shuffle or any(given is not None for given in (batch_size, sampler, last_batch)):
                raise _errors.MXValueError(
                    "DataLoader: `batch_sampler` excludes `batch_size`, `shuffle`, `sampler` and "
                    "`last_batch`"
                )
        elif batch_size is None:
            raise _errors.MXValueError("DataLoader: needs `batch_size` or `batch_sampler`")
        elif shuffle and sampler is not None:
            raise _errors.MXValueError("DataLoader: `sampler` excludes `shuffle`")
        else:
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            size = _base.at_least(1, batch_size, "DataLoader", "batch_size")
            batch_sampler = BatchSampler(sampler, size, last_batch or "keep")
        with _errors.error_prefix("DataLoader: `num_workers` or `prefetch`"):
            workers = self._num_workers = max(_arguments.integer(num_workers), 0)
            self._prefetch = 2 * workers if prefetch is None else max(int(prefetch), 0)
        self._dataset, self._batch_sampler, self._timeout = dataset, batch_sampler, timeout
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._thread_pool, self.auto_reload = thread_pool, auto_reload
        default = default_mp_batchify_fn if workers else default_batchify_fn
        self._batchify_fn = default if batchify_fn is None else batchify_fn
        self._worker_pool: Any = self._new_pool() if workers else None
        self._iter: Iterator[Any] | None = None
        if auto_reload:
            self.refresh()

    def _new_pool(self) -> Any:
        if self._thread_pool:
            return _Threads(self._num_workers)
        work = functools.partial(_seeded_work, self._dataset, self._batchify_fn)
        return _workers.ProcessPool(self._num_workers, work)

    def _in_this_thread(self) -> Iterator[Any]:
        for samples in self._batch_sampler:
            batch = _worker_fn(samples, self._batchify_fn, self._dataset)
            yield (
                _as_in_context(batch, cpu_pinned(self._pin_device_id))
                if self._pin_memory
                else batch
            )

    def _new_epoch(self) -> Iterator[Any]:
        if not self._num_workers:
            return self._in_this_thread()
        if not self._worker_pool.is_usable():
            self._worker_pool.terminate()
            self._worker_pool = self._new_pool()
        return (_MultiWorkerIter if self._thread_pool else _ProcessIter)(
            self._worker_pool,
            self._batchify_fn,
            self._batch_sampler,
            self._pin_memory,
            self._pin_device_id,
            prefetch=self._prefetch,
            dataset=self._dataset,
            timeout=self._timeout,
        )

    def _reloading(self, epoch: Iterator[Any]) -> Iterator[Any]:
        yield from epoch
        self.refresh()

    def __iter__(self) -> Iterator[Any]:
        epoch, self._iter = self._new_epoch() if self._iter is None else self._iter, None
        return self._reloading(epoch) if self.auto_reload else epoch

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def refresh(self) -> None:
        """Lets the workers start on the epoch that the next iteration will give."""
        self._iter = self._new_epoch()

    def clean(self) -> None:
        """Drops the epoch that `refresh` or `auto_reload` began."""
        self._iter = None
