"""Batches, their descriptions, and the protocol of iterators."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from widend import _arguments
from widend._errors import MXTypeError, MXValueError, error_prefix


def at_least(low: int, value: Any, op: str, name: str) -> int:
    with error_prefix(f"{op}: `{name}`"):
        if (number := _arguments.integer(value)) < low:
            raise ValueError(f"must be at least {low}, not {number}")
    return number


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    """An input's `name` and `shape`, as a pair that also has a `dtype` and a `layout`.

    The layout has a letter for each axis, and N marks the batch's.
    """

    dtype: Any
    layout: str | None

    def __new__(
        cls, name: str, shape: Any, dtype: Any = np.float32, layout: str | None = "NCHW"
    ) -> "DataDesc":
        desc = super().__new__(cls, name, shape)
        desc.dtype, desc.layout = dtype, layout
        return desc

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """Returns the position of N in `layout`: -1 if it has none, and 0 if it is None."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[Any], types: Iterable[Any] | None) -> "list[DataDesc]":
        """Joins `shapes`, pairs of name and shape, with `types`, pairs of name and dtype."""
        if types is None:
            return [DataDesc(name, shape) for name, shape in shapes]
        dtypes = dict(types)
        try:
            return [DataDesc(name, shape, dtypes[name]) for name, shape in shapes]
        except KeyError as error:
            raise MXValueError(f"get_list: `types` has no entry for {error}") from None


class DataBatch:
    """One batch of samples.

    Parameters
    ----------
    data
        A list with an array for each input.
    label
        A list with an array for each label, or None.
    pad
        How many samples at the end only fill the batch up.
    index
        The samples' numbers.
    bucket_key
        The bucket, for a BucketingModule.
    provide_data
        A `DataDesc` for each input, if batches differ in shape.
    provide_label
        A `DataDesc` for each label, if batches differ in shape.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in (("data", data), ("label", label)):
            if arrays is not None and not isinstance(arrays, (list, tuple)):
                raise MXTypeError(
                    f"DataBatch: `{name}` must be a list of arrays, not {type(arrays).__name__}"
                )
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key = bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label

    def __str__(self) -> str:
        data, label = (
            [array.shape for array in arrays] if arrays else None
            for arrays in (self.data, self.label)
        )
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base class of iterators over batches of `batch_size` samples.

    A subclass has `provide_data` and `provide_label`, which are lists of `DataDesc`. It defines
    `reset`, and either `next`, or `iter_next` with the `get` methods.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> "DataIter":
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Starts the next epoch."""

    def next(self) -> DataBatch:
        """Returns the next batch, or raises StopIteration at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Moves to the next batch, and returns whether there is one."""
        return False

    def getdata(self) -> Any:
        """Returns the current batch's inputs."""

    def getlabel(self) -> Any:
        """Returns the current batch's labels."""

    def getindex(self) -> Any:
        """Returns the numbers of the current batch's samples, or None."""

    def getpad(self) -> Any:
        """Returns how many samples at the end of the current batch only fill it up."""
