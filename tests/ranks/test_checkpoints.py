"""Saving and loading ShardedEmbeddingBags."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

from support.bags import close, keep_training, trained
from support.helpers import refused, same
from support.meshes import LAST, RANK, RANKS, mesh_of
from support.sharded_bags import SHARDINGS, Pair, shared_folder
from widend import dist
from widend.dist import ShardedEmbeddingBags
from widend.embedding import EmbeddingBags, _checkpoint, _checksums

WORLD = MPI.COMM_WORLD
KEYS = np.array([-(2**63), -7, -1, 0, 1, 2, 3, 2**32 + 1, 2**63 - 1])
GIANT = np.array([0, 1, 2, 2**31, 2**32 - 1, 2**32, 2**33 + 5])


def stepped(sharding, init="zeros", optimizer="partial_rowwise_adam", **arguments):
    rows = 2**33 + 6 if init == "zeros" else 40
    tables, choices = [(None, 5), (rows, 3), (2, 1)], [KEYS, GIANT % rows, np.arange(2)]
    pair = Pair(tables, sharding, choices, optimizer=optimizer, init=init, eps=0.01, **arguments)
    pair.step()
    pair.sharded.learning_rate = pair.whole.learning_rate = 0.25
    pair.step()
    return pair


@pytest.fixture
def folder(tmp_path):
    return Path(shared_folder(tmp_path)) / "checkpoint"


@pytest.mark.parametrize("before", SHARDINGS[:3])
@pytest.mark.parametrize(
    "init, optimizer", [("zeros", "partial_rowwise_adam"), ("uniform", "adam")]
)
def test_training_resumes_in_any_sharding_and_unsharded(folder, before, init, optimizer):
    pair = stepped(before, init, optimizer)
    pair.sharded.save(folder)
    saved = [pair.sharded.rows(t, ids).asnumpy() for t, ids in enumerate(pair.choices)]
    for after in [None, *SHARDINGS]:
        pair.sharded = ShardedEmbeddingBags.load(folder, mesh_of(), after)
        pair.whole = EmbeddingBags.load(folder)
        assert f"sharding={after or before!r}" in repr(pair.sharded)
        for t, ids in enumerate(pair.choices):
            same(pair.whole.rows(t, ids), saved[t])
        pair.check(0)
        pair.step()
    resumed, unbroken = EmbeddingBags.load(folder), stepped(before, init, optimizer).whole
    for bags in (resumed, unbroken):
        keep_training(bags, pair.choices, [7])
    for t, ids in enumerate(pair.choices):
        close(resumed.rows(t, ids), unbroken.rows(t, ids).asnumpy(), 1e-5)


@pytest.mark.parametrize("sharding", SHARDINGS[:3])
def test_it_loads_on_fewer_ranks_and_back_on_more(folder, sharding):
    pair = stepped(sharding)
    pair.sharded.save(folder)
    comm = WORLD.Split(LAST)
    fewer = ShardedEmbeddingBags.load(folder, dist.Mesh(-1, comm))
    pair.check(1e-5, fewer)
    WORLD.barrier()
    if RANK == 0 or not LAST:
        fewer.save(folder)
    comm.Free()
    WORLD.barrier()
    assert len(os.listdir(folder)) == 1 + max(1, RANKS - 1)
    pair.sharded = ShardedEmbeddingBags.load(folder, mesh_of())
    pair.step()


@pytest.mark.each_device
@pytest.mark.parametrize("sharding", ["row", "column"])
def test_an_unsharded_file_loads_sharded(tmp_path, folder, sharding):
    pair = Pair([(30, 5)], sharding, optimizer="rowwise_adagrad", dtype="float16")
    pair.whole = trained([(30, 5)], optimizer="rowwise_adagrad", dtype="float16")
    pair.whole.save(tmp_path / "whole")
    ShardedEmbeddingBags.load(tmp_path / "whole", mesh_of(), sharding).save(folder)
    pair.sharded = ShardedEmbeddingBags.load(folder, mesh_of(), "table")
    pair.check(0)
    pair.step(4e-3)
    pair.whole.quantize("int8").save(tmp_path / "whole")
    with refused(ValueError, "quantised"):
        ShardedEmbeddingBags.load(tmp_path / "whole", mesh_of())


def test_a_save_that_fails_on_one_rank_leaves_the_last_checkpoint(folder, monkeypatch):
    pair = stepped("row")
    pair.sharded.save(folder)
    names, pair.whole = sorted(os.listdir(folder)), EmbeddingBags.load(folder)
    newer = stepped("row", seed=9).sharded

    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    if LAST:
        monkeypatch.setattr(_checkpoint, "write", full_disk)
    with refused(OSError, "No space left"):
        newer.save(folder)
    WORLD.barrier()
    assert sorted(os.listdir(folder)) == names
    pair.check(0, ShardedEmbeddingBags.load(folder, mesh_of()))


def test_ranks_that_do_not_share_the_folder_are_told(tmp_path):
    bags = ShardedEmbeddingBags([(4, 2)], mesh_of())
    if RANKS > 1:
        with refused(ValueError, "must share that folder"):
            bags.save(tmp_path / "own")
    (tmp_path / "file").write_text("kept")
    with refused(OSError, "directory"):
        bags.save(tmp_path / "file")
    assert (tmp_path / "file").read_text() == "kept"


def in_folder(folder, work):
    """Rank 0 does it, between the others' calls."""
    WORLD.barrier()
    if RANK == 0:
        folder.mkdir(exist_ok=True)
        work()
    WORLD.barrier()


