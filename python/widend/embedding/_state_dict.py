"""All that training changes in this process's tables, by the names in docs/pytorch.md."""

import dataclasses
from collections.abc import Mapping

from widend import nd
from widend._errors import MXValueError
from widend._native import _bags
from widend.context import cpu
from widend.embedding import _checkpoint
from widend.embedding._config import parse_setting
from widend.embedding._tables import Tables
from widend.nd import NDArray

_VERSION = 1
SCALARS = ("format_version", "steps", "seed", "learning_rate")
# In the order of widend::TablePart.
PARTS = ("weight", "momentum", "squares", "usage")
# Of a table that evicts or counts keys. See widend::TableState.
COUNTERS = ("waiting", "totals")


def fixed_state(bags: Tables) -> dict[str, NDArray]:
    """The fixed tables and their optimizer states by name, without a copy."""
    return {
        f"{name}_{table}": array
        for table in range(len(bags._config.tables))
        for part, name in enumerate(PARTS)
        if bags._is_array(table) and (array := bags._native.part(table, part)) is not None
    }


def extra_state(bags: Tables, with_rows: bool = True) -> dict[str, NDArray]:
    """Copies of the scalar state, and of the growing tables, whose memory moves as they grow."""
    if with_rows and bags._mapped_lazy:
        raise MXValueError("a mapped lazy table is not one array; load it without `mmap_mode`")
    seed = (bags._config.seed + 2**63) % 2**64 - 2**63
    with _bags.Contents(bags._native) as contents:
        numbers = {"format_version": _VERSION, "steps": contents.steps(), "seed": seed}
        state = {name: nd.array(number, cpu(), "int64") for name, number in numbers.items()}
        state["learning_rate"] = nd.array(bags.learning_rate, cpu(), "float64")
        for table, shard in enumerate(bags._shards()):
            if shard.rows is not None:
                continue
            keys = contents.ids(table) if with_rows else nd.zeros(0, cpu(), "int64")
            state[f"keys_{table}"] = keys
            for part, name in enumerate(PARTS):
                if (array := contents.read(table, part, keys, 0, len(keys))) is not None:
                    state[f"{name}_{table}"] = array
            own = bags._config.table(table)
            if own.admit_after > 1:
                pairs = contents.waiting(table) if with_rows else None
                state[f"waiting_{table}"] = (
                    nd.zeros((0, 2), cpu(), "int64") if pairs is None else pairs
                )
            if (own.capacity or own.ttl or own.admit_after > 1) and (
                totals := contents.totals(table)
            ) is not None:
                state[f"totals_{table}"] = totals
    return state


def _table_state(
    table: int, own: Mapping[str, NDArray], given: Mapping[str, NDArray]
) -> dict[str, NDArray | None]:
    """See widend::TableState."""
    names = [f"{name}_{table}" for name in ("keys", *PARTS)]
    present = [name for name in names if name in given]
    for name in names[:2]:
        if present and name in own and name not in given:
            raise MXValueError(
                f"{present[0]} is given without {name}, and must not be paired with that of "
                "another "
                "checkpoint"
            )
    keys = given.get(names[0])
    for name in present:
        shape = own[name].shape if keys is None else (keys.size, *own[name].shape[1:])
        if given[name].shape != shape:
            raise MXValueError(f"{name} has shape {given[name].shape}, but should have {shape}")
    state = dict(zip(_checkpoint.PARTS, map(given.get, names[1:]), strict=True))
    counters = {name: given.get(f"{name}_{table}") for name in COUNTERS}
    return state | counters | {"ids": None if keys is None else keys.as_in_context(cpu())}


def restore(bags: Tables, given: Mapping[str, NDArray]) -> None:
    """Replaces what is given, all at once. Each array has the dtype of the one that it replaces.

    A table that is given without its optimizer's state gets a state of zeros.
    """
    fixed = fixed_state(bags)
    own = extra_state(bags, with_rows=False) | fixed
    for name in SCALARS:
        if name in given and given[name].shape != ():
            raise MXValueError(f"{name} has shape {given[name].shape}, but should have ()")
    version, steps, seed, rate = (given.get(name, own[name]) for name in SCALARS)
    if int(version) != _VERSION:
        raise MXValueError(f"the state has version {int(version)}; a newer widend wrote it")
    if not 0 <= int(steps) < 2**63 - 1:
        raise MXValueError(f"the step count is {int(steps)}")
    learning_rate = parse_setting("learning_rate", float(rate))
    # One of our own tables that is given in another's place must be read before it is written.
    holders = {array._address: name for name, array in fixed.items() if array.size}
    arrays = {
        name: array if holders.get(array._address, name) == name else array.copy()
        for name, array in given.items()
    }
    states = [_table_state(table, own, arrays) for table in range(len(bags._config.tables))]
    bags._native.restore(int(seed) % 2**64, int(steps), states)
    bags._config = dataclasses.replace(bags._config, seed=int(seed) % 2**64)
    if bags._config.optimizer is not None:
        bags._native.learning_rate = learning_rate
