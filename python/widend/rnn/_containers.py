"""Cells that are made of several others."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import symbol
from widend._errors import MXTypeError
from widend.nd import NDArray
from widend.rnn._base import BaseRNNCell, RNNParams, Step, Weights, in_form, time_axis
from widend.symbol import Symbol


class _Container(BaseRNNCell):
    def __init__(self, params: RNNParams | None) -> None:
        super().__init__("", params)
        self._cells: list[BaseRNNCell] = []

    def _add(self, cell: BaseRNNCell) -> None:
        if not isinstance(cell, BaseRNNCell):
            raise MXTypeError(f"{type(self).__name__}: needs a cell, not {type(cell).__name__}")
        self._cells.append(cell)
        self.params._params.update(cell.params._params)

    def reset(self) -> None:
        super().reset()
        for cell in self._cells:
            cell.reset()

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    @property
    def _channel_axis(self) -> int:
        return next((cell._channel_axis for cell in reversed(self._cells) if cell.state_info), 1)

    def begin_state(self, func: Callable[..., Symbol] = symbol.zeros, **kwargs: Any) -> list[Any]:
        kwargs |= {} if func is symbol.zeros else {"func": func}  # A cell may have its own default.
        return [state for cell in self._cells for state in cell.begin_state(**kwargs)]

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)

    def _by_cell(self, states: Sequence[Any]) -> list[list[Any]]:
        rest = iter(states)
        return [[*itertools.islice(rest, len(cell.state_info))] for cell in self._cells]


class SequentialRNNCell(_Container):
    """A stack of cells, each fed by the one before. `params` collects their variables."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__(params)

    def add(self, cell: BaseRNNCell) -> None:
        """Puts `cell` on top of the stack."""
        self._add(cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        self._counter += 1
        next_states = []
        for cell, own in zip(self._cells, self._by_cell(states), strict=True):
            inputs, own = cell(inputs, own)
            next_states += own
        return inputs, next_states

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
        first, last = self._by_cell(self._first_states(begin_state)), []
        for number, (cell, own) in enumerate(zip(self._cells, first, strict=True), 1):
            merged = merge_outputs if number == len(self._cells) else None
            inputs, own = cell.unroll(
                length, inputs=inputs, begin_state=own, layout=layout, merge_outputs=merged
            )
            last += own
        return in_form(merge_outputs, inputs, length, axis), last


class BidirectionalCell(_Container):
    """Runs `l_cell` forwards and `r_cell` backwards, and joins their outputs' channels.

    The outputs' names start with `output_prefix`, and `params` collects the variables. `unroll`
    gives a list of last states for each direction.
    """

    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._add(l_cell)
        self._add(r_cell)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        raise NotImplementedError("BidirectionalCell needs the whole sequence: use unroll")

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
        steps = in_form(False, inputs, length, axis)
        first = self._by_cell(self._first_states(begin_state))
        (left, left_states), (right, right_states) = (
            cell.unroll(length, steps[::order], own, layout, merge_outputs)
            for cell, own, order in zip(self._cells, first, (1, -1), strict=True)
        )
        prefix, channels = self._output_prefix, self._channel_axis
        if isinstance(left, Symbol) and isinstance(right, Symbol):
            right = symbol.reverse(right, axis=axis)
            outputs = symbol.Concat(left, right, dim=channels + 1, name=f"{prefix}out")
        else:
            left, right = (
                list(symbol.SliceChannel(own, axis=axis, num_outputs=length, squeeze_axis=1))
                if isinstance(own, Symbol)
                else own
                for own in (left, right)
            )
            outputs = [
                symbol.Concat(*pair, dim=channels, name=f"{prefix}t{step}")
                for step, pair in enumerate(zip(left, right[::-1], strict=True))
            ]
        return outputs, [left_states, right_states]
