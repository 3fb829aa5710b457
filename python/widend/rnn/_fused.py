"""Whole stacks of layers as one RNN operator."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from widend import initializer, nd, symbol
from widend._errors import MXValueError
from widend.nd import NDArray
from widend.rnn._base import BaseRNNCell, RNNParams, Step, Weights, in_form, popped, time_axis
from widend.rnn._cells import GRUCell, LSTMCell, RNNCell
from widend.rnn._containers import BidirectionalCell, SequentialRNNCell
from widend.rnn._modifiers import DropoutCell, probability
from widend.symbol import Symbol


class FusedRNNCell(BaseRNNCell):
    """A stack of recurrent layers that runs as one operator, with one array of parameters.

    Parameters
    ----------
    num_hidden
        The size of a state.
    num_layers
        The number of layers.
    mode
        'rnn_relu', 'rnn_tanh', 'lstm' or 'gru'.
    bidirectional
        Whether each layer also runs backwards.
    dropout
        The probability of dropout between layers.
    get_next_state
        Whether `unroll` gives the last states, and not an empty list.
    forget_bias
        The first value of the biases of an LSTM's forget gates.
    prefix
        The start of its names, by default the mode and an underscore.
    params
        The `RNNParams` that has its variable, by default a new one.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        # The initializer checks the sizes, and knows the order of the parts.
        self._packing = initializer.FusedRNN(
            None, num_hidden, num_layers, mode, bidirectional, forget_bias
        )
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._bidirectional, self._get_next_state = bidirectional, get_next_state
        self._dropout = probability(dropout, "FusedRNNCell", "dropout")
        self._parameter = self.params.get("parameters", init=self._packing)

    @property
    def state_info(self) -> list[Any]:
        shape = (self._num_layers * len(self._packing._directions), 0, self._num_hidden)
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(1 + (self._mode == "lstm"))]

    @property
    def _gate_names(self) -> Sequence[str]:
        return self._packing._gates

    def unpack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        weights, name, start = dict(args), str(self._parameter.name), 0
        packed = popped(weights, name, "unpack_weights").reshape(-1)
        for part, shape in self._packing._parts(self._packing._input_size(name, packed)):
            end = start + math.prod(shape)
            weights[self._prefix + part], start = packed[start:end].reshape(shape).copy(), end
        return weights

    def pack_weights(self, args: Mapping[str, NDArray]) -> Weights:
        weights, pieces = dict(args), []
        first = popped(
            dict(args), f"{self._prefix}l0_i2h{self._gate_names[0]}_weight", "pack_weights"
        )
        for part, shape in self._packing._parts(first.shape[-1]):
            piece = popped(weights, self._prefix + part, "pack_weights")
            if piece.shape != shape:
                raise MXValueError(
                    f"pack_weights: {self._prefix}{part} has the shape {piece.shape}, not {shape}"
                )
            pieces.append(piece.reshape(-1))
        return weights | {str(self._parameter.name): nd.concat(*pieces, dim=0)}

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        raise NotImplementedError("FusedRNNCell needs the whole sequence: use unroll, or unfuse")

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
        inputs = in_form(True, inputs, length, axis)
        results = symbol.RNN(
            symbol.swapaxes(inputs, dim1=0, dim2=1) if axis else inputs,
            self._parameter,
            *self._first_states(begin_state),
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
            attr={"__layout__": "LNC"} if self._get_next_state else None,
        )
        outputs, *states = results
        outputs = symbol.swapaxes(outputs, dim1=0, dim2=1) if axis else outputs
        return in_form(merge_outputs, outputs, length, axis), states

    def _layer(self, name: str) -> BaseRNNCell:
        prefix = f"{self._prefix}{name}_"
        if self._mode == "lstm":
            return LSTMCell(self._num_hidden, prefix, forget_bias=self._packing._forget_bias)
        if self._mode == "gru":
            return GRUCell(self._num_hidden, prefix)
        return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), prefix)

    def unfuse(self) -> SequentialRNNCell:
        """Returns the same network as a stack of plain cells, with the same unpacked weights."""
        stack = SequentialRNNCell()
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            cell = self._layer(f"l{layer}")
            if self._bidirectional:
                prefix = f"{self._prefix}bi_l{layer}_"
                cell = BidirectionalCell(cell, self._layer(f"r{layer}"), output_prefix=prefix)
            stack.add(cell)
        return stack
