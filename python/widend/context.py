"""Devices: the CPU or the GPU that holds an array."""

import threading
from typing import Any, ClassVar

from widend import _arguments, _errors
from widend._native import _runtime

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]

_TYPE_NAMES = {code: name for name, code in _arguments.DEVICE_TYPES.items()}
_entered = threading.local()


class _HasDefault(type):
    @property
    def default_ctx(cls) -> "Context":
        """This thread's current context, which may be assigned."""
        return current_context()

    @default_ctx.setter
    def default_ctx(cls, context: "Context") -> None:
        _runtime.set_current_context(Context(context)._key)


class Context(metaclass=_HasDefault):
    """A device. Inside `with context:`, this thread creates its arrays there.

    Parameters
    ----------
    device_type
        'cpu' or 'gpu', or another Context to copy. 'cpu_pinned' and 'cpu_shared' equal 'cpu'.
    device_id
        The device's number.
    """

    devtype2str: ClassVar[dict[int, str]] = dict(_TYPE_NAMES)
    devstr2type: ClassVar[dict[str, int]] = dict(_arguments.DEVICE_TYPES)
    _typeid = 0  # 0 stands for the key's.

    def __init__(self, device_type: "str | Context", device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        with _errors.error_prefix("Context: `device_type`"):
            _arguments.choice(device_type, list(_arguments.DEVICE_TYPES))
        with _errors.error_prefix("Context: `device_id`"):
            device_id = _arguments.integer(device_id)
        if device_id < 0:
            raise _errors.MXValueError(f"Context: `device_id` must be at least 0, not {device_id}")
        self._typeid = _arguments.DEVICE_TYPES[device_type]
        self._key: tuple[int, int] = (_arguments.memory_type(self._typeid), device_id)

    @classmethod
    def _of(cls, key: tuple[int, int]) -> "Context":
        context = cls.__new__(cls)
        context._key = key
        return context

    @property
    def device_type(self) -> str:
        """The kind of device: 'cpu' or 'gpu'."""
        return _TYPE_NAMES[self.device_typeid]

    @property
    def device_typeid(self) -> int:
        """The kind of device as a number: 1 for a CPU and 2 for a GPU."""
        return self._typeid or self._key[0]

    @property
    def device_id(self) -> int:
        """The device's number. Every CPU context names the same memory."""
        return self._key[1]

    def empty_cache(self) -> None:
        """Gives the freed memory that is kept for reuse back to the system."""
        _runtime.empty_cache(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> "Context":
        vars(_entered).setdefault("outer", []).append(_runtime.current_context())
        _runtime.set_current_context(self._key)
        return self

    def __exit__(self, *exception: Any) -> None:
        _runtime.set_current_context(_entered.outer.pop())


def cpu(device_id: int = 0) -> Context:
    """Returns the CPU's context. Every `device_id` names the same memory."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """Returns MXNet's context of page-locked memory, which here equals `cpu` of `device_id`."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """Returns the context of the GPU with number `device_id`."""
    return Context("gpu", device_id)


def current_context() -> Context:
    """Returns the device on which this thread creates arrays unless a call names another."""
    return Context._of(_runtime.current_context())


def num_gpus() -> int:
    """How many GPUs can be used: 0 if the build, the driver or a device is missing."""
    return _runtime.gpu_count()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """Returns the free and the total bytes of the GPU with number `device_id`.

    Freed arrays count as free after `Context.empty_cache`.
    """
    return _runtime.memory_info(gpu(device_id)._key)
