"""Symbols: graphs of the operators of `mx.nd`, which are described first and run later."""

import sys as _sys
from typing import TYPE_CHECKING, Any

from widend.symbol import _internal as _internal
from widend.symbol import _operators, contrib, image, linalg, random, sparse
from widend.symbol._functions import (
    Custom,
    Group,
    arange,
    eye,
    full,
    histogram,
    hypot,
    linspace,
    load,
    load_json,
    maximum,
    minimum,
    ones,
    power,
    split_v2,
    var,
    zeros,
)
from widend.symbol._symbol import Symbol

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


Variable, pow = var, power

__all__ = [
    "Custom",
    "Group",
    "Symbol",
    "Variable",
    "arange",
    "contrib",
    "eye",
    "full",
    "histogram",
    "hypot",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_json",
    "maximum",
    "minimum",
    "ones",
    "pow",
    "power",
    "random",
    "sparse",
    "split_v2",
    "var",
    "zeros",
]

_operators.export_operators(globals())

# MXNet spreads these names over two further modules, which programs sometimes name.
symbol = op = _sys.modules[__name__]
