"""Initializers, iterators, metrics, stores and optimizers, on widend and on real MXNet 1.9.1."""

import pytest

import widend
from support import training_tools
from support.helpers import peer_results, same


@pytest.fixture(scope="module")
def mxnet_results(tmp_path_factory):
    path = tmp_path_factory.mktemp("mxnet") / "results.npz"
    return peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.training_tools", path)


@pytest.mark.parametrize("name", training_tools.PROGRAMS)
def test_same_results(name, mxnet_results):
    theirs = [value for key, value in mxnet_results.items() if key.startswith(f"{name}#")]
    for got, want in zip(training_tools.results(widend, name), theirs, strict=True):
        if want.dtype.kind == "U":
            assert str(got) == str(want)
        else:
            same(got, want, rtol=2e-5)
