"""Jobs whose two ranks are in network namespaces, joined by one link. They need root."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from job import SETTINGS, TABLES, ids_of, train

from widend.embedding import EmbeddingBags

ADDRESSES = ["192.0.2.1", "192.0.2.2"]  # The namespaces have no other link.
KINDS = ["mpi", "gloo", "pytorch"]


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True, text=True).stdout


def kill_all_in(space):
    for pid in ip(f"netns pids {space}").split():
        with contextlib.suppress(psutil.Error):
            psutil.Process(int(pid)).kill()


@pytest.fixture
def spaces():
    names = [f"widend-{os.getpid()}-{rank}" for rank in range(2)]
    with contextlib.ExitStack() as stack:
        for name in names:
            try:
                ip(f"netns add {name}")
            except (OSError, subprocess.CalledProcessError) as error:
                pytest.skip(f"cannot make a network namespace: {error}")
            stack.callback(ip, f"netns delete {name}")
            stack.callback(kill_all_in, name)
        ip(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        while not all("state UP" in ip(f"-n {name} link show wire") for name in names):
            time.sleep(0.1)
        yield names


def start(kind, spaces, folder, steps):
    """The processes that a user would watch: mpiexec, or each machine's torchrun."""
    job = [sys.executable, str(Path(__file__).with_name("job.py")), kind, str(folder), str(steps)]
    settings = {"WIDEND_DIST_TIMEOUT": "10", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "wire"}
    inside = [["ip", "netns", "exec", name] for name in spaces]
    if kind == "mpi":
        job[0] = str(Path(shutil.which("mpiexec")).with_name("python"))  # It finds that MPI.
        settings |= {
            "MPIR_CVAR_NOLOCAL": "1",
            "FI_PROVIDER": "tcp",
            "UCX_TLS": "tcp",
            "UCX_NET_DEVICES": "wire",
        }
        commands = [
            [shutil.which("mpiexec"), "-n", "1", *inside[0], *job, ":", "-n", "1", *inside[1], *job]
        ]
    else:
        pytest.importorskip("torch")
        torchrun = (
            f"-m torch.distributed.run --nnodes 2 --master-addr {ADDRESSES[0]} --no-python "
            "--node-rank"
        )
        commands = [
            [*inside[rank], sys.executable, *torchrun.split(), str(rank), *job] for rank in range(2)
        ]
    options = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    return [subprocess.Popen(command, env=os.environ | settings, **options) for command in commands]


def check_checkpoint(folder):
    """Returns its number of steps, after comparing it with unsharded bags that took as many."""
    steps = json.loads((folder / "manifest.json").read_text())["steps"]
    loaded, alone = EmbeddingBags.load(folder), EmbeddingBags(TABLES, **SETTINGS)
    for step in range(steps):
        train(alone, ids_of(step))
    for table in range(2):
        got, wanted = (bags.rows(table, range(20_000)).asnumpy() for bags in (loaded, alone))
        np.testing.assert_allclose(got, wanted, atol=1e-3)
    return steps


@pytest.mark.parametrize("kind", KINDS)
def test_results_equal_those_of_one_process(kind, spaces, tmp_path):
    for process in start(kind, spaces, tmp_path, 3):
        output = process.communicate(timeout=120)[0]
        assert process.returncode == 0, output
    (link,) = json.loads(ip(f"-n {spaces[0]} -json -stats link show wire"))
    assert link["stats64"]["tx"]["bytes"] > 2**21 and check_checkpoint(tmp_path) == 3


@pytest.mark.parametrize("fault", ["kill", "cut"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_ends_the_job_with_an_error_and_leaves_a_whole_checkpoint(
    kind, fault, spaces, tmp_path
):
    processes, output = start(kind, spaces, tmp_path, 10_000), ""
    while "saved 2" not in output:
        output += (line := processes[0].stdout.readline())
        assert line, output
    kill_all_in(spaces[1]) if fault == "kill" else ip(f"-n {spaces[1]} link set wire down")
    outputs = [process.communicate(timeout=120)[0] for process in processes]
    assert all(process.returncode for process in processes), outputs
    assert any(word in outputs[0] for word in ("was lost", "has not answered", "signal 9")), (
        outputs[0]
    )
    assert check_checkpoint(tmp_path) >= 2
