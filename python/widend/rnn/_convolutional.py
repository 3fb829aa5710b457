"""Cells whose states are images."""

import functools
from collections.abc import Sequence
from typing import Any

from widend import symbol
from widend._errors import MXValueError
from widend.initializer._recurrent import _GATES
from widend.io._base import at_least
from widend.rnn._base import BaseRNNCell, RNNParams, Step
from widend.rnn._cells import elman_step, gru_step, lstm_step
from widend.symbol import Symbol

_LEAKY_RELU: Any = functools.partial(vars(symbol)["LeakyReLU"], act_type="leaky", slope=0.2)
_PARAMETERS = """
`input_shape` is that of one step's input, with the batch, in the layout `conv_layout`. A state has
`num_hidden` channels. The input's convolution has `i2h_kernel`, `i2h_stride`, `i2h_pad` and
`i2h_dilate`. The state's has `h2h_kernel`, which is odd, and `h2h_dilate`, and keeps its size.

`i2h_weight_initializer`, `h2h_weight_initializer`, `i2h_bias_initializer` and
`h2h_bias_initializer` fill the parameters; None leaves that to the model's initializer.
`activation` is a name, or a function of a symbol. `prefix` and `params` are as in `BaseRNNCell`.
"""


class BaseConvRNNCell(BaseRNNCell):
    __doc__ = f"The base class of cells whose products are convolutions.\n{_PARAMETERS}"
    _mode = "rnn_tanh"

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int],
        h2h_dilate: Sequence[int],
        i2h_kernel: Sequence[int],
        i2h_stride: Sequence[int],
        i2h_pad: Sequence[int],
        i2h_dilate: Sequence[int],
        i2h_weight_initializer: Any,
        h2h_weight_initializer: Any,
        i2h_bias_initializer: Any,
        h2h_bias_initializer: Any,
        activation: Any,
        prefix: str = "",
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(prefix, params)
        op = type(self).__name__
        if not all(extent % 2 for extent in h2h_kernel):
            raise MXValueError(f"{op}: `h2h_kernel` must be odd, but is {tuple(h2h_kernel)}")
        self._num_hidden = at_least(1, num_hidden, op, "num_hidden")
        self._activation, self._conv_layout = activation, conv_layout
        self._i2h = {
            "kernel": i2h_kernel,
            "stride": i2h_stride,
            "pad": i2h_pad,
            "dilate": i2h_dilate,
        }
        self._h2h = {
            "kernel": h2h_kernel,
            "stride": (1,) * len(h2h_kernel),
            "pad": tuple(d * (k // 2) for k, d in zip(h2h_kernel, h2h_dilate, strict=False)),
            "dilate": h2h_dilate,
        }
        probe = symbol.Convolution(
            symbol.var("data"), num_filter=num_hidden, layout=conv_layout, **self._i2h
        )
        shapes = probe.infer_shape_partial(data=(1, *input_shape[1:]))[1]
        if not (shapes and shapes[0] and min(shapes[0]) > 0):
            raise MXValueError(f"{op}: `input_shape` {tuple(input_shape)} is not known well enough")
        self._state_shape = (0, *shapes[0][1:])
        self._iW = self.params.get("i2h_weight", init=i2h_weight_initializer)
        self._hW = self.params.get("h2h_weight", init=h2h_weight_initializer)
        self._iB = self.params.get("i2h_bias", init=i2h_bias_initializer)
        self._hB = self.params.get("h2h_bias", init=h2h_bias_initializer)

    @property
    def state_info(self) -> list[Any]:
        count = 1 + (self._mode == "lstm")
        return [{"shape": self._state_shape, "__layout__": self._conv_layout} for _ in range(count)]

    @property
    def _gate_names(self) -> Sequence[str]:
        return tuple(_GATES[self._mode])

    @property
    def _channel_axis(self) -> int:
        return self._conv_layout.index("C")

    def _projections(self, name: str, inputs: Symbol, state: Symbol) -> tuple[Any, Any]:
        filters = self._num_hidden * len(self._gate_names)
        convolve = functools.partial(
            symbol.Convolution, num_filter=filters, layout=self._conv_layout
        )
        return (
            convolve(inputs, self._iW, self._iB, name=f"{name}i2h", **self._i2h),
            convolve(state, self._hW, self._hB, name=f"{name}h2h", **self._h2h),
        )


class ConvRNNCell(BaseConvRNNCell):
    __doc__ = f"An Elman cell whose products are convolutions.\n{_PARAMETERS}"
    _mode = "rnn_tanh"

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY_RELU,
        prefix: str = "ConvRNN_",
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(
            input_shape,
            num_hidden,
            h2h_kernel,
            h2h_dilate,
            i2h_kernel,
            i2h_stride,
            i2h_pad,
            i2h_dilate,
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
            activation,
            prefix,
            params,
            conv_layout,
        )

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_step()
        i2h, h2h = self._projections(name, inputs, states[0])
        return elman_step(self, name, i2h, h2h, self._activation)


class ConvLSTMCell(BaseConvRNNCell):
    __doc__ = f"An LSTM cell whose products are convolutions.\n{_PARAMETERS}"
    _mode = "lstm"

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY_RELU,
        prefix: str = "ConvLSTM_",
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(
            input_shape,
            num_hidden,
            h2h_kernel,
            h2h_dilate,
            i2h_kernel,
            i2h_stride,
            i2h_pad,
            i2h_dilate,
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
            activation,
            prefix,
            params,
            conv_layout,
        )

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_step()
        i2h, h2h = self._projections(name, inputs, states[0])
        return lstm_step(
            self, name, i2h + h2h, states[1], self._activation, axis=self._channel_axis
        )


class ConvGRUCell(BaseConvRNNCell):
    __doc__ = f"A GRU cell whose products are convolutions.\n{_PARAMETERS}"
    _mode = "gru"

    def __init__(
        self,
        input_shape: Sequence[int],
        num_hidden: int,
        h2h_kernel: Sequence[int] = (3, 3),
        h2h_dilate: Sequence[int] = (1, 1),
        i2h_kernel: Sequence[int] = (3, 3),
        i2h_stride: Sequence[int] = (1, 1),
        i2h_pad: Sequence[int] = (1, 1),
        i2h_dilate: Sequence[int] = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _LEAKY_RELU,
        prefix: str = "ConvGRU_",
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(
            input_shape,
            num_hidden,
            h2h_kernel,
            h2h_dilate,
            i2h_kernel,
            i2h_stride,
            i2h_pad,
            i2h_dilate,
            i2h_weight_initializer,
            h2h_weight_initializer,
            i2h_bias_initializer,
            h2h_bias_initializer,
            activation,
            prefix,
            params,
            conv_layout,
        )

    def __call__(self, inputs: Symbol, states: Sequence[Symbol]) -> Step:
        name = self._next_step()
        i2h, h2h = self._projections(name, inputs, states[0])
        return gru_step(self, name, i2h, h2h, states[0], self._activation, axis=self._channel_axis)
