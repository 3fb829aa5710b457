"""Gluon's recurrent blocks beside MXNet's: names, values, gradients and exported models."""

import json

import numpy as np
import pytest

import widend as mx
from support import gluon_rnn as programs
from support.gluon_rnn import CELLS, LAYERS, build, filled, flat, sequence
from support.helpers import peer_results


class Looping(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, x, lengths):
        unroll = mx.gluon.contrib.rnn.rnn_cell.dynamic_unroll
        return unroll(self.cell, x, None, 0.5, 0.5, "NTC", lengths)


def models():
    lengths = mx.nd.array([2, 3])
    for source, shape in CELLS.items():
        yield programs.unrolling(mx, build(mx, source)), [sequence(mx, shape, "NTC"), lengths]
    for source in LAYERS:
        net = mx.gluon.nn.HybridSequential()
        net.add(build(mx, source), mx.gluon.nn.Dense(2, flatten=False))
        yield net, [sequence(mx, (4,), "TNC")]
    looping = Looping()
    looping.cell = build(mx, "rnn.LSTMCell(3)")
    yield looping, [sequence(mx, (4,), "NTC"), lengths]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rnn")


@pytest.fixture(scope="module")
def exported(folder):
    outputs = {}
    for number, (net, inputs) in enumerate(models()):
        filled(mx, net).hybridize()
        outputs[f"model{number}"] = [own.asnumpy() for own in flat(net(*inputs))]
        net.export(folder / f"model{number}")
        names = ["data"] if len(inputs) == 1 else ["data0", "data1"]
        mx.nd.save(folder / f"model{number}-inputs.params", dict(zip(names, inputs, strict=True)))
    return outputs


@pytest.fixture(scope="module")
def theirs(folder, exported):
    return peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.gluon_rnn", folder / "results.npz")


def assert_same(arrays, theirs, name):
    assert len(arrays) == sum(key.startswith(f"{name}/") for key in theirs)
    for i, values in enumerate(arrays):
        assert values.shape == theirs[f"{name}/{i}"].shape
        np.testing.assert_allclose(values, theirs[f"{name}/{i}"], 1e-3, 1e-5, err_msg=f"{name} {i}")


@pytest.mark.parametrize("source", [*CELLS, *LAYERS])
def test_a_block_is_mxnets(source, theirs):
    arrays, names = programs.results(mx, source)
    assert_same(arrays, theirs, source)
    assert names == json.loads(str(theirs[f"names of {source}"]))


def test_mxnet_runs_exported_models(exported, theirs):
    for name, outputs in exported.items():
        assert_same(outputs, theirs, name)
