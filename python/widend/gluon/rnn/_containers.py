"""Cells that are made of several others."""

import itertools
from typing import Any

from widend._errors import MXTypeError
from widend.gluon.rnn._base import HybridRecurrentCell, RecurrentCell, Step
from widend.gluon.rnn._sequences import (
    StateMaker,
    _mask_sequence_variable_length,
    check_states,
    in_form,
    is_tensor,
)


def checked_cell(owner: Any, cell: Any) -> RecurrentCell:
    if not isinstance(cell, RecurrentCell):
        raise MXTypeError(f"{type(owner).__name__}: takes a cell, not {type(cell).__name__}")
    return cell


class _Container(RecurrentCell):
    def state_info(self, batch_size: int = 0) -> list[Any]:
        return [info for cell in self._children.values() for info in cell.state_info(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: StateMaker | None = None, **kwargs: Any
    ) -> list[Any]:
        kwargs |= {"batch_size": batch_size} | ({} if func is None else {"func": func})
        return [state for cell in self._children.values() for state in cell.begin_state(**kwargs)]

    def _with_states(self, states: Any) -> list[tuple[Any, list[Any]]]:
        """Each cell, with its share of the states."""
        counts = [(cell, len(cell.state_info())) for cell in self._children.values()]
        check_states(self, states, sum(count for _, count in counts))
        rest = iter(states)
        return [(cell, [*itertools.islice(rest, count)]) for cell, count in counts]


class _Stack(_Container):
    def add(self, cell: RecurrentCell) -> None:
        """Puts `cell` on top of the stack."""
        self.register_child(checked_cell(self, cell))

    def __len__(self) -> int:
        return len(self._children)

    def __getitem__(self, i: int) -> Any:
        return self._children[i] if isinstance(i, str) else [*self._children.values()][i]

    def __repr__(self) -> str:
        lines = (f"({key}): {cell!r}".replace("\n", "\n  ") for key, cell in self._children.items())
        return "{}(\n{}\n)".format(type(self).__name__, "\n".join(lines))

    def _step(self, inputs: Any, states: Any) -> Step:
        following = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def _unroll(
        self, F: Any, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid: Any
    ) -> Step:
        last = []
        for number, (cell, own) in enumerate(self._with_states(states), 1):
            inputs, own = cell.unroll(
                length,
                inputs=inputs,
                begin_state=own,
                layout=layout,
                merge_outputs=merge if number == len(self) else None,
                valid_length=valid,
            )
            last += own
        return in_form(F, merge, inputs, length, layout.index("T")), last


class SequentialRNNCell(_Stack):
    """A stack of cells, each fed by the one before. `prefix` and `params` are those of `Block`."""

    def forward(self, inputs: Any, states: Any) -> Any:
        self._count_step()
        return self._step(inputs, states)


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A `SequentialRNNCell` that is a hybrid block. `prefix` and `params` are those of `Block`."""

    _steps_without_graph = True

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        """One step of each cell, from `inputs` and `states`, with the operators of `F`."""
        return self._step(inputs, states)


def _reversed(F: Any, steps: list[Any], valid_length: Any) -> Any:
    """Each sample's own steps backwards, and then its padding."""
    if valid_length is None:
        return steps[::-1]
    whole = F.SequenceReverse(F.stack(*steps, axis=0), valid_length, use_sequence_length=True)
    return in_form(F, False, whole, len(steps), 0)


class BidirectionalCell(_Container, HybridRecurrentCell):
    """Unrolls `l_cell` forwards and `r_cell` backwards, and joins their outputs' channels.

    The outputs' names start with `output_prefix`. It cannot take a single step.
    """

    def __init__(
        self,
        l_cell: RecurrentCell,
        r_cell: RecurrentCell,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__(prefix="")
        self.register_child(checked_cell(self, l_cell), "l_cell")
        self.register_child(checked_cell(self, r_cell), "r_cell")
        self._output_prefix = output_prefix

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._children.values())

    def forward(self, inputs: Any, states: Any) -> Any:
        raise NotImplementedError("BidirectionalCell needs the whole sequence: use unroll")

    def _channel_axis(self) -> int:
        layouts = [(info or {}).get("__layout__", "") for info in self.state_info()]
        return next((own.index("C") for own in layouts[-1:] if own[:1] == "N" and "C" in own), 1)

    def _unroll(
        self, F: Any, length: int, inputs: Any, states: Any, layout: str, merge: Any, valid: Any
    ) -> Step:
        axis, channels = layout.index("T"), self._channel_axis()
        steps = in_form(F, False, inputs, length, axis)
        backwards = _reversed(F, steps, valid)
        (l_cell, l_states), (r_cell, r_states) = self._with_states(states)
        left, l_states = l_cell.unroll(length, steps, l_states, layout, merge, valid)
        right, r_states = r_cell.unroll(length, backwards, r_states, layout, False, valid)
        right, merge = _reversed(F, right, valid), is_tensor(left)
        if merge:
            outputs = F.concat(
                left,
                F.stack(*right, axis=axis),
                dim=channels + (axis <= channels),
                name=f"{self._output_prefix}out",
            )
        else:
            outputs = [
                F.concat(*pair, dim=channels, name=f"{self._output_prefix}t{step}")
                for step, pair in enumerate(zip(left, right, strict=True))
            ]
        outputs = _mask_sequence_variable_length(F, outputs, length, valid, axis, merge)
        return outputs, [*l_states, *r_states]
