"""Batches and their descriptions, in the forms in which programs give them."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from widend import _arguments, _nesting, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._graph import inputs
from widend.io import DataBatch, DataDesc
from widend.module import _layouts
from widend.module._layouts import Layout
from widend.nd import NDArray


class BatchEndParam(NamedTuple):
    """What a batch's callback gets: `epoch`, `nbatch`, `eval_metric` and the loop's `locals`."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def as_list(value: Any) -> list[Any]:
    return [] if value is None else _nesting.as_list(value)


def descriptions(what: str, shapes: Any) -> list[DataDesc]:
    """From DataDescs, or pairs of name and shape."""
    with error_prefix(f"bind: `{what}` must be a list of names with shapes:"):
        pairs = [(own, *own[:2]) for own in shapes or ()]
        return [
            DataDesc(
                name,
                tuple(_arguments.integers(shape)),
                getattr(own, "dtype", np.float32),
                getattr(own, "layout", "NCHW"),
            )
            for own, name, shape in pairs
        ]


def described(bound: Sequence[DataDesc], provided: Any, arrays: Any) -> list[DataDesc]:
    """The arrays' descriptions, in the order that the batch names, or else in the bound one."""
    by_name = {desc.name: desc for desc in bound}
    given = descriptions("provide_data", provided)
    if len(arrays) != len(bound):
        raise MXValueError(
            f"forward: the batch has {len(arrays)} arrays for {len(bound)} inputs: {list(by_name)}"
        )
    found = []
    is_named = sorted(desc.name for desc in given) == sorted(by_name)
    for desc, array in zip(given if is_named else bound, arrays, strict=True):
        own = by_name[desc.name]
        layout = own.layout if desc.layout == "NCHW" else desc.layout
        shape = array.shape if isinstance(array, NDArray) else np.shape(array)
        found.append(DataDesc(desc.name, shape, own.dtype, layout))
    return found


def batch_size(descs: Sequence[DataDesc]) -> int:
    axes = ((DataDesc.get_batch_axis(desc.layout), desc.shape) for desc in descs)
    return next((shape[axis] for axis, shape in axes if 0 <= axis < len(shape)), 1)


def layout_of(desc: DataDesc, samples: int) -> Layout | None:
    if (axis := DataDesc.get_batch_axis(desc.layout)) < 0:
        return None
    return Layout(axis) if desc.shape[axis : axis + 1] == (samples,) else _layouts.MIXED


def padding(batch: Any, samples: int | None = None) -> int:
    if isinstance(batch, list):
        if any(map(padding, batch[:-1])):
            raise MXValueError("forward: only the last of a list of batches may have padding")
        return padding(batch[-1], samples)
    with error_prefix("forward: the batch's `pad`"):
        pad = _arguments.integer(getattr(batch, "pad", None) or 0)
        if pad < 0 or (samples is not None and pad > samples):
            raise ValueError(f"must be from 0 to the batch size, not {pad}")
    return pad


def joined(slices: Sequence[Sequence[NDArray]], descs: Sequence[DataDesc]) -> list[NDArray]:
    """Whole arrays, from a list of arrays for each context."""
    axes = itertools.chain((DataDesc.get_batch_axis(d.layout) for d in descs), itertools.repeat(0))
    return [
        parts[0] if axis < 0 else _layouts.join(parts, Layout(axis))
        for parts, axis in zip(zip(*slices, strict=True), axes, strict=False)
    ]


def whole(batch: Any, data: Sequence[DataDesc], labels: Sequence[DataDesc]) -> Any:
    """One batch, from one or from a list with one for each context."""
    parts = batch if isinstance(batch, list) else [batch]
    if not parts or not all(isinstance(getattr(x, "data", 0), (list, tuple)) for x in parts):
        raise MXTypeError(f"forward: `data_batch` must be a DataBatch, not {type(batch).__name__}")
    if parts is not batch:
        return batch
    label = joined([getattr(part, "label", None) or [] for part in parts], labels)
    return DataBatch(joined([part.data for part in parts], data), label, padding(batch))


def converted(value: Any, like: NDArray) -> NDArray:
    """With the dtype and storage type of `like`, unless that dtype would change an id."""
    if not isinstance(value, NDArray):
        values = np.asarray(value)
        value = nd.array(values, dtype=values.dtype)
    array = inputs.like(value, like)
    may_round = value.dtype == np.float64 or np.dtype(array.dtype).kind in "iu"
    if array.dtype != value.dtype and may_round and array.stype == "default" and array.size:
        given: NDArray = value.as_in_context(array.context)
        given = given if given.stype == "default" else given.tostype("default")
        if ((array.astype(given.dtype) != given) * (given.round() == given)).max().asscalar():
            return given
    return array


def without_padding(
    op: str, arrays: Sequence[Any], descs: Sequence[DataDesc], samples: int, pad: int
) -> list[Any]:
    """The real samples of inputs or labels. An array that has only those is left as it is."""
    kept = []
    for i, array in enumerate(arrays):
        axis = DataDesc.get_batch_axis(descs[i].layout) if i < len(descs) else 0
        if not pad or axis < 0 or array.shape[axis : axis + 1] == (samples - pad,):
            kept.append(array)
        elif array.shape[axis : axis + 1] == (samples,):
            kept.append(_layouts.cut(array, Layout(axis), slice(0, samples - pad), samples))
        else:
            raise MXValueError(
                f"{op}: cannot drop {pad} samples of padding from shape {array.shape}, whose axis "
                f"{axis} is not the batch size, {samples}; give its DataDesc a `layout`"
            )
    return kept


def epoch(source: Any, limit: int | None = None) -> Iterator[Any]:
    """At most `limit` batches, which have the names and layouts of their iterator's arrays."""
    for batch in itertools.islice(source, limit):
        if isinstance(batch, DataBatch):
            batch = copy.copy(batch)
            for name, arrays in (("provide_data", batch.data), ("provide_label", batch.label)):
                if getattr(batch, name, None) is None and arrays:
                    descs = descriptions(name, getattr(source, name, None))
                    if len(descs) == len(arrays):
                        setattr(batch, name, described(descs, None, arrays))
        yield batch


def split(samples: int, work_load_list: Sequence[float]) -> list[slice]:
    """Slices in proportion to the loads. Some may be empty."""
    total = sum(work_load_list)
    counts = (round(load * samples / total) for load in work_load_list[:-1])
    ends = [0, *(min(end, samples) for end in itertools.accumulate(counts)), samples]
    return [slice(*pair) for pair in itertools.pairwise(ends)]


def checked_loads(work_load_list: Any, contexts: int) -> list[float]:
    with error_prefix("`work_load_list`"):
        loads = [1] * contexts if work_load_list is None else _arguments.numbers(work_load_list)
        if len(loads) != contexts or not all(0 < load < np.inf for load in loads):
            raise ValueError(f"needs a number above 0 for each of {contexts} contexts, not {loads}")
    return list(loads)
