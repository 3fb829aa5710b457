"""A progress bar on a terminal, for work that turns out to be long."""

import os
import sys
import threading
import time
from typing import Any


def _is_wanted() -> bool:
    if os.environ.get("WIDEND_PROGRESS") == "0":
        return False
    try:
        return threading.current_thread() is threading.main_thread() and sys.stderr.isatty()
    except (AttributeError, ValueError):  # It is None, or closed.
        return False


class Bar:
    """Appears after `quiet_seconds`, and leaves nothing behind. Only the outermost one shows."""

    _outermost: "Bar | None" = None

    def __init__(self, name: str, total: int = 1, quiet_seconds: float = 1) -> None:
        self._name, self._total, self._done = name, max(total, 1), 0
        self._next_refresh = time.monotonic() + quiet_seconds
        self._display: Any = None
        if Bar._outermost is None and _is_wanted():
            Bar._outermost = self

    def __enter__(self) -> "Bar":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def advance(self, amount: int) -> None:
        self._done += amount
        self.show(self._done / self._total)

    def show(self, fraction: float | None) -> None:
        """None stands for an unknown fraction."""
        if Bar._outermost is not self or time.monotonic() < self._next_refresh:
            return
        self._next_refresh = time.monotonic() + 0.05
        if self._display is None:
            self._start()
        task = self._display.tasks[0]
        task.total, task.completed = (None, 0) if fraction is None else (1, min(fraction, 1))
        self._display.refresh()

    def _start(self) -> None:
        from rich import console, progress

        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._display.add_task(self._name, total=None)
        self._display.start()

    def close(self) -> None:
        if Bar._outermost is self:
            Bar._outermost = None
        if self._display is not None:
            self._display.stop()
