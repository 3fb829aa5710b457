"""Comparing times with those of an earlier report."""

import json
import math
from typing import Any

from widend._errors import MXValueError, file_errors
from widend.opperf._report import VERSION, Row

# Two runs of one build differ by this much even where each is steady in itself.
_LEAST_NOISE = 0.1
_Key = tuple[str, str, str, str]


def key_of(row: Row) -> _Key:
    return row["name"], row["inputs"], row["ctx"], row["phase"]


def read(path: str) -> dict[_Key, dict[str, float]]:
    """widend's times in a report that `--output-format json` wrote."""
    with file_errors("opperf: --baseline", path), open(path, "rb") as file:
        text = file.read()
    try:
        report = json.loads(text)
        if report["version"] != VERSION:
            raise ValueError(f"its version is {report['version']!r}, and this one reads {VERSION}")
        rows = [row for row in report["results"] if "widend" in row["ms"]]
        return {key_of(row): _checked(row["ms"]["widend"]) for row in rows}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise MXValueError(f"opperf: {path} is not a JSON report of opperf: {reason}") from None


def _checked(ms: Any) -> dict[str, float]:
    times = {key: float(ms[key]) for key in ("p10", "median", "p90")}
    if not 0 < times["p10"] <= times["median"] <= times["p90"] < math.inf:
        raise ValueError(f"{times} are not times")
    return times


def compared(old: dict[str, float], new: dict[str, float]) -> dict[str, Any]:
    """The noise is how far the old run's times reach up from its median, and the new one's down."""
    noise = _LEAST_NOISE + (old["p90"] - old["median"] + new["median"] - new["p10"]) / old["median"]
    change = new["median"] / old["median"] - 1
    return {"median": old["median"], "change": change, "noise": noise, "slower": change > noise}
