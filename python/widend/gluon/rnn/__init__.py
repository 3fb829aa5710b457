"""Recurrent networks: cells, which take one step at a time, and fused layers."""

from widend.gluon.rnn import rnn_cell, rnn_layer
from widend.gluon.rnn.rnn_cell import *  # noqa: F403
from widend.gluon.rnn.rnn_layer import *  # noqa: F403

__all__ = ["rnn_cell", "rnn_layer"]
__all__ += rnn_cell.__all__
__all__ += rnn_layer.__all__
