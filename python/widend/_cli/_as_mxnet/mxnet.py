"""Importing this makes `mxnet` and its submodules other names for widend's own modules."""

import importlib
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

import widend

# The submodules of MXNet's packages whose names widend has in the package itself.
_MERGED = {
    "io": "io utils",
    "kvstore": "base kvstore",
    "module": "base_module bucketing_module executor_group module python_module sequential_module",
    "ndarray": "ndarray utils",
    "optimizer": "optimizer",
    "rnn": "io rnn rnn_cell",
    "symbol": "symbol",
}


class _Aliases:
    """A finder and loader, which replaces the empty module that Python made by widend's."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        # `from mxnet import np` asks for widend.np.
        if package in ("mxnet", "widend") and rest in widend._NOT_OFFERED:
            raise ImportError(widend._why_not_offered(rest), name=name)
        if package != "mxnet" or not rest:
            return None
        try:
            real = importlib.import_module(f"widend.{widend._SHORT_NAMES.get(rest, rest)}")
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("widend."):
                raise
            return None
        return importlib.machinery.ModuleSpec(name, self, loader_state=real)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        name = module.__name__
        sys.modules[name] = real = module.__spec__.loader_state
        rest = name.partition(".")[2]
        for part in _MERGED.get(widend._SHORT_NAMES.get(rest, rest), "").split():
            sys.modules[f"{name}.{part}"] = vars(real).setdefault(part, real)


if __name__ == "mxnet":
    sys.meta_path.insert(0, _Aliases())
    widend.__version__ = "1.9.1"  # Packages test it, to learn which names they may use.
    sys.modules["mxnet"] = widend
