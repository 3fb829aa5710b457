"""Metrics of real values."""

import dataclasses
import math
from typing import Any

import numpy as np

from widend.metric._base import Names, alias, as_list, as_numpy, register
from widend.metric._statistics import Mean, Pooled, Values, aligned


def _errors(label: Values, pred: Values) -> Values:
    """The absolute differences, which are taken exactly between integers."""
    label = aligned(label, pred.shape)
    if label.dtype.kind == pred.dtype.kind == "i":
        high, low = np.maximum(label, pred), np.minimum(label, pred)
        return np.asarray(high.astype("uint64") - low.astype("uint64"), "float64")
    with np.errstate(invalid="ignore"):
        return np.asarray(abs(label.astype("float64") - pred.astype("float64")))


@register
class MAE(Mean):
    """The mean absolute error. `name`, `output_names` and `label_names` are `EvalMetric`'s."""

    def __init__(
        self, name: str = "mae", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Values, pred: Values) -> Any:
        return float(_errors(label, pred).sum()), pred.size


@register
class MSE(Mean):
    """The mean squared error. `name`, `output_names` and `label_names` are `EvalMetric`'s."""

    def __init__(
        self, name: str = "mse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Values, pred: Values) -> Any:
        return float(np.square(_errors(label, pred)).sum()), pred.size


@dataclasses.dataclass(frozen=True)
class _Sum:
    count: int
    total: float

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum(self.count + other.count, self.total + other.total)


@register
class RMSE(Pooled):
    """The root of the `MSE`. `name`, `output_names` and `label_names` are `EvalMetric`'s."""

    def __init__(
        self, name: str = "rmse", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def _measure(self, label: Values, pred: Values) -> Any:
        return _Sum(pred.size, float(np.square(_errors(label, pred)).sum()))

    def _score(self, statistics: _Sum) -> float:
        return math.sqrt(statistics.total / statistics.count)


@dataclasses.dataclass(frozen=True)
class _Moments:
    """Products are taken about the means, which keeps their digits when the means are large."""

    count: int
    means: Values
    products: Values

    def __add__(self, other: "_Moments") -> "_Moments":
        count, shift = self.count + other.count, other.means - self.means
        between = np.outer(shift, shift) * (self.count * other.count / count)
        means = self.means + shift * (other.count / count)
        return _Moments(count, means, self.products + other.products + between)


@register
@alias("pearsonr")
class PearsonCorrelation(Pooled):
    """The correlation of labels and predictions; NaN if either is constant.

    `name`, `output_names` and `label_names` are `EvalMetric`'s, and `average` is `F1`'s.
    """

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._set_average(average)

    def _measure(self, label: Values, pred: Values) -> Any:
        both = np.array([aligned(label, pred.shape).ravel(), pred.ravel()], "float64")
        if not pred.size:
            return _Sum(0, 0)
        # About the first sample, so that a constant has exactly no variance.
        means = both[:, 0] + (both - both[:, :1]).mean(axis=1)
        both -= means[:, None]
        return _Moments(pred.size, means, np.einsum("ik,jk->ij", both, both))

    def _score(self, statistics: _Moments) -> float:
        (labels, both), (_, preds) = statistics.products.tolist()
        return float(both / math.sqrt(labels) / math.sqrt(preds)) if labels and preds else math.nan


@register
class Loss(Mean):
    """The mean of the outputs, which are losses already. Labels are ignored.

    `name`, `output_names` and `label_names` are `EvalMetric`'s.
    """

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        losses = map(as_numpy, as_list(preds))
        self._add((float(loss.sum(dtype="float64")), loss.size) for loss in losses)


@register
class Torch(Loss):
    """`Loss` of Torch's criteria. `name`, `output_names` and `label_names` are `EvalMetric`'s."""

    def __init__(
        self, name: str = "torch", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)


@register
class Caffe(Loss):
    """`Loss` of Caffe's criteria. `name`, `output_names` and `label_names` are `EvalMetric`'s."""

    def __init__(
        self, name: str = "caffe", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)
