"""Dropout, zoneout and residual connections."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _arguments, symbol
from widend._errors import MXTypeError, error_prefix
from widend.nd import NDArray
from widend.rnn._base import BaseRNNCell, RNNParams, Step, Weights, in_form, partly_known, time_axis
from widend.symbol import Symbol


def probability(value: float, op: str, name: str) -> float:
    with error_prefix(f"{op}: `{name}`"):
        if not 0 <= (number := _arguments.number(value)) <= 1:
            raise ValueError(f"must be from 0 to 1, not {number}")
    return number


class DropoutCell(BaseRNNCell):
    """Zeroes each input with the probability `dropout` while training. It has no states.

    `prefix` and `params` are as in `BaseRNNCell`.
    """

    def __init__(
        self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        self.dropout = probability(dropout, "DropoutCell", "dropout")

    @property
    def state_info(self) -> list[Any]:
        return []

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        return symbol.Dropout(inputs, p=self.dropout) if self.dropout else inputs, list(states)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        axis = time_axis(length, inputs, layout)
        inputs = in_form(merge_outputs, inputs, length, axis)
        if isinstance(inputs, Symbol):
            return self(inputs, [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(BaseRNNCell):
    """The base class of cells that change the steps of `base_cell`, and use its parameters."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        if not isinstance(base_cell, BaseRNNCell):
            raise MXTypeError(
                f"{type(self).__name__}: `base_cell` must be a cell, not {type(base_cell).__name__}"
            )
        super().__init__("", base_cell.params)
        self.base_cell = base_cell

    def reset(self) -> None:
        super().reset()
        self.base_cell.reset()

    @property
    def state_info(self) -> list[Any]:
        return self.base_cell.state_info

    @property
    def _channel_axis(self) -> int:
        return self.base_cell._channel_axis

    def begin_state(  # type: ignore[override]
        self, init_sym: Callable[..., Symbol] = symbol.zeros, **kwargs: Any
    ) -> list[Any]:
        """Returns the base cell's first states. `init_sym`, also called `func`, makes each."""
        return self.base_cell.begin_state(kwargs.pop("func", init_sym), **kwargs)

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        return self.base_cell.pack_weights(args)


class ZoneoutCell(ModifierCell):
    """While training, lets elements of `base_cell` keep their values from the step before.

    The probability is `zoneout_outputs` for the output, and `zoneout_states` for the states.
    """

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs = probability(zoneout_outputs, "ZoneoutCell", "zoneout_outputs")
        self.zoneout_states = probability(zoneout_states, "ZoneoutCell", "zoneout_states")
        self.prev_output: Symbol | None = None

    def reset(self) -> None:
        super().reset()
        self.prev_output = None

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        def mixed(rate: float, new: Any, old: Any) -> Any:
            return (
                symbol.where(symbol.Dropout(symbol.ones_like(new), p=rate), new, old)
                if rate
                else new
            )

        output, next_states = self.base_cell(inputs, states)
        if self.prev_output is None:
            rank = max((len(info["shape"]) for info in self.state_info[-1:] if info), default=2)
            self.prev_output = symbol.zeros(partly_known((0,) * rank))
        self.prev_output = mixed(self.zoneout_outputs, output, self.prev_output)
        pairs = zip(next_states, states, strict=True)
        return self.prev_output, [mixed(self.zoneout_states, new, old) for new, old in pairs]


def _plus_residual(output: Symbol, inputs: Symbol) -> Any:
    return symbol.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        output, next_states = self.base_cell(inputs, states)
        return _plus_residual(output, inputs), next_states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        axis = time_axis(length, inputs, layout)
        self.reset()
        outputs, states = self.base_cell.unroll(length, inputs, begin_state, layout, merge_outputs)
        inputs = in_form(isinstance(outputs, Symbol), inputs, length, axis)
        if isinstance(outputs, Symbol):
            return _plus_residual(outputs, inputs), states
        return [*map(_plus_residual, outputs, inputs)], states
