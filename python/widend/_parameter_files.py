"""A model's parameters in a file: `nd.save` and `nd.load`, but lazy giants cost their changed rows.

docs/params-format.md gives the format.
"""

from collections.abc import Mapping
from typing import Any

from widend import _arguments, _deferred, nd
from widend._arguments import Path
from widend._errors import MXValueError
from widend.nd import NDArray

_NESTED = "widend.file:"


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    """A value may also be a `Part` with the bytes of another file, which `load` maps as uint8."""
    from widend import _formats
    from widend._formats import lazy_tables

    kinds = NDArray, _formats.Part
    is_valid = all(isinstance(k, str) and isinstance(x, kinds) for k, x in arrays.items())
    is_plain = (isinstance(x, NDArray) and not _deferred.is_giant(x) for x in arrays.values())
    if not is_valid or all(is_plain):
        return nd.save(path, arrays)
    target = _arguments.checked_path(path, "save: `fname`:")
    entries: dict[str, _formats.Entry] = {}
    for name, array in arrays.items():
        if lazy_tables.table_name(name) in arrays:
            raise MXValueError(f"save: the name {name!r} is kept for a part of a giant table")
        if not isinstance(array, NDArray):
            entries[_NESTED + name] = _formats.Entry.dense(array)
        elif table := _deferred.is_giant(array) and lazy_tables.split(array):
            entries |= table.entries(name)
        else:
            entries[name] = _formats.Entry.of(array)
    return _formats.write("save", target, _formats.Catalog([*entries.values()], [*entries]))


def load(path: Path) -> Any:
    """A dict if the arrays have names, and else a list."""
    from widend._formats import lazy_tables, loading, opened

    with opened("load", _arguments.checked_path(path, "load: `fname`:")) as source:
        saved = loading.arrays_of(source, "r", only=_NESTED)
    if not isinstance(saved, dict):
        return saved
    arrays = {}
    for key, array in saved.items():
        if (name := lazy_tables.table_name(key)) is None:
            arrays[key.removeprefix(_NESTED)] = array
        elif name in saved:
            raise MXValueError(f"{source.label} is damaged: it has {name!r} twice")
        elif name not in arrays:
            kinds = lazy_tables.FILL, lazy_tables.ROWS, lazy_tables.VALUES
            parts: Any = (saved.get(kind + name) for kind in kinds)
            arrays[name] = lazy_tables.join_saved(f"{source.label}: table {name!r}", *parts)
    return arrays
