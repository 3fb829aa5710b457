"""The two kinds of built-in metric: means over samples, and functions of pooled statistics."""

from typing import Any

from numpy.typing import NDArray as NumpyArray

from widend import _arguments
from widend._errors import error_prefix
from widend.metric._base import EvalMetric, Names, as_numpy, check_label_shapes

Values = NumpyArray[Any]


def aligned(label: Values, shape: tuple[int, ...]) -> Values:
    """The labels in the predictions' shape. Axes of one element aside, it is theirs, or flat."""
    own, wanted = ([extent for extent in s if extent != 1] for s in (label.shape, shape))
    if own == wanted or min(len(own), len(wanted)) == 1:
        try:
            return label.reshape(shape)
        except ValueError:
            pass
    raise ValueError(f"the labels have shape {label.shape}, but the predictions need {shape}")


class Mean(EvalMetric):
    """The mean over the samples of some score."""

    def __init__(self, name: str, output_names: Names, label_names: Names, **kwargs: Any) -> None:
        super().__init__(name, output_names, label_names, **kwargs | {"has_global_stats": True})

    def _measure(self, label: Values, pred: Values) -> Any:
        """The sum of one output's scores, and their number."""
        raise NotImplementedError

    def _measure_all(self, labels: Any, preds: Any) -> list[Any]:
        with error_prefix(f"{type(self).__name__}:"):
            pairs = zip(*check_label_shapes(labels, preds, wrap=True), strict=True)
            return [self._measure(as_numpy(label), as_numpy(pred)) for label, pred in pairs]

    def update(self, labels: Any, preds: Any) -> None:
        self._add(self._measure_all(labels, preds))


class Pooled(Mean):
    """A score of all samples together. `_measure` gives statistics that add and have a `count`."""

    _average = "micro"
    _local: Any
    _global: Any

    def _set_average(self, average: str) -> None:
        with error_prefix(f"{type(self).__name__}: `average`"):
            _arguments.choice(average, ("micro", "macro"))
        self.average = self._average = average
        if average != "micro":
            self._kwargs["average"] = average

    def _score(self, statistics: Any) -> float:
        raise NotImplementedError

    def update(self, labels: Any, preds: Any) -> None:
        parts = [part for part in self._measure_all(labels, preds) if part.count]
        if not parts:
            return
        batch = sum(parts[1:], parts[0])
        if self._average == "macro":
            self._add([(self._score(batch), 1)])
            return
        self._local = batch if self._local is None else self._local + batch
        self._global = batch if self._global is None else self._global + batch
        self.num_inst, self.global_num_inst = self._local.count, self._global.count
        self.sum_metric = self._score(self._local) * self.num_inst
        self.global_sum_metric = self._score(self._global) * self.global_num_inst

    def reset(self) -> None:
        super().reset()
        self._local = self._global = None

    def reset_local(self) -> None:
        super().reset_local()
        self._local = None
