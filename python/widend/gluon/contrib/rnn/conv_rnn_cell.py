"""Cells whose inputs and states are signals, images or volumes."""

from collections.abc import Sequence
from typing import Any

from widend import _arguments, _errors
from widend.gluon import _parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon.rnn import _cells
from widend.io import _base

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]

_PARAMETERS = f"""
`input_shape` is that of one step of one sample, in the order of `conv_layout`. A state has
`hidden_channels`. The input's convolution has `i2h_kernel`, `i2h_pad` and `i2h_dilate`. The state's
has `h2h_kernel`, which is odd, and `h2h_dilate`, and keeps its size. One number serves all axes.
{_cells.INITIALIZERS}
`activation` is a name, block or function. `prefix` and `params` are those of `Block`.
"""
Extents = int | Sequence[int]


class _BaseConvRNNCell(_cells.GatedCell):
    def _alias(self) -> str:
        return f"conv_{self._mode}"

    def _extents(self, count: int, low: int, name: str, value: Extents) -> tuple[int, ...]:
        with _errors.error_prefix(f"{type(self).__name__}: `{name}`"):
            extents = _arguments.integers([value] * count if _arguments.is_number(value) else value)
        if len(extents) != count or min(extents) < low:
            raise _errors.MXAssertionError(
                f"{type(self).__name__}: `{name}` must be {count} numbers, each {low} or more, not "
                f"{value}"
            )
        return tuple(extents)

    def _set_shapes(
        self, input_shape: Sequence[int], hidden_channels: int, layout: str, **given: Extents
    ) -> None:
        op, rank = type(self).__name__, len(layout) - 2
        self._hidden_channels = _base.at_least(1, hidden_channels, op, "hidden_channels")
        self._input_shape = self._extents(rank + 1, 0, "input_shape", input_shape)
        self._conv_layout, self._channel_axis = layout, layout.index("C")
        self._split_settings = {"axis": self._channel_axis}
        sizes = {k: self._extents(rank, int(k != "i2h_pad"), k, own) for k, own in given.items()}
        if not all(extent % 2 for extent in sizes["h2h_kernel"]):
            raise _errors.MXAssertionError(
                f"{op}: `h2h_kernel` must be odd, not {given['h2h_kernel']}"
            )
        pairs = zip(sizes["h2h_kernel"], sizes["h2h_dilate"], strict=True)
        sizes["h2h_pad"] = tuple(kernel // 2 * dilate for kernel, dilate in pairs)
        self._convolutions = {
            source: {key: sizes[f"{source}_{key}"] for key in ("kernel", "pad", "dilate")}
            | {"stride": (1,) * rank}
            for source in ("i2h", "h2h")
        }
        space = list(self._input_shape)
        self._in_channels = space.pop(self._channel_axis - 1)
        axes = zip(space, sizes["i2h_kernel"], sizes["i2h_pad"], sizes["i2h_dilate"], strict=True)
        space = [extent + 2 * pad - (kernel - 1) * dilate for extent, kernel, pad, dilate in axes]
        if min(space) < 1:
            raise _errors.MXAssertionError(
                f"{op}: `input_shape` {input_shape} is too small for `i2h_kernel` "
                f"{given['i2h_kernel']}"
            )
        self._state_shape = self._in_layout(self._hidden_channels, space)

    def _in_layout(self, channels: int, space: Sequence[int]) -> tuple[int, ...]:
        return (channels, *space) if self._channel_axis == 1 else (*space, channels)

    def _add_convolutions(self, initializers: Sequence[Any]) -> None:
        filters = _cells.GATES[self._mode] * self._hidden_channels
        i2h, h2h = (own["kernel"] for own in self._convolutions.values())
        self._add_parameters(
            i2h_weight=((filters, *self._in_layout(self._in_channels, i2h)), initializers[0]),
            h2h_weight=((filters, *self._in_layout(self._hidden_channels, h2h)), initializers[1]),
            i2h_bias=((filters,), initializers[2]),
            h2h_bias=((filters,), initializers[3]),
        )

    def __repr__(self) -> str:
        shape = self.i2h_weight.shape
        mapping = f"{shape[self._channel_axis] or None} -> {shape[0]}"
        return f"{type(self).__name__}({mapping}, {self._activation}, {self._conv_layout})"

    def state_info(self, batch_size: int = 0) -> list[Any]:
        info = {"shape": (batch_size, *self._state_shape), "__layout__": self._conv_layout}
        return [dict(info) for _ in range(1 + (self._mode == "lstm"))]

    def _product(self, F: Any, source: str, data: Any, weight: Any, bias: Any, name: str) -> Any:
        filters, settings = (
            _cells.GATES[self._mode] * self._hidden_channels,
            self._convolutions[source],
        )
        return F.Convolution(
            data, weight, bias, num_filter=filters, layout=self._conv_layout, name=name, **settings
        )


def _cell_class(kind: str, axes: str) -> Any:
    zeros, ones, layouts = (0,) * len(axes), (1,) * len(axes), (f"NC{axes}", f"N{axes}C")

    def __init__(
        self: _BaseConvRNNCell,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Extents,
        h2h_kernel: Extents,
        i2h_pad: Extents = zeros,
        i2h_dilate: Extents = ones,
        h2h_dilate: Extents = ones,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str = layouts[0],
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        self._set_shapes(
            input_shape,
            hidden_channels,
            _parameter.checked_choice(f"{name}: `conv_layout`", conv_layout, layouts),
            i2h_kernel=i2h_kernel,
            h2h_kernel=h2h_kernel,
            i2h_pad=i2h_pad,
            i2h_dilate=i2h_dilate,
            h2h_dilate=h2h_dilate,
        )
        _BaseConvRNNCell.__init__(self, prefix, params)
        self._activation = activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._add_convolutions((*weights, i2h_bias_initializer, h2h_bias_initializer))

    name = f"Conv{len(axes)}D{kind}Cell"
    doc = f"An `rnn.{kind}Cell` whose products are convolutions over {axes}.\n{_PARAMETERS}"
    members = {"__init__": __init__, "__doc__": doc, "__module__": __name__, "_mode": kind.lower()}
    return type(name, (_BaseConvRNNCell,), members | {"_steps_without_graph": kind == "RNN"})


_AXES = ("W", "HW", "DHW")
Conv1DRNNCell, Conv2DRNNCell, Conv3DRNNCell = (_cell_class("RNN", axes) for axes in _AXES)
Conv1DLSTMCell, Conv2DLSTMCell, Conv3DLSTMCell = (_cell_class("LSTM", axes) for axes in _AXES)
Conv1DGRUCell, Conv2DGRUCell, Conv3DGRUCell = (_cell_class("GRU", axes) for axes in _AXES)
