"""Elman, LSTM and GRU cells. Operators are made in the order that gives them MXNet's names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from widend._errors import MXValueError
from widend.gluon._parameter import Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon.rnn._base import HybridRecurrentCell, Step
from widend.gluon.rnn._sequences import check_states
from widend.io._base import at_least
from widend.nd import NDArray
from widend.rnn._base import partly_known

GATES = {"rnn": 1, "lstm": 4, "gru": 3}
INITIALIZERS = """
`i2h_weight_initializer`, `h2h_weight_initializer`, `i2h_bias_initializer` and
`h2h_bias_initializer` fill the parameters for the input and for the state; None leaves that to
`initialize`.
"""
PARAMETERS = f"""{INITIALIZERS}
`input_size` is the number of an input's features, or 0 to take it from the first call. `prefix`
and `params` are those of `Block`.
"""


class GatedCell(HybridRecurrentCell):
    """A step is a product of the input, one of the state, and the formula of its `_mode`."""

    _mode = "rnn"
    _names_all_nodes = False
    _split_settings: Mapping[str, int]
    _activation: Any = "tanh"
    _recurrent_activation: Any = "sigmoid"
    i2h_weight: Parameter

    def _alias(self) -> str:
        return self._mode

    def _add_parameters(self, **shapes_and_initializers: tuple[Sequence[int], Any]) -> None:
        for name, (shape, init) in shapes_and_initializers.items():
            own = self.params.get(
                name, shape=partly_known(shape), init=init, allow_deferred_init=True
            )
            setattr(self, name, own)

    def _state_dtype(self) -> dict[str, Any]:
        dtype = self.i2h_weight.dtype
        return {} if dtype in (None, np.float32, "float32") else {"dtype": dtype}

    def _product(self, F: Any, source: str, data: Any, weight: Any, bias: Any, name: str) -> Any:
        raise NotImplementedError

    def _inner_name(self, name: str) -> str | None:
        return self._step_name() + name if self._names_all_nodes else None

    def _add(self, F: Any, left: Any, right: Any, name: str) -> Any:
        return F._internal._plus(left, right, name=self._inner_name(name))

    def _multiply(self, F: Any, left: Any, right: Any, name: str) -> Any:
        return F._internal._mul(left, right, name=self._inner_name(name))

    def _elman(self, F: Any, t: str, i2h: Any, h2h: Any, states: Any) -> Step:
        total = self._add(F, i2h, h2h, "plus0")
        output = self._get_activation(F, total, self._activation, name=f"{t}out")
        return output, [output]

    def _lstm(self, F: Any, t: str, i2h: Any, h2h: Any, states: Any, name: str = "out") -> Step:
        total = self._add(F, i2h, h2h, "plus0")
        parts = F.SliceChannel(total, num_outputs=4, name=f"{t}slice", **self._split_settings)
        gate, squash = self._recurrent_activation, self._activation
        admit, forget, candidate, emit = (
            self._get_activation(F, part, squash if letter == "c" else gate, name=t + letter)
            for letter, part in zip("ifco", parts, strict=True)
        )
        kept = self._multiply(F, forget, states[1], "mul0")
        memory = F.elemwise_add(kept, self._multiply(F, admit, candidate, "mul1"), name=f"{t}state")
        shown = self._get_activation(F, memory, squash, name=self._inner_name("activation0"))
        output = F.elemwise_mul(emit, shown, name=t + name)
        return output, [output, memory]

    def _gru(self, F: Any, t: str, i2h: Any, h2h: Any, states: Any) -> Step:
        x = F.SliceChannel(i2h, num_outputs=3, name=f"{t}i2h_slice", **self._split_settings)
        h = F.SliceChannel(h2h, num_outputs=3, name=f"{t}h2h_slice", **self._split_settings)
        reset = F.sigmoid(self._add(F, x[0], h[0], "plus0"), name=f"{t}r_act")
        update = F.sigmoid(self._add(F, x[1], h[1], "plus1"), name=f"{t}z_act")
        total = self._add(F, x[2], self._multiply(F, reset, h[2], "mul0"), "plus2")
        candidate = self._get_activation(F, total, self._activation, name=f"{t}h_act")
        if self._names_all_nodes:
            ones = F.ones_like(update, name=f"{t}ones_like0")
            rest = F.elemwise_sub(ones, update, name=f"{t}minus0")
        else:
            rest = 1.0 - update
        new = self._multiply(F, rest, candidate, "mul1")
        output = F.elemwise_add(new, self._multiply(F, update, states[0], "mul20"), name=f"{t}out")
        return output, [output]

    def _products(self, F: Any, inputs: Any, states: Any, *arrays: Any) -> tuple[str, Any, Any]:
        """The start of the step's names, and the two products of the weights and biases."""
        check_states(self, states, 1 + (self._mode == "lstm"))
        if isinstance(inputs, NDArray) and inputs.size and not states[0].size:
            # A batch of one would broadcast to none.
            raise MXValueError(f"{self.name}: the states are empty; give begin_state `batch_size`")
        t = self._step_name()
        i2h = self._product(F, "i2h", inputs, arrays[0], arrays[2], f"{t}i2h")
        return t, i2h, self._product(F, "h2h", states[0], arrays[1], arrays[3], f"{t}h2h")

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Any,
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        """One step from `inputs` and `states`, with the operators of `F`.

        `i2h_weight`, `h2h_weight`, `i2h_bias` and `h2h_bias` are the cell's parameters.
        """
        formula = {"rnn": self._elman, "lstm": self._lstm, "gru": self._gru}[self._mode]
        products = self._products(F, inputs, states, i2h_weight, h2h_weight, i2h_bias, h2h_bias)
        return formula(F, *products, states)


