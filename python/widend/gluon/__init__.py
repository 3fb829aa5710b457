"""Gluon: networks as blocks of Python code, with their parameters, data and training."""

import importlib as _importlib
import typing as _typing

from widend.gluon import block, parameter
from widend.gluon.block import Block, HybridBlock, SymbolBlock
from widend.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)

if _typing.TYPE_CHECKING:
    from widend.gluon import contrib, data, loss, model_zoo, nn, rnn, trainer, utils
    from widend.gluon.trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "parameter",
    "rnn",
    "tensor_types",
    "trainer",
    "utils",
]

_ON_FIRST_USE = ("contrib", "data", "loss", "model_zoo", "nn", "rnn", "trainer", "utils")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> _typing.Any:
    if name in _ON_FIRST_USE:
        return _importlib.import_module(f"widend.gluon.{name}")
    if name == "Trainer":
        return _importlib.import_module("widend.gluon.trainer").Trainer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
