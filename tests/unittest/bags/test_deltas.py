"""Deltas, mapped bags, and the commands that describe and fold them."""

import concurrent.futures
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import widend as mx
from support.bags import OPTIMIZERS, keep_training, train, trained
from support.helpers import DATA, linux_only, refused, run_python, same
from widend import _cli
from widend.embedding import EmbeddingBags, Table

KEYS = [-(2**63), -1, 0, 5, 2**40, 2**63 - 1, *range(100, 120)]
FAR = [0, 7, 2**32 + 1, 2**34 - 1, *range(2**33, 2**33 + 20)]
TABLES = [Table(40, 3), Table(None, 5, capacity=12), Table(2**34, 2, init="zeros")]
CHOICES = [np.arange(40), KEYS, FAR]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def widend(*arguments):
    return _cli.main(list(map(str, arguments)))


def same_rows(got, want, choices=CHOICES):
    for t, ids in enumerate(choices):
        same(got.rows(t, ids), want.rows(t, ids).asnumpy())


def chain(deltas=3, **arguments):
    """Bags that have written "base", "d0", "d1" and so on."""
    bags = trained(TABLES, 2, CHOICES, **{"optimizer": "adam", **arguments})
    bags.save("base")
    for number in range(deltas):
        keep_training(bags, CHOICES, [number + 2]).save_delta(f"d{number}")
    return bags


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_bags_that_applied_deltas_resume_exactly(optimizer):
    bags = chain(2, optimizer=optimizer, dtype="bfloat16")
    bags.learning_rate = 0.3
    bags.upsert(0, [3], [[1, 2, 3]]), bags.upsert(2, [7], [[0, 0]]), bags.remove(1, KEYS[:9])
    bags.save_delta("d2")
    replica = EmbeddingBags.load("base")
    for number in range(3):
        replica.apply_delta(f"d{number}")
    assert widend("compact", "base", "d2", "d0", "d1", "-o", "folded") == 0
    folded = EmbeddingBags.load("folded")
    for each in (bags, replica, folded):
        keep_training(each, CHOICES, range(10, 14))
    same_rows(replica, bags), same_rows(folded, bags)


@pytest.mark.gpu
def test_tables_on_a_gpu_write_and_take_deltas():
    bags = trained([(40, 3), (900, 8)], optimizer="adam", ctx=mx.gpu())
    bags.save("base")
    train(bags, ([3, 3, 899], [0, 2, 3])), bags.upsert(0, [9], [[1, 2, 3]])
    bags.save_delta("delta")
    assert [load_file("delta")[f"table.{t}.ids"].tolist() for t in (0, 1)] == [[3, 9], [899]]
    replica = EmbeddingBags.load("base", mx.gpu())
    replica.apply_delta("delta")
    same_rows(*(keep_training(b, [40, 900], [5]) for b in (replica, bags)), [range(40), range(900)])


@pytest.mark.parametrize("rows", [200_000, None])
def test_a_delta_has_only_what_changed(rows):
    bags = EmbeddingBags([(rows, 4)])
    bags.upsert(0, np.arange(200_000), np.ones((200_000, 4)))
    bags.save("base")
    for ids in ([199_999, 5, 5], [], range(0, 200_000, 3)):
        train(bags, (np.array(ids, "int64"), [0, len(ids)])), bags(np.arange(99), [0, 99])
        bags.save_delta("delta")
        assert load_file("delta")["table.0.ids"].tolist() == sorted({*ids})
        assert os.path.getsize("delta") < 1500 + 24 * len(ids)


@pytest.mark.parametrize("table, row", [(0, 39), (2, 7)])
@pytest.mark.parametrize("through", ["weights", "a view", "an older view"])
def test_a_write_to_the_array_itself_is_not_lost(table, row, through):
    bags = trained(TABLES, 9, CHOICES)
    view = np.asarray(bags.weights[table][: row + 1]) if through == "an older view" else None
    bags.save("base")
    view = np.asarray(bags.weights[table][: row + 1]) if through == "a view" else view
    (bags.weights[table] if view is None else view)[row] = 0
    del view
    keep_training(bags, [[0], KEYS, [0]], [1]).save_delta("delta")
    assert widend("compact", "base", "delta", "-o", "folded") == 0
    same_rows(EmbeddingBags.load("folded"), bags)
    for mode in (None, "r"):
        follower = EmbeddingBags.load("base", mmap_mode=mode)
        follower.apply_delta("delta")
        same_rows(follower, bags)
    bags.save_delta("delta")
    assert load_file("delta")[f"table.{table}.ids"].size == 0


