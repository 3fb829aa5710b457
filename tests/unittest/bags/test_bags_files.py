"""EmbeddingBags.save and load."""

import json
import os
import struct
import zlib

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import widend as mx
from support.bags import OPTIMIZERS, keep_training, train, trained
from support.helpers import DATA, FLOATS, linux_only, preloading, refused, run_python, same
from widend.embedding import EmbeddingBags

KEYS = [-(2**63), -1, 5, 2**32 + 5, 2**63 - 1]
FAR = [0, 2**31, 2**32 + 1, 2**34 - 1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bags.safetensors"


def saved(bags, path):
    bags.save(path)
    return path.read_bytes()


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


@pytest.mark.each_device
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_resumed_training_is_bit_identical(optimizer, dtype, path):
    arguments = {"optimizer": optimizer, "dtype": dtype, "seed": None, **OPTIMIZERS[optimizer]}
    clipping = {"gradient_clipping": True, "max_gradient": 0.5}
    layout = {"feature_table_map": [1, 0, 1], "pooling": "sqrtn", "choices": [4, 9, 4]}
    bags = trained([(9, 5), (4, 12)], **layout, **arguments, **clipping)
    bags.learning_rate = 0.3
    halfway = saved(bags, path)
    resumed = EmbeddingBags.load(path)
    for each in (bags, resumed):
        keep_training(each, [4, 9, 4], range(3, 6))
    same(resumed.weights[1], bags.weights[1].asnumpy())
    assert saved(resumed, path) == saved(bags, path) != halfway


@pytest.mark.parametrize("init, rows, ids", [("uniform", None, KEYS), ("zeros", 2**34, FAR)])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_growing_tables_and_lazy_giants_resume_too(optimizer, init, rows, ids, path):
    arguments = {"optimizer": optimizer, "init": init, "dtype": "float16", "seed": None}
    bags = trained([(rows, 7), (rows, 2)], choices=[ids[:3], ids[1:]], **arguments)
    assert len(saved(bags, path)) < 2400
    resumed = EmbeddingBags.load(path)
    for each in (bags, resumed):
        keep_training(each, [ids, ids], range(3, 6))
    same(resumed.rows(0, [*ids, 77]), bags.rows(0, [*ids, 77]).asnumpy())
    assert saved(resumed, path) == saved(bags, path)


@pytest.mark.parametrize("codes", [None, "int8", "int4"])
@pytest.mark.parametrize("rows, init", [(9, "uniform"), (None, "uniform"), (2**34, "zeros")])
def test_untrained_and_quantised_bags(rows, init, codes, path):
    for optimizer, steps in [(None, 0), ("adam", 0), ("adam", 2)]:
        rate = {} if optimizer else {"learning_rate": 0.01}
        bags = trained([(rows, 7)], steps, [6], optimizer=optimizer, init=init, **rate)
        bags = bags.quantize(codes) if codes else bags
        bags.save(path)
        loaded = EmbeddingBags.load(path)
        same(loaded(range(9), [0, 4, 9]), bags(range(9), [0, 4, 9]).asnumpy())
        assert repr(loaded) == repr(bags)


@pytest.mark.gpu
def test_files_move_between_devices(path):
    bags = trained([(5000, 3)], optimizer="adam", init="zeros")
    bags.save(path)
    on_gpu = keep_training(EmbeddingBags.load(path, mx.gpu()), [5000], [3])
    assert on_gpu.weights[0].context == mx.gpu()
    on_gpu.save(path)
    same(EmbeddingBags.load(path).weights[0], keep_training(bags, [5000], [3]).weights[0].asnumpy())


def test_the_safetensors_library_reads_and_rewrites_it(path):
    bags = EmbeddingBags([(3, 2), (None, 3)], optimizer="partial_rowwise_adam", dtype="float16")
    train(bags, ([1, -8], [0, 1, 2]))
    original = saved(bags, path)
    tensors, described = load_file(path), metadata(path)
    same(bags.weights[0], tensors["table.0.weights"])
    same(tensors["table.0.momentum"], np.array([[0, 0], [0.1, 0.1], [0, 0]], "float32"))
    same(tensors["table.1.squares"], np.array([[0.001]], "float32"))
    same(tensors["table.1.ids"], np.array([-8]))
    assert (described["version"], described["steps"]) == ("3", "1")
    save_file(tensors, path, described)
    assert saved(EmbeddingBags.load(path), path) == original


@pytest.mark.parametrize("version", [1, 2])
def test_the_samples_of_each_version_open_whole(version, path):
    """The files must never be regenerated."""
    layout = {"feature_table_map": [0, 1, 2, 0], "pooling": "mean", "choices": [3, KEYS, FAR, 3]}
    tables = [(3, 4), (None, 3), (2**34, 2)]
    bags = trained(tables, **layout, optimizer="adam", init="zeros", **OPTIMIZERS["adam"])
    seeded = trained([(None, 5)], choices=[KEYS[:2]], dtype="bfloat16").quantize("int4")
    for name, want in [(f"bags-v{version}", bags), (f"bags-v{version}-int4", seeded)]:
        loaded = EmbeddingBags.load(DATA / f"{name}.safetensors")
        contents = []
        for each in (loaded, want):
            each.save(path)
            tensors = {key: array.asnumpy().tobytes() for key, array in mx.nd.load(path).items()}
            contents.append(
                [tensors | {"checksums": 0}, *map(metadata(path).get, ("config", "steps"))]
            )
        assert contents[0] == contents[1]
    unseen = loaded.rows(0, [12345]).asnumpy()
    assert unseen.tobytes().hex() == "0020383e00306dbe00008ebe00f0663e0018d13e"


# ---- Lazy tables ----


def test_a_lazy_giant_stores_only_rows_that_are_not_zero(path):
    bags = EmbeddingBags([(2**34, 300)], optimizer="adagrad", init="zeros")
    table = bags.weights[0]
    train(bags, ([7, 2**33], [0, 2]))
    table[7] = 0  # Its state remains.
    table[2**32, 299] = -0.0
    table[2**34 - 1 :].reshape(-1)[0] = 3
    table[100:5000] = 0
    bags(np.arange(1000) * 2**20, [0, 1000])
    bags.save(path)
    tensors = load_file(path)
    same(tensors["table.0.ids"], [7, 2**32, 2**33, 2**34 - 1])
    loaded = EmbeddingBags.load(path)
    ids = tensors["table.0.ids"]
    assert loaded.rows(0, ids).asnumpy().tobytes() == bags.rows(0, ids).asnumpy().tobytes()


def test_a_full_lazy_table_is_stored_plainly(path):
    bags = EmbeddingBags([(300_000, 2)], init="zeros")
    bags.weights[0][1:] = 4
    bags.save(path)
    assert list(load_file(path)) == ["table.0.weights", "checksums"]
    same(EmbeddingBags.load(path).weights[0], bags.weights[0].asnumpy())


SAVE_SCATTERED = """
    bags = mx.embedding.EmbeddingBags([(2**26, 3)], optimizer="adagrad", init="zeros")
    ids = np.unique(np.random.default_rng(0).integers(0, 2**26, 6000))
    with autograd.record():
        out = bags(ids[::2], [0, len(ids[::2])])
    out.backward()
    bags.weights[0][nd.array(ids[1::2], dtype="int64")] = 2
    bags.save({path!r})
    loaded = mx.embedding.EmbeddingBags.load({path!r})
    assert loaded.rows(0, ids).asnumpy().all()
    print(len(ids))
"""


@linux_only
@pytest.mark.parametrize("kernel", ["real", "swapped", "old_swapped", "blank", "hidden"])
def test_every_written_page_is_found_on_any_kernel(kernel, path, tmp_path):
    code, mock = SAVE_SCATTERED.format(path=str(path)), preloading("pagemap_mock", tmp_path)
    count, *events = run_python(code, **mock, MOCK_KERNEL=kernel).split()
    assert len(load_file(path)["table.0.ids"]) == int(count)
    assert events == ([] if kernel == "real" else ["mocked"])


@linux_only
@pytest.mark.measures_memory
def test_files_are_streamed(path):
    run_python(
        f"""
        bags = mx.embedding.EmbeddingBags([(2**20, 16), (None, 16)], optimizer="adagrad")
        with autograd.record():
            out = bags(np.arange(2**20), [0, 0, 2**20])
        out.backward()
        assert peak_during(lambda: bags.save({str(path)!r})) < 24 * MIB
        del bags
        assert peak_during(lambda: mx.embedding.EmbeddingBags.load({str(path)!r})) < 310 * MIB
        """
    )
    path.unlink()


# ---- Files that cannot be used ----


def with_config(**changes):
    def change(_, described):
        described["config"] = json.dumps({**json.loads(described["config"]), **changes})

    return change


def with_tensor(name, values):
    return lambda tensors, _: tensors.update({name: np.array(values)})


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda _, described: described.update(version="4"), "version 4.*upgrade widend"),
        (lambda _, described: described.pop("format"), "not saved EmbeddingBags"),
        (lambda _, described: described.update(steps="-1"), "step count is -1"),
        (lambda _, described: described.update(config="[1"), "settings are unusable"),
        (with_config(optimizer="newton"), "`optimizer`"),
        (with_config(settings={"beta3": 1}), "no argument `beta3`"),
        (with_config(feature_table_map=[0, 1, 7]), r"feature_table_map\[2\] is 7"),
        (with_config(tables=[[2**40, 2], [None, 2], [2**34, 2]]), "table.0.weights is .* should"),
        (with_config(dtype="float64"), "is float32 .* should be float64"),
        (lambda tensors, _: tensors.pop("table.1.squares"), "table.1.squares is missing"),
        (lambda tensors, _: tensors.pop("table.1.ids"), "table.1.ids is missing"),
        (with_tensor("table.0.momentum", [1]), "no place for table.0.momentum"),
        (with_tensor("table.1.totals", [2**63 - 1, 0, 0, 0, 0]), "cannot have counted"),
        (with_tensor("table.1.ids", [4, 4]), "a key twice"),
        (with_tensor("table.2.ids", [9, 8]), "must ascend"),
        (with_tensor("table.2.ids", [8, 2**34]), "must ascend within"),
    ],
)
def test_wrong_contents_are_named(damage, message, path):
    bags = EmbeddingBags([(2, 2), (None, 2), (2**34, 2)], optimizer="adagrad", init="zeros")
    train(bags, ([0, 1, 4, 5, 8, 9], [0, 2, 4, 6]))
    bags.save(path)
    tensors, described = load_file(path), metadata(path)
    del tensors["checksums"], described["checksum"]
    described["version"] = "1"
    damage(tensors, described)
    save_file(tensors, path, described)
    with refused(ValueError, f"^EmbeddingBags.load: .*bags.safetensors.*{message}"):
        EmbeddingBags.load(path)


