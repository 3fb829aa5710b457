"""The reference is generated from docstrings, so each public name needs one for its arguments."""

import inspect
import re

from support import public_api


def docstring_of(cls, name):
    """A method may inherit one from a class of ours, but not from `object` or `type`."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("widend")]
    found = [vars(base)[name].__doc__ for base in ours if name in vars(base)]
    return next(filter(None, found), "")


def parameters_of(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [p.name for p in parameters if p.kind not in variadic and p.name != "self"]


def documented():
    """The path, docstring and parameters of each public module, class, function and member."""
    for module in public_api.modules():
        yield module.__name__, module.__doc__, []
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if callable(value):
                yield path, value.__doc__, parameters_of(value)
            for member in public_api.members(value) if inspect.isclass(value) else ():
                if hasattr(inspect.getattr_static(value, member, None), "__get__"):
                    found = getattr(value, member)
                    parameters = parameters_of(found) if callable(found) else []
                    doc = found.__doc__ if inspect.ismethod(found) else docstring_of(value, member)
                    yield f"{path}.{member}", doc, parameters


def test_every_public_name_has_a_docstring():
    assert [path for path, doc, _ in documented() if not doc] == []


def test_a_docstring_names_every_parameter():
    missing = [
        (path, name)
        for path, doc, parameters in documented()
        for name in parameters
        if not re.search(rf"`{name}\b|^ *{name}$", doc or "", re.MULTILINE)
    ]
    assert missing == []
