"""Time embeddings and general operators, beside MXNet, PyTorch, NumPy and FBGEMM."""

import argparse
import dataclasses
import itertools
import json
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import track

from widend import _info
from widend.opperf._measure import Case, Result, measure
from widend.opperf._workers import bags, disk, lookups, networks, operators, recommender

_PEERS = ("mxnet", "torch", "numpy", "fbgemm")
_OPS = (*lookups.OPS, *bags.OPS)
_GROUPS = {"operators": operators.OPS, "networks": networks.OPS, "disk": disk.OPS}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _positives(text: str) -> list[int]:
    return [_positive(word) for word in text.split(",")]


def _among(*choices: str) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for word in text.split(","):
            if word not in choices:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(choices)}")
        return text.split(",")

    return parse


def _interpreter(text: str) -> tuple[str, str]:
    name, _, path = text.partition("=")
    if name not in _PEERS or not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form torch=/path/to/python")
    return name, path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(
        name: str, parse: Callable[[str], Any], default: Any, text: str, **rest: Any
    ) -> None:
        shown = f" (default: {default})" if default else ""
        parser.add_argument(name, type=parse, default=default, help=text + shown, **rest)

    parser.epilog = "Lists are separated by commas, and every combination is run."
    floats = _among("float32", "float64", "float16", "bfloat16")
    workloads = _among(*_OPS, *_GROUPS, *operators.OPS, *networks.OPS, *disk.OPS, *recommender.OPS)
    general = "workloads, also `recommender_step`" + "".join(
        f"; `{name}` is all of {', '.join(ops)}" for name, ops in _GROUPS.items()
    )
    option("--ops", workloads, ",".join(_OPS), general)
    option("--ctx", str, "cpu", "the device", choices=("cpu", "gpu"))
    option("--against", _among(*_PEERS), [], f"peers, of {', '.join(_PEERS)}")
    option("--python", _interpreter, [], "a peer's interpreter, as NAME=PATH", action="append")
    option("--width", _positives, None, "widths (default: 64, or 4096 for general operators)")
    option("--dtype", floats, "float32", "table dtypes")
    option("--ids", _among("uniform", "zipf"), "uniform,zipf", "distributions of ids")
    option("--id-dtype", _among("int64", "int32"), "int64", "dtypes of ids")
    option(
        "--rows",
        _positive,
        None,
        "rows a table (default: about 8M in all, or 2^29 elements; 4096 for general operators; "
        "for networks, 56 steps or pixels a side)",
    )
    option(
        "--batch",
        _positive,
        None,
        "ids a call (default: up to 2^18); for bags and networks, samples",
    )
    option("--tables", _positives, "8", "bags: numbers of tables, which share 16,384 bags")
    option("--bag", _positives, "20", "bags: mean numbers of ids in one")
    option("--lengths", _among("even", "ragged"), "even", "bags: equal or geometric lengths")
    storages = _among("fixed", "growing", "grown")
    option("--storage", storages, "fixed", "bags: growing tables start empty, grown ones full")
    option("--runs", _positive, 21, "timed repetitions")
    option("--output-format", str, "md", "a Markdown table or JSON", choices=("md", "json"))