def test_a_delta_out_of_place_is_refused():
    bags, server = chain(), EmbeddingBags.load("base")
    for seed, name in [(5, "twin"), (6, "stranger")]:
        other = trained(TABLES, 1, CHOICES, optimizer="adam", seed=seed)
        other.save("other"), other.save_delta(name)
    server.apply_delta("d0")
    for name, message in [
        ("d0", "have it already"),
        ("d2", "skipped or repeated"),
        ("twin", "from other bags"),
        ("stranger", "from other bags"),
        ("base", "a whole checkpoint"),
    ]:
        with refused(ValueError, f"apply_delta: '{name}'.*{message}"):
            server.apply_delta(name)
    server.apply_delta("d1"), server.apply_delta("d2")
    same_rows(server, bags)
    for change in (lambda b: keep_training(b, CHOICES, [0]), lambda b: b.weights[0].__imul__(2)):
        change(changed := EmbeddingBags.load("base"))
        with refused(ValueError, "trained or written to since"):
            changed.apply_delta("d0")
    with refused(ValueError, "is a delta; load its checkpoint"):
        EmbeddingBags.load("d0")
    with refused(ValueError, "call save first"):
        EmbeddingBags(TABLES).save_delta("first")
    with refused(ValueError, "is a checkpoint, which the deltas need"):
        bags.save_delta("base")


def test_a_checkpoint_right_after_a_delta_does_not_break_the_chain():
    bags = chain(1)
    bags.save("later")
    keep_training(bags, CHOICES, [8]).save_delta("d1")
    old, new = EmbeddingBags.load("base"), EmbeddingBags.load("later")
    old.apply_delta("d0")
    for server in (old, new):
        server.apply_delta("d1")
        same_rows(server, bags)


def test_a_quantised_copy_follows_only_its_own_history():
    codes = keep_training(chain(0), CHOICES, [7]).quantize("int8")
    keep_training(EmbeddingBags.load("base"), CHOICES, [8]).save_delta("delta")
    with refused(ValueError, "from other bags"):
        codes.apply_delta("delta")


def test_threads_that_save_deltas_make_one_chain():
    bags = EmbeddingBags([(None, 64)])
    bags.save("base"), bags.upsert(0, np.arange(50_000), np.ones((50_000, 64), "float32"))
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(bags.save_delta, "abc"))
    assert widend("compact", "base", *"abc", "-o", "folded") == 0


def test_a_copy_of_mapped_bags_does_not_vouch_for_damage():
    bags = EmbeddingBags([(9, 4)])
    bags.save("base")
    with open("damaged", "wb") as file:
        file.write(open_bytes("base").replace(bags.rows(0, [3]).asnumpy().tobytes(), bytes(16)))
    mapped = EmbeddingBags.load("damaged", mmap_mode="r")
    for call in (lambda: mapped.save("new"), lambda: mapped.quantize("int8"), mapped.__reduce__):
        with refused(ValueError, "table.0.weights does not match"):
            call()


