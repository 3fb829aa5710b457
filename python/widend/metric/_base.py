"""The protocol of metrics, groups of them, and metrics made from functions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import registry
from widend._errors import MXIndexError, MXValueError
from widend.nd import NDArray

Names = Sequence[str] | None


def as_list(arrays: Any) -> Any:
    return [arrays] if isinstance(arrays, (NDArray, np.ndarray)) else arrays


def as_numpy(array: Any) -> NumpyArray[Any]:
    return array.asnumpy() if isinstance(array, NDArray) else np.asarray(array)


def check_label_shapes(
    labels: Any, preds: Any, wrap: bool = False, shape: bool = False
) -> tuple[Any, Any]:
    """Returns `labels` and `preds` if they are equally long, or with `shape` of one shape.

    With `wrap`, a lone array is returned as a list of one.
    """
    if wrap and not shape:
        labels, preds = as_list(labels), as_list(preds)
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if sizes[0] != sizes[1]:
        raise MXValueError(
            f"metric: `labels` has {'shape' if shape else 'length'} {sizes[0]}, but `preds` has "
            f"{sizes[1]}"
        )
    return (as_list(labels), as_list(preds)) if wrap else (labels, preds)


def _select(arrays: Mapping[str, Any], names: Names, kind: str) -> dict[str, Any]:
    if missing := [name for name in names or () if name not in arrays]:
        raise MXValueError(f"update_dict: there is no {kind} {missing[0]!r}, only {list(arrays)}")
    return dict(arrays) if names is None else {name: arrays[name] for name in names}


def _name_value_pairs(names: Any, values: Any) -> list[tuple[str, Any]]:
    names, values = (part if isinstance(part, list) else [part] for part in (names, values))
    return list(zip(names, values, strict=False))


class EvalMetric:
    """The base class of metrics. A subclass's `update` adds to `sum_metric` and `num_inst`.

    Those are the local statistics, which `reset_local` clears. With `has_global_stats=True`, it
    also adds to `global_sum_metric` and `global_num_inst`, which last until `reset`. Other keywords
    are kept for `get_config`.

    Parameters
    ----------
    name
        The name that `get` reports.
    output_names
        The outputs that `update_dict` uses; by default all.
    label_names
        The labels that `update_dict` uses; by default all.
    """

    sum_metric: Any
    num_inst: Any
    # Defaults for the subclasses that have an __init__ or a reset of their own.
    global_sum_metric: Any = 0.0
    global_num_inst: Any = 0
    output_names: Names = None
    label_names: Names = None
    _has_global_stats = False

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """Returns the keywords from which `create` makes such a metric again."""
        return self._kwargs | {
            "metric": type(self).__name__,
            "name": self.name,
            "output_names": self.output_names,
            "label_names": self.label_names,
        }

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Calls `update` with this metric's share of `label` and `pred`, the arrays by name."""
        labels = _select(label, self.label_names, "label")
        outputs = _select(pred, self.output_names, "output")
        self.update(
            [labels[name] for name in self.label_names or labels],
            [outputs[name] for name in self.output_names or outputs],
        )

    def update(self, labels: Any, preds: Any) -> None:
        """Counts a batch. `labels` and `preds` are lists with an array for each output."""
        raise NotImplementedError(f"{type(self).__name__} must define `update`")

    def _add(self, parts: Iterable[tuple[Any, Any]]) -> None:
        """Adds sums and counts, once all of them are known to be good."""
        for total, count in list(parts):
            self.sum_metric, self.num_inst = self.sum_metric + total, self.num_inst + count
            self.global_sum_metric = self.global_sum_metric + total
            self.global_num_inst = self.global_num_inst + count

    def reset(self) -> None:
        """Forgets all batches."""
        self.num_inst = self.global_num_inst = 0
        self.sum_metric = self.global_sum_metric = 0.0

    def reset_local(self) -> None:
        """Forgets all batches for `get`, but not for `get_global`."""
        self.num_inst, self.sum_metric = 0, 0.0

    def _from_sum(self, total: Any, count: Any) -> Any:
        return total / count

    def get(self) -> tuple[Any, Any]:
        """Returns the name and the value since the last reset of either kind; NaN at first."""
        if self.num_inst == 0:
            return self.name, math.nan
        return self.name, self._from_sum(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        """Returns the name and the value since `reset`; without global statistics, `get`'s."""
        if not self._has_global_stats or self.global_num_inst == 0:
            return self.get()
        return self.name, self._from_sum(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        """Returns `get`'s result as a list of pairs."""
        return _name_value_pairs(*self.get())

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        """Returns `get_global`'s result as a list of pairs."""
        return _name_value_pairs(*self.get_global())


register = registry.get_register_func(EvalMetric, "metric")
alias = registry.get_alias_func(EvalMetric, "metric")
_create = registry.get_create_func(EvalMetric, "metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """Makes a metric from `metric`: a name, a function, a configuration, or a list of those.

    The other arguments go to its class. An existing metric is returned as it is.
    """
    if isinstance(metric, (list, tuple)):
        return CompositeEvalMetric([create(part, *args, **kwargs) for part in metric])
    if callable(metric) and not isinstance(metric, EvalMetric):
        return CustomMetric(metric, *args, **kwargs)
    made: EvalMetric = _create(metric, *args, **kwargs)
    return made


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    """Several `metrics` as one. `name`, `output_names` and `label_names` are `EvalMetric`'s."""

    def __init__(
        self,
        metrics: Sequence[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics: list[EvalMetric] = []
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self.metrics = [create(metric) for metric in metrics or ()]

    def add(self, metric: Any) -> None:
        """Adds `metric`, which is anything that `create` takes."""
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        """Returns the metric at position `index`."""
        if not -len(self.metrics) <= index < len(self.metrics):
            raise MXIndexError(f"get_metric: `index` is {index}, of {len(self.metrics)} metrics")
        return self.metrics[index]

    def _update_all(self, method: str, labels: Any, preds: Any) -> None:
        before = [(metric, dict(vars(metric))) for metric in self._leaves()]
        try:
            for metric in self.metrics:
                getattr(metric, method)(labels, preds)
        except BaseException:
            for metric, statistics in before:
                vars(metric).update(statistics)
            raise

    def _leaves(self) -> Iterable[EvalMetric]:
        for metric in self.metrics:
            yield from metric._leaves() if isinstance(metric, CompositeEvalMetric) else [metric]

    def update_dict(self, labels: Mapping[str, Any], preds: Mapping[str, Any]) -> None:
        """Gives each metric its share of `labels` and `preds`, the arrays by name."""
        labels = _select(labels, self.label_names, "label")
        self._update_all("update_dict", labels, _select(preds, self.output_names, "output"))

    def update(self, labels: Any, preds: Any) -> None:
        self._update_all("update", labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get_global(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_global_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [metric.get_config() for metric in self.metrics]}


@register
class CustomMetric(EvalMetric):
    """A metric from a function of NumPy arrays.

    Parameters
    ----------
    feval
        Takes a label and a prediction. It returns a sum and a count, or else the batch's mean,
        which is weighted by the length of the label.
    name
        By default the function's.
    allow_extra_outputs
        Whether there may be more outputs than labels. The last ones are then left out.
    output_names
        As in `EvalMetric`.
    label_names
        As in `EvalMetric`.
    """

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        if name is None:
            name = getattr(feval, "__name__", type(feval).__name__)
            name = f"custom({name})" if "<" in str(name) else name
        super().__init__(name, output_names, label_names, has_global_stats=True)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def _evaluate(self, label: Any, pred: Any) -> tuple[Any, Any]:
        label = as_numpy(label)
        result = self._feval(label, as_numpy(pred))
        if isinstance(result, tuple):
            total, count = result
        else:
            total, count = result, math.prod(label.shape[:1])
        if isinstance(total, np.generic):
            total = total.item()  # A float32 sum would stop growing.
        return (total if isinstance(result, tuple) else total * count), count

    def update(self, labels: Any, preds: Any) -> None:
        if not self._allow_extra_outputs:
            check_label_shapes(labels, preds, wrap=True)
        self._add(map(self._evaluate, as_list(labels), as_list(preds)))

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("get_config: a CustomMetric's function cannot be written down")


def from_numpy(
    numpy_feval: Callable[..., Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    """Returns the `CustomMetric` of `numpy_feval`, with its `name` and `allow_extra_outputs`."""
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
