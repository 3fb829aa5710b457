"""Arrays and their operators. Most functions here come from the C++ registry."""

from typing import TYPE_CHECKING

from widend import _registry
from widend.nd import contrib, random, sparse
from widend.nd._arithmetic import (
    add,
    divide,
    equal,
    greater,
    greater_equal,
    lesser,
    lesser_equal,
    logical_and,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    modulo,
    multiply,
    not_equal,
    power,
    subtract,
    true_divide,
)
from widend.nd._arranging import concatenate, moveaxis
from widend.nd._creation import arange, array, empty, full, ones, zeros
from widend.nd._files import load, load_frombuffer, save
from widend.nd._ndarray import NDArray, waitall

__all__ = [
    "NDArray",
    "add",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "divide",
    "empty",
    "equal",
    "full",
    "greater",
    "greater_equal",
    "lesser",
    "lesser_equal",
    "load",
    "load_frombuffer",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "ones",
    "power",
    "random",
    "save",
    "sparse",
    "subtract",
    "true_divide",
    "waitall",
    "zeros",
]

_registry.publish(globals())

if TYPE_CHECKING:
    from widend._operator import Operator

    def __getattr__(name: str) -> Operator: ...
