"""Automatic names for symbols."""

from widend import _scopes

__all__ = ["NameManager", "Prefix"]


class NameManager(_scopes.Scope):
    """Names the symbols that are made without a name. Inside `with`, this thread uses it."""

    def __init__(self) -> None:
        self._counter: dict[str, int] = {}

    def get(self, name: str | None, hint: str) -> str:
        """Returns `name`, or without one `hint` and the next number for that hint."""
        if name:
            return name
        number = self._counter.get(hint, 0)
        self._counter[hint] = number + 1
        return f"{hint}{number}"


class Prefix(NameManager):
    """A `NameManager` that puts `prefix` before every name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        """Returns the prefix and `name`, or without one the prefix, `hint` and a number."""
        return self._prefix + super().get(name, hint)


NameManager._current = _scopes.Current(NameManager)
