"""Gluon's names are MXNet's, and its files cross in both directions."""

import json

import numpy as np
import pytest

import widend as mx
from support import gluon_files
from support.helpers import peer_results


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("gluon")
    for name in ("ours", "theirs"):
        (root / name).mkdir()
    gluon_files.write(mx, root / "ours")
    return root, peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.gluon_files", root / "r.npz")


def test_the_names_and_their_order(written):
    ours, theirs = (
        json.loads((written[0] / x / "names.json").read_text()) for x in ("ours", "theirs")
    )
    for key in theirs:
        assert ours[key] == theirs[key]


@pytest.mark.parametrize("way", gluon_files.WAYS)
def test_files_cross(way, written):
    root, read_by_mxnet = written
    np.testing.assert_allclose(read_by_mxnet[way], np.load(root / "ours/expected.npy"), 1e-5)
    got = gluon_files.read(mx, root / "theirs", way)
    np.testing.assert_allclose(got, np.load(root / "theirs/expected.npy"), 1e-5)
