"""A symbol as a C++ graph, which infers and runs."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from widend._graph import nodes, specs
from widend._graph.nodes import Entry, Node, Site
from widend._graph.specs import Spec
from widend._mxnet_names import BINARY
from widend._native._graph import Graph
from widend.context import Context
from widend.nd import NDArray


class Goal(enum.IntEnum):
    """In the order of widend::Inferred."""

    SHAPES = 0
    DTYPES_TOO = 1
    WITH_DEFAULTS = 2


class Inferred(NamedTuple):
    variables: dict[str, Spec]
    outputs: list[Spec]
    sparse_gradients: set[str]


class Program:
    """Variables of one name are one variable, except in the body of a loop or a branch."""

    def __init__(
        self,
        heads: Sequence[Entry],
        groups: Mapping[str, Context] | None = None,
        ctx: Context | None = None,
        is_nested: bool = False,
        in_order_made: bool = False,
        keeps_state: bool = True,
        static_alloc: bool = False,
    ) -> None:
        self.graph, self.nodes = Graph(), nodes.walk(heads)
        if in_order_made:  # Then random numbers are drawn as the same calls on arrays draw them.
            self.nodes.sort(key=lambda node: node.serial)
        self.variables: dict[str, list[Node]] = {}
        self.arrays: dict[Node, Sequence[int]] = {}
        self._groups, self._ctx = groups, ctx
        for node in self.nodes:
            if node.call:
                home = self._home(node)
                site = Site(self.graph, node.name, home._key if home else None, keeps_state)
                self.arrays[node] = node.call.add(site, [*map(self._array, node.inputs)])
                continue
            same = self.variables.setdefault(node.name, [])
            is_new = is_nested or not same
            self.arrays[node] = (
                [self.graph.add_variable(node.name)] if is_new else self.arrays[same[0]]
            )
            same.append(node)
        self._heads = [*map(self._array, heads)]
        self.graph.finish(self._heads, static_alloc)
        states = nodes.auxiliary_names(self.nodes)
        self.arguments = [name for name in self.variables if name not in states]
        self.auxiliary = [name for name in self.variables if name in states]
        self.outputs = [node.output_name(index) for node, index in heads]

    def _array(self, entry: Entry) -> int:
        return self.arrays[entry[0]][entry[1]]

    def _home(self, node: Node) -> Context | None:
        group = node.attrs.get("__ctx_group__", "")
        return self._groups.get(group, self._ctx) if self._groups else None

    def context_of(self, name: str) -> Context | None:
        return self._home(self.variables[name][0])

    def declared(self, name: str) -> Spec:
        found = Spec()
        for own in map(specs.declared, self.variables[name]):
            found = found.filled_from(own)._replace(stype=found.stype or own.stype)
        return found

    def _known(self, given: Mapping[str, Spec]) -> list[Spec]:
        """What is `given` overrules what variables declare."""
        return [
            given[name].filled_from(self.declared(name)) if name in given else self.declared(name)
            for name in self.variables
        ]

    def infer(self, given: Mapping[str, Spec], goal: Goal) -> Inferred:
        binary = [node for node in self.nodes if node.op in BINARY]
        wanted = [self.arrays[same[0]][0] for same in self.variables.values()] + self._heads
        wanted += [self._array(entry) for node in binary for entry in node.inputs]
        answers = self.graph.infer(self._known(given), goal, wanted)
        found = (Spec(*spec) for spec, _ in answers)
        variables = {name: next(found) for name in self.variables}
        outputs = [next(found) for _ in self._heads]
        for node, left, right in zip(binary, found, found, strict=True):
            if left.has_whole_shape and right.has_whole_shape and left.shape != right.shape:
                node.broadcasts = True
        sparse = {name for name, (_, is_so) in zip(variables, answers, strict=False) if is_so}
        return Inferred(variables, outputs, sparse)

    def infer_internals(self, given: Mapping[str, Spec], goal: Goal) -> dict[Entry, Spec]:
        entries = [entry for node in self.nodes for entry in node.entries()]
        answers = self.graph.infer(self._known(given), goal, [*map(self._array, entries)])
        return {entry: Spec(*spec) for entry, (spec, _) in zip(entries, answers, strict=True)}

    def watcher(
        self,
        variables: Sequence[NDArray],
        show: Callable[[str, NDArray, Node], None],
        inputs_too: bool,
    ) -> Callable[[int, list[NDArray]], None]:
        """What the C++ graph calls with each node's results, so that `show` gets them by name."""
        firsts = [self.arrays[same[0]][0] for same in self.variables.values()]
        seen = dict(zip(firsts, variables, strict=True))
        ending = {max(own): node for node, own in self.arrays.items() if node.call and own}

        def watch(first: int, results: list[NDArray]) -> None:
            seen.update(enumerate(results, first))
            node = ending.get(first + len(results) - 1)
            if not (node and node.call):
                return
            for i, entry in enumerate(node.inputs if inputs_too else ()):
                array = seen[self._array(entry)].detach()
                if not entry[0].call:
                    show(entry[0].name, array, entry[0])
                slot = node.call.inputs[i] if node.call.inputs else f"arg{i}"
                slot = "input0" if node.op == "Activation" else slot  # Monitors match by name.
                show(f"{node.name}_{slot}", array, node)
            for index, number in enumerate(self.arrays[node]):
                show(node.output_name(index), seen[number].detach(), node)

        return watch
