"""The JSON of `Block.save`: a tree of blocks, with the key of each in its parent."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from widend._errors import MXValueError, file_errors
from widend._formats.atomic_files import atomic_write


def _entry(block: Any, numbers: Iterator[int]) -> dict[str, Any]:
    label = f"{type(block).__name__.lower()}{next(numbers)}"
    keys = {child.name: key for key, child in block._children.items()}
    own = {"orig_name": block.name, "hybridized": False, "children": keys}
    for child in block._children.values():
        own |= _entry(child, numbers)
    return {label: own}


def write(path: str, block: Any) -> None:
    data = json.dumps(_entry(block, itertools.count()), indent=1).encode()
    with file_errors("save", path), atomic_write(path, len(data)) as file:
        file.write(data)


def _paths(block: Any, entry: Any, saved: str, own: str) -> Iterator[tuple[str, str]]:
    yield saved, own
    entries = [x for key, x in entry.items() if isinstance(x, dict) and key != "children"]
    for (key, child), inner in zip(block._children.items(), entries, strict=True):
        keys = entry["children"]
        saved_key = key if len(keys) < len(entries) else keys[inner["orig_name"]]
        yield from _paths(child, inner, f"{saved}{saved_key}.", f"{own}{key}.")


def read_paths(path: str, block: Any) -> dict[str, str]:
    """The path in `block` of each saved block. Their keys may differ, but not their order."""
    with file_errors("load", path), open(path, "rb") as file:
        text = file.read()
    try:
        (entry,) = json.loads(text).values()
        return dict(_paths(block, entry, "", ""))
    except (ValueError, KeyError, AttributeError, TypeError, RecursionError):
        raise MXValueError(f"load: {path} does not describe blocks nested as these are") from None
