"""The handlers that update, measure, validate, log and stop."""

import math
import time
from collections.abc import Callable
from typing import Any

from widend import metric
from widend._errors import MXValueError
from widend.gluon.contrib.estimator._events import (
    BatchBegin,
    BatchEnd,
    EpochBegin,
    EpochEnd,
    TrainBegin,
    TrainEnd,
    handler_list,
    is_due,
)
from widend.gluon.contrib.estimator.utils import _check_metrics, _comparison, _monitored, _worst


def _has_reached(count: int, *limits: int | None) -> bool:
    return any(limit is not None and count >= limit for limit in limits)


class StoppingHandler(TrainBegin, BatchEnd, EpochEnd):
    """Ends training at the limit given to `fit`, or sooner at `max_epoch` or `max_batch`."""

    def __init__(self, max_epoch: int | None = None, max_batch: int | None = None) -> None:
        self.max_epoch, self.max_batch = max_epoch, max_batch
        self.current_batch = self.current_epoch = 0
        self.stop_training = False

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch = self.current_epoch = 0
        self.stop_training = False

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        self.current_batch += 1
        self.stop_training |= _has_reached(self.current_batch, self.max_batch, estimator.max_batch)
        return self.stop_training

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        self.current_epoch += 1
        self.stop_training |= _has_reached(self.current_epoch, self.max_epoch, estimator.max_epoch)
        return self.stop_training


class GradientUpdateHandler(BatchEnd):
    """Steps the trainer by the mean over each batch. Its `priority` puts it before the others."""

    def __init__(self, priority: float = -2000) -> None:
        self.priority = priority

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        losses = kwargs["loss"] if isinstance(kwargs["loss"], (list, tuple)) else [kwargs["loss"]]
        leaves_out_devices = len(losses) < len(estimator.context)
        estimator.trainer.step(sum(map(len, losses)), leaves_out_devices)


class MetricHandler(EpochBegin, BatchEnd):
    """Resets `metrics` for each epoch, and adds each batch to them, at the given `priority`."""

    def __init__(self, metrics: Any, priority: float = -1000) -> None:
        self.metrics, self.priority = _check_metrics(metrics), priority

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for own in self.metrics:
            own.reset()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        for own in self.metrics:
            own.update(kwargs["label"], kwargs["loss" if isinstance(own, metric.Loss) else "pred"])


class ValidationHandler(TrainBegin, BatchEnd, EpochEnd):
    """Calls `eval_fn` on `val_data` every `epoch_period` epochs and every `batch_period` batches.

    It passes `event_handlers` on. Its `priority` puts it before the handlers that read the result.
    """

    def __init__(
        self,
        val_data: Any,
        eval_fn: Callable[..., Any],
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        priority: float = -1000,
        event_handlers: Any = None,
    ) -> None:
        self.val_data, self.eval_fn, self.priority = val_data, eval_fn, priority
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.event_handlers = handler_list(event_handlers) or None
        self.current_batch = self.current_epoch = 0

    def _validate(self, estimator: Any) -> None:
        self.eval_fn(
            val_data=self.val_data,
            batch_axis=estimator.batch_axis,
            event_handlers=self.event_handlers,
        )

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch = self.current_epoch = 0

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch += 1
        if is_due(estimator._resumed.batches + self.current_batch, self.batch_period):
            self._validate(estimator)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch += 1
        if is_due(estimator._resumed.epochs + self.current_epoch, self.epoch_period):
            self._validate(estimator)


