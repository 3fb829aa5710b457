"""Making the node for a call of an operator on symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from widend import _dtypes
from widend._errors import MXTypeError, MXValueError
from widend._graph import catalog, nodes, tracing
from widend._graph.definition import Definition
from widend._graph.nodes import Entry
from widend._native._handle import Handle
from widend.attribute import AttrScope
from widend.name import NameManager


class Heads:
    """What a symbol is to the modules below its class."""

    __slots__ = ("_heads",)
    _heads: list[Entry]


def _plain(value: Any) -> Any:
    if isinstance(value, (tuple, list, range)):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, np.ndarray):
        return _plain(tuple(value) if value.ndim else value[()])
    return value.item() if isinstance(value, np.generic) else value


def text_of(value: Any, is_dtype: bool = False) -> str:
    code = _dtypes.code_of(value) if is_dtype or isinstance(value, (type, np.dtype)) else None
    return str(_plain(value)) if code is None else _dtypes.NAMES[code]


def attributes(op: str, given: Mapping[str, str] | None) -> dict[str, str]:
    """With those of the scope."""
    attrs = AttrScope.current.get(given)
    for key, value in attrs.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise MXValueError(f"{op}: attribute {key!r} must be a string, not {value!r}")
    return {nodes.stored_key(key): value for key, value in attrs.items()}


def entry_of(op: str, slot: str, value: Any) -> Entry:
    if not isinstance(value, Heads):
        advice = "; make a variable for it with sym.var" if isinstance(value, Handle) else ""
        raise MXTypeError(f"{op}: `{slot}` must be a Symbol, not {type(value).__name__}{advice}")
    if len(value._heads) != 1:
        raise MXValueError(
            f"{op}: `{slot}` has {len(value._heads)} outputs; choose one by indexing it"
        )
    return value._heads[0]


def _sorted_arguments(
    definition: Definition, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The inputs that have no name, and all else by name."""
    if definition.inputs is None:
        return list(args), kwargs
    slots = [*definition.inputs, *(definition.params or ()), "name", "attr"]
    if len(args) > len(slots):
        raise MXTypeError(f"{definition.name}: takes at most {len(slots)} positional arguments")
    named = dict(zip(slots, args, strict=False))
    for key in named.keys() & kwargs.keys():
        raise MXTypeError(f"{definition.name}: `{key}` was given twice")
    return [], named | kwargs


def compose(
    definition: Definition, hint: str, args: Sequence[Any], kwargs: dict[str, Any]
) -> list[Entry]:
    op = definition.name
    listed, named = _sorted_arguments(definition, args, kwargs)
    name, given_attrs = named.pop("name", None), named.pop("attr", None)
    if named.pop("out", None) is not None:
        raise MXTypeError(f"{op}: a symbol takes no `out`")
    inputs = {
        key: named.pop(key)
        for key in [*named]
        if isinstance(named[key], (Heads, Handle)) or key in (definition.inputs or ())
    }
    inputs = {key: value for key, value in inputs.items() if value is not None}
    if isinstance(given_attrs, Mapping):
        # gluoncv gives operators an Initializer itself as `__init__`, which has no effect in MXNet.
        given_attrs = {
            key: text_of(value)
            for key, value in given_attrs.items()
            if key != "__init__" or isinstance(value, str)
        }
    # MXNet would take any other key for a parameter.
    attrs = {
        key if nodes.is_attribute(key) else f"__{key}__": value
        for key, value in attributes(op, given_attrs).items()
    }
    for key, value in named.items():
        is_default = value is None and definition.params is not None and key in definition.params
        if not is_default or key in definition.takes_none:
            attrs[nodes.stored_key(key)] = text_of(
                value, key == "dtype" and bool(definition.params)
            )
    if definition.inputs is None and "num_args" in (definition.params or ()):
        attrs.setdefault("num_args", str(len(listed) + len(inputs)))
    trace = tracing.current.trace
    if trace and definition.inputs == () and "shape" in (definition.params or ()):
        attrs.setdefault("shape", "(1,)")  # As on arrays. A symbol would get it from its use.
    call = catalog.bind(definition, attrs)
    if call.inputs is None:
        # By name they are `data` and another, or `arg0`, `arg1` and so on.
        keys = sorted(inputs, key=lambda key: (key != "data", len(key), key))
        given = [*listed, *map(inputs.get, keys)]
        if not given:
            raise MXTypeError(f"{op}: takes at least one symbol")
        entries: list[Entry | None] = [entry_of(op, f"input {i}", x) for i, x in enumerate(given)]
    else:
        if args and len(inputs) == len(call.inputs) and not inputs.keys() & kwargs.keys():
            listed, inputs = [*inputs.values()], {}  # They move up past optional inputs.
        inputs |= dict(zip(call.inputs, listed, strict=False))
        extra = inputs.keys() - set(call.inputs)
        if extra or len(listed) > len(call.inputs):
            raise MXTypeError(
                f"{op}: with these parameters it takes the symbols {', '.join(call.inputs)}, "
                f"but was given {', '.join(sorted(extra)) or len(listed)}"
            )
        entries = [entry_of(op, x, inputs[x]) if x in inputs else None for x in call.inputs]
    if name is not None and not isinstance(name, str):
        raise MXTypeError(f"{op}: `name` must be a string, not {type(name).__name__}")
    node = catalog.make_node(op, NameManager.current.get(name, hint), attrs, call, entries)
    if trace:
        trace.add(node)
    return node.entries()


def substitute(heads: list[Entry], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Entry]:
    """The heads of a copy in which symbols take the place of variables."""
    op, name = "Symbol", kwargs.pop("name", None)
    order = nodes.walk(heads)
    states = nodes.auxiliary_names(order)
    variables = nodes.variables(order)
    arguments = [*dict.fromkeys(node.name for node in variables if node.name not in states)]
    if (args and kwargs) or len(args) > len(arguments):
        raise MXTypeError(f"{op}: give at most {len(arguments)} symbols, in order or else by name")
    given = dict(zip(arguments, args, strict=False)) | kwargs
    for key in given.keys() - {node.name for node in variables}:
        raise MXValueError(f"{op}: has no argument `{key}`; it takes {', '.join(arguments)}")
    replaced = {(x, 0): entry_of(op, x.name, given[x.name]) for x in variables if x.name in given}
    copied = nodes.copy((node for node in order if node.call), heads, replaced)
    if name and len({node for node, _ in copied}) == 1 and heads[0][0].call:
        copied[0][0].name = name
    return copied
