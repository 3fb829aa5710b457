"""Nodes, and walking and copying graphs of them. Nothing here recurses."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from widend._errors import MXValueError
from widend._native._graph import Graph

VARIABLE = "null"
MOST_RESULTS = 2**23  # Of all nodes. Inference takes about 350 bytes for each.
MOST_NESTING = 8  # Of loops and branches.
# Attributes that may be given without the double underscores with which they are stored.
RESERVED = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")

serial_numbers = itertools.count()


def stored_key(key: str) -> str:
    return f"__{key}__" if key in RESERVED else key


def is_attribute(key: str) -> bool:
    """Whether it is a note on a node, and not its operator's parameter."""
    return key.startswith("__") and key.endswith("__")


class Site(NamedTuple):
    """Where a call is added to a C++ graph."""

    graph: Graph
    name: str
    device: tuple[int, int] | None
    keeps_state: bool  # Whether one run ends before the next, so that they may share an operator.


@dataclasses.dataclass(frozen=True)
class Call:
    """An operator with its parameters."""

    inputs: Sequence[str] | None  # None for any number.
    outputs: Sequence[str]  # The ends of their names.
    add: Callable[[Site, list[int]], Sequence[int]]  # From the inputs' arrays to the results'.
    auxiliary: Collection[int] = ()


class Node:
    __slots__ = ("attrs", "broadcasts", "call", "inputs", "name", "op", "serial", "subgraphs")

    def __init__(
        self,
        op: str,
        name: str,
        attrs: dict[str, str],
        inputs: Sequence["Entry"] = (),
        call: Call | None = None,
        subgraphs: Sequence[Sequence["Entry"]] = (),
    ) -> None:
        self.op, self.name, self.attrs, self.inputs = op, name, attrs, inputs
        self.call, self.subgraphs = call, subgraphs
        self.serial = next(serial_numbers)
        self.broadcasts = False  # Whether it has been seen with operands of different shapes.

    def entries(self) -> list["Entry"]:
        return [(self, k) for k in range(len(self.call.outputs) if self.call else 1)]

    def output_name(self, index: int) -> str:
        return f"{self.name}_{self.call.outputs[index]}" if self.call else self.name


# One result of a node.
Entry = tuple[Node, int]


def walk(heads: Iterable[Entry], stops: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes behind the heads, each after its inputs. Those where it `stops` are left out."""
    order: list[Node] = []
    seen: set[Node] = set()
    path: list[tuple[Node | None, Iterable[Entry]]] = [(None, iter(heads))]
    while path:
        node, rest = path[-1]
        for child, _ in rest:
            if child not in seen and not (stops and stops(child)):
                seen.add(child)
                path.append((child, iter(child.inputs)))
                break
        else:
            path.pop()
            if node:
                order.append(node)
    return order


def variables(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not node.call]


def auxiliary_names(nodes: Iterable[Node]) -> set[str]:
    states = (node.inputs[i][0] for node in nodes if node.call for i in node.call.auxiliary)
    return {node.name for node in variables(states)}


def copy(
    nodes: Iterable[Node], heads: Iterable[Entry], replaced: Mapping[Entry, Entry]
) -> list[Entry]:
    """The heads of a copy of `nodes`, in which some entries are replaced."""
    copies: dict[Node, Node] = {}

    def counterpart(entry: Entry) -> Entry:
        return replaced.get(entry) or (copies.get(entry[0], entry[0]), entry[1])

    for node in nodes:
        inputs = [*map(counterpart, node.inputs)]
        own = Node(node.op, node.name, dict(node.attrs), inputs, node.call, node.subgraphs)
        own.broadcasts, copies[node] = node.broadcasts, own
    return [*map(counterpart, heads)]


def check_nesting(op: str, subgraphs: Sequence[Sequence[Entry]]) -> None:
    for _ in range(MOST_NESTING):
        subgraphs = [own for heads in subgraphs for node in walk(heads) for own in node.subgraphs]
    if subgraphs:
        raise MXValueError(f"{op}: loops and branches may nest at most {MOST_NESTING} deep")
