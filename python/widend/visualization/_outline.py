"""A model's layers and sizes, as far as they can be known. Operators may be missing."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from widend._errors import MXTypeError, MXValueError
from widend._graph import nodes, reading
from widend._graph.nodes import VARIABLE
from widend._graph.reading import Document
from widend._np_shape import is_np_shape
from widend.symbol import Symbol
from widend.symbol._symbol import symbol_of

Shape = tuple[int, ...]
INPUT, PARAMETER, STATE = "input", "parameter", "state"
_PARAMETERS = ("weight", "bias", "gamma", "beta", "parameters")
_STATES = ("moving_mean", "moving_var", "moving_inv_var", "running_mean", "running_var")


def printable(text: str) -> str:
    """A file's text must not steer the terminal."""
    return text if text.isprintable() and text else ascii(text)


def _loadable(document: Document) -> tuple[list[int], Document]:
    """The numbers of the nodes with no missing operator behind them, and a graph of them all."""
    numbers: dict[int, int] = {}
    kept: list[reading.Listed] = []
    for number in reading._order(document.nodes):
        node = document.nodes[number]
        is_missing = Document([node], [], document.version).missing_operators()
        if not is_missing and all(source in numbers for source, _ in node.inputs):
            numbers[number] = len(kept)
            kept.append(node._replace(inputs=[(numbers[source], k) for source, k in node.inputs]))
    return list(numbers), Document(kept, [(i, 0) for i in range(len(kept))], document.version)


class Outline:
    """Nodes go by their numbers, since names may repeat. `stored` has the roles in a file."""

    def __init__(self, document: Document, stored: Mapping[str, str] | None = None) -> None:
        self.document, self.nodes, self._stored = document, document.nodes, stored or {}
        self.layers = [i for i, node in enumerate(self.nodes) if node.op != VARIABLE]
        self.roles: dict[int, str] = {}
        for number, node in enumerate(self.nodes):
            if node.op == VARIABLE:
                is_parameter = node.name.endswith(_PARAMETERS) or "__init__" in node.params
                guess = (
                    STATE if node.name.endswith(_STATES) else PARAMETER if is_parameter else INPUT
                )
                self.roles[number] = self._stored.get(node.name, guess)
        self.shapes: dict[tuple[int, int], Shape | None] = {}
        self.dtypes: dict[tuple[int, int], Any] = {}

    @classmethod
    def of(cls, op: str, symbol: Symbol, shapes: Any, dtypes: Any = None) -> "Outline":
        if not isinstance(symbol, Symbol):
            raise MXTypeError(f"{op}: `symbol` must be a Symbol, not {type(symbol).__name__}")
        outline = cls(reading.parse(symbol.tojson(remove_amp_cast=False), op))
        outline.infer(op, shapes or {}, dtypes or {})
        if shapes is not None and (unknown := outline.names(outline.unknown(INPUT))):
            raise MXValueError(f"{op}: `shape` must also have {', '.join(map(repr, unknown))}")
        for number in outline.having(INPUT) if shapes else ():  # A Module would train the rest.
            name = outline.nodes[number].name
            if name not in shapes and not name.endswith("label") and "begin_state" not in name:
                outline.roles[number] = PARAMETER
        return outline

    def infer(self, label: str, shapes: Mapping[str, Shape], dtypes: Mapping[str, Any]) -> None:
        if foreign := {*shapes, *dtypes} - {*self.names(self.roles)}:
            raise MXValueError(
                f"{label} has no input {', '.join(map(repr, sorted(foreign)))}; its inputs are "
                f"{', '.join(map(repr, self.names(self.having(INPUT))))}"
            )
        for number in self.roles:  # These stand even if the graph cannot be built.
            self.shapes[number, 0] = shapes.get(self.nodes[number].name)
        numbers, part = _loadable(self.document)
        built = [node for node, _ in reading.build(part, label)]
        if not built:
            return
        keys = [(i, k) for i, node in zip(numbers, built, strict=True) for _, k in node.entries()]
        whole = symbol_of([entry for node in built for entry in node.entries()])
        self._refine_roles(dict(zip(built, numbers, strict=True)))
        found = whole.infer_shape_partial(**shapes)[1] or [None] * len(keys)
        for key, shape in zip(keys, found, strict=True):
            is_whole = shape is not None and (
                -1 not in shape if is_np_shape() else shape and all(shape)
            )
            self.shapes[key] = shape if is_whole else None
        self.dtypes = dict(zip(keys, whole.infer_type_partial(**dtypes)[1] or (), strict=False))

    def _refine_roles(self, numbers: Mapping[nodes.Node, int]) -> None:
        """What an operator takes as a weight is one, whatever its name."""
        for node in numbers:
            slots = node.call.inputs or () if node.call else ()
            for position, (slot, (source, _)) in enumerate(zip(slots, node.inputs, strict=False)):
                if source.call or source not in numbers or source.name in self._stored:
                    continue
                if node.call and position in node.call.auxiliary:
                    self.roles[numbers[source]] = STATE
                elif slot in _PARAMETERS:
                    self.roles[numbers[source]] = PARAMETER

    def having(self, role: str) -> list[int]:
        return [number for number, own in self.roles.items() if own == role]

    def unknown(self, role: str) -> list[int]:
        return [number for number in self.having(role) if self.shapes.get((number, 0)) is None]

    def names(self, numbers: Iterable[int]) -> list[str]:
        return [self.nodes[number].name for number in numbers]

    def sources(self, number: int) -> list[int]:
        """The layers and inputs that feed a layer."""
        inputs = dict.fromkeys(source for source, _ in self.nodes[number].inputs)
        return [source for source in inputs if self.roles.get(source, INPUT) == INPUT]

    def parameters(self, number: int) -> list[int]:
        inputs = dict.fromkeys(source for source, _ in self.nodes[number].inputs)
        return [source for source in inputs if self.roles.get(source) == PARAMETER]

    def count(self, variables: Iterable[int]) -> int | None:
        """Their elements, or None if a shape is unknown. A name is counted once."""
        shapes = {self.nodes[i].name: self.shapes.get((i, 0)) for i in variables}.values()
        sizes = [math.prod(shape) for shape in shapes if shape is not None]
        return sum(sizes) if len(sizes) == len(shapes) else None
