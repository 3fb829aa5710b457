"""Arrays and their operators. Most functions here come from the C++ registry."""

import sys as _sys
from typing import TYPE_CHECKING

from widend import _registry
from widend.nd import _internal as _internal
from widend.nd import contrib, image, linalg, random, sparse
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
from widend.nd._creation import arange, array, empty, full, ones, zeros
from widend.nd._custom import Custom
from widend.nd._interop import from_dlpack, from_numpy, to_dlpack_for_read, to_dlpack_for_write
from widend.nd._io import load, load_frombuffer, memmap, save
from widend.nd._manipulation import concatenate, moveaxis, split_v2
from widend.nd._ndarray import NDArray, waitall
from widend.nd._statistics import histogram, onehot_encode

if TYPE_CHECKING:
    from widend.nd._stubs.nd import *  # noqa: F403

__all__ = [
    "Custom",
    "NDArray",
    "add",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "divide",
    "empty",
    "equal",
    "from_dlpack",
    "from_numpy",
    "full",
    "greater",
    "greater_equal",
    "histogram",
    "image",
    "lesser",
    "lesser_equal",
    "linalg",
    "load",
    "load_frombuffer",
    "logical_and",
    "logical_or",
    "logical_xor",
    "maximum",
    "memmap",
    "minimum",
    "modulo",
    "moveaxis",
    "multiply",
    "not_equal",
    "onehot_encode",
    "ones",
    "power",
    "random",
    "save",
    "sparse",
    "split_v2",
    "subtract",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "true_divide",
    "waitall",
    "zeros",
]

_registry.export_operators(globals())

# MXNet spreads these names over two further modules, which programs sometimes name.
ndarray = op = _sys.modules[__name__]
