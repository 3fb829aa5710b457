"""Running one test in a process of its own, while watching its memory."""

import contextlib
import dataclasses
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
import warnings
from pathlib import Path

import psutil
import pytest
from _pytest.runner import runtestprotocol

from support.helpers import EMULATED, GIB

FOLDER = pytest.StashKey[Path]()


@dataclasses.dataclass
class Needs:
    """The arguments of the `needs` mark, in GiB. A GPU takes `memory` unless `gpu` is given."""

    memory: float
    disk: float = 0
    gpu: float | None = None

    @classmethod
    def of(cls, item):
        mark = item.get_closest_marker("needs")
        if mark is None:
            raise pytest.UsageError(f"{item.nodeid} must state its memory with the `needs` mark")
        needs = cls(*mark.args, **mark.kwargs)
        needs.gpu = needs.memory if needs.gpu is None else needs.gpu
        if item.get_closest_marker("gpu"):  # The host has CUDA's libraries, and copies to check.
            needs.memory += 4 + EMULATED * needs.gpu
        return needs


class Watch:
    """The peaks of a process and its children, and of the disk."""

    def __init__(self, pid, folder, needs):
        self.family, self.folder, self.needs = [psutil.Process(pid)], folder, needs
        self.free = shutil.disk_usage(folder).free
        self.memory = self.disk = self.looks = 0

    def resident(self, process):
        """The cached pages of a case's own files count as its disk."""
        with contextlib.suppress(psutil.Error):
            info = process.memory_info()
            return info.rss - (getattr(info, "shared", 0) if self.needs.disk else 0)
        return 0

    def look(self):
        if self.looks % 25 == 0:
            with contextlib.suppress(psutil.Error):
                self.family[1:] = self.family[0].children(recursive=True)
        self.looks += 1
        self.memory = max(self.memory, sum(map(self.resident, self.family)) / GIB)
        self.disk = max(self.disk, (self.free - shutil.disk_usage(self.folder).free) / GIB)

    def kill(self):
        for process in self.family:
            with contextlib.suppress(psutil.Error):
                process.kill()


def run_and_send(item, pipe):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with contextlib.suppress(OSError):  # If memory runs out, the system is to end this process.
        Path("/proc/self/oom_score_adj").write_text("1000")
    reports = runtestprotocol(item, log=False)
    pipe.send([serialized(item.config, report) for report in reports])


def serialized(config, report):
    return config.hook.pytest_report_to_serializable(config=config, report=report)


def restored(config, data):
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    report.location = tuple(report.location)
    if report.skipped:
        report.longrepr = tuple(report.longrepr)
    return report


def failure(item, reason, seconds):
    outcomes = [("setup", "passed"), ("call", "failed"), ("teardown", "passed")]
    return [
        pytest.TestReport(
            item.nodeid,
            item.location,
            {},
            outcome,
            reason if when == "call" else None,
            when,
            duration=seconds * (when == "call"),
        )
        for when, outcome in outcomes
    ]


class IsolatedRun:
    """A test that has started. It fails if it crashes, or takes more memory than it declared.

    The process is a fork, which saves collecting the tests again. So this one must not use a GPU.
    """

    def __init__(self, item, timeout):
        self.item, self.timeout, self.needs = item, timeout, Needs.of(item)
        forking = multiprocessing.get_context("fork")
        self.receiver, sender = forking.Pipe(duplex=False)
        parent = os.environ.get("WIDEND_SPILL_DIR") or None
        self.folder = tempfile.TemporaryDirectory(prefix="widend-nightly-", dir=parent)
        item.stash[FOLDER], self.begun = Path(self.folder.name), time.time()
        self.child = forking.Process(target=run_and_send, args=(item, sender))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # The idle threads of BLAS.
            self.child.start()
        sender.close()
        self.watch = Watch(self.child.pid, self.folder.name, self.needs)

    def poll(self):
        """Returns the test's reports once it has ended, and until then None."""
        item, needs, watch = self.item, self.needs, self.watch
        watch.look()
        seconds = time.time() - self.begun
        if self.receiver.poll():
            try:
                reports = [restored(item.config, data) for data in self.receiver.recv()]
            except EOFError:
                self.child.join()
                reports = failure(
                    item, f"its process ended with status {self.child.exitcode}", seconds
                )
        elif seconds >= self.timeout:
            reports = failure(item, f"it was stopped after {self.timeout:g} seconds", seconds)
        else:
            return None
        self.close()

        if watch.memory > needs.memory and all(report.passed for report in reports):
            reason = f"it took {watch.memory:.1f} GiB of memory, but declares {needs.memory:g} GiB"
            reports = failure(item, reason, reports[1].duration)
        facts = {"peak_gib": round(watch.memory, 2), "declared_gib": needs.memory}
        # The disk's figure would otherwise be that of the case beside this one.
        facts |= {
            "disk_gib": round(watch.disk, 1) if needs.disk else 0,
            "declared_disk_gib": needs.disk,
        }
        facts |= {"begun": self.begun, "ended": time.time()}
        for report in reports:
            report.user_properties += facts.items()
        return reports

    def close(self):
        self.watch.kill()
        self.child.join()
        self.receiver.close()
        self.folder.cleanup()
