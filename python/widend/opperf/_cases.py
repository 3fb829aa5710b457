"""What `widend opperf` can time, and the cases that its options select."""

import argparse
import dataclasses
import difflib
import itertools
from collections.abc import Iterator
from typing import Any

from widend._errors import MXValueError
from widend._registry import OPS
from widend.opperf import _default_inputs, _layer_inputs
from widend.opperf._calls import SIZES, Call, Input, Sizes, normal
from widend.opperf._default_inputs import convolution, default_calls, recurrent
from widend.opperf._workers.server import KINDS

_WORKLOADS = {
    kind: tuple(KINDS[kind].OPS)
    for kind in [
        "lookups",
        "bags",
        "tables",
        "disk",
        "recommender",
        "pytorch",
        "sharded",
        "fields",
        "zoo",
    ]
}
_GROUPS = ("general", "elements", "networks", "convolutions", "dense")
CATEGORIES = (*_default_inputs.CATEGORIES, *_GROUPS, *_WORKLOADS)

# With those in _general, the operators that the speed target is stated for.
_GENERAL = """
    exp log tanh sigmoid transpose concat slice take topk sort argsort random_normal dot softmax
    LayerNorm FullyConnected adam_update
"""


@dataclasses.dataclass(frozen=True)
class Case:
    category: str
    name: str
    inputs: str
    settings: dict[str, Any]  # What a worker reads: its `kind`, `ctx`, `phase`, `dtype` and more.

    def peers(self, asked: list[str]) -> list[str]:
        """Those that may have this workload. Growing tables are compared with our fixed ones."""
        if self.settings.get("busy"):
            return ["quiet"]
        if self.settings["kind"] == "sharded":
            return ["unsharded"]
        if self.settings["kind"] == "tables":
            return [peer] if (peer := KINDS["tables"].PEERS.get(self.name)) else []
        if self.settings["kind"] == "pytorch":
            if "ranks" in self.settings:
                return ["unsharded", *{"torchrec"}.intersection(asked)]
            own = ["fused"] * (self.settings["phase"] == "step")
            return own + [name for name in asked if name in KINDS["pytorch"].LIBRARIES]
        if self.settings.get("storage", "fixed") != "fixed":
            return ["fixed"]
        return [name for name in asked if name in KINDS[self.settings["kind"]].LIBRARIES]


def _general(s: Sizes) -> dict[str, Call]:
    x, few = normal(s.rows, s.width), Input((s.rows, s.width), "few", stype="csr")
    return {
        "add": Call(x, x, _op="broadcast_add"),
        "mul_by_row": Call(x, normal(1, s.width), _op="broadcast_mul"),
        **{f"cast_{to}": Call(x, _op="cast", dtype=to) for to in ("float16", "int32")},
        **{
            f"{op}_axis{axis}": Call(x, _op=op, axis=axis)
            for op, axis in [
                ("sum", 0),
                *((op, 1) for op in ["sum", "max", "argmax", "argmin", "cumsum"]),
            ]
        },
        "csr_dot": Call(few, normal(s.width, 64), _op="dot"),
        "tiny_adds": Call(normal(4), normal(4), _reads=None),
    }


def _elements() -> dict[str, Call]:
    return {
        f"{verb}_{what}": Call(normal(*shape), _reads=None, _backward=False)
        for what, shape in [("elements", [1000]), ("rows", [1000, 16])]
        for verb in ("read", "write", "iterate")
    }


def _networks(s: Sizes) -> dict[str, Call]:
    return {
        "convolution": convolution(s),
        "strided_convolution": convolution(s, stride=2),
        "depthwise_convolution": convolution(s, groups=s.channels),
        **{mode: recurrent(s, mode) for mode in ("lstm", "gru")},
    }


def _calls(s: Sizes) -> list[tuple[str, str, Call]]:
    """Operators come first, so that is what a name alone means."""
    operators = list(default_calls(s))
    general = _general(s) | {name: c for _, name, c in operators if name in _GENERAL.split()}
    groups = (
        general,
        _elements(),
        _networks(s),
        _layer_inputs.convolutions(s),
        _layer_inputs.dense(s),
    )
    return operators + [
        (group, name, call)
        for group, calls in zip(_GROUPS, groups, strict=True)
        for name, call in calls.items()
    ]


def _selected(options: argparse.Namespace) -> list[tuple[str, str]]:
    every = [(category, name) for category, name, _ in _calls(SIZES["small"])]
    every += [(kind, name) for kind, names in _WORKLOADS.items() for name in names]
    categories = options.category or ([] if options.ops else _default_inputs.CATEGORIES)
    chosen = [entry for entry in every if entry[0] in categories]
    for given in options.ops:
        name = OPS[given]._declaration()[0][0] if given in OPS else given
        entry = next((entry for entry in every if entry[1] == name), None)
        if entry is None:
            near = difflib.get_close_matches(given, {own for _, own in every})
            hint = f"; is it {' or '.join(near)}?" if near else ""
            raise MXValueError(f"opperf: there is no operator or workload {given!r}{hint}")
        chosen.append(entry)
    return list(dict.fromkeys(chosen))


