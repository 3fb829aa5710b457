"""A picture of the graph, through Graphviz."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from widend._graph.reading import Listed
from widend.base import MXNetError
from widend.symbol import Symbol
from widend.visualization._outline import INPUT, Outline, printable

_COLORS = {
    "null": "#cfe8d5",
    **dict.fromkeys(("Convolution", "Deconvolution", "FullyConnected", "RNN"), "#f4b6a6"),
    **dict.fromkeys(("Activation", "LeakyReLU"), "#fbeeb0"),
    **dict.fromkeys(("BatchNorm", "LayerNorm", "InstanceNorm"), "#d5cdea"),
    "Pooling": "#b3d1ec",
}
_SETTINGS = (
    "act_type",
    "pool_type",
    "mode",
    "op_type",
    "kernel",
    "stride",
    "num_filter",
    "num_hidden",
)


class _NoGraphvizError(MXNetError, ImportError):
    pass


def _text(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and entities, and to <...> as a whole label."""
    plain = (printable(line).replace("\\", "\\\\") for line in lines)
    return "\\n".join(re.sub('[&<>"]', lambda found: f"&#{ord(found[0])};", line) for line in plain)


def _label(node: Listed) -> str:
    settings = ", ".join(node.params[key] for key in _SETTINGS if key in node.params)
    return _text(node.name, *filter(None, [node.op, settings] if node.op != "null" else []))


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Sequence[int]] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> Any:
    """Returns a `graphviz.Digraph` of a network. It needs the package graphviz.

    Parameters
    ----------
    symbol
        The network.
    title
        The graph's name.
    save_format
        The format that its `render` writes.
    shape
        The shapes of the inputs by name. With them, edges show shapes without the batch.
    dtype
        The dtypes of the inputs by name. With them, edges show dtypes.
    node_attrs
        Graphviz's attributes for every node.
    hide_weights
        Whether to leave out parameters and auxiliary states.
    """
    outline = Outline.of("plot_network", symbol, shape, dtype)
    try:
        import graphviz  # type: ignore[import-not-found, import-untyped, unused-ignore]
    except ImportError:
        raise _NoGraphvizError("plot_network: needs graphviz: pip install 'widend[plot]'") from None
    graph = graphviz.Digraph(name=title, format=save_format)
    hidden = {number for number, role in outline.roles.items() if hide_weights and role != INPUT}
    hidden -= {number for number, _ in outline.document.heads}
    for number, node in enumerate(outline.nodes):
        if number in hidden:
            continue
        look = {
            "label": _label(node),
            "shape": "oval" if number in outline.roles else "box",
            "style": "filled",
            "fillcolor": _COLORS.get(node.op, "#e3e3e3"),
        }
        # Numbers name the nodes: layers may share a name, and a colon in one would be a port.
        graph.node(f"n{number}", **(look | dict(node_attrs or {})))
        for entry in (entry for entry in node.inputs if entry[0] not in hidden):
            extents, kind = outline.shapes.get(entry), outline.dtypes.get(entry)
            notes = []
            if shape is not None and extents:
                notes.append(
                    "x".join(map(str, extents[outline.roles.get(entry[0], INPUT) == INPUT :]))
                )
            if dtype is not None and kind:
                notes.append(f"({np.dtype(kind).name})")
            ends = f"n{number}", f"n{entry[0]}"
            graph.edge(*ends, label=" ".join(notes), dir="back", arrowtail="open")
    return graph
