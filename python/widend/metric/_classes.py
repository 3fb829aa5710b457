"""Metrics of classifiers."""

import dataclasses
import math
from collections import Counter
from typing import Any

import numpy as np

from widend import _arguments
from widend._errors import error_prefix
from widend.metric._base import Names, alias, register
from widend.metric._statistics import Mean, Pooled, Values, aligned


def _classes(values: Values, count: int | None, what: str = "label") -> Values:
    """Class numbers as integers, which are below `count` if that is known."""
    with np.errstate(invalid="ignore"):
        whole = values.astype("int64")
    bad = whole != values
    if count is not None:
        bad |= (whole < 0) | (whole >= count)
    if bad.any():
        wanted = "a whole number" if count is None else f"a class from 0 to {count - 1}"
        raise ValueError(f"a {what} is {values[bad].flat[0]}, which is not {wanted}")
    return whole


def _rows(label: Values, pred: Values, axis: int) -> tuple[Values, Values]:
    """The labels as a vector, and a row of scores for each."""
    if not -pred.ndim <= axis < pred.ndim:
        raise ValueError(f"the predictions have shape {pred.shape}, with no axis {axis} of classes")
    scores = np.moveaxis(pred, axis, -1)
    label = aligned(label, scores.shape[:-1]).ravel()
    return label, scores.reshape(label.size, scores.shape[-1])


def _decisions(label: Values, pred: Values, axis: int) -> tuple[Values, Values]:
    """The true and the predicted classes. Predictions that are shaped as the labels are classes."""
    if pred.shape == label.shape or (pred.ndim == 1 and pred.size == label.size):
        return _classes(label.ravel(), None), _classes(pred.ravel(), None, "predicted class")
    label, scores = _rows(label, pred, axis)
    return _classes(label, scores.shape[1]), scores.argmax(axis=1)


def _of_true_class(label: Values, scores: Values) -> Values:
    picked: Values = scores[np.arange(len(label)), _classes(label, scores.shape[1])]
    return picked


@register
@alias("acc")
class Accuracy(Mean):
    """The share of samples whose highest score along `axis` is their label's.

    Predictions with the labels' shape are classes already. `name`, `output_names` and
    `label_names` are `EvalMetric`'s.
    """

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _measure(self, label: Values, pred: Values) -> Any:
        label, predicted = _decisions(label, pred, self.axis)
        return int((label == predicted).sum()), label.size


@register
@alias("top_k_accuracy", "top_k_acc")
class TopKAccuracy(Mean):
    """The share of samples whose label is among the `top_k` highest scores.

    Of equal scores the lower class wins. `name`, `output_names` and `label_names` are
    `EvalMetric`'s.
    """

    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        with error_prefix("TopKAccuracy: `top_k`"):
            self.top_k = _arguments.integer(top_k)
            if self.top_k < 1:
                raise ValueError(f"must be at least 1, not {top_k}")
        name = f"{name.removesuffix(f'_{top_k}')}_{top_k}"
        super().__init__(name, output_names, label_names, top_k=top_k)

    def _measure(self, label: Values, pred: Values) -> Any:
        if pred.ndim == 1:
            label, predicted = _decisions(label, pred, -1)
            return int((label == predicted).sum()), label.size
        label, scores = _rows(label, pred, -1)
        own = _of_true_class(label, scores)[:, None]
        is_lower = np.arange(scores.shape[1]) < label[:, None]
        ahead = (~(scores <= own) | ((scores == own) & is_lower)).sum(axis=1)
        return int((ahead < self.top_k).sum()), label.size


