"""Batches from arrays in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, nd
from widend._errors import MXValueError, error_prefix, native_error_prefix
from widend.io._base import DataDesc, DataIter, at_least
from widend.nd import NDArray
from widend.nd._creation import is_scipy

_CHUNK = 2**20


def rounded_ids(values: NumpyArray[Any], dtype: Any) -> NumpyArray[np.bool_]:
    """Marks the whole numbers among float64 `values` that the float `dtype` would change."""
    with np.errstate(over="ignore"):
        changed = values.astype(dtype) != values
    marks: NumpyArray[np.bool_] = changed & (np.floor(values) == values) & (abs(values) <= 2**53)
    return marks


def as_array(source: Any) -> NDArray:
    """As `nd.array`, but ids that come as float64, from a table for one, are kept too."""
    if isinstance(source, NDArray):
        return source
    if is_scipy(source):
        return nd.array(source)
    values = source if isinstance(source, (list, tuple)) else np.asanyarray(source)
    has_ids = (
        isinstance(values, np.ndarray)
        and values.dtype == np.float64
        and any(
            rounded_ids(values.flat[start : start + _CHUNK], "float32").any()
            for start in range(0, values.size, _CHUNK)
        )
    )
    return nd.array(values, dtype="float64" if has_ids else None)


def _named(sources: Any, default_name: str) -> list[tuple[str, NDArray]]:
    if sources is None:
        pairs = []
    elif isinstance(sources, Mapping):
        # A plain dict is sorted, as in MXNet, since programs pick arrays from a batch by position.
        items = sources.items()
        pairs = list(items) if hasattr(sources, "move_to_end") else sorted(items)
    elif not isinstance(sources, (list, tuple)):
        pairs = [(default_name, sources)]
    elif len(sources) == 1:
        pairs = [(default_name, sources[0])]
    else:
        pairs = [(f"_{i}_{default_name}", source) for i, source in enumerate(sources)]
    named = []
    for name, source in pairs:
        if _arguments.is_number(source):
            raise MXValueError(f"NDArrayIter: {name} must be an array, not the number {source}")
        with native_error_prefix(f"NDArrayIter: {name}:"):
            named.append((name, as_array(source)))
    return named


class NDArrayIter(DataIter):
    """Batches from arrays whose first axis counts the samples.

    An NDArray keeps its dtype. Other arrays become float32, unless that would change a whole
    number: then they become float64, or int64 beyond 2^53.

    Parameters
    ----------
    data
        An NDArray, a NumPy array or a csr matrix; or a list of them; or a dict of them by name.
    label
        The labels, in the same forms, or None.
    batch_size
        The samples in a batch.
    shuffle
        Whether each epoch has a new order, which `numpy.random` draws.
    last_batch_handle
        What becomes of the samples that do not fill a batch: 'pad' adds the epoch's first ones,
        'discard' leaves them out, and 'roll_over' starts the next epoch with them.
    data_name
        The name of `data`, unless that is a dict.
    label_name
        The name of `label`, unless that is a dict.
    layout
        The layout that `provide_data` reports.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(at_least(1, batch_size, "NDArrayIter", "batch_size"))
        with error_prefix("NDArrayIter: `last_batch_handle`"):
            _arguments.choice(last_batch_handle, ("pad", "discard", "roll_over"))
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        if not self.data:
            raise MXValueError("NDArrayIter: `data` holds no array")
        self.data_list = [array for _, array in self.data + self.label]
        if len({array.shape[:1] for array in self.data_list}) > 1 or not self.data_list[0].ndim:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in self.data + self.label)
            raise MXValueError(f"NDArrayIter: the first axes must be equally long, not {shapes}")
        self.num_source, self.num_data = len(self.data_list), len(self.data_list[0])
        self.shuffle, self.last_batch_handle, self.layout = shuffle, last_batch_handle, layout
        self._order: NumpyArray[Any] | None = None  # Made when needed: it may be huge.
        self.hard_reset()

    @property
    def idx(self) -> NumpyArray[Any]:
        """The samples' numbers, in this epoch's order."""
        if self._order is None:
            self._order = np.arange(self.num_data)
        return self._order

    @idx.setter
    def idx(self, order: NumpyArray[Any]) -> None:
        self._order = order

    @property
    def provide_data(self) -> list[DataDesc]:
        """The name, shape and dtype of each input of a batch."""
        return [self._describe(name, array, self.layout) for name, array in self.data]

    @property
    def provide_label(self) -> list[DataDesc]:
        """The name, shape and dtype of each label of a batch."""
        return [self._describe(name, array, "NCHW") for name, array in self.label]

    def _describe(self, name: str, array: NDArray, layout: str) -> DataDesc:
        return DataDesc(name, (self.batch_size, *array.shape[1:]), array.dtype, layout)

    def hard_reset(self) -> None:
        """Starts the next epoch, without the samples that would roll over."""
        self._start_epoch(np.zeros(0, "int64"))

    def reset(self) -> None:
        rest = (len(self._carried) + self.num_data) % self.batch_size
        position = self.cursor + self.batch_size
        if position == -len(self._carried):  # The epoch has not begun.
            self._start_epoch(self._carried)
        elif self.last_batch_handle == "roll_over" and position + rest >= self.num_data:
            self._start_epoch(self._samples(self.num_data - rest, rest))
        else:
            self.hard_reset()

    def _start_epoch(self, carried: NumpyArray[Any]) -> None:
        if self.shuffle:
            np.random.shuffle(self.idx)
        # The carried samples have the positions before 0.
        self._carried = carried
        self.cursor = -len(carried) - self.batch_size

    def _samples(self, start: int, count: int) -> NumpyArray[Any]:
        """The samples at some positions of the epoch, which wrap around at its end."""
        positions = np.arange(max(start, 0), start + count) % max(self.num_data, 1)
        own = positions if self._order is None else self._order[positions]
        return np.concatenate([self._carried[start:][:count], own]) if start < 0 else own

    def iter_next(self) -> bool:
        self.cursor += self.batch_size
        needed = 1 if self.last_batch_handle == "pad" else self.batch_size
        return self.cursor + needed <= self.num_data

    def _current(self) -> NumpyArray[Any]:
        return self._samples(max(self.cursor, -len(self._carried)), self.batch_size)

    def _rows(self, named: list[tuple[str, NDArray]]) -> list[NDArray]:
        samples = self._current()
        return [
            nd.take(array, nd.array(samples, array.context, "int64"), mode="raise")
            for _, array in named
        ]

    def getdata(self) -> list[NDArray]:
        return self._rows(self.data)

    def getlabel(self) -> list[NDArray]:
        return self._rows(self.label)

    def getpad(self) -> int:
        pads = self.last_batch_handle == "pad"
        return max(0, self.cursor + self.batch_size - self.num_data) if pads else 0
