"""Gluon's Trainer steps as real MXNet's does, and continues from its saved states."""

import pytest

import widend
from support import gluon_training
from support.helpers import peer_results, same


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mxnet")


@pytest.fixture(scope="module")
def theirs(folder):
    return peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.gluon_training", folder / "r.npz")


@pytest.mark.parametrize("case", [*gluon_training.CASES, "module-1", "module-2", "store"])
def test_training_continues_from_mxnets_states(case, theirs, folder):
    middle, end = theirs[case]
    same(
        gluon_training.resume_any(widend, case, middle, folder),
        end,
        2e-3 if "half" in case else 1e-4,
    )


# MXNet's LBSGD keeps the gradient's buffer as its sum, and so loses the first of each batch.
@pytest.mark.parametrize("case", [case for case in gluon_training.CASES if "lbsgd" not in case])
def test_same_steps(case, theirs, tmp_path):
    got = gluon_training.record(widend, case, tmp_path / "states")
    same(got, theirs[case], 2e-3 if "half" in case else 1e-4)
