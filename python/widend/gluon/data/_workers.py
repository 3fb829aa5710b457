"""A DataLoader's worker processes.

They take tasks from one socket and answer on it. Its messages are whole or absent, so they need no
lock, and a worker that dies leaves nothing half done. The parent needs no thread.
"""

import collections
import contextlib
import itertools
import multiprocessing
import os
import pickle
import select
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from multiprocessing import connection
from multiprocessing.pool import ExceptionWithTraceback  # type: ignore[attr-defined]
from typing import Any, BinaryIO

from widend import autograd
from widend._native import _runtime
from widend.base import MXNetError
from widend.context import cpu
from widend.gluon.data import _shared_memory

_parents_channels: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _close_inherited_channels() -> None:
    """Workers learn of their parent's death when the last copy of its end closes."""
    for channel in list(_parents_channels):
        channel.close()


os.register_at_fork(after_in_child=_close_inherited_channels)


def _exit_with_parent(channel: socket.socket) -> None:
    poll = select.poll()
    poll.register(channel, select.POLLHUP)
    poll.poll()
    os._exit(0)


def _portable(error: BaseException) -> Any:
    """Pickles as the error, with its traceback's text as its cause."""
    with contextlib.suppress(Exception):
        if isinstance(error, Exception) and str(pickle.loads(pickle.dumps(error))) == str(error):
            return ExceptionWithTraceback(error, error.__traceback__)
    return MXNetError(f"DataLoader: a worker failed:\n{''.join(traceback.format_exception(error))}")


def _answer(work: Callable[..., Any], task: BinaryIO) -> BinaryIO:
    try:
        return _shared_memory.store((work(*_shared_memory.load(task)), None))
    except BaseException as error:
        return _shared_memory.store((None, _portable(error)))
    finally:
        for stream in (sys.stdout, sys.stderr):  # A worker is killed, and so never exits.
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()


def _serve(channel: socket.socket, work: Callable[..., Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends Ctrl-C to the workers too.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=(channel,), daemon=True).start()
    _runtime.set_thread_count(1)
    with cpu(), autograd.pause(), contextlib.suppress(EOFError, ConnectionError):
        while True:
            number, task = _shared_memory.receive(channel)
            with task, _answer(work, task) as answer:
                _shared_memory.send(channel, number, answer)


def _stop(processes: list[Any], channel: socket.socket, owner: int) -> None:
    if os.getpid() == owner:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
    channel.close()


def death_among(processes: list[Any]) -> MXNetError | None:
    for process in processes:
        if (code := process.exitcode) is not None and hasattr(process, "pid"):
            how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit code {code}"
            hint = "; the system may have run out of memory" if code == -signal.SIGKILL else ""
            return MXNetError(f"DataLoader: worker {process.pid} ended with {how}{hint}")
    return None


class Result:
    """A task, with the methods of multiprocessing's AsyncResult. Dropping it drops the answer."""

    def __init__(self, pool: "ProcessPool", arguments: tuple[Any, ...]) -> None:
        self.pool, self.arguments = pool, arguments
        self.outcome: tuple[Any, BaseException | None] | None = None

    def ready(self) -> bool:
        return self.outcome is not None

    def wait(self, timeout: float) -> None:
        self.pool.exchange(self, timeout)

    def get(self) -> Any:
        assert self.outcome
        value, error = self.outcome
        self.outcome = (None, None)
        try:
            if error:
                raise error
            return value
        finally:
            del error  # A cycle through the traceback would keep the workers alive.


class ProcessPool:
    """`count` forked processes that call `work`, which is therefore never pickled."""

    def __init__(self, count: int, work: Callable[..., Any]) -> None:
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        _parents_channels.add(self._channel)
        self._processes: list[Any] = []
        self.terminate = weakref.finalize(self, _stop, self._processes, self._channel, os.getpid())
        self._results: weakref.WeakValueDictionary[int, Result] = weakref.WeakValueDictionary()
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._unsent: collections.deque[int] = collections.deque()
        context = multiprocessing.get_context("fork")
        with theirs:
            for _ in range(count):
                process = context.Process(target=_serve, args=(theirs, work), daemon=True)
                process.start()
                self._processes.append(process)

    def is_usable(self) -> bool:
        return self._channel.fileno() >= 0 and not death_among(self._processes)

    def submit(self, *arguments: Any) -> Result:
        with self._lock:
            result = self._results[number := next(self._numbers)] = Result(self, arguments)
            self._unsent.append(number)
            self._send()
        return result

    def _send(self) -> None:
        """Sends as many tasks as the socket takes. `exchange` reports why one has closed."""
        while self._unsent and self._channel.fileno() >= 0:
            if result := self._results.get(self._unsent[0]):
                try:
                    with _shared_memory.store(result.arguments) as task:
                        _shared_memory.send(self._channel, self._unsent[0], task)
                except (BlockingIOError, ConnectionError):
                    return
                except Exception as error:
                    result.outcome = (None, error)
            self._unsent.popleft()

    def _receive(self) -> None:
        try:
            number, file = _shared_memory.receive(self._channel)
        except (BlockingIOError, EOFError, ConnectionError):
            return
        with file:
            if result := self._results.get(number):
                try:
                    result.outcome = _shared_memory.load(file)
                except Exception as error:
                    result.outcome = (None, error)

    def exchange(self, wanted: Result, timeout: float) -> None:
        """Waits for one answer, to any task, unless `wanted` has its own."""
        with self._lock:
            if wanted.ready():
                return
            if self._channel.fileno() < 0:
                raise MXNetError("DataLoader: this iterator's workers have ended; start a new one")
            self._send()
            if connection.wait([self._channel], timeout):
                self._receive()
            if not wanted.ready() and (error := death_among(self._processes)):
                self.terminate()
                raise error
