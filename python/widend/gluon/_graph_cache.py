"""When a hybridized block runs as a graph. Its code on arrays defines what it must give.

So the code first runs on arrays. If that changes nothing which the code can read, and a trace on
symbols raises no doubt, the graph stands for it until something changes. Otherwise the block goes
on running its code, and its children decide for themselves.
"""

import operator
import threading
from collections.abc import Hashable, Sequence
from typing import Any

from widend._graph.specs import Spec
from widend._native import _runtime
from widend.context import Context
from widend.gluon import _structures
from widend.gluon._guards import Guard, guard_of
from widend.gluon._traced import Bound, Traced
from widend.nd import NDArray

MOST_GRAPHS = 64  # For each block: one for each device, mode and structure of arguments.
# A graph that served fewer calls was not worth making, and the next attempt waits longer.
_WORTHWHILE_CALLS, _PROMPT_ATTEMPTS = 16, 4


class _Probing(threading.local):
    is_on = False


probing = _Probing()  # While a parent's code is tried, its children need no graphs of their own.


class Entry:
    """The calls with one structure of arguments, in one mode, on one device."""

    def __init__(self, structure: _structures.Structure) -> None:
        self.structure = structure
        self.inputs: list[Spec] = []  # Those of the last call that was looked at,
        self.outputs: list[Spec] | None = None  # and what its code gave, if that ran on arrays.
        self.guard: Guard | None = None
        self.graph: tuple[Bound, _structures.Structure] | None = None
        self.needs_symbols = False
        self.calls = self.attempts = self.waits = 0

    def renew(self, block: Any, args: Sequence[Any], arrays: list[NDArray], ctx: Context) -> Any:
        self.guard = self.graph = None
        self.attempts = 0 if self.calls >= _WORTHWHILE_CALLS else self.attempts + 1
        self.calls, self.waits = 0, (1 << min(self.attempts, 12)) >> _PROMPT_ATTEMPTS
        self.inputs, self.outputs = [*map(Spec.of, arrays)], None
        if self.needs_symbols or block._op_hook:
            return self._on_symbols(block, self._traced(block), arrays, ctx)
        guard = guard_of(block)
        is_candidate = not (guard.is_volatile or guard.tells_symbols)
        probing.is_on = is_candidate
        try:
            results = block._on_arrays(args, ctx)
        except Exception as error:
            return self._after_failure(error, block, arrays, ctx)
        finally:
            probing.is_on = False
        outputs: list[NDArray] = []
        try:
            structure = _structures.flatten(results, outputs)
        except TypeError:
            is_candidate = False
        self.outputs = [Spec.of(x) for x in outputs if isinstance(x, NDArray)]
        if not guard.holds():
            return results
        if is_candidate and self._are_unchanged(args, arrays):
            try:
                traced = self._traced(block)
                is_alike = not traced.trace.doubts and traced.structure == structure
                if is_alike and traced.would_give(self.inputs, self.outputs) and guard.holds():
                    self.graph = Bound(traced.program, traced.sources, ctx), structure
            except Exception:  # The code needs arrays, and it has just run on them.
                pass
        self.guard = guard
        return results

    def _are_unchanged(self, args: Sequence[Any], arrays: list[NDArray]) -> bool:
        now: list[NDArray] = []
        try:
            is_alike = _structures.flatten(args, now) == self.structure
        except TypeError:
            return False
        return is_alike and all(map(operator.is_, now, arrays))

    def _traced(self, block: Any) -> Traced:
        return Traced(block._on_symbols, self.structure, len(self.inputs))

    def _after_failure(
        self, error: Exception, block: Any, arrays: list[NDArray], ctx: Context
    ) -> Any:
        """Code that has only ever been hybridized may use what symbols alone have."""
        try:
            traced = self._traced(block)
            is_suspect = traced.trace.splits_arrays or traced.has_open_shapes
            if is_suspect or isinstance(error, (TypeError, AttributeError)):
                results = self._on_symbols(block, traced, arrays, ctx)
                self.needs_symbols = True
                return results
        except Exception:  # The first error is the one that the user would get on arrays.
            pass
        raise error

    def _on_symbols(self, block: Any, traced: Traced, arrays: list[NDArray], ctx: Context) -> Any:
        if any(own._deferred_init for own in traced.parameters):
            traced.infer_shapes(arrays)
            for own in traced.parameters:
                own._finish_deferred_init()
        graph = Bound(traced.program, traced.sources, ctx)
        results = _structures.regroup(traced.structure, iter(graph.run(arrays, block._op_hook)))
        guard = guard_of(block)
        if not guard.is_volatile and not block._op_hook:
            again = self._traced(block)
            if guard.holds():
                self.guard = guard
                self.graph = Bound(again.program, again.sources, ctx), again.structure
        return results


class GraphCache:
    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.latest: dict[bool, Entry] = {}  # By training mode.

    def clear(self) -> None:
        """`latest` goes on telling what the block takes."""
        for entry in self.entries.values():
            entry.guard = entry.graph = None
        self.entries.clear()

    def call(self, block: Any, args: Sequence[Any], ctx: Context) -> Any:
        arrays: list[NDArray] = []
        try:
            structure = _structures.flatten(args, arrays)
        except TypeError:
            return block._on_arrays(args, ctx)
        is_training = _runtime.is_training()
        key = structure, ctx._key, is_training, _runtime.is_recording()
        entry = self.entries.get(key)
        if entry is None:
            if len(self.entries) >= MOST_GRAPHS:
                return block._on_arrays(args, ctx)
            entry = self.entries[key] = Entry(structure)
        self.latest[is_training] = entry
        guard, graph = entry.guard, entry.graph
        if guard and guard.holds() and guard is entry.guard:
            entry.calls += 1
            if graph is None:
                return block._on_arrays(args, ctx)
            return _structures.regroup(graph[1], iter(graph[0].run(arrays)))
        if entry.waits and not (entry.needs_symbols or block._op_hook):
            entry.waits -= 1
            entry.guard = entry.graph = None
            return block._on_arrays(args, ctx)
        return entry.renew(block, args, arrays, ctx)
