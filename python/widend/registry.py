"""Tables of classes by name, from which initializers and metrics are created."""

import json
from collections.abc import Callable
from typing import Any

from widend import _errors

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_TABLES: dict[type, dict[str, type]] = {}


def get_registry(base_class: type) -> dict[str, type]:
    """Returns a copy of the table of the registered subclasses of `base_class`."""
    return dict(_TABLES.get(base_class, {}))


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Returns a decorator that registers a subclass of `base_class`, a `nickname` in messages."""
    table = _TABLES.setdefault(base_class, {})

    def register(klass: type, name: str | None = None) -> type:
        """Registers the class `klass` under `name`, by default its own, and returns it."""
        if not (isinstance(klass, type) and issubclass(klass, base_class)):
            raise _errors.MXTypeError(
                f"register: {klass!r} is not a subclass of {base_class.__name__}"
            )
        key = (name or klass.__name__).lower()
        if table.get(key, klass) is not klass:
            _errors.warn(f"{klass.__name__} replaces the {nickname} called {key!r}", UserWarning)
        table[key] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Like `get_register_func` of `base_class` and `nickname`, for several names at once."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[type], type]:
        """Returns a decorator that registers a class under each of the given names."""

        def decorate(klass: type) -> type:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return alias


def _parse(text: str, nickname: str) -> tuple[Any, dict[str, Any]]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _errors.MXValueError(f"create: {text[:80]!r} is not JSON: {error}") from None
    match parsed:
        case [str(name), dict(keywords)]:
            return name, keywords
        case dict():
            return parsed.pop(nickname, None), parsed
    raise _errors.MXValueError(f'create: {text[:80]!r} is not of the form ["name", {{keywords}}]')


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """Returns a function that makes instances of the registered subclasses of `base_class`.

    `nickname` is the keyword, or the key of a dict, that holds the class's name.
    """
    table = _TABLES.setdefault(base_class, {})

    def create(*args: Any, **kwargs: Any) -> Any:
        """Makes an instance from a name and arguments, a dict, or JSON. An instance is returned."""
        name, args = (args[0], args[1:]) if args else (kwargs.pop(nickname, None), ())
        if isinstance(name, base_class):
            if args or kwargs:
                raise _errors.MXTypeError(f"create: an existing {nickname} takes no arguments")
            return name
        if isinstance(name, dict):
            kwargs = {**name, **kwargs}
            name = kwargs.pop(nickname, None)
        elif isinstance(name, str) and name.lstrip().startswith(("[", "{")):
            name, keywords = _parse(name, nickname)
            kwargs = {**keywords, **kwargs}
        if not isinstance(name, str) or name.lower() not in table:
            raise _errors.MXValueError(
                f"create: there is no {nickname} {name!r}, only {', '.join(sorted(table))}"
            )
        with _errors.error_prefix(f"create: {nickname} {name!r}:"):
            return table[name.lower()](*args, **kwargs)

    return create
