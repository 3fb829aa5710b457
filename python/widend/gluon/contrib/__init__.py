"""Further layers, cells and datasets, and a ready training loop."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from widend.gluon.contrib import cnn, data, estimator, nn, rnn

__all__ = ["cnn", "data", "estimator", "nn", "rnn"]

_ON_FIRST_USE = tuple(__all__)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> _typing.Any:
    if name in _ON_FIRST_USE:
        return _importlib.import_module(f"widend.gluon.contrib.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
