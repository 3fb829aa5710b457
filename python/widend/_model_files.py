"""A model's checkpoint: `prefix-symbol.json`, and `prefix-0000.params` for each epoch."""

import logging
from collections.abc import Mapping
from typing import Any

from widend import _arguments, _parameter_files
from widend._arguments import Path
from widend._errors import MXValueError, error_prefix
from widend.nd import NDArray

Params = dict[str, NDArray]


def symbol_path(prefix: Path) -> str:
    return f"{_arguments.checked_path(prefix, 'checkpoint: `prefix`:')}-symbol.json"


def params_path(prefix: Path, epoch: int) -> str:
    with error_prefix("checkpoint: `epoch`"):
        epoch = _arguments.integer(epoch)
    return f"{_arguments.checked_path(prefix, 'checkpoint: `prefix`:')}-{epoch:04d}.params"


def save_params(
    path: Path, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray] | None
) -> None:
    arrays = {f"arg:{name}": array for name, array in arg_params.items()}
    arrays |= {f"aux:{name}": array for name, array in (aux_params or {}).items()}
    _parameter_files.save(path, arrays)


def load_params(path: Path) -> tuple[Params, Params]:
    """The arguments and the auxiliary states."""
    saved = _parameter_files.load(path)
    if saved and not isinstance(saved, dict):
        raise MXValueError(f"{path} is not a model's checkpoint: its arrays have no names")
    kinds: dict[str, Params] = {"arg:": {}, "aux:": {}}
    for key, array in dict(saved).items():
        if key[:4] not in kinds:
            raise MXValueError(
                f"{path} is not a model's checkpoint: the name {key!r} starts with neither 'arg:' "
                "nor 'aux:'; nd.load reads any file of arrays"
            )
        kinds[key[:4]][key[4:]] = array
    return kinds["arg:"], kinds["aux:"]


def save_checkpoint(
    prefix: Path,
    epoch: int,
    symbol: Any,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray] | None,
) -> None:
    """The arrays go first: if they are refused, earlier epochs still have their own graph."""
    path = params_path(prefix, epoch)
    save_params(path, arg_params, aux_params)
    if symbol is not None:
        symbol.save(symbol_path(prefix))
    logging.info('Saved checkpoint to "%s"', path)
