"""Convolutions, pooling and padding. Their other keywords are `Block`'s."""

from typing import Any

from widend import _arguments
from widend.gluon.block import HybridBlock
from widend.gluon.nn import _windows
from widend.gluon.nn._convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
)
from widend.gluon.nn._convolution import _Conv as _Conv
from widend.gluon.nn._pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from widend.gluon.nn._pooling import _Pooling as _Pooling

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ReflectionPad2D",
]


class ReflectionPad2D(HybridBlock):
    """Pads images with their mirror images.

    `padding` is the width on all four sides, or the eight numbers of `pad`'s `pad_width`.
    """

    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = _windows.per_axis(self, "padding", padding, 8)
        self._padding = (0, 0, 0, 0, *widths[4:]) if _arguments.is_number(padding) else widths

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
