"""The C++ library's operators by name, and exporting them from the modules of `mx.nd`."""

from typing import Any

from widend import _describe
from widend._native import _operator
from widend._native._operator import Operator

OPS: dict[str, Operator] = {}

for _op in _operator.all_operators():
    _names = _op._declaration()[0]
    _module, _, _op.__name__ = f"widend.nd.{_names[0]}".rpartition(".")
    _op.__module__, _op.__qualname__ = _module, _op.__name__
    _op.__doc__ = _describe.docstring(_op)
    OPS.update(dict.fromkeys(_names, _op))


def export_operators(namespace: dict[str, Any], submodule: str = "") -> None:
    """Puts the public operators of one of `mx.nd`'s modules into its globals and `__all__`."""
    for path, op in OPS.items():
        prefix, _, name = path.rpartition(".")
        if prefix == submodule and not name.startswith("_"):
            namespace[name] = op
            namespace["__all__"].append(name)
