"""Watching code that was written for arrays while it runs on symbols."""

import threading
from typing import Any

from widend._graph.nodes import Node
from widend._native import _runtime

_RANDOM = ("_random", "_sample", "_image_random", "_shuffle", "Dropout", "Custom")


def _has_state(node: Node) -> bool:
    """Whether it may draw random numbers or update an input, and may heed the training mode."""
    is_random = node.op.startswith(_RANDOM) or node.attrs.get("act_type") == "rrelu"
    drops = node.op == "RNN" and node.attrs.get("p", "0") not in ("0", "0.0")
    return is_random or drops or bool(node.call and node.call.auxiliary)


class Trace:
    """Why the graph may not do what the same code does on arrays, and what its variables are."""

    def __init__(self) -> None:
        self.doubts: list[str] = []
        self.sources: dict[str, Any] = {}
        self.with_state: list[Node] = []
        self.splits_arrays = False  # Whether it took a lone output for a list of outputs.
        self.in_other_mode: list[Node] = []  # Those with state that were made in another mode.
        self._recording, self._training = _runtime.is_recording(), _runtime.is_training()

    def __enter__(self) -> "Trace":
        self._outer, current.trace = current.trace, self
        return self

    def __exit__(self, *exception: object) -> None:
        current.trace = self._outer

    def doubt(self, reason: str) -> None:
        self.doubts.append(reason)

    def bind(self, name: str, source: Any) -> None:
        if self.sources.setdefault(name, source) is not source:
            raise ValueError(f"two of the block's parameters or inputs are called {name!r}")

    def add(self, node: Node) -> None:
        if _runtime.is_recording() != self._recording:
            self.doubt(f"{node.name} is made in another recording mode")
        if _has_state(node):
            self.with_state.append(node)
            if _runtime.is_training() != self._training:
                self.in_other_mode.append(node)
                self.doubt(f"{node.name} is made in another training mode")


class _Current(threading.local):
    trace: Trace | None = None


current = _Current()


def doubt(reason: str) -> None:
    """Tells this thread's trace, if it has one."""
    if current.trace:
        current.trace.doubt(reason)
