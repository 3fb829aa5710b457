"""Python imports this as it starts. It gives NumPy, once imported, the names that it removed."""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

_BUILT_IN: dict[str, Any] = {
    "bool": bool,
    "complex": complex,
    "float": float,
    "int": int,
    "long": int,
    "object": object,
    "str": str,
    "unicode": str,
    "alen": len,
    "asscalar": lambda array: array.item(),
    "NINF": -float("inf"),
    "NZERO": -0.0,
    "PZERO": 0.0,
}
_RENAMED = {
    "Inf": "inf",
    "Infinity": "inf",
    "PINF": "inf",
    "infty": "inf",
    "NAN": "nan",
    "NaN": "nan",
    "alltrue": "all",
    "sometrue": "any",
    "product": "prod",
    "cumproduct": "cumprod",
    "round_": "round",
    "row_stack": "vstack",
    "trapz": "trapezoid",
    "mat": "asmatrix",
    "bool8": "bool_",
    "float_": "float64",
    "complex_": "complex128",
    "cfloat": "complex128",
    "longfloat": "longdouble",
    "int0": "intp",
    "uint0": "uintp",
    "string_": "bytes_",
    "unicode_": "str_",
    "typeDict": "sctypeDict",
}


def restore_aliases(numpy: ModuleType) -> None:
    names = vars(numpy)
    added: dict[str, Any] = {
        "in1d": lambda first, *rest, **options: numpy.isin(first, *rest, **options).ravel(),
        "asfarray": lambda a, dtype=float: numpy.asarray(
            a, dtype if numpy.issubdtype(dtype, numpy.inexact) else float
        ),
    }
    renamed = {old: names[new] for old, new in _RENAMED.items() if new in names}
    for name, value in (_BUILT_IN | renamed | added).items():
        names.setdefault(name, value)


class _AfterNumpy:
    """A finder that leaves NumPy's import to the script, which may first set its thread count."""

    is_searching = False

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "numpy" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_restore(module: ModuleType) -> None:
            execute(module)
            restore_aliases(module)

        spec.loader.exec_module = execute_and_restore
        return spec  # type: ignore[no-any-return]


def _run_hidden_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "numpy" in sys.modules:
        restore_aliases(sys.modules["numpy"])
    sys.meta_path.insert(0, _AfterNumpy())
    _run_hidden_sitecustomize()
