"""The cases of an exported model, and their results by layer."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from widend.opperf._cases import Case
from widend.opperf._measure import Result
from widend.opperf._workers.models import OUTSIDE
from widend.visualization._outline import INPUT, PARAMETER, Outline


def _named_apart(text: bytes, outline: Outline) -> tuple[str, dict[str, str], dict[str, int]]:
    """The graph with a name of its own for each layer, as exported models often lack.

    Also the layer that each node belongs to, within loops too, and each layer's number.
    """
    graph = json.loads(text, strict=False)
    owners, numbers = {}, {}
    taken = {node.name for node in outline.document.every_node() if node.op == "null"}

    def rename(node: dict[str, Any], suffix: int, owner: str | None) -> str:
        while node["name"] in taken:
            node["name"] += f"#{suffix}"
        taken.add(name := str(node["name"]))
        owners[name] = owner or name
        for subgraph in node.get("subgraphs", ()):
            for inner in (inner for inner in subgraph["nodes"] if inner["op"] != "null"):
                rename(inner, len(taken), owner or name)
        return name

    for number in outline.layers:
        numbers[rename(graph["nodes"][number], number, None)] = number
    return json.dumps(graph), owners, numbers


def _id_limits(outline: Outline) -> dict[int, int]:
    """The rows of the smallest table that each node's values may index."""
    limits: dict[int, int] = {}
    for number in reversed(outline.layers):
        node = outline.nodes[number]
        is_lookup = node.op.endswith("Embedding")
        limit = int(node.params.get("input_dim", 1)) if is_lookup else limits.get(number)
        for source, _ in node.inputs[: 1 if is_lookup else None] if limit else ():
            limits[source] = min(limit or 1, limits.get(source, limit or 1))
    return limits


class ModelCases:
    """A forward pass for inference, and a backward pass to every float parameter."""

    def __init__(
        self, name: str, text: bytes, params: str | None, outline: Outline, ctx: str
    ) -> None:
        graph, owners, self._numbers = _named_apart(text, outline)
        self._outline, limits, variables = outline, _id_limits(outline), {}
        for number, role in outline.roles.items():
            own, dtype = (
                outline.nodes[number].name,
                np.dtype(outline.dtypes.get((number, 0)) or "f4"),
            )
            is_label = own.endswith("label") or dtype.kind in "iub"
            variables[own] = {
                "shape": outline.shapes[number, 0],
                "dtype": dtype.name,
                "role": role,
                "ids": limits.get(number, int(is_label)) if role == INPUT else 0,
                "trained": role == PARAMETER and dtype.kind not in "iub",
            }
        self.inputs = {key: own["shape"] for key, own in variables.items() if own["role"] == INPUT}
        settings = {
            "kind": "models",
            "op": "model",
            "compared": "values",
            "ctx": ctx,
            "dtype": "float32",
            "arrays": [{"dtype": np.dtype(own).name} for own in {*outline.dtypes.values()} if own],
            "graph": graph,
            "params": params,
            "variables": variables,
            "owners": owners,
        }
        shown = ", ".join(f"{key} {shape}" for key, shape in self.inputs.items())
        phases = ["forward", *["backward"] * any(own["trained"] for own in variables.values())]
        self.cases = [Case("model", name, shown, settings | {"phase": phase}) for phase in phases]

    def by_layer(self, whole: Result) -> Iterator[Result]:
        ours, phase = whole.layers.get("widend", {}), whole.case.settings["phase"]
        for name in (name for name in (*self._numbers, OUTSIDE) if name in ours):
            inputs = ""
            if name in self._numbers:
                node = self._outline.nodes[self._numbers[name]]
                fed = [e for e in node.inputs if self._outline.roles.get(e[0], INPUT) == INPUT]
                shapes = dict.fromkeys(str(self._outline.shapes.get(e) or "?") for e in fed)
                inputs = " ".join([node.op, *shapes])
            seconds = {
                library: [run[0] for run in layers[name]]
                for library, layers in whole.layers.items()
                if name in layers and all(run[0] for run in layers[name])
            }
            case = Case(f"layers, {phase}", name, inputs, whole.case.settings)
            if "widend" in seconds:
                yield Result(case, seconds, peak_bytes=int(ours[name][-1][1]))
