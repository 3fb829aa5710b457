"""Losses. Each is called on predictions and labels, and gives a value for each sample.

A `sample_weight` multiplies the terms before they are averaged. It has their shape, give or take
axes of extent 1, or broadcasts against them. A class label out of range is refused, unless its
`sample_weight` is 0.
"""

import math
from typing import Any

from widend import _arguments, _errors
from widend.gluon import _labels, _parameter
from widend.gluon.block import HybridBlock

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_LEAST_FLOAT16 = 2.0**-24


def _apply_weighting(F: Any, loss: Any, weight: Any = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    if weight is None:
        return loss
    if not _arguments.is_number(weight):
        raise _errors.MXAssertionError(
            f"a loss's `weight` must be a number, not {type(weight).__name__}; arrays go in the "
            "call, as `sample_weight`"
        )
    return loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _log(F: Any, x: Any, epsilon: float = 1e-12) -> Any:
    """It is finite at 0, also in float16, where `epsilon` rounds to nothing."""
    x = x + epsilon
    return F.log(x + (x == 0) * _LEAST_FLOAT16)


def _logistic_terms(F: Any, logit: Any) -> tuple[Any, Any]:
    """The losses for the labels 1 and 0. Unlike forms with abs, they have their slope at 0 too."""
    return F.Activation(-logit, act_type="softrelu"), F.Activation(logit, act_type="softrelu")


class Loss(HybridBlock):
    """The base of losses. `weight` multiplies the loss, and `batch_axis` is not averaged over."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"


# These are no methods, since packages subclass Loss and may use any name.
def _mean(F: Any, loss: Loss, terms: Any, sample_weight: Any = None) -> Any:
    terms = _apply_weighting(F, terms, loss._weight, sample_weight)
    return F.mean(terms, axis=loss._batch_axis, exclude=True)


def _signs(F: Any, loss: Loss, label: Any, sample_weight: Any) -> Any:
    return _labels.checked(F, loss, label, F.abs(label) == 1, "-1 or 1", sample_weight)


def _probabilities(F: Any, loss: Loss, label: Any, sample_weight: Any) -> Any:
    valid = _labels.is_probability(F, label)
    return _labels.checked(F, loss, label, valid, "from 0 to 1", sample_weight)


class L2Loss(Loss):
    """Half the mean squared error. `weight` and `batch_axis` are `Loss`'s."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        terms = F.square(_reshape_like(F, label, pred) - pred) * 0.5
        return _mean(F, self, terms, _labels.aligned(F, sample_weight, pred))


class L1Loss(Loss):
    """The mean absolute error. `weight` and `batch_axis` are `Loss`'s."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        terms = F.abs(_reshape_like(F, label, pred) - pred)
        return _mean(F, self, terms, _labels.aligned(F, sample_weight, pred))


class HuberLoss(Loss):
    """Quadratic for errors up to `rho`, then linear. `weight` and `batch_axis` are `Loss`'s."""

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        if not rho > 0:
            raise _errors.MXValueError(f"HuberLoss: `rho` must be more than 0, not {rho}")
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        error = F.abs(_reshape_like(F, label, pred) - pred)
        terms = F.where(
            error > self._rho, error - self._rho / 2, F.square(error) * (0.5 / self._rho)
        )
        return _mean(F, self, terms, _labels.aligned(F, sample_weight, pred))


class SigmoidBinaryCrossEntropyLoss(Loss):
    """The cross-entropy with labels from 0 to 1. `weight` and `batch_axis` are `Loss`'s.

    Predictions are logits, or with `from_sigmoid` probabilities.
    """

    def __init__(
        self,
        from_sigmoid: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`.

        `pos_weight` multiplies the terms of positive labels.
        """
        sample_weight = _labels.aligned(F, sample_weight, pred)
        label = _probabilities(F, self, _reshape_like(F, label, pred), sample_weight)
        if self._from_sigmoid:
            positive, negative = -_log(F, pred), -_log(F, 1 - pred)
        else:
            positive, negative = _logistic_terms(F, pred)
        if pos_weight is not None:
            positive = F.broadcast_mul(positive, pos_weight)
        return _mean(F, self, label * positive + (1 - label) * negative, sample_weight)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss


class LogisticLoss(Loss):
    """The cross-entropy of logits with two classes. `weight` and `batch_axis` are `Loss`'s.

    `label_format` is 'signed' for the labels -1 and 1, or 'binary' for 0 and 1.
    """

    def __init__(
        self,
        weight: float | None = None,
        batch_axis: int = 0,
        label_format: str = "signed",
        **kwargs: Any,
    ) -> None:
        _parameter.checked_choice(
            "LogisticLoss: `label_format`", label_format, ("signed", "binary")
        )
        super().__init__(weight, batch_axis, **kwargs)
        self._label_format = label_format

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        label, sample_weight = (
            _reshape_like(F, label, pred),
            _labels.aligned(F, sample_weight, pred),
        )
        positive, negative = _logistic_terms(F, pred)
        if self._label_format == "binary":
            label = _probabilities(F, self, label, sample_weight)
            return _mean(F, self, label * positive + (1 - label) * negative, sample_weight)
        valid = _labels.is_probability(F, F.abs(label)) * (label != 0)
        rule = "from -1 to 1 and not 0, unless label_format='binary'"
        label = _labels.checked(F, self, label, valid, rule, sample_weight)
        terms = ((1 + label) * positive + (1 - label) * negative) * 0.5
        return _mean(F, self, terms, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """The cross-entropy of the softmax along `axis`. `weight` and `batch_axis` are `Loss`'s.

    Labels are class indices if `sparse_label`, and else distributions. With `from_logits`,
    predictions are log-probabilities already.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        axis = self._axis
        logs = pred if self._from_logits else F.log_softmax(pred, axis=axis)
        like = None if sample_weight is None else F.slice_axis(pred, axis=axis, begin=0, end=1)
        sample_weight = _labels.aligned(F, sample_weight, like)
        if self._sparse_label:
            valid, rule = _labels.is_class(F, label, pred, axis), _labels.class_range(pred, axis)
            label = _labels.checked(F, self, label, valid, rule, sample_weight, like)
            terms = -F.pick(logs, label, axis=axis, keepdims=True)
        else:
            terms = _labels.times(F, _reshape_like(F, label, pred), logs)
            terms = -F.sum(terms, axis=axis, keepdims=True)
        if sample_weight is not None:
            terms = _labels.times(F, sample_weight, terms)
        return _mean(F, self, terms)


SoftmaxCELoss = SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The sum of label * (log(label) - pred). `weight` and `batch_axis` are `Loss`'s.

    Predictions are log-probabilities if `from_logits`; else it takes their log_softmax on `axis`.
    """

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = _labels.times(F, label, _log(F, label) - logs)
        sample_weight = _labels.aligned(F, sample_weight, terms, is_summed=True)
        terms = _apply_weighting(F, terms, self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification, with the last class as the blank.

    `layout` is 'NTC' or 'TNC', `label_layout` is 'NT' or 'TN', and `weight` is `Loss`'s. Labels are
    padded with -1, unless the call gives `label_lengths`.
    """

    def __init__(
        self,
        layout: str = "NTC",
        label_layout: str = "NT",
        weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        self._layout = _parameter.checked_choice("CTCLoss: `layout`", layout, ("NTC", "TNC"))
        self._label_layout = _parameter.checked_choice(
            "CTCLoss: `label_layout`", label_layout, ("NT", "TN")
        )
        super().__init__(weight, label_layout.index("N"), **kwargs)

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`.

        `pred_lengths` and `label_lengths` give each sample's numbers of steps and of labels.
        """
        if self._layout == "NTC":
            pred = F.swapaxes(pred, 0, 1)
        valid = _labels.is_ctc_label(F, self._by_sample(F, label), pred, label_lengths)
        rule = _labels.class_range(pred, 2, reserved=1)
        rule += ", with only -1 from the first -1 on" * (label_lengths is None)
        weight = sample_weight
        if weight is not None:
            weight = self._by_sample(F, weight.reshape((-1, 1)))
        label = _labels.checked(F, self, label, self._by_sample(F, valid), rule, weight)
        loss = F.CTCLoss(
            pred,
            self._by_sample(F, label),
            data_lengths=pred_lengths,
            label_lengths=label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        if sample_weight is not None:
            loss = _labels.times(F, sample_weight.reshape((-1,)), loss)
        return _apply_weighting(F, loss, self._weight)

    def _by_sample(self, F: Any, x: Any) -> Any:
        """From the labels' layout to 'NT', or back."""
        return F.swapaxes(x, 0, 1) if self._batch_axis else x


class _MarginLoss(Loss):
    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin


def _hinge(F: Any, loss: _MarginLoss, pred: Any, label: Any, sample_weight: Any) -> tuple[Any, Any]:
    sample_weight = _labels.aligned(F, sample_weight, pred)
    label = _signs(F, loss, _reshape_like(F, label, pred), sample_weight)
    return F.relu(loss._margin - pred * label), sample_weight


class HingeLoss(_MarginLoss):
    """max(0, `margin` - pred * label) for labels -1 and 1. `weight`, `batch_axis` are `Loss`'s."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        return _mean(F, self, *_hinge(F, self, pred, label, sample_weight))


class SquaredHingeLoss(_MarginLoss):
    """`HingeLoss` with its terms squared, and its `margin`, `weight` and `batch_axis`."""

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        """The loss of `pred` for `label`, weighted by `sample_weight`, by the operators of `F`."""
        terms, sample_weight = _hinge(F, self, pred, label, sample_weight)
        return _mean(F, self, F.square(terms), sample_weight)


class TripletLoss(_MarginLoss):
    """Asks that pred's squared distance to `positive` be less, by `margin`, than to `negative`.

    `weight` and `batch_axis` are `Loss`'s.
    """

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        """The loss of the anchors `pred` for `positive` and `negative`, by the operators of `F`."""
        near, far = (F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(excess + self._margin), self._weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of Poisson counts, as one mean over the whole batch.

    Predictions are the rates' logarithms if `from_logits`, and else the rates. `compute_full` adds
    Stirling's approximation of log(target!). `weight` and `batch_axis` are `Loss`'s.
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        """The loss of `pred` for `target`, weighted by `sample_weight`, by the operators of `F`.

        `epsilon` is added to a rate before its logarithm.
        """
        target = _reshape_like(F, target, pred)
        rate, log = (F.exp(pred), pred) if self._from_logits else (pred, _log(F, pred, epsilon))
        terms = rate - target * log
        if self._compute_full:
            n = F.maximum(target, 1)
            terms = terms + ((n + 0.5) * F.log(n) - n + math.log(math.tau) / 2) * (target > 1)
        sample_weight = _labels.aligned(F, sample_weight, pred)
        return F.mean(_apply_weighting(F, terms, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """1 - cos for pairs with the label 1, and max(0, cos - `margin`) for those with -1.

    It gives a column. `weight` and `batch_axis` are `Loss`'s.
    """

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        """The loss of `input1` and `input2` for `label`, weighted by `sample_weight`, by `F`."""
        cosine = self._cosine_similarity(F, _reshape_like(F, input1, input2), input2)
        if sample_weight is not None:
            sample_weight = sample_weight.reshape((-1, 1))
        label = _signs(F, self, label.reshape((-1, 1)), sample_weight)
        alike = F.broadcast_mul(label == 1, 1 - cosine)
        unlike = F.broadcast_mul(label == -1, F.relu(cosine - self._margin))
        return _apply_weighting(F, alike + unlike, self._weight, sample_weight)

    def _cosine_similarity(self, F: Any, x: Any, y: Any, axis: int = -1) -> Any:
        def unit(vectors: Any) -> Any:
            norm = F.norm(vectors, axis=axis, keepdims=True)
            return F.broadcast_div(vectors, norm + (norm == 0))

        return F.sum(unit(x) * unit(y), axis=axis).reshape((-1, 1))


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` should be nearest to the same row of `x2`.

    The other rows share the probability `smoothing_parameter`. `weight` and `batch_axis` are
    `Loss`'s. It runs only on arrays.
    """

    def __init__(
        self,
        smoothing_parameter: float = 0.3,
        weight: float | None = 1.0,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss = KLDivLoss()
        self.smoothing_parameter = smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        """The loss of each row of `x1` among the rows of `x2`, with the operators of `F`."""
        if x1.shape != x2.shape or x1.ndim != 2 or x1.shape[self._batch_axis] < 2:
            raise _errors.MXAssertionError(
                f"SDMLLoss: takes two matrices of one shape, with 2 samples or more, not "
                f"{x1.shape} and {x2.shape}"
            )
        x1, x2 = (F.swapaxes(x, 0, self._batch_axis) for x in (x1, x2))
        distances = F.sum(F.square(F.expand_dims(x1, 1) - F.expand_dims(x2, 0)), axis=2)
        count, smoothing = len(x1), self.smoothing_parameter
        same = F.eye(count, ctx=x1.context, dtype=distances.dtype)
        label = same * (1 - smoothing) + (1 - same) * (smoothing / (count - 1))
        loss = self.kl_loss(F.log_softmax(-distances, axis=1), label)
        return _apply_weighting(F, loss, self._weight)
