"""The JSON of every version of MXNet, and files that are refused."""

import json
import os

import pytest

import widend as mx
from support import symbol_fuzzing
from support.helpers import refused, same
from widend import nd, sym


def node(op, name, *inputs, **fields):
    return {"op": op, "name": name, "inputs": [[number, 0] for number in inputs], **fields}


def document(*nodes, version=None):
    stamp = {"attrs": {"mxnet_version": ["int", version]}} if version else {}
    listed = [node("null", "x"), *nodes]
    return json.dumps({"nodes": listed, "heads": [[len(nodes), 0]], **stamp})


@pytest.mark.parametrize("field, version", [("param", None), ("attr", 1000), ("attrs", 10901)])
def test_each_spelling_of_parameters(field, version):
    text = document(
        node("Reshape", "r", 0, **{field: {"shape": "(2L, 1L)"}}),
        node("_PlusScalar", "p", 1, **{field: {"scalar": "2"}}),
        node("_Mul", "m", 2, 1),
        node("slice", "s", 3, **{field: {"begin": "(None, 0L)", "end": "(2L, None)"}}),
        version=version,
    )
    same(sym.load_json(text).eval(x=nd.array([1, 2]))[0], [[3], [8]])


def test_the_oldest_files():
    notes = {"ctx_group": "a", "gamma_lr_mult": "2", "mood": "calm"}
    variables = node("null", "g", attr={"wd_mult": "0"}), node("null", "b")
    net = sym.load_json(
        document(*variables, node("BatchNorm", "bn", 0, 1, 2, param={}, attr=notes))
    )
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.attr("ctx_group") == "a" and net.attr("mood") == "calm"
    assert {"__lr_mult__": "2", "__wd_mult__": "0"}.items() <= net.attr_dict()["g"].items()
    for version, wanted in ((None, [2]), (905, [1, 0])):
        text = document(node("argmax", "top", 0, attr={"axis": "-1"}), version=version)
        same(sym.load_json(text).eval(x=nd.array([[0, 1], [5, 2]]))[0], wanted)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(encoding, tmp_path):
    text = json.dumps(json.loads(sym.relu(sym.var("größe")).tojson()), indent=3, ensure_ascii=False)
    (tmp_path / "net.json").write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert sym.load(tmp_path / "net.json").list_arguments() == ["größe"]


def test_nodes_may_come_in_any_order():
    text = json.dumps({"nodes": [node("negative", "n", 1), node("null", "x")], "heads": [[0, 0]]})
    same(sym.load_json(text).eval(x=nd.ones(1))[0], [-1])


@pytest.mark.parametrize(
    "text, message",
    [
        (document(node("Zeta", "a", 0), node("Alpha", "b", 1)), "widend lacks: Alpha, Zeta$"),
        (document(node("_getitem", "a", 0), node("_array", "b")), "lacks: _array, _getitem"),
        (document(node("relu", "a", 2), node("relu", "b", 1)), "cycle"),
        (document(node("relu", "a", 1)), "cycle"),
        (document(node("relu", "a", 2)), "no result of one of its 2 nodes"),
        (document(node("relu", "a", -1)), "no result"),
        (document({**node("relu", "a"), "inputs": [[0, 1]]}), "'x' has no result 1"),
        (document(node("relu", "a", 0, 0)), "has 2 inputs, but takes 1; in node 'a'"),
        (document(node("sum", "a", 0, attrs={"fused": "1"})), "no argument `fused`"),
        (document(node("relu", "a", 0))[:-9], "cut short"),
        (
            document(*[node("split", "s", 0, attrs={"num_outputs": "65536"})] * 129),
            "at most 8388608",
        ),
        ("[" * 100_000, "is not a symbol"),
        ("[]", "is not a symbol"),
    ],
    ids=lambda value: value[:20],
)
def test_refused_files(text, message):
    with refused(ValueError, message):
        sym.load_json(text)


@pytest.mark.parametrize(
    "op, key", [("sum", "axis"), ("_plus_scalar", "scalar"), ("_slice_assign_scalar", "scalar")]
)
def test_text_is_never_evaluated(op, key, tmp_path):
    code = f"__import__('os').mkdir({str(tmp_path / 'made')!r})"
    for listed in (
        node(op, "a", 0, attrs={key: code}),
        node("null", "v", attrs={"__shape__": code}),
    ):
        with pytest.raises(mx.MXNetError):
            sym.load_json(document(listed))
    assert not (tmp_path / "made").exists()


def test_saving_replaces_a_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "net.json"
    sym.var("old").save(path)
    monkeypatch.setattr(os, "fsync", lambda file: os.close(-1))
    with refused(OSError, "save"):
        sym.var("new").save(path)
    assert sym.load(path).name == "old" and os.listdir(tmp_path) == ["net.json"]
    monkeypatch.undo()
    nd.save(path, [nd.ones(1)])
    with refused(ValueError, "nd.load reads arrays"):
        sym.load(path)


def test_casts_for_mixed_precision_are_left_out_unless_asked_for():
    net = sym.relu(sym.amp_cast(sym.var("x"), dtype="float16"))
    assert "amp_cast" not in net.tojson() and "amp_cast" in net.tojson(remove_amp_cast=False)


def test_damaged_files_are_refused_or_run():
    refusals, runs = symbol_fuzzing.run(1200)
    assert refusals > 300 and runs > 200
