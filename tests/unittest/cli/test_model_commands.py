"""`widend inspect` and `widend opperf`, given an exported model."""

import json
import re
from pathlib import Path

import pytest

import widend as mx
from widend import nd
from widend._cli import main
from widend.opperf import _baseline, _html, _report

ODD = "<b>|\x1b[2J"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = mx.sym.Embedding(mx.sym.var("data"), input_dim=9, output_dim=4, name="table")
    net = mx.sym.FullyConnected(mx.sym.tanh(net, name=ODD), num_hidden=5, name="dense")
    mx.sym.softmax(mx.sym.relu(net, name="fwd"), name="fwd").save("m-symbol.json")
    shapes = {"table_weight": (9, 4), "dense_weight": (5, 12), "dense_bias": (5,), "spare": (1,)}
    nd.save("m-0002.params", {"arg:dense_bias": nd.ones(1)})
    nd.save("m-0010.params", {f"arg:{name}": nd.ones(shape) for name, shape in shapes.items()})


def said(capsys, line, status=0):
    assert main(line.split()) == status
    text = "".join(capsys.readouterr())
    assert "\x1b" not in text
    return re.sub(" +", " ", text)


def test_inspect_lists_layers_and_sizes(capsys):
    text = said(capsys, "inspect m-symbol.json")
    for part in (
        "m-0010.params",
        "Parameters: 101\n",
        "graph: spare",
        "lacks: none",
        "--shape data=",
    ):
        assert part in text
    text = said(capsys, "inspect m-symbol.json --shape data=2,3")
    assert "table Embedding (2, 3, 4) 36 data\n" in text
    assert "fwd (2, 5) float32\n" in text
    assert "not in the file" in said(capsys, "inspect m-symbol.json --params m-0002.params")


def test_missing_operators_are_listed(capsys):
    path = Path("m-symbol.json")
    path.write_text(path.read_text().replace('"relu"', '"Novel\\u001b"'))
    text = said(capsys, "inspect m-symbol.json --shape 2,3")
    assert r"lacks: 'Novel\x1b' (1)" in text
    assert "dense FullyConnected (2, 5) 65" in text
    assert "fwd softmax ? fwd" in text
    assert "widend lacks: Novel" in said(capsys, "opperf m-symbol.json --shape 2,3", 1)


@pytest.mark.parametrize(
    "line, message",
    [
        ("opperf m-symbol.json", "add --shape data="),
        ("opperf m-symbol.json --shape x=2,3", "no input 'x'; its inputs are 'data'"),
        ("opperf m-symbol.json --shape 2,3 --against torch", "--against torch"),
        ("opperf softmax", "use --ops"),
        ("run m-symbol.json", "is not a Python script"),
        ("inspect absent", "widend: inspect: No such file or directory: 'absent'"),
        ("opperf --shape 2,3", "are for a model"),
        ("inspect m-symbol.json --shape data=2,4", "dense"),
        ("inspect m-symbol.json --params absent", "absent"),
    ],
)
def test_mistakes_are_explained(capsys, line, message):
    assert message in said(capsys, line, 1)


def test_opperf_times_each_layer_both_ways(capsys):
    said(capsys, "opperf m-symbol.json --shape data=2,3 --runs 2 --output-file r.json")
    report = json.loads(Path("r.json").read_text())
    groups = _report.by_category(report)
    assert [row["phase"] for row in groups["model"]] == ["forward", "backward"]
    for phase in ("forward", "backward"):
        rows = groups[f"layers, {phase}"]
        assert [row["name"] for row in rows][:5] == ["table", ODD, "dense", "fwd", "fwd#8"]
        assert sum(row["share"] for row in rows) == pytest.approx(1)
    assert len(_baseline.read("r.json")) == len(report["results"])
    assert r"\<b>\| \[2J" in _report.markdown(report)
    assert "<b>" not in _html.page(report)
