"""The results as plain data. This is the JSON format, and Markdown and HTML are made from it."""

import datetime
import statistics
from collections.abc import Sequence
from typing import Any

from widend import _markdown
from widend.opperf._measure import Result, peak_gflops
from widend.opperf._percentiles import percentiles

VERSION = 1
Report = dict[str, Any]
Row = dict[str, Any]


def row_of(result: Result) -> Row:
    case, ms = result.case, {name: percentiles(own) for name, own in result.seconds.items()}
    peers = [own["median"] for name, own in ms.items() if name != "widend"]
    moved = result.moved_bytes if ms else None
    return {
        "category": case.category,
        "name": case.name,
        "inputs": case.inputs,
        "ctx": case.settings["ctx"],
        "phase": case.settings["phase"],
        "ms": ms,
        "speedup": min(peers) / ms["widend"]["median"] if peers else None,
        "peak_bytes": result.peak_bytes,
        "gb_per_s": moved / ms["widend"]["median"] / 1e6 if moved else None,
        "gflops": result.operations / ms["widend"]["median"] / 1e6
        if ms and result.operations
        else None,
        "skipped": result.skipped,
    }


def report_of(
    results: Sequence[Result], runs: int, copy_gb_per_s: float, machine: dict[str, str]
) -> Report:
    return {
        "version": VERSION,
        "date": datetime.date.today().isoformat(),
        "machine": machine,
        "libraries": {name: own for result in results for name, own in result.versions.items()},
        "runs": runs,
        "copy_gb_per_s": copy_gb_per_s,
        "peak_gflops": peak_gflops() if any(result.operations for result in results) else None,
        "results": [row_of(result) for result in results],
    }


def by_category(report: Report) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in report["results"]:
        groups.setdefault(row["category"], []).append(row)
    return groups


def label(row: Row) -> str:
    return f"{row['name']} backward" if row["phase"] == "backward" else str(row["name"])


def table(report: Report, rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells. The first three columns are text."""
    peers = [*dict.fromkeys(name for row in rows for name in row["ms"] if name != "widend")]
    compared = any("baseline" in row for row in rows)
    is_model, has_products = "model" in report, any(row.get("gflops") for row in rows)

    def number(value: float | None, form: str = "") -> str:
        if value is None:
            return ""
        return form.format(value) if form else f"{value:.{2 + (value < 1) + (value < 0.1)}f}"

    def cells(row: Row) -> list[str]:
        ours, rate = row["ms"].get("widend", {}), row["gb_per_s"]
        rates = number(rate, "{:.1f}"), number(rate and rate / report["copy_gb_per_s"], "{:.0%}")
        return [
            *(row[key] for key in ("name", "phase", "inputs")),
            *(number(ours.get(key)) for key in ("median", "p90", "p99")),
            number(row["peak_bytes"] and row["peak_bytes"] / 2**20, "{:.1f}"),
            *([number(row.get("share"), "{:.1%}")] if is_model else rates),
            *[number(row.get("gflops") and row["gflops"] / report["peak_gflops"], "{:.0%}")]
            * has_products,
            *(number(row["ms"].get(name, {}).get("median")) for name in peers),
            *[number(row["speedup"], "{:.2f}x")] * bool(peers),
            *[number(row.get("baseline", {}).get("change"), "{:+.0%}")] * compared,
        ]

    heads = ["Name" if is_model else "Operator", "Pass", "Inputs", "Median", "p90", "p99", "MiB"]
    heads += [
        *(["Share"] if is_model else ["GB/s", "Of copy"]),
        *["Of peak"] * has_products,
        *peers,
    ]
    heads += ["Over the fastest"] * bool(peers) + ["Since the baseline"] * compared
    return heads, [cells(row) for row in rows]


def summary(rows: Sequence[Row]) -> list[str]:
    ratios = [row["speedup"] for row in rows if row["speedup"]]
    if len(ratios) < 2:
        return []
    mean = statistics.geometric_mean(ratios)
    return [f"Over the fastest peer: geometric mean {mean:.2f}x, least {min(ratios):.2f}x."]


def _model_method(report: Report) -> list[str]:
    lines = [
        f"Inputs are random, and parameters are {report['model']['params'] or 'random'}. Forward "
        "is inference; backward follows a training pass, and reaches every parameter.",
        "The model is timed by the clock. Layers are timed by the profiler in further runs of it, "
        "and Share is a layer's part of their sum.",
    ]
    if any("mxnet" in row["ms"] for row in report["results"]):
        lines.append(
            "MXNet's outputs agree with widend's. Its profiler does not name layers, so each ran "
            "alone under it, on the values that the model gives it, and unfused."
        )
    return lines


def method(report: Report) -> list[str]:
    on_gpu = any(row["ctx"] == "gpu" for row in report["results"])
    shown = ("build", "gpus") if on_gpu else ("threads", "instruction set")
    copy = f"A plain copy moves {report['copy_gb_per_s']:.1f} GB/s here, read and written."
    return [
        f"Times are milliseconds, over {report['runs']} runs; a peer's is its median. MiB is the "
        "most that the call held in new arrays."
        + " GB/s counts its operands and results once each."
        * ("model" not in report),
        *(_model_method(report) if "model" in report else [copy]),
        *(
            f"The cores' peak is {peak:.0f} GFLOP/s in float32. A product's share counts the "
            "operations of its direct sums, so Winograd's algorithm can pass 100%."
            for peak in filter(None, [report.get("peak_gflops")])
        ),
        " ".join(f"{name.capitalize()}: {report['machine'][name]}." for name in shown),
        ", ".join(f"{name} {version}" for name, version in report["libraries"].items()) + ".",
    ]


def remarks(report: Report) -> list[str]:
    """Slowdowns, and what was skipped and why."""
    skipped: dict[tuple[str, str], list[str]] = {}
    for row in report["results"]:
        for entry in row["skipped"].items():
            skipped.setdefault(entry, []).append(label(row))
    lines = [
        f"{label(row)} ({row['inputs']}) takes {row['baseline']['change']:.0%} longer than in "
        f"{report['baseline']}, and the noise is {row['baseline']['noise']:.0%}."
        for row in report["results"]
        if row.get("baseline", {}).get("slower")
    ]
    for (name, reason), labels in skipped.items():
        cases = "; ".join(dict.fromkeys(labels)) if len(labels) <= 40 else f"{len(labels)} cases"
        lines.append(f"{name} was skipped for {cases}: {reason}")
    return lines


def markdown(report: Report) -> str:
    parts = []
    for category, rows in by_category(report).items():
        parts += [
            f"## {_markdown.plain(category)}",
            _markdown.table(*table(report, rows), texts=3),
            *summary(rows),
        ]
    notes = (f"- {_markdown.plain(line)}" for line in (*method(report), *remarks(report)))
    return "\n\n".join([*parts, "\n".join(notes)])
