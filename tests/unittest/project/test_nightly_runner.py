"""What runs the nightly suite, on small cases that misbehave."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.helpers import ROOT, linux_only

pytestmark = linux_only

HEAD = """
import os, pathlib, signal, time
import numpy as np, pytest
from support.large import covers, needs, quick

def log(name):
    with open("log", "a") as file:
        print(name, os.getpid(), file=file)
"""


class Suite:
    def __init__(self, folder, cases):
        self.folder = folder
        conftest = (ROOT / "tests/nightly/conftest.py").read_text()
        (folder / "conftest.py").write_text(conftest + "\n@pytest.fixture\ndef ctx(): pass\n")
        (folder / "test_cases.py").write_text(HEAD + cases)

    def run(self, *options):
        """Returns the output, and the names that were logged."""
        (self.folder / "log").write_text("")
        command = [sys.executable, "-m", "pytest", "-c", ROOT / "pyproject.toml", "--rootdir=."]
        command += ["test_cases.py", "--results=.", "-p", "no:cacheprovider", "--jobs=1", *options]
        environment = {**os.environ, "WIDEND_SPILL_DIR": str(self.folder)}
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        self.status, self.output = done.returncode, (done.stdout + done.stderr).decode()
        lines = [line.split() for line in (self.folder / "log").read_text().splitlines()]
        assert len({process for _, process in lines}) == len(lines)
        return [name for name, _ in lines]

    @property
    def table(self):
        return (self.folder / "results.md").read_text()


def test_each_fault_fails_its_own_case_and_is_reported(tmp_path):
    cases = """
@needs(1)
def test_crash(tmp_path): (tmp_path / "left").touch(), os.kill(os.getpid(), signal.SIGKILL)
@needs(0.25)
def test_greed(): held = np.ones(2**28, "uint8"); time.sleep(0.2)
@needs(1)
def test_hang(): time.sleep(99)
@needs(1)
@covers("exp")
def test_wrong(): assert 1 + 1 == 3
@needs(1, disk=10**9)
def test_giant(): log("giant")
@needs(1)
@covers("sin")
def test_right(): log("right"), time.sleep(0.1)
"""
    suite = Suite(tmp_path, cases)
    assert suite.run("--case-seconds=3", "--jobs=2") == ["right"] and suite.status == 1
    for text in [
        "4 failed, 1 skipped, 1 passed",
        "1 of 2 operators passed",
        "failed: its process ended with status -9",
        "but declares 0.25 GiB",
        "failed: it was stopped after 3 seconds",
        "failed: assert (1 + 1) == 3",
        "1 skipped: needs 1e+09 GiB of disk",
    ]:
        assert text in suite.table.replace("\\", "")
    junit = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert [junit.get(count) for count in ("tests", "failures", "skipped")] == ["6", "4", "1"]
    assert 0 < float(junit.find("*[@name='test_right']//*[@name='peak_gib']").get("value")) < 1
    assert not list(tmp_path.rglob("left"))


THREE = """
@needs(1)
@quick
@covers("broadcast_add")
def test_a(): log("a")
@needs(1)
@covers("exp")
def test_b():
    log("b")
    if os.path.exists("interrupt"):
        os.remove("interrupt"), os.kill(os.getppid(), signal.SIGKILL)
@needs(1)
def test_c(): log("c")
"""


@pytest.mark.measures_memory
def test_cases_run_side_by_side_where_memory_and_the_disk_allow(tmp_path):
    cases = """
from widend._native import _runtime
MOST = 0.6 * _runtime.available_memory() / 2**30
def alone(name):
    pathlib.Path(name).touch(exist_ok=False), time.sleep(0.3), os.remove(name)
def meet(own, other):
    pathlib.Path(own).touch()
    while not os.path.exists(other): time.sleep(0.01)
@needs(0.5)
def test_small(): meet("small", "large")
@needs(MOST)
def test_large(): meet("large", "small"), alone("memory")
@needs(MOST)
def test_as_large(): alone("memory")
@needs(0.4, disk=0.1)
@pytest.mark.parametrize("number", range(3))
def test_disk(number): alone("disk")
"""
    suite = Suite(tmp_path, cases)
    suite.run("--jobs=3", "--case-seconds=20")
    assert "6 passed" in suite.table and suite.status == 0


def test_selection(tmp_path):
    suite = Suite(tmp_path, THREE)
    assert suite.run("--op=broadcast_plus,exp") == ["a", "b"]
    assert suite.run("--tier=quick") == ["a"]
    assert suite.run("--piece=1/2") == ["a", "c"]
    assert suite.run("--ctx=gpu") == [] and suite.status
    assert suite.run("--op=nothing") == [] and "there is no operator 'nothing'" in suite.output


def test_an_interrupted_run_goes_on_and_a_finished_one_starts_again(tmp_path):
    suite = Suite(tmp_path, THREE)
    (tmp_path / "interrupt").touch()
    assert suite.run() == ["a", "b"]
    assert suite.run() == ["b", "c"] and "3 passed" in suite.table
    assert suite.run("--resume") == [] and "3 passed" in suite.table
    assert suite.run() == ["a", "b", "c"]


def test_a_run_that_is_terminated_leaves_nothing(tmp_path):
    case = "log('a'), os.kill(os.getppid(), signal.SIGTERM), time.sleep(99)"
    suite = Suite(tmp_path, f"@needs(1)\ndef test_a(): time.sleep(0.1), {case}")
    assert suite.run() == ["a"] and "goes on from here" in suite.output
    assert not list(tmp_path.glob("widend-nightly-*"))


def test_a_case_must_declare_its_memory(tmp_path):
    suite = Suite(tmp_path, "def test_a(): log('a')")
    assert suite.run() == [] and "must state its memory" in suite.output


def test_a_run_whose_time_is_over_says_so_and_goes_on_the_next_time(tmp_path):
    cases = """
@needs(1)
def test_slow(): log("slow"), time.sleep(8)
@needs(1)
def test_next(): log("next")
"""
    suite = Suite(tmp_path, cases)
    assert suite.run("--seconds=8") == ["slow"] and suite.status == 2
    assert "1 passed, 1 not run" in suite.table
    assert suite.run("--seconds=60") == ["next"] and suite.status == 0
