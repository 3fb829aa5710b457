"""The functions of `mx.sym`, which are made from the operators' declarations."""

import inspect
from types import MethodType
from typing import Any

from widend._graph import catalog
from widend._graph.definition import Definition
from widend._mxnet_names import ALIASES, file_name
from widend._registry import OPS
from widend.symbol._composing import compose
from widend.symbol._symbol import Symbol, symbol_of

_COMMON = """name
    The node's name. By default it is numbered.
attr
    Attributes for the node, as a dict of strings."""


class SymbolFunction:
    def __init__(self, name: str, definition: Definition, module: str) -> None:
        self._definition, self._hint = definition, name.lower()
        self.__name__ = self.__qualname__ = name
        self.__module__ = module
        if op := definition.op:
            self.__doc__ = (op.__doc__ or "").rpartition("\nout\n")[0] + "\n" + _COMMON

    def __call__(self, *args: Any, **kwargs: Any) -> Symbol:
        return symbol_of(compose(self._definition, self._hint, args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<operator {self.__name__} of symbols>"

    def __reduce__(self) -> str:
        return self.__name__

    @property
    def __signature__(self) -> inspect.Signature:
        """An input that is left out becomes a variable."""
        definition, Parameter = self._definition, inspect.Parameter
        known = inspect.signature(definition.op).parameters if definition.op else {}
        is_variadic = definition.inputs is None
        kind = Parameter.KEYWORD_ONLY if is_variadic else Parameter.POSITIONAL_OR_KEYWORD
        parameters = [Parameter("data", Parameter.VAR_POSITIONAL)] * is_variadic
        for name in (*(definition.inputs or ()), *(definition.params or ()), "name", "attr"):
            default = known[name].default if name in known else None
            parameters.append(
                Parameter(name, kind, default=None if default is Parameter.empty else default)
            )
        return inspect.Signature(parameters)


def export_operators(namespace: dict[str, Any], submodule: str = "") -> None:
    """Puts the operators of one of `mx.nd`'s modules into one of `mx.sym`, unless it has them."""
    for path, op in OPS.items():
        prefix, _, name = path.rpartition(".")
        if prefix == submodule and not name.startswith("_") and name not in namespace["__all__"]:
            definition = catalog.DEFINITIONS[file_name(op)]
            namespace[name] = SymbolFunction(name, definition, namespace["__name__"])
            namespace["__all__"].append(name)


def export_private_operators(namespace: dict[str, Any]) -> None:
    for name in (*catalog.DEFINITIONS, *ALIASES):
        if name.startswith("_") and (definition := catalog.find(name)):
            namespace[name] = SymbolFunction(name, definition, namespace["__name__"])


for _op in OPS.values():
    if _op._is_method():
        for _name in _op._declaration()[0]:
            if _name not in vars(Symbol) and (_name == _op.__name__ or _name == "broadcast_axes"):
                _definition = catalog.DEFINITIONS[file_name(_op)]
                setattr(Symbol, _name, SymbolFunction(_name, _definition, "widend.symbol"))
