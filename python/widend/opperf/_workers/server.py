"""A worker's main loop. Each line that it reads is a case, or a repetition of the last case.

It answers each with a line of JSON.
"""

import contextlib
import json
import sys
from typing import Any

from . import (
    bags,
    calls,
    disk,
    fields,
    job,
    lookups,
    models,
    pytorch,
    recommender,
    sharded,
    tables,
    zoo,
)
from .libraries import UnsupportedCallError
from .memory import peak_bytes
from .neighbour import busy_neighbour

KINDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        bags,
        calls,
        disk,
        fields,
        lookups,
        models,
        pytorch,
        recommender,
        sharded,
        tables,
        zoo,
    )
}


class Worker:
    def __init__(self, name: str) -> None:
        self.name = name
        self.case: dict[str, Any] = {}
        self.library: Any = None

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        if "kind" in message:
            self.case, self.library = message, None  # The last case's arrays go first.
            name = "widend" if self.name == "quiet" else self.name
            self.library = KINDS[message["kind"]].start(name, message)
            return {"version": self.library.version}

        def repeat() -> Any:
            is_busy = self.name == "widend" and self.case.get("busy")
            with busy_neighbour() if is_busy else contextlib.nullcontext():
                return KINDS[self.case["kind"]].repeat(
                    self.library, self.case, message["repetition"]
                )

        if self.name != "widend" or not message["with_memory"]:
            return dict(repeat())
        peak, reply = peak_bytes(
            repeat, "operator" if self.case["phase"] == "forward" else "autograd"
        )
        return {**reply, "peak_bytes": peak}


def main(name: str, launcher: str) -> None:
    worker = Worker(name)
    for line in job.lines_for_all(launcher) if launcher else sys.stdin:
        try:
            reply = worker.answer(json.loads(line))
        except UnsupportedCallError:
            reply = {"error": ""}
        except Exception as error:
            lines = str(error).strip().splitlines() or [""]
            reply = {"error": f"{type(error).__name__}: {lines[-1][:400]}"}
        if not launcher or job.is_first():
            print(json.dumps(reply), flush=True)
