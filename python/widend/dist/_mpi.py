"""Joining an MPI job, and leaving it without hanging the other ranks."""

import atexit
import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray as NumpyArray

from widend import _launcher
from widend._errors import MXTypeError
from widend._native import _runtime
from widend.base import MXNetError
from widend.dist import _watchdog
from widend.dist._backend import TIMEOUT, timeout_seconds
from widend.dist._transport import Transport

# How many seconds a rank that fails waits for the others to reach a call, and so hear of it.
_GRACE = 3


class MpiBackend:
    def __init__(self, mpi: Any, comm: Any) -> None:
        self.mpi, self.comm, self.seconds = mpi, comm, timeout_seconds()
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()

    def all_reduce_max(self, values: NumpyArray[Any]) -> Any:
        return self.comm.Iallreduce(self.mpi.IN_PLACE, values, self.mpi.MAX)

    def all_gather(self, rows: NumpyArray[Any]) -> Any:
        return self.comm.Iallgather(self.mpi.IN_PLACE, rows)

    def send(self, data: memoryview, rank: int) -> Any:
        return self.comm.Isend(data, rank)

    def receive(self, data: memoryview, rank: int) -> Any:
        return self.comm.Irecv(data, rank)

    def finishes(self, requests: Sequence[Any], seconds: float) -> bool:
        """Polls, so that Ctrl-C is seen and a rank that shares this core gets to run."""
        begun = time.monotonic()
        while not self.mpi.Request.Testall(requests):
            waited = time.monotonic() - begun
            if waited > seconds:
                return False
            if waited < 0.1:
                os.sched_yield()
            else:
                time.sleep(2e-4)
        return True

    def wait(self, requests: Sequence[Any]) -> None:
        if not self.finishes(requests, self.seconds):
            raise MXNetError(
                f"another rank has not answered for {self.seconds:g} seconds. If it is only busy, "
                f"raise {TIMEOUT}"
            )


_open: dict[Transport, MpiBackend] = {}


def _guard_exits(mpi: Any) -> None:
    process = os.getpid()

    def on_exit() -> None:
        if os.getpid() != process or mpi.Is_finalized():
            return
        status = _launcher.exit_status
        if not any(transport.broken for transport in _open):
            for transport in _open:
                transport.report(None)
            seconds = _GRACE if status else math.inf
            if all(
                own.finishes(transport.pending_report, seconds) for transport, own in _open.items()
            ):
                if any(transport.size == mpi.COMM_WORLD.Get_size() for transport in _open):
                    _launcher.exit_status = 0  # Every rank knows, and ends in its own way.
                return
        _launcher.flush()
        mpi.COMM_WORLD.Abort(status or 1)

    atexit.register(on_exit)


def _loaded() -> Any:
    """mpi4py's module, before it has started MPI unless the program did that."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules and mpi4py.rc.initialize:
            mpi4py.rc.initialize = False
            mpi4py.rc.finalize = mpi4py.rc.finalize is not False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MXNetError(
            f'Mesh: MPI did not load ({error}). Install it with pip install "widend[dist]", or '
            'with "widend[dist-system]" beside a cluster\'s own MPI'
        ) from None
    return MPI


@contextlib.contextmanager
def _hiding_pmix(mpi: Any) -> Iterator[None]:
    """An MPICH that was built without PMIx aborts if it sees the variables of such a launcher.

    Without them it starts as one rank, or under its own mpiexec, and its size can be checked.
    """
    library = mpi.Get_library_version().lower()
    lacks_pmix = "mpich configure:" in library and "pmix" not in library
    names = [name for name in os.environ if lacks_pmix and name.startswith("PMIX_")]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _start(mpi: Any) -> None:
    if "PMI_FD" in os.environ and not _launcher.pmi_socket():
        raise MXNetError(
            "Mesh: a rank of an MPI job started this process, which has that rank's variables "
            "(PMI_FD) but not its connection. Have mpiexec run Python itself"
        )
    settings = sys.modules["mpi4py"].rc
    level = settings.thread_level if settings.threads else "single"
    with _hiding_pmix(mpi), _watchdog.watching():
        mpi.Init_thread(getattr(mpi, f"THREAD_{level.upper()}"))


@functools.cache
def _started() -> tuple[Any, int]:
    """mpi4py's module, and the key under which a communicator keeps its transport."""
    mpi = _loaded()
    if not mpi.Is_initialized():
        _start(mpi)
    if mpi.COMM_WORLD.Get_size() > 1:
        _launcher.install_abort_hooks()
        _guard_exits(mpi)
    return mpi, mpi.Comm.Create_keyval(delete_fn=_close)


def _check_launcher(mpi: Any) -> None:
    """Otherwise each process would train alone, and take itself for the whole job."""
    (launched, name), size = _launcher.launched(), mpi.COMM_WORLD.Get_size()
    if launched <= size:
        return
    advice = (
        "torchrun and its like start no MPI job; install PyTorch and leave `comm` out, or "
        "use mpiexec"
        if name == "WORLD_SIZE"
        else f"It belongs to another MPI than {mpi.get_vendor()[0]}, which mpi4py loaded. Use that "
        'one\'s mpiexec, or uninstall mpich and install "widend[dist-system]"'
    )
    raise MXNetError(
        f"Mesh: the launcher started {launched} ranks ({name}), but MPI sees {size}. {advice}. "
        "For a process that is to work alone, use Mesh(1)"
    )


def _close(comm: Any, key: int, transport: Transport) -> None:
    transport.closed = "their communicator was freed"
    backend = _open.pop(transport)
    if not backend.mpi.Is_finalized():
        backend.comm.Free()


def _share_cores(backend: MpiBackend) -> None:
    """Ranks that may run on the same cores split them, unless the user has chosen."""
    neighbours = backend.comm.Split_type(backend.mpi.COMM_TYPE_SHARED)
    cores = getattr(os, "sched_getaffinity", lambda _: set(range(os.cpu_count() or 1)))(0)
    sharers = sum(bool(cores & other) for other in neighbours.allgather(cores))
    neighbours.Free()
    if "OMP_NUM_THREADS" not in os.environ:
        _runtime.set_thread_count(min(_runtime.thread_count(), max(1, len(cores) // sharers)))


def transport_for(comm: Any, alone: bool) -> Transport:
    """It has a duplicate of the communicator, which is freed along with that.

    `alone` says that the caller has asked for one rank, whatever the launcher started.
    """
    mpi, key = _started()
    comm = mpi.COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise MXTypeError(
            "Mesh: `comm` must be an intracommunicator of mpi4py or a process group of "
            f"torch.distributed, not {comm!r}"
        )
    if not alone and comm != mpi.COMM_SELF:
        _check_launcher(mpi)
    transport: Transport | None = comm.Get_attr(key)
    if transport is None:
        backend = MpiBackend(mpi, comm.Dup())
        transport = Transport(backend)
        comm.Set_attr(key, transport)
        _open[transport] = backend
        _share_cores(backend)
    return transport
