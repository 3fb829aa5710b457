"""Lists of lists of arrays or symbols, as loops and branches take and give them."""

from collections.abc import Iterable
from typing import Any

from widend._errors import MXTypeError

MOST_DEPTH = 32


def flatten(nested: Any, kind: type, what: str, depth: int = 0) -> list[Any]:
    if isinstance(nested, kind):
        return [nested]
    if not isinstance(nested, (list, tuple)) or depth == MOST_DEPTH:
        raise MXTypeError(
            f"{what} must be of type {kind.__name__}, or lists of those at most {MOST_DEPTH} deep, "
            f"not {type(nested).__name__}"
        )
    return [leaf for part in nested for leaf in flatten(part, kind, what, depth + 1)]


def regroup(leaves: Iterable[Any], like: Any) -> Any:
    """The inverse of `flatten`, with lists in place of tuples."""
    rest = iter(leaves)
    return [regroup(rest, part) for part in like] if isinstance(like, (list, tuple)) else next(rest)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]
