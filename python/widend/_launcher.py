"""What a launcher has told this process, and ending the job when one of its ranks fails.

`import widend` needs it, so it loads neither MPI nor `widend.dist`.
"""

import atexit
import contextlib
import functools
import os
import stat
import sys
import threading
import time
from typing import Any, NoReturn

# Where MPI's launchers put the number of ranks: MPICH's and Intel's, Open MPI's, and MVAPICH's.
_MPI_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
# Slurm numbers its batch, extern and interactive steps from here. Each runs one process.
_SPECIAL_STEPS = 0xFFFFFFF0
# A rank's children inherit its launcher's variables, and this one tells them from the rank.
_RANK_PID = "WIDEND_RANK_PID"

exit_status = 0  # That of the `sys.exit` that is ending a guarded rank.


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def launched() -> tuple[int, str]:
    """How many ranks the innermost launcher started, and the variable that says so."""
    size, name = max((_number(name), name) for name in _MPI_SIZES)
    if size:
        return size, name
    if "RANK" in os.environ and _number("WORLD_SIZE"):
        return _number("WORLD_SIZE"), "WORLD_SIZE"
    # `srun --pty` gives the terminal to task 0 alone.
    at_terminal = "SLURM_PTY_PORT" in os.environ and _number("SLURM_PROCID") == 0
    if at_terminal or _number("SLURM_STEP_ID") >= _SPECIAL_STEPS:
        return 1, ""
    return max(1, _number("SLURM_STEP_NUM_TASKS")), "SLURM_STEP_NUM_TASKS"


def pmi_socket() -> os.stat_result | None:
    """The connection to MPICH's launcher, if PMI_FD names one that this process has."""
    with contextlib.suppress(KeyError, ValueError, OverflowError, OSError):
        status = os.fstat(int(os.environ["PMI_FD"]))
        return status if stat.S_ISSOCK(status.st_mode) else None
    return None


def abort_message(status: int) -> bytes:
    """The command that makes the launcher end the job, in version 1 of the PMI wire protocol."""
    return b"cmd=abort exitcode=%d\n" % status


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # The launcher drops output that it has not read.


class _Exit(SystemExit):
    """A SystemExit that records its status when Python reads it, for exit handlers to see."""

    def __getattribute__(self, name: str) -> Any:
        global exit_status
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:
            exit_status = value % 256 if isinstance(value, int) else int(value is not None)
        return value


@functools.cache
def install_abort_hooks() -> None:
    """From now on, an uncaught exception or a `sys.exit` that fails ends the whole job."""
    show, process, connection = sys.excepthook, os.getpid(), pmi_socket()

    def end_job(status: int) -> None:
        if os.getpid() != process:
            return
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is not None and mpi.Is_initialized():
            if not mpi.Is_finalized():
                flush()
                mpi.COMM_WORLD.Abort(status)
        # MPICH's launcher overlooks a rank that ends before MPI starts, unless it is told.
        elif connection and (now := pmi_socket()) and os.path.samestat(connection, now):
            flush()
            with contextlib.suppress(OSError):
                os.write(_number("PMI_FD"), abort_message(status))

    def on_exception(*exception: Any) -> None:
        show(*exception)
        end_job(1)

    @functools.wraps(sys.exit)
    def recording_exit(status: Any = None, /) -> NoReturn:
        # Only the plain class ends a thread in silence.
        is_main = threading.current_thread() is threading.main_thread()
        kind = _Exit if is_main else SystemExit
        raise kind() if status is None else kind(status)

    def on_exit() -> None:
        if exit_status:
            end_job(exit_status)

    sys.excepthook, sys.exit = on_exception, recording_exit
    atexit.register(on_exit)


def install_abort_hooks_if_rank() -> None:
    """Under mpiexec, calls `install_abort_hooks` at once.

    A rank may fail long before it makes its mesh, while the others wait for it there.
    """
    if max(map(_number, _MPI_SIZES)) < 2:
        return
    if os.environ.setdefault(_RANK_PID, str(os.getpid())) == str(os.getpid()):
        install_abort_hooks()