def test_no_byte_of_a_delta_can_change_unnoticed():
    bags = trained([(None, 1)], choices=[[1]])
    bags.save("base"), keep_training(bags, [[2]], [0]).save_delta("delta")
    server, data = EmbeddingBags.load("base"), open_bytes("delta")
    for at in range(0, len(data), 3):
        with open("damaged", "wb") as file:
            file.write(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with refused(ValueError, "damaged"):
            server.apply_delta("damaged")
    server.apply_delta("delta")


def open_bytes(path):
    with open(path, "rb") as file:
        return file.read()


def test_a_failed_delta_forgets_no_change():
    bags = chain(1)
    keep_training(bags, CHOICES, [7])
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with refused(OSError, "save_delta"):
            bags.save_delta("d1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert sorted(os.listdir()) == ["base", "d0"]
    keep_training(bags, CHOICES, [8]).save_delta("d1")
    assert widend("compact", "base", "d0", "d1", "-o", "folded") == 0
    same_rows(EmbeddingBags.load("folded"), bags)


def test_a_killed_trainer_leaves_a_whole_chain():
    code = """if True:
        import itertools, numpy as np, widend as mx
        bags = mx.embedding.EmbeddingBags([(None, 256)])
        bags.save("base")
        for step in itertools.count(1):
            bags.upsert(0, np.arange(4000), np.full((4000, 256), step, "float32"))
            bags.save_delta(f"d{step}")
        """
    with subprocess.Popen([sys.executable, "-c", code]) as trainer:
        while not os.path.exists("d3") and trainer.poll() is None:
            time.sleep(0.005)
        trainer.kill()
    server, count = EmbeddingBags.load("base"), sum(name[0] == "d" for name in os.listdir())
    for step in range(1, count + 1):
        server.apply_delta(f"d{step}")
    assert count >= 3 and (server.rows(0, range(4000)).asnumpy() == count).all()


@pytest.mark.parametrize("mode", [None, "r"])
def test_a_lookup_sees_all_of_a_delta_or_none(mode):
    bags, ids = EmbeddingBags([(3000, 8), (None, 8)], init="zeros"), np.arange(3000)
    for step in range(25):
        for t in (0, 1):
            bags.upsert(t, ids, np.full((3000, 8), step + 1))
        bags.save_delta(f"d{step}") if step else bags.save("base")
    server, done = EmbeddingBags.load("base", mmap_mode=mode), threading.Event()

    def serve():
        seen = set()
        while not done.is_set():
            seen.add(len(np.unique(server(np.tile(ids, 2), np.arange(6001)).asnumpy())))
        return seen

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        servers = [pool.submit(serve) for _ in range(2)]
        try:
            for step in range(1, 25):
                server.apply_delta(f"d{step}")
        finally:
            done.set()
    assert set.union(*(own.result() for own in servers)) == {1}


# ---- Mapped bags ----


@pytest.mark.parametrize("codes", [None, "int8", "int4"])
def test_mapped_bags_answer_and_follow_without_changing_their_file(codes):
    def served(bags):
        return bags.quantize(codes) if codes else bags

    bags = chain(0, pooling="mean", dtype="float16")
    served(bags).save("served")
    before, mapped = open_bytes("served"), EmbeddingBags.load("served", mmap_mode="r")
    batch = np.concatenate(CHOICES), np.cumsum([0, 30, 10, 20, 6, 4, 20])
    for step in range(3):
        same(mapped(*batch), served(bags)(*batch).asnumpy())
        keep_training(bags, CHOICES, [step + 5]).save_delta("delta")
        mapped.apply_delta("delta")
    mapped.save("again")
    same_rows(EmbeddingBags.load("again"), served(bags))
    assert open_bytes("served") == before
    if not codes:
        same_rows(mapped.quantize("int8"), bags.quantize("int8"))


def test_mapped_bags_refuse_writes_and_bad_ids():
    chain(0)
    mapped = EmbeddingBags.load("base", mmap_mode="r")
    with refused(ValueError, "read-only"):
        mapped.upsert(1, [1], np.ones((1, 5)))
    with refused(ValueError, "read-only"):
        mapped.weights[0][0] = 1
    with refused(ValueError, "is mapped, and its file has only"):
        mapped.weights[2]
    with refused(IndexError, "feature 2, sample 0, is -1"):
        mapped([0, 0, -1], [0, 1, 2, 3])
    with refused(IndexError, "is 17179869184"):
        mapped.rows(2, [2**34])
    with refused(ValueError, "`mmap_mode`"):
        EmbeddingBags.load("base", mmap_mode="r+")


@pytest.mark.parametrize("name", ["v1", "v1-int4", "v2", "v2-int4", "v3"])
def test_the_samples_of_each_version_can_be_mapped(name):
    mapped, loaded = (
        EmbeddingBags.load(DATA / f"bags-{name}.safetensors", mmap_mode=mode)
        for mode in ("r", None)
    )
    choices = [
        [*loaded.keys(t).asnumpy(), 77] if rows is None else [i for i in FAR if i < rows]
        for t, (rows, _) in enumerate(loaded._config.tables)
    ]
    same_rows(mapped, loaded, choices)


def test_the_sample_delta_follows_the_sample_checkpoint():
    """The files must never be regenerated."""
    bags, want = EmbeddingBags.load(DATA / "bags-v3.safetensors"), sample_bags()
    bags.apply_delta(DATA / "delta-v1.safetensors")
    same_rows(keep_training(bags, CHOICES, range(4, 9)), keep_training(want, CHOICES, range(3, 9)))
    assert bags.stats(1)["rejected"] == want.stats(1)["rejected"]


def sample_bags():
    policy = {"capacity": 4, "evict": "lfu", "ttl": 3, "admit_after": 2, "init": ("normal", 1)}
    return trained(
        [TABLES[0], Table(None, 5, **policy), TABLES[2]], 3, CHOICES, optimizer="adagrad"
    )


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("ids", np.array([9, 8]), "table.0.ids must ascend"),
        ("ids", np.array([8, 2**34]), "table.0.ids must ascend within"),
        ("weights", np.ones((2, 1), "float32"), "table.0.weights should have rows of 2 numbers"),
        ("weights", np.ones((2, 2)), "numbers of float32"),
        ("squares", None, "table.0.squares is missing"),
    ],
)
def test_compact_names_wrong_contents(name, values, message, capsys):
    bags = EmbeddingBags([(2**34, 2)], optimizer="adagrad", init="zeros")
    train(bags, ([8, 9], [0, 2]))
    bags.save("base")
    with safe_open("base", "numpy") as file:
        described = {**file.metadata(), "version": "1"}  # Which has no checksums.
    tensors = {**load_file("base"), f"table.0.{name}": values, "checksums": None}
    del described["checksum"]
    save_file({key: x for key, x in tensors.items() if x is not None}, "wrong", described)
    assert widend("compact", "wrong", "--output", "new") == 1
    assert message in capsys.readouterr().err and not os.path.exists("new")


