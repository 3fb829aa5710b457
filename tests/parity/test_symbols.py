"""The same symbols on widend and on MXNet 1.9.1, and each one's files on the other."""

import json
import subprocess
import sys

import numpy as np
import pytest

import widend as mx
from support import symbol_programs as programs
from support.helpers import ROOT, peer_python, shared_file

NAMES = list(programs.PROGRAMS)


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    path = tmp_path_factory.mktemp("symbols") / "symbols.json"
    path.write_text(json.dumps({name: programs.build(mx, name)[0].tojson(False) for name in NAMES}))
    command = [peer_python("WIDEND_MXNET_PYTHON", "mxnet"), "-m", "support.symbol_programs", path]
    subprocess.run(command, cwd=ROOT / "tests", check=True)
    return json.loads(path.read_text())


def agree(ours, theirs, is_random):
    assert ours["names"] == theirs["names"]
    assert theirs["shapes"] in (None, ours["shapes"])  # It infers nothing through a condition.
    for (*spec, got), (*their_spec, want) in zip(ours["values"], theirs["values"], strict=True):
        assert spec == their_spec
        if not is_random:
            size = np.abs(np.nan_to_num(want, posinf=0, neginf=0)).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4 * size)


@pytest.mark.parametrize("name", NAMES)
def test_names_shapes_results_and_files(name, reports):
    theirs = reports[name]
    assert "error" not in theirs, theirs["error"]
    symbol, given = programs.build(mx, name)
    is_random = name in programs.OPERATORS and programs.OPERATORS[name][0].random
    assert programs.structure(symbol) == theirs["structure"]
    for own in (symbol, mx.sym.load_json(theirs["file"])):
        ours = programs.observed(mx, own, given, programs.trains(name))
        agree(ours, theirs["own"], is_random)
    agree(ours, theirs["widend's"], is_random)
    if "partial" in theirs:
        assert programs.partial_shapes(mx, name) == theirs["partial"]


FACES = """
import sys, numpy as np, {} as mx
symbol, arrays = mx.sym.load(sys.argv[1]), mx.nd.load(sys.argv[2])
arrays = {{key[4:]: value for key, value in arrays.items()}}
image = mx.nd.array(np.random.RandomState(0).uniform(-1, 1, (2, 3, 37, 50)))
results = symbol.bind(mx.cpu(), dict(arrays, data=image)).forward()
np.savez(sys.argv[3], *(x.asnumpy() for x in results))
"""


def test_a_face_detector_from_2016(tmp_path):
    files = [shared_file(f"params/mtcnn-det1{end}") for end in ("-symbol.json", ".params")]
    mx.sym.load(files[0]).save(tmp_path / "rewritten.json")
    mxnet = peer_python("WIDEND_MXNET_PYTHON", "mxnet")
    runs = [(mxnet, "mxnet", files[0]), (mxnet, "mxnet", tmp_path / "rewritten.json")]
    results = []
    for python, package, graph in [*runs, (sys.executable, "widend", files[0])]:
        out = tmp_path / f"{len(results)}.npz"
        subprocess.run([python, "-c", FACES.format(package), graph, files[1], out], check=True)
        with np.load(out) as saved:
            results.append(list(saved.values()))
    assert [x.shape for x in results[0]] == [(2, 4, 14, 20), (2, 2, 14, 20)]
    for want, *others in zip(*results, strict=True):
        for got in others:
            np.testing.assert_allclose(got, want, atol=1e-5)
