"""Initializers that know how recurrent layers lay out their gates."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from widend import _arguments, nd
from widend._errors import MXValueError, error_prefix
from widend.initializer._base import InitDesc, Initializer, create, register
from widend.nd import NDArray

_GATES = {
    "rnn_relu": [""],
    "rnn_tanh": [""],
    "lstm": ["_i", "_f", "_c", "_o"],
    "gru": ["_r", "_z", "_o"],
}


@register
class LSTMBias(Initializer):
    """Fills an LSTM's bias with zeros, but the forget gate's quarter with `forget_bias`."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        hidden, rest = divmod(len(arr), 4)
        if rest:
            raise MXValueError(f"LSTMBias: {name} of shape {arr.shape} does not hold four gates")
        arr[:] = 0
        arr[hidden : 2 * hidden] = self.forget_bias


@register
class FusedRNN(Initializer):
    """Fills the packed parameters of `nd.RNN`, each gate's weight and bias on its own.

    Parameters
    ----------
    init
        The initializer of the parts, or its `dumps`. With None it is the whole model's.
    num_hidden
        The size of a state.
    num_layers
        The number of layers.
    mode
        'rnn_relu', 'rnn_tanh', 'lstm' or 'gru'.
    bidirectional
        Whether each layer also runs backwards.
    forget_bias
        The value of both biases of an LSTM's forget gates.
    """

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        super().__init__(
            init=self._init and self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )
        with error_prefix("FusedRNN: `mode`"):
            _arguments.choice(mode, list(_GATES))
        with error_prefix("FusedRNN: `num_hidden` and `num_layers`"):
            self._num_hidden, self._num_layers = _arguments.integers([num_hidden, num_layers])
            if min(self._num_hidden, self._num_layers) < 1:
                raise ValueError(f"must be at least 1, not {num_hidden} and {num_layers}")
        self._gates, self._forget_bias = _GATES[mode], forget_bias
        self._directions = "lr" if bidirectional else "l"

    def _input_size(self, name: str, arr: NDArray) -> int:
        hidden, directions = self._num_hidden, len(self._directions)
        width, rest = divmod(arr.size, directions * len(self._gates) * hidden)
        inputs = width - (hidden + 2) * self._num_layers
        inputs -= (self._num_layers - 1) * directions * hidden
        if rest or inputs < 1:
            raise MXValueError(
                f"FusedRNN: {name} has {arr.size} elements, which fits no input size with "
                f"{dict(self._kwargs)}"
            )
        return inputs

    def _parts(self, inputs: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """The names and shapes of the parts, in the order in which they are packed."""
        hidden, layers = self._num_hidden, range(self._num_layers)
        for kind, layer, direction, source, gate in itertools.product(
            ("weight", "bias"), layers, self._directions, ("i2h", "h2h"), self._gates
        ):
            below = len(self._directions) * hidden if layer else inputs
            shape = (hidden, below if source == "i2h" else hidden)
            yield f"{direction}{layer}_{source}{gate}_{kind}", shape[: 1 + (kind == "weight")]

    def _init_weight(self, name: str, arr: NDArray) -> None:
        model_init = getattr(name, "global_init", None)
        init = self._init or model_init
        if init is None or isinstance(init, FusedRNN):
            raise MXValueError(f"FusedRNN: needs another initializer as `init` to fill {name}")
        packed, start = nd.zeros(arr.size, arr.context, arr.dtype), 0
        for part_name, shape in self._parts(self._input_size(name, arr)):
            part = packed[start : start + math.prod(shape)].reshape(shape)
            if part_name.endswith("_f_bias"):
                part[:] = self._forget_bias
            else:
                init(InitDesc(part_name, global_init=model_init), part)
            start += part.size
        packed.reshape(arr.shape).copyto(arr)

    _init_default = _init_weight  # The packed array's name usually ends in "parameters".