def test_no_byte_can_change_unnoticed(path):
    whole = (DATA / "bags-v2.safetensors").read_bytes()
    version = whole.index(b'"version":"2"') + 11
    for at, bits in [(version, 3), *((at, 1 << at % 8) for at in range(len(whole)))]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :])
        with refused(ValueError, "^EmbeddingBags.load"):
            EmbeddingBags.load(path)


def test_checksums_are_those_of_the_manual(path):
    EmbeddingBags([(300_000, 2)] * 2, optimizer="rowwise_adagrad").save(path)
    tensors, described = load_file(path), metadata(path)
    header = described.pop("checksum")
    shapes = {name: [x.dtype.name, x.shape] for name, x in tensors.items()}
    text = json.dumps([described, shapes], sort_keys=True, separators=(",", ":"))
    assert int(header, 16) == zlib.crc32(text.encode())
    sums = tensors.pop("checksums").view("<u4").ravel().tolist()
    assert sums == [zlib.crc32(tensors[name], int(header, 16)) for name in sorted(tensors)]


def test_cut_and_garbled_files_are_refused_or_load(path):
    whole = (DATA / "bags-v1.safetensors").read_bytes()
    for data in [whole + b"\0", struct.pack("<Q", 2**63) + whole[8:], b"\2\0\0\0\0\0\0\0[]"]:
        path.write_bytes(data)
        with refused(ValueError, "damaged or not a .safetensors file"):
            EmbeddingBags.load(path)
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with refused(ValueError, "damaged or not a .safetensors file"):
            EmbeddingBags.load(path)
    rng, refusals = np.random.default_rng(0), 0
    for at in rng.integers(0, len(whole), 1500):
        path.write_bytes(
            whole[:at] + bytes([rng.choice(list(b'019-.e"[{\\n\xff'))]) + whole[at + 1 :]
        )
        try:
            EmbeddingBags.load(path)
        except mx.MXNetError:
            refusals += 1
    assert 500 < refusals < 1500


