"""Reading a pickle of optimizer states, MXNet's or ours, without running any code that it names.

It never imports a module, and never hands the pickle a class or function whose attributes the
pickle could set. Such names are answered by stand-ins.
"""

import collections
import io
import pickle
import pickletools
import struct
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from widend import lr_scheduler
from widend.nd import NDArray, _pickling, load_frombuffer
from widend.optimizer._base import Optimizer

_DEEPEST = 32  # Levels of containers.


class _Deferred:
    """An object whose contents follow it in the pickle."""

    state: Any = None

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self.make, self.arguments = make, arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def finish(self) -> Any:
        return self.make(self.state, *self.arguments)


def _mxnet_array(state: Any, *_: Any) -> NDArray:
    """Its bytes are one record of a .params file."""
    file = b"".join([struct.pack("<QQQ", 0x112, 0, 1), state["handle"], bytes(8)])
    array: NDArray = load_frombuffer(file)[0]
    return array


def _dtype(state: Any, name: str, *_: Any) -> Any:
    if (dtype := np.dtype(name)).kind not in "biufc":
        raise pickle.UnpicklingError(f"it has NumPy values of {dtype}")
    return dtype.newbyteorder(state[1])


def _numpy_array(state: Any, *_: Any) -> Any:
    _, shape, dtype, is_fortran, data = state
    return (
        np.frombuffer(data, dtype.finish()).reshape(shape, order="F" if is_fortran else "C").copy()
    )


_MXNET_ARRAYS = ("NDArray", "RowSparseNDArray", "CSRNDArray")
_TYPES = {f"builtins.{kind.__name__}": kind for kind in (complex, dict, float, int, list, set)}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "builtins.bytearray": lambda data=b"": b"" + data,
    "collections.Counter": collections.Counter,
    "collections.defaultdict": collections.defaultdict,
    "collections.OrderedDict": collections.OrderedDict,
    "collections.deque": collections.deque,
    "numpy.dtype": lambda *own: _Deferred(_dtype, *own),
    "numpy.ndarray": lambda: None,
    "widend.nd._pickling.restore": _pickling.restore,
}
for _module in ("numpy.core.multiarray", "numpy._core.multiarray"):
    _FUNCTIONS[f"{_module}.scalar"] = lambda dtype, data: np.frombuffer(data, dtype.finish())[0]
    _FUNCTIONS[f"{_module}._reconstruct"] = lambda *_: _Deferred(_numpy_array)


def _find(module: str, name: str) -> Any:
    """What is loaded under that name, or has taken the place of MXNet's."""
    package, _, rest = module.partition(".")
    if package == "mxnet" and rest == "lr_scheduler":
        return vars(lr_scheduler).get(name)
    if package == "mxnet":
        is_optimizer = rest.partition(".")[0] == "optimizer"
        public = ("widend.optimizer", "widend.optimizer.contrib") if is_optimizer else ()
        return next(filter(None, (_find(own, name) for own in public)), None)
    found = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found


class _Unpickler(pickle.Unpickler):
    def __init__(self, contents: bytes, modules: Collection[str]) -> None:
        super().__init__(io.BytesIO(contents))
        self.modules = modules
        self.instances: set[int] = set()

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("mxnet.ndarray") and name in _MXNET_ARRAYS:
            return lambda *_: _Deferred(_mxnet_array)
        if f"{module}.{name}" in _TYPES:
            return _TYPES[f"{module}.{name}"]
        if function := _FUNCTIONS.get(f"{module}.{name}"):
            return lambda *arguments: function(*arguments)
        kind: Any = _find(module, name)
        if not isinstance(kind, type) or not (
            issubclass(kind, (Optimizer, lr_scheduler.LRScheduler))
            or kind.__module__ in self.modules
        ):
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, which is no array, and no optimizer or scheduler that "
                "has been imported"
            )

        def bare(_: type, *items: Any) -> Any:
            made = tuple.__new__(kind, items) if issubclass(kind, tuple) else object.__new__(kind)
            self.instances.add(id(made))
            return made

        return type(name, (), {"__new__": bare})

    def finished(self, value: Any, done: dict[int, Any], depth: int = 0) -> Any:
        """`value`, with the real object in the place of each deferred one."""
        if id(value) in done:
            return done[id(value)][1]
        if depth > _DEEPEST:
            raise pickle.UnpicklingError(f"it is nested over {_DEEPEST} levels deep")
        done[id(value)] = value, value  # Holding it keeps its id from being used again.

        def inner(item: Any) -> Any:
            return self.finished(item, done, depth + 1)

        if isinstance(value, _Deferred):
            done[id(value)] = value, value.finish()
        elif isinstance(value, tuple):
            done[id(value)] = value, tuple.__new__(type(value), map(inner, value))
        elif isinstance(value, dict):
            value.update({key: inner(item) for key, item in value.items()})
        elif isinstance(value, (list, collections.deque)):
            items = [*map(inner, value)]
            value.clear()
            value.extend(items)
        elif id(value) in self.instances:
            inner(getattr(value, "__dict__", None))
        return done[id(value)][1]


def unpickle(contents: bytes, modules: Collection[str]) -> Any:
    """Beside optimizers and schedulers, it may hold instances of the classes of `modules`."""
    # `pickle` allocates whatever a length or a memo index asks for. This walk checks both first.
    for opcode, argument, _ in pickletools.genops(contents):
        if opcode.name.endswith("PUT") and (argument or 0) > len(contents):
            raise pickle.UnpicklingError(f"it claims to hold {argument} objects")
    unpickler = _Unpickler(contents, modules)
    return unpickler.finished(unpickler.load(), {})
