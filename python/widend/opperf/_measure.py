"""Timing one case: each library in its own process, taking turns on the same fresh ids."""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from widend import _runtime
from widend.base import MXNetError
from widend.opperf import _workers

WARMUP = 3
_SETTLE_SECONDS = 0.03
_TOLERANCE = {"float16": 2e-3, "bfloat16": 2e-2}


@dataclasses.dataclass(frozen=True)
class Case:
    op: str
    rows: int
    width: int
    batch: int
    dtype: str
    ids: str
    id_dtype: str
    ctx: str
    # Bags alone have the rest. Their `batch` counts samples, and `bag` is the mean length.
    tables: int = 1
    bag: int | None = None
    lengths: str | None = None
    storage: str = "fixed"

    def peers(self, asked: Sequence[str]) -> list[str]:
        """Those that have this workload. Growing tables are compared with our own fixed ones."""
        if self.storage != "fixed":
            return ["fixed"]
        return [name for name in asked if name in _workers.workload(self.op).LIBRARIES]


@dataclasses.dataclass
class Result:
    case: Case
    median_ms: dict[str, float]
    versions: dict[str, str]
    skipped: dict[str, str]
    copy_ms: float | None = None  # For a lookup on a GPU: a plain copy of as many bytes.

    def speedup(self) -> float | None:
        """The fastest peer's time over ours."""
        peers = [ms for name, ms in self.median_ms.items() if name != "widend"]
        return min(peers) / self.median_ms["widend"] if peers else None


class _Unavailable(Exception):
    pass


class _Process:
    def __init__(self, name: str, python: str) -> None:
        settings = {"OMP_NUM_THREADS": str(_runtime.thread_count()), "THP_MEM_ALLOC_ENABLE": "1"}
        folder = os.path.dirname(__file__)
        code = f"import sys; sys.path[0] = {folder!r}; import _workers; _workers.main({name!r})"
        try:
            self.child = subprocess.Popen(
                [python, "-c", code],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, **settings},
            )
        except OSError as error:
            raise _Unavailable(error) from None

    def ask(self, message: Any) -> dict[str, Any]:
        assert self.child.stdin and self.child.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(message), file=self.child.stdin, flush=True)
        line = next((line for line in self.child.stdout if line.startswith('{"')), None)
        reply: dict[str, Any] = (
            json.loads(line) if line else {"error": f"exited with status {self.child.wait()}"}
        )
        if "error" in reply:
            raise _Unavailable(reply["error"])
        return reply

    def settle(self) -> None:
        """Waits for threads that spin after their work, which would slow the next library."""
        process, used = psutil.Process(self.child.pid), None
        for _ in range(30):
            before, used = used, sum(process.cpu_times()[:2])
            if used == before:
                return
            time.sleep(_SETTLE_SECONDS)

    def close(self) -> None:
        self.child.kill()
        self.child.communicate()


def check_agreement(case: Case, samples: Mapping[str, Any]) -> None:
    tolerance = 0 if case.op == "embedding_lookup" else _TOLERANCE.get(case.dtype, 1e-4)
    if case.op in _workers.operators.OPS:  # Some peers add thousands of terms in float32.
        tolerance *= 10
    for name, sample in samples.items():
        if not np.allclose(sample, samples["widend"], rtol=tolerance, atol=tolerance):
            raise MXNetError(f"opperf: {name} and widend disagree on {case}")


def measure(case: Case, pythons: Mapping[str, str], runs: int) -> Result:
    """`pythons` has the interpreter for widend and for each peer."""
    result = Result(case, {}, {}, {})
    processes: dict[str, _Process] = {}
    seconds: dict[str, list[float]] = {name: [] for name in pythons}

    copies: list[float] = []

    def skip(name: str, reason: Exception) -> None:
        if name == "widend":
            raise MXNetError(f"opperf: {reason}") from None
        result.skipped[name] = str(reason)

    with contextlib.ExitStack() as stack:
        for name, python in pythons.items():
            try:
                processes[name] = _Process(name, python)
                stack.callback(processes[name].close)
                result.versions[name] = processes[name].ask(dataclasses.asdict(case))["version"]
            except _Unavailable as reason:
                skip(name, reason)
        for repetition in range(WARMUP + runs):
            names = [name for name in processes if name not in result.skipped]
            turn = repetition % len(names)
            samples = {}
            for name in names[turn:] + names[:turn]:
                try:
                    reply = processes[name].ask(repetition)
                    processes[name].settle()
                except _Unavailable as reason:
                    skip(name, reason)
                else:
                    seconds[name].append(reply["seconds"])
                    samples[name] = reply["sample"]
                    if name == "widend" and "copy_seconds" in reply:
                        copies.append(reply["copy_seconds"])
            check_agreement(case, samples)
    for name, times in seconds.items():
        if name not in result.skipped:
            result.median_ms[name] = 1000 * statistics.median(times[WARMUP:])
    if copies:
        result.copy_ms = 1000 * statistics.median(copies[WARMUP:])
    return result
