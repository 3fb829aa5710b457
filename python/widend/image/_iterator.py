"""Batches of images that Python's augmenters make, from records or from a list of files."""

import inspect
import logging
import os
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from widend import _arguments, nd, recordio
from widend._arguments import Path
from widend._errors import (
    MXAssertionError,
    MXValueError,
    error_prefix,
    file_errors,
    native_error_prefix,
)
from widend.image import _functions
from widend.image._augmenters import CreateAugmenter
from widend.io._arrays import as_array
from widend.io._base import DataBatch, DataDesc, DataIter, at_least
from widend.io._image_lists import read_image_list
from widend.nd import NDArray


class ImageIter(DataIter):
    """Batches of float32 images, decoded and augmented in the calling thread.

    Further keywords go to `CreateAugmenter`, unless `aug_list` is given.

    Parameters
    ----------
    batch_size
        The samples in a batch.
    data_shape
        (3, height, width).
    label_width
        The number of labels that an image has.
    path_imgrec
        A RecordIO file of images.
    path_imglist
        A text file with an id, labels and a file's name on each line, between tabs. Beside
        `path_imgrec`, it replaces the records' labels.
    path_root
        The folder in which a list's names start.
    path_imgidx
        The index of `path_imgrec`.
    shuffle
        Whether each epoch has a new order, drawn from Python's `random`.
    part_index
        The run to read.
    num_parts
        Into how many runs the samples are cut, one for each worker.
    aug_list
        The augmenters.
    imglist
        In place of `path_imglist`, a list with each image's labels and then its file's name.
    data_name
        The images' name.
    label_name
        The labels' name.
    dtype
        The dtype in which a list's labels are kept. Batches have float32, unless that would change
        a whole number.
    last_batch_handle
        'pad', 'discard' or 'roll_over', as in `NDArrayIter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: Path | None = None,
        path_imglist: Path | None = None,
        path_root: Path | None = None,
        path_imgidx: Path | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        op = self._op = type(self).__name__
        super().__init__(at_least(1, batch_size, op, "batch_size"))
        self.label_width = at_least(1, label_width, op, "label_width")
        part = at_least(0, part_index, op, "part_index")
        parts = at_least(part + 1, num_parts, op, "num_parts")
        with error_prefix(f"{op}: `last_batch_handle`"):
            _arguments.choice(last_batch_handle, ("pad", "discard", "roll_over"))
        if not (path_imgrec or path_imglist or imglist is not None):
            raise MXAssertionError(f"{op}: needs `path_imgrec`, `path_imglist` or `imglist`")
        self.check_data_shape(data_shape)
        self.data_shape, self.path_root = tuple(data_shape), path_root
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        with error_prefix(f"{op}:"):
            inspect.signature(CreateAugmenter).bind(data_shape, **kwargs)
            self.auglist: Any = (
                CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
            )
        self._read_list(path_imglist, imglist, dtype)
        self.imgrec: Any = None
        self.imgidx = None
        # A sample's key is its list's or its index's, or else its record's offset.
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.imgidx = list(self.imgrec.keys)
            keys = list(self.imglist) if path_imglist else self.imgidx
        elif path_imgrec:
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
            keys = self.imgrec._reader.offsets().tolist()
        else:
            keys = list(self.imglist)
        self.seq = keys[len(keys) * part // parts : len(keys) * (part + 1) // parts]
        self.num_image = len(self.seq)
        labels = (self.batch_size, self.label_width) if self.label_width > 1 else (self.batch_size,)
        self.provide_data = [DataDesc(data_name, (self.batch_size, *self.data_shape))]
        self.provide_label = [DataDesc(label_name, labels, self._label_dtype)]
        self._carried: list[Any] = []
        self.reset()

    def _read_list(self, path: Path | None, rows: Sequence[Any] | None, dtype: Any) -> None:
        entries: dict[Any, tuple[list[Any], str]] = {}
        if path:
            entries = read_image_list(self._op, _arguments.checked_path(path, f"{self._op}:"))
        elif rows is not None:
            with error_prefix(f"{self._op}: each row of `imglist` must have labels and a name:"):
                for number, (label, *labels, name) in enumerate(rows, 1):
                    flat = [n for own in (label, *labels) for n in np.ravel(own).tolist()]
                    entries[str(number)] = flat, os.fspath(name)
        self._label_dtype = as_array([n for own, _ in entries.values() for n in own]).dtype
        dtype = dtype if self._label_dtype == np.float32 else self._label_dtype
        listed = {key: (nd.array(own, dtype=dtype), name) for key, (own, name) in entries.items()}
        self.imglist: Any = listed if path or rows is not None else None

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self.cur = 0

    def hard_reset(self) -> None:
        """Starts the next epoch without the samples that were rolled over."""
        self._carried = []
        self.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """Returns the next label and its image file's bytes, or raises StopIteration."""
        if self.cur >= len(self.seq):
            raise StopIteration
        key = self.seq[self.cur]
        self.cur += 1
        if self.imgrec is None:
            label, name = self.imglist[key]
            return label, self.read_image(name)
        read = self.imgrec._read_at if self.imgidx is None else self.imgrec.read_idx
        header, data = recordio.unpack(read(key))
        if self.imglist is None:
            return header.label, data
        if (key := header.id if self.imgidx is None else key) not in self.imglist:
            raise MXValueError(f"{self._op}: the list has no image with the id {key}")
        return self.imglist[key][0], data

    def _augmented(self, image: NDArray, label: Any) -> tuple[NDArray, Any]:
        """The image as it enters `postprocess_data`, and its row of the batch's labels."""
        label = np.asarray(label)
        if label.size not in (1, self.label_width):
            raise MXValueError(
                f"{self._op}: `label_width` is {self.label_width}, but {self._last_read()} has "
                f"{label.size} labels"
            )
        row = np.resize(label, self.provide_label[0][1][1:])
        return self.augmentation_transform(image), row

    def _read_into(self, samples: list[Any]) -> None:
        """Adds samples until the batch is full or the epoch ends."""
        while len(samples) < self.batch_size:
            try:
                label, data = self.next_sample()
            except StopIteration:
                return
            image = self.imdecode(data)
            try:
                self.check_valid_image([image])
            except RuntimeError as error:
                logging.warning("%s: skips %s: %s", self._op, self._last_read(), error)
                continue
            image, label = self._augmented(image, label)
            image = self.postprocess_data(image)
            if image.shape != tuple(self.data_shape):
                raise MXValueError(
                    f"{self._op}: `data_shape` is {self.data_shape}, but the augmenters gave "
                    f"{image.shape} for {self._last_read()}"
                )
            samples.append((image.astype("float32", copy=False), label))

    def next(self) -> DataBatch:
        samples, self._carried = self._carried, []
        self._read_into(samples)
        pad = self.batch_size - len(samples)
        if pad and (not samples or self.last_batch_handle != "pad"):
            self._carried = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        if pad:
            end, self.cur = self.cur, 0
            try:
                self._read_into(samples)
            finally:
                self.cur = end
        images, labels = zip(*(samples * self.batch_size)[: self.batch_size], strict=True)
        label = nd.array(np.stack(labels), dtype=self._label_dtype)
        return DataBatch([nd.stack(*images)], [label], pad)

    def _last_read(self) -> str:
        key = self.seq[self.cur - 1] if 0 < self.cur <= len(self.seq) else None
        if key is None:
            return "an image"
        if self.imgrec is None:
            return f"the image {self.imglist[key][1]}"
        return f"the record {'at byte ' if self.imgidx is None else ''}{key} of {self.imgrec.uri}"

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Raises unless `data_shape` is (3, height, width)."""
        if np.shape(data_shape) != (3,) or data_shape[0] != 3 or min(data_shape) < 1:
            raise MXValueError(
                f"{type(self).__name__}: `data_shape` must be (3, height, width), not {data_shape}"
            )

    def check_valid_image(self, data: Sequence[NDArray]) -> None:
        """Raises RuntimeError if the image in the list `data` is to be skipped."""
        if not data[0].size:
            raise MXValueError("it has no pixels")

    def imdecode(self, s: bytes) -> NDArray:
        """Returns the image whose file has the bytes `s`."""
        with native_error_prefix(f"{self._op}: {self._last_read()}:"):
            return _functions.imdecode(s)

    def read_image(self, fname: Path) -> bytes:
        """Returns the bytes of the file `fname`, within `path_root`."""
        path = os.path.join(self.path_root or "", fname)
        with file_errors(self._op, path), open(path, "rb") as file:
            return file.read()

    def augmentation_transform(self, data: NDArray) -> NDArray:
        """Returns the image `data` after all the augmenters."""
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: NDArray) -> NDArray:
        """Returns the image `datum` with its channels first."""
        return nd.transpose(datum, (2, 0, 1))
