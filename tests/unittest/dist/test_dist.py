"""Whole MPI jobs: the tests in tests/ranks, and how jobs start and end."""

import json
import os
import re
import tempfile

import numpy as np
import pytest

from support.helpers import ROOT, linux_only, run_python, same, snippets
from support.launching import launched, run_on_ranks
from widend import _launcher
from widend.embedding import EmbeddingBags

pytestmark = pytest.mark.mpi

# In MiB.
PEAK_OF = """
        def peak_of(work):
            read = lambda key: int(open("/proc/self/status").read().split(key)[1].split()[0]) / 1024
            mx.cpu().empty_cache()
            open("/proc/self/clear_refs", "w").write("5")
            before = read("VmRSS:")
            work()
            return read("VmHWM:") - before
"""


def run_suite(ranks, *options):
    """Each rank gets a temporary folder of its own, or they would race to clean up pytest's."""
    arguments = [str(ROOT / "tests" / "ranks"), "-xq", "-p", "no:cacheprovider", *options]
    with tempfile.TemporaryDirectory() as folder:
        own = f"['--basetemp', os.path.join({folder!r}, str(os.getpid()))]"
        code = f"import os, sys, pytest; sys.exit(pytest.main({arguments} + {own}))"
        done = launched(ranks, ["-c", code], timeout=900)
    assert done.returncode == 0, done.stdout
    assert done.stdout.count(" passed") == ranks and "skipped" not in done.stdout


# Three ranks split most things unevenly.
@pytest.mark.parametrize(
    "ranks", [3, *(pytest.param(count, marks=pytest.mark.exhaustive) for count in (1, 2, 4))]
)
def test_the_suite_on_each_number_of_ranks(ranks):
    run_suite(ranks, "-m", "not gpu")


def test_fields_on_a_grid_of_two_by_three():
    run_suite(6, "-m", "not gpu", "-k", "test_fields and grid_2_3")


@pytest.mark.gpu
def test_the_suite_with_arrays_on_a_gpu():
    run_suite(2, "-m", "gpu")


def test_without_a_launcher_it_is_a_mesh_of_one():
    pytest.importorskip("mpi4py")
    assert run_python("print(mx.dist.Mesh(-1))") == "<Mesh (1,), rank 0>\n"


STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_STEP_ID": "0"}
TORCHRUN = {"WORLD_SIZE": "4", "RANK": "0"}
# What Open MPI's mpirun sets, less the addresses of its server.
OPEN_MPI = {"OMPI_COMM_WORLD_SIZE": "4", "PMIX_NAMESPACE": "job", "PMIX_RANK": "0"}


