"""mx.profiler."""

import json
import threading
import time

import numpy as np
import pytest

import widend as mx
from support.helpers import linux_only, refused, run_python
from widend import autograd, nd, profiler

each_device = pytest.mark.each_device


def times(profile, category="operator", **options):
    return json.loads(profile.dumps(format="json", **options))["Time"].get(category, {})


def counts(profile, category="operator"):
    return {name: own["Count"] for name, own in times(profile, category).items()}


def levels(profile):
    return json.loads(profile.dumps(format="json"))["Memory"].get("Device Storage", {})


def events(profile, folder, phase):
    profile.dump(folder / "trace.json")
    trace = json.loads((folder / "trace.json").read_text())
    return [event for event in trace["traceEvents"] if event["ph"] in phase]


@pytest.fixture
def whole_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    profiler.set_config()
    profiler.dump()


@each_device
def test_each_call_counts_once_forward_and_backward():
    x, weight = nd.ones((4, 3)), nd.ones((2, 3))
    weight.attach_grad()
    nd.exp(x)
    with profiler.Profile() as profile:
        for _ in range(3):
            with autograd.record():
                y = nd.exp(nd.dot(x, weight, transpose_b=True))
            y.backward()
        nd.moments(x)  # It calls other operators.
    nd.exp(x)
    steps = ["dot", "exp", "_backward_dot", "_backward_exp"]
    assert counts(profile) == {**dict.fromkeys(steps, 3), "moments": 1}
    assert counts(profile, "autograd") == {"backward": 3}


@each_device
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_gradient_that_is_added_later_counts_for_its_operator(stype, tmp_path):
    table, ids = nd.zeros((1000, 8)), nd.arange(500, dtype="int64")
    table.attach_grad(stype=stype)
    with autograd.record():
        rows = nd.Embedding(ids, table, 1000, 8)
    with profiler.Profile() as profile:
        rows.backward()
    pieces = [e for e in events(profile, tmp_path, "X") if e["cat"] == "operator"]
    assert [piece["name"] for piece in pieces] == ["_backward_Embedding"] * 2
    whole = times(profile)["_backward_Embedding"]
    assert whole["Count"] == 1
    assert whole["Total"] == pytest.approx(sum(piece["dur"] for piece in pieces) / 1000)


@each_device
def test_bags_show_their_lookup_and_their_update():
    bags = mx.embedding.EmbeddingBags([(10, 4)])
    ids, offsets = (nd.array(values, dtype="int64") for values in ([1, 2, 3], [0, 1, 3]))
    with profiler.Profile() as profile:
        with autograd.record():
            out = bags(ids, offsets)
        out.backward()
    assert counts(profile).items() >= {("EmbeddingBags", 1), ("_update_EmbeddingBags", 1)}
    assert "EmbeddingBags: (3,) int64, (3,) int64 -> (2, 4) float32" in profile.dumps(by_shape=True)


def test_a_custom_gradient_holds_the_calls_inside_it():
    class Slow(autograd.Function):
        def forward(self, x):
            return x * 1

        def backward(self, dy):
            time.sleep(0.02)
            return nd.sin(dy)

    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = Slow()(x)
    with profiler.Profile() as profile:
        autograd.grad(y, [x])
    assert counts(profile) == {"_backward_Function": 1}
    assert times(profile)["_backward_Function"]["Total"] >= 20
    assert times(profile)["_backward_Function"]["Total"] < times(profile, "autograd")["grad"]["Max"]


