"""A symbol's executors, one for each context that has a part of the batch."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from widend import autograd, nd
from widend._errors import MXValueError, error_prefix
from widend._graph.executor import Executor, zeros_of
from widend._graph.nodes import Entry
from widend._graph.program import Goal, Inferred, Program
from widend._graph.specs import Shape, Spec
from widend.base import MXNetError
from widend.context import Context
from widend.module import _layouts
from widend.module._layouts import MIXED, Layout, Trace
from widend.module._parameters import Parameters
from widend.nd import NDArray
from widend.symbol import Symbol
from widend.symbol._binding import _open_shapes


@dataclasses.dataclass
class Settings:
    """What stays the same when the inputs' shapes change."""

    contexts: Sequence[Context]
    loads: Sequence[float]
    groups: Sequence[Mapping[str, Context] | None]
    param_names: list[str]
    has_states: bool
    requests: Mapping[str, str]
    parameters: Parameters


class Inputs(NamedTuple):
    specs: dict[str, Spec]
    layouts: dict[str, Layout]  # Of those that have samples.
    samples: int

    def resized(self, samples: int) -> dict[str, Spec]:
        specs = dict(self.specs)
        for name, layout in self.layouts.items():
            if layout != MIXED:
                shape = list(specs[name].shape or ())
                shape[layout.axis] = samples
                specs[name] = specs[name]._replace(shape=tuple(shape))
        return specs


class Part(NamedTuple):
    slot: int  # The position of its context.
    samples: slice
    found: Inferred


