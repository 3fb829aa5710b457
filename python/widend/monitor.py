"""Statistics of the arrays inside a running symbol. It is also `mx.mon`."""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from widend import _errors, nd
from widend.io._base import at_least as _at_least
from widend.nd import NDArray

__all__ = ["Monitor"]


def _root_mean_square(array: NDArray) -> NDArray:
    return nd.norm(array) / math.sqrt(array.size or 1)


def _shown(value: Any) -> str:
    if isinstance(value, NDArray):
        value = value.asscalar() if value.shape == (1,) else value.asnumpy()
    return f"{value!s}\t"


class Monitor:
    """Every `interval` batches, collects `stat_func` of each node's results and of each variable.

    That is by default the root mean square. It takes the names that match the regular expression
    `pattern`, sorted if `sort` is true, and with `monitor_all` each node's inputs too.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.interval = _at_least(1, interval, "Monitor", "interval")
        self.stat_func, self.sort = stat_func or _root_mean_square, sort
        with _errors.error_prefix("Monitor: `pattern`:"):
            try:
                self.re_prog = re.compile(pattern)
            except re.error as error:
                raise ValueError(error) from None
        self.monitor_all, self.activated, self.step = monitor_all, False, 0
        self.queue: list[tuple[int, str, Any]] = []
        self.exes: list[Any] = []

    def _collect(self, name: bytes | str, array: NDArray) -> None:
        name = name.decode() if isinstance(name, bytes) else name
        if self.activated and self.re_prog.match(name):
            value = self.stat_func(array)
            values = value if isinstance(value, list) else [value]
            self.queue.append((self.step, name, "".join(map(_shown, values))))

    def install(self, exe: Any) -> None:
        """Watches the executor `exe`."""
        exe.set_monitor_callback(self._collect, self.monitor_all)
        if exe not in self.exes:
            self.exes.append(exe)

    def tic(self) -> None:
        """Begins a batch. Call it before the forward pass."""
        if self.step % self.interval == 0:
            self.queue, self.activated = [], True
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Ends a batch, and returns each array's step, name and statistics, as text."""
        for exe in self.exes if self.activated else ():
            for name, array in (exe.arg_dict | exe.aux_dict).items():
                self._collect(name, array)
        rows, self.queue, self.activated = self.queue, [], False
        return sorted(rows, key=lambda row: row[1]) if self.sort else rows

    def toc_print(self) -> None:
        """Ends a batch, and logs what `toc` returns."""
        for step, name, text in self.toc():
            logging.info("Batch: %7d %-30s %s", step, name, text)
