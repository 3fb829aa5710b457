"""One library's side of a benchmark, in a process of its own.

The peer's interpreter imports this package by itself, so it needs only NumPy and that peer. Each
line that it reads is a case, or a repetition of the last case, and it answers with a line of JSON.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

from . import bags, calls, disk, fields, job, lookups, recommender, sharded

KINDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (bags, calls, disk, fields, lookups, recommender, sharded)
}


def peak_bytes(work: Callable[[], Any], category: str) -> tuple[int, Any]:
    """The most that one of widend's calls in that category of the profiler held in new arrays."""
    with importlib.import_module("widend.profiler").Profile() as profile:
        result = work()
    seen = json.loads(profile.dumps(format="json"))["Time"].get(category, {})
    return round(1000 * max((own["Peak"] for own in seen.values()), default=0)), result


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self.case: dict[str, Any] = {}
        self.library: Any = None

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        if "kind" in message:
            self.case, self.library = message, None  # The last case's arrays go first.
            self.library = KINDS[message["kind"]].start(self.name, message)
            return {"version": self.library.version}

        def repeat() -> Any:
            return KINDS[self.case["kind"]].repeat(self.library, self.case, message["repetition"])

        if self.name != "widend" or not message["with_memory"]:
            return dict(repeat())
        peak, reply = peak_bytes(
            repeat, "operator" if self.case["phase"] == "forward" else "autograd"
        )
        return {**reply, "peak_bytes": peak}


def main(name: str, is_job: bool) -> None:
    worker = Worker(name)
    for line in job.lines_for_all() if is_job else sys.stdin:
        try:
            reply = worker.answer(json.loads(line))
        except calls.Absent:
            reply = {"error": ""}
        except Exception as error:
            lines = str(error).strip().splitlines() or [""]
            reply = {"error": f"{type(error).__name__}: {lines[-1][:400]}"}
        if not is_job or job.is_first():
            print(json.dumps(reply), flush=True)
