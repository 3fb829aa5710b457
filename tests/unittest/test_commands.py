"""The `widend` command."""

import json
import re
import subprocess
import sys

import pytest

from support.helpers import linux_only, refused
from widend import _cli, _demo, _runtime, nd
from widend.opperf import _measure

TINY = ["--rows", "500", "--batch", "300", "--width", "5", "--runs", "2"]
LOOKUPS, JSON = ["--ops", "embedding_lookup,embedding_step"], ["--output-format", "json"]


def widend(*arguments):
    command = [sys.executable, "-m", "widend", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_info():
    text = widend("info")
    assert re.search(rf"^instruction set +{_runtime.current_isa()}", text, re.M)
    assert re.search(rf"^threads +{_runtime.thread_count()}", text, re.M)
    assert re.search(r"^memory +[\d.]+ GiB available", text, re.M) and "64-bit" in text


def test_demo_trains_a_giant_in_under_a_gibibyte():
    text = widend("demo")
    assert "5,000,000,000 x 16" in text and "Checked" in text
    assert 0 < int(re.search(r"Memory: (\d+) MiB", text)[1]) < 1024


def test_demo_notices_ids_cut_to_32_bits(monkeypatch, capsys):
    embedding = nd.Embedding
    monkeypatch.setattr(nd, "Embedding", lambda ids, *a, **k: embedding(ids % 2**32, *a, **k))
    monkeypatch.setattr(_demo, "STEPS", 2)
    assert _cli.main(["demo"]) == 1
    assert "the trained table is wrong" in capsys.readouterr().err


def test_opperf_times_both_workloads_beside_a_peer():
    report = json.loads(widend("opperf", *LOOKUPS, "--against", "numpy", *TINY, *JSON))
    cases = [(row["case"]["op"], row["case"]["ids"]) for row in report["results"]]
    assert cases == [
        (f"embedding_{op}", ids) for op in ("lookup", "step") for ids in ("uniform", "zipf")
    ]
    for row in report["results"]:
        assert row["speedup"] == row["median_ms"]["numpy"] / row["median_ms"]["widend"]


@linux_only
def test_opperf_times_arrays_on_disk():
    report = json.loads(widend("opperf", "--ops", "disk", "--against", "numpy", *TINY, *JSON))
    ops = [row["case"]["op"] for row in report["results"] if row["speedup"] > 0]
    assert ops == ["spilled_fill", "spilled_add", "spilled_sum", "cold_lookup", "cold_lookup"]


def test_opperf_times_general_operators():
    text = widend(
        "opperf",
        "--ops",
        "argsort,csr_dot",
        "--against",
        "numpy",
        "--rows",
        "50",
        "--width",
        "40",
        "--runs",
        "1",
    )
    assert "50 x 40 float32" in text and "geometric mean" in text and "skipped" not in text


def test_opperf_times_layers():
    sizes = ["--rows", "6", "--width", "2", "--batch", "2", "--runs", "1"]
    text = widend(
        "opperf", "--ops", "strided_convolution,lstm_step,adam", "--against", "numpy", *sizes
    )
    assert text.count("2 samples, 6 x 2 float32") == 2 and "skipped" not in text


@pytest.mark.parametrize("op", ["bags_forward", "bags_rowwise_adagrad"])
def test_opperf_times_growing_bags_beside_fixed_ones(op):
    options = ["--ops", op, "--ids", "zipf", "--lengths", "ragged", "--against", "numpy"]
    report = json.loads(
        widend("opperf", *options, "--storage", "fixed,growing,grown", *TINY, *JSON)
    )
    timed = [list(row["median_ms"]) for row in report["results"]]
    assert timed == [["widend"], ["widend", "fixed"], ["widend", "fixed"]]


@pytest.mark.gpu
def test_opperf_on_a_gpu_gives_the_share_of_copy_bandwidth():
    options = ["--ctx", "gpu", "--ids", "zipf", "--against", "numpy", *LOOKUPS, *JSON]
    lookup, step = json.loads(widend("opperf", *options, *TINY))["results"]
    assert lookup["copy_ms"] > 0 and step["copy_ms"] is None and step["case"]["ctx"] == "gpu"
    assert "only on the CPU" in lookup["skipped"]["numpy"]


def test_opperf_says_why_a_peer_is_missing():
    peer = ["--against", "torch", "--python", "torch=/nowhere/python"]
    text = widend("opperf", *peer, "--ops", "embedding_lookup", "--ids", "zipf", *TINY)
    assert "torch was skipped" in text and "/nowhere/python" in text and "300 zipf int64" in text


@pytest.mark.parametrize("op", ["embedding_lookup", "embedding_step"])
def test_opperf_refuses_results_that_disagree(op):
    case = _measure.Case(op, 10, 1, 10, "float32", "uniform", "int64", "cpu")
    with refused(RuntimeError, "torch and widend disagree"):
        _measure.check_agreement(case, {"widend": [[1.0]], "torch": [[1.01]]})
