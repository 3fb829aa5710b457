"""Feeding a Module from a Gluon DataLoader."""

from typing import Any

import numpy as np

from widend import _errors, nd
from widend.io import DataDesc, DataIter, _arrays
from widend.nd import NDArray

__all__ = ["DataLoaderIter"]


def _exact_dtype(array: NDArray, dtype: Any) -> Any:
    """`dtype`, unless that is float32 and would change a whole number."""
    if np.dtype(dtype) != np.float32 or array.dtype == np.float32:
        return dtype
    if _arrays.as_array(array.asnumpy()).dtype == np.float32:
        return dtype
    return array.dtype


class DataLoaderIter(DataIter):
    """The batches of `loader`, pairs of data and label, as `data_name` and `label_name`.

    They are converted to `dtype`, but an array keeps its own if float32 would change a whole number
    of the first batch. A short batch is padded with its first samples.
    """

    def __init__(
        self,
        loader: Any,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
    ) -> None:
        self._loader, self.dtype = loader, dtype
        self.reset()
        self._first = next(self._batches, None)
        if not isinstance(self._first, (list, tuple)) or len(self._first) != 2:
            raise _errors.MXValueError("DataLoaderIter: `loader` must give pairs of data and label")
        super().__init__(len(self._first[0]))
        self.provide_data, self.provide_label = (
            [DataDesc(name, array.shape, _exact_dtype(array, dtype))]
            for name, array in zip((data_name, label_name), self._first, strict=True)
        )

    def reset(self) -> None:
        self._batches, self._first = iter(self._loader), None

    def iter_next(self) -> bool:
        self._batch: Any = self._first or next(self._batches, None)
        self._first = None
        return self._batch is not None

    def _padded(self, array: NDArray, desc: DataDesc) -> list[NDArray]:
        if _exact_dtype(array, desc.dtype) != desc.dtype:
            raise _errors.MXValueError(
                f"DataLoaderIter: float32 would change a whole number in {desc.name}; pass "
                "dtype='float64'"
            )
        if len(array) > self.batch_size:
            raise _errors.MXValueError(
                f"DataLoaderIter: a batch has {len(array)} samples, but the first had "
                f"{self.batch_size}"
            )
        if len(array) < self.batch_size:
            rows = nd.arange(self.batch_size, ctx=array.context, dtype="int64")
            array = nd.take(array, rows, mode="wrap")
        return [nd.array(array, array.context, desc.dtype)]

    def getdata(self) -> list[NDArray]:
        return self._padded(self._batch[0], self.provide_data[0])

    def getlabel(self) -> list[NDArray]:
        return self._padded(self._batch[1], self.provide_label[0])

    def getpad(self) -> int:
        return self.batch_size - len(self._batch[0])
