"""The same programs on widend and on real MXNet 1.9.1, which runs in an environment of its own."""

import os
import subprocess

import numpy as np
import pytest

import widend
from support import programs
from support.helpers import ROOT, same


@pytest.fixture(scope="module")
def mxnet_results(tmp_path_factory):
    python = os.environ.get("WIDEND_MXNET_PYTHON")
    if not python:
        pytest.skip("WIDEND_MXNET_PYTHON must name an interpreter with MXNet; `make parity` does")
    probe = subprocess.run([python, "-c", "import mxnet"], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"MXNet does not import here: {probe.stderr.strip()[-200:]}")
    path = tmp_path_factory.mktemp("mxnet") / "results.npz"
    subprocess.run([python, "-m", "support.programs", path], cwd=ROOT / "tests", check=True)
    results = {}
    with np.load(path) as saved:
        for key, value in saved.items():
            name, _, place = key.rpartition("#")
            results.setdefault(name, {})[place] = value
    return results


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_same_results(name, mxnet_results):
    theirs = mxnet_results[name]
    assert "error" not in theirs, theirs["error"]
    for got, want in zip(programs.results(widend, name), theirs.values(), strict=True):
        if want.dtype.kind == "U":
            assert str(got) == str(want)
        else:
            same(got, want, rtol=1e-7 if want.dtype == np.float64 else 2e-5)
