"""Timing one case: each library in its own process, taking turns on the same inputs."""

import contextlib
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from widend import nd
from widend._native import _bare_loops, _runtime
from widend.context import Context
from widend.opperf._cases import Case

_POLL_SECONDS = 0.03
_TOLERANCE = {"float16": 2e-3, "bfloat16": 2e-2}
DISAGREES, CRASHED = "its results differ from widend's", "exited with status"


@dataclasses.dataclass
class Result:
    """The measurements of one case, by library. A library without such a call is left out."""

    case: Case
    seconds: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    # For a model: by library and layer, the seconds and peak bytes of each run.
    layers: dict[str, dict[str, list[list[float]]]] = dataclasses.field(default_factory=dict)
    # Of widend's call.
    peak_bytes: int | None = None
    moved_bytes: int | None = None
    operations: int | None = None


class _WorkerError(Exception):
    pass


def _launcher_of(name: str, case: Mapping[str, Any]) -> str:
    """What starts a library's ranks, or "" if it is one process."""
    if "ranks" not in case or name not in ("widend", "torchrec"):
        return ""
    return "torchrun" if case["kind"] == "pytorch" else "mpiexec"


class _Process:
    def __init__(self, name: str, python: str, case: Mapping[str, Any]) -> None:
        """The ranks of a job share the threads."""
        launcher = _launcher_of(name, case)
        ranks = case["ranks"] if launcher else 1
        threads = max(1, _runtime.thread_count() // ranks)
        settings = {"OMP_NUM_THREADS": str(threads), "THP_MEM_ALLOC_ENABLE": "1"}
        folders = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", "")])
        torchrun = "-m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
        torchrun += " --local-addr 127.0.0.1 --no-python"
        prefixes = {
            "": [],
            "mpiexec": [shutil.which("mpiexec", path=folders) or "mpiexec", "-n", str(ranks)],
            "torchrun": [python, *torchrun.split(), "--nproc-per-node", str(ranks)],
        }
        folder = os.path.dirname(__file__)
        code = f"import sys; sys.path[0] = {folder!r}; from _workers import server; "
        code += f"server.main({name!r}, {launcher!r})"
        try:
            self.child = subprocess.Popen(
                [*prefixes[launcher], python, "-c", code],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env={**os.environ, **settings},
            )
        except OSError as error:
            raise _WorkerError(error) from None

    def ask(self, message: Any) -> dict[str, Any]:
        assert self.child.stdin and self.child.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(message), file=self.child.stdin, flush=True)
        line = next((line for line in self.child.stdout if line.startswith('{"')), None)
        reply: dict[str, Any] = (
            json.loads(line) if line else {"error": f"{CRASHED} {self.child.wait()}"}
        )
        if "error" in reply:
            raise _WorkerError(reply["error"])
        return reply

    def wait_until_idle(self) -> None:
        """Waits for threads that spin after their work, which would slow the next library."""
        process, used = psutil.Process(self.child.pid), None
        for _ in range(30):
            before, used = used, sum(process.cpu_times()[:2])
            if used == before:
                return
            time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        with contextlib.suppress(psutil.Error):
            for rank in psutil.Process(self.child.pid).children(recursive=True):
                rank.kill()
        self.child.kill()
        self.child.communicate()


def agrees(settings: Mapping[str, Any], theirs: Any, ours: Any) -> bool:
    dtypes = [settings["dtype"], *(array["dtype"] for array in settings.get("arrays", []))]
    tolerance = max(_TOLERANCE.get(dtype, 1e-4) for dtype in dtypes)
    floor = 1.0
    if settings["op"] == "embedding_lookup":
        tolerance = 0
    elif settings["kind"] in ("calls", "models", "zoo"):
        # Some peers add thousands of terms in float32.
        tolerance = 0.2 if settings["compared"] == "moments" else 10 * tolerance
        floor = max(settings["compared"] == "moments", np.nan_to_num(np.abs(ours), posinf=0).mean())
    alike = np.shape(theirs) == np.shape(ours)
    return alike and np.allclose(theirs, ours, tolerance, tolerance * floor, equal_nan=True)