@pytest.mark.parametrize("text", ['{"version": 2}', "[1", "\xff", None])
def test_another_programs_manifest_is_not_replaced(folder, text):
    bags, path = ShardedEmbeddingBags([(4, 2)], mesh_of()), folder / "manifest.json"
    if text is None:
        bags.save(folder.with_name("other"))
        in_folder(folder, lambda: path.symlink_to("../other/manifest.json"))
    else:
        in_folder(folder, lambda: path.write_bytes(text.encode("latin-1")))
    before = path.read_bytes()
    with refused(OSError, "not the manifest of sharded bags"):
        bags.save(folder)
    assert os.listdir(folder) == [path.name] and path.read_bytes() == before


def test_a_save_removes_only_parts_and_keeps_their_permissions(folder):
    bags = ShardedEmbeddingBags([(4, 2)], mesh_of())
    bags.save(folder)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    foreign = {f"{digit * 16}-rank0.safetensors" for digit in "01"} | {"notes"}

    def prepare():
        for path in folder.iterdir():
            os.chown(path, *owner)
            path.chmod(0o640)
        shutil.copy(min(folder.glob("*.safetensors")), folder / f"{'2' * 16}-rank7.safetensors")
        for name in foreign:
            (folder / name).write_text("kept")
        EmbeddingBags([(1, 1)]).save(folder / min(foreign))

    in_folder(folder, prepare)
    bags.save(folder)
    names = set(os.listdir(folder))
    assert names > foreign and len(names - foreign) == RANKS + 1
    for facts in ((folder / name).stat() for name in names - foreign):
        assert (facts.st_uid, facts.st_gid, facts.st_mode & 0o777) == (*owner, 0o640)


def edited(checksum=True, **changes):
    def edit(folder, part):
        path = folder / "manifest.json"
        fields = json.loads(path.read_text()) | changes
        old = fields.pop("checksum")
        fields["checksum"] = _checksums.of_json(fields) if checksum else old
        path.write_text(json.dumps(fields))

    return edit


def flipped(name):
    def flip(folder, part):
        data = bytearray(part.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        data[start + json.loads(data[8:start])[name]["data_offsets"][0]] ^= 0x40
        part.write_bytes(data)

    return flip


def transplanted(folder, part):
    """The part's header, before the tensors and checksums of another save of the same bags."""
    old = part.read_bytes()
    start = 8 + int.from_bytes(old[:8], "little")
    other = next(folder.with_name("other").glob(f"*{part.name[16:]}")).read_bytes()
    part.write_bytes(old[:start] + other[start:])


@pytest.mark.parametrize(
    "damage, kind, message",
    [
        (lambda folder, part: part.unlink(), FileNotFoundError, "rank"),
        (lambda folder, part: os.truncate(part, part.stat().st_size - 1), ValueError, "damaged"),
        (lambda folder, part: EmbeddingBags([(4, 2)]).save(part), ValueError, "not rank"),
        (lambda folder, part: (folder / "manifest.json").unlink(), FileNotFoundError, "manifest"),
        (lambda folder, part: (folder / "manifest.json").write_text("[1"), ValueError, "damaged"),
        (edited(version=4), ValueError, "upgrade widend"),
        (edited(token="../x"), ValueError, "damaged"),
        (edited(placements=[["row", 0]]), ValueError, "damaged"),
        (edited(ranks=0), ValueError, "damaged"),
        (edited(False, steps=3), ValueError, "does not match its checksum"),
        (edited(False, version=1), ValueError, "does not match its checksum"),
        (flipped("table.0.ids"), ValueError, "table.0.ids does not match"),
        (flipped("table.1.weights"), ValueError, "table.1.weights does not match"),
        (flipped("table.1.squares"), ValueError, "table.1.squares does not match"),
        (transplanted, ValueError, "does not match its checksum"),
    ],
)
def test_damage_raises_on_all_ranks(folder, damage, kind, message):
    bags = stepped("row").sharded
    for path in (folder, folder.with_name("other")):
        bags.save(path)
    in_folder(folder, lambda: damage(folder, min(folder.glob("*.safetensors"))))
    with refused(kind, message):
        ShardedEmbeddingBags.load(folder, mesh_of())
    with refused(kind, message):
        EmbeddingBags.load(folder)


def test_ranks_that_load_different_files_are_told(tmp_path):
    bags = EmbeddingBags([(4, 2)], seed=1)
    bags.weights[0][0] = RANK
    bags.save(tmp_path / "own")
    if RANKS > 1:
        with refused(ValueError, "same calls"):
            ShardedEmbeddingBags.load(tmp_path / "own", mesh_of())


def test_ranks_may_read_rows_of_different_tables():
    pair = Pair([(4, 2), (4, 3)], "row")
    same(pair.sharded.rows(RANK % 2, [1, 2]), pair.whole.rows(RANK % 2, [1, 2]).asnumpy())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_sample_of_each_format_version_loads(version):
    sample = Path(__file__).parents[1] / "unittest" / "data" / f"sharded-bags-v{version}"
    tables, choices = (
        [(None, 3), (40, 2), (1, 400), (3, 2)],
        [KEYS, np.arange(40), [0], np.arange(3)],
    )
    want = trained(tables, 2, choices, optimizer="rowwise_adagrad")
    bags = ShardedEmbeddingBags.load(sample, mesh_of())
    whole = keep_training(EmbeddingBags.load(sample), choices, [2])
    for t, ids in enumerate(choices):
        same(bags.rows(t, ids), want.rows(t, ids).asnumpy())
    keep_training(want, choices, [2])
    if version == 3:
        bags.apply_delta(sample.with_name("sharded-delta-v3"))
    for each in (whole, bags) if version == 3 else (whole,):
        for t, ids in enumerate(choices):
            same(each.rows(t, ids), want.rows(t, ids).asnumpy())
