"""Objects of which each thread has a current one, chosen by `with`."""

import threading
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self


class Current(threading.local):
    """Packages read and set `value`, as they do with MXNet's."""

    value: Any

    def __init__(self, make_default: Any) -> None:
        self.value, self.outer = make_default(), list[Any]()


class _HasCurrent(type):
    _current: Current

    @property
    def current(cls) -> Any:
        return cls._current.value

    @current.setter
    def current(cls, scope: Any) -> None:
        cls._current.value = scope


class Scope(metaclass=_HasCurrent):
    _current: Current

    def __enter__(self) -> "Self":
        self._current.outer.append(self._current.value)
        self._current.value = self
        return self

    def __exit__(self, *exception: object) -> None:
        self._current.value = self._current.outer.pop()
