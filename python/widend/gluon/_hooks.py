"""Functions that run around a block's calls."""

from collections.abc import Callable
from typing import Any

Hooks = dict[object, Callable[..., Any]]


class HookHandle:
    """Removes a hook, with `detach` or at the end of a `with` block."""

    __module__ = "widend.gluon.utils"

    def __init__(self) -> None:
        self._hooks: Hooks = {}
        self._key = object()

    def attach(self, hooks_dict: Hooks, hook: Callable[..., Any]) -> None:
        """Adds `hook` to `hooks_dict`."""
        self.detach()
        self._hooks = hooks_dict
        hooks_dict[self._key] = hook

    def detach(self) -> None:
        """Removes the hook, if it is still there."""
        self._hooks.pop(self._key, None)

    def __enter__(self) -> "HookHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


def add(hooks: Hooks, hook: Callable[..., Any]) -> HookHandle:
    handle = HookHandle()
    handle.attach(hooks, hook)
    return handle
