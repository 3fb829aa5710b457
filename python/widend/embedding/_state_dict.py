"""All that training changes in EmbeddingBags, as named arrays. docs/exchange.md lists them."""

import dataclasses
from collections.abc import Mapping

from widend import nd
from widend._errors import MXValueError
from widend._native import _bags
from widend.context import cpu
from widend.embedding._config import parse_setting
from widend.embedding._embedding_bags import EmbeddingBags
from widend.nd import NDArray

_VERSION = 1
# In the order of widend::TablePart.
_PARTS = ("weight", "momentum", "squares")


def fixed_state(bags: EmbeddingBags) -> dict[str, NDArray]:
    """The fixed tables and their optimizer states by name, without a copy."""
    return {
        f"{name}_{table}": array
        for table, (rows, _) in enumerate(bags._config.tables)
        for part, name in enumerate(_PARTS)
        if rows is not None and (array := bags._native.part(table, part)) is not None
    }


def extra_state(bags: EmbeddingBags, with_rows: bool = True) -> dict[str, NDArray]:
    """Copies of the scalar state, and of the growing tables, whose memory moves as they grow."""
    seed = (bags._config.seed + 2**63) % 2**64 - 2**63
    with _bags.Contents(bags._native) as contents:
        numbers = {"format_version": _VERSION, "steps": contents.steps(), "seed": seed}
        state = {name: nd.array(number, cpu(), "int64") for name, number in numbers.items()}
        state["learning_rate"] = nd.array(bags.learning_rate, cpu(), "float64")
        for table, (rows, _) in enumerate(bags._config.tables):
            if rows is not None:
                continue
            keys = contents.keys(table) if with_rows else nd.zeros(0, cpu(), "int64")
            state[f"keys_{table}"] = keys
            for part, name in enumerate(_PARTS):
                if (array := contents.read(table, part, None, 0, len(keys))) is not None:
                    state[f"{name}_{table}"] = array
    return state


def _check(bags: EmbeddingBags, state: Mapping[str, NDArray]) -> None:
    fixed = fixed_state(bags)
    for name, own in (extra_state(bags, with_rows=False) | fixed).items():
        shape = own.shape
        if shape and name not in fixed:
            shape = (state[f"keys_{name.rpartition('_')[2]}"].size, *shape[1:])
        if state[name].shape != shape:
            raise MXValueError(f"{name} has shape {state[name].shape}, but should have {shape}")
        if name == "format_version" and int(state[name]) != _VERSION:
            raise MXValueError(f"the state has version {int(state[name])}; a newer widend wrote it")
        if name.startswith("keys_") and state[name].size:
            keys = nd.sort(state[name])
            if (keys[1:] == keys[:-1]).sum():
                raise MXValueError(f"{name} has a key twice")
    if not 0 <= int(state["steps"]) < 2**63 - 1:
        raise MXValueError(f"the step count is {int(state['steps'])}")
    parse_setting("learning_rate", float(state["learning_rate"]))


def restore(bags: EmbeddingBags, state: Mapping[str, NDArray]) -> None:
    """Writes into the tables where they are. `state` has every name, with its own dtype."""
    _check(bags, state)
    copies = [
        (own, state[name])
        for name, own in fixed_state(bags).items()
        if own._address != state[name]._address
    ]
    for own, _ in copies:
        own._prepare_write()  # A lazy giant is refused before anything changes.
    native, seed = bags._native, int(state["seed"]) % 2**64
    native.restart(seed)
    bags._config = dataclasses.replace(bags._config, seed=seed)
    native.set_steps(int(state["steps"]))
    if bags._config.optimizer is not None:
        native.learning_rate = float(state["learning_rate"])
    for own, values in copies:
        values.copyto(own)
    for table, (rows, _) in enumerate(bags._config.tables):
        if rows is None:
            native.add_keys(table, state[f"keys_{table}"].as_in_context(cpu()))
            for part, name in enumerate(_PARTS):
                if f"{name}_{table}" in state:
                    native.write(table, part, None, 0, state[f"{name}_{table}"])
