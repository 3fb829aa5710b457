"""Iterators over RecordIO files of images, which decode on threads, some batches ahead."""

import collections
import os
import weakref
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _opencv, nd
from widend._errors import MXValueError
from widend.io._base import DataBatch, DataDesc, DataIter
from widend.io._files import MXDataIter
from widend.io._image_options import ClassificationOptions, DetectionOptions, parse
from widend.io._image_sources import ClassificationSource, DetectionSource, Source
from widend.nd import NDArray


class _Pending(NamedTuple):
    tasks: list[futures.Future[None]]
    arrays: list[NumpyArray[Any]]
    pad: int


class _RecordIter(MXDataIter):
    def __init__(self, source: Source) -> None:
        options, size = source.options, source.options.batch_size
        DataIter.__init__(self, size)
        shape = (size, *options.data_shape)
        _opencv.require_room(
            source.op, (options.prefetch_buffer + 1, *shape), source.dtype.itemsize
        )
        if options.mean_img and source.dtype != np.uint8:
            source.use_mean_image(options.mean_img)
        self.provide_data = [DataDesc(options.data_name, shape, source.dtype.type)]
        self.provide_label = [
            DataDesc(options.label_name, (size, *source.label_shape), source.label_dtype)
        ]
        self._source, self._repeats, self._epoch, self._pid = source, False, -1, 0
        self._pending: collections.deque[_Pending] = collections.deque()
        self.reset()
        self._current()  # A file that does not suit the arguments is refused here.

    def reset(self) -> None:
        if self._pid == os.getpid():
            for pending in self._pending:
                for task in pending.tasks:
                    task.cancel()
        self._pending.clear()
        self._epoch, self._start = self._epoch + 1, 0
        self._order = self._source.order(self._epoch)
        self._batch: DataBatch | None = None
        self._prefetch()

    def _prefetch(self) -> None:
        source, size, options = self._source, self.batch_size, self._source.options
        threads = max(min(options.preprocess_threads, size), 1)
        if self._pid != os.getpid():  # A forked child has none of its parent's threads.
            self._pool, self._pid = futures.ThreadPoolExecutor(threads, source.op), os.getpid()
            weakref.finalize(self, _stop, self._pool, self._pid)
            self._pending.clear()
        starts = range(self._start, len(self._order), size)[: max(options.prefetch_buffer, 1)]
        for start in starts[len(self._pending) :]:
            offsets = self._order[np.arange(start, start + size) % len(self._order)]
            arrays = [np.empty(d.shape, d.dtype) for d in (*self.provide_data, *self.provide_label)]
            arrays.append(np.empty(size, "uint64"))
            tasks = [
                self._pool.submit(
                    source.fill, self._epoch, *(a[i::threads] for a in (offsets, *arrays))
                )
                for i in range(threads)
            ]
            self._pending.append(_Pending(tasks, arrays, max(start + size - len(self._order), 0)))

    def _awaited(self) -> _Pending:
        self._prefetch()
        futures.wait(self._pending[0].tasks)
        return self._pending[0]

    def _current(self) -> DataBatch:
        """Before the first step of an epoch, it is a copy of the first batch."""
        if self._batch is not None:
            return self._batch
        if not self._pending:
            raise MXValueError(f"{self._source.op}: there is no current batch; call reset")
        return _finished(self._awaited(), zero_copy=False)

    def iter_next(self) -> bool:
        if self._repeats:
            return True
        if self._start >= len(self._order):
            return False
        pending = self._awaited()
        self._pending.popleft()
        self._start += self.batch_size
        self._prefetch()
        self._batch = _finished(pending, zero_copy=True)
        return True

    def getdata(self) -> NDArray:
        data: NDArray = self._current().data[0]
        return data

    def getlabel(self) -> NDArray:
        label: NDArray = self._current().label[0]
        return label

    def getindex(self) -> Any:
        return self._current().index

    def getpad(self) -> Any:
        return self._current().pad


def _stop(pool: futures.ThreadPoolExecutor, owner: int) -> None:
    if os.getpid() == owner:
        pool.shutdown(wait=False, cancel_futures=True)


def _finished(pending: _Pending, zero_copy: bool) -> DataBatch:
    for task in pending.tasks:
        task.result()
    data, label = (nd.from_numpy(array, zero_copy) for array in pending.arrays[:2])
    return DataBatch([data], [label], pending.pad, pending.arrays[2])


class ImageRecordIter(_RecordIter):
    """Batches of labelled images from a RecordIO file, augmented and normalised.

    It needs the keywords `path_imgrec`, `data_shape`, as (channels, height, width), and
    `batch_size`. The guide to images lists the others.
    """

    _dtype: str | None = None

    def __init__(self, **kwargs: Any) -> None:
        op = type(self).__name__
        given = {**kwargs, "dtype": self._dtype or kwargs.get("dtype")}
        super().__init__(ClassificationSource(op, parse(op, ClassificationOptions, given)))


class ImageRecordUInt8Iter(ImageRecordIter):
    """An `ImageRecordIter` whose pixels stay bytes, and are not normalised."""

    _dtype = "uint8"


class ImageRecordInt8Iter(ImageRecordIter):
    """An `ImageRecordIter` of int8 pixels: the rounded mean is subtracted, and they saturate."""

    _dtype = "int8"


class ImageDetRecordIter(_RecordIter):
    """Batches of images and their objects' boxes from a RecordIO file.

    It needs the keywords `path_imgrec`, `data_shape` and `batch_size`. The guide to images lists
    the others. A label has the image's channels, height and width, the number of values that
    follow, the record's own label with the boxes moved, and padding.
    """

    def __init__(self, **kwargs: Any) -> None:
        op = type(self).__name__
        super().__init__(DetectionSource(op, parse(op, DetectionOptions, kwargs)))
