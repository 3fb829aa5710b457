"""Reading graphs from the JSON of any version of MXNet. docs/symbol-format.md describes it."""

import collections
import graphlib
import json
import re
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from widend._errors import MXValueError
from widend._graph import catalog, nodes, specs
from widend._graph.definition import Definition
from widend._graph.nodes import RESERVED, VARIABLE, Entry, Node
from widend.base import MXNetError

_UNVERSIONED = 800
_PYTHON2_LONG = re.compile(r"(?<=\d)L\b")
_NUMBERS = re.compile(r"(?:[-\d\s,()\[\]L]|None)+")


class Listed(NamedTuple):
    """A node as its file has it."""

    op: str
    name: str
    params: dict[str, str]
    notes: dict[str, str]  # The oldest files keep attributes apart from parameters.
    inputs: list[tuple[int, int]]
    subgraphs: list["Document"]


class Document(NamedTuple):
    nodes: list[Listed]
    heads: list[tuple[int, int]]
    version: int

    def every_node(self) -> Iterator[Listed]:
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.every_node()

    def missing_operators(self) -> dict[str, int]:
        """How many nodes have each operator that widend lacks."""
        ops = (node.op for node in self.every_node() if node.op != VARIABLE)
        return collections.Counter(op for op in ops if not catalog.find(op))


