"""MXNet, 64-bit everywhere: `import widend as mx`."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from widend import _launcher, _threadpool, autograd, base, context, nd, random, storage
from widend import _scipy as _scipy  # Importing it registers its hooks with the library.
from widend._errors import UnsupportedError as _UnsupportedError
from widend._native import _runtime
from widend._np_shape import is_np_shape, np_shape
from widend.base import MXNetError
from widend.context import Context, cpu, cpu_pinned, current_context, gpu

if _typing.TYPE_CHECKING:
    from widend import (
        attribute,
        callback,
        contrib,
        dist,
        embedding,
        engine,
        error,
        executor,
        executor_manager,
        gluon,
        image,
        initializer,
        io,
        kvstore,
        libinfo,
        log,
        lr_scheduler,
        metric,
        misc,
        model,
        module,
        monitor,
        name,
        operator,
        opperf,
        optimizer,
        profiler,
        recordio,
        registry,
        rnn,
        runtime,
        symbol,
        test_utils,
        util,
        visualization,
    )
    from widend import image as img
    from widend import initializer as init
    from widend import kvstore as kv
    from widend import module as mod
    from widend import monitor as mon
    from widend import symbol as sym
    from widend import visualization as viz
    from widend.attribute import AttrScope

__version__ = "0.2.0"

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "attribute",
    "autograd",
    "base",
    "callback",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "dist",
    "embedding",
    "engine",
    "error",
    "executor",
    "executor_manager",
    "gluon",
    "gpu",
    "image",
    "img",
    "init",
    "initializer",
    "io",
    "is_np_shape",
    "kv",
    "kvstore",
    "libinfo",
    "log",
    "lr_scheduler",
    "metric",
    "misc",
    "mod",
    "model",
    "module",
    "mon",
    "monitor",
    "name",
    "nd",
    "ndarray",
    "np_shape",
    "operator",
    "opperf",
    "optimizer",
    "profiler",
    "random",
    "recordio",
    "registry",
    "rnn",
    "runtime",
    "storage",
    "sym",
    "symbol",
    "test_utils",
    "util",
    "visualization",
    "viz",
]

ndarray = nd
_sys.modules["widend.ndarray"] = nd
for _part in ("contrib", "image", "linalg", "ndarray", "op", "random", "sparse"):
    _sys.modules[f"widend.ndarray.{_part}"] = getattr(nd, _part)

_launcher.install_abort_hooks_if_rank()

_runtime.current_isa()  # A wrong WIDEND_ISA is reported here, and not by some later operator.

storage.configure()
_threadpool.register()

# These would slow every import.
_ON_FIRST_USE = (
    "attribute",
    "callback",
    "contrib",
    "dist",
    "embedding",
    "engine",
    "error",
    "executor",
    "executor_manager",
    "gluon",
    "image",
    "initializer",
    "io",
    "kvstore",
    "libinfo",
    "log",
    "lr_scheduler",
    "metric",
    "misc",
    "model",
    "module",
    "monitor",
    "name",
    "operator",
    "opperf",
    "optimizer",
    "profiler",
    "recordio",
    "registry",
    "rnn",
    "runtime",
    "symbol",
    "test_utils",
    "util",
    "visualization",
)
_SHORT_NAMES = {
    "img": "image",
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "mon": "monitor",
    "rnd": "random",
    "sym": "symbol",
    "viz": "visualization",
}
_FROM_UTIL = ("is_np_array", "np_array", "set_np_shape", "use_np", "use_np_array", "use_np_shape")
_NOT_OFFERED = ("np", "numpy", "npx", "numpy_extension")


def _why_not_offered(name: str) -> str:
    return f"mx.{name} is not offered: widend has mx.nd, mx.autograd, Gluon, Symbol and Module"


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE, *_SHORT_NAMES, *_FROM_UTIL})


def __getattr__(name: str) -> object:
    if name in _ON_FIRST_USE or name in _SHORT_NAMES:
        globals()[name] = _importlib.import_module(f"widend.{_SHORT_NAMES.get(name, name)}")
        return globals()[name]
    if name == "AttrScope":
        return _importlib.import_module("widend.attribute").AttrScope
    if name in _FROM_UTIL:
        return getattr(_importlib.import_module("widend.util"), name)
    if name in _NOT_OFFERED:
        raise _UnsupportedError(_why_not_offered(name))
    raise AttributeError(f"module 'widend' has no attribute {name!r}")