class DenseCell(GatedCell):
    _names_all_nodes = True

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        self._hidden_size = at_least(1, hidden_size, type(self).__name__, "hidden_size")
        self._input_size = at_least(-1, input_size, type(self).__name__, "input_size")
        self._split_settings = {}
        super().__init__(prefix, params)
        rows = GATES[self._mode] * self._hidden_size
        self._add_parameters(
            i2h_weight=((rows, input_size), i2h_weight_initializer),
            h2h_weight=((rows, self._state_sizes()[0]), h2h_weight_initializer),
            **self._further_weights(),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    def _further_weights(self) -> dict[str, tuple[Sequence[int], Any]]:
        return {}

    def _state_sizes(self) -> list[int]:
        return [self._hidden_size] * (1 + (self._mode == "lstm"))

    def state_info(self, batch_size: int = 0) -> list[Any]:
        return [{"shape": (batch_size, size), "__layout__": "NC"} for size in self._state_sizes()]

    def _repr(self, end: str = "") -> str:
        rows, columns = self.i2h_weight.shape
        return f"{type(self).__name__}({max(columns, 0) or None} -> {rows}{end})"

    def __repr__(self) -> str:
        return self._repr()

    def _product(self, F: Any, source: str, data: Any, weight: Any, bias: Any, name: str) -> Any:
        rows = GATES[self._mode] * self._hidden_size
        return F.FullyConnected(data, weight, bias, num_hidden=rows, name=name)


class RNNCell(DenseCell):
    __doc__ = f"""An Elman cell of `hidden_size` units. `activation` is a name, block or function.
{PARAMETERS}"""
    _steps_without_graph = True

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        self._activation = activation

    def __repr__(self) -> str:
        return self._repr(f", {self._activation}")


class LSTMCell(DenseCell):
    __doc__ = f"""An LSTM cell of `hidden_size` units. Its states are the output and the memory.

The gates use `recurrent_activation`, and the candidate and the output `activation`.
{PARAMETERS}"""
    _mode = "lstm"

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(hidden_size, *weights, *biases, input_size, prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation


class GRUCell(DenseCell):
    __doc__ = f"""A GRU cell of `hidden_size` units. The reset gate acts after the state's product.
{PARAMETERS}"""
    _mode = "gru"
