"""A model's parameters in a file: `nd.save` and `nd.load`, but lazy giants cost their changed rows.

docs/params-format.md gives the format.
"""

from collections.abc import Mapping
from typing import Any

from widend import _arguments, _deferred, nd
from widend._arguments import Path
from widend._errors import MXValueError
from widend.nd import NDArray


def save(path: Path, arrays: Mapping[str, NDArray]) -> None:
    from widend import _formats
    from widend._formats import lazy_tables

    is_valid = all(isinstance(k, str) and isinstance(x, NDArray) for k, x in arrays.items())
    if not (is_valid and any(map(_deferred.is_giant, arrays.values()))):
        return nd.save(path, arrays)
    target = _arguments.checked_path(path, "save: `fname`:")
    entries: dict[str, _formats.Entry] = {}
    for name, array in arrays.items():
        if lazy_tables.table_name(name) in arrays:
            raise MXValueError(f"save: the name {name!r} is kept for a part of a giant table")
        table = lazy_tables.split(array) if _deferred.is_giant(array) else None
        entries |= table.entries(name) if table else {name: _formats.Entry.of(array)}
    return _formats.write("save", target, _formats.Catalog([*entries.values()], [*entries]))


def load(path: Path) -> Any:
    """A dict if the arrays have names, and else a list."""
    from widend._formats import lazy_tables

    saved = nd.load(path)
    if not isinstance(saved, dict):
        return saved
    arrays = {}
    for key, array in saved.items():
        if (name := lazy_tables.table_name(key)) is None:
            arrays[key] = array
        elif name in saved:
            raise MXValueError(f"load: {str(path)!r} is damaged: it has {name!r} twice")
        elif name not in arrays:
            kinds = lazy_tables.FILL, lazy_tables.ROWS, lazy_tables.VALUES
            parts: Any = (saved.get(kind + name) for kind in kinds)
            arrays[name] = lazy_tables.join_saved(f"load: {str(path)!r}: table {name!r}", *parts)
    return arrays
