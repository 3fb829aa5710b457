"""Recurrent cells, and the cells that stack and modify them."""

from widend.gluon.rnn._base import HybridRecurrentCell, RecurrentCell
from widend.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell
from widend.gluon.rnn._containers import (
    BidirectionalCell,
    HybridSequentialRNNCell,
    SequentialRNNCell,
)
from widend.gluon.rnn._modifiers import DropoutCell, ModifierCell, ResidualCell, ZoneoutCell

# Other packages' cells import these.
from widend.gluon.rnn._sequences import (  # noqa: F401
    _format_sequence,
    _get_begin_state,
    _mask_sequence_variable_length,
)

__all__ = [
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]
