"""Whole torchrun jobs: tests/torch_ranks, `mx.dist` without MPI, and the DLRM example."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from support.helpers import ROOT, snippets
from support.launching import torchrun
from widend import _cli

pytest.importorskip("torch", reason="needs PyTorch; `make parity` has it")
WITHOUT_MPI = "import sys; sys.modules['mpi4py'] = None\n"


def test_the_suite_on_three_ranks():
    done = torchrun(
        3, ["-m", "pytest", ROOT / "tests/torch_ranks", "-xq", "-p", "no:cacheprovider"], 900
    )
    assert done.returncode == 0, done.stdout
    assert done.stdout.count(" passed") == 3 and "skipped" not in done.stdout


def test_the_examples_of_mx_dist_run_without_mpi(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(snippets("docs/distributed.md"))
    done = torchrun(3, ["-c", WITHOUT_MPI + code])
    assert done.stdout.splitlines() == re.findall(r"print.*# (.*)$", code, re.M) != []


def test_a_rank_that_leaves_is_an_error_on_the_others():
    code = """
import widend as mx
mesh = mx.dist.Mesh(-1)
if mesh.rank == 0:
    try:
        mx.dist.zeros(4, mesh, [0])
    except mx.MXNetError as error:
        print(error)
"""
    assert "rank 1 was lost" in torchrun(2, ["-c", WITHOUT_MPI + code], 60).stdout


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """A file in which two categories decide most labels. The last batch has a single row."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("dlrm") / "clicks.tsv"
    ids = rng.integers(0, 20, (4097, 26))
    labels = rng.random(len(ids)) < np.where(ids[:, 0] % 2 == ids[:, 1] % 2, 0.85, 0.15)
    rows = (
        [str(int(label)), *["3"] * 13, *(f"{i:08x}" for i in own)]
        for label, own in zip(labels, ids, strict=True)
    )
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


def dlrm(file, *options, ranks=0):
    command = [
        ROOT / "examples/dlrm.py",
        file,
        "--rows",
        "101",
        "--batch-size",
        "128",
        "--learning-rate",
        "0.05",
        *options,
    ]
    done = (
        torchrun(ranks, command)
        if ranks
        else subprocess.run([sys.executable, *command], capture_output=True, text=True)
    )
    assert done.returncode == 0, (done.stdout, done.stderr)
    return [float(loss) for loss in re.findall(r"log loss (\S+) on 4097 rows", done.stdout)]


def test_the_dlrm_reaches_the_plain_models_loss_and_resumes_on_other_ranks(clicks, tmp_path):
    plain, alone = dlrm(clicks, "--plain", "--epochs", "4"), dlrm(clicks, "--epochs", "4")
    assert alone == pytest.approx(plain, abs=0.01) and plain[-1] < 0.5
    resumed = dlrm(clicks, "--epochs", "2", "--checkpoint", tmp_path, ranks=2)
    resumed += dlrm(clicks, "--epochs", "4", "--checkpoint", tmp_path)
    assert resumed == pytest.approx(alone, abs=0.01)


def test_opperf_times_the_modules_beside_their_peers(capsys):
    sizes = (
        "--rows 50 --batch 8 --width 4 --runs 1 --warmup 0 --ids zipf --against torch "
        "--output-format json"
    )
    assert (
        _cli.main(["opperf", "--ops", "torch_lookup,torch_sgd,torch_sharded_sgd", *sizes.split()])
        == 0
    )
    peers = [
        set(result["ms"]) - {"widend"} for result in json.loads(capsys.readouterr().out)["results"]
    ]
    assert peers == [{"torch"}, {"torch", "fused"}, {"unsharded"}]
