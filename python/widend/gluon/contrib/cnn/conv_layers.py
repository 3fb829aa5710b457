"""Convolutions that learn where to read their input."""

import functools
import math
from typing import Any

from widend.gluon import _parameter
from widend.gluon.block import HybridBlock
from widend.gluon.nn import _convolution, _normalization, _windows
from widend.gluon.nn.activations import _activation_or_none

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]

_OFFSETS = """
    num_deformable_group
        The number of groups of input channels that have offsets of their own.
    offset_weight_initializer
        The initializer of the weight of the convolution that computes the offsets.
    offset_bias_initializer
        The initializer of its bias.
    offset_use_bias
        Whether it has a bias.
    op_name
        The operator in `F.contrib`. By default it is the one of this layer's name.
    adj
        Has no effect.
    prefix
        As in `Block`.
    params
        As in `Block`."""


class _Deformable(HybridBlock):
    _is_modulated = False
    deformable_conv_weight: Any

    def __init__(
        self,
        channels: int,
        kernel_size: Any = (1, 1),
        strides: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: Any = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        _parameter.checked_choice(f"{type(self).__name__}: `layout`", layout, ["NCHW"])
        super().__init__(prefix, params)
        self._channels, self._in_channels = channels, in_channels
        self._op_name = op_name or "Modulated" * self._is_modulated + "DeformableConvolution"
        main = _windows.convolution_settings(
            self, layout, channels, groups, use_bias, kernel_size, strides, dilation, padding
        )
        taps = math.prod(main["kernel"]) * num_deformable_group
        self.offset_split_index = 2 * taps
        offset = main | {
            "num_filter": (2 + self._is_modulated) * taps,
            "no_bias": not offset_use_bias,
        }
        self._kwargs_offset = offset
        self._kwargs_deformable_conv = main | {"num_deformable_group": num_deformable_group}
        parts = [
            ("offset", offset, offset_weight_initializer, offset_bias_initializer),
            ("deformable_conv", main, weight_initializer, bias_initializer),
        ]
        for part in reversed(parts) if self._is_modulated else parts:  # MXNet's order.
            self._add_convolution(*part)
        with self.name_scope():
            self.act = _activation_or_none(activation)

    def _add_convolution(
        self, name: str, settings: dict[str, Any], weight_init: Any, bias_init: Any
    ) -> None:
        get = functools.partial(self.params.get, allow_deferred_init=True)
        shape = _windows.weight_shape(self, settings, self._in_channels)
        setattr(self, f"{name}_weight", get(f"{name}_weight", shape=shape, init=weight_init))
        bias = None if settings["no_bias"] else get(f"{name}_bias", shape=shape[:1], init=bias_init)
        setattr(self, f"{name}_bias", bias)

    def _alias(self) -> str:
        return "modulated_" * self._is_modulated + "deformable_conv"

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        """Convolves `x` with `deformable_conv_weight` and `deformable_conv_bias`, by `F`.

        `offset_weight` and `offset_bias` compute the offsets.
        """
        moves = [
            F.Convolution(x, offset_weight, offset_bias, cudnn_off=True, **self._kwargs_offset)
        ]
        if self._is_modulated:
            offset = F.slice_axis(moves[0], axis=1, begin=0, end=self.offset_split_index)
            mask = F.slice_axis(moves[0], axis=1, begin=self.offset_split_index, end=None)
            moves = [offset, F.sigmoid(mask) * 2]
        arrays = x, *moves, deformable_conv_weight, deformable_conv_bias
        x = getattr(F.contrib, self._op_name)(*arrays, name="fwd", **self._kwargs_deformable_conv)
        return x if self.act is None else self.act(x)


class DeformableConvolution(_Deformable):
    __doc__ = _normalization.with_parameters(
        "A 2-D convolution whose taps move by offsets, which another one computes.",
        _convolution.PARAMETERS,
        _OFFSETS,
    )

    def __repr__(self) -> str:
        shape = self.deformable_conv_weight.shape
        return _windows.convolution_repr(self, self._kwargs_deformable_conv, shape, self.act)


class ModulatedDeformableConvolution(_Deformable):
    __doc__ = _normalization.with_parameters(
        "`DeformableConvolution`, with a computed factor from 0 to 2 for each tap.",
        _convolution.PARAMETERS,
        _OFFSETS,
    )
    _is_modulated = True
