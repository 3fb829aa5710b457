"""Dropout, zoneout and residual connections."""

from collections.abc import Sequence
from typing import Any

from widend import symbol
from widend._errors import MXAssertionError
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon.rnn._base import HybridRecurrentCell, RecurrentCell, Step
from widend.gluon.rnn._containers import BidirectionalCell, checked_cell
from widend.gluon.rnn._sequences import (
    StateMaker,
    _mask_sequence_variable_length,
    in_form,
    is_tensor,
)
from widend.nd import NDArray
from widend.rnn._modifiers import probability


class DropoutCell(HybridRecurrentCell):
    """While training, zeroes each input with the probability `rate`. It has no states.

    The mask is shared along `axes`. `prefix` and `params` are those of `Block`.
    """

    _steps_without_graph = True

    def __init__(
        self,
        rate: float,
        axes: Sequence[int] = (),
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        self._rate, self._axes = probability(rate, type(self).__name__, "rate"), axes
        super().__init__(prefix, params)

    def _alias(self) -> str:
        return "dropout"

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        """Returns `inputs` after the Dropout of `F`, and `states` as they are."""
        if self._rate:
            inputs = F.Dropout(
                inputs, p=self._rate, axes=self._axes, name=f"{self._step_name()}fwd"
            )
        return inputs, states

    def _unroll(
        self, F: Any, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid: Any
    ) -> Step:
        axis = layout.index("T")
        inputs = in_form(F, merge, inputs, length, axis)
        if not is_tensor(inputs):
            return super()._unroll(F, length, inputs, states, layout, merge, valid)
        outputs, _ = self.hybrid_forward(F, inputs, states)
        return _mask_sequence_variable_length(F, outputs, length, valid, axis, True), states


class ModifierCell(HybridRecurrentCell):
    """The base class of cells that change the steps of `base_cell`, and have its parameters."""

    def __init__(self, base_cell: RecurrentCell) -> None:
        super().__init__(prefix=checked_cell(self, base_cell).prefix + self._alias())
        base_cell._modified = True
        self.base_cell = base_cell

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"

    @property
    def params(self) -> ParameterDict:
        """The base cell's own parameters."""
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return self.base_cell.state_info(batch_size)

    def begin_state(  # type: ignore[override]
        self, func: StateMaker | None = None, **kwargs: Any
    ) -> list[Any]:
        """Returns the base cell's first states. Here `func` is `sym.zeros` by default."""
        return self.base_cell.begin_state(func=symbol.zeros if func is None else func, **kwargs)

    def _recall(self, name: str, like: Any) -> Any:
        """What an earlier step kept. Another kind or shape of tensor starts another sequence."""
        kept = self._carried().get(name)
        if isinstance(like, NDArray):
            return kept if isinstance(kept, NDArray) and kept.shape == like.shape else None
        return kept if isinstance(kept, symbol.Symbol) else None


def require_steps(modifier: Any, base_cell: Any) -> None:
    if isinstance(base_cell, BidirectionalCell):
        raise MXAssertionError(
            f"{type(modifier).__name__}: a BidirectionalCell takes no single steps; modify the two "
            "cells inside it"
        )


class ZoneoutCell(ModifierCell):
    """While training, lets elements of `base_cell` keep their values from the step before.

    The probability is `zoneout_outputs` for the output, and `zoneout_states` for the states.
    """

    _carries = ("_prev_output",)
    _steps_without_graph = True

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        require_steps(self, base_cell)
        self.zoneout_outputs = probability(zoneout_outputs, "ZoneoutCell", "zoneout_outputs")
        self.zoneout_states = probability(zoneout_states, "ZoneoutCell", "zoneout_states")
        super().__init__(base_cell)

    def _alias(self) -> str:
        return "zoneout"

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell})"

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        """One step from `inputs` and `states`, with the operators of `F`."""

        def mixed(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, following = self.base_cell(inputs, states)
        if self.zoneout_outputs:
            before = self._recall("_prev_output", output)
            before = F.zeros_like(output) if before is None else before
            output = self._carried()["_prev_output"] = mixed(self.zoneout_outputs, output, before)
        pairs = zip(following, states, strict=True)
        return output, [mixed(self.zoneout_states, new, old) for new, old in pairs]


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    _steps_without_graph = True

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        """One step from `inputs` and `states`, with the operators of `F`."""
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"{self._step_name()}fwd"), states

    def _unroll(
        self, F: Any, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid: Any
    ) -> Step:
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, merge, valid)
        merge, axis = is_tensor(outputs), layout.index("T")
        inputs = _mask_sequence_variable_length(F, inputs, length, valid, axis, merge)
        if merge:
            return F.elemwise_add(outputs, inputs), states
        return [*map(F.elemwise_add, outputs, inputs)], states
