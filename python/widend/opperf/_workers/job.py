"""A worker that is a whole MPI job."""

import importlib
import sys
import time
from collections.abc import Iterator


def lines_for_all() -> Iterator[str]:
    """The first rank's input. Idle ranks sleep, to leave the cores to the library being timed."""
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    while True:
        line = sys.stdin.readline() if world.rank == 0 else ""
        arrived = world.Ibarrier()
        while not arrived.Test():
            time.sleep(0.01)
        if not (line := world.bcast(line)):
            return
        yield line


def is_first() -> bool:
    return bool(importlib.import_module("mpi4py.MPI").COMM_WORLD.rank == 0)
