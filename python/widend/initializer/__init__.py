"""Initializers, which give a model's parameters their first values. It is also `mx.init`."""

from widend.initializer._base import InitDesc, Initializer, Load, Mixed, alias, create, register
from widend.initializer._recurrent import FusedRNN, LSTMBias
from widend.initializer._weights import (
    Bilinear,
    Constant,
    MSRAPrelu,
    Normal,
    One,
    Orthogonal,
    Uniform,
    Xavier,
    Zero,
)

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]
