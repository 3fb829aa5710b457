"""The arguments of EmbeddingBags, checked. They are also what a saved file holds."""

import collections
import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _arguments, _dtypes
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._native import _bags
from widend.context import Context
from widend.embedding import _table_settings
from widend.embedding._table_settings import POOLINGS, Init, Table, amount, one_of, within

OPTIMIZERS = _bags.optimizers()
QUANTIZATIONS = (None, "int8", "int4")
_DECAY_MODES = ("none", "l2", "decouple")
UPDATES = ("backward", "step")


TableList = Sequence[Table | tuple[int | None, int]]

_fraction = within("at least 0 and below 1", lambda x: 0 <= x < 1)

# Each setting's parser and default.
_SETTINGS: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "learning_rate": (amount, 0.01),
    "eps": (amount, 1e-8),
    "weight_decay": (amount, 0.0),
    "weight_decay_mode": (one_of(_DECAY_MODES), "none"),
    "beta1": (_fraction, 0.9),
    "beta2": (_fraction, 0.999),
    "momentum": (amount, 0.9),
    "eta": (amount, 0.001),
    "max_norm": (amount, 0.0),
    "lamda1": (amount, 0.01),
    "beta": (amount, 1.0),
    "gradient_clipping": (_arguments.flag, False),
    "max_gradient": (amount, 1.0),
    "stochastic_rounding": (_arguments.flag, True),
}


def parse_setting(name: str, value: Any) -> Any:
    with error_prefix(f"EmbeddingBags: `{name}`"):
        return _SETTINGS[name][0](value)


def _why_unused(name: str, optimizer: str | None, dtype: str, given: dict[str, Any]) -> str | None:
    """Completes "`name` has no effect ...", or None if it has one."""
    if name == "gradient_clipping":
        return None
    if name == "max_gradient":
        return None if given.get("gradient_clipping") else "without gradient_clipping=True"
    if optimizer is None:
        return "with optimizer=None"
    if name == "stochastic_rounding":
        return None if dtype in ("float16", "bfloat16") else f"on {dtype} tables"
    takes = ["learning_rate", *OPTIMIZERS[optimizer]]
    if name not in takes:
        return f"with optimizer={optimizer!r}, which takes {', '.join(takes)}"
    has_modes = "weight_decay_mode" in takes
    if name == "weight_decay" and has_modes and given.get("weight_decay_mode", "none") == "none":
        return "unless weight_decay_mode is 'l2' or 'decouple'"
    return None


