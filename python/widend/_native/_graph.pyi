from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from widend._native._operator import BoundOperator
from widend.nd import NDArray

_Spec: TypeAlias = tuple[tuple[int, ...] | None, int | None, int]
_Device: TypeAlias = tuple[int, int]
_Subgraph: TypeAlias = tuple[Graph, Sequence[int]]

class Compound: ...

class Graph:
    def __len__(self) -> int: ...
    def add_variable(self, name: str) -> int: ...
    def add_operator(
        self,
        name: str,
        op: BoundOperator,
        inputs: Sequence[int],
        device: _Device | None = None,
        number: float | None = None,
        number_is_first: bool = False,
        presumes_one_shape: bool = False,
        result: _Spec | None = None,
    ) -> int: ...
    def add_compound(
        self,
        name: str,
        work: Compound,
        inputs: Sequence[int],
        outputs: int,
        device: _Device | None = None,
    ) -> int: ...
    def finish(self, heads: Sequence[int], static_alloc: bool) -> None: ...
    def infer(
        self, variables: Sequence[_Spec], what: int, arrays: Sequence[int]
    ) -> list[tuple[_Spec, bool]]: ...
    def run(
        self,
        variables: Sequence[NDArray],
        device: _Device,
        monitor: Callable[[int, list[NDArray]], None] | None = None,
    ) -> list[NDArray]: ...

def foreach(body: _Subgraph, sequences: int, states: Sequence[int]) -> Compound: ...
def while_loop(
    condition: _Subgraph, body: _Subgraph, states: Sequence[int], most_turns: int
) -> Compound: ...
def cond(condition: _Subgraph, if_true: _Subgraph, if_false: _Subgraph) -> Compound: ...
def in_python(work: Any) -> Compound: ...
