"""The one routine that moves array elements between ranks, and the sums built on it."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from widend import _dtypes
from widend._native import _sharding
from widend._native._handle import HostBytes
from widend._registry import OPS
from widend.context import cpu
from widend.dist._backend import Backend
from widend.dist._box import Box, pieces
from widend.dist._communicator import Communicator
from widend.dist._spec import split_range
from widend.nd import NDArray
from widend.nd._indexing import dense_strides

# The longest message. It keeps MPI's 32-bit counts far off, and a packed piece in the cache.
PIECE_BYTES = 2**21
_BUFFERS, _IN_FLIGHT = 2, 64


def empty(shape: Sequence[int], like: NDArray) -> NDArray:
    return OPS["_array"](shape, like.context, _dtypes.NAMES[like._dtype_code])


def view(array: NDArray, shape: Sequence[int], offset: int = 0) -> NDArray:
    return OPS["_getitem"](array, offset, shape, dense_strides(shape))


def reduce_partials(partials: NDArray, reduction: str) -> NDArray:
    """Reduces partial results that are stacked along the first axis, keeping their dtype."""
    return OPS[reduction](partials, axis=0).astype(partials.dtype, copy=False)


class _StagingBuffer:
    """Room for a piece that is not contiguous, or not in the host's memory."""

    def __init__(self, size: int, like: NDArray) -> None:
        self.device = self.host = empty([size], like)
        if like.context.device_type != "cpu":
            self.host = OPS["_array"](size, cpu(), like.dtype)
        self.bytes = memoryview(HostBytes(self.host, writable=True))

    def pack(self, piece: Box) -> None:
        _sharding.copy_box(Box.packed(self.device, piece.shape), piece)
        if self.device is not self.host:
            view(self.device, [piece.size]).copyto(view(self.host, [piece.size]))

    def unpack(self, piece: Box) -> None:
        if self.device is not self.host:
            view(self.host, [piece.size]).copyto(view(self.device, [piece.size]))
        _sharding.copy_box(piece, Box.packed(self.device, piece.shape))


class _Message(NamedTuple):
    order: tuple[int, int]  # The same at both ends: the ranks' distance, and the piece's number.
    request: Any
    piece: Box
    buffer: _StagingBuffer | None


