"""An operator's signature and docstring, made from its declaration."""

import ast
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import inspect

    from widend._native._operator import Operator

_COMMON = [
    ("out", "An array of the result's shape and dtype, to receive it."),
    ("name", "Has no effect."),
]


def docstring(op: "Operator") -> str:
    arguments = [*op._inputs(), *(param[:2] for param in op._params()), *_COMMON]
    lines = [f"{name}\n    {doc}" for name, doc in arguments]
    return "\n".join([op._declaration()[1], "", "Parameters", "----------", *lines])


def signature(op: "Operator") -> "inspect.Signature":
    from inspect import Parameter, Signature

    def parameter(name: str, default: str | None, keyword_only: bool = False) -> Parameter:
        by_name = keyword_only or op._is_variadic()
        kind = Parameter.KEYWORD_ONLY if by_name else Parameter.POSITIONAL_OR_KEYWORD
        value = Parameter.empty if default is None else ast.literal_eval(default)
        return Parameter(name, kind, default=value)

    parameters = [
        *(
            Parameter(name, Parameter.VAR_POSITIONAL)
            if op._is_variadic()
            else parameter(name, "None" if name in op._optional_inputs() else None)
            for name, _ in op._inputs()
        ),
        *(parameter(name, default, keyword) for name, _, default, keyword in op._params()),
        *(parameter(name, "None") for name, _ in _COMMON),
    ]
    # Python lets no required parameter follow one with a default. None still counts as missing.
    defaults_began = False
    for i, entry in enumerate(parameters):
        if entry.kind == entry.POSITIONAL_OR_KEYWORD:
            if defaults_began and entry.default is entry.empty:
                parameters[i] = entry.replace(default=None)
            defaults_began |= entry.default is not entry.empty
    return Signature(sorted(parameters, key=lambda entry: entry.kind))
