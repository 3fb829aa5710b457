"""Convolutional cells, variational dropout, and the LSTM cell with a projection."""

from widend.gluon.contrib.rnn import conv_rnn_cell, rnn_cell
from widend.gluon.contrib.rnn.conv_rnn_cell import *  # noqa: F403
from widend.gluon.contrib.rnn.rnn_cell import *  # noqa: F403

__all__ = ["conv_rnn_cell", "rnn_cell"]
__all__ += conv_rnn_cell.__all__
__all__ += rnn_cell.__all__
