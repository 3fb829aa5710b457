"""Files of parameters, with giant tables that are stored as their changed rows."""

import json
import pickle
import zlib
from pathlib import Path

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import _parameter_files, nd
from widend._cli import main

DATA = Path(__file__).parents[1] / "data"
SHAPE = (2**32 + 9, 3)
PROBED = [0, 1, 2**31, 2**32 + 7, 2**32 + 8]
PARTS = ["widend.rows:table", "widend.values:table", "widend.fill:table"]


def table(init):
    mx.random.seed(7)
    array = nd.zeros(SHAPE)
    init("weight", array)
    array[2**32 + 7] = [1, 2, 3]
    array[1] = 0
    return array


def sample():
    """What the stored files hold."""
    return nd.clip(table(mx.init.Normal(1)) * 0.5 + nd.array([0, 1, 2]), -1, 2.5)


@pytest.fixture
def path(tmp_path):
    _parameter_files.save(tmp_path / "a.params", {"table": sample(), "bias": nd.ones(2)})
    return tmp_path / "a.params"


@pytest.mark.parametrize("suffix", [".params", ".safetensors", ".npz"])
@pytest.mark.parametrize("init", [mx.init.Zero(), mx.init.One(), mx.init.Xavier()])
def test_round_trip(init, suffix, tmp_path):
    array, path = table(init), tmp_path / f"a{suffix}"
    array[5000:9000].asnumpy()  # Rows that were only read are not stored.
    _parameter_files.save(path, {"first": nd.ones(1), "table": array, "last": nd.ones(2)})
    loaded = _parameter_files.load(path)
    assert list(loaded) == ["first", "table", "last"] and path.stat().st_size < 3000
    assert loaded["table"].shape == SHAPE
    same(loaded["table"][PROBED], array[PROBED].asnumpy())


@pytest.mark.parametrize("shape", [(2**32,), (2, 2**31), (2**30, 2, 2)])
def test_other_shapes(shape, tmp_path):
    array = nd.zeros(shape)
    mx.init.Uniform()("weight", array)
    for changes in (0, 1):
        array.reshape(-1)[-1] += changes
        _parameter_files.save(tmp_path / "a", {"x": array})
        loaded = _parameter_files.load(tmp_path / "a")["x"]
        assert loaded.shape == shape and (tmp_path / "a").stat().st_size < 3000
        same(loaded.reshape(-1)[-9:], array.reshape(-1)[-9:].asnumpy())


def test_a_plain_reader_does_not_find_the_table(path):
    assert list(nd.load(path)) == [*PARTS, "bias"]


def test_other_files_are_those_of_nd_save(tmp_path):
    arrays = {"b": nd.ones(3), "a": nd.zeros((2**20, 2)), "s": nd.zeros(SHAPE, stype="row_sparse")}
    _parameter_files.save(tmp_path / "ours", arrays)
    nd.save(tmp_path / "plain", arrays)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "plain").read_bytes()
    nd.save(tmp_path / "list", [nd.ones(1)])
    assert isinstance(_parameter_files.load(tmp_path / "list"), list)


def test_stored_files_still_load():
    want = sample()[PROBED].asnumpy()
    same(_parameter_files.load(DATA / "lazy-table-v1.params")["table"][PROBED], want)
    same(pickle.loads((DATA / "pending-array-v3.pickle").read_bytes())[PROBED], want)


def test_each_sampler_gives_a_stored_table_the_rows_that_it_had():
    """A file holds a checksum of its first values, so a change of a sampler would lose it."""
    tables = _parameter_files.load(DATA / "lazy-samplers-v1.params")
    samplers = {name for name in dir(nd) if name.startswith("random_") and "pdf" not in name}
    assert tables.keys() == samplers
    assert all(len(np.unique(x[-100:].asnumpy())) > 2 for x in tables.values())


