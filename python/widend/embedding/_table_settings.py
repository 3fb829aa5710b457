"""The Table class, and its settings, checked."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

from widend import _arguments
from widend._errors import MXTypeError, MXValueError, error_prefix

# In the order of widend's enums.
POOLINGS = ("sum", "mean", "sqrtn", "none", "max")
INITS = ("uniform", "zeros", "normal")
_EVICTIONS = ("lru", "lfu")

Init = str | tuple[str, float]


@dataclasses.dataclass(frozen=True)
class Table:
    """One table of `EmbeddingBags`. A pair `(rows, dim)` is short for it.

    The settings from `capacity` on need rows=None. docs/tables.md is the guide.

    Parameters
    ----------
    rows
        The number of rows. With None the table grows, and any int64 is a key of it.
    dim
        The width of a row.
    name
        A name that is taken wherever the table's number is.
    init
        'uniform', 'zeros', ('uniform', bound) or ('normal', std). By default it is the bags'.
    pooling
        'sum', 'mean', 'sqrtn' or 'max'. By default it is the bags'.
    learning_rate_scale
        A factor for the learning rate. 0 freezes the table.
    padding_idx
        An id that is skipped, and that does not count in a mean.
    capacity
        The most rows that the table holds after an update or an upsert.
    evict
        Which rows make room: those updated longest ago ('lru'), or those with the fewest
        occurrences in updates ('lfu').
    ttl
        A row that was not trained in this many updates is dropped.
    admit_after
        A key gets its row in the update in which it has occurred this many times.
    unseen
        What a key without a row reads outside recording: its initial value ('init') or 'zeros'.
    """

    __module__ = "widend.embedding"

    rows: int | None
    dim: int
    name: str | None = None
    init: Init | None = None
    pooling: str | None = None
    learning_rate_scale: float = 1
    padding_idx: int | None = None
    capacity: int | None = None
    evict: str = "lru"
    ttl: int | None = None
    admit_after: int = 1
    unseen: str = "init"


_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Table)[3:]}
OF_GROWING = ("capacity", "evict", "ttl", "admit_after", "unseen")


def within(wanted: str, test: Callable[[float], bool]) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        number = float(_arguments.number(value))
        if not (math.isfinite(number) and test(number)):
            raise ValueError(f"must be {wanted}, not {number}")
        return number

    return parse


def one_of(choices: tuple[str, ...]) -> Callable[[Any], str]:
    return lambda value: choices[_arguments.choice(value, choices)]


amount = within("finite and at least 0", lambda x: 0 <= x < 3.4e38)  # Finite as float32.


def _count(value: Any) -> int:
    number = _arguments.integer(value)
    if number < 1:
        raise ValueError(f"must be at least 1, not {number}")
    return number


def parse_init(value: Any, dtype: str) -> Init:
    if isinstance(value, str) and value in INITS[:2]:
        return value
    is_pair = isinstance(value, (tuple, list)) and len(value) == 2
    if not is_pair or value[0] not in ("uniform", "normal"):
        raise ValueError(
            f"must be 'uniform', 'zeros', ('uniform', bound) or ('normal', std), not {value!r}"
        )
    largest = 65504 if dtype == "float16" else 3e38
    most = largest / 6 if value[0] == "normal" else largest
    scale = within(f"given a number from 1e-30 to {most:.3g}", lambda x: 1e-30 <= x <= most)
    return value[0], scale(value[1])


def settings_of(table: Any) -> dict[str, Any]:
    return {name: getattr(table, name) for name in _DEFAULTS} if isinstance(table, Table) else {}


def checked(
    number: int, rows: int | None, given: Mapping[str, Any], dtype: str, is_trained: bool
) -> dict[str, Any]:
    """Those of a table's settings that are not the defaults."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "init": lambda value: parse_init(value, dtype),
        "pooling": one_of(POOLINGS),
        "learning_rate_scale": amount,
        "padding_idx": _arguments.integer,
        "capacity": _count,
        "evict": one_of(_EVICTIONS),
        "ttl": _count,
        "admit_after": _count,
        "unseen": one_of(("init", "zeros")),
    }
    own, where = {}, f"EmbeddingBags: tables[{number}]"
    for name, value in given.items():
        if name not in parsers:
            raise MXTypeError(f"{where} has no setting `{name}`")
        with error_prefix(f"{where}: `{name}`"):
            if value is not None and (parsed := parsers[name](value)) != _DEFAULTS[name]:
                own[name] = parsed

    def refuse(names: tuple[str, ...], why: str) -> None:
        for name in names:
            if name in own:
                raise MXValueError(f"{where}: `{name}` is {own[name]!r}, but {why}")

    if rows is not None:
        refuse(OF_GROWING, "that needs a growing table, with rows=None")
        if not 0 <= own.get("padding_idx", 0) < rows:
            refuse(("padding_idx",), f"the table's ids are 0 to {rows - 1}")
    if "capacity" not in own:
        refuse(("evict",), "has no effect without a `capacity`")
    if not is_trained:
        refuse(_OF_TRAINING, "has no effect with optimizer=None")
    if own.get("learning_rate_scale") == 0:
        refuse(("ttl", "admit_after"), "learning_rate_scale=0 means that no row is ever trained")
    return own


# A `ttl` stays with a copy that does not train, since it gives the layout of the rows' usage.
_OF_TRAINING = ("learning_rate_scale", "admit_after")


def without_training(own: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in own.items() if name not in _OF_TRAINING}


def native(table: Table) -> dict[str, Any]:
    """See widend::TableSettings."""
    kind, scale = table.init if isinstance(table.init, tuple) else (table.init, 0)
    return settings_of(table) | {
        "init": INITS.index(str(kind)),
        "init_scale": scale,
        "pooling": POOLINGS.index(str(table.pooling)),
        "evict": _EVICTIONS.index(table.evict),
    }