class Bench:
    """Runs cases in worker processes. `pythons` has the interpreters that the user named."""

    def __init__(
        self, against: list[str], pythons: Mapping[str, str], warmup: int, runs: int
    ) -> None:
        self.against, self.pythons, self.warmup, self.runs = against, pythons, warmup, runs
        self.processes: dict[str, _Process] = {}

    def close(self, names: Sequence[str] | None = None) -> None:
        for name in list(self.processes) if names is None else names:
            if name in self.processes:
                self.processes.pop(name).close()

    def _ask(self, result: Result, name: str, message: dict[str, Any]) -> dict[str, Any] | None:
        try:
            if name not in self.processes:
                # widend's side of a PyTorch model runs beside PyTorch.
                is_ours = name in ("widend", "fused", "unsharded")
                beside = is_ours and message["kind"] in ("recommender", "pytorch")
                python = self.pythons.get("torch" if beside else name, sys.executable)
                self.processes[name] = _Process(name, python, message)
            return self.processes[name].ask(message)
        except _WorkerError as reason:
            result.seconds.pop(name, None)
            if str(reason):  # A failure may have left the library in any state.
                result.skipped[name] = str(reason)
                self.close([name])
            return None

    def measure(self, case: Case) -> Result:
        """Single calls share their processes, since a peer takes seconds to import."""
        shares = case.settings["kind"] == "calls"
        self.close([] if shares else None)
        result = Result(case)
        for name in ("widend", *case.peers(self.against)):
            if (name == "widend" or result.seconds) and (
                reply := self._ask(result, name, case.settings)
            ):
                result.versions[name], result.seconds[name] = reply["version"], []
        # The first repetition is watched for its memory, and like the warm-up is not counted.
        for repetition in range(1 + self.warmup + self.runs):
            if "widend" in result.seconds:
                self._take_turns(result, repetition)
        if "widend" not in result.seconds:
            result.seconds.clear()
        for name in list(result.seconds) if case.settings["kind"] == "models" else ():
            self._time_layers(result, name)
        self.close([] if shares else None)
        return result

    def _time_layers(self, result: Result, name: str) -> None:
        layers: dict[str, list[list[float]]] = {}
        whole = result.seconds[name]
        for repetition in range(1 + self.warmup + self.runs):
            reply = self._ask(result, name, {"repetition": -1, "with_memory": False})
            if reply is None:  # The whole model's times still stand.
                result.seconds[name] = whole
                result.skipped[name] = f"by layer, {result.skipped.get(name)}"
                return
            for layer, run in reply["layers"].items() if repetition > self.warmup else ():
                layers.setdefault(layer, []).append(run)
        result.layers[name] = layers
        self.processes[name].wait_until_idle()

    def _take_turns(self, result: Result, repetition: int) -> None:
        names, samples = list(result.seconds), {}
        turn = repetition % len(names)
        for name in names[turn:] + names[:turn]:
            reply = self._ask(
                result, name, {"repetition": repetition, "with_memory": not repetition}
            )
            if reply is None:
                continue
            if len(names) > 1:
                self.processes[name].wait_until_idle()
            samples[name] = reply["sample"]
            result.seconds[name] += [reply["seconds"]] * (repetition > self.warmup)
            if name == "widend" and not repetition:
                result.peak_bytes, result.moved_bytes = reply["peak_bytes"], reply.get("bytes")
                result.operations = reply.get("operations")
        for name, sample in samples.items():
            if not agrees(result.case.settings, sample, samples.get("widend", sample)):
                del result.seconds[name]
                result.skipped[name] = DISAGREES


def copy_bandwidth(ctx: Context, size: int) -> float:
    """GB/s, read and written, in the best of several copies of `size` bytes into a ready array."""
    source = nd.ones(size, ctx, "uint8")
    target, seconds = source.copy(), []
    for _ in range(8):
        nd.waitall()
        begun = time.perf_counter()
        source.copyto(target).wait_to_read()
        seconds.append(time.perf_counter() - begun)
    del source, target
    ctx.empty_cache()
    return 2 * size / min(seconds) / 1e9


def peak_gflops() -> float:
    """Of the CPU's float32 multiplies and adds on all threads, in the best of several bursts."""
    rates = []
    for _ in range(50):
        begun = time.perf_counter()
        operations = _bare_loops.multiply_in_registers(2**21 * _runtime.thread_count())
        rates.append(operations / (time.perf_counter() - begun) / 1e9)
    return float(max(rates))
