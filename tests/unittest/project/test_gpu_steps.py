"""What runs the steps on a GPU, on commands that misbehave."""

import importlib.util
import os
import re
import sys
import time

import psutil

from support.helpers import ROOT, linux_only

pytestmark = linux_only
spec = importlib.util.spec_from_file_location("gpu_steps", ROOT / "tools/gpu_steps.py")
steps = sys.modules["gpu_steps"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(steps)


def endings(folder, first, lines, seconds):
    found = {}

    def attempt(command, share):
        found[command.name] = steps.run(command, share, folder, dict(os.environ))
        return found[command.name] == "passed"

    commands = [steps.Command(*pair) for pair in lines.items()]
    passed = steps.run_step([steps.Command("build", first)], commands, seconds, attempt)
    return passed, found


def test_a_crash_or_a_hang_does_not_end_the_rest(tmp_path):
    lines = {
        "crash": "sh -c 'echo so far; kill -KILL $$'",
        "hang": "sh -c 'trap \"\" INT; sleep 99 & echo $!; wait'",
        "missing": "no-such-program",
        "fine": "touch {results}/report",
    }
    begun = time.monotonic()
    passed, found = endings(tmp_path, "true", lines, 6)
    assert not passed and time.monotonic() - begun < 12
    assert (found["crash"], found["hang"]) == ("ended with status -9", "was stopped")
    assert found["missing"].startswith("could not start") and found["fine"] == "passed"
    assert (tmp_path / "crash.log").read_text() == "so far\n" and (tmp_path / "report").exists()
    child = int((tmp_path / "hang.log").read_text())
    assert all(p.pid != child or p.status() == "zombie" for p in psutil.process_iter())


def test_nothing_runs_without_a_build(tmp_path):
    assert endings(tmp_path, "false", {"fine": "true"}, 60) == (
        False,
        {"build": "ended with status 1"},
    )


def test_the_steps_name_files_that_exist():
    lines = " ".join(command.line for step in steps.STEPS.values() for command in step)
    paths = re.findall(r" (tests/[\w/.]+)", lines)
    assert paths and all((ROOT / path).exists() for path in paths)