class LoggingHandler(TrainBegin, TrainEnd, EpochBegin, EpochEnd, BatchBegin, BatchEnd):
    """Logs `metrics` after each epoch, and every `log_interval` batches unless that is 'epoch'.

    Its `priority` puts it after the others.
    """

    def __init__(
        self, log_interval: int | str = "epoch", metrics: Any = None, priority: float = math.inf
    ) -> None:
        if log_interval != "epoch" and not (isinstance(log_interval, int) and log_interval > 0):
            raise MXValueError(
                f"LoggingHandler: `log_interval` must be 'epoch' or a count, not {log_interval!r}"
            )
        self.log_interval, self.priority = log_interval, priority
        self.metrics = _check_metrics(metrics)
        self.batch_index = self.current_epoch = self.processed_samples = 0
        self.log_interval_time = 0.0
        self.train_start = self.epoch_start = self.batch_start = time.time()

    def _log(self, estimator: Any, start: str, separator: str) -> None:
        pairs = [pair for own in self.metrics for pair in own.get_name_value()]
        values = ", ".join(f"{name}: {value:.4f}" for name, value in pairs)
        estimator.logger.info(start + separator + values if values else start)

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.train_start, self.current_epoch = time.time(), estimator._resumed.epochs
        epochs, batches = estimator.max_epoch, estimator.max_batch
        length = f"{epochs} epochs" if epochs else f"{batches} batches"
        estimator.logger.info(
            f"Training {length} with {type(estimator.trainer.optimizer).__name__}"
        )

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        seconds = time.time() - self.train_start
        self._log(estimator, f"Trained to epoch {self.current_epoch} in {seconds:.0f}s", ", ")

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.epoch_start, self.log_interval_time = time.time(), 0.0
        self.batch_index = self.processed_samples = 0
        rate = estimator.trainer.learning_rate
        start = f"[Epoch {self.current_epoch}] Learning rate {rate:.4g}"
        estimator.logger.info("Validating" if estimator._is_evaluating else start)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        seconds = time.time() - self.epoch_start
        self._log(estimator, f"[Epoch {self.current_epoch}] Finished in {seconds:.3f}s", ", ")
        self.current_epoch += 1

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.batch_start = time.time()

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(self.log_interval, int):
            self.processed_samples += kwargs["batch"][0].shape[estimator.batch_axis]
            self.log_interval_time += time.time() - self.batch_start
            if is_due(self.batch_index, self.log_interval):
                start = (
                    f"[Epoch {self.current_epoch}][Batch {self.batch_index}][Samples "
                    f"{self.processed_samples}] time/interval: {self.log_interval_time:.3f}s"
                )
                self._log(estimator, start, " ")
                self.log_interval_time = 0.0
        self.batch_index += 1


class EarlyStoppingHandler(TrainBegin, EpochEnd, TrainEnd):
    """Ends training when a metric no longer improves.

    Parameters
    ----------
    monitor
        One of the estimator's metrics.
    min_delta
        By how much it must beat its best value.
    patience
        The epochs in a row without improvement that end the training.
    mode
        'min' or 'max', for the better direction. 'auto' goes by the metric's name and class.
    baseline
        A value that counts as the best at the start.
    """

    def __init__(
        self,
        monitor: Any,
        min_delta: float = 0,
        patience: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
    ) -> None:
        self.monitor_op = _comparison("EarlyStoppingHandler", monitor, mode)
        self.monitor, self.patience, self.baseline = monitor, patience, baseline
        self.min_delta = min_delta if self.monitor_op(1, 0) else -min_delta
        self._reset()

    def _reset(self) -> None:
        self.wait = self.stopped_epoch = self.current_epoch = 0
        self.best = _worst(self.monitor_op) if self.baseline is None else self.baseline
        self.stop_training = False

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self._reset()

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> bool:
        value = _monitored(self.monitor)
        if self.monitor_op(value - self.min_delta, self.best):
            self.best, self.wait = value, 0
        elif not math.isnan(value):
            self.wait += 1
            if self.wait >= self.patience:
                self.stopped_epoch, self.stop_training = self.current_epoch, True
        self.current_epoch += 1
        return self.stop_training

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        if self.stop_training:
            estimator.logger.info(
                f"[Epoch {self.stopped_epoch}] Stopped early: {self.monitor.name} did not improve"
            )