def test_a_damaged_index_is_an_error_and_no_crash():
    bags = EmbeddingBags([(None, 1)])
    bags.upsert(0, range(50), np.ones((50, 1))), bags.save("base")
    data, tensors = open_bytes("base"), load_file("base")
    for name in ("buckets", "index"):
        bad = tensors[f"table.0.{name}"].copy()
        bad[..., -1] = 2**40
        with open("damaged", "wb") as file:
            file.write(data.replace(tensors[f"table.0.{name}"].tobytes(), bad.tobytes()))
        with refused(ValueError, "index is damaged"):
            EmbeddingBags.load("damaged", mmap_mode="r").rows(0, range(50))
        with refused(ValueError, f"table.0.{name} does not match"):
            EmbeddingBags.load("damaged")


@linux_only
@pytest.mark.measures_memory
def test_mapping_reads_no_rows_and_compacting_holds_few():
    bags, ids = EmbeddingBags([(None, 64), (400_000, 64)]), np.arange(400_000)
    bags.upsert(0, ids, np.ones((400_000, 64), "float32")), bags.save("base")
    train(bags, (np.tile(ids[::2], 2), [0, 200_000, 400_000])), bags.save_delta("delta")
    run_python(
        """
        from widend import _cli
        load = mx.embedding.EmbeddingBags.load
        assert peak_during(lambda: load("base", mmap_mode="r")) < 4 * MIB
        command = ["compact", "base", "delta", "-o", "folded"]
        assert peak_during(lambda: _cli.main(command)) < 60 * MIB
        """
    )
    same_rows(EmbeddingBags.load("folded", mmap_mode="r"), bags, [ids, ids])


@linux_only
@pytest.mark.measures_memory
def test_compacting_keeps_long_lists_of_keys_on_disk():
    count = 4_000_000
    bags = EmbeddingBags([(None, 1), (2 * count, 1)], init="zeros", optimizer=None)
    ids = np.arange(count)
    for name, own in (("base", ids), ("delta", ids[::2] + count // 2)):
        for table in (0, 1):
            bags.upsert(table, own, np.full((len(own), 1), len(name), "float32"))
        bags.save(name) if name == "base" else bags.save_delta(name)
    run_python(
        """
        import concurrent.futures, time
        from widend import _cli
        from widend.embedding import _compact
        _compact._MOST_HELD = 4 * MIB
        def private():
            info = psutil.Process().memory_info()
            return info.rss - info.shared
        before = peak = private()
        command = ["compact", "base", "delta", "-o", "folded"]
        status = concurrent.futures.ThreadPoolExecutor().submit(_cli.main, command)
        while not status.done():
            peak = max(peak, private())
            time.sleep(0.002)
        assert status.result() == 0 and peak - before < 50 * MIB, (peak - before) / MIB
        """
    )
    sample = np.arange(0, 2 * count, 97)
    same_rows(EmbeddingBags.load("folded", mmap_mode="r"), bags, [sample, sample])
    assert sorted(os.listdir()) == ["base", "delta", "folded"]


# ---- Commands ----


def test_inspect_describes_and_verifies(capsys):
    chain(1)
    assert widend("inspect", "base") == 0
    base = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert base[:3] == ["A checkpoint of embedding bags", "version: 3", "steps: 2"]
    assert base[-3].startswith("0 - (40, 3) 40 1.4 kB") and base[-2].endswith("capacity=12")
    assert widend("inspect", "--verify", "d0") == 0
    delta = capsys.readouterr().out.splitlines()
    assert base[3].replace("state", "follows") in delta and delta[-1] == "All checksums match."
    with open("d0", "r+b") as file:
        file.seek(-200, os.SEEK_END), file.write(b"????")
    assert (widend("inspect", "d0"), widend("inspect", "--verify", "d0")) == (0, 1)
    assert "does not match its checksum" in capsys.readouterr().err


def test_compact_refuses_a_gap_and_keeps_files(capsys):
    bags = chain()
    shutil.copy("d1", "copy")
    for arguments, message in [
        ("base d0 d2 -o new", "'d2' does not follow"),
        ("base d0 d1 copy -o new", "follow the same state"),
        ("d0 d1 -o new", "is a delta"),
        ("base d0 -o base", "exists already"),
    ]:
        assert widend("compact", *arguments.split()) == 1
        assert message in capsys.readouterr().err and not os.path.exists("new")
    assert widend("compact", "base", "d0", "d1", "-o", "base", "--force") == 0
    server = EmbeddingBags.load("base", mmap_mode="r")
    server.apply_delta("d2")
    same_rows(server, bags)
