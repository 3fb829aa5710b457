"""Writing graphs in MXNet 1.9.1's JSON format. docs/symbol-format.md describes it."""

import json
from collections.abc import Sequence
from typing import Any

from widend._graph import nodes
from widend._graph.nodes import Entry, Node
from widend._mxnet_names import BINARY, file_name

VERSION = 10901
_CASTS = ("amp_cast", "amp_multicast")


def _without_casts(heads: Sequence[Entry]) -> Sequence[Entry]:
    order = nodes.walk(heads)
    if not any(node.op in _CASTS for node in order):
        return heads
    heads, replaced = nodes.copy(order, heads, {}), dict[Entry, Entry]()
    for node in nodes.walk(heads):
        node.inputs = [replaced.get(entry, entry) for entry in node.inputs]
        if node.op in _CASTS:
            replaced.update(zip(node.entries(), node.inputs, strict=False))
    return [replaced.get(entry, entry) for entry in heads]


def _op_name(node: Node) -> str:
    """MXNet's `+` does not broadcast, but it alone infers one operand's shape from the other's."""
    return file_name(BINARY[node.op]) if node.broadcasts else node.op


def _document(heads: Sequence[Entry]) -> dict[str, Any]:
    order = nodes.walk(heads)
    numbers = {node: number for number, node in enumerate(order)}
    listed, starts = [], [0]
    for node in order:
        own: dict[str, Any] = {"op": _op_name(node), "name": node.name}
        if node.attrs:
            own["attrs"] = dict(sorted(node.attrs.items()))
        states = node.call.auxiliary if node.call else ()
        own["inputs"] = [[numbers[x], k, int(i in states)] for i, (x, k) in enumerate(node.inputs)]
        if node.subgraphs:
            own["subgraphs"] = [*map(_document, node.subgraphs)]
        listed.append(own)
        starts.append(starts[-1] + len(node.entries()))
    return {
        "nodes": listed,
        "arg_nodes": [numbers[node] for node in nodes.variables(order)],
        "node_row_ptr": starts,
        "heads": [[numbers[node], k, 0] for node, k in heads],
    }


def to_json(heads: Sequence[Entry], removes_casts: bool) -> str:
    """Each node has a line. MXNet's reader knows no escapes for characters beyond ASCII."""
    document = _document(_without_casts(heads) if removes_casts else heads)
    document["attrs"] = {"mxnet_version": ["int", VERSION]}
    encode = json.JSONEncoder(ensure_ascii=False).encode
    lines = ",\n    ".join(map(encode, document.pop("nodes")))
    rest = "".join(f',\n  "{key}": {encode(value)}' for key, value in document.items())
    return f'{{\n  "nodes": [\n    {lines}\n  ]{rest}\n}}'