def rewrite(path, change):
    """Changes the description, and gives it a good checksum."""
    arrays = nd.load(path)
    rows, values, text = (arrays[name].asnumpy().tobytes() for name in PARTS)
    change(fields := json.loads(text[:-4]))
    text = json.dumps(fields).encode()
    text += zlib.crc32(text + rows + values).to_bytes(4, "little")
    nd.save(path, arrays | {PARTS[2]: nd.array(np.frombuffer(text, "uint8"), dtype="uint8")})


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x: x.update(version=2), "version 2; a newer widend"),
        (lambda x: x.update(probe=0), "other values"),
        (lambda x: x.update(shape=[2**31, 3]), "damaged.*has 2147483648 rows"),
        (lambda x: x.update(shape=[3, 3]), "damaged.*at least"),
        (lambda x: x.update(shape=[2**62, 2**62]), "damaged"),
        (lambda x: x.update(shape="big"), "damaged"),
        (lambda x: x.update(dtype="float64"), "damaged.*one array of float64"),
        (lambda x: x.pop("steps"), "damaged"),
        (lambda x: x["steps"].pop(), "other values"),
        (lambda x: x["steps"].pop(0), "damaged.*step 1"),
        (lambda x: x.update(steps=x["steps"] * 20), "damaged.*up to 64 steps"),
        (lambda x: x["steps"][0].update(operator="os.system"), "damaged"),
        (lambda x: x["steps"][0].update(operator="sort", parameters={}), "damaged.*step 0"),
        (lambda x: x["steps"][0].update(parameters={"scale": -1}), "damaged.*scale"),
        (lambda x: x["steps"][0].update(parameters={"scale": "1"}), "damaged.*numbers"),
        (lambda x: x["steps"][0].update(seed=-1), "damaged"),
        (lambda x: x["steps"][1].update(number="AA=="), "damaged"),
        (lambda x: x["steps"][3].update(row=""), "damaged.*step 3"),
    ],
)
def test_a_bad_description_is_refused(path, change, message):
    rewrite(path, change)
    with refused(ValueError, f"table 'table'.*{message}"):
        _parameter_files.load(path)


@pytest.mark.parametrize("part", PARTS)
def test_a_lost_or_changed_part_is_refused(path, part):
    arrays = nd.load(path)
    arrays[part][-1] += 1
    nd.save(path, arrays)
    with refused(ValueError, "checksum does not match"):
        _parameter_files.load(path)
    del arrays[part]
    nd.save(path, arrays)
    with refused(ValueError, "three arrays is missing"):
        _parameter_files.load(path)


def test_the_load_initializer(path):
    array = nd.zeros(SHAPE, dtype="float64")
    mx.init.Load(path)("table", array)
    same(array[PROBED], sample()[PROBED].astype("float64").asnumpy())


def test_inspect(path, capsys):
    main(["inspect", str(path), "--verify"])
    printed = capsys.readouterr().out
    assert printed.splitlines()[1].split()[:5] == ["table", "float32", "(4294967305,", "3)", "lazy"]
    assert "2 arrays" in printed and "All checksums match" in printed


@pytest.mark.parametrize("contexts", [1, 2])
def test_a_module_trains_saves_and_loads_a_random_table(contexts, tmp_path, capsys):
    net = mx.sym.Embedding(mx.sym.var("data"), mx.sym.var("weight"), *SHAPE, sparse_grad=True)
    net = mx.sym.LinearRegressionOutput(net, name="softmax")
    module = mx.mod.Module(net, context=[*map(mx.cpu, range(contexts))])
    batches = mx.io.NDArrayIter(np.array(PROBED[1:]), np.ones((4, 3)), 4)
    module.fit(batches, eval_metric="mse", num_epoch=1, optimizer_params={"learning_rate": 6})
    module.save_checkpoint(tmp_path / "m", 1, save_optimizer_states=True)
    loaded = mx.mod.Module.load(tmp_path / "m", 1)
    loaded.bind(batches.provide_data, batches.provide_label, for_training=False)
    want, got = (own.get_params()[0]["weight"][PROBED].asnumpy() for own in (module, loaded))
    same(got, want)
    assert (abs(got[0]) < 0.01).all() and got[0].all() and (abs(got[1:] - 0.5) < 0.01).all()
    main(["inspect", str(tmp_path / "m-symbol.json")])
    assert "not in the" not in capsys.readouterr().out
