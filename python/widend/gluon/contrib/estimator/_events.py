"""One mixin for each event."""

from typing import Any

from widend._errors import MXValueError


class EventHandler:
    """The base class of handlers. Those of lower `priority`, by default 0, are called first."""


class TrainBegin(EventHandler):
    """A handler of the start of training."""

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before the first epoch of `estimator`."""


class TrainEnd(EventHandler):
    """A handler of the end of training."""

    def train_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after the last epoch of `estimator`."""


class EpochBegin(EventHandler):
    """A handler of the start of each epoch."""

    def epoch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before each epoch of `estimator`."""


class EpochEnd(EventHandler):
    """A handler of the end of each epoch."""

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after each epoch of `estimator`. A true result ends the training."""
        return False


class BatchBegin(EventHandler):
    """A handler of the start of each batch."""

    def batch_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called before `estimator` runs a batch, which is the keyword `batch`."""


class BatchEnd(EventHandler):
    """A handler of the end of each batch."""

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> Any:
        """Called after `estimator` has run a batch. A true result ends the epoch.

        The keywords are `batch`, and the lists `pred`, `label` and `loss`, by device.
        """
        return False


def handler_list(handlers: Any) -> list[Any]:
    listed = list(handlers) if isinstance(handlers, (list, tuple)) else [handlers]
    if handlers is not None and not all(isinstance(own, EventHandler) for own in listed):
        raise MXValueError(f"`event_handlers` must be one EventHandler or a list, not {handlers!r}")
    return [] if handlers is None else listed


def is_due(count: int, period: int | None) -> bool:
    return bool(period and count % period == 0)
