"""A call's arguments and results: arrays in nested lists, among constants."""

from collections.abc import Hashable, Iterator
from typing import Any

from widend._errors import MXTypeError
from widend._nesting import MOST_DEPTH
from widend.nd import NDArray
from widend.symbol import Symbol

_CONSTANTS = (type(None), bool, int, str)
# NDArray for a leaf, (list or tuple, its parts), or (a constant's type, the constant).
Structure = Hashable


def flatten(value: Any, leaves: list[Any], depth: int = 0) -> Structure:
    """Adds the arrays or symbols to `leaves`. A symbol of several outputs is a list."""
    kind: Any = type(value)
    if isinstance(value, Symbol) and len(value._heads) > 1:
        return flatten(list(value), leaves, depth)
    if isinstance(value, Symbol) or (isinstance(value, NDArray) and not value._is_sharded):
        leaves.append(value)
        return NDArray
    if kind in (list, tuple) and depth < MOST_DEPTH:
        return kind, tuple([flatten(part, leaves, depth + 1) for part in value])
    if kind in _CONSTANTS:
        return kind, value
    if kind is float:
        return kind, value.hex()  # Which tells -0.0 from 0.0, and equals itself for NaN.
    raise MXTypeError(
        f"a graph takes and gives arrays, numbers, strings, None and lists of those, not "
        f"{kind.__name__}"
    )


def regroup(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is NDArray:
        return next(leaves)
    kind, content = structure
    if kind in (list, tuple):
        return kind([regroup(part, leaves) for part in content])
    return float.fromhex(content) if kind is float else content


def first_tensor(values: Any, depth: int = 0) -> Any:
    for value in values:
        if isinstance(value, (NDArray, Symbol)):
            return value
        if isinstance(value, (list, tuple)) and depth < MOST_DEPTH:
            found = first_tensor(value, depth + 1)
            if found is not None:
                return found
    return None