def test_paths_that_cannot_be_used(path, tmp_path):
    with refused(FileNotFoundError, "EmbeddingBags.load.*bags.safetensors"):
        EmbeddingBags.load(path)
    bags = EmbeddingBags([(2, 2)])
    with refused(OSError, "EmbeddingBags.save"):
        bags.save(tmp_path)
    with refused(TypeError, "`path`"):
        bags.save(3)
    path.write_bytes(b"Not a checkpoint at all")
    with refused(ValueError, "not a .safetensors file"):
        EmbeddingBags.load(path)


def test_a_failed_save_leaves_the_old_file_and_the_bags_usable(path, monkeypatch):
    bags = EmbeddingBags([(2, 2)])
    old = saved(bags, path)
    train(bags, ([0], [0, 1]))

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with refused(OSError, "No space left"):
        bags.save(path)
    assert path.read_bytes() == old and os.listdir(path.parent) == [path.name]
    train(bags, ([0], [0, 1]))


def test_the_error_of_a_failed_save_outlives_the_rows_that_it_saw(path):
    run_python(
        f"""
        import os, traceback
        def train(count):
            with autograd.record():
                out = bags(np.arange(count), [0, count])
            out.backward()
        bags = mx.embedding.EmbeddingBags([(None, 4)])
        train(100)
        try:
            bags.save({str(path / "absent")!r})
        except OSError as error:
            train(10**6)
            report = traceback.TracebackException.from_exception(error, capture_locals=True)
            print(*report.format())
        """
    )


def test_a_signal_handler_may_save_in_the_middle_of_a_save(path):
    run_python(
        f"""
        import os, threading, time
        bags = mx.embedding.EmbeddingBags([(1, 1)], init="zeros", learning_rate=1)
        def train():
            with autograd.record():
                out = bags([0], [0, 1])
            out.backward()
        trainer, fsync = threading.Thread(target=train), os.fsync
        def handler(file):
            os.fsync = fsync
            trainer.start()
            time.sleep(0.2)
            bags.save({str(path)!r})
            try:
                train()
            except mx.MXNetError as error:
                assert "signal handler" in str(error)
        os.fsync = handler
        bags.save({str(path)!r})
        trainer.join()
        assert float(bags.weights[0]) == -1
        """,
        timeout=20,
    )
