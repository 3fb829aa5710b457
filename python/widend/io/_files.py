"""Iterators over files, each of which is read into memory when its iterator is made."""

import gzip
import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, _dtypes, nd
from widend._arguments import Path, ShapeLike
from widend._errors import MXTypeError, MXValueError, error_prefix, file_errors
from widend.io import _text
from widend.io._arrays import NDArrayIter
from widend.io._base import DataBatch, DataDesc, DataIter, at_least
from widend.nd import NDArray

# Settings of MXNet's readers that have no effect on the batches.
_IGNORED = {"ctx", "device_id", "prefetch_buffer", "preprocess_threads", "verbose"}
_NAMES = {"data_name", "label_name"}


class MXDataIter(DataIter):
    """The base class of the iterators over files, which have one input and one label.

    `handle` is the `NDArrayIter` over the two, which are called `data_name` and `label_name`.
    """

    def __init__(
        self,
        handle: NDArrayIter,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **_: Any,
    ) -> None:
        if not isinstance(handle, NDArrayIter) or not len(handle.data) == len(handle.label) == 1:
            raise MXTypeError("MXDataIter: `handle` must be an NDArrayIter of one input and label")
        super().__init__(handle.batch_size)
        self.handle, self._repeats = handle, False
        (data,), (label,) = handle.provide_data, handle.provide_label
        self.provide_data = [DataDesc(data_name, data.shape, data.dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, label.dtype)]

    def debug_skip_load(self) -> None:
        """Repeats the current batch without end, to time a model apart from its input."""
        self._repeats = True

    def reset(self) -> None:
        self.handle.reset()

    def next(self) -> DataBatch:
        if not self.iter_next():
            raise StopIteration
        return DataBatch([self.getdata()], [self.getlabel()], self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        return self._repeats or self.handle.iter_next()

    def getdata(self) -> NDArray:
        return self.handle.getdata()[0]

    def getlabel(self) -> NDArray:
        return self.handle.getlabel()[0]

    def getindex(self) -> NumpyArray[Any]:
        return self.handle._current().astype("uint64")

    def getpad(self) -> int:
        return self.handle.getpad()


class _Arguments:
    """Checks an iterator's arguments, before any file is read."""

    def __init__(
        self, op: str, batch_size: int, num_parts: int, part_index: int, others: dict[str, Any]
    ) -> None:
        if unknown := sorted(others.keys() - _IGNORED - _NAMES):
            raise MXTypeError(f"{op}: has no parameter `{unknown[0]}`")
        self.op, self.batch_size = op, at_least(1, batch_size, op, "batch_size")
        self.part = at_least(0, part_index, op, "part_index")
        self.parts = at_least(self.part + 1, num_parts, op, "num_parts")

    def path(self, name: str, value: Path) -> str:
        return _arguments.checked_path(value, f"{self.op}: `{name}`:")

    def shape(self, name: str, value: ShapeLike, flat: bool = False) -> list[int]:
        with error_prefix(f"{self.op}: `{name}`"):
            shape = _arguments.integers(value)
            if min(shape, default=1) < 1 or (flat and len(shape) != 1):
                raise ValueError(
                    f"must have {'one extent' if flat else 'extents'} above 0: {value}"
                )
        return shape

    def dtype(self, value: Any) -> Any:
        with error_prefix(f"{self.op}: `dtype`"):
            return None if value is None else np.dtype(_dtypes.scalar_type(_arguments.dtype(value)))

    def batches(self, data: NDArray, label: NDArray) -> NDArrayIter:
        count = len(data)
        if len(label) != count:
            raise MXValueError(f"{self.op}: the files have {count} samples but {len(label)} labels")
        own = slice(count * self.part // self.parts, count * (self.part + 1) // self.parts)
        if self.parts > 1:
            data, label = data[own], label[own]
        return NDArrayIter(data, label, self.batch_size)


class CSVIter(MXDataIter):
    """Batches from a text file of numbers, with a sample on each line.

    Commas, semicolons, tabs, bars or spaces separate the values. The keywords `data_name` and
    `label_name` name the arrays.

    Parameters
    ----------
    data_csv
        A file, or a folder of them.
    data_shape
        The shape of one sample.
    label_csv
        The labels' file. Without one, all labels are 0.
    label_shape
        The shape of one label.
    batch_size
        The samples in a batch.
    round_batch
        It has no effect: the last batch is always padded with the first samples.
    dtype
        By default float32, unless that would change a whole number, as in `NDArrayIter`.
    skip_rows
        How many lines of titles and headers each file starts with.
    num_parts
        Into how many runs the samples are cut, one for each worker.
    part_index
        The run to read.
    """

    def __init__(
        self,
        *,
        data_csv: Path,
        data_shape: ShapeLike,
        label_csv: Path | None = None,
        label_shape: ShapeLike = (1,),
        batch_size: int,
        round_batch: bool = True,
        dtype: Any = None,
        skip_rows: int = 0,
        num_parts: int = 1,
        part_index: int = 0,
        **kwargs: Any,
    ) -> None:
        given = _Arguments("CSVIter", batch_size, num_parts, part_index, kwargs)
        dtype, skip_rows = given.dtype(dtype), at_least(0, skip_rows, given.op, "skip_rows")

        def read(name: str, path: Path, shape: list[int]) -> NDArray:
            rows = _text.read_csv(given.path(name, path), math.prod(shape), dtype, skip_rows)
            return rows.reshape((len(rows), *shape))

        label_shape = given.shape("label_shape", label_shape)
        data = read("data_csv", data_csv, given.shape("data_shape", data_shape))
        if label_csv is None or label_csv == "NULL":
            label = nd.zeros(len(data), dtype=dtype)
        else:
            label = read("label_csv", label_csv, [] if label_shape == [1] else label_shape)
        super().__init__(given.batches(data, label), **kwargs)


class LibSVMIter(MXDataIter):
    """Batches of csr rows, from lines of the form `label index:value index:value ...`.

    Indices count from 0. The keywords `data_name` and `label_name` name the arrays.

    Parameters
    ----------
    data_libsvm
        A file, or a folder of them.
    data_shape
        The number of features, as a shape of one axis.
    label_libsvm
        A file whose features are the labels. Without one, each line's first number is.
    label_shape
        The number of that file's features.
    num_parts
        Into how many runs the samples are cut, one for each worker.
    part_index
        The run to read.
    batch_size
        The samples in a batch.
    round_batch
        It has no effect: the last batch is always padded with the first samples.
    dtype
        The features' dtype. By default float32, unless that would change a whole number.
    skip_rows
        How many lines of titles and headers each file starts with.
    """

    def __init__(
        self,
        *,
        data_libsvm: Path,
        data_shape: ShapeLike,
        label_libsvm: Path | None = None,
        label_shape: ShapeLike = (1,),
        num_parts: int = 1,
        part_index: int = 0,
        batch_size: int,
        round_batch: bool = True,
        dtype: Any = None,
        skip_rows: int = 0,
        **kwargs: Any,
    ) -> None:
        given = _Arguments("LibSVMIter", batch_size, num_parts, part_index, kwargs)
        dtype, skip_rows = given.dtype(dtype), at_least(0, skip_rows, given.op, "skip_rows")
        (width,) = given.shape("data_shape", data_shape, flat=True)
        (label_width,) = given.shape("label_shape", label_shape, flat=True)
        label_path = given.path("label_libsvm", label_libsvm or "NULL")
        if label_path == "NULL" and label_width != 1:
            raise MXValueError(f"LibSVMIter: `label_shape` {label_shape} needs `label_libsvm`")
        path = given.path("data_libsvm", data_libsvm)
        data, label = _text.read_libsvm(path, width, dtype, skip_rows)
        if label_path != "NULL":
            label, _ = _text.read_libsvm(label_path, label_width, dtype, skip_rows)
        super().__init__(given.batches(data, label), **kwargs)


def read_idx(op: str, path: str, rank: int) -> NumpyArray[Any]:
    """The bytes of a file in the IDX format, with their shape."""
    with file_errors(op, path), open(path, "rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            header = file.read(4 + 4 * rank)
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
                raise MXValueError(f"{op}: {path} is not an IDX file of bytes with {rank} axes")
            shape = tuple(np.frombuffer(header[4:], ">u4").tolist())
            size, contents = math.prod(shape), bytearray()
            while len(contents) <= size and (piece := file.read(2**20)):
                contents += piece
        except (EOFError, zlib.error) as error:
            raise MXValueError(f"{op}: {path} is damaged: {error}") from None
    if len(contents) != size:
        raise MXValueError(f"{op}: the size of {path} does not fit its shape {shape}")
    return np.frombuffer(contents, "uint8").reshape(shape)


class MNISTIter(MXDataIter):
    """Batches from MNIST's files, plain or gzipped. A pixel is its byte divided by 256.

    The keywords `data_name` and `label_name` name the arrays.

    Parameters
    ----------
    image
        The file of images.
    label
        The file of labels.
    batch_size
        The samples in a batch. The last batch is padded.
    shuffle
        Whether the samples are shuffled, once.
    flat
        Whether an image is a vector, and not of shape (1, height, width).
    seed
        The seed of that shuffle.
    silent
        It has no effect, since nothing is logged.
    num_parts
        Into how many runs the samples are cut, one for each worker.
    part_index
        The run to read.
    dtype
        The dtype of images and labels, by default float32.
    """

    def __init__(
        self,
        *,
        image: Path = "./train-images-idx3-ubyte",
        label: Path = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        silent: bool = False,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        for name in ("input_shape", "data_shape"):  # Scripts pass them, but the file decides.
            kwargs.pop(name, None)
        given = _Arguments("MNISTIter", batch_size, num_parts, part_index, kwargs)
        with error_prefix("MNISTIter: `shuffle`, `flat` or `seed`"):
            shuffle, flat = _arguments.flag(shuffle), _arguments.flag(flat)
            generator = np.random.RandomState(_arguments.integer(seed) % 2**32)
        if (dtype := given.dtype(dtype)) is not None and dtype.kind in "biu":
            raise MXValueError(f"MNISTIter: pixels are fractions, which `dtype` {dtype} drops")
        images = read_idx(given.op, given.path("image", image), 3)
        labels = read_idx(given.op, given.path("label", label), 1)
        count, height, width = images.shape
        shape = (count, height * width) if flat else (count, 1, height, width)
        data = nd.array(images.reshape(shape), dtype=dtype)
        data /= 256
        batches = given.batches(data, nd.array(labels, dtype=dtype))
        if shuffle:
            generator.shuffle(batches.idx)
        super().__init__(batches, **kwargs)
