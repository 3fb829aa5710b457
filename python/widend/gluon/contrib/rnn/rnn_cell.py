"""Variational dropout, the LSTM cell with a projection, and unrolling to any length."""

from collections.abc import Sequence
from typing import Any

from widend import _errors, autograd
from widend.gluon import _parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon.rnn import _cells, _modifiers, _sequences
from widend.gluon.rnn._base import RecurrentCell, Step
from widend.gluon.rnn._modifiers import ModifierCell
from widend.gluon.rnn._sequences import (
    _format_sequence,
    _get_begin_state,
    _mask_sequence_variable_length,
)
from widend.io import _base
from widend.nd import NDArray
from widend.rnn import _modifiers as _rnn_modifiers

__all__ = ["LSTMPCell", "VariationalDropoutCell", "dynamic_unroll"]


def _dropped_alike(F: Any, sequence: Any, rate: float, axis: int) -> Any:
    """With one mask for all steps."""
    return F.Dropout(sequence, p=rate, axes=(axis,)) if rate else sequence


class VariationalDropoutCell(ModifierCell):
    """Dropout around `base_cell`, with the same masks at each step until `reset`.

    The probability is `drop_inputs` for the input, `drop_states` for the first state, and
    `drop_outputs` for the output.
    """

    _carries = ("drop_inputs_mask", "drop_states_mask", "drop_outputs_mask")
    _steps_without_graph = True

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        op = type(self).__name__
        self.drop_inputs = _rnn_modifiers.probability(drop_inputs, op, "drop_inputs")
        self.drop_states = _rnn_modifiers.probability(drop_states, op, "drop_states")
        self.drop_outputs = _rnn_modifiers.probability(drop_outputs, op, "drop_outputs")
        if drop_states:
            _modifiers.require_steps(self, base_cell)
        super().__init__(base_cell)

    def _alias(self) -> str:
        return "vardrop"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def _masked(self, F: Any, values: Any, rate: float, name: str) -> Any:
        # A mask that training left must not act in inference, nor the other way round.
        if not rate or (isinstance(values, NDArray) and not autograd.is_training()):
            return values
        if (mask := self._recall(name, values)) is None:
            mask = self._carried()[name] = F.Dropout(F.ones_like(values), p=rate)
        return values * mask

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        """One step from `inputs` and `states`, with the operators of `F`."""
        if self.drop_states:
            states = [self._masked(F, states[0], self.drop_states, "drop_states_mask"), *states[1:]]
        inputs = self._masked(F, inputs, self.drop_inputs, "drop_inputs_mask")
        output, states = self.base_cell(inputs, states)
        return self._masked(F, output, self.drop_outputs, "drop_outputs_mask"), states

    def _unroll(
        self, F: Any, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid: Any
    ) -> Step:
        if self.drop_states:
            return super()._unroll(F, length, inputs, states, layout, merge, valid)
        axis = layout.index("T")
        inputs = _dropped_alike(
            F, _sequences.in_form(F, True, inputs, length, axis), self.drop_inputs, axis
        )
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, True, valid)
        outputs = _dropped_alike(F, outputs, self.drop_outputs, axis)
        return _sequences.in_form(F, merge, outputs, length, axis), states


class LSTMPCell(_cells.DenseCell):
    __doc__ = f"""An LSTM cell of `hidden_size` units, whose output has `projection_size`.

`h2r_weight_initializer` fills the projection's weight.
{_cells.PARAMETERS}"""
    _mode = "lstm"
    _names_all_nodes = False

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        self._projection_size = _base.at_least(1, projection_size, "LSTMPCell", "projection_size")
        self._h2r_weight_initializer = h2r_weight_initializer
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)

    def _alias(self) -> str:
        return "lstmp"

    def __repr__(self) -> str:
        return self._repr(f" -> {self._projection_size}")

    def _state_sizes(self) -> list[int]:
        return [self._projection_size, self._hidden_size]

    def _further_weights(self) -> dict[str, tuple[Sequence[int], Any]]:
        return {"h2r_weight": (self._state_sizes(), self._h2r_weight_initializer)}

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        """An unnamed node is called after its operator, which is this one in MXNet's graphs."""
        return F.Activation(inputs, act_type=activation, **kwargs)

    def hybrid_forward(  # type: ignore[override]
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        h2r_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        """One step from `inputs` and `states`, with the operators of `F`.

        `i2h_weight`, `h2h_weight`, `h2r_weight`, `i2h_bias` and `h2h_bias` are its parameters.
        """
        t, i2h, h2h = self._products(F, inputs, states, i2h_weight, h2h_weight, i2h_bias, h2h_bias)
        hidden, memory = self._lstm(F, t, i2h, h2h, states, "hidden")[1]
        output = F.FullyConnected(
            hidden, h2r_weight, num_hidden=self._projection_size, no_bias=True, name=f"{t}out"
        )
        return output, [output, memory]


def dynamic_unroll(
    cell: RecurrentCell,
    inputs: Any,
    begin_state: Any,
    drop_inputs: float = 0,
    drop_outputs: float = 0,
    layout: str = "TNC",
    valid_length: Any = None,
) -> Step:
    """Unrolls `cell` in a loop, so that one graph serves `inputs` of any number of steps.

    `drop_inputs` and `drop_outputs` are the rates of dropout with one mask for all steps.
    `begin_state`, `layout` and `valid_length` are those of `unroll`. The outputs are merged.
    """
    _parameter.checked_choice("dynamic_unroll: `layout`", layout[:2], ("TN", "NT"))
    if not _sequences.is_tensor(inputs):
        raise _errors.MXTypeError(
            f"dynamic_unroll: `inputs` must be an NDArray or a Symbol, not {type(inputs).__name__}"
        )
    inputs, axis, F, batch_size = _format_sequence(None, inputs, layout, True)

    def step(row: Any, states: Any) -> Step:
        output, states = cell(row, states)
        return [output, *(() if valid_length is None else states)], list(states)

    cell.reset()
    states = _get_begin_state(cell, F, begin_state, inputs, batch_size, layout)
    inputs = _dropped_alike(F, inputs, drop_inputs, axis)
    try:
        rows = F.swapaxes(inputs, dim1=0, dim2=1) if axis else inputs
        (outputs, *histories), states = F.contrib.foreach(step, rows, states)
    finally:
        cell._end_sequence()
    if valid_length is not None:
        states = _sequences.last_states(F, histories, valid_length)
    outputs = F.swapaxes(outputs, dim1=0, dim2=1) if axis else outputs
    outputs = _dropped_alike(F, outputs, drop_outputs, axis)
    return _mask_sequence_variable_length(F, outputs, 0, valid_length, axis, True), states
