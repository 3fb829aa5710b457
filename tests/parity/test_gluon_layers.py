"""Gluon's layers, losses and model zoo beside MXNet's: names, graphs, outputs and gradients."""

import json

import numpy as np
import pytest

import widend as mx
from support import gluon_layers as programs
from support.helpers import peer_results
from widend.gluon.model_zoo import model_store

BLOCKS = programs.LAYERS | programs.SMALL_NETWORKS
SCORES = [[1, 2], [4, 3]]
# Exported losses with their inputs. MXNet's own would not refuse, nor pair the weights.
EXPORTED = {
    f"{code} {names}": (code, [x.asnumpy().tolist() for x in programs.loss_inputs(mx, names)])
    for code, names in programs.LOSSES
    if code != "SDMLLoss()"
} | {"ignored": ("SoftmaxCELoss()", [SCORES, [7, 1], [0, 2]])}


def ask(folder, calls):
    path = folder / "results.npz"
    (folder / "results.npz.json").write_text(json.dumps(calls))
    found = peer_results("WIDEND_MXNET_PYTHON", "mxnet", "support.gluon_layers", path)
    return json.loads(str(found["found"]))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    calls = {code: ["layer_results", code] for code in BLOCKS}
    calls |= {str(case): ["loss_results", *case] for case in programs.LOSSES}
    calls |= {name: ["describe_model", name] for name in programs.QUICK_MODELS}
    for number, (key, (code, inputs)) in enumerate(EXPORTED.items()):
        loss, path = programs.make(mx, code), str(folder / str(number))
        loss.hybridize()
        loss(*map(mx.nd.array, inputs))
        loss.export(path)
        calls[key] = ["imported_results", path, inputs]
    calls["refused"] = ["imported_results", path, [SCORES, [7, 1], [1, 2]]]
    return ask(folder, calls)


def as_json(value):
    return json.loads(json.dumps(value))


def assert_close(got, want):
    for ours, their in zip(got, want, strict=True):
        assert ours.shape == np.shape(their)
        np.testing.assert_allclose(ours, their, 1e-3, 1e-4)


@pytest.mark.parametrize("code", BLOCKS)
def test_a_layer_is_mxnets(code, theirs):
    described, arrays = programs.layer_results(mx, code)
    assert as_json(described) == theirs[code][0]
    assert_close(arrays, theirs[code][1])


@pytest.mark.parametrize("case", programs.LOSSES, ids=str)
def test_a_loss_is_mxnets(case, theirs):
    shown, arrays = programs.loss_results(mx, *case)
    assert shown == theirs[str(case)][0]
    assert_close(arrays, theirs[str(case)][1])


@pytest.mark.parametrize("key", EXPORTED)
def test_mxnet_runs_an_exported_loss(key, theirs):
    code, inputs = EXPORTED[key]
    assert_close(
        programs.run(mx, programs.make(mx, code), [*map(mx.nd.array, inputs)]), theirs[key]
    )


def test_an_exported_loss_refuses_a_bad_label_in_mxnet_too(theirs):
    assert theirs["refused"] is None


@pytest.mark.parametrize("name", programs.QUICK_MODELS)
def test_a_model_is_mxnets(name, theirs):
    assert as_json(programs.describe_model(mx, name)) == theirs[name]


@pytest.mark.exhaustive
def test_every_model_is_mxnets(tmp_path):
    calls = {name: ["describe_model", name] for name in model_store._model_sha1}
    for name, described in ask(tmp_path, calls).items():
        assert as_json(programs.describe_model(mx, name)) == described, name
