"""The same programs on widend and on real MXNet 1.9.1, which runs in an environment of its own."""

import numpy as np
import pytest

import widend
from support import programs
from support.helpers import peer_results, same


@pytest.fixture(scope="module")
def mxnet_results(tmp_path_factory):
    path = tmp_path_factory.mktemp("mxnet") / "results.npz"
    results = {}
    for key, value in peer_results(
        "WIDEND_MXNET_PYTHON", "mxnet", "support.programs", path
    ).items():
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
