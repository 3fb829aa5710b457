"""A ready training loop."""

import copy
import itertools
import logging
import numbers
import string
import sys
from collections.abc import Callable, Iterable
from typing import Any

from widend import _errors, metric
from widend.context import Context, cpu, gpu, num_gpus
from widend.gluon import _parameter
from widend.gluon.contrib.estimator import _checkpoints, _events
from widend.gluon.contrib.estimator import event_handler as events
from widend.gluon.contrib.estimator.batch_processor import BatchProcessor
from widend.gluon.contrib.estimator.utils import _check_metrics
from widend.gluon.data import DataLoader
from widend.gluon.loss import Loss, SoftmaxCrossEntropyLoss
from widend.gluon.trainer import Trainer

__all__ = ["Estimator"]

_EVENTS = {
    "train_begin": events.TrainBegin,
    "epoch_begin": events.EpochBegin,
    "batch_begin": events.BatchBegin,
    "batch_end": events.BatchEnd,
    "epoch_end": events.EpochEnd,
    "train_end": events.TrainEnd,
}


def _checked(what: str, value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise _errors.MXValueError(f"{what} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def _contexts(context: Any, parameters: list[Any]) -> list[Context]:
    if not context:
        placed = (own.list_ctx() for own in parameters if own._data or own._deferred_init)
        return next(placed, [gpu() if num_gpus() else cpu()])
    listed = list(context) if isinstance(context, (list, tuple)) else [context]
    for own in listed:
        _checked("Estimator: `context`", own, Context)
        if own.device_type == "gpu" and own.device_id >= num_gpus():
            raise _errors.MXAssertionError(f"Estimator: `context` has {own}, of {num_gpus()} GPUs")
    return listed


def _named(metrics: Iterable[Any], stage: str) -> list[Any]:
    for own in (listed := list(metrics)):
        own.name = f"{stage} {own.name.removeprefix('training ').removeprefix('validation ')}"
    return listed


def _with_defaults(given: Any, defaults: list[Any]) -> list[Any]:
    handlers = _events.handler_list(given)
    handlers += [x for x in defaults if not any(isinstance(own, type(x)) for own in handlers)]
    return sorted(handlers, key=lambda own: getattr(own, "priority", 0))


class Estimator:
    """Trains and evaluates a network, and tells event handlers of each stage.

    Parameters
    ----------
    net
        The network.
    loss
        A `gluon.loss.Loss`.
    train_metrics
        One metric or a list. By default the loss, and for a classifier the accuracy.
    val_metrics
        The same for validation, by default copies of `train_metrics`.
    initializer
        For the parameters that have not been initialized.
    trainer
        A Trainer, by default one of SGD at the rate 0.001.
    context
        The devices. By default the network's own, or else the first GPU if there is one.
    val_net
        The network for validation, which should share the parameters of `net`.
    val_loss
        The loss for validation.
    batch_processor
        An object with the methods of `BatchProcessor`.
    """

    logger: Any = None

    def __init__(
        self,
        net: Any,
        loss: Loss,
        train_metrics: Any = None,
        val_metrics: Any = None,
        initializer: Any = None,
        trainer: Trainer | None = None,
        context: Any = None,
        val_net: Any = None,
        val_loss: Loss | None = None,
        batch_processor: Any = None,
    ) -> None:
        self.net, self.val_net = net, net if val_net is None else val_net
        self.loss = _checked("Estimator: `loss`", loss, Loss)
        self.val_loss = _checked("Estimator: `val_loss`", val_loss or loss, Loss)
        self.batch_processor = BatchProcessor() if batch_processor is None else batch_processor
        if not all(hasattr(self.batch_processor, x) for x in ("fit_batch", "evaluate_batch")):
            raise _errors.MXValueError(
                "Estimator: `batch_processor` needs fit_batch and evaluate_batch"
            )
        if trainer is not None:
            _checked("Estimator: `trainer`", trainer, Trainer)
        training, validation = _check_metrics(train_metrics), _check_metrics(val_metrics)
        parameters = net.collect_params()
        self.context = _contexts(context, list(parameters.values()))
        self._initialize(initializer)
        if trainer is None:
            _errors.warn(
                "Estimator: there is no `trainer`, so it uses SGD at the rate 0.001", UserWarning
            )
        self.trainer = trainer or Trainer(parameters, "sgd", {"learning_rate": 0.001})
        if not training:
            training = [metric.Accuracy()] if isinstance(loss, SoftmaxCrossEntropyLoss) else []
            training.append(metric.Loss(loss.name.rstrip(string.digits)))
        validation = [copy.deepcopy(x) if x in training else x for x in validation or training]
        self._train_metrics = _named(training, "training")
        self._val_metrics = _named(validation, "validation")
        self.logger = logging.Logger("Estimator", logging.INFO)
        self.logger.addHandler(logging.StreamHandler(sys.stdout))
        self.max_epoch: int | None = None
        self.max_batch: int | None = None
        self.batch_axis, self._resumed = 0, _checkpoints.Position()
        self._is_evaluating = self._is_cut_short = False

    def _initialize(self, initializer: Any) -> None:
        parameters = self.net.collect_params().values()
        empty = [own for own in parameters if not (own._data or own._deferred_init)]
        if initializer and not empty:
            _errors.warn(
                "Estimator: `initializer` is unused, since `net` has been initialized", UserWarning
            )
        for own in empty:
            own.initialize(None, self.context, initializer or _parameter.DEFAULT_INIT)

    @property
    def train_metrics(self) -> list[Any]:
        """The metrics of the current epoch."""
        return self._train_metrics

    @property
    def val_metrics(self) -> list[Any]:
        """The metrics of the last validation."""
        return self._val_metrics

    def _prepare_default_handlers(self, val_data: Any, event_handlers: Any) -> list[Any]:
        defaults = [
            events.GradientUpdateHandler(),
            events.MetricHandler(self.train_metrics),
            *([] if val_data is None else [events.ValidationHandler(val_data, self.evaluate)]),
            events.StoppingHandler(),
            events.LoggingHandler(metrics=self.train_metrics),
        ]
        handlers = _with_defaults(event_handlers, defaults)
        known = [*self.train_metrics, *self.val_metrics]
        known += [
            x for own in handlers if isinstance(own, events.MetricHandler) for x in own.metrics
        ]
        readers = events.LoggingHandler, events.CheckpointHandler, events.EarlyStoppingHandler
        for own in (own for own in handlers if isinstance(own, readers)):
            for read in _check_metrics([getattr(own, x, None) for x in ("metrics", "monitor")]):
                if read not in known:
                    raise _errors.MXValueError(
                        f"fit: nothing updates the metric {read.name!r} of {type(own).__name__}; "
                        "give it one of train_metrics or val_metrics"
                    )
        return handlers

    def _prepare_default_validation_handlers(self, event_handlers: Any) -> list[Any]:
        metrics = self.val_metrics
        defaults = [events.MetricHandler(metrics), events.LoggingHandler(metrics=metrics)]
        return _with_defaults(event_handlers, defaults)

    def _notify(self, handlers: list[Any], event: str, **keywords: Any) -> bool:
        """Whether any handler asks to stop. All of them are called."""
        own = [handler for handler in handlers if isinstance(handler, _EVENTS[event])]
        answers = [getattr(handler, event)(self, **keywords) for handler in own]
        return event in ("batch_end", "epoch_end") and any(answers)

    def _run_batch(
        self, handlers: list[Any], run: Callable[..., Any], batch: Any, axis: int
    ) -> bool:
        self._notify(handlers, "batch_begin", batch=batch)
        _, label, pred, loss = run(self, batch, axis)
        return self._notify(handlers, "batch_end", batch=batch, pred=pred, label=label, loss=loss)

    def evaluate(self, val_data: Any, batch_axis: int = 0, event_handlers: Any = None) -> None:
        """Fills `val_metrics` from the DataLoader `val_data`, whose samples lie along `batch_axis`.

        `event_handlers` are told of its one epoch and its batches.
        """
        _checked("evaluate: `val_data`", val_data, DataLoader)
        handlers = self._prepare_default_validation_handlers(event_handlers)
        for own in self.val_metrics:
            own.reset()
        outer, self.batch_axis, self._is_evaluating = self.batch_axis, batch_axis, True
        try:
            self._notify(handlers, "epoch_begin")
            for batch in val_data:
                self._run_batch(handlers, self.batch_processor.evaluate_batch, batch, batch_axis)
            self._notify(handlers, "epoch_end")
        finally:
            self.batch_axis, self._is_evaluating = outer, False

    def _fit_epoch(self, handlers: list[Any], data: Any, skipped: int) -> bool:
        self._notify(handlers, "epoch_begin")
        self._is_cut_short, count = False, skipped
        for batch in itertools.islice(data, skipped, None):
            count += 1
            if self._run_batch(handlers, self.batch_processor.fit_batch, batch, self.batch_axis):
                self._is_cut_short = count < len(data)
                break
        if not count:
            raise _errors.MXValueError("fit: `train_data` has no batches")
        return self._notify(handlers, "epoch_end")

    def fit(
        self,
        train_data: Any,
        val_data: Any = None,
        epochs: int | None = None,
        event_handlers: Any = None,
        batches: int | None = None,
        batch_axis: int = 0,
    ) -> None:
        """Trains on the DataLoader `train_data`, for either `epochs` or `batches`.

        After each epoch it evaluates `val_data`, if given. Samples lie along `batch_axis`.
        `event_handlers` join those that update, measure, validate, stop and log, or replace them.
        """
        _checked("fit: `train_data`", train_data, DataLoader)
        if val_data is not None:
            _checked("fit: `val_data`", val_data, DataLoader)
        limit = epochs or batches
        if (epochs and batches) or not isinstance(limit, numbers.Real) or limit < 1:
            raise _errors.MXValueError(
                f"fit: needs a count of either `epochs` or `batches`, not {epochs} and {batches}"
            )
        handlers = self._prepare_default_handlers(val_data, event_handlers)
        self.max_epoch, self.max_batch = epochs or None, batches or None
        self.batch_axis, self._resumed = batch_axis, _checkpoints.Position()
        self._epoch_batches = len(train_data)
        self._notify(handlers, "train_begin")
        skipped = self._resumed.in_epoch
        while not self._fit_epoch(handlers, train_data, skipped):
            skipped = 0
        self._notify(handlers, "train_end")
