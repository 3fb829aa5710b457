"""A hybrid block's code as a graph."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from widend import _arguments, symbol
from widend._errors import MXTypeError, MXValueError
from widend._graph import nodes, specs, tracing
from widend._graph.nodes import Node
from widend._graph.program import Goal, Inferred, Program
from widend.context import Context
from widend.gluon import _structures
from widend.gluon._parameter import Parameter, shape_is_known
from widend.name import NameManager
from widend.nd import NDArray

_SHORTENS = "slice(?!channel)|crop|split_v2|boolean_mask|repeat|tile|diag|trian|custom"


def input_names(count: int) -> list[str]:
    return ["data"] if count == 1 else [f"data{i}" for i in range(count)]


def _has_open_shape(node: Node) -> bool:
    """Whether it makes an array whose shape follows from its uses, which only a symbol can."""
    if not node.call or node.inputs:
        return False
    shape = specs.parse_shape(node.attrs.get("shape", "(1,)"))
    return shape is None or -1 in shape or node.attrs.get("infer_range") == "True"


def _stacks_rows(node: Node, op: str) -> bool:
    return node.op == op and node.attrs.get("num_out_data") != "0"


def _may_take_no_step(node: Node) -> bool:
    """Whether it is a loop with stacks that could be empty, though no input of the graph is."""
    if not _stacks_rows(node, "_foreach"):
        return _stacks_rows(node, "_while_loop")
    count = len(_arguments.numbers(node.attrs["in_data_locs"]))
    makers = (own for own in nodes.walk(node.inputs[:count]) if own.call)
    return any(not own.inputs or re.search(_SHORTENS, own.op, re.IGNORECASE) for own in makers)


class Traced:
    """`forward` is called once, on variables for `count` arrays in `structure`."""

    def __init__(
        self,
        forward: Callable[..., Any],
        structure: _structures.Structure,
        count: int,
        static_alloc: bool = False,
    ) -> None:
        self.inputs = [*map(symbol.var, input_names(count))]
        heads: list[symbol.Symbol] = []
        with tracing.Trace() as self.trace, NameManager():
            for position, name in enumerate(input_names(count)):
                self.trace.bind(name, position)
            outputs = forward(*_structures.regroup(structure, iter(self.inputs)))
        self.structure = _structures.flatten(outputs, heads)
        if not heads or not all(isinstance(head, symbol.Symbol) for head in heads):
            raise MXTypeError("given symbols, hybrid_forward must return symbols")
        self.outputs = symbol.Group(heads)
        self.program = Program(
            self.outputs._heads, in_order_made=True, keeps_state=False, static_alloc=static_alloc
        )
        for name in self.program.variables.keys() - self.trace.sources.keys():
            raise MXValueError(f"the variable {name!r} is no input or parameter of the block")
        self.sources = [self.trace.sources[name] for name in self.program.variables]
        self.parameters = [own for own in self.sources if isinstance(own, Parameter)]
        if not set(self.trace.with_state) <= set(self.program.nodes):
            self.trace.doubt("an operator with state is unused, or inside a loop or a branch")
        self.has_open_shapes = any(map(_has_open_shape, self.program.nodes))
        # A recurrent layer's first state is never empty, and its input decides its batch.
        users = (node for node in self.program.nodes if node.op != "RNN")
        taken = [*(entry for node in users for entry in node.inputs), *self.outputs._heads]
        if any(_has_open_shape(node) for node, _ in taken):
            self.trace.doubt("an extent of 0 is unknown in a symbol, and empty in an array")
        self.needs_elements = any(_stacks_rows(node, "_foreach") for node in self.program.nodes)
        if any(map(_may_take_no_step, self.program.nodes)):
            self.trace.doubt("on arrays, a loop that takes no step has no stacks")
        if any(type(own).data is not Parameter.data for own in self.parameters):
            self.trace.doubt("a parameter computes its values")

    @property
    def rounds_otherwise(self) -> bool:
        """Whether inference may fuse its layers, and can be repeated without a trace of that."""
        fuses = any(node.op in ("Convolution", "FullyConnected") for node in self.program.nodes)
        is_idle = (
            node.op == "BatchNorm" or (node.op == "Dropout" and node.attrs.get("mode") != "always")
            for node in self.trace.with_state
        )
        return fuses and all(is_idle)

    def infer(self, inputs: Sequence[specs.Spec], goal: Goal) -> Inferred:
        given = dict(zip(input_names(len(inputs)), inputs, strict=True))
        return self.program.infer(given, goal)

    def would_give(self, inputs: Sequence[specs.Spec], outputs: Sequence[specs.Spec]) -> bool:
        """Whether inference agrees with what the code gave on arrays."""
        pairs = zip(self.infer(inputs, Goal.WITH_DEFAULTS).outputs, outputs, strict=True)
        return all(own.filled_from(seen)[:2] == seen[:2] for own, seen in pairs)

    def infer_shapes(self, inputs: Sequence[NDArray]) -> None:
        found = self.infer([*map(specs.Spec.of, inputs)], Goal.SHAPES).variables
        for own in self.parameters:
            if not shape_is_known(own.shape) and found[own.name].shape is not None:
                own.shape = specs.shown_shape(found[own.name].shape)


class Bound:
    """A program, with the parameters' arrays on one device. Other sources are inputs' numbers."""

    def __init__(self, program: Program, sources: Sequence[Any], ctx: Context) -> None:
        self._program, self._device = program, ctx._key
        self._arrays = [own._on(ctx) if isinstance(own, Parameter) else None for own in sources]
        self._inputs = [(i, own) for i, own in enumerate(sources) if isinstance(own, int)]

    def run(self, inputs: Sequence[NDArray], op_hook: Any = None) -> list[NDArray]:
        arrays: list[Any] = self._arrays.copy()
        for position, number in self._inputs:
            arrays[position] = inputs[number]
        watcher = None
        if op_hook:
            show = functools.partial(_show, op_hook[0])
            watcher = self._program.watcher(arrays, show, op_hook[1])
        return self._program.graph.run(arrays, self._device, watcher)


def _show(callback: Any, name: str, array: NDArray, node: Node) -> None:
    if node.op != nodes.VARIABLE:
        callback(name.encode(), node.op.encode(), array)
