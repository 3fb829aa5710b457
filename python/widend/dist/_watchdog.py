"""Noticing, while MPI starts, that a rank on this machine has already ended.

MPICH would wait for it for ever, and its launcher does not mind a rank that left by `os._exit`, or
with status 0. mpi4py holds the GIL meanwhile, so this file is also the program that watches.
"""

import contextlib
import os
import select
import subprocess
import sys
from collections.abc import Iterator

# The parent of one machine's ranks, under the launcher of MPICH and its derivatives.
_PROXY = "hydra_pmi_proxy"
_POLL_SECONDS = 1


@contextlib.contextmanager
def watching() -> Iterator[None]:
    from widend import _launcher

    ranks = os.environ.get("MPI_LOCALNRANKS", "")
    if not (ranks.isdecimal() and int(ranks) > 1 and _launcher.pmi_socket()):
        yield
        return
    connection = os.environ["PMI_FD"]
    command = [sys.executable, __file__, ranks, connection, _launcher.abort_message(1).decode()]
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # MPI can start without it.
            stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[int(connection)])
            )
        yield


def _ranks_alive() -> int | None:
    import psutil

    try:
        proxy = next((p for p in psutil.Process().parents() if p.name() == _PROXY), None)
        return proxy and sum(p.status() != psutil.STATUS_ZOMBIE for p in proxy.children())
    except psutil.Error:
        return None


def _watch(ranks: int, connection: int, message: bytes) -> None:
    """Polls until its input is closed. Three polls must agree, as a launcher may be forking."""
    polls: list[int | None] = []
    while not select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
        polls = [*polls[-2:], alive := _ranks_alive()]
        if alive is not None and alive < ranks and polls == [alive] * 3:
            print(
                f"Mesh: only {alive} of this machine's {ranks} ranks are still running, so MPI "
                "cannot start. Every rank must make the mesh",
                file=sys.stderr,
                flush=True,
            )
            if not select.select([sys.stdin], [], [], 0.2)[0]:  # The launcher reads that first.
                os.write(connection, message)
            return


if __name__ == "__main__":
    # This folder has modules with the names of Python's own.
    sys.path[:] = [p for p in sys.path if p != os.path.dirname(os.path.realpath(__file__))]
    _watch(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3].encode())
