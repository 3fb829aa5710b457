"""Vocabularies and word vectors; and `mx.nd.contrib` and `mx.sym.contrib` under older names."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from widend.nd import contrib as nd
from widend.symbol import contrib as sym

if _typing.TYPE_CHECKING:
    from widend.contrib import amp, io, text

__all__ = ["amp", "io", "nd", "ndarray", "sym", "symbol", "text"]

ndarray, symbol = nd, sym
_sys.modules.update({f"{__name__}.ndarray": nd, f"{__name__}.symbol": sym})


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> _typing.Any:
    if name == "amp":
        return _importlib.import_module("widend.contrib.amp")
    if name == "io":
        return _importlib.import_module("widend.contrib.io")
    if name == "text":
        return _importlib.import_module("widend.contrib.text")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
