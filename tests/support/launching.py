"""Running programs under mpiexec or torchrun."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

_PRELUDE = """
import os, sys, numpy as np, widend as mx
from widend import autograd, nd
"""


def launched(ranks, arguments, timeout, **environment):
    """Runs Python on that many ranks. A job that outlasts `timeout` is killed, and fails."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    launcher = shutil.which("mpiexec", path=folders) or pytest.skip("needs mpiexec")
    pytest.importorskip("mpi4py")
    return _finished(
        [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)], timeout, environment
    )


def _finished(command, timeout, environment):
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **environment},
    ) as job:
        try:
            output = job.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGTERM)  # The launcher passes it on to the ranks.
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(10)
            job.kill()
            pytest.fail(f"the job was still running after {timeout} s:\n{job.communicate()[0]}")
    return subprocess.CompletedProcess(job.args, job.returncode, output)


def run_on_ranks(ranks, code, timeout=120, check=True, **environment):
    """Runs code with widend imported. The result's `stdout` has both streams of all ranks."""
    done = launched(ranks, ["-c", _PRELUDE + textwrap.dedent(code)], timeout, **environment)
    assert not check or done.returncode == 0, done.stdout
    return done


def torchrun(ranks, arguments, timeout=300, **environment):
    """Runs Python on that many ranks of torchrun, which meet on this machine's loopback."""
    options = (
        f"--nproc-per-node {ranks} --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
        "--local-addr 127.0.0.1"
    )
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options.split(),
        "--no-python",
        sys.executable,
    ]
    return _finished(
        [*command, *map(str, arguments)],
        timeout,
        {
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            **environment,
        },
    )
