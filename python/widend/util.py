"""Switches and small tools that old scripts call."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from widend import _errors, _np_shape, context
from widend._np_shape import is_np_shape, np_shape

__all__ = [
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "np_array",
    "np_shape",
    "reset_np",
    "set_module",
    "set_np",
    "set_np_shape",
    "setenv",
    "use_np",
    "use_np_array",
    "use_np_shape",
]


def makedirs(d: str) -> None:
    """Makes the folder `d` and those above it, unless they exist."""
    with _errors.file_errors("makedirs", d):
        os.makedirs(os.path.expanduser(d), exist_ok=True)


def get_gpu_count() -> int:
    """Returns how many GPUs can be used."""
    return context.num_gpus()


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    """Returns the free and the total bytes of the GPU with number `gpu_dev_id`."""
    return context.gpu_memory_info(gpu_dev_id)


def getenv(name: str) -> str | None:
    """Returns the environment variable `name`, or None."""
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """Sets the environment variable `name` to `value`, or with None removes it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def set_module(module: str | None) -> Callable[[Any], Any]:
    """Returns a decorator that makes a function or a class report `module` as its home."""

    def decorate(target: Any) -> Any:
        if module is not None:
            target.__module__ = module
        return target

    return decorate


def set_np_shape(active: bool) -> bool:
    """Sets this thread's `np_shape` to `active`, and returns what it was."""
    before, _np_shape._state.active = is_np_shape(), bool(active)
    return before


def use_np_shape(func: Any) -> Any:
    """Makes the function `func`, or each method of that class, run inside `np_shape`."""
    if inspect.isclass(func):
        for name, member in list(vars(func).items()):
            if isinstance(member, property) and member.fget:
                setattr(func, name, member.getter(use_np_shape(member.fget)))
            elif isinstance(member, (staticmethod, classmethod)):
                setattr(func, name, type(member)(use_np_shape(member.__func__)))
            elif inspect.isfunction(member):
                setattr(func, name, use_np_shape(member))
        return func
    if not callable(func):
        raise _errors.MXTypeError(f"use_np_shape: `func` must be a function or a class: {func!r}")

    @functools.wraps(func)
    def within_np_shape(*args: Any, **kwargs: Any) -> Any:
        with np_shape(True):
            return func(*args, **kwargs)

    return within_np_shape


def _no_np(op: str) -> Exception:
    return _errors.UnsupportedError(f"{op}: it switches to mx.np's arrays, which are not offered")


def is_np_array() -> bool:
    """Whether arrays are those of `mx.np`, which they never are."""
    return False


def np_array(active: bool = True) -> contextlib.AbstractContextManager[None]:
    """Returns a scope without `mx.np`'s arrays. It raises if they are to be `active`."""
    if active:
        raise _no_np("np_array")
    return contextlib.nullcontext()


def use_np_array(func: Any) -> Any:
    """Raises, since `func` would need `mx.np`."""
    raise _no_np("use_np_array")


def use_np(func: Any) -> Any:
    """Raises, since `func` would need `mx.np`."""
    raise _no_np("use_np")


def set_np(shape: bool = True, array: bool = True) -> None:
    """Calls `set_np_shape` with `shape`. It raises with `array`, which asks for `mx.np`."""
    if array:
        raise _no_np("set_np")
    set_np_shape(shape)


def reset_np() -> None:
    """Switches NumPy's shape rules off."""
    set_np_shape(False)
