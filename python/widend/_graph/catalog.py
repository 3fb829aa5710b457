"""Every operator that a symbol may have, and making nodes of them."""

import functools
from collections.abc import Sequence

from widend._graph import control_flow, in_python, operators
from widend._graph.definition import Definition, Subgraphs
from widend._graph.nodes import VARIABLE, Call, Entry, Node, is_attribute
from widend._mxnet_names import ALIASES
from widend._np_shape import is_np_shape

DEFINITIONS: dict[str, Definition] = {
    definition.name: definition
    for family in (operators, in_python, control_flow)
    for definition in family.definitions()
}

_ZERO = '["zero", {}]'
# How an operator's input is initialised, unless its variable says otherwise.
_INITIALIZERS = {
    "moving_mean": _ZERO,
    "moving_var": '["one", {}]',
    "moving_avg": _ZERO,
    "LeakyReLU.gamma": '["Constant", {"value": 0.25}]',
    "UpSampling.weight": '["bilinear", {}]',
}


def find(name: str) -> Definition | None:
    """By any name. Some operators were in files before they moved to `contrib`."""
    return DEFINITIONS.get(ALIASES.get(name, name)) or DEFINITIONS.get(f"_contrib_{name}")


@functools.lru_cache(4096)
def _shared_call(op: str, params: tuple[tuple[str, str], ...], np_shape: bool) -> Call:
    return DEFINITIONS[op].bind(dict(params))


def bind(definition: Definition, attrs: dict[str, str], subgraphs: Subgraphs = ()) -> Call:
    if definition.params is None or subgraphs:
        return definition.bind(attrs, subgraphs)
    params = tuple(pair for pair in attrs.items() if not is_attribute(pair[0]))
    return _shared_call(definition.name, params, is_np_shape())


def make_node(
    op: str,
    name: str,
    attrs: dict[str, str],
    call: Call,
    given: Sequence[Entry | None],
    subgraphs: Subgraphs = (),
) -> Node:
    """Each input that is not `given` becomes a variable, with the node's attributes."""
    inputs = []
    for i, entry in enumerate(given):
        slot = call.inputs[i] if call.inputs else ""
        entry = entry or (Node(VARIABLE, f"{name}_{slot}", dict(attrs)), 0)
        initializer = _INITIALIZERS.get(slot) or _INITIALIZERS.get(f"{op}.{slot}")
        if initializer and not entry[0].call and op != "Custom":
            entry[0].attrs.setdefault("__init__", initializer)
        inputs.append(entry)
    return Node(op, name, attrs, inputs, call, subgraphs)
