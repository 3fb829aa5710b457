"""A worker that is a whole job, of mpiexec or of torchrun."""

import importlib
import os
import sys
import time
from collections.abc import Iterator

_launcher = ""  # The one that started this worker, if any.


def is_torchrun() -> bool:
    return _launcher == "torchrun"


def _shared(line: str) -> str:
    """The first rank's. Idle ranks sleep, to leave the cores to the library being timed."""
    if is_torchrun():
        lines = [line]
        importlib.import_module("torch.distributed").broadcast_object_list(lines)
        return lines[0]
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    arrived = world.Ibarrier()
    while not arrived.Test():
        time.sleep(0.01)
    return str(world.bcast(line))


def lines_for_all(launcher: str) -> Iterator[str]:
    global _launcher
    _launcher = launcher
    if is_torchrun():
        importlib.import_module("torch.distributed").init_process_group("gloo")
    while line := _shared(sys.stdin.readline() if is_first() else ""):
        yield line


def is_first() -> bool:
    if is_torchrun():
        return os.environ["RANK"] == "0"
    return bool(importlib.import_module("mpi4py.MPI").COMM_WORLD.rank == 0)