def _call_cases(entries: list[tuple[str, str]], options: argparse.Namespace) -> Iterator[Case]:
    usual = SIZES[options.size]
    by_width = [
        {entry[:2]: entry[2] for entry in _calls(sizes)}
        for width in options.width or [usual.width]
        for sizes in [
            dataclasses.replace(
                usual, rows=options.rows or usual.rows, width=width, samples=options.batch
            )
        ]
    ]
    for (category, name), dtype, calls in itertools.product(entries, options.dtype, by_width):
        call = calls[category, name]
        backward = call.variables and category != "general" and "float" in dtype
        for phase in ("forward", "backward") if backward else ("forward",):
            settings = {"kind": "calls", "ctx": options.ctx, "phase": phase, "dtype": dtype}
            yield Case(category, name, call.described(dtype), settings | call.settings(name, dtype))


def _table_cases(kind: str, name: str, options: argparse.Namespace) -> Iterator[Case]:
    """A workload on tables of 2^29 elements, or of 2^13 or over 2^32 by `--size`."""
    elements = {"small": 2**13, "default": 2**29, "large": 2**32 + 2**20}[options.size]
    most_rows = 2**23 if options.size == "default" else elements
    has_ids, is_sharded = not name.startswith("spilled_"), "sharded" in name
    has_bags = kind in ("bags", "tables", "recommender", "pytorch", "sharded")
    names = ["dtype", "width", *["ids", "id_dtype"] * has_ids]
    names += ["tables", "bag", "lengths", "storage"] * has_bags
    names += ["ranks", "sharding"] * is_sharded
    for values in itertools.product(*(getattr(options, own) or [64] for own in names)):
        s: dict[str, Any] = {"tables": 1, **dict(zip(names, values, strict=True))}
        if kind == "tables":
            s["storage"] = "growing"
        rows = min(most_rows, -(-elements // s["width"]))
        if has_bags and options.size == "default":
            rows = min(rows, 8_000_000)
        batch = 2**14 // s["tables"] if has_bags else min(2**18, 2**24 // s["width"])
        s["rows"] = options.rows or -(-rows // s["tables"])
        s["batch"] = options.batch or max(1, batch // (256 if options.size == "small" else 1))
        text = "{rows}x{width}" + ", {batch} {ids} {id_dtype} ids" * has_ids
        if has_bags:
            text = "{tables} {storage} {rows}x{width}, {batch} {lengths} bags of {bag}"
            text += ", {ids} {id_dtype}" + ", by {sharding} on {ranks} ranks" * is_sharded
        phase = "step" if name.endswith(("step", "sgd", "adagrad")) else "forward"
        s |= {"kind": kind, "op": name, "ctx": options.ctx, "phase": phase}
        yield Case(kind, name, f"{text}; {{dtype}}".format(**s), s)


def _lookup_cases(options: argparse.Namespace) -> Iterator[Case]:
    """What a server does: a few samples, with one id for each of a click model's 26 fields."""
    for batch in [options.batch] if options.batch else [1, 32, 512]:
        fields = vars(options) | {"tables": [26], "bag": [1], "batch": batch}
        yield from _table_cases("pytorch", "torch_lookup", argparse.Namespace(**fields))


def _field_cases(name: str, options: argparse.Namespace) -> Iterator[Case]:
    """A cube of 2^24 complex points, or of 2^12 or over 2^32 by `--size`, on each grid."""
    sides = options.width or [{"small": 16, "default": 256, "large": 1632}[options.size]]
    for side, dtype, ranks in itertools.product(sides, options.dtype, options.ranks):
        dtype = "complex128" if dtype == "float64" else "complex64"
        for rows in (rows for rows in range(ranks, 0, -1) if ranks % rows == 0):
            s = {
                "kind": "fields",
                "op": name,
                "ctx": options.ctx,
                "phase": "forward",
                "dtype": dtype,
            }
            s |= {"side": side, "ranks": ranks, "grid": [rows, ranks // rows]}
            yield Case("fields", name, f"{side}^3 on a {rows} x {ranks // rows} grid; {dtype}", s)


def _zoo_cases(name: str, options: argparse.Namespace) -> Iterator[Case]:
    side = (options.width or [224])[0]
    few = [options.batch or 1] if options.batch or options.size == "small" else [1, 16]
    for phase, batch in [*(("forward", batch) for batch in few), ("step", few[-1])]:
        s = {"kind": "zoo", "op": name, "ctx": options.ctx, "phase": phase, "dtype": "float32"}
        s |= {"compared": "values", "batch": batch, "side": side}
        yield Case("zoo", name, f"{batch}x3x{side}x{side}; float32", s)


def _beside_a_neighbour(case: Case) -> Case:
    if "ranks" in case.settings or case.settings["kind"] in ("recommender", "pytorch"):
        raise MXValueError(f"opperf: {case.name} cannot be timed with --busy")
    inputs, settings = f"{case.inputs}; busy", case.settings | {"busy": True}
    return Case(case.category, case.name, inputs, settings)


def cases(options: argparse.Namespace) -> list[Case]:
    entries = _selected(options)
    found = list(_call_cases([own for own in entries if own[0] not in _WORKLOADS], options))
    for kind, name in entries:
        if kind == "fields":
            found += _field_cases(name, options)
        elif kind == "zoo":
            found += _zoo_cases(name, options)
        elif name == "torch_lookup":
            found += _lookup_cases(options)
        elif kind in _WORKLOADS:
            found += _table_cases(kind, name, options)
    return [*map(_beside_a_neighbour, found)] if options.busy else found
