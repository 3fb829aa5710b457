"""The memory limit, and the folder for arrays that would pass it. See docs/large-tensors.md."""

import fractions as _fractions
import os as _os
import re as _re

from widend import _arguments
from widend._errors import error_prefix as _error_prefix
from widend._native import _runtime

__all__ = ["configure"]


def _bytes(size: int | float | str) -> int:
    if isinstance(size, str):
        match = _re.fullmatch(r"(\d+\.?\d*) *(?:([KMGT])(I?))?B?", size.strip().upper())
        if not match:
            raise ValueError(f"must be a number of bytes or a size such as '8GiB', not {size!r}")
        number, prefix, binary = match.groups()
        # As on command lines, "8G" is 8 GiB.
        base = 1000 if not binary and match[0].endswith("B") else 1024
        size = int(_fractions.Fraction(number) * base ** " KMGT".index(prefix or " "))
    if isinstance(size, bool):
        raise TypeError(f"must be a number of bytes, not {size}")
    count = _arguments.integer(int(size) if isinstance(size, float) and size % 1 == 0 else size)
    if count < 0:
        raise ValueError(f"cannot be negative, but is {count}")
    return count


def configure(
    memory_limit: int | float | str | None = None,
    spill_dir: "str | _os.PathLike[str] | None" = None,
) -> None:
    """Sets where new arrays on the CPU live. Each call sets both.

    Large arrays may take `memory_limit` together: bytes, or a size such as "8GiB". Those that
    would pass it go to unnamed files in the folder `spill_dir`, or without one are refused.

    None stands for WIDEND_MEMORY_LIMIT or WIDEND_SPILL_DIR, and if that is not set for 80% of the
    available memory or for no folder. spill_dir="" also means no folder.
    """
    source = "storage.configure: `memory_limit`"
    if memory_limit is None:
        source = "WIDEND_MEMORY_LIMIT"
        memory_limit = _os.environ.get(source) or None
    with _error_prefix(source):
        limit = -1 if memory_limit is None else _bytes(memory_limit)
    with _error_prefix("storage.configure: `spill_dir`:"):
        given = _os.environ.get("WIDEND_SPILL_DIR", "") if spill_dir is None else spill_dir
        folder = _arguments.path(given)
    _runtime.configure_storage(limit, folder and _os.path.abspath(folder))