@pytest.mark.parametrize(
    "variables, ranks",
    [
        (STEP, 4),
        (STEP | {"SLURM_PTY_PORT": "0"}, 1),
        (STEP | {"SLURM_PTY_PORT": "0", "SLURM_PROCID": "1"}, 4),
        (STEP | {"SLURM_STEP_ID": str(0xFFFFFFFA)}, 1),
        (STEP | {"PMI_SIZE": "2"}, 2),
        (STEP | TORCHRUN | {"WORLD_SIZE": "1"}, 1),
        (TORCHRUN, 4),
        (TORCHRUN | {"OMPI_COMM_WORLD_SIZE": "1"}, 1),
        ({"SLURM_NTASKS": "4", "WORLD_SIZE": "4"}, 1),
    ],
)
def test_the_innermost_launcher_says_how_many_ranks_there_are(variables, ranks, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert _launcher.launched()[0] == ranks


@pytest.mark.parametrize(
    "variables, advice", [(OPEN_MPI, "another MPI than MPICH"), (TORCHRUN, "or use mpiexec")]
)
def test_ranks_that_mpi_does_not_see_may_only_work_alone(variables, advice):
    pytest.importorskip("mpi4py")
    code = """
        import sys
        sys.modules["torch"] = None
        try:
            mx.dist.Mesh(-1)
        except mx.MXNetError as error:
            print(error)
        from mpi4py import MPI
        print(mx.dist.Mesh((1, 1)).size, mx.dist.Mesh(-1, MPI.COMM_SELF).size)
    """
    error, sizes = run_python(code, **variables).splitlines()
    assert "started 4 ranks" in error and advice in error and sizes == "1 1"


def test_a_rank_waits_only_as_long_as_it_is_told_to():
    code = "import time; mesh = mx.dist.Mesh(2); time.sleep(600 * mesh.rank); mx.dist.Mesh(2)"
    done = run_on_ranks(2, code, timeout=60, check=False, WIDEND_DIST_TIMEOUT="2")
    assert done.returncode and "has not answered for 2 seconds" in done.stdout


def test_a_job_runs_inside_an_allocation_and_its_ranks_children_are_no_ranks():
    code = """
        import subprocess
        child = [sys.executable, "-c", "import sys, widend; sys.exit(3)"]
        assert subprocess.run(child, close_fds=False).returncode == 3
        try:
            sys.exit(4)
        except SystemExit as caught:
            assert caught.code == 4
        assert mx.dist.Mesh(-1).size == 2
        sys.exit(0)
    """
    run_on_ranks(2, code, **STEP, PMIX_NAMESPACE="job", PMIX_RANK="0")


@pytest.mark.parametrize(
    "start, ending, wait, status, message",
    [
        ("", "sys.exit(3)", "time.sleep(600)", 3, ""),
        ("from mpi4py import MPI", "sys.exit('no data')", "mx.dist.Mesh(2)", 1, "no data"),
        ("mx.dist.Mesh(2); mx.dist._mpi._GRACE = 0", "sys.exit(3)", "time.sleep(600)", 3, ""),
        pytest.param("", "os._exit(0)", "mx.dist.Mesh(2)", 1, "only 1 of", marks=linux_only),
    ],
)
def test_a_rank_that_exits_leaves_no_other_waiting(start, ending, wait, status, message):
    code = f"""
        import time
        {start}
        {ending} if os.environ["PMI_RANK"] == "1" else {wait}
    """
    done = run_on_ranks(2, code, timeout=60, check=False)
    assert done.returncode == status and message in done.stdout, done.stdout


@pytest.mark.parametrize(
    "ending, message",
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("sys.exit(0)", "rank 1 has exited"),
        ("os.kill(os.getpid(), 9)", "Killed|KILLED|signal 9"),
        ("os.kill(os.getpid(), 2); time.sleep(9)", "KeyboardInterrupt"),
    ],
)
def test_a_rank_that_ends_in_the_middle_of_a_save_ends_the_job(tmp_path, ending, message):
    code = f"""
        import time
        from widend.embedding import _sharded_save
        mesh = mx.dist.Mesh(3)
        bags = mx.dist.ShardedEmbeddingBags([(6, 1)], mesh, init="zeros", learning_rate=1)
        def train():
            with autograd.record():
                out = bags(bags.preprocess(np.arange(6), [0, 6]))
            out.backward()
        train()
        bags.save({str(tmp_path)!r})
        train()
        def end(*arguments):
            {ending}
        if mesh.rank == 1:
            if "exit" in {ending!r}:
                end()
            _sharded_save.write_part = end
        bags.save({str(tmp_path)!r})
    """
    done = run_on_ranks(3, code, timeout=60, check=False)
    assert done.returncode and any(word in done.stdout for word in message.split("|")), done.stdout
    same(EmbeddingBags.load(tmp_path).weights[0], np.full((6, 1), -3, "f4"))


@pytest.mark.parametrize("start", ["", "from mpi4py import MPI", "mx.dist.Mesh(2)"])
def test_an_uncaught_exception_ends_ranks_that_are_not_calling_widend(start):
    code = f"""
        import time
        {start}
        if os.environ["PMI_RANK"] == "1":
            raise KeyError("lost")
        mx.dist.Mesh(2) if not {start!r} else time.sleep(600)
    """
    done = run_on_ranks(2, code, timeout=60, check=False)
    assert done.returncode and "KeyError: 'lost'" in done.stdout


