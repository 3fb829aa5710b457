"""Datasets: sequences of samples, and views that select or transform them."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from widend import _arguments, _errors, recordio
from widend._arguments import Path
from widend.gluon.data.sampler import FilterSampler, Sampler
from widend.io import _base
from widend.nd import NDArray

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]


class Dataset:
    """The base class of datasets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Returns the samples for which `fn` is true."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """Returns run number `index` of `num_shards`. The first runs may be longer by one."""
        if not 0 <= index < num_shards:
            raise _errors.MXAssertionError(
                f"shard: there is no `index` {index} among {num_shards} shards"
            )
        index = _base.at_least(0, index, "shard", "index")
        size, rest = divmod(len(self), _base.at_least(1, num_shards, "shard", "num_shards"))
        return _SampledDataset(self, range(*(n * size + min(n, rest) for n in (index, index + 1))))

    def take(self, count: int | None) -> "Dataset":
        """Returns the first `count` samples, or all if it is None or there are fewer."""
        count = None if count is None else _base.at_least(0, count, "take", "count")
        return _SampledDataset(self, range(len(self))[:count])

    def sample(self, sampler: Sampler) -> "Dataset":
        """Returns the samples at the indices of one pass over `sampler`."""
        if not isinstance(sampler, Sampler):
            raise _errors.MXTypeError(
                f"sample: `sampler` must be a Sampler, not {type(sampler).__name__}"
            )
        return _SampledDataset(self, list(iter(sampler)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """Returns the results of `fn` on each sample, whose parts are its arguments if a tuple.

        If `lazy`, a result is made anew on each access. Otherwise all are made now.
        """
        view = _LazyTransformDataset(self, fn)
        return view if lazy else SimpleDataset([view[index] for index in range(len(view))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        """As `transform` with `lazy`, but `fn` changes only the first part of each sample."""
        return self.transform(_TransformFirstClosure(fn), lazy)


class SimpleDataset(Dataset):
    """The samples in `data`, a list or anything else that has a length and takes an index."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class _LazyTransformDataset(Dataset):
    def __init__(self, data: Any, fn: Callable[..., Any]) -> None:
        self._data, self._fn = data, fn

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _TransformFirstClosure:
    """A class, so that it can be pickled."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self._fn(first), *rest) if rest else self._fn(first)


class _SampledDataset(Dataset):
    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self._dataset, self._indices = dataset, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, idx: Any) -> Any:
        return self._dataset[self._indices[idx]]


class ArrayDataset(Dataset):
    """Joins arrays, lists or datasets of one length. A sample is a tuple with an entry of each.

    A single one gives its own entries, and an NDArray of one axis gives NumPy's numbers.
    """

    def __init__(self, *args: Any) -> None:
        if len(set(lengths := [len(part) for part in args])) != 1:
            raise _errors.MXAssertionError(
                f"ArrayDataset: needs arrays of one length, but has {lengths}"
            )
        self._length = lengths[0]
        self._data = [p.asnumpy() if isinstance(p, NDArray) and p.ndim == 1 else p for p in args]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, idx: Any) -> Any:
        parts = tuple(part[idx] for part in self._data)
        return parts if len(parts) > 1 else parts[0]


class RecordFileDataset(Dataset):
    """The records of the RecordIO file `filename`, whose index lies beside it and ends in .idx."""

    def __init__(self, filename: Path) -> None:
        self.filename = _arguments.checked_path(filename, f"{type(self).__name__}: `filename`:")
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        self._record = recordio.MXIndexedRecordIO(self.idx_file, self.filename, "r")

    def __len__(self) -> int:
        return len(self._record.keys)

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])


class _DownloadedDataset(Dataset):
    """Samples and labels that `_get_data` loads from files in the folder `root`."""

    def __init__(self, root: Path, transform: Callable[[Any, Any], Any] | None) -> None:
        op = type(self).__name__
        self._root = os.path.expanduser(_arguments.checked_path(root, f"{op}: `root`:"))
        self._transform = transform
        self._data: Any = None
        self._label: Any = None
        with _errors.file_errors(op, self._root):
            os.makedirs(self._root, exist_ok=True)
        self._get_data()

    def _get_data(self) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx], self._label[idx]
        return sample if self._transform is None else self._transform(*sample)
