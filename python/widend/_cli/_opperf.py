"""Time operators, workloads or a model's layers, alone or beside MXNet and other libraries."""

import argparse
import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.progress import track

from widend import _dtypes
from widend._cli import _info, _model
from widend._errors import MXValueError, file_errors
from widend._formats.atomic_files import atomic_write
from widend.base import MXNetError
from widend.context import Context
from widend.dist._placement import SHARDINGS
from widend.opperf import _baseline, _html, _report
from widend.opperf._calls import SIZES
from widend.opperf._cases import CATEGORIES, Case, cases
from widend.opperf._measure import CRASHED, DISAGREES, Bench, Result, copy_bandwidth
from widend.opperf._models import ModelCases
from widend.opperf._percentiles import percentiles
from widend.visualization._outline import printable

_PEERS = ("mxnet", "torch", "numpy", "fbgemm", "torchrec", "jaxdecomp", "bare")
_FORMATS: dict[str, Callable[[_report.Report], str]] = {
    "md": _report.markdown,
    "json": lambda report: json.dumps(report, indent=1),
    "html": _html.page,
}


def _natural(text: str) -> int:
    return 0 if text == "0" else _positive(text)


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
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="a -symbol.json file, to time whole and by layer"
    )
    _model.add_arguments(parser)
    option(
        "--ops",
        lambda text: text.split(","),
        [],
        "the operators and workloads to time (default: every operator)",
    )
    option(
        "--category",
        _among(*CATEGORIES),
        [],
        f"groups of operators or workloads to time, from: {', '.join(CATEGORIES)}",
    )
    option("--ctx", str, "cpu", "the device to run on", choices=("cpu", "gpu"))
    dtypes = _among(*(name for name in _dtypes.CODES if name not in ("bool", *_dtypes.COMPLEX)))
    option(
        "--dtype",
        dtypes,
        None,
        "the dtypes to time (default: float32, or float16 for --size large)",
    )
    option(
        "--size",
        str,
        "default",
        "the inputs' size: 2^12 elements, 2^24, or over 2^32",
        choices=SIZES,
    )
    option("--runs", _positive, None, "timed repetitions (default: 21, or 3 for --size large)")
    option(
        "--warmup",
        _natural,
        None,
        "untimed repetitions that come first (default: 2, or 0 for --size large)",
    )
    option(
        "--against",
        _among(*_PEERS),
        [],
        f"other libraries to time beside widend, from: {', '.join(_PEERS)}",
    )
    parser.add_argument(
        "--busy",
        action="store_true",
        help="time widend while another process keeps a core busy, beside its time without that",
    )
    option(
        "--python",
        _interpreter,
        [],
        "the Python that has another library installed, as NAME=PATH",
        action="append",
    )
    option(
        "--baseline",
        str,
        None,
        "an earlier JSON report to compare with; a slowdown is then an error",
    )
    option(
        "--output-format",
        str,
        None,
        "the report's format (default: by the file's suffix, or md)",
        choices=_FORMATS,
    )
    option("--output-file", str, None, "the file to write the report to (default: standard output)")
    option("--rows", _positive, None, "the rows of a matrix or of each table (default: by --size)")
    option(
        "--width",
        _positives,
        None,
        "the columns of a matrix or a table, or the side of a 3-D field or a network's images "
        "(default: by --size, or 64 for tables)",
    )
    option(
        "--batch",
        _positive,
        None,
        "the ids in a lookup, or the samples in a batch of bags, images or sequences",
    )
    option(
        "--ids",
        _among("uniform", "zipf"),
        "uniform,zipf",
        "the distributions of a table's ids: uniform or zipf",
    )
    option(
        "--id-dtype",
        _among("int64", "int32"),
        "int64",
        "the dtypes of a table's ids: int64 or int32",
    )
    option("--tables", _positives, "8", "the numbers of embedding tables, which share 16,384 bags")
    option("--bag", _positives, "20", "the mean numbers of ids in an embedding bag")
    option(
        "--lengths",
        _among("even", "ragged"),
        "even",
        "the bags' lengths: even (all equal) or ragged (geometrically distributed)",
    )
    storages = _among("fixed", "growing", "grown")
    option(
        "--storage",
        storages,
        "fixed",
        "the bags' tables: fixed, growing (starts empty) or grown (growing, starts full)",
    )
    option(
        "--ranks",
        _positives,
        "2",
        "the numbers of ranks for sharded bags and fields; they share the threads",
    )
    option(
        "--sharding",
        _among(*SHARDINGS),
        "row",
        "how sharded tables are spread: row, column, table or auto",
    )


def _identity(case: Case) -> tuple[str, str, str, str]:
    return _baseline.key_of(_report.row_of(Result(case)))


def _measured(bench: Bench, case: Case, old: dict[str, float] | None) -> tuple[Result, Any]:
    """A case that seems slower than its baseline gets two more tries, each in a new process."""
    for _ in range(3):
        result = bench.measure(case)
        if not (old and result.seconds):
            return result, old and {"median": old["median"], "lost": True}
        comparison = _baseline.compared(old, percentiles(result.seconds["widend"]))
        if not comparison["slower"]:
            break
        bench.close()
    return result, comparison


