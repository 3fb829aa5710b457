"""Iterators that draw on other iterators."""

from collections.abc import Mapping, Sequence
from concurrent import futures
from typing import Any

from widend._errors import MXValueError
from widend.io._base import DataBatch, DataDesc, DataIter, at_least


class _Wrapper(DataIter):
    current_batch: Any = None

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        batch: DataBatch = self.current_batch
        return batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


def _next_or_none(source: Any) -> Any:
    try:
        return source.next() if hasattr(source, "next") else next(source)
    except StopIteration:
        return None


class ResizeIter(_Wrapper):
    """Makes epochs of `size` batches from `data_iter`, which starts again whenever it runs out.

    With `reset_internal`, it also starts again with each epoch.
    """

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(getattr(data_iter, "batch_size", 0))
        self.data_iter, self.reset_internal = data_iter, reset_internal
        self.size, self.cur = at_least(0, size, "ResizeIter", "size"), 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self.cur >= self.size:
            return False
        if (batch := _next_or_none(self.data_iter)) is None:
            self.data_iter.reset()
            if (batch := _next_or_none(self.data_iter)) is None:
                raise MXValueError("ResizeIter: `data_iter` has no batch, even after a reset")
        self.current_batch, self.cur = batch, self.cur + 1
        return True


_Renames = Sequence[Mapping[str, str]] | None


def _joined(descs: Sequence[Any], renames: _Renames) -> list[Any]:
    joined = []
    for own, names in zip(descs, renames or [{}] * len(descs), strict=True):
        for desc in own or ():
            full = desc if isinstance(desc, DataDesc) else DataDesc(*desc)
            name = names.get(full.name, full.name)
            joined.append(DataDesc(name, full.shape, full.dtype, full.layout))
    return joined


class PrefetchingIter(_Wrapper):
    """Joins the batches of some iterators, each of which works one batch ahead in a thread.

    An iterator's error is raised by the call that would have returned its batch.

    Parameters
    ----------
    iters
        An iterator, or a list of them with equally many samples.
    rename_data
        For each iterator, a dict of new names for its inputs.
    rename_label
        For each iterator, a dict of new names for its labels.
    """

    def __init__(
        self, iters: Any, rename_data: _Renames = None, rename_label: _Renames = None
    ) -> None:
        self.iters = list(iters) if isinstance(iters, (list, tuple)) else [iters]
        self.n_iter = len(self.iters)
        if not self.iters or any(r and len(r) != self.n_iter for r in (rename_data, rename_label)):
            raise MXValueError(
                f"PrefetchingIter: needs iterators, and as many dicts of names, but `iters` has "
                f"{self.n_iter}, `rename_data` is {rename_data} and `rename_label` {rename_label}"
            )
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(getattr(self.iters[0], "batch_size", 0) or self.provide_data[0][1][0])
        if hasattr(self.iters[0], "default_bucket_key"):
            self.default_bucket_key = self.iters[0].default_bucket_key
        self._pool = futures.ThreadPoolExecutor(self.n_iter, "PrefetchingIter")
        self._prefetch()

    @property
    def provide_data(self) -> list[DataDesc]:
        """The inputs of all the iterators."""
        return _joined([source.provide_data for source in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        """The labels of all the iterators."""
        return _joined([source.provide_label for source in self.iters], self.rename_label)

    def _prefetch(self) -> None:
        self._pending = [self._pool.submit(_next_or_none, source) for source in self.iters]

    def reset(self) -> None:
        futures.wait(self._pending)
        for source in self.iters:
            source.reset()
        self._prefetch()

    def iter_next(self) -> bool:
        batches = [pending.result() for pending in self._pending]
        if all(batch is None for batch in batches):
            return False
        if any(batch is None for batch in batches) or len({b.pad or 0 for b in batches}) > 1:
            raise MXValueError("PrefetchingIter: `iters` do not have equally many samples")
        first = batches[0]
        inputs, labels = (
            [getattr(batch, name, None) for batch in batches]
            for name in ("provide_data", "provide_label")
        )
        self.current_batch = DataBatch(
            [array for batch in batches for array in batch.data],
            [array for batch in batches for array in batch.label or ()],
            first.pad,
            first.index,
            getattr(first, "bucket_key", None),
            _joined(inputs, self.rename_data) if all(inputs) else None,
            _joined(labels, self.rename_label) if all(labels) else None,
        )
        self._prefetch()
        return True
