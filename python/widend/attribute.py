"""Attributes for all the symbols that are made in a scope."""

from collections.abc import Mapping

from widend import _errors, _scopes

__all__ = ["AttrScope"]


class AttrScope(_scopes.Scope):
    """Inside `with`, this thread's new symbols get the keywords as attributes. Scopes nest."""

    def __init__(self, **kwargs: str) -> None:
        for key, value in kwargs.items():
            if not isinstance(value, str):
                raise _errors.MXValueError(f"AttrScope: `{key}` must be a string, not {value!r}")
        self._attr = kwargs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        """Returns the attributes of this scope and of those around it, and then `attr`."""
        own = self._current
        around = own.outer if own.value is self else []
        return {k: v for scope in (*around, self) for k, v in scope._attr.items()} | {
            **(attr or {})
        }


AttrScope._current = _scopes.Current(AttrScope)
