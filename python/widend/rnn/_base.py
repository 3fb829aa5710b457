"""What all cells share: parameters, first states, and unrolling."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import nd, symbol
from widend._errors import MXTypeError, MXValueError
from widend._np_shape import is_np_shape
from widend.io._base import at_least
from widend.nd import NDArray
from widend.symbol import Symbol

Weights = dict[str, NDArray]
# An output, or a sequence of them; and the states.
Step = tuple[Any, list[Any]]


class RNNParams:
    """The variables of cells, whose names start with `prefix`. Cells given one share weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """Returns the variable `name`, which the first call makes with `sym.var`'s keywords."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = symbol.var(name, **kwargs)
        return self._params[name]


def time_axis(length: int, inputs: Any, layout: str) -> int:
    """Checks the arguments of `unroll`."""
    at_least(1, length, "unroll", "length")
    if not isinstance(layout, str) or layout[:2] not in ("NT", "TN"):
        raise MXValueError(f"unroll: `layout` must be 'NTC' or 'TNC', not {layout!r}")
    if isinstance(inputs, Symbol):
        if (count := len(inputs.list_outputs())) != 1:
            raise MXValueError(f"unroll: `inputs` is a group of {count}; give list(inputs)")
    elif not isinstance(inputs, Sequence) or not all(isinstance(x, Symbol) for x in inputs):
        raise MXTypeError(
            f"unroll: `inputs` must be a symbol or a list of them, not {type(inputs).__name__}"
        )
    elif len(inputs) != length:
        raise MXValueError(f"unroll: `length` is {length}, but there are {len(inputs)} `inputs`")
    return layout.index("T")


def in_form(merged: bool | None, sequence: Any, length: int, axis: int) -> Any:
    """A sequence as one symbol, as a list of steps, or for None as it is."""
    if isinstance(sequence, Symbol):
        if merged or merged is None:
            return sequence
        return list(symbol.split(sequence, axis=axis, num_outputs=length, squeeze_axis=1))
    if not merged:
        return list(sequence)
    return symbol.Concat(*[symbol.expand_dims(step, axis=axis) for step in sequence], dim=axis)


def partly_known(shape: Sequence[int]) -> tuple[int, ...]:
    """A shape whose zeros are to be inferred, whichever way unknown extents are spelt now."""
    return tuple(extent or -is_np_shape() for extent in shape)


def popped(weights: Weights, name: str, op: str) -> NDArray:
    if name not in weights:
        raise MXValueError(f"{op}: `args` has no array {name!r}")
    return weights.pop(name)


class BaseRNNCell:
    """The base class of cells. A subclass has `state_info`, and is called for one step.

    The names of its nodes start with `prefix`. Its variables come from `params`, an `RNNParams`,
    or from a new one.
    """

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix = prefix
        self._params = RNNParams(prefix) if params is None else params
        self._counter = self._init_counter = -1

    def reset(self) -> None:
        """Numbers steps and first states from 0 again, for another graph."""
        self._counter = self._init_counter = -1

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        """Returns the output and the next states, for one step's `inputs` and the `states`."""
        raise NotImplementedError(f"{type(self).__name__} does not define a step")

    @property
    def params(self) -> RNNParams:
        """The cell's variables."""
        return self._params

    @property
    def state_info(self) -> list[Any]:
        """A dictionary for each state, with its `shape` and `__layout__`. The batch is 0."""
        raise NotImplementedError(f"{type(self).__name__} does not define state_info")

    @property
    def state_shape(self) -> list[tuple[int, ...]]:
        """The shape of each state. The batch is 0."""
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    @property
    def _channel_axis(self) -> int:
        return 1

    def begin_state(self, func: Callable[..., Symbol] = symbol.zeros, **kwargs: Any) -> list[Any]:
        """Returns the states before the first step, with a batch that is inferred from their use.

        `func`, such as `sym.zeros` or `sym.var`, makes each from a name, a shape and the keywords.
        """
        states = []
        for info in self.state_info:
            self._init_counter += 1
            settings = kwargs | (info or {})
            if info and "shape" in info:
                settings["shape"] = partly_known(info["shape"])
            states.append(func(name=f"{self._prefix}begin_state_{self._init_counter}", **settings))
        return states

    def _gate_arrays(self) -> dict[str, list[str]]:
        """The name of each array that holds all gates, and those of its parts."""
        prefix, gates = self.params._prefix, self._gate_names
        return {
            f"{prefix}{source}_{kind}": [f"{prefix}{source}{gate}_{kind}" for gate in gates]
            for source, kind in itertools.product(("i2h", "h2h"), ("weight", "bias"))
            if gates
        }

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        """Returns `args`, arrays by name, with this cell's split into an array for each gate."""
        weights = dict(args)
        for name, parts in self._gate_arrays().items():
            if name not in weights and all(part in weights for part in parts):
                continue  # A cell that shares them has been here.
            whole = popped(weights, name, "unpack_weights")
            rows, rest = divmod(len(whole), len(parts))
            if rest:
                raise MXValueError(
                    f"unpack_weights: {name} of shape {whole.shape} is not {len(parts)} gates"
                )
            weights |= {p: whole[i * rows : (i + 1) * rows].copy() for i, p in enumerate(parts)}
        return weights

    def pack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        """Returns `args`, arrays by name, with this cell's gates joined as its graph needs them."""
        weights = dict(args)
        for name, parts in self._gate_arrays().items():
            if name not in weights or any(part in weights for part in parts):
                weights[name] = nd.concat(
                    *[popped(weights, p, "pack_weights") for p in parts], dim=0
                )
        return weights

    def _first_states(self, begin_state: Sequence[Any] | None) -> list[Any]:
        if begin_state is None:
            return self.begin_state()
        states = flattened(begin_state)
        if len(states) != len(self.state_info):
            raise MXValueError(
                f"unroll: `begin_state` has {len(states)} states, but this {type(self).__name__} "
                f"has {len(self.state_info)}"
            )
        return states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Step:
        """Returns the outputs of several steps, and the states after the last.

        Parameters
        ----------
        length
            The number of steps.
        inputs
            One symbol for the whole sequence, or a list with one for each step.
        begin_state
            The states before the first step, by default zeros.
        layout
            'NTC' or 'TNC': the order of batch, time and channels in a whole sequence.
        merge_outputs
            True for one symbol, False for a list, and None for whichever costs less.
        """
        axis = time_axis(length, inputs, layout)
        self.reset()
        steps, outputs = in_form(False, inputs, length, axis), []
        states = self._first_states(begin_state)
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return in_form(merge_outputs, outputs, length, axis), states

    def _next_step(self) -> str:
        """The start of the names in a new step."""
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return symbol.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)


def flattened(states: Sequence[Any]) -> list[Any]:
    """A BidirectionalCell gives a list for each direction, which may come back as first states."""
    nested = (flattened(own) if isinstance(own, (list, tuple)) else [own] for own in states)
    return [*itertools.chain.from_iterable(nested)]


def rnn_unroll(
    cell: BaseRNNCell,
    length: int,
    inputs: Any = None,
    begin_state: Sequence[Any] | None = None,
    input_prefix: str = "",
    layout: str = "NTC",
) -> Step:
    """Calls `unroll` of `cell` with `length`, `inputs`, `begin_state` and `layout`.

    Without inputs, each step has a new variable, named `input_prefix` + 't0_data' and so on.
    """
    if inputs is None:
        steps = range(at_least(1, length, "rnn_unroll", "length"))
        inputs = [symbol.var(f"{input_prefix}t{step}_data") for step in steps]
    return cell.unroll(length, inputs, begin_state, layout)