@linux_only
def test_ranks_share_the_cores_unless_told_otherwise(monkeypatch):
    code = "mx.dist.Mesh(-1); assert mx._native._runtime.thread_count() == {}"
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    run_on_ranks(2, code.format("max(1, len(os.sched_getaffinity(0)) // 2)"))
    run_on_ranks(2, code.format(3), OMP_NUM_THREADS="3")


@linux_only
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_memory_for_each_rank_falls_with_their_number(ranks, tmp_path):
    code = f"""{PEAK_OF}
        import json
        mesh = mx.dist.Mesh(-1)
        def step(sharding):
            tables = [(2**17, 64)] * 8
            bags = mx.dist.ShardedEmbeddingBags(tables, mesh, sharding, optimizer="adagrad")
            with autograd.record():
                out = bags(bags.preprocess(np.arange(800), np.arange(801)))
            out.backward()
        peaks = [peak_of(lambda: step(way)) for way in ("row", "column", "table", "auto")]
        peaks += [peak_of(lambda: mx.dist.normal((2**21, 64), mesh, [0, -1]))]
        json.dump(peaks, open({str(tmp_path)!r} + f"/{{mesh.rank}}", "w"))
    """
    run_on_ranks(ranks, code)
    for rank in range(ranks):
        peaks = json.loads((tmp_path / str(rank)).read_text())
        assert peaks == pytest.approx([512 / ranks + 8] * 5, abs=16)


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_manuals_examples_print_what_they_say(ranks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in snippets("docs/distributed.md"):
        said = re.findall(r"print.*# (.*)$", code, re.M)
        assert run_on_ranks(ranks, code).stdout.splitlines() == said != []


def test_opperf_times_a_sharded_step_beside_the_unsharded_one():
    pytest.importorskip("mpi4py")
    options = "--ops sharded_bags_sgd --size small --ids zipf --runs 2 --ranks 3"
    options += " --output-format json"
    code = f"from widend import _cli; _cli.main({['opperf', *options.split()]})"
    (row,) = json.loads(run_python(code))["results"]
    assert set(row["ms"]) == {"widend", "unsharded"} and "on 3 ranks" in row["inputs"]


@linux_only
@pytest.mark.parametrize("grid", [(2, 1), (1, 2), (2, 2)], ids=str)
def test_a_field_takes_its_output_and_a_bounded_buffer(grid):
    code = f"""{PEAK_OF}
        dist, mesh = mx.dist, mx.dist.Mesh({grid})
        x = dist.zeros((256, 256, 512 * mesh.size // 2), mesh, [0, 1, -1], "complex64") + 1
        reals = x.real
        dist.pfft3d(x[:, :, :1])  # SciPy loads.
        for work, buffer in [
            (lambda: dist.transpose_pencil(x, "x_y"), 16),
            (lambda: dist.halo_exchange(x, 2, True), 16),
            (lambda: dist.pfft3d(x), 64),
            (lambda: dist.pifft3d(x), 64),
            (lambda: dist.pfft3d(reals), 64),
            (lambda: dist.pirfft3d(x), 64),
        ]:
            peak = peak_of(work)
            assert 120 < peak < 128 + buffer, peak
    """
    run_on_ranks(grid[0] * grid[1], code)


def test_the_poisson_example_finds_the_analytic_solution():
    done = launched(4, [ROOT / "examples" / "poisson.py", "--size", 31], timeout=120)
    error, residual = map(float, re.findall(r": (\S+e\S+)$", done.stdout, re.M))
    assert done.returncode == 0 and error < 1e-11 and 1e-3 < residual < 0.05


@pytest.mark.parametrize("name", ["pfft3d", "pencil_transposes"])
def test_opperf_times_fields_on_each_grid(name):
    pytest.importorskip("mpi4py")
    options = f"opperf --ops {name} --size small --runs 1 --output-format json".split()
    rows = json.loads(run_python(f"from widend import _cli; _cli.main({options})"))["results"]
    assert [(row["inputs"][:22], *row["ms"]) for row in rows] == [
        (f"16^3 on a {grid} grid; ", "widend") for grid in ("2 x 1", "1 x 2")
    ]
