"""How an Estimator runs one batch."""

from typing import Any

from widend import autograd
from widend.gluon.utils import split_and_load

__all__ = ["BatchProcessor"]

_Lists = tuple[list[Any], ...]


class BatchProcessor:
    """Runs a batch of data and labels. A subclass may run other kinds of batch."""

    def _get_data_and_label(self, batch: Any, ctx: Any, batch_axis: int = 0) -> _Lists:
        """A short last batch leaves some devices out."""
        devices = ctx[: batch[0].shape[batch_axis]]
        return tuple(split_and_load(own, devices, batch_axis, False) for own in batch[:2])

    def evaluate_batch(self, estimator: Any, val_batch: Any, batch_axis: int = 0) -> _Lists:
        """Like `fit_batch` with its `batch_axis`, for `val_batch` and `estimator.val_net`."""
        data, label = self._get_data_and_label(val_batch, estimator.context, batch_axis)
        pred = [*map(estimator.val_net, data)]
        return data, label, pred, [*map(estimator.val_loss, pred, label)]

    def fit_batch(self, estimator: Any, train_batch: Any, batch_axis: int = 0) -> _Lists:
        """Cuts `train_batch` along `batch_axis`, and finds the gradients of `estimator.net`.

        It returns the lists of data, labels, predictions and losses, by device.
        """
        data, label = self._get_data_and_label(train_batch, estimator.context, batch_axis)
        with autograd.record():
            pred = [*map(estimator.net, data)]
            loss = [*map(estimator.loss, pred, label)]
        autograd.backward(loss)
        return data, label, pred, loss
