"""One library's side of a benchmark, in a process of its own.

The peer's interpreter imports this package by itself, so it needs only NumPy and that peer. It
reads a case, then one repetition's number per line, and answers each with a line of JSON.
"""

import json
import sys
from typing import Any

from . import bags, disk, lookups, networks, operators, recommender


def workload(op: str) -> Any:
    modules = (bags, disk, lookups, networks, operators, recommender)
    return next(module for module in modules if op in module.OPS)


def answer(message: dict[str, Any]) -> None:
    print(json.dumps(message), flush=True)


def main(name: str) -> None:
    try:
        case = json.loads(input())
        module = workload(case["op"])
        library = module.start(name, case)
        answer({"version": library.version})
        for line in sys.stdin:
            answer(module.repeat(library, case, int(line)))
    except Exception as error:
        lines = str(error).strip().splitlines() or [""]
        answer({"error": f"{type(error).__name__}: {lines[-1][:200]}"})
