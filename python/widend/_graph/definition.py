"""An operator as symbols and their files know it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend._errors import MXTypeError
from widend._graph.nodes import Call, Entry, Site, is_attribute
from widend._native._operator import BoundOperator, Operator

Params = Mapping[str, str]
Subgraphs = Sequence[Sequence[Entry]]


@dataclasses.dataclass(frozen=True)
class Definition:
    name: str
    inputs: Sequence[str] | None  # All that it can take, or None for any number.
    params: Sequence[str] | None  # None for any.
    make: Callable[[Params, Subgraphs], Call]
    op: Operator | None = None  # If it is just that operator of the registry.
    subgraph_count: int = 0

    @functools.cached_property
    def takes_none(self) -> set[str]:
        """The parameters for which None is not just a way to ask for the default."""
        pairs = zip(self.op._params(), self.op._param_types(), strict=True) if self.op else ()
        return {name for (name, _, default, _), kind in pairs if kind[1] and default != "None"}

    def bind(self, attrs: Params, subgraphs: Subgraphs = ()) -> Call:
        params = {key: value for key, value in attrs.items() if not is_attribute(key)}
        for key in params:
            if self.params is not None and key not in self.params:
                takes = ", ".join([*(self.inputs or ()), *self.params])
                raise MXTypeError(f"{self.name}: has no argument `{key}`; it takes {takes}")
        if len(subgraphs) != self.subgraph_count:
            raise MXTypeError(f"{self.name}: takes {self.subgraph_count} subgraphs")
        return self.make(params, subgraphs)


def numbered_outputs(count: int) -> list[str]:
    return [f"output{k}" for k in range(count)]


def adder(op: BoundOperator, **how: Any) -> Callable[[Site, list[int]], range]:
    """`Call.add` for one operator."""

    def add(site: Site, inputs: list[int]) -> range:
        first = site.graph.add_operator(site.name, op, inputs, site.device, **how)
        return range(first, first + op.output_count)

    return add