@dataclasses.dataclass(frozen=True)
class _Tallies:
    """The margins and the diagonal of a confusion matrix, which itself could be huge."""

    count: int
    true: Counter[int]
    predicted: Counter[int]
    correct: Counter[int]

    def __add__(self, other: "_Tallies") -> "_Tallies":
        return _Tallies(
            self.count + other.count,
            self.true + other.true,
            self.predicted + other.predicted,
            self.correct + other.correct,
        )

    def correlation(self, if_constant: float) -> float:
        def covariance(first: Counter[int], second: Counter[int], agreeing: int) -> int:
            return agreeing * self.count - sum(n * second[key] for key, n in first.items())

        variances = math.prod(covariance(c, c, self.count) for c in (self.true, self.predicted))
        both = covariance(self.true, self.predicted, self.correct.total())
        return both / math.sqrt(variances) if variances else if_constant


def _tallies(label: Values, predicted: Values) -> _Tallies:
    parts = label, predicted, label[label == predicted]
    return _Tallies(label.size, *(Counter(part.tolist()) for part in parts))


class _Binary(Pooled):
    def _measure(self, label: Values, pred: Values) -> Any:
        label, predicted = _decisions(label, pred, 1)
        return _tallies(_classes(label, 2), _classes(predicted, 2, "predicted class"))


@register
class F1(_Binary):
    """The harmonic mean of the precision and the recall of class 1, of two classes.

    With `average` 'micro' it is the score of all samples together, and with 'macro' the mean of the
    batches' scores. `name`, `output_names` and `label_names` are `EvalMetric`'s.
    """

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._set_average(average)

    def _score(self, statistics: _Tallies) -> float:
        return 2 * statistics.correct[1] / (statistics.true[1] + statistics.predicted[1] or 1)


@register
class MCC(_Binary):
    """Matthews' correlation, of two classes; 0 if the labels or the predictions are all alike.

    `name`, `output_names` and `label_names` are `EvalMetric`'s, and `average` is `F1`'s.
    """

    def __init__(
        self,
        name: str = "mcc",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "micro",
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._set_average(average)

    def _score(self, statistics: _Tallies) -> float:
        return statistics.correlation(if_constant=0.0)


@register
class PCC(Pooled):
    """`MCC` for any number of classes; NaN if the labels or the predictions are all alike.

    `name`, `output_names`, `label_names` and `has_global_stats` are `EvalMetric`'s.
    """

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self._has_global_stats = has_global_stats

    def _measure(self, label: Values, pred: Values) -> Any:
        return _tallies(*_decisions(label, pred, 1))

    def _score(self, statistics: _Tallies) -> float:
        return statistics.correlation(if_constant=math.nan)


def _probabilities(label: Values, scores: Values) -> Values:
    own = _of_true_class(label, scores).astype("float64")
    if (own < 0).any():
        raise ValueError(f"the predictions must be probabilities, but one is {own[own < 0][0]}")
    return own


@register
class Perplexity(Mean):
    """The exponential of the cross entropy, with probabilities of at least 1e-10.

    Samples with the label `ignore_label` are left out, and `axis` runs over the classes. `name`,
    `output_names` and `label_names` are `EvalMetric`'s.
    """

    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        settings = {"ignore_label": ignore_label} | ({} if axis == -1 else {"axis": axis})
        super().__init__(name, output_names, label_names, **settings)
        self.ignore_label, self.axis = ignore_label, axis

    def _measure(self, label: Values, pred: Values) -> Any:
        label, scores = _rows(label, pred, self.axis)
        if self.ignore_label is not None:
            counted = label != self.ignore_label
            label, scores = label[counted], scores[counted]
        return -float(np.log(np.maximum(_probabilities(label, scores), 1e-10)).sum()), label.size

    def _from_sum(self, total: Any, count: Any) -> Any:
        return math.exp(total / count)


@register
@alias("ce")
class CrossEntropy(Mean):
    """The mean of `-log(p + eps)`, where p is the probability that the label was given.

    `eps` keeps it finite. `name`, `output_names` and `label_names` are `EvalMetric`'s.
    """

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _measure(self, label: Values, pred: Values) -> Any:
        own = _probabilities(*_rows(label, pred, -1))
        with np.errstate(divide="ignore"):
            return -float(np.log(own + self.eps).sum()), own.size


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    """`CrossEntropy` under another `name`, with its `eps`, `output_names` and `label_names`."""

    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)