def _cases(arguments: argparse.Namespace) -> Iterator[Case]:
    ops = [op for name in arguments.ops for op in _GROUPS.get(name, [name])]
    general = [op for op in ops if op in operators.OPS]
    for op, dtype, width in itertools.product(general, arguments.dtype, arguments.width or [4096]):
        yield Case(op, arguments.rows or 4096, width, 1, dtype, "uniform", "int64", arguments.ctx)
    layers = [op for op in ops if op in networks.OPS]
    for op, dtype, width in itertools.product(layers, arguments.dtype, arguments.width or [64]):
        yield Case(
            op,
            arguments.rows or 56,
            width,
            arguments.batch or 32,
            dtype,
            "uniform",
            "int64",
            arguments.ctx,
        )
    for op, dtype, width, ids, id_dtype in itertools.product(
        [op for op in ops if op in (*_OPS, *disk.OPS, *recommender.OPS)],
        arguments.dtype,
        arguments.width or [64],
        arguments.ids,
        arguments.id_dtype,
    ):
        rest = (dtype, ids, id_dtype, arguments.ctx)
        if op.startswith("spilled_") and (ids, id_dtype) != (
            arguments.ids[0],
            arguments.id_dtype[0],
        ):
            continue
        if op in (*lookups.OPS, *disk.OPS):
            rows = arguments.rows or max(1, min(2**23, 2**29 // width))
            yield Case(
                op, rows, width, arguments.batch or max(1, min(2**18, 2**24 // width)), *rest
            )
            continue
        for tables, bag, lengths, storage in itertools.product(
            arguments.tables, arguments.bag, arguments.lengths, arguments.storage
        ):
            rows = arguments.rows or max(1, min(8_000_000, 2**29 // width) // tables)
            batch = arguments.batch or max(1, 2**14 // tables)
            yield Case(op, rows, width, batch, *rest, tables, bag, lengths, storage)


def _described(case: Case) -> list[str]:
    table, ids = f"{case.rows} x {case.width} {case.dtype}", f"{case.ids} {case.id_dtype}"
    if case.op in operators.OPS or case.op.startswith("spilled_"):
        return [case.op, table, "-"]
    if case.op in networks.OPS:
        return [case.op, f"{case.batch} samples, {table}", "-"]
    if case.bag is None:
        return [case.op, table, f"{case.batch} {ids}"]
    bags = f"{case.batch} {case.lengths} bags of {case.bag}"
    return [case.op, f"{case.tables} {case.storage}, {table}", f"{bags}, {ids}"]


def _markdown(results: Sequence[Result]) -> str:
    libraries = dict.fromkeys(name for r in results for name in (*r.median_ms, *r.skipped))
    table = [["workload", "table", "ids", *libraries, "fastest peer / widend"]]
    for result in results:
        case, speedup = result.case, result.speedup()
        times = [result.median_ms.get(name) for name in libraries]
        table.append(
            [
                *_described(case),
                *("-" if ms is None else f"{ms:.2f}" for ms in times),
                "-" if speedup is None else f"{speedup:.2f}x",
            ]
        )
    on_gpu = results[0].case.ctx == "gpu"
    if on_gpu:
        shares = [f"{r.copy_ms / r.median_ms['widend']:.0%}" if r.copy_ms else "-" for r in results]
        table = [
            [*row, share] for row, share in zip(table, ["of copy bandwidth", *shares], strict=True)
        ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in table]

    facts = _info.facts()
    shown = ("build", "gpus") if on_gpu else ("threads", "instruction set")
    machine = ". ".join(f"{name.capitalize()}: {facts[name]}" for name in shown)
    versions = {name: version for result in results for name, version in result.versions.items()}
    notes = {f"{name} was skipped: {why}" for r in results for name, why in r.skipped.items()}
    ratios = [x for r in results if r.case.op in operators.OPS and (x := r.speedup())]
    if len(ratios) > 1:
        notes.add(f"General operators, geometric mean: {statistics.geometric_mean(ratios):.2f}x.")
    return "\n".join(
        [
            *lines,
            "",
            f"Median milliseconds. {machine}.",
            ", ".join(f"{name} {version}" for name, version in versions.items()) + ".",
            *sorted(notes),
        ]
    )


def run(arguments: argparse.Namespace) -> None:
    named = dict(arguments.python)

    def pythons(case: Case) -> dict[str, str]:
        names = ("widend", *case.peers(arguments.against))
        ours = {"widend": named.get("torch", sys.executable)} if case.op in recommender.OPS else {}
        return {name: (named | ours).get(name, sys.executable) for name in names}

    console = Console(stderr=True)
    # A bar that redrew itself would take a core from the libraries being timed.
    cases = track(
        list(_cases(arguments)),
        "Timing",
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    results = [measure(case, pythons(case), arguments.runs) for case in cases]
    if arguments.output_format == "md":
        print(_markdown(results))
        return
    rows = [{**dataclasses.asdict(result), "speedup": result.speedup()} for result in results]
    print(json.dumps({"version": 1, "machine": _info.facts(), "results": rows}, indent=1))
