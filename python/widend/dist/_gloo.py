"""Messages over `torch.distributed`, on connections of our own.

They never queue behind DDP's, and work beside a process group that has only NCCL. All of them are
sends and receives: Gloo runs its collectives on further threads, whose hand-over costs more than
these small messages do.
"""

import contextlib
import datetime
import functools
import os
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray as NumpyArray

from widend._errors import MXValueError
from widend.base import MXNetError
from widend.dist._backend import timeout_seconds
from widend.dist._transport import Transport


class _Request(NamedTuple):
    works: list[tuple[int, Any]]  # Each with the rank at its other end.
    finish: Callable[[], Any] = lambda: None


def _tensor(data: memoryview) -> torch.Tensor:
    if not data.readonly:
        return torch.frombuffer(data, dtype=torch.uint8)
    with warnings.catch_warnings():  # That PyTorch cannot mark it as read-only. It is only sent.
        warnings.simplefilter("ignore")
        return torch.frombuffer(data, dtype=torch.uint8)


def _connected(store: Any, rank: int, size: int, seconds: float) -> Any:
    """Gloo's threads take the scheduling policy of the thread that runs this.

    One of them spins for a lock that a sender holds. If it could preempt that sender, then with no
    idle core each message might cost a whole time slice.
    """
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    limit = datetime.timedelta(seconds=seconds)
    return dist.ProcessGroupGloo(dist.PrefixStore("widend", store), rank, size, limit)


class GlooBackend:
    """With one rank it needs no `store`."""

    def __init__(self, store: Any, rank: int, size: int, seconds: float) -> None:
        self.rank, self.size = rank, size
        self._others = [(rank + step) % size for step in range(1, size)]
        if self._others:
            with ThreadPoolExecutor(1) as thread:
                self._group = thread.submit(_connected, store, rank, size, seconds).result()

    def _start(self, method: Any, data: memoryview, rank: int) -> tuple[int, Any]:
        try:
            return rank, method([_tensor(data)], rank, 0)
        except RuntimeError as error:
            raise MXNetError(f"rank {rank} was lost: {error}") from None

    def all_reduce_max(self, values: NumpyArray[Any]) -> _Request:
        rows = np.empty((self.size, len(values)), values.dtype)
        rows[self.rank] = values
        return _Request(self.all_gather(rows).works, lambda: rows.max(0, out=values))

    def all_gather(self, rows: NumpyArray[Any]) -> _Request:
        works = [self._start(self._group.recv, rows[r].data, r) for r in self._others]
        works += [self._start(self._group.send, rows[self.rank].data, r) for r in self._others]
        return _Request(works)

    def send(self, data: memoryview, rank: int) -> _Request:
        return _Request([self._start(self._group.send, data, rank)])

    def receive(self, data: memoryview, rank: int) -> _Request:
        return _Request([self._start(self._group.recv, data, rank)])

    def wait(self, requests: Sequence[_Request]) -> None:
        for request in requests:
            for rank, work in request.works:
                try:
                    work.wait()
                except RuntimeError as error:
                    raise MXNetError(f"rank {rank} was lost: {error}") from None
            request.finish()


_of_group: "weakref.WeakKeyDictionary[Any, Transport]" = weakref.WeakKeyDictionary()


@functools.cache
def alone() -> Transport:
    return Transport(GlooBackend(None, 0, 1, 0))


@functools.cache
def _of_launcher() -> Transport:
    """It leaves the default process group for the program to make."""
    seconds = timeout_seconds()
    try:
        store, rank, size = next(
            dist.rendezvous("env://", timeout=datetime.timedelta(seconds=seconds))
        )
        # The launcher's store outlives a restart of the ranks.
        store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
        return Transport(GlooBackend(store, rank, size, seconds))
    except (ValueError, RuntimeError) as error:
        raise MXNetError(f"Mesh: the ranks could not meet: {error}") from None


def transport_for(group: Any) -> Transport:
    """That of a process group. None is the default one, or else the ranks that torchrun started."""
    if group is None and not dist.is_initialized():
        is_launched = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
        return _of_launcher() if is_launched else alone()
    group = dist.group.WORLD if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise MXValueError(f"expected a process group that has this rank, not {group!r}")
    if group not in _of_group:
        options = getattr(group._get_backend(group._device_types[0]), "options", None)
        seconds = (
            timeout_seconds(options._timeout.total_seconds()) if options else timeout_seconds()
        )
        backend = GlooBackend(group.get_group_store(), group.rank(), group.size(), seconds)
        _of_group[group] = Transport(backend)
    return _of_group[group]
