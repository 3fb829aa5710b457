"""Selecting the cases, running each by itself, and writing the results."""

import argparse
import math
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import widend as mx
from support.helpers import GIB, ROOT, needs_on_gpu, registered
from support.nightly.isolation import FOLDER, Needs, restored, serialized
from support.nightly.journal import Journal
from support.nightly.scheduling import run_cases
from support.nightly.table import markdown
from widend._native import _runtime


def operator_name(name):
    """Aliases come to one name."""
    if name == "EmbeddingBags":
        return name
    try:
        return registered(name)._declaration()[0][0]
    except KeyError:
        raise argparse.ArgumentTypeError(f"there is no operator {name!r}") from None


def piece(text):
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form 2/5")
    return int(match[1]) - 1, int(match[2])


def add_options(parser):
    option = parser.getgroup("nightly").addoption
    option(
        "--op",
        type=lambda text: set(map(operator_name, text.split(","))),
        help="only the cases of these operators, separated by commas",
    )
    option("--ctx", choices=("cpu", "gpu"), help="only this device (default: each there is)")
    option("--tier", choices=("quick", "full"), default="full", help="CI runs the quick tier")
    option("--piece", type=piece, default="1/1", help="K/N: only the K-th of each N cases")
    option("--jobs", type=int, default=2, help="the most cases at once, where memory holds them")
    option("--resume", action="store_true", help="keep what passed in any earlier run")
    option("--results", type=Path, default=ROOT / "build" / "nightly", help="the reports' folder")
    option("--case-seconds", type=float, default=7200, help="the time limit of a case")
    option("--seconds", type=float, default=math.inf, help="start no case after this long")


def has_gpu():
    probe = [sys.executable, "-c", "import widend; widend.nd.zeros(1, widend.gpu())"]
    return bool(_runtime.gpu_build()) and not subprocess.run(probe, capture_output=True).returncode


def operators_of(item):
    return {operator_name(name) for mark in item.iter_markers("covers") for name in mark.args}


class Nightly:
    def __init__(self, config):
        self.config, self.options = config, config.option
        self.options.xmlpath = self.options.xmlpath or str(self.options.results / "junit.xml")
        self.results, self.operators, self.kept, self.journal = {}, {}, {}, None
        self.deadline = time.monotonic() + self.options.seconds

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        options = self.options
        devices = [options.ctx] if options.ctx else ["cpu", "gpu"][: 1 + has_gpu()]

        def is_wanted(item):
            return (
                Needs.of(item)
                and ("gpu" if item.get_closest_marker("gpu") else "cpu") in devices
                and (options.tier == "full" or item.get_closest_marker("quick"))
                and (not options.op or options.op & operators_of(item))
            )

        wanted = list(filter(is_wanted, items))[options.piece[0] :: options.piece[1]]
        self.config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
        items[:] = wanted

    def pytest_collection_finish(self, session):
        if self.options.collectonly or not session.items:
            return
        self.operators = {item.nodeid: operators_of(item) for item in session.items}
        self.results = {case: [] for case in self.operators}
        self.journal = Journal(self.options.results)
        self.kept = self.journal.begin(list(self.results), self.options.resume)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        if not self.journal or session.testsfailed:  # Nothing was selected, or collecting failed.
            return None

        def record(item, reports):
            self.journal.add(item.nodeid, [serialized(self.config, r) for r in reports])
            self.log(item, reports)
            self.write_table()
            if session.shouldfail:
                raise session.Failed(session.shouldfail)

        for item in session.items:
            if kept := self.kept.get(item.nodeid):
                self.log(item, [restored(self.config, data) for data in kept])
        others = [item for item in session.items if item.nodeid not in self.kept]
        jobs, timeout = max(self.options.jobs, 1), self.options.case_seconds
        run_cases(others, jobs, timeout, self.deadline, record)
        return True

    def log(self, item, reports):
        self.results[item.nodeid] = reports
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def pytest_report_teststatus(self, report):
        if report.when != "call" or not report.passed:
            return None
        cost = f"{report.duration:.0f} s, {dict(report.user_properties)['peak_gib']:.1f} GiB"
        return "passed", ".", f"PASSED {'earlier' if report.nodeid in self.kept else f'({cost})'}"

    def write_table(self):
        path = self.options.results / "results.md"
        path.write_text(markdown(self.results, self.operators))
        return path

    def pytest_sessionfinish(self, session):
        if session.exitstatus == pytest.ExitCode.OK and not all(self.results.values()):
            session.exitstatus = pytest.ExitCode.INTERRUPTED

    def pytest_terminal_summary(self, terminalreporter):
        if not self.journal:
            return
        terminalreporter.line(f"The table of results is {self.write_table()}")
        if all(self.results.values()):
            self.journal.finish()
        else:
            terminalreporter.line("The same command goes on from here.")

    @pytest.fixture
    def tmp_path(self, request):
        """Unlike pytest's own, it is removed at once, even after a crash."""
        return request.node.stash[FOLDER]

    @pytest.fixture(autouse=True)
    def within_its_needs(self, request, ctx, tmp_path):
        needs = Needs.of(request.node)
        needs_on_gpu(needs.gpu, ctx)
        for name, need, free in [
            ("memory", needs.memory, _runtime.available_memory()),
            ("disk", needs.disk, shutil.disk_usage(tmp_path).free),
        ]:
            if free < need * GIB:
                pytest.skip(f"needs {need:g} GiB of {name}")
        # Without a limit, it is the watching process that checks the declared memory.
        if request.node.get_closest_marker("spills"):
            mx.storage.configure(int((needs.memory - 1) * GIB), tmp_path)
        else:
            mx.storage.configure(psutil.virtual_memory().total, "")
