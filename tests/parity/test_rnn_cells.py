"""mx.rnn beside MXNet's: names, outputs, gradients and unpacked weights."""

import json

import numpy as np
import pytest

import widend as mx
from support import rnn_cells
from support.helpers import peer_results


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    path = tmp_path_factory.mktemp("rnn") / "results.npz"
    return peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.rnn_cells", path)


@pytest.mark.parametrize("case", rnn_cells.CASES, ids=str)
def test_an_unrolled_cell_is_mxnets(case, theirs):
    want = {k.removeprefix(str(case)): v for k, v in theirs.items() if k.startswith(str(case))}
    got = rnn_cells.results(mx, *case)
    our_names, their_names = (json.loads(str(own.pop("names"))) for own in (got, want))
    assert got.keys() == want.keys()
    for key, values in got.items():
        assert values.shape == want[key].shape
        np.testing.assert_allclose(values, want[key], 1e-3, 1e-4, err_msg=key)
    assert our_names == their_names


def test_sentences_are_batched_as_mxnet_does(theirs):
    assert rnn_cells.sentences(mx) == str(theirs["sentences"])