def _field(owner: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(owner, dict):
        raise ValueError(f"{reprlib.repr(owner)} is where an object with `{key}` should be")
    value = owner.get(key, default)
    if not isinstance(value, kind):
        raise ValueError(f"`{key}` is missing, or is not a {kind.__name__}")
    return value


def _texts(node: Any, key: str) -> dict[str, str]:
    """Other programs than MXNet write numbers and lists as such."""
    return {k: v if isinstance(v, str) else str(v) for k, v in _field(node, key, dict, {}).items()}


def _references(values: list[Any], count: int) -> list[tuple[int, int]]:
    for value in values:
        is_entry = type(value) is list and len(value) in (2, 3) and {*map(type, value)} == {int}
        if not (is_entry and 0 <= value[0] < count and value[1] >= 0):
            raise ValueError(f"{reprlib.repr(value)} is no result of one of its {count} nodes")
    return [(value[0], value[1]) for value in values]


def _document(data: Any, version: int, depth: int) -> Document:
    if depth > nodes.MOST_NESTING:
        raise ValueError(f"loops and branches may nest at most {nodes.MOST_NESTING} deep")
    listed, found = _field(data, "nodes", list), []
    for node in listed:
        old = _texts(node, "attr")
        has_param = "param" in node
        found.append(
            Listed(
                _field(node, "op", str),
                _field(node, "name", str),
                _texts(node, "param") | ({} if has_param else old) | _texts(node, "attrs"),
                old if has_param else {},
                _references(_field(node, "inputs", list), len(listed)),
                [_document(own, version, depth + 1) for own in _field(node, "subgraphs", list, [])],
            )
        )
    return Document(found, _references(_field(data, "heads", list), len(listed)), version)


def parse(text: str | bytes, label: str) -> Document:
    """Checks the structure alone. `label` starts each error."""
    try:
        data = json.loads(
            text.removeprefix("\ufeff") if isinstance(text, str) else text, strict=False
        )
        stamp = _field(_field(data, "attrs", dict, {}), "mxnet_version", list, [0, _UNVERSIONED])
        if len(stamp) != 2 or type(stamp[1]) is not int:
            raise ValueError(f"its `mxnet_version` is {reprlib.repr(stamp)}")
        return _document(data, stamp[1], 0)
    except json.JSONDecodeError as error:
        raise MXValueError(f"{label} is not JSON, or has been cut short: {error}") from None
    except (ValueError, RecursionError) as error:
        raise MXValueError(f"{label} is not a symbol: {error}") from None


def _attributes(listed: Listed, definition: Definition | None, version: int) -> dict[str, str]:
    """In today's spelling. Before 0.9.4, `weight_lr_mult` was a multiplier for an input."""
    attrs = {}
    for key, value in (listed.params | listed.notes).items():
        key = nodes.stored_key(key)
        takes = definition.params if definition else None
        if "L" in value and _NUMBERS.fullmatch(value) and (takes or key == "__shape__"):
            value = _PYTHON2_LONG.sub("", value)
        is_foreign = takes is not None and key not in takes and not nodes.is_attribute(key)
        # MXNet lets an operator without parameters have any.
        if is_foreign and (not takes or key in listed.notes or key.endswith(RESERVED)):
            key = f"__{key}__"
        attrs[key] = value
    if version < 905 and listed.op in ("argmax", "argmin") and attrs.get("axis") == "-1":
        del attrs["axis"]  # It then meant all axes.
    return attrs


def _pass_notes_to_inputs(node: Node) -> None:
    for slot, (source, _) in zip(
        node.call.inputs or () if node.call else (), node.inputs, strict=False
    ):
        for key in RESERVED if not source.call else ():
            if (value := node.attrs.pop(f"__{slot}_{key}__", None)) is not None:
                source.attrs[f"__{key}__"] = value


def _node(listed: Listed, inputs: list[Entry], version: int, counts: list[int]) -> Node:
    definition = catalog.find(listed.op)
    attrs = _attributes(listed, definition, version)
    if not definition:
        if inputs or listed.subgraphs:
            raise MXValueError("a variable cannot have inputs")
        variable = Node(VARIABLE, listed.name, attrs)
        specs.declared(variable)
        return variable
    subgraphs = [_heads(own, counts) for own in listed.subgraphs]
    call = catalog.bind(definition, attrs, subgraphs)
    counts[0] += len(call.outputs)
    if counts[0] > nodes.MOST_RESULTS:
        raise MXValueError(f"a symbol's nodes may have at most {nodes.MOST_RESULTS} results")
    given: list[Entry | None] = [*inputs]
    # Before 0.9, files could leave variables out.
    while version < 900 and call.inputs and 0 < len(given) < len(call.inputs):
        given.append(None)
    if len(given) != len(call.inputs) if call.inputs is not None else not given:
        wanted = "at least one" if call.inputs is None else len(call.inputs)
        raise MXValueError(f"{listed.op} has {len(given)} inputs, but takes {wanted}")
    node = catalog.make_node(definition.name, listed.name, attrs, call, given, subgraphs)
    if version < 904:
        _pass_notes_to_inputs(node)
    return node


def _order(listed: list[Listed]) -> list[int]:
    if all(source < i for i, node in enumerate(listed) for source, _ in node.inputs):
        return list(range(len(listed)))
    sources = {i: [source for source, _ in node.inputs] for i, node in enumerate(listed)}
    try:
        return [*graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        names = reprlib.repr([listed[i].name for i in error.args[1]])
        raise MXValueError(f"its nodes form a cycle: {names}") from None


def _heads(document: Document, counts: list[int]) -> list[Entry]:
    """`counts` has the number of results so far, in the whole file."""
    made: dict[int, Node] = {}

    def entries(references: list[tuple[int, int]]) -> list[Entry]:
        for number, index in references:
            node = made[number]
            if index >= (len(node.call.outputs) if node.call else 1):
                raise MXValueError(f"node {node.name!r} has no result {index}")
        return [(made[number], index) for number, index in references]

    for number in _order(document.nodes):
        listed = document.nodes[number]
        try:
            made[number] = _node(listed, entries(listed.inputs), document.version, counts)
        except MXNetError as error:
            raise MXValueError(f"{error}; in node {listed.name!r}") from None
    return entries(document.heads)


def build(document: Document, label: str) -> list[Entry]:
    if missing := document.missing_operators():
        raise MXValueError(f"{label} has operators that widend lacks: {', '.join(sorted(missing))}")
    try:
        return _heads(document, [0])
    except MXValueError as error:
        raise MXValueError(f"{label} cannot be loaded: {error}") from None
