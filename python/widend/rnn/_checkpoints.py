"""Checkpoints with an array for each gate, which fused and plain cells can both load."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _model_files
from widend._arguments import Path
from widend.nd import NDArray
from widend.rnn._base import BaseRNNCell, Weights
from widend.symbol import Symbol, load

Cells = BaseRNNCell | Sequence[BaseRNNCell]


def _listed(cells: Cells) -> Sequence[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells


def save_rnn_checkpoint(
    cells: Cells,
    prefix: Path,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray] | None,
) -> None:
    """Saves `symbol`, `arg_params` and `aux_params` under `prefix`, as the checkpoint of `epoch`.

    The weights of `cells`, a cell or a list, are unpacked first.
    """
    for cell in _listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    _model_files.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Cells, prefix: Path, epoch: int) -> tuple[Symbol, Weights, Weights]:
    """Returns the symbol, arguments and auxiliary states that `prefix` has for `epoch`.

    The weights of `cells`, a cell or a list, are packed.
    """
    symbol = load(_model_files.symbol_path(prefix))
    arg_params, aux_params = _model_files.load_params(_model_files.params_path(prefix, epoch))
    for cell in _listed(cells):
        arg_params = cell.pack_weights(arg_params)
    return symbol, arg_params, aux_params


def do_rnn_checkpoint(cells: Cells, prefix: Path, period: int = 1) -> Callable[..., None]:
    """Returns a callback that saves every `period` epochs under `prefix`, unpacking `cells`."""
    period = max(1, int(period))

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % period == 0:
            save_rnn_checkpoint(cells, prefix, iter_no + 1, sym, arg, aux)

    return save