def _settings(optimizer: str | None, dtype: str, raw: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have an effect, with their defaults. Giving any other is an error."""
    for name in raw.keys() - _SETTINGS.keys():
        raise MXTypeError(
            f"EmbeddingBags: has no argument `{name}`; its settings are {[*_SETTINGS]}"
        )
    given = {name: parse_setting(name, value) for name, value in raw.items() if value is not None}
    # These values ask for nothing, so nothing is being ignored.
    idle = {"weight_decay": 0, "max_norm": 0, "stochastic_rounding": False, "learning_rate": 0.01}
    if not given.get("weight_decay"):
        idle["weight_decay_mode"] = _SETTINGS["weight_decay_mode"][1]
    settings = {}
    for name, (_, default) in _SETTINGS.items():
        why = _why_unused(name, optimizer, dtype, given)
        if why is None:
            settings[name] = given.get(name, default)
        elif name in given and given[name] != idle.get(name):
            raise MXValueError(
                f"EmbeddingBags: `{name}` is {given[name]!r}, but has no effect {why}"
            )
    return settings


def _seed(value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"must be an integer, not {value!r}")
    return operator.index(value) % 2**64


def _table(number: int, shape: Any) -> tuple[int | None, int]:
    shape = (shape.rows, shape.dim) if isinstance(shape, Table) else shape
    with error_prefix(f"EmbeddingBags: tables[{number}]"):
        if isinstance(shape, (str, bytes)) or not hasattr(shape, "__len__") or len(shape) != 2:
            raise TypeError(f"must be (rows, dim) or a Table, not {shape!r}")
        rows, width = shape
    with error_prefix(f"EmbeddingBags: the rows and dim of tables[{number}]"):
        rows, width = None if rows is None else _arguments.integer(rows), _arguments.integer(width)
        if width < 1 or (rows is not None and rows < 1):
            raise ValueError(f"must be at least 1, or rows=None to grow; they are {(rows, width)}")
    return rows, width


def _names(names: list[Any], count: int) -> list[str | None]:
    if len(names) != count:
        raise ValueError(f"has {count} tables, but {len(names)} names")
    given = [name for name in names if name is not None]
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"has a table whose name is {name!r}, and not a string")
    for name, uses in collections.Counter(given).items():
        if uses > 1:
            raise ValueError(f"has {uses} tables with the name {name!r}")
    return names


def number_of(table: Any, names: Sequence[str | None]) -> int:
    """A table's number, from that or from its name."""
    if not isinstance(table, str):
        return _arguments.integer(table)
    if table not in names:
        raise ValueError(f"is {table!r}, but the names are {[name for name in names if name]}")
    return names.index(table)


@dataclasses.dataclass(frozen=True)
class Config:
    tables: Sequence[Any]  # Once checked, (rows, dim) pairs.
    feature_table_map: Sequence[Any] | None  # Once checked, numbers.
    pooling: str
    optimizer: str | None
    dtype: str
    init: Init
    seed: int
    settings: dict[str, Any]
    quantization: str | None = None
    update: str = "backward"
    names: Sequence[str | None] = ()
    table_settings: Sequence[dict[str, Any]] = ()  # Each table's, where they are not the defaults.

    def table(self, number: int) -> Table:
        """With the settings that it takes from the bags."""
        own: dict[str, Any] = {"init": self.init, "pooling": self.pooling}
        rows, dim = self.tables[number]
        return Table(rows, dim, self.names[number], **own | self.table_settings[number])

    def is_one_number(self, part: str) -> bool:
        """Whether a part of the tables has one number for each row, and not for each column."""
        return part == "usage" or (part == "squares" and "rowwise" in str(self.optimizer))

    def for_inference(self, quantization: str | None) -> "Config":
        own = [*map(_table_settings.without_training, self.table_settings)]
        changes: dict[str, Any] = {"optimizer": None, "settings": {}, "update": "backward"}
        return dataclasses.replace(
            self, quantization=quantization, table_settings=own, **changes
        ).checked()

    @property
    def features(self) -> Sequence[int]:
        """Each feature's table."""
        return range(len(self.tables)) if self.feature_table_map is None else self.feature_table_map

    @property
    def betas(self) -> tuple[float, float]:
        return self.settings.get("beta1", 0), self.settings.get("beta2", 0)

    def checked(self) -> "Config":
        """This configuration in its plain form, from whatever a caller or a file put in it."""

        def field(name: str, parse: Callable[[Any], Any], nullable: bool = False) -> Any:
            value = getattr(self, name)
            with error_prefix(f"EmbeddingBags: `{name}`"):
                return None if nullable and value is None else parse(value)

        def listed(values: Any) -> list[Any]:
            if isinstance(values, (str, bytes, Mapping)) or not hasattr(values, "__iter__"):
                raise TypeError(f"must be a list, not {type(values).__name__}")
            return list(values)

        given = field("tables", listed)
        tables = [_table(*entry) for entry in enumerate(given)]
        own_names = [table.name if isinstance(table, Table) else None for table in given]
        names = field("tables", lambda _: _names(listed(self.names or own_names), len(tables)))
        features = field(
            "feature_table_map", lambda m: [number_of(t, names) for t in listed(m)], True
        )
        optimizer = field("optimizer", one_of(tuple(OPTIMIZERS)), True)
        dtype = _dtypes.NAMES[field("dtype", _arguments.dtype, True) or 0]
        quantization = field("quantization", one_of(("int8", "int4")), True)
        if quantization and optimizer:
            raise MXValueError("EmbeddingBags: quantised tables cannot have an optimizer")
        seed, update = field("seed", _seed), field("update", one_of(UPDATES))
        if update == "step" and optimizer is None:
            raise MXValueError("EmbeddingBags: update='step' has no effect with optimizer=None")
        own_settings = field(
            "table_settings",
            lambda own: [*map(dict, listed(own))] or [*map(_table_settings.settings_of, given)],
        )
        table_settings = [
            _table_settings.checked(number, rows, own, dtype, optimizer is not None)
            for number, ((rows, _), own) in enumerate(zip(tables, own_settings, strict=True))
        ]
        pooling = field("pooling", one_of(POOLINGS))
        poolings = {own.get("pooling", pooling) for own in table_settings}
        if "none" in poolings and len(poolings) > 1:
            raise MXValueError(
                "EmbeddingBags: pooling='none' gives a row for each id, so either all tables have "
                f"it or none, but their poolings are {sorted(poolings)}"
            )
        return Config(
            tables,
            features,
            pooling,
            optimizer,
            dtype,
            field("init", lambda value: _table_settings.parse_init(value, dtype)),
            seed,
            _settings(optimizer, dtype, field("settings", dict)),
            quantization,
            update,
            names,
            table_settings,
        )

    def create(self, ctx: Context, skip_init: bool = False) -> _bags.Bags:
        return _bags.Bags.create(self.native(ctx), skip_init)

    def in_one_row(self, ctx: Context) -> _bags.Bags:
        """Bags with these settings whose fixed tables have one row, and so cost nothing."""
        small = [(rows and 1, width) for rows, width in self.tables]
        return dataclasses.replace(self, tables=small).create(ctx, skip_init=True)

    def native(self, ctx: Context) -> _bags.Settings:
        mode = _DECAY_MODES.index(self.settings.get("weight_decay_mode", "none"))
        return _bags.Settings(
            self.tables,
            [_table_settings.native(self.table(number)) for number in range(len(self.tables))],
            self.features,
            _dtypes.CODES[self.dtype],
            QUANTIZATIONS.index(self.quantization),
            self.seed,
            (ctx.device_typeid, ctx.device_id),
            -1 if self.optimizer is None else list(OPTIMIZERS).index(self.optimizer),
            {**self.settings, "weight_decay_mode": mode},
            self.update == "step",
        )
