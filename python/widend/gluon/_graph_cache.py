"""When a hybridized block runs as a graph. Its code on arrays defines what it must give.

So the code first runs on arrays. If that changes nothing which the code can read, and a trace on
symbols raises no doubt, the graph stands for it until something changes. Otherwise the block goes
on running its code, and its children decide for themselves.
"""

import contextlib
import operator
import threading
from collections.abc import Hashable, Sequence
from typing import Any

from widend._graph.specs import Spec
from widend._native import _runtime
from widend._np_shape import is_np_shape
from widend.context import Context
from widend.gluon import _structures
from widend.gluon._guards import Guard, guard_of
from widend.gluon._running_statistics import RunningStatistics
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
        self.needs_symbols = self.needs_elements = self.has_run_on_arrays = False
        self.calls = self.attempts = self.waits = 0

    def renew(self, block: Any, args: Sequence[Any], arrays: list[NDArray], ctx: Context) -> Any:
        self.guard = self.graph = None
        self.needs_elements = False
        self.attempts = 0 if self.calls >= _WORTHWHILE_CALLS else self.attempts + 1
        self.calls, self.waits = 0, (1 << min(self.attempts, 12)) >> _PROMPT_ATTEMPTS
        self.inputs, self.outputs = [*map(Spec.of, arrays)], None
        guard = guard_of(block)
        if self.needs_symbols:
            return self._on_symbols(block, self._traced(block), guard, arrays, ctx)
        is_candidate = not (guard.is_volatile or guard.tells_symbols)
        if is_candidate and block._op_hook:  # Only a graph shows its operators.
            if traced := self._traced_alike(block, guard):
                return self._on_symbols(block, traced, guard, arrays, ctx)
            is_candidate = False
        running = RunningStatistics(block)
        probing.is_on = is_candidate
        try:
            results = block._on_arrays(args, ctx)
        except Exception as error:
            return self._after_failure(error, block, guard, running, arrays, ctx)
        finally:
            probing.is_on = False
        self.has_run_on_arrays = True
        outputs: list[NDArray] = []
        try:
            structure = _structures.flatten(results, outputs)
        except TypeError:
            is_candidate = False
        self.outputs = [Spec.of(x) for x in outputs if isinstance(x, NDArray)]
        if not guard.holds():
            return results
        is_candidate = is_candidate and self._are_unchanged(args, arrays)
        traced = self._traced_alike(block, guard) if is_candidate else None
        if traced and traced.structure == structure and guard.holds():
            with contextlib.suppress(Exception):  # Inference may refuse what arrays allow.
                if traced.would_give(self.inputs, self.outputs):
                    self.graph = Bound(traced.program, traced.sources, ctx), structure
                    self.needs_elements = traced.needs_elements
        self.guard = guard
        infers = not (_runtime.is_training() or _runtime.is_recording())
        if self.graph and traced and infers and traced.rounds_otherwise and self.suits(arrays):
            # This call gives the same bits as the next will.
            return _structures.regroup(structure, iter(self.graph[0].run(arrays)))
        return results

    def suits(self, arrays: list[NDArray]) -> bool:
        """On arrays, a loop over no rows has no stacks, and a sparse array has sparse rows."""
        return not self.needs_elements or all(x.size and x.stype == "default" for x in arrays)

    def _are_unchanged(self, args: Sequence[Any], arrays: list[NDArray]) -> bool:
        now: list[NDArray] = []
        try:
            is_alike = _structures.flatten(args, now) == self.structure
        except TypeError:
            return False
        return is_alike and all(map(operator.is_, now, arrays))

    def _traced(self, block: Any) -> Traced:
        return Traced(block._on_symbols, self.structure, len(self.inputs), block._static_alloc)

    def _traced_alike(self, block: Any, guard: Guard) -> Traced | None:
        """None if the code needs arrays, or may mean something else on symbols."""
        try:
            traced = self._traced(block)
        except Exception:
            return None
        if guard.tells_lists and any(len(node.entries()) > 1 for node in traced.program.nodes):
            return None
        return None if traced.trace.doubts else traced

    def _after_failure(
        self,
        error: Exception,
        block: Any,
        guard: Guard,
        running: RunningStatistics,
        arrays: list[NDArray],
        ctx: Context,
    ) -> Any:
        """Code that has only ever been hybridized may use what symbols alone have."""
        with contextlib.suppress(Exception):  # The first error is the one that arrays give.
            traced = self._traced(block)
            is_suspect = traced.trace.splits_arrays or traced.has_open_shapes
            would_differ = self.has_run_on_arrays and traced.trace.doubts
            if not would_differ and (is_suspect or isinstance(error, (TypeError, AttributeError))):
                running.restore(traced.program.auxiliary)
                results = self._on_symbols(block, traced, guard, arrays, ctx)
                self.needs_symbols = True
                return results
        raise error

    def _on_symbols(
        self, block: Any, traced: Traced, guard: Guard, arrays: list[NDArray], ctx: Context
    ) -> Any:
        """`guard` is from before the trace."""
        if any(own._deferred_init for own in traced.parameters):
            traced.infer_shapes(arrays)
            for own in traced.parameters:
                own._finish_deferred_init()
        graph = Bound(traced.program, traced.sources, ctx)
        results = _structures.regroup(traced.structure, iter(graph.run(arrays, block._op_hook)))
        if not (guard.is_volatile or block._op_hook) and guard.holds():
            self.guard, self.graph = guard, (graph, traced.structure)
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
        key = structure, ctx._key, is_training, _runtime.is_recording(), is_np_shape()
        entry = self.entries.get(key)
        if entry is None:
            if len(self.entries) >= MOST_GRAPHS:
                return block._on_arrays(args, ctx)
            for other in [*self.entries.values()]:  # They may hold arrays on a former device.
                if (old := other.guard) and not old.holds():
                    other.guard = other.graph = None
            entry = self.entries[key] = Entry(structure)
        self.latest[is_training] = entry
        guard, graph = entry.guard, entry.graph
        if guard and guard.holds() and guard is entry.guard:
            entry.calls += 1
            if graph is None or (entry.needs_elements and not entry.suits(arrays)):
                return block._on_arrays(args, ctx)
            return _structures.regroup(graph[1], iter(graph[0].run(arrays)))
        if entry.waits and not (entry.needs_symbols or block._op_hook):
            entry.waits -= 1
            entry.guard = entry.graph = None
            return block._on_arrays(args, ctx)
        return entry.renew(block, args, arrays, ctx)
