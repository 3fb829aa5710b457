"""What all cells share: first states, counting steps, and unrolling."""

import weakref
from typing import Any

from widend._graph import tracing
from widend.gluon._block import Block
from widend.gluon._hybrid_block import HybridBlock
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon.rnn._sequences import (
    StateMaker,
    _format_sequence,
    _get_begin_state,
    _mask_sequence_variable_length,
    in_form,
    last_states,
    make_state,
    time_axis,
)
from widend.io._base import at_least
from widend.nd import NDArray

# An output, or a sequence of them; and the states.
Step = tuple[Any, list[Any]]

# These attributes only number nodes. A graph is dropped when an attribute changes that its code
# names, so our code reaches them through constants; a subclass that names one has it watched.
_STEPS, _STATES = "_counter", "_init_counter"
_CARRIED_IN: weakref.WeakKeyDictionary[tracing.Trace, dict[Any, dict[str, Any]]]
_CARRIED_IN = weakref.WeakKeyDictionary()


class RecurrentCell(Block):
    """The base class of cells. A subclass has `state_info`, and is called for one step.

    `prefix` and `params` are those of `Block`.
    """

    _carries: tuple[str, ...] = ()  # The attributes that hold tensors from one step to the next.

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._modified = False
        self._counter = self._init_counter = -1
        self.reset()

    def _inner_cells(self) -> list[Any]:
        return [own for own in self._children.values() if isinstance(own, RecurrentCell)]

    def _carried(self) -> dict[str, Any]:
        """A trace has its own, so that it neither sees nor disturbs a sequence of arrays."""
        if trace := tracing.current.trace:
            return _CARRIED_IN.setdefault(trace, {}).setdefault(id(self), {})
        return vars(self)

    def _end_sequence(self) -> None:
        self._carried().update(dict.fromkeys(self._carries))
        for cell in self._inner_cells():
            cell._end_sequence()

    def reset(self) -> None:
        """Starts another sequence: steps are numbered from 0 again, and masks are drawn anew."""
        vars(self).update({_STEPS: -1, _STATES: -1})
        self._carried().update(dict.fromkeys(self._carries))
        for cell in self._inner_cells():
            cell.reset()

    def _count_step(self) -> None:
        vars(self)[_STEPS] += 1

    def _step_name(self) -> str:
        return f"t{vars(self)[_STEPS]}_"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        """Returns a dictionary for each state, with its `shape` for `batch_size`."""
        raise NotImplementedError(f"{type(self).__name__} must define `state_info`")

    def _state_dtype(self) -> dict[str, Any]:
        return {}

    def begin_state(
        self, batch_size: int = 0, func: StateMaker | None = None, **kwargs: Any
    ) -> list[Any]:
        """Returns the states before the first step. For symbols, `batch_size` may be 0: unknown.

        `func`, by default `nd.zeros`, makes each from a name, a shape and the keywords.
        """
        states = []
        for info in self.state_info(batch_size):
            vars(self)[_STATES] += 1
            name = f"{self._prefix}begin_state_{vars(self)[_STATES]}"
            states.append(make_state(func, name, self._state_dtype() | (info or {}) | kwargs))
        return states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """Runs it on a whole sequence. Returns the outputs, and the states after the last step.

        Parameters
        ----------
        length
            The number of steps.
        inputs
            One array or symbol for the whole sequence, or a list with one for each step.
        begin_state
            The states before the first step, by default zeros.
        layout
            'NTC' or 'TNC': the order of batch, time and channels in a whole sequence.
        merge_outputs
            True for one array or symbol, False for a list, and None for whichever costs less.
        valid_length
            Each sample's own number of steps, at least 1. Its later outputs are zeros, and its
            states are those at its end.
        """
        at_least(1, length, "unroll", "length")
        time_axis(layout, valid_length)
        inputs, _, F, batch_size = _format_sequence(length, inputs, layout, None)
        self.reset()
        try:
            states = _get_begin_state(self, F, begin_state, inputs, batch_size, layout)
            return self._unroll(F, length, inputs, states, layout, merge_outputs, valid_length)
        finally:
            self._end_sequence()

    def _unroll(
        self, F: Any, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid: Any
    ) -> Step:
        axis, outputs, history = layout.index("T"), [], []
        for step in in_form(F, False, inputs, length, axis):
            output, states = self(step, states)
            outputs.append(output)
            if valid is not None:
                history.append(list(states))
        if valid is not None:
            stacks = [F.stack(*own, axis=0) for own in zip(*history, strict=True)]
            states = last_states(F, stacks, valid)
        return _mask_sequence_variable_length(F, outputs, length, valid, axis, merge), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if activation in ("tanh", "relu", "sigmoid", "softsign"):
            return getattr(F, activation)(inputs, **kwargs)
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs) if isinstance(activation, Block) else activation(inputs, **kwargs)

    def forward(self, inputs: Any, states: Any) -> Any:
        """Returns the output and the next states, for one step's `inputs` and the `states`."""
        self._count_step()
        return super().forward(inputs, states)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell whose step is `hybrid_forward`. `prefix` and `params` are those of `Block`."""

    # Whether it does too little itself, or changes too often, for a graph of one step to pay.
    _steps_without_graph = False

    def forward(self, inputs: Any, states: Any) -> Any:
        self._count_step()
        # One call goes the usual way, from which `export` learns what the cell takes.
        if self._steps_without_graph and self._graphs.latest and isinstance(inputs, NDArray):
            return self._on_arrays((inputs, states), inputs.context)
        return HybridBlock.forward(self, inputs, states)