class ExecutorGroup:
    """Executors for one set of input shapes. It plans when it is made, and allocates in `bind`.

    A batch is split only if that is known not to change the result, or if the graph has the size
    of a part built in.
    """

    def __init__(
        self, symbol: Symbol, settings: Settings, inputs: Inputs, slices: Sequence[slice]
    ) -> None:
        self.symbol, self.settings, self.inputs = symbol, settings, inputs
        self.param_names, self.batch_size = settings.param_names, inputs.samples
        self._programs = [
            Program(symbol._heads, groups, ctx)
            for groups, ctx in zip(settings.groups, settings.contexts, strict=True)
        ]
        self.program = self._programs[0]
        self.arg_names, self.aux_names = self.program.arguments, self.program.auxiliary
        arrays = settings.parameters.arrays
        own = [name for name in self.param_names + self.aux_names if name in arrays]
        self._known = {name: Spec.of(arrays[name]) for name in own}
        self._traces: dict[int, Trace] = {}
        self.is_held_back = False  # Whether contexts are idle because of what the graph does.
        self.parts = self._plan([(i, s) for i, s in enumerate(slices) if s.stop > s.start])
        self.slices = [part.samples for part in self.parts]
        self.data_names: Sequence[str] = ()
        self.label_names: Sequence[str] = ()
        self.execs: list[Executor] = []
        self.results: list[list[NDArray]] = []

    def _infer(self, samples: int) -> Inferred:
        found = self.program.infer(self._known | self.inputs.resized(samples), Goal.WITH_DEFAULTS)
        if unknown := _open_shapes(found):
            raise MXValueError(f"bind: nothing decides the shapes of {unknown}; give them")
        return found

    def _shapes(self, samples: int) -> dict[Entry, Shape | None]:
        known = self._known | self.inputs.resized(samples)
        found = self.program.infer_internals(known, Goal.WITH_DEFAULTS)
        return {entry: spec.shape for entry, spec in found.items()}

    def _trace(self, samples: int) -> Trace:
        if samples not in self._traces:
            shapes = self._shapes(samples)
            self._traces[samples] = Trace(self.program.nodes, shapes, self.inputs.layouts, samples)
        return self._traces[samples]

    def _scales_to(self, samples: int) -> bool:
        try:
            return self._trace(self.batch_size).scales_to(self._shapes(samples), samples)
        except MXNetError:
            return False

    def _plan(self, slices: list[tuple[int, slice]]) -> list[Part]:
        def parts() -> list[Part]:
            return [Part(slot, own, self._infer(own.stop - own.start)) for slot, own in slices]

        def remember(found: Inferred) -> None:
            self._known |= {k: found.variables[k] for k in self.param_names + self.aux_names}

        try:
            whole = Part(0, slice(0, self.batch_size), self._infer(self.batch_size))
        except MXNetError:
            if len(slices) < 2 or MIXED in self.inputs.layouts.values():
                raise
            remember(parts()[0].found)
            return parts()
        remember(whole.found)
        if len(slices) < 2:
            return [whole]
        self.is_held_back = not (
            not self.settings.has_states
            and MIXED not in self.inputs.layouts.values()
            and self._trace(self.batch_size).can_split(self.symbol._heads)
            and all(map(self._scales_to, {own.stop - own.start for _, own in slices}))
        )
        return [whole] if self.is_held_back else parts()

    def _context(self, name: str, slot: int) -> Context:
        return self._programs[slot].context_of(name) or self.settings.contexts[slot]

    def bind(self, spare: Mapping[str, NDArray] | None = None) -> None:
        """Makes the executors. The `spare` arrays become parameters, where they are suitable."""
        arrays = self.settings.parameters.arrays
        for name, spec in self._known.items():
            if name not in arrays:
                ctx, own = self._context(name, 0), (spare or {}).get(name)
                fits = own is not None and Spec.of(own) == spec and own.context == ctx
                arrays[name] = own if own is not None and fits else zeros_of(spec, ctx)
        self.execs = [*map(self._executor, self.parts)]

    def _executor(self, part: Part) -> Executor:
        store, slot = self.settings.parameters, part.slot
        arrays, gradients = {}, {}
        for name, spec in part.found.variables.items():
            ctx, request = self._context(name, slot), self.settings.requests.get(name, "null")
            grad = None
            if name in self._known:
                arrays[name] = store.replica(name, slot, ctx, name in self.aux_names)
                if request != "null":
                    grad = store.gradient(name, slot, ctx, name in part.found.sparse_gradients)
            else:
                arrays[name] = zeros_of(spec, ctx)
                if request != "null":
                    grad = zeros_of(spec._replace(stype=0), ctx)
            gradients[name] = grad, request
        ctx = self.settings.contexts[slot]
        return Executor._of(self.symbol, self._programs[slot], ctx, arrays, gradients)

    def arrays_of(self, names: Sequence[str], kind: str = "arg_dict") -> list[list[Any]]:
        """For each name, a list with each executor's array."""
        dicts = [getattr(executor, kind) for executor in self.execs]
        return [[own[name] for own in dicts] for name in names]

    @property
    def param_arrays(self) -> list[list[NDArray]]:
        return self.arrays_of(self.param_names)

    @property
    def grad_arrays(self) -> list[list[NDArray | None]]:
        return self.arrays_of(self.param_names, "grad_dict")

    @property
    def aux_arrays(self) -> list[list[NDArray]]:
        return self.arrays_of(self.aux_names, "aux_dict")

    def _sliced(self, names: Sequence[str]) -> list[list[tuple[slice, NDArray]]]:
        return [list(zip(self.slices, own, strict=True)) for own in self.arrays_of(names)]

    @property
    def data_arrays(self) -> list[list[tuple[slice, NDArray]]]:
        return self._sliced(self.data_names)

    @property
    def label_arrays(self) -> list[list[tuple[slice, NDArray]]]:
        return self._sliced(self.label_names)

    def gradients(self) -> dict[str, list[NDArray]]:
        """What to sum for each parameter. An idle context may still hold what it has added up."""
        slots, stored = {part.slot for part in self.parts}, self.settings.parameters.gradients
        return {
            name: [x for slot, x in sorted(stored[name].items()) if req == "add" or slot in slots]
            for name in self.param_names
            if (req := self.settings.requests[name]) != "null"
        }

    def output_layouts(self) -> list[Layout | None]:
        first = self.slices[0]
        return [*map(self._trace(first.stop - first.start).layouts.get, self.symbol._heads)]

    def output_shapes(self) -> list[Shape | None]:
        shapes = [spec.shape for spec in self.parts[0].found.outputs]
        for i, layout in enumerate(self.output_layouts() if len(self.parts) > 1 else ()):
            axis, shape = max(layout.axis, 0) if layout else 0, list(shapes[i] or ())
            if shape:
                shape[axis] = sum((part.found.outputs[i].shape or ())[axis] for part in self.parts)
                shapes[i] = tuple(shape)
        return shapes

    def _cut(self, name: str, array: NDArray, part: slice) -> NDArray:
        own: NDArray = _layouts.cut(array, self.inputs.layouts.get(name), part, self.batch_size)
        return own

    def forward(self, arrays: Mapping[str, NDArray], is_train: bool) -> None:
        store = self.settings.parameters
        self.results = []
        with autograd.pause():
            store.refresh()
            self.results = [
                executor.forward(is_train, **{k: self._cut(k, x, own) for k, x in arrays.items()})
                for executor, own in zip(self.execs, self.slices, strict=True)
            ]
            for name, own in zip(self.aux_names, self.aux_arrays, strict=True) if is_train else ():
                store.average(name, own)

    def forward_first(
        self, arrays: Mapping[str, NDArray], samples: int, is_train: bool
    ) -> list[NDArray] | None:
        """The outputs for the first `samples` alone, if the graph takes them. Nothing changes."""
        if len(self.parts) > 1 or MIXED in self.inputs.layouts.values():
            return None
        if self.settings.has_states or not self._scales_to(samples):
            return None
        with autograd.pause():
            self.settings.parameters.refresh()
            executor, found = self.execs[0], self._infer(samples).variables
            own = {name: array.copy() for name, array in executor.aux_dict.items()}
            for name, array in executor.arg_dict.items():
                if name in arrays:
                    array = self._cut(name, arrays[name], slice(0, samples)).copyto(array.context)
                elif name not in self._known:
                    array = zeros_of(found[name], array.context)
                own[name] = array
            untrained = dict.fromkeys(own, (None, "null"))
            return Executor._of(self.symbol, self.program, executor._ctx, own, untrained).forward(
                is_train
            )

    def backward(self, out_grads: Sequence[NDArray | None]) -> None:
        if len(self.execs) == 1:
            self.execs[0].backward(list(out_grads))
            return
        layouts, shapes = self.output_layouts(), self.output_shapes()
        with error_prefix("backward: `out_grads`"):
            for i, grad in enumerate(out_grads):
                if grad is not None and [grad.shape] != shapes[i : i + 1]:
                    raise ValueError(f"has shape {grad.shape}, but the outputs have {shapes}")
                if grad is not None and layouts[i] == MIXED:
                    raise ValueError("cannot be split: the output has no axis of samples")
        for executor, own in zip(self.execs, self.slices, strict=True):
            pairs = zip(out_grads, layouts, strict=False)
            executor.backward(
                [x if x is None else _layouts.cut(x, how, own, self.batch_size) for x, how in pairs]
            )

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        results = self.results or [executor.outputs for executor in self.execs]
        outputs = [list(parts) for parts in zip(*results, strict=True)]
        if not merge_multi_context:
            return outputs
        if len(results) == 1:
            return list(results[0])
        return [*map(_layouts.join, outputs, self.output_layouts())]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        grads = self.arrays_of(self.data_names, "grad_dict")
        if not merge_multi_context:
            return grads
        return [
            parts[0]
            if len(parts) == 1 or parts[0] is None
            else _layouts.join(parts, self.inputs.layouts[name])
            if name in self.inputs.layouts
            else nd.add_n(*(part.as_in_context(parts[0].context) for part in parts))
            for name, parts in zip(self.data_names, grads, strict=True)
        ]

    def release(self) -> None:
        """Frees what the last forward pass kept for a backward pass."""
        for executor in self.execs:
            executor._latest = None
