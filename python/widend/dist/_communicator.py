"""Keeping the ranks of a communicator in step, so that a fault on one is raised on all.

Ranks run `agree`, a barrier that carries a status, before each transfer and at the end of each
call. It is always the same all-reduce, so a rank that fails or exits can join whichever one the
others reach next, and tell them.
"""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _errors
from widend.base import MXNetError
from widend.dist._backend import Backend

_STATUS_BYTES = 1024
# The kinds of status, beside the names of errors.
_STEP, _EXIT = "step", "exit"


def _error_from(rank: int, kind: str, text: str) -> MXNetError:
    name, _, number = kind.partition(" ")
    cls: type[MXNetError] = getattr(_errors, name)
    message = f"{text} (on rank {rank})"
    return cls(int(number), message) if number else cls(message)


def _status_of(error: BaseException) -> tuple[str, str]:
    if not isinstance(error, MXNetError):
        kind = "OutOfMemoryError" if isinstance(error, MemoryError) else "MXNetError"
        return kind, f"{type(error).__name__}: {error}"
    kind = next(c.__name__ for c in type(error).__mro__ if vars(_errors).get(c.__name__) is c)
    if isinstance(error, OSError) and error.errno:
        return f"{kind} {error.errno}", str(error).partition("] ")[2]
    return kind, str(error)


class Communicator:
    """Ranks whose collective calls succeed on all or raise on all."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self.rank, self.size = backend, backend.rank, backend.size
        self.closed = ""  # Why no more calls can be made, if so.
        self.broken = False  # Whether the others may be waiting for something that will not come.
        self.sequence_number = 0
        self.pending_report: list[Any] = []
        self._statuses = np.zeros((self.size, _STATUS_BYTES), "uint8")

    @contextlib.contextmanager
    def in_flight(self) -> Iterator[None]:
        """A scope with messages in flight. They cannot be cancelled, so an error here is fatal."""
        try:
            yield
        except BaseException as error:
            self.closed, self.broken = f"{type(error).__name__} interrupted a transfer", True
            self._interruption = error  # Its frames keep the buffers that are still in use.
            raise

    def _post_numbers(self, numbers: Sequence[int]) -> tuple[Any, NumpyArray[Any]]:
        self.sequence_number += 1
        values = np.array(numbers, "int64")
        return self.backend.all_reduce_max(values), values

    def _post_status(self, kind: str, text: str) -> Any:
        status = f"{kind}:{text}".encode(errors="backslashreplace")[:_STATUS_BYTES]
        self._statuses[self.rank] = np.frombuffer(status.ljust(_STATUS_BYTES, b"\0"), "uint8")
        return self.backend.all_gather(self._statuses)

    def _read_statuses(self) -> list[tuple[str, str]]:
        texts = (row.tobytes().rstrip(b"\0").decode(errors="replace") for row in self._statuses)
        statuses = [(kind, text) for kind, _, text in (own.partition(":") for own in texts)]
        for rank, (kind, _) in enumerate(statuses):
            if kind == _EXIT and not self.closed:
                self.closed = f"rank {rank} has exited"
        return statuses

    def _known_to_all(self, error: BaseException) -> bool:
        """Whether all ranks have been told of an error. It marks the error as told."""
        communicators = vars(error).setdefault("_communicators", set())
        known = id(self) in communicators
        communicators.add(id(self))
        return known

    def agree(self, step: str, value: int = 0) -> int:
        """Waits until every rank is at this step, and returns the greatest `value`."""
        if self.closed:
            raise MXNetError(f"{step}: the ranks can no longer work together: {self.closed}")
        if self.size == 1:
            return value
        checksum = zlib.crc32(step.encode(errors="backslashreplace"))
        with self.in_flight():
            request, greatest = self._post_numbers([0, checksum, -checksum, value])
            self.backend.wait([request])
            failed, high, low, value = greatest.tolist()
            if not failed and high == -low:
                return int(value)
            self.backend.wait([self._post_status(_STEP, step)])
        error = self._mismatch_error(step, self._read_statuses())
        self._known_to_all(error)
        raise error

    def _mismatch_error(self, step: str, statuses: list[tuple[str, str]]) -> MXNetError:
        for rank, (kind, text) in enumerate(statuses):
            if kind not in (_STEP, _EXIT):
                return _error_from(rank, kind, text)
        if self.closed:
            return MXNetError(f"{step}: {self.closed}")
        other = next((rank for rank, status in enumerate(statuses) if status != statuses[0]), None)
        if other is None:
            return _errors.MXValueError(
                f"the ranks must give the same arguments to {statuses[0][1]}..."
            )
        return _errors.MXValueError(
            f"the ranks must make the same calls, but rank 0 is at {statuses[0][1]}, and "
            f"rank {other} at {statuses[other][1]}"
        )

    def all_gather(self, step: str, numbers: Sequence[int]) -> list[list[int]]:
        """Every rank's unsigned 64-bit numbers."""
        everyone = np.tile(np.array(numbers, "uint64"), (self.size, 1))
        self.agree(step)
        if self.size > 1 and numbers:
            with self.in_flight():
                self.backend.wait([self.backend.all_gather(everyone)])
        return [row.tolist() for row in everyone]

    def report(self, error: BaseException | None) -> None:
        """Starts to tell the others of an error, or with None that this rank is exiting."""
        if self.size == 1 or self.closed or (error is not None and self._known_to_all(error)):
            return
        with self.in_flight():
            request, self._sent = self._post_numbers([1, 0, 0, 0])
            self.pending_report = [
                request,
                self._post_status(*((_EXIT, "") if error is None else _status_of(error))),
            ]

    def wait_for_report(self, error: BaseException | None) -> None:
        """Waits until the other ranks have received what `report` sent."""
        requests, self.pending_report = self.pending_report, []
        if requests:
            with self.in_flight():
                self.backend.wait(requests)
            self._read_statuses()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """The other ranks hear of an error in the body at their next `agree`."""
        try:
            yield
        except BaseException as error:
            self.report(error)
            self.wait_for_report(error)
            raise

    @contextlib.contextmanager
    def collective(self, step: str) -> Iterator[None]:
        """The body either succeeds on all ranks or raises on all."""
        with self.reporting():
            yield
        self.agree(step)
