"""`widend opperf` and run_performance_test."""

import html.parser
import json
import sys

import pytest

import widend as mx
from support.helpers import ROOT, linux_only, refused, registered, same
from widend import _cli, _registry, nd
from widend.opperf import _baseline, _html, _measure, _report, run_performance_test

TINY = ["--rows", "500", "--batch", "300", "--width", "5", "--runs", "2"]
SMALL = ["--size", "small", "--runs", "3"]
LOOKUPS = ["--ops", "embedding_lookup,embedding_step"]
SAMPLE = ROOT / "tests/unittest/data/opperf-v1.json"


@pytest.fixture
def opperf(capsys):
    def run(*arguments, status=0):
        code = _cli.main(["opperf", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert code == status, err
        return err if status else out

    return run


@pytest.fixture
def rows(opperf):
    return lambda *options: json.loads(opperf(*options, "--output-format", "json"))["results"]


@pytest.mark.each_device
def test_every_public_operator_is_timed_with_default_inputs(rows, ctx):
    results = rows("--size", "small", "--runs", "1", "--warmup", "0", "--ctx", ctx.device_type)
    assert not [row for row in results if row["skipped"] or not row["ms"]["widend"]["median"] > 0]
    public = {op for name, op in _registry.OPS.items() if not name.startswith("_")}
    assert public <= {registered(row["name"]) for row in results}
    backward = {row["name"] for row in results if row["phase"] == "backward"}
    assert {"Embedding", "Convolution", "sum", "linalg.potrf"} <= backward


def test_a_row_has_percentiles_memory_and_bandwidth(rows):
    forward, backward = rows("--ops", "exp", "--rows", 256, "--width", 512, "--dtype", "float64")
    assert (forward["phase"], backward["phase"]) == ("forward", "backward")
    ms = forward["ms"]["widend"]
    assert 0 < ms["p10"] <= ms["median"] <= ms["p90"] <= ms["p99"]
    assert forward["peak_bytes"] == 2**20
    assert forward["gb_per_s"] == pytest.approx(2 * 2**20 / ms["median"] / 1e6)


def test_the_memory_is_that_of_the_call_alone(rows):
    results = rows("--ops", "random_normal,sgd_update", *SMALL)
    assert [row["peak_bytes"] for row in results] == [4 * 2**12, 0]


def test_aliases_and_categories_select(rows, opperf):
    assert {row["name"] for row in rows("--ops", "broadcast_plus", *SMALL)} == {"broadcast_add"}
    assert {row["category"] for row in rows("--category", "networks", *SMALL)} == {"networks"}
    assert "is it softmax" in opperf("--ops", "softmux", status=1)


def test_workloads_are_timed_beside_a_peer(rows):
    results = rows(*LOOKUPS, "--against", "numpy", *TINY)
    assert [row["name"] for row in results] == ["embedding_lookup"] * 2 + ["embedding_step"] * 2
    for row in results:
        assert row["speedup"] == row["ms"]["numpy"]["median"] / row["ms"]["widend"]["median"]


@linux_only
def test_arrays_on_disk(rows):
    results = rows("--category", "disk", "--against", "numpy", *TINY)
    ops = [row["name"] for row in results if row["speedup"] > 0]
    assert ops == ["spilled_fill", "spilled_add", "spilled_sum", "cold_lookup", "cold_lookup"]


def test_markdown(opperf):
    text = opperf("--ops", "argsort,sort", "--against", "numpy", *SMALL)
    assert "| argsort" in text and "geometric mean" in text and "A plain copy moves" in text
    assert "skipped" not in text


@pytest.mark.parametrize("op", ["bags_forward", "bags_rowwise_adagrad"])
def test_growing_bags_are_timed_beside_fixed_ones(rows, op):
    options = ["--ops", op, "--ids", "zipf", "--lengths", "ragged", "--against", "numpy"]
    results = rows(*options, "--storage", "fixed,growing,grown", *TINY)
    assert [list(row["ms"]) for row in results] == [["widend"], *[["widend", "fixed"]] * 2]


@pytest.mark.gpu
def test_lookups_on_a_gpu(rows):
    lookup, step = rows("--ctx", "gpu", "--ids", "zipf", "--against", "numpy", *LOOKUPS, *TINY)
    assert lookup["gb_per_s"] > 0 and step["ctx"] == "gpu"
    assert "only on the CPU" in lookup["skipped"]["numpy"]


def test_it_says_why_a_peer_is_missing(opperf):
    text = opperf("--against", "torch", "--python", "torch=/nowhere/python", "--ops", "exp", *SMALL)
    assert "torch was skipped" in text and "/nowhere/python" in text


def test_a_peer_that_disagrees_is_an_error(opperf, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import numpy; numpy.exp = lambda x: numpy.e**x.T")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"')
    python.chmod(0o755)
    options = ["--against", "numpy", "--python", f"numpy={python}", "--ops", "exp,sin", *SMALL]
    assert opperf(*options, status=1).strip().endswith("a peer's results differ: exp")


def test_small_results_must_agree_too():
    settings = {"op": "softmax", "kind": "calls", "dtype": "float16", "compared": "values"}
    assert not _measure.agrees(settings, [0, 0], [1e-4, 2e-4])


def test_a_lookup_must_agree_exactly():
    settings = {"op": "embedding_lookup", "kind": "lookups", "dtype": "float32"}
    assert _measure.agrees(settings, [1.0], [1.0]) and not _measure.agrees(settings, [1.00001], [1])


@pytest.mark.parametrize("factor, status", [(100, 0), (0.01, 1)])
def test_a_slowdown_from_the_baseline_is_an_error(opperf, tmp_path, factor, status):
    path, options = tmp_path / "old.json", ["--ops", "sort", "--size", "small"]
    opperf(*options, "--output-file", path)
    report = json.loads(path.read_text())
    for row in report["results"]:
        row["ms"]["widend"] = {key: factor * ms for key, ms in row["ms"]["widend"].items()}
    path.write_text(json.dumps(report))
    text = opperf(*options, "--baseline", path, status=status)
    assert ("slower than the baseline: sort" if status else "Since the baseline") in text


def test_a_case_that_only_the_baseline_could_time_is_an_error(opperf, tmp_path):
    path, options = tmp_path / "old.json", ["--ops", "abs,linalg.potrf", "--dtype", "int32", *SMALL]
    opperf(*options, "--output-file", path)
    report = json.loads(path.read_text())
    for row in report["results"]:
        row["ms"]["widend"] = {"p10": 99, "median": 99, "p90": 99}
    path.write_text(json.dumps(report))
    assert "only in the baseline: linalg.potrf" in opperf(*options, "--baseline", path, status=1)


def test_the_noise_is_that_of_both_runs():
    def slower(old, new):
        old, new = (dict(zip(("p10", "median", "p90"), ms, strict=True)) for ms in (old, new))
        return _baseline.compared(old, new)["slower"]

    assert slower((10, 10, 10), (12, 12, 12)) and not slower((10, 10, 10), (10.5, 10.5, 10.5))
    assert not slower((9, 10, 12), (12, 12, 12)) and not slower((10, 10, 10), (10, 12, 12))


def test_a_report_of_version_1_is_a_baseline():
    old = _baseline.read(str(SAMPLE))
    assert [(key[0], key[3]) for key in old] == [("exp", "forward"), ("exp", "backward")]


@pytest.mark.parametrize(
    "text, fault",
    [
        ("", "is not a JSON report"),
        ("[]", "is not a JSON report"),
        ('{"version": 2}', "its version is 2"),
        ('{"version": 1}', "'results' is missing"),
        ('{"version": 1, "results": []}', "has none of these cases"),
    ],
)
def test_a_bad_baseline_leaves_the_old_output(opperf, tmp_path, text, fault):
    path = tmp_path / "old.json"
    path.write_text(text)
    assert fault in opperf("--ops", "exp", "--baseline", path, "--output-file", path, status=1)
    assert path.read_text() == text


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(name for name, _ in attributes)))

    def handle_data(self, data):
        self.text += data


def test_html_is_one_file_with_charts(opperf, tmp_path):
    opperf("--ops", "exp", "--against", "numpy", *SMALL, "--output-file", tmp_path / "r.html")
    source = (tmp_path / "r.html").read_text()
    tags = [tag[0] for tag in Page(source).tags]
    assert tags.count("svg") == 2 and not {"script", "link", "img"} & set(tags)
    assert "://" not in source


def test_names_stay_text():
    def report(name):
        own = json.loads(SAMPLE.read_text()) | {"baseline": name, "libraries": {name: name}}
        slower = {"slower": True, "change": 1, "noise": 0}
        for row in own["results"]:
            row |= {"category": name, "name": name, "inputs": name, "skipped": {name: name}}
            row["baseline"] = slower
        return own

    name = "\"'><script>|`[a](b)&amp;"
    page = Page(_html.page(report(name)))
    assert page.tags == Page(_html.page(report("plain"))).tags and name in page.text
    assert "<script>" not in _report.markdown(report(name)).replace("\\<", "")


@pytest.mark.each_device
def test_the_call_that_mxnets_users_know(ctx):
    inputs = [{"lhs": (500, 500), "rhs": (500, 500)}, {"lhs": (10, 1), "rhs": (1, 10)}]
    [result] = run_performance_test(
        nd.add, run_backward=True, dtype="float32", ctx=ctx, inputs=inputs, warmup=1, runs=3
    )
    large, small = result["add"]
    assert large["inputs"] == inputs[0] and small["inputs"] == inputs[1]
    assert large["avg_time_forward_add"] > 0 and large["p99_time_backward_add"] > 0
    assert large[f"max_storage_mem_alloc_{ctx.device_type}/0"] >= 1000


def test_several_operators_with_parameters_and_no_backward_pass():
    inputs = [{"data": (4, 6), "axis": (0, 1)}]
    results = run_performance_test([nd.sum, "max"], inputs, run_backward=False, runs=1)
    assert [list(result) for result in results] == [["sum"], ["max"]]
    assert not any("backward" in key for key in results[0]["sum"][0])


def test_default_inputs_and_any_number_of_arrays():
    [result] = run_performance_test("relu", warmup=0, runs=1)
    assert result["relu"][0]["max_storage_mem_alloc_cpu/0"] >= 2**26 / 1000
    assert run_performance_test(nd.power, [{"base": (2, 3), "exp": (2, 3)}], runs=1)
    [result] = run_performance_test(nd.concat, [{"args": [(2, 3), (2, 4)], "dim": 1}], runs=1)
    assert result["concat"][0]["avg_time_backward_concat"] > 0


def test_the_callers_arrays_and_profile_are_left_alone():
    x = nd.ones(3)
    x.attach_grad()
    with mx.profiler.Profile() as profile:
        run_performance_test(nd.square, [{"data": x}], runs=1)
        nd.tanh(x)
    same(x.grad, [0, 0, 0])
    assert "tanh" in profile.dumps()


@pytest.mark.parametrize(
    "arguments, kind, fault",
    [
        ({"ops": "softmux"}, ValueError, "not a function of mx.nd"),
        ({"ops": [3]}, TypeError, "not a function of mx.nd"),
        ({"runs": 0}, ValueError, "`runs`.*at least 1"),
        ({"ctx": "cpu"}, TypeError, "`ctx`"),
        ({"inputs": [(2, 3)]}, TypeError, "list of dicts"),
        ({"inputs": [{"data": (2, "a")}]}, TypeError, "a shape in `inputs`"),
    ],
)
def test_bad_arguments(arguments, kind, fault):
    with refused(kind, fault):
        run_performance_test(**{"ops": nd.exp, **arguments})


def test_a_product_has_its_share_of_the_peak(opperf):
    report = json.loads(opperf("--ops", "dense_8_512_512,relu", "--output-format", "json", *SMALL))
    forward, backward, relu, _ = report["results"]
    for row, passes in [(forward, 1), (backward, 2)]:
        operations = row["gflops"] * row["ms"]["widend"]["median"] * 1e6
        assert operations == pytest.approx(passes * 2 * 8 * 512 * 512)
    assert relu["gflops"] is None and report["peak_gflops"] > 0
    assert "Of peak" in opperf("--ops", "dot", *SMALL)


def test_real_networks_layers_and_single_elements_run(rows):
    results = rows("--category", "convolutions,dense,elements", *SMALL)
    assert len(results) == 2 * (32 + 4) + 6 and all(row["ms"] for row in results)


def test_whole_networks_infer_and_train(rows):
    results = rows("--ops", "mobilenetv2_1.0", "--width", "32", *SMALL)
    assert [(row["phase"], *row["ms"]) for row in results] == [
        ("forward", "widend"),
        ("step", "widend"),
    ]


def test_the_bare_loop_takes_the_same_steps(rows):
    results = rows("--category", "bags", "--against", "bare", "--lengths", "ragged", *SMALL)
    assert [set(row["ms"]) for row in results] == [{"widend", "bare"}] * 6


def test_a_busy_machine_is_timed_beside_a_quiet_one(rows):
    [row] = rows("--ops", "tiny_adds", "--busy", *SMALL)
    assert set(row["ms"]) == {"widend", "quiet"} and row["inputs"].endswith("busy")
