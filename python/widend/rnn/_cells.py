"""Elman, LSTM and GRU cells. Operators are made in the order that gives them MXNet's names."""

from collections.abc import Sequence
from typing import Any

from widend import initializer, symbol
from widend.initializer._recurrent import _GATES
from widend.io._base import at_least
from widend.rnn._base import BaseRNNCell, RNNParams, Step
from widend.symbol import Symbol


def elman_step(cell: BaseRNNCell, name: str, i2h: Any, h2h: Any, activation: Any) -> Step:
    output = cell._get_activation(i2h + h2h, activation, name=f"{name}out")
    return output, [output]


def lstm_step(
    cell: BaseRNNCell, name: str, gates: Any, memory: Any, activation: Any, **axis: int
) -> Step:
    parts = symbol.SliceChannel(gates, num_outputs=4, name=f"{name}slice", **axis)
    admit, forget, candidate, emit = (
        cell._get_activation(part, activation if gate == "c" else "sigmoid", name=name + gate)
        for gate, part in zip("ifco", parts, strict=True)
    )
    memory = symbol.elemwise_add(forget * memory, admit * candidate, name=f"{name}state")
    output = symbol.elemwise_mul(emit, cell._get_activation(memory, activation), name=f"{name}out")
    return output, [output, memory]


def gru_step(
    cell: BaseRNNCell, name: str, i2h: Any, h2h: Any, state: Any, activation: Any, **axis: int
) -> Step:
    x = symbol.SliceChannel(i2h, num_outputs=3, name=f"{name}_i2h_slice", **axis)
    h = symbol.SliceChannel(h2h, num_outputs=3, name=f"{name}_h2h_slice", **axis)
    reset = cell._get_activation(x[0] + h[0], "sigmoid", name=f"{name}_r_act")
    update = cell._get_activation(x[1] + h[1], "sigmoid", name=f"{name}_z_act")
    candidate = cell._get_activation(x[2] + reset * h[2], activation, name=f"{name}_h_act")
    output = symbol.elemwise_add((1.0 - update) * candidate, update * state, name=f"{name}out")
    return output, [output]


class _DenseCell(BaseRNNCell):
    _mode = "rnn_tanh"

    def __init__(
        self, num_hidden: int, prefix: str, params: RNNParams | None, bias_init: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._num_hidden = at_least(1, num_hidden, type(self).__name__, "num_hidden")
        self._iW, self._hW = self.params.get("i2h_weight"), self.params.get("h2h_weight")
        self._iB, self._hB = (
            self.params.get("i2h_bias", init=bias_init),
            self.params.get("h2h_bias"),
        )

    @property
    def state_info(self) -> list[Any]:
        count = 1 + (self._mode == "lstm")
        return [{"shape": (0, self._num_hidden), "__layout__": "NC"} for _ in range(count)]

    @property
    def _gate_names(self) -> Sequence[str]:
        return tuple(_GATES[self._mode])

    def _projections(self, name: str, inputs: Symbol, state: Symbol) -> tuple[Any, Any]:
        width = self._num_hidden * len(self._gate_names)
        return (
            symbol.FullyConnected(inputs, self._iW, self._iB, num_hidden=width, name=f"{name}i2h"),
            symbol.FullyConnected(state, self._hW, self._hB, num_hidden=width, name=f"{name}h2h"),
        )


class RNNCell(_DenseCell):
    """An Elman cell with `num_hidden` units. `activation` is a name, or a function of a symbol.

    `prefix` and `params` are as in `BaseRNNCell`.
    """

    def __init__(
        self,
        num_hidden: int,
        activation: Any = "tanh",
        prefix: str = "rnn_",
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(num_hidden, prefix, params)
        self._activation = activation

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_step()
        return elman_step(self, name, *self._projections(name, inputs, states[0]), self._activation)


class LSTMCell(_DenseCell):
    """An LSTM cell with `num_hidden` units, whose forget gate's bias starts at `forget_bias`.

    Its states are the output and the memory. `prefix` and `params` are as in `BaseRNNCell`.
    """

    _mode = "lstm"

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(num_hidden, prefix, params, initializer.LSTMBias(forget_bias))

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_step()
        i2h, h2h = self._projections(name, inputs, states[0])
        return lstm_step(self, name, i2h + h2h, states[1], "tanh")


class GRUCell(_DenseCell):
    """A GRU cell with `num_hidden` units. As in cuDNN, the reset gate acts after the product.

    `prefix` and `params` are as in `BaseRNNCell`.
    """

    _mode = "gru"

    def __init__(
        self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, prefix, params)

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_step()
        i2h, h2h = self._projections(f"{name}_", inputs, states[0])
        return gru_step(self, name, i2h, h2h, states[0], "tanh")