@each_device
def test_rows_by_shape_and_in_order():
    small, large = nd.ones(2), nd.ones((3, 5), dtype="float16")
    sparse = nd.sparse.zeros("csr", (2**33 // 2**30, 2**33))
    with profiler.Profile() as profile:
        for x in (small, large, large, large, sparse, sparse):
            nd.abs(x)
    rows = times(profile, by_shape=True, sort_by="count", ascending=True)
    assert list(rows) == [
        f"abs: {spec} -> {spec}"
        for spec in ("(2,) float32", f"(8, {2**33}) float32 csr", "(3, 5) float16")
    ]
    for order in ("total", "avg", "min", "max"):
        rows = times(profile, by_shape=True, sort_by=order).values()
        values = [row[order.capitalize()] for row in rows]
        assert values == sorted(values, reverse=True)


@each_device
def test_memory_of_results_and_of_scratch(ctx):
    x = nd.ones(1000)
    with profiler.Profile() as profile:
        a, b = x + x, x + x
        del a
        nd.negative(b, out=b)
        nd.moments(x)
    rows = times(profile)
    assert (rows["broadcast_add"]["Allocated"], rows["broadcast_add"]["Peak"]) == (8, 4)
    assert rows["negative"]["Allocated"] == 0
    assert rows["moments"]["Allocated"] >= rows["moments"]["Peak"] > 0
    level = levels(profile)[f"Memory: {ctx.device_type}/0"]
    assert level["Max"] - level["Min"] >= 4


@linux_only
def test_a_lazy_table_counts_apart_and_its_pages_show_as_resident():
    with profiler.Profile() as profile:
        table = nd.zeros((2**33, 1))
        time.sleep(0.002)
        table[:8].sum()
        table[: 2**24] = 1
        time.sleep(0.002)
        table[:8].sum()
    seen = levels(profile)
    assert seen["Lazy zeros: cpu/0"]["Max"] >= 2**35 / 1000 > seen["Memory: cpu/0"]["Max"]
    assert seen["Resident: cpu/0"]["Max"] - seen["Resident: cpu/0"]["Min"] > 60_000


def test_profiles_nest_and_pause():
    x = nd.ones(2)
    with profiler.Profile() as outer:
        nd.sin(x)
        with profiler.Profile(memory=False) as inner:
            nd.cos(x)
            profiler.pause()
            nd.tan(x)
            profiler.Event("unseen").__enter__().stop()
            profiler.resume()
            nd.cos(x)
        with refused(ValueError, "already running"), outer:
            pass
        profiler.pause()
    with inner:
        nd.exp(x)
    assert (counts(outer), counts(inner)) == ({"sin": 1, "cos": 2}, {"cos": 2, "exp": 1})
    assert levels(outer) and not levels(inner) and not counts(outer, "event")


def test_an_error_is_recorded_and_the_trace_is_still_written(tmp_path):
    x = nd.ones(2)
    with refused(ValueError, "axis 3"), profiler.Profile(tmp_path / "failed.json"):
        nd.sum(x, axis=3)
    trace = json.loads((tmp_path / "failed.json").read_text())["traceEvents"]
    assert [e["args"]["failed"] for e in trace if e["name"] == "sum"] == [True]


@each_device
def test_in_the_trace_each_thread_has_a_track_of_nested_calls(ctx, tmp_path):
    together = threading.Barrier(3)

    def train():
        x = nd.ones((50, 50), ctx)
        x.attach_grad()
        together.wait()
        for _ in range(20):
            with autograd.record():
                y = nd.tanh(x)
            y.backward()
        together.wait()

    with profiler.Profile() as profile:
        threads = [threading.Thread(target=train) for _ in range(3)]
        for step in ("start", "join"):
            for thread in threads:
                getattr(thread, step)()
    calls = [e for e in events(profile, tmp_path, "X") if e["cat"] != "launch"]
    names = {e["pid"]: e["args"]["name"] for e in events(profile, tmp_path, "M") if "tid" not in e}
    assert {names[call["pid"]] for call in calls} == {"cpu" if ctx == mx.cpu() else "gpu/0"}
    assert len({call["tid"] for call in calls}) == 3
    for track in {call["tid"] for call in calls}:
        walks, steps = (
            np.array([(e["ts"], e["ts"] + e["dur"]) for e in calls if (e["tid"], e["name"]) == key])
            for key in [(track, "backward"), (track, "_backward_tanh")]
        )
        in_order = np.stack([walks[:, 0], *steps.T, walks[:, 1]], 1).ravel()
        assert len(walks) == 20 and np.diff(in_order).min() > -1


@pytest.mark.gpu
def test_gpu_calls_are_timed_by_events_however_many_there_are(tmp_path):
    x = nd.ones(2, mx.gpu())
    with profiler.Profile(memory=False) as profile:
        for _ in range(5000):
            x.reshape(1, 2)
    launches, work = (
        [e["dur"] for e in events(profile, tmp_path, "X") if e["cat"] == category]
        for category in ("launch", "operator")
    )
    assert len(launches) == len(work) == 5000 and launches != work
    assert times(profile)["reshape"]["Total"] == pytest.approx(sum(work) / 1000)


def test_tasks_counters_and_markers(tmp_path):
    domain = profiler.Domain("loop")
    early, late, rows = domain.new_task("a"), domain.new_frame("b"), domain.new_counter("rows", 5)
    with profiler.Profile() as profile:
        early.start()
        late.start()
        time.sleep(0.01)
        early.stop()
        stopper = threading.Thread(target=late.stop)
        stopper.start()
        stopper.join()
        with profiler.Event("c"):
            rows += 2**40
            rows.decrement()
            rows.set_value(3)
        domain.new_marker("epoch").mark("global")
    assert counts(profile, "loop") == {"a": 1, "b": 1, "epoch": 1} and str(early) == "a"
    assert times(profile, "loop")["b"]["Total"] >= 10 and counts(profile, "event") == {"c": 1}
    assert [e["args"]["loop"] for e in events(profile, tmp_path, "C")] == [2**40 + 5, 2**40 + 4, 3]
    assert [(e["name"], e["s"]) for e in events(profile, tmp_path, "i")] == [("epoch", "g")]
    edges = sorted(events(profile, tmp_path, "be"), key=lambda e: e["ts"])
    assert [e["ph"] + e["name"] for e in edges] == ["ba", "bb", "ea", "eb", "bc", "ec"]


def test_any_name_stays_text(tmp_path):
    name = 'a "b" | \\ \n\x1b[2J <i> \udc80 é'
    with profiler.Profile() as profile, profiler.Domain(name).new_task(name):
        pass
    assert {(e["name"], e["cat"]) for e in events(profile, tmp_path, "be")} == {(name, name)}
    assert counts(profile, name) == {name: 1}
    assert len(profile.dumps().splitlines()) == 3 and "\x1b" not in profile.dumps()


def test_mxnets_calls(whole_process, tmp_path):
    x = nd.ones(2)
    profiler.set_config(profile_all=True, aggregate_stats=True, filename="run.json")
    profiler.set_state("run")
    nd.sin(x)
    profiler.set_state("stop")
    nd.cos(x)
    profiler.set_state("run")
    nd.tan(x)
    assert "| sin " in profiler.dumps(reset=True)
    profiler.dump(finished=False)
    nd.exp(x)
    profiler.dump()
    nd.log(x)
    assert counts(profiler) == {"exp": 1}
    trace = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    assert [e["name"] for e in trace if e["ph"] == "X"] == ["sin", "tan", "exp"]

    with pytest.deprecated_call():
        profiler.profiler_set_state("run")
    profiler.set_config(profile_imperative=False)
    nd.sin(x)
    assert not counts(profiler) and levels(profiler)


def test_a_dump_that_fails_loses_nothing(whole_process):
    profiler.set_config(filename="missing/run.json")
    profiler.set_state("run")
    nd.ones(2).sin()
    with refused(FileNotFoundError, r"missing/run\.json"):
        profiler.dump()
    profiler.set_state("run")
    assert counts(profiler)["sin"] == 1


def test_the_trace_is_written_continuously_and_at_exit(tmp_path):
    path = tmp_path / "run.json"
    run_python(f"""
        import os, time
        mx.profiler.set_config(filename={str(path)!r}, continuous_dump=True, dump_period=0.01)
        mx.profiler.set_state("run")
        nd.ones(2).sin()
        while not os.path.exists({str(path)!r}):
            time.sleep(0.01)
        mx.profiler.set_config(filename={str(path)!r})
        nd.ones(2).cos()
    """)
    assert {"sin", "cos"} <= {e["name"] for e in json.loads(path.read_text())["traceEvents"]}


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: profiler.set_config(file="a"), TypeError, "no setting `file`"),
        (lambda: profiler.set_config(dump_period=0), ValueError, "`dump_period` must be a pos"),
        (lambda: profiler.set_config(profile_all=2), TypeError, "`profile_all`"),
        (lambda: profiler.set_state("go"), ValueError, "'stop', 'run', not 'go'"),
        (lambda: profiler.pause("server"), ValueError, "'worker', not 'server'"),
        (lambda: profiler.dumps(format="csv"), ValueError, "`format`"),
        (lambda: profiler.dumps(sort_by="name"), ValueError, "`sort_by`"),
        (lambda: profiler.Profile(3), TypeError, "`filename`"),
        (lambda: profiler.Task("loop", "a"), TypeError, "must be a Domain"),
        (lambda: profiler.Event(1), TypeError, "must be a string"),
        (lambda: profiler.Event("a").stop(), ValueError, "has not been started"),
        (lambda: profiler.Domain("a").new_counter("b", np.nan), ValueError, "finite"),
        (lambda: profiler.Domain("a").new_marker("b").mark("all"), ValueError, "`scope`"),
    ],
)
def test_bad_calls(call, kind, message):
    with refused(kind, message):
        call()


def test_a_domain_cannot_hide_an_operator():
    with profiler.Profile() as profile, profiler.Domain("operator").new_task("exp"):
        nd.ones(3).exp()
    assert "Peak" in json.loads(profile.dumps(format="json"))["Time"]["operator"]["exp"]


def test_a_pause_outlasts_a_change_of_settings():
    code = """
        mx.profiler.set_state("run")
        mx.profiler.pause()
        mx.profiler.set_config(profile_all=True)
        nd.ones(3).exp()
        print("exp" in mx.profiler.dumps())
    """
    assert run_python(code).strip() == "False"


def test_the_default_file_replaces_only_a_trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        run_python("mx.profiler.dump()")
    (tmp_path / "profile.json").write_text('{"user": 1}')
    with pytest.raises(AssertionError, match="is not a trace"):
        run_python("mx.profiler.dump()")
    assert (tmp_path / "profile.json").read_text() == '{"user": 1}'
