"""The processes that share a store. Each has a whole copy, and makes the same updates to it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widend import _deferred, _launcher, nd
from widend._errors import MXValueError
from widend._formats import lazy_tables
from widend.context import Context, cpu
from widend.nd import NDArray

_LARGE = 2**24  # Elements.


def _is_large(array: NDArray) -> bool:
    """Whether to look for its written rows. A copy of one with a pending fill does that itself."""
    is_dense = array.stype == "default" and array.context.device_type == "cpu"
    return is_dense and array.size > _LARGE and not _deferred.is_pending(array)


def lazy_copy(array: NDArray, context: Context) -> NDArray:
    """A copy, whose cost follows the written rows if the array is huge."""
    if _is_large(array):
        rows: Any = array.tostype("row_sparse")
        if 4 * rows.indices.size < len(array):
            copy: NDArray = rows.as_in_context(context).tostype("default")
            return copy
    return array.copyto(context)


def total(arrays: Sequence[NDArray], context: Context) -> NDArray:
    """A new array with the sum, in order. It is row_sparse if all the arrays are."""
    if len(arrays) == 1:
        return arrays[0].copyto(context)
    return nd.add_n(*(array.as_in_context(context) for array in arrays))


class OneWorker:
    """A process that has a store to itself."""

    rank, size = 0, 1

    @contextlib.contextmanager
    def collective(self, step: str) -> Iterator[None]:
        """The body succeeds on all workers, or raises on all."""
        yield

    def agree(self, step: str) -> None:
        """Raises unless all workers give the same text."""

    def broadcast(self, array: NDArray, context: Context) -> NDArray:
        """A copy of rank 0's array."""
        return lazy_copy(array, context)

    def all_reduce(self, array: NDArray) -> NDArray:
        return array


class Ranks(OneWorker):
    """The ranks of an mpiexec or torchrun job."""

    def __init__(self) -> None:
        from widend.dist import Mesh  # Local stores do without the time that this takes.

        if os.environ.get("DMLC_NUM_WORKER", "1") != "1" and _launcher.launched()[0] == 1:
            raise MXValueError(
                "create: DMLC_NUM_WORKER is set, but widend has no parameter servers; start the "
                "workers with mpiexec or torchrun"
            )
        self._transport = Mesh(-1)._transport
        self.rank, self.size = self._transport.rank, self._transport.size

    @contextlib.contextmanager
    def collective(self, step: str) -> Iterator[None]:
        with self._transport.collective(step):
            yield

    def agree(self, step: str) -> None:
        self._transport.agree(step)

    def _gather_rows(self, step: str, rows: Any) -> list[NDArray]:
        flat = [rows.data.reshape(rows.data.size), rows.indices]
        return [
            nd.sparse.row_sparse_array(
                (data.reshape((ids.size, *rows.shape[1:])), ids),
                rows.shape,
                rows.context,
                rows.dtype,
            )
            if data.size
            else nd.zeros(rows.shape, rows.context, rows.dtype, "row_sparse")
            for data, ids in zip(*self._transport.all_gather_arrays(step, flat), strict=True)
        ]

    def _broadcast_pending(self, array: NDArray, context: Context) -> NDArray | None:
        """None on all ranks, unless rank 0's array has a pending fill."""
        parts = [nd.zeros(0, array.context, dtype) for dtype in ("uint8", "int64", array.dtype)]
        if table := not self.rank and _deferred.is_pending(array) and lazy_tables.split(array):
            text = nd.array(np.frombuffer(table.description, "uint8"), array.context, "uint8")
            values = table.values()
            parts = [text, table.rows.copyto(array.context), values.reshape(values.size)]
        text, rows, values = (own[0] for own in self._transport.all_gather_arrays("init", parts))
        if not text.size:
            return None
        values = values.reshape((rows.size, -1)) if rows.size else values.expand_dims(1)
        joined = lazy_tables.join("init: the array", text.asnumpy().tobytes(), rows, values, cpu())
        return joined.as_in_context(context)

    def broadcast(self, array: NDArray, context: Context) -> NDArray:
        if not array.size:
            return array.copyto(context)
        may_be_pending = array.stype == "default" and array.size >= _deferred.giant_size()
        if may_be_pending and (copy := self._broadcast_pending(array, context)) is not None:
            return copy
        if array.stype == "row_sparse" or array.size > _LARGE:
            none = nd.zeros(array.shape, array.context, array.dtype, "row_sparse")
            first = self._gather_rows("init", none if self.rank else array.tostype("row_sparse"))[0]
        else:
            none = nd.zeros(0, array.context, array.dtype)
            own = none if self.rank else array.tostype("default").reshape(array.size)
            first = self._transport.all_gather_arrays("init", [own])[0][0].reshape(array.shape)
        return first.copyto(context).tostype(array.stype)

    def all_reduce(self, array: NDArray) -> NDArray:
        if array.stype == "row_sparse":
            return total(self._gather_rows("push", array), array.context)
        dense = array if array.stype == "default" else array.tostype("default")
        return self._transport.all_reduce("push", range(self.size), dense, "sum")
