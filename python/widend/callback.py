"""Callbacks for `Module.fit`, which log progress and save checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from widend import _arguments, _errors, _model_files
from widend.io._base import at_least as _at_least

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def module_checkpoint(
    mod: Any, prefix: _arguments.Path, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Returns an epoch's callback that saves the module `mod` every `period` epochs.

    `prefix` and `save_optimizer_states` go to its `save_checkpoint`.
    """
    period = max(1, int(period))

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % period == 0:
            mod.save_checkpoint(prefix, iter_no + 1, save_optimizer_states)

    return save


def do_checkpoint(prefix: _arguments.Path, period: int = 1) -> Callable[..., None]:
    """Returns an epoch's callback that saves the model under `prefix` every `period` epochs."""
    period = max(1, int(period))

    def save(iter_no: int, sym: Any, arg: Any, aux: Any) -> None:
        if (iter_no + 1) % period == 0:
            _model_files.save_checkpoint(prefix, iter_no + 1, sym, arg, aux)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[Any], None]:
    """Returns a batch's callback that logs the metric every `period` batches.

    With `auto_reset`, each line covers only the batches since the one before.
    """
    period = _at_least(1, period, "log_train_metric", "period")

    def log(param: Any) -> None:
        if param.nbatch % period or param.eval_metric is None:
            return
        for name, value in param.eval_metric.get_name_value():
            logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)
        if auto_reset:
            param.eval_metric.reset_local()

    return log


class Speedometer:
    """Logs the speed and the metric every `frequent` batches of `batch_size` samples.

    With `auto_reset`, each line's metric covers only the batches since the line before.
    """

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.auto_reset = batch_size, auto_reset
        self.frequent = _at_least(1, frequent, "Speedometer", "frequent")
        self.init, self.tic, self.last_count, self._timed_from = False, 0.0, 0, 0

    def __call__(self, param: Any) -> None:
        """Takes `param`, the `BatchEndParam` of the batch that has ended."""
        count, metric = param.nbatch, param.eval_metric
        is_running, self.last_count = self.init and count > self.last_count, count
        if is_running and count % self.frequent:
            return
        if is_running:
            seconds = time.time() - self.tic
            samples = (count - self._timed_from) * self.batch_size
            speed = f"Speed: {samples / seconds if seconds > 0 else math.inf:.2f} samples/sec"
            if metric is None:
                logging.info("Iter[%d] Batch [%d]\t%s", param.epoch, count, speed)
            else:
                values = "".join(f"\t{name}={value:f}" for name, value in metric.get_name_value())
                first = count - self.frequent if self.auto_reset else 0
                logging.info(
                    "Epoch[%d] Batch [%d-%d]\t%s%s", param.epoch, first, count, speed, values
                )
                if self.auto_reset:
                    metric.reset_local()
        self.init, self.tic, self._timed_from = True, time.time(), count


class ProgressBar:
    """Logs a bar of `length` characters that shows how many of `total` batches are done."""

    def __init__(self, total: int, length: int = 80) -> None:
        if not total > 0:
            raise _errors.MXValueError(f"ProgressBar: `total` must be above 0, not {total}")
        self.total, self.bar_len = total, length

    def __call__(self, param: Any) -> None:
        """Takes `param`, the `BatchEndParam` of the batch that has ended."""
        bar = "=" * round(self.bar_len * param.nbatch / self.total)
        percent = math.ceil(100 * param.nbatch / self.total)
        logging.info("[%s] %s%%\r", bar.ljust(self.bar_len, "-"), percent)


class LogValidationMetricsCallback:
    """Logs the metric at the end of an evaluation."""

    def __call__(self, param: Any) -> None:
        """Takes `param`, the `BatchEndParam` of the evaluation."""
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)