def _model_cases(options: argparse.Namespace) -> ModelCases:
    unfit = [
        f"--{name}"
        for name in ("ops", "category", "dtype", "batch", "busy")
        if getattr(options, name)
    ]
    unfit += ["--size"] * (options.size != "default")
    if unfit := unfit + [f"--against {name}" for name in options.against if name != "mxnet"]:
        raise MXValueError(f"opperf: a model cannot be timed with {', '.join(unfit)}")
    if not os.path.exists(options.model) and not options.model.lower().endswith(".json"):
        raise MXValueError(
            f"opperf: there is no file {options.model!r}; to time operators, use --ops, and for a "
            "model, name its -symbol.json file"
        )
    model = _model.Model("opperf", options.model, options)
    outline = model.outline
    try:
        if missing := outline.document.missing_operators():
            raise MXValueError(
                f"{model.label} has operators that widend lacks: {', '.join(missing)}"
            )
        if not (outline.layers and outline.document.heads):
            raise MXValueError(f"{model.label} has no layers to time")
        model.infer()
        if unknown := [number for number in outline.roles if outline.shapes[number, 0] is None]:
            advice = model.advice() or f"--shape {outline.names(unknown)[0]}=N,..."
            raise MXValueError(f"{model.label} does not say how large its inputs are; add {advice}")
    except MXNetError as error:
        raise MXValueError(printable(str(error))) from None
    with file_errors("opperf", options.model), open(options.model, "rb") as file:
        text = file.read()
    return ModelCases(os.path.basename(options.model), text, model.params, outline, options.ctx)


def _add_layers(report: _report.Report, model: ModelCases, wholes: list[Result]) -> None:
    """Layers are too short to be held to a baseline. The whole model is."""
    for whole in wholes:
        rows = [*map(_report.row_of, model.by_layer(whole))]
        total = sum(row["ms"]["widend"]["median"] for row in rows)
        report["results"] += [
            row | {"share": row["ms"]["widend"]["median"] / total} for row in rows
        ]
    report["model"] = {"params": model.cases[0].settings["params"], "inputs": model.inputs}


def _report_for(options: argparse.Namespace) -> _report.Report:
    model = _model_cases(options) if options.model else None
    if not model:
        _model.refuse_options("opperf", options)
    large = options.size == "large"
    options.dtype = options.dtype or ["float16" if large else "float32"]
    warmup = (0 if large else 2) if options.warmup is None else options.warmup
    bench = Bench(
        options.against, dict(options.python), warmup, options.runs or (3 if large else 21)
    )
    chosen = model.cases if model else cases(options)
    old = _baseline.read(options.baseline) if options.baseline else {}
    if options.baseline and not any(_identity(case) in old for case in chosen):
        raise MXValueError(f"opperf: {options.baseline} has none of these cases, with these inputs")
    copy = copy_bandwidth(Context(options.ctx), 2**24 if options.size == "small" else 2**28)

    console = Console(stderr=True)
    # A bar that redrew itself would take a core from the libraries being timed.
    shown = track(
        chosen,
        "Timing",
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    with contextlib.closing(bench):
        pairs = [_measured(bench, case, old.get(_identity(case))) for case in shown]
    pairs = [pair for pair in pairs if pair[0].seconds or pair[0].skipped]
    report = _report.report_of([result for result, _ in pairs], bench.runs, copy, _info.facts())
    for row, (_, comparison) in zip(report["results"], pairs, strict=True):
        row |= {"baseline": comparison} if comparison else {}
    if model:
        _add_layers(report, model, [result for result, _ in pairs])
    return report | ({"baseline": options.baseline} if options.baseline else {})


def _check(report: _report.Report) -> None:
    rows = report["results"]
    if not any(row["ms"] for row in rows):
        reason = printable(rows[0]["skipped"]["widend"])
        raise MXNetError(f"opperf: nothing could be timed: {reason}")
    for fault, found in {
        "slower than the baseline": [row for row in rows if row.get("baseline", {}).get("slower")],
        "timed only in the baseline": [row for row in rows if row.get("baseline", {}).get("lost")],
        "crashed": [row for row in rows if CRASHED in row["skipped"].get("widend", "")],
        "a peer's results differ": [row for row in rows if DISAGREES in row["skipped"].values()],
    }.items():
        if found:
            raise MXNetError(f"opperf: {fault}: {', '.join(map(_report.label, found))}")


def run(options: argparse.Namespace) -> None:
    path = options.output_file
    suffix = os.path.splitext(path or "")[1][1:].lower()
    render = _FORMATS[options.output_format or (suffix if suffix in _FORMATS else "md")]
    with contextlib.ExitStack() as stack:
        if path:  # It is opened first, so that a wrong path does not cost the whole run.
            stack.enter_context(file_errors("opperf: --output-file", path))
            file = stack.enter_context(atomic_write(path, 0))
        report = _report_for(options)
        text = (render(report) + "\n").encode(errors="backslashreplace")
        if path:
            file.write(text)
        else:
            print(text.decode(), end="")
    _check(report)
