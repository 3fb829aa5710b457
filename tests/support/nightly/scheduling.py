"""Running cases side by side, since many wait for the disk or take one core."""

import multiprocessing.connection
import signal
import time

from support.helpers import GIB
from support.nightly.isolation import IsolatedRun, Needs
from widend._native import _runtime


def fit_together(items, memory):
    """The disk and a GPU each serve one case at a time."""
    needs = list(map(Needs.of, items))
    return (
        sum(own.memory for own in needs) <= memory
        and sum(own.disk > 0 for own in needs) <= 1
        and sum(item.get_closest_marker("gpu") is not None for item in items) <= 1
    )


def run_cases(items, jobs, timeout, deadline, report):
    """Calls report(item, reports) as each ends. None starts after the deadline."""
    # The large ones go first, so that the small ones are left to fill the room beside them.
    waiting = sorted(items, key=lambda item: -Needs.of(item).memory * (jobs > 1))
    memory, running = _runtime.available_memory() / GIB - 0.5, []

    def fits(item):
        return not running or fit_together([item, *(run.item for run in running)], memory)

    def start_what_fits():
        while len(running) < jobs and time.monotonic() <= deadline:
            if not (item := next(filter(fits, waiting), None)):
                return
            waiting.remove(item)
            running.append(IsolatedRun(item, timeout))

    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        start_what_fits()
        while running:
            for run in [*running]:
                if reports := run.poll():
                    running.remove(run)
                    report(run.item, reports)
                    start_what_fits()
            multiprocessing.connection.wait([run.receiver for run in running], 0.02)
    finally:
        signal.signal(signal.SIGTERM, usual)
        for run in running:
            run.close()
