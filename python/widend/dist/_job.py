"""Joining an MPI job, and leaving it without hanging the other ranks."""

import atexit
import functools
import os
import signal
import sys
import time
from typing import Any

from widend import _runtime
from widend._errors import BadType
from widend.base import MXNetError
from widend.dist._transport import Transport

# Where launchers put the number of ranks: MPICH's and Intel's, Open MPI's, MVAPICH's and srun.
_LAUNCHERS = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")

_open: list[Transport] = []


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(0.2)  # The launcher drops output that it has not read.


def _abort(mpi: Any) -> None:
    _flush()
    mpi.COMM_WORLD.Abort(1)


def _launched() -> dict[str, int]:
    texts = {name: os.environ.get(name, "") for name in _LAUNCHERS}
    return {name: int(text) for name, text in texts.items() if text.isdecimal()}


@functools.cache
def _guard_exceptions() -> None:
    """Makes an uncaught exception end the job. Before MPI starts, only a signal does that."""
    show, process = sys.excepthook, os.getpid()

    def on_exception(*exception: Any) -> None:
        show(*exception)
        mpi = sys.modules.get("mpi4py.MPI")
        if os.getpid() != process:
            return
        if mpi is None or not mpi.Is_initialized():
            _flush()
            os.kill(process, signal.SIGKILL)
        elif not mpi.Is_finalized():
            _abort(mpi)

    sys.excepthook = on_exception


if max(_launched().values(), default=1) > 1:
    _guard_exceptions()


def _guard_exits(mpi: Any) -> None:
    process = os.getpid()

    def on_exit() -> None:
        if os.getpid() != process or mpi.Is_finalized():
            return
        if any(transport.broken for transport in _open):
            _abort(mpi)
        for transport in _open:
            transport.report(None)
        for transport in _open:
            transport.settle(None)

    atexit.register(on_exit)


@functools.cache
def _started() -> tuple[Any, int]:
    """mpi4py's module, and the key under which a communicator keeps its transport."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MXNetError(
            f'Mesh: MPI did not load ({error}). Install it with pip install "widend[dist]", or '
            'with "widend[dist-system]" beside a cluster\'s own MPI'
        ) from None
    size = MPI.COMM_WORLD.Get_size()
    for name, launched in _launched().items():
        if launched > size:
            raise MXNetError(
                f"Mesh: the launcher started {launched} ranks ({name}), but MPI sees {size}. It "
                f"belongs to another MPI than {MPI.get_vendor()[0]}, which mpi4py loaded. Use that "
                'one\'s mpiexec, or uninstall mpich and install "widend[dist-system]"'
            )
    if size > 1:
        _guard_exceptions()
        _guard_exits(MPI)
    return MPI, MPI.Comm.Create_keyval(delete_fn=_close)


def _close(comm: Any, key: int, transport: Transport) -> None:
    transport.closed = "their communicator was freed"
    _open.remove(transport)
    if not transport.mpi.Is_finalized():
        transport.comm.Free()


def _share_cores(transport: Transport) -> None:
    """Ranks that may run on the same cores split them, unless the user has chosen."""
    neighbours = transport.comm.Split_type(transport.mpi.COMM_TYPE_SHARED)
    cores = getattr(os, "sched_getaffinity", lambda _: set(range(os.cpu_count() or 1)))(0)
    rivals = sum(bool(cores & other) for other in neighbours.allgather(cores))
    neighbours.Free()
    if "OMP_NUM_THREADS" not in os.environ:
        _runtime.set_thread_count(min(_runtime.thread_count(), max(1, len(cores) // rivals)))


def transport_for(comm: Any) -> Transport:
    """It has a duplicate of the communicator, which is freed along with that."""
    mpi, key = _started()
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise BadType(f"Mesh: `comm` must be an intracommunicator of mpi4py, not {comm!r}")
    transport: Transport | None = comm.Get_attr(key)
    if transport is None:
        transport = Transport(mpi, comm.Dup())
        comm.Set_attr(key, transport)
        _open.append(transport)
        _share_cores(transport)
    return transport
