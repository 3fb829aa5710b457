"""Convolutions, and transposed ones."""

import functools
from collections.abc import Callable
from typing import Any

from widend.gluon.block import HybridBlock
from widend.gluon.nn import _windows
from widend.gluon.nn._normalization import with_parameters
from widend.gluon.nn.activations import _activation_or_none

PARAMETERS = """
    channels
        The number of output channels.
    kernel_size
        The window's extent. Like the next three, it is one integer, or one for each spatial axis.
    strides
        The step between windows.
    padding
        The zeros on each side.
    dilation
        The step between a window's elements.
    groups
        The number of groups of channels that are convolved apart.
    layout
        The order of the axes. N is the batch, and C the channels.
    activation
        The name of an `Activation`, or None.
    use_bias
        Whether it has a bias.
    weight_initializer
        The weight's initializer. By default it is the one given to `initialize`.
    bias_initializer
        The bias's initializer.
    in_channels
        The number of input channels. With 0, the first call decides."""
_OUTPUT_PADDING = """
    output_padding
        What is added to each spatial extent of the output."""


class _Conv(HybridBlock):
    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        layout: str,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        op_name: str = "Convolution",
        adj: Any = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        self._kwargs = _windows.convolution_settings(
            self, layout, channels, groups, use_bias, kernel_size, strides, dilation, padding
        )
        if adj is not None:
            self._kwargs["adj"] = adj
        shape = _windows.weight_shape(self, self._kwargs, in_channels, op_name == "Deconvolution")
        get = functools.partial(self.params.get, allow_deferred_init=True)
        self.weight = get("weight", shape=shape, init=weight_initializer)
        self.bias = get("bias", shape=(channels,), init=bias_initializer) if use_bias else None
        with self.name_scope():
            self.act = _activation_or_none(activation)

    def _alias(self) -> str:
        return "conv"

    def __repr__(self) -> str:
        return _windows.convolution_repr(self, self._kwargs, self.weight.shape, self.act)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        x = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return x if self.act is None else self.act(x)


def _convolution(axes: int) -> tuple[str, Callable[..., None]]:
    """The docstring and `__init__` of a layer with that many spatial axes."""
    ones, zeros = _windows.filled(1, axes), _windows.filled(0, axes)

    def __init__(
        self: _Conv,
        channels: int,
        kernel_size: Any,
        strides: Any = ones,
        padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        layout: str = _windows.LAYOUTS[axes][0],
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        _windows.check_layout(self, layout, axes)
        window = kernel_size, strides, padding, dilation, groups, layout
        rest = in_channels, activation, use_bias, weight_initializer, bias_initializer
        _Conv.__init__(self, channels, *window, *rest, **kwargs)

    return with_parameters(f"A {axes}-D convolution, channels first or last.", PARAMETERS), __init__


def _transposed(axes: int) -> tuple[str, Callable[..., None]]:
    ones, zeros = _windows.filled(1, axes), _windows.filled(0, axes)

    def __init__(
        self: Any,
        channels: int,
        kernel_size: Any,
        strides: Any = ones,
        padding: Any = zeros,
        output_padding: Any = zeros,
        dilation: Any = ones,
        groups: int = 1,
        layout: str = _windows.LAYOUTS[axes][0],
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        _windows.check_layout(self, layout, axes)
        adj = _windows.per_axis(self, "output_padding", output_padding, axes)
        window = kernel_size, strides, padding, dilation, groups, layout
        rest = in_channels, activation, use_bias, weight_initializer, bias_initializer
        _Conv.__init__(self, channels, *window, *rest, "Deconvolution", adj, **kwargs)
        self.outpad = adj

    summary = (
        f"A {axes}-D transposed convolution, which undoes the change of shape of `Conv{axes}D`."
    )
    return with_parameters(summary, PARAMETERS, _OUTPUT_PADDING), __init__


class Conv1D(_Conv):
    __doc__, __init__ = _convolution(1)


class Conv2D(_Conv):
    __doc__, __init__ = _convolution(2)


class Conv3D(_Conv):
    __doc__, __init__ = _convolution(3)


class Conv1DTranspose(_Conv):
    __doc__, __init__ = _transposed(1)


class Conv2DTranspose(_Conv):
    __doc__, __init__ = _transposed(2)


class Conv3DTranspose(_Conv):
    __doc__, __init__ = _transposed(3)
