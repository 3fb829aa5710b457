"""A profile's statistics, as a table or in the JSON that MXNet's users parse."""

import collections
import json
from collections.abc import Iterable
from typing import Any

from widend._markdown import table
from widend.profiler._records import Records, merge_calls

FORMATS = ("table", "json")
ORDERS = ("total", "avg", "min", "max", "count")

_MS, _KB = 1e6, 1e3
_Statistics = dict[str, float]


def _statistics(values: Iterable[Any], unit: float, with_total: bool = False) -> _Statistics:
    scaled = [value / unit for value in values]
    total = sum(scaled)
    return {
        "Count": len(scaled),
        **({"Total": total} if with_total else {}),
        "Min": min(scaled),
        "Max": max(scaled),
        "Avg": total / len(scaled),
    }


def _sections(records: Records, by_shape: bool) -> dict[str, dict[str, dict[str, _Statistics]]]:
    """By section, category and name."""
    groups: dict[tuple[str, str], list[Any]] = collections.defaultdict(list)
    sections: Any = {name: collections.defaultdict(dict) for name in ("Time", "Memory", "Counter")}

    for call in merge_calls(records.calls):
        shapes = (
            f": {call.inputs} -> {call.outputs}" if by_shape and call.inputs + call.outputs else ""
        )
        groups[call.category, call.name + shapes].append(call)
    for (category, name), calls in groups.items():
        sections["Time"][category][name] = {
            **_statistics((call.length for call in calls), _MS, with_total=True),
            "Allocated": sum(call.allocated for call in calls) / _KB,
            "Peak": max(call.peak for call in calls) / _KB,
        }

    values: dict[tuple[str, str, str], list[Any]] = collections.defaultdict(list)
    for sample in records.samples:
        values["Memory", "Device Storage", sample.name].append(sample.size)
    for annotation in records.annotations:
        section = "Counter" if annotation.kind == "counter" else "Time"
        domain = annotation.domain + " (domain)" * (annotation.domain in ("operator", "autograd"))
        values[section, domain, annotation.name].append(
            0 if annotation.kind == "marker" else annotation.value
        )
    for (section, category, name), own in values.items():
        unit = {"Time": _MS, "Memory": _KB, "Counter": 1}[section]
        sections[section][category][name] = _statistics(own, unit, section == "Time")
    return sections  # type: ignore[no-any-return]


def _table(section: str, category: str, entries: dict[str, _Statistics]) -> str:
    columns = list(dict.fromkeys(column for own in entries.values() for column in own))

    def heading(column: str) -> str:
        if column == "Count" or section == "Counter":
            return column
        return (
            f"{column} ({'kB' if section == 'Memory' or column in ('Allocated', 'Peak') else 'ms'})"
        )

    def cell(own: _Statistics, column: str) -> str:
        digits = 4 if heading(column).endswith("(ms)") else 0 if column == "Count" else 1
        return f"{own[column]:.{digits}f}" if column in own else ""

    rows = [[name, *(cell(own, column) for column in columns)] for name, own in entries.items()]
    return table([category, *map(heading, columns)], rows, texts=1)


def summary(records: Records, format: str, sort_by: str, ascending: bool, by_shape: bool) -> str:
    def ordered(entries: dict[str, _Statistics]) -> dict[str, _Statistics]:
        def key(name: str) -> float:
            return entries[name].get(sort_by.capitalize(), entries[name]["Max"])

        return {name: entries[name] for name in sorted(entries, key=key, reverse=not ascending)}

    sections = {
        section: {category: ordered(entries) for category, entries in categories.items()}
        for section, categories in _sections(records, by_shape).items()
    }
    if format == "json":
        return json.dumps({**sections, "Unit": {"Time": "ms", "Memory": "kB"}}, indent=1)
    return "\n\n".join(
        _table(section, category, entries)
        for section, categories in sections.items()
        for category, entries in categories.items()
    )
