"""Further convolutions."""

from widend.gluon.contrib.cnn import conv_layers
from widend.gluon.contrib.cnn.conv_layers import (
    DeformableConvolution,
    ModulatedDeformableConvolution,
)

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution", "conv_layers"]
