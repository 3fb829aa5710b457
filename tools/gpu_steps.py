"""Runs steps of the tests and benchmarks on a GPU. docs/gpu.md describes them.

A step builds what is missing, and ends within its time. Each of its commands is a process that
writes to its own log, so one that crashes or hangs costs the others only its share of the time.
"""

import argparse
import contextlib
import dataclasses
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclasses.dataclass
class Command:
    """Its `line` may have {results}, and {soon}: the seconds in which to start its last test."""

    name: str
    line: str
    weight: float = 1  # Its share of the time that is left.


PYTHON = f"{shlex.quote(sys.executable)} -u"
PYTEST = f"{PYTHON} -m pytest -p no:cacheprovider --verbose --tb=short"
CASE_SECONDS = 40


def nightly(name: str, selection: str, weight: float = 1) -> Command:
    limits = f"--jobs 1 --resume --case-seconds {CASE_SECONDS} --seconds {{soon}}"
    return Command(
        name, f"{PYTEST} {selection} --ctx gpu {limits} --results {{results}}/{name}", weight
    )


def unit(name: str, selection: str, workers: int, weight: float = 1) -> Command:
    spread = f"--numprocesses {workers} --dist worksteal --max-worker-restart 1000"
    return Command(name, f"{PYTEST} {selection} {spread} --junitxml {{results}}/{name}.xml", weight)


def benchmark(name: str, options: str) -> Command:
    report = f"--output-file {{results}}/{name}.json"
    return Command(name, f"{PYTHON} -m widend opperf --ctx gpu --against torch {options} {report}")


def sanitized(tool: str) -> Command:
    device, bags = "tests/unittest/device", "tests/unittest/bags"
    tests = (
        f"{device}/test_gpu_kernels.py {device}/test_gpu.py::test_a_training_step_matches_the_cpus"
    )
    tests += f" {bags}/test_bags_packs.py"
    # Other errors of CUDA's calls are answers that widend expects, such as "not ready".
    checker = f"compute-sanitizer --tool {tool} --error-exitcode 1"
    checker += " --report-api-errors no" * (tool == "memcheck")
    return Command(tool, f"{checker} {PYTEST} -m gpu {tests}")


LOOKUPS, BAGS = "--width 128 --batch 1048576", "--width 128 --batch 16384"
STEPS = {
    "embedding": [
        benchmark("embedding_lookup", f"--ops embedding_lookup {LOOKUPS}"),
        nightly("embedding", "tests/nightly/test_large_embedding.py", 4),
    ],
    "unit": [
        unit("unit-torch", "tests/parity/test_torch_devices.py", 1),
        unit("unit-memory", "-m 'gpu and measures_memory'", 1),
        unit(
            "unit", "-m 'gpu and not measures_memory and not mpi'", min(8, os.cpu_count() or 1), 6
        ),
    ],
    "nightly": [
        nightly("nightly-quick", "tests/nightly --tier quick", 1000),
        nightly("nightly-full", "tests/nightly"),
    ],
    "bench": [
        benchmark("embedding_step", f"--ops embedding_step {LOOKUPS}"),
        *(
            benchmark(op, f"--ops {op} {BAGS}")
            for op in ("bags_forward", "bags_sgd", "bags_rowwise_adagrad")
        ),
        benchmark("general", "--category general"),
    ],
    "sanitizer": [sanitized("memcheck"), sanitized("racecheck")],
}


def run(command: Command, seconds: float, results: Path, environment: dict[str, str]) -> str:
    """Returns how it ended."""
    soon = max(seconds - CASE_SECONDS, seconds / 2)
    words = [word.format(results=results, soon=f"{soon:.0f}") for word in shlex.split(command.line)]
    with (results / f"{command.name}.log").open("w") as log:
        try:
            process = subprocess.Popen(
                words, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            return f"could not start ({error})"
        grace = min(5, seconds / 4)
        try:
            status = process.wait(seconds - grace)
            return f"ended with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then writes its reports.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            return "was stopped"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def run_step(
    first: list[Command],
    commands: list[Command],
    seconds: float,
    attempt: Callable[[Command, float], bool],
) -> bool:
    """The `first` commands may each take all the time, and the rest need them to have passed."""
    deadline = time.monotonic() + seconds
    if not all(attempt(command, deadline - time.monotonic()) for command in first):
        return False
    passed = True
    for number, command in enumerate(commands):
        share = command.weight / sum(later.weight for later in commands[number:])
        passed &= attempt(command, share * (deadline - time.monotonic()))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="+", choices=list(STEPS))
    parser.add_argument("--seconds", type=float, default=460, help="the time for each step")
    parser.add_argument("--results", type=Path, default=ROOT / "build/gpu/results")
    parser.add_argument("--emulated", action="store_true", help="rehearse with the CUDA emulator")
    options = parser.parse_args()
    results = options.results.resolve()
    results.mkdir(parents=True, exist_ok=True)
    build = ROOT / "build" / ("emulated" if options.emulated else "gpu")
    environment = {
        **os.environ,
        "WIDEND_CUDA": "host" if options.emulated else "1",
        "WIDEND_BUILD_DIR": str(build / "cmake"),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(build / "site"), os.environ.get("PYTHONPATH")])
        ),
        "OMP_WAIT_POLICY": "passive",
    }
    install = "pip install --verbose --no-build-isolation --no-deps --no-index --upgrade --target"
    first = [
        Command("build", f"{PYTHON} -m {install} {shlex.quote(str(build / 'site'))} ."),
        # Without a GPU every test would skip, and so seem to pass.
        Command("device", f"{PYTHON} -c 'import widend; print(widend.nd.ones(1, widend.gpu()))'"),
    ]

    def attempt(command: Command, seconds: float) -> bool:
        begun = time.monotonic()
        ending = run(command, seconds, results, environment) if seconds > 1 else "had no time"
        line = f"{command.name} {ending}, after {time.monotonic() - begun:.0f} s"
        print(line, flush=True)
        with (results / "summary.txt").open("a") as summary:
            print(line, file=summary)
        return ending == "passed"

    passes = [run_step(first, STEPS[step], options.seconds, attempt) for step in options.steps]
    print(f"The logs and reports are in {results}")
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
