"""Recurrent networks as symbols: cells, batches of sentences, and checkpoints."""

import sys as _sys

from widend.rnn._base import BaseRNNCell, RNNParams, rnn_unroll
from widend.rnn._cells import GRUCell, LSTMCell, RNNCell
from widend.rnn._checkpoints import do_rnn_checkpoint, load_rnn_checkpoint, save_rnn_checkpoint
from widend.rnn._containers import BidirectionalCell, SequentialRNNCell
from widend.rnn._convolutional import BaseConvRNNCell, ConvGRUCell, ConvLSTMCell, ConvRNNCell
from widend.rnn._fused import FusedRNNCell
from widend.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell
from widend.rnn._sentences import BucketSentenceIter, encode_sentences

__all__ = [
    "BaseConvRNNCell",
    "BaseRNNCell",
    "BidirectionalCell",
    "BucketSentenceIter",
    "ConvGRUCell",
    "ConvLSTMCell",
    "ConvRNNCell",
    "DropoutCell",
    "FusedRNNCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
    "do_rnn_checkpoint",
    "encode_sentences",
    "load_rnn_checkpoint",
    "rnn_unroll",
    "save_rnn_checkpoint",
]

# MXNet spreads these names over three further modules, which programs sometimes name.
io = rnn = rnn_cell = _sys.modules[__name__]
for _part in ("io", "rnn", "rnn_cell"):
    _sys.modules[f"{__name__}.{_part}"] = rnn_cell
