"""The error that widend raises, and the small definitions that scripts take from `mx.base`."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

__all__ = [
    "MXNetError",
    "NotImplementedForSymbol",
    "NotSupportedForSparseNDArray",
    "classproperty",
    "data_dir",
    "data_dir_default",
    "integer_types",
    "numeric_types",
    "py_str",
    "string_types",
    "with_metaclass",
]

string_types = (str,)
integer_types = (int, np.int32, np.int64)
numeric_types = (float, int, np.generic)
mx_real_t = np.float32


class MXNetError(RuntimeError):
    """The base class of every error that widend raises.

    Where one would expect a ValueError, TypeError, IndexError, MemoryError or OSError, the error is
    that as well.
    """


class _MissingMethodError(MXNetError):
    _owner = ""

    def __init__(self, function: Any, alias: str | None, *args: Any) -> None:
        super().__init__(function, alias, *args)
        self.function, self.alias = getattr(function, "__name__", str(function)), alias

    def __reduce__(self) -> Any:
        return type(self), (self.function, *self.args[1:])

    def __str__(self) -> str:
        return f"{self.function}{f' ({self.alias})' if self.alias else ''}: {self._owner} lacks it"


class NotImplementedForSymbol(_MissingMethodError):
    """The method `function`, also written `alias`, needs values, which a Symbol does not have."""

    _owner = "a Symbol"


class NotSupportedForSparseNDArray(_MissingMethodError):
    """The method `function`, also written `alias`, needs a dense array."""

    _owner = "a sparse array"


class classproperty:
    """A decorator that makes `fget` a property which is read from the class too."""

    def __init__(self, fget: Callable[[Any], Any]) -> None:
        self._fget = getattr(fget, "__func__", fget)

    def __get__(self, instance: object, owner: type) -> Any:
        return self._fget(owner)


def with_metaclass(meta: Any, *bases: type) -> Any:
    """Returns a base class that gives its subclasses the metaclass `meta` and the other bases."""

    class Replaced(type):
        def __new__(cls, name: str, _: Any, members: dict[str, Any]) -> Any:
            return meta(name, bases, members)

    return type.__new__(Replaced, "Base", (), {})


def py_str(x: bytes) -> str:
    """Returns the text of the UTF-8 bytes `x`."""
    return x.decode()


def data_dir_default() -> str:
    """Returns the folder `.mxnet` in the user's home."""
    return os.path.expanduser(os.path.join("~", ".mxnet"))


def data_dir() -> str:
    """Returns the folder of downloaded models and data: MXNET_HOME, or `data_dir_default`."""
    return os.environ.get("MXNET_HOME", data_dir_default())
