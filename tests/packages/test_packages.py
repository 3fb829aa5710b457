"""gluoncv, gluonnlp and d2lzh under `widend run`, beside the same packages on MXNet."""

import ast
import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.helpers import peer_python

PROGRAMS = Path(__file__).parent / "programs"
# As a share of the largest value. Gradients pass many kinks, at which last bits decide.
TOLERANCES = {"gradients'": 1e-2, "float16": 2e-3, "": 2e-4}


def cases_of(program):
    tree = ast.parse((PROGRAMS / f"{program}.py").read_text())
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [(program, own.name) for own in functions if own.decorator_list]


CASES = [own for name in ("models", "vision", "text", "book", "names") for own in cases_of(name)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A function that runs a case on MXNet and then on widend."""
    folder = tmp_path_factory.mktemp("packages")
    commands = {
        "mxnet": [peer_python("WIDEND_PACKAGES_MXNET_PYTHON", "mxnet")],
        "widend": [sys.executable, "-m", "widend", "run"],
    }
    settings = {"HOME": str(folder), "MPLBACKEND": "agg"}

    def run(program, case):
        for library, command in commands.items():
            arguments = [*command, PROGRAMS / f"{program}.py", folder, case]
            subprocess.run(arguments, env=os.environ | settings, check=True, timeout=900)
            yield pickle.loads((folder / f"{case}-{library}.pickle").read_bytes())

    return run


def test_neither_mxnet_nor_pytorch_is_installed():
    assert not any(map(importlib.util.find_spec, ("mxnet", "torch")))


def assert_alike(label, ours, theirs):
    if theirs is False:  # What MXNet lacks, widend may have.
        return
    if isinstance(theirs, (str, bool)):
        assert ours == theirs, label
        return
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
    assert np.isfinite(theirs).all(), label
    share = next(share for word, share in TOLERANCES.items() if word in label)
    np.testing.assert_allclose(ours, theirs, 0, share * abs(theirs).max(initial=0), err_msg=label)


@pytest.mark.parametrize(("program", "case"), CASES)
def test_a_program_gives_what_it_gives_on_mxnet(program, case, results):
    theirs, ours = results(program, case)
    assert any(own is not False for values in theirs.values() for own in values)
    assert ours.keys() == theirs.keys()
    for label, values in theirs.items():
        for pair in zip(ours[label], values, strict=True):
            assert_alike(label, *pair)
