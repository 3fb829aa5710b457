"""What an Estimator and its handlers need to know of metrics."""

import re
from typing import Any

import numpy as np

from widend import _errors, metric

__all__: list[str] = []

_FALLS = re.compile(r"loss|error|entropy|perplexity|likelihood|\b(nll|mae|r?mse)\b", re.IGNORECASE)
_RISES = re.compile(r"acc|f1|auc|[mp]cc|pearson|precision|recall|iou|\bmap\b", re.IGNORECASE)


def _check_metrics(metrics: Any) -> list[Any]:
    """A flat list."""
    if isinstance(metrics, metric.CompositeEvalMetric):
        metrics = metrics.metrics
    if isinstance(metrics, (list, tuple)):
        return [own for part in metrics for own in _check_metrics(part)]
    if metrics is not None and not isinstance(metrics, metric.EvalMetric):
        raise _errors.MXValueError(f"metrics must be one EvalMetric or a list, not {metrics!r}")
    return [] if metrics is None else [metrics]


def _comparison(handler: str, monitor: Any, mode: str) -> Any:
    """The function that tells whether its first value is the better one."""
    if not isinstance(monitor, metric.EvalMetric):
        raise _errors.MXValueError(
            f"{handler}: `monitor` must be one of the estimator's metrics, not {monitor!r}"
        )
    if mode in ("min", "max"):
        return np.less if mode == "min" else np.greater
    if mode != "auto":
        _errors.warn(
            f"{handler}: `mode` {mode!r} is not 'min' or 'max', so it is 'auto'", RuntimeWarning
        )
    if isinstance(monitor, metric.Loss) or _FALLS.search(
        f"{monitor.name} {type(monitor).__name__}"
    ):
        return np.less
    if not _RISES.search(monitor.name):
        _errors.warn(
            f"{handler}: takes a higher {monitor.name} as better; give `mode`", UserWarning
        )
    return np.greater


def _worst(comparison: Any) -> float:
    return np.inf if comparison is np.less else -np.inf


def _monitored(monitor: Any) -> float:
    name, value = monitor.get()
    if np.isnan(value):
        _errors.warn(
            f"{name} is NaN; if it has seen no samples, does `fit` lack `val_data`?", RuntimeWarning
        )
    return float(value)
