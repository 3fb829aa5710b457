"""The same training programs on widend and on real MXNet 1.9.1."""

import pytest

import widend
from support import module_programs
from support.helpers import peer_results, same


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mxnet")


@pytest.fixture(scope="module")
def ours(folder):
    return module_programs.save(widend, folder / "widend")


@pytest.fixture(scope="module")
def theirs(folder, ours):
    path = folder / "results.npz"
    return peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.module_programs", path)


@pytest.mark.parametrize("name", module_programs.PROGRAMS)
def test_same_results(name, theirs):
    wanted = [value for key, value in theirs.items() if key.startswith(f"{name}#")]
    for got, want in zip(module_programs.PROGRAMS[name](widend), wanted, strict=True):
        same(got, want, rtol=2e-5)


def test_checkpoints_cross_in_both_directions(folder, ours, theirs):
    same(theirs["loaded"], ours, rtol=2e-5)
    same(module_programs.load(widend, folder / "mxnet"), theirs["saved"], rtol=2e-5)
