"""Finding a block's children, with those that it keeps in plain lists and dicts."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

_CONTAINERS = (list, tuple, dict, set, frozenset)


class _Path(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Any] = []
        self.registered: set[int] | None = None  # The ids of the first one's descendants.


_path = _Path()


def descendants(block: Any) -> dict[int, Any]:
    """The block and all that are registered under it, by id."""
    found, waiting = {}, [block]
    while waiting:
        if id(own := waiting.pop()) not in found:
            found[id(own)] = own
            waiting += own._children.values()
    return found


def _in_containers(block: Any, kind: type) -> Iterator[tuple[str, Any]]:
    waiting: list[tuple[str, Any]] = [
        (name, value)
        for name, value in vars(block).items()
        if isinstance(value, _CONTAINERS) and name != "_children"
    ]
    seen = set()
    for path, value in waiting:
        if isinstance(value, kind):
            yield path, value
        elif id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, (set, frozenset)):  # A set's order differs from run to run.
                value = sorted((x for x in value if isinstance(x, kind)), key=lambda x: x.name)
            pairs = value.items() if isinstance(value, dict) else enumerate(value)
            wanted = (kind, *_CONTAINERS)
            waiting += [(f"{path}.{key}", x) for key, x in pairs if isinstance(x, wanted)]


def _unregistered(block: Any, kind: type) -> Iterator[tuple[str, Any]]:
    """A list may also refer to blocks that are elsewhere in the network, or above it."""
    for name, child in _in_containers(block, kind):
        if _path.registered is None:
            _path.registered = set(descendants(_path.blocks[0]))
        if id(child) in _path.registered or id(child) in descendants(block):
            continue
        if descendants(child).keys().isdisjoint(map(id, _path.blocks)):
            yield name, child


def for_each(block: Any, kind: type, visit: Callable[[str, Any], object]) -> None:
    """`visit` may call this again, on the child."""
    _path.blocks.append(block)
    try:
        for name, child in [*block._children.items(), *_unregistered(block, kind)]:
            visit(name, child)
    finally:
        _path.blocks.pop()
        if not _path.blocks:
            _path.registered = None