class _MessageQueue:
    """A rank's sends, or its receives. Making one allocates all that it will need."""

    def __init__(self, communicator: Communicator, boxes: Mapping[int, Box], sends: bool) -> None:
        backend = self._backend = communicator.backend
        self._sends, self._post = sends, backend.send if sends else backend.receive
        # The k-th rank that one sends to has that one as its k-th source.
        turn = 1 if sends else -1
        self._boxes = sorted(
            (turn * (rank - backend.rank) % backend.size, rank, box)
            for rank, box in boxes.items()
            if rank != backend.rank and box.size
        )
        self._free: list[_StagingBuffer] = []
        self.in_flight: collections.deque[_Message] = collections.deque()
        self.bytes = 0
        if self._boxes:
            self._prepare(self._boxes[0][2].array)
        self._queue = self._pieces()
        self._next = next(self._queue, None)

    def _prepare(self, array: NDArray) -> None:
        self._item = _dtypes.item_size(array._dtype_code)
        self._limit = max(1, PIECE_BYTES // self._item)
        self._on_host = array.context.device_type == "cpu"
        if self._on_host:
            self._memory = memoryview(HostBytes(array, writable=not self._sends))
        staged = [box.size for *_, box in self._boxes if not self._is_direct(box)]
        if staged:
            self._free = [
                _StagingBuffer(min(self._limit, max(staged)), array) for _ in range(_BUFFERS)
            ]
        self.bytes = self._item * sum(box.size for *_, box in self._boxes)

    def _is_direct(self, box: Box) -> bool:
        return self._on_host and box.is_contiguous()

    def _pieces(self) -> Iterator[tuple[tuple[int, int], int, Box]]:
        for distance, rank, box in self._boxes:
            for number, ranges in enumerate(
                pieces(box.shape, dense_strides(box.shape), self._limit)
            ):
                yield (distance, number), rank, box.cut(ranges)

    def finish_first(self) -> None:
        self._backend.wait([self.in_flight[0].request])
        *_, piece, buffer = self.in_flight.popleft()
        if buffer:
            if not self._sends:
                buffer.unpack(piece)
            self._free.append(buffer)
        self.start()

    def start(self) -> None:
        """Starts as many messages as there is room for."""
        while self._next and len(self.in_flight) < _IN_FLIGHT:
            order, rank, piece = self._next
            if self._is_direct(piece):
                buffer, memory = None, self._memory[piece.offset * self._item :]
            elif self._free:
                buffer = self._free.pop()
                memory = buffer.bytes
                if self._sends:
                    buffer.pack(piece)
            else:
                break
            request = self._post(memory[: piece.size * self._item], rank)
            self.in_flight.append(_Message(order, request, piece, buffer))
            self._next = next(self._queue, None)


def _runs(array: NDArray, starts: Sequence[int], ranks: Sequence[int]) -> dict[int, Box]:
    return {rank: Box.run(array, starts[i], starts[i + 1]) for i, rank in enumerate(ranks)}


class Transport(Communicator):
    """A Communicator that moves arrays. Call it inside `collective`, with recording off."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.native = _sharding.communicator(self.rank, self.size, self)
        self.exchanges = self.bytes_sent = 0

    def exchange(self, step: str, sends: Mapping[int, Box], receives: Mapping[int, Box]) -> None:
        """Fills each of `receives` from the box of its shape that that rank has for this one.

        All of `sends` are boxes of one array, and all of `receives` of another with its dtype.
        """
        queues = _MessageQueue(self, receives, sends=False), _MessageQueue(self, sends, sends=True)
        if self.rank in receives and receives[self.rank].size:
            source, target = sends[self.rank], receives[self.rank]
            if source.array.context.device_type != target.array.context.device_type:
                own = OPS["_getitem"](*source).copyto(target.array.context)
                source = Box.of(own)
            _sharding.copy_box(target, source)
        self.agree(step)
        self.exchanges += 1
        self.bytes_sent += queues[1].bytes
        with self.in_flight():
            for queue in queues:
                queue.start()
            # All ranks wait in one order, so both ends have started the job's earliest message.
            while busy := [queue for queue in queues if queue.in_flight]:
                min(busy, key=lambda queue: queue.in_flight[0].order).finish_first()

    def all_reduce(
        self, step: str, ranks: Sequence[int], array: NDArray, reduction: str
    ) -> NDArray:
        """Combines the arrays of a group. Each rank combines a share, so all get the same bits."""
        count, size = len(ranks), array.size
        starts = [split_range(size, count, i).start for i in range(count)] + [size]
        own = len(split_range(size, count, ranks.index(self.rank)))
        partials = empty([count, own], array)
        self.exchange(
            step,
            _runs(array, starts, ranks),
            _runs(partials, [own * i for i in range(count + 1)], ranks),
        )
        combined = Box.run(reduce_partials(partials, reduction), 0, own)
        del partials
        result = empty(array.shape, array)
        self.exchange(step, dict.fromkeys(ranks, combined), _runs(result, starts, ranks))
        return result

    def all_gather_arrays(self, step: str, arrays: Sequence[NDArray]) -> list[list[NDArray]]:
        """For each flat array, that of every rank. Only their lengths may differ among ranks."""
        sizes = self.all_gather(step, [array.size for array in arrays])
        gathered = []
        for array, lengths in zip(arrays, zip(*sizes, strict=True), strict=True):
            # This rank's own is not copied.
            others = [0 if rank == self.rank else length for rank, length in enumerate(lengths)]
            starts = [0, *itertools.accumulate(others)]
            received = empty([starts[-1]], array)
            if any(lengths):
                sends = dict.fromkeys(range(self.size), Box.of(array))
                self.exchange(step, sends, _runs(received, starts, range(self.size)))
            gathered.append(
                [view(received, [n], at) for n, at in zip(others, starts, strict=False)]
            )
            gathered[-1][self.rank] = array
        return gathered

    # ---- For widend::Communicator ----

    def all_to_all(
        self, step: str, sent: NDArray, sent_starts: bytes, received: NDArray, starts: bytes
    ) -> None:
        ranks = range(self.size)
        sends = _runs(sent, memoryview(sent_starts).cast("q"), ranks)
        self.exchange(step, sends, _runs(received, memoryview(starts).cast("q"), ranks))

    def all_reduce_in_place(self, step: str, values: NDArray) -> None:
        self.all_reduce(step, range(self.size), values, "sum").copyto(values)
