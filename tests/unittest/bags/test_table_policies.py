"""Capacity, time to live, admission and edits, beside a model, through saves and deltas."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from safetensors.numpy import load_file

from support.bags import close, train
from support.helpers import linux_only, refused, run_python, same
from support.table_model import SETTINGS, TableModel
from widend import _cli, autograd, nd
from widend.embedding import EmbeddingBags, Table

KEYS = [-(2**63), -1, 0, 2**32, 2**63 - 1, *range(1, 56)]
keys = st.lists(st.sampled_from(KEYS), max_size=30)
seeds = st.integers(0, 99)


def one_each(ids):
    return np.array(ids, "int64"), np.arange(len(ids) + 1)


def by_key(path):
    """A checkpoint's tensors, in an order that does not depend on where the rows lie."""
    tensors = load_file(path)
    order = np.argsort(tensors["table.0.ids"])
    rows = [f"table.0.{name}" for name in ("ids", "weights", "squares", "usage")]
    counters = ["table.0.waiting", "table.0.totals"]
    return {
        name: (values[order] if name in rows else values).tolist()
        for name, values in tensors.items()
        if name in rows + counters
    }


class Lifetime(RuleBasedStateMachine):
    """`twin` takes the same calls and is never saved. The followers only take deltas."""

    @initialize(
        capacity=st.sampled_from([None, 1, 10, 25]),
        lfu=st.booleans(),
        ttl=st.sampled_from([None, 1, 4]),
        admit_after=st.sampled_from([1, 2, 4]),
    )
    def start(self, capacity, lfu, ttl, admit_after):
        policy = {"evict": "lfu" if lfu and capacity else "lru", "admit_after": admit_after}
        table = Table(None, 2, capacity=capacity, ttl=ttl, **policy)
        self.bags, self.twin = (EmbeddingBags([table], seed=7, **SETTINGS) for _ in range(2))
        initial = dict(zip(KEYS, self.bags.rows(0, KEYS).asnumpy(), strict=True))
        self.model = TableModel(table, initial.get)
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name)
        self.checkpoint()

    def teardown(self):
        if hasattr(self, "temporary"):
            self.temporary.cleanup()

    def evict(self):
        self.model.evict({*self.bags.keys(0).asnumpy().tolist()})

    @rule(ids=keys, seed=seeds)
    def update(self, ids, seed):
        dy = np.random.default_rng(seed).integers(-3, 4, (len(ids), 2)).astype("f8")
        for bags in (self.bags, self.twin):
            train(bags, one_each(ids), dy)
        self.model.update(ids, dy)
        self.has_changed = True
        self.evict()

    @rule(ids=keys, seed=seeds)
    def upsert(self, ids, seed):
        values = np.random.default_rng(seed).normal(size=(len(ids), 2))
        for bags in (self.bags, self.twin):
            bags.upsert(0, ids, values)
        self.model.upsert(ids, values)
        self.evict()

    @rule(ids=keys)
    def remove(self, ids):
        for each in (self.bags, self.twin):
            each.remove(0, ids)
        self.model.remove(ids)

    @rule()
    def checkpoint(self):
        self.chain = [self.folder / "base"]
        self.quantise()
        self.has_changed = False
        self.bags.save(self.chain[0])
        self.replica = EmbeddingBags.load(self.chain[0])
        self.mapped = EmbeddingBags.load(self.chain[0], mmap_mode="r")

    def quantise(self):
        self.bags.quantize("int8").save(self.folder / "codes")
        self.codes = EmbeddingBags.load(self.folder / "codes", mmap_mode="r")

    @rule(resumes=st.sampled_from(["", "replica", "copy", "compacted"]), quantises=st.booleans())
    def delta(self, resumes, quantises):
        codes_before = self.bags.quantize("int8") if quantises else None
        self.chain.append(self.folder / f"delta{len(self.chain)}")
        self.bags.save_delta(self.chain[-1])
        want = self.bags.rows(0, KEYS).asnumpy()
        codes = copy.deepcopy(self.bags).quantize("int8").rows(0, KEYS).asnumpy()
        for follower, rows in [(self.replica, want), (self.mapped, want), (self.codes, codes)]:
            follower.apply_delta(self.chain[-1])
            same(follower.rows(0, KEYS), rows)
            assert sorted(follower.keys(0).asnumpy().tolist()) == sorted(self.model.rows)
            assert follower.stats(0) | {"bytes": 0} == self.bags.stats(0) | {"bytes": 0}
        if codes_before and self.has_changed:
            self.codes = codes_before
        self.has_changed = False
        if resumes == "replica":
            self.bags, self.replica = self.replica, self.bags
        elif resumes == "copy":
            self.bags = pickle.loads(pickle.dumps(self.bags))
        elif resumes == "compacted":
            folded = self.folder / "folded"
            assert _cli.main(["compact", *map(str, self.chain), "-fo", str(folded)]) == 0
            self.bags = EmbeddingBags.load(folded)
        for name, bags in [("own", self.bags), ("twin", self.twin)]:
            copy.deepcopy(bags).save(self.folder / name)
        assert by_key(self.folder / "own") == by_key(self.folder / "twin")

    @invariant()
    def matches_the_model(self):
        close(self.bags(*one_each(KEYS)), [self.model.read(key) for key in KEYS], 1e-12)
        same(self.bags.rows(0, KEYS), self.twin.rows(0, KEYS).asnumpy())
        same(self.bags.contains(0, KEYS), np.array([key in self.model.rows for key in KEYS]))
        stats = self.bags.stats(0)
        assert stats == {"rows": len(self.model.rows), "bytes": stats["bytes"], **self.model.totals}


TestLifetime = Lifetime.TestCase
TestLifetime.settings = settings(max_examples=60, stateful_step_count=25)


@pytest.mark.parametrize("policy", [{}, {"evict": "lfu", "ttl": 40, "admit_after": 2}, {"ttl": 9}])
def test_a_long_stream_matches_the_model(policy, tmp_path):
    """It is long enough for several levels of the trees, and for the index to grow in stretches."""
    table, rng = Table(None, 1, capacity=5000, **policy), np.random.default_rng(0)
    bags = EmbeddingBags([table], init="zeros", **SETTINGS)
    model = TableModel(table, lambda key: np.zeros(1))
    bags.save(tmp_path / "base")
    follower = EmbeddingBags.load(tmp_path / "base")
    for step in range(70):
        ids = (rng.zipf(1.05, 700) % 10**6).tolist()
        dy = rng.integers(-3, 4, (700, 1)).astype("f8")
        train(bags, one_each(ids), dy), model.update(ids, dy)
        model.evict({*bags.keys(0).asnumpy().tolist()})
        bags.remove(0, ids[:20]), model.remove(ids[:20])
        if step % 9 < 2:
            bags.save_delta(tmp_path / "delta"), follower.apply_delta(tmp_path / "delta")
            same(follower.rows(0, [*model.rows]), bags.rows(0, [*model.rows]).asnumpy())
            assert follower.stats(0)["rows"] == len(model.rows)
    close(bags.rows(0, [*model.rows]), [row.weights for row in model.rows.values()], 1e-12)
    assert model.totals.items() <= bags.stats(0).items() and model.totals["evicted"]


def test_keys_are_found_and_erased_while_the_index_grows():
    bags, held, rng = EmbeddingBags([(None, 1)], init="zeros"), set(), np.random.default_rng(0)
    for step in range(400):
        added, removed = rng.integers(0, 10**6, (2, 60 + 3 * step))
        bags.upsert(0, added, added[:, None]), bags.remove(0, removed)
        held.update(added.tolist()), held.difference_update(removed.tolist())
        if step % 7 == 0:
            stored = bags.keys(0).asnumpy()
            assert len(stored) == len(held) and held.issuperset(stored.tolist())
            same(bags.rows(0, stored), stored[:, None].astype("float32"))
            assert not bags.contains(0, removed).asnumpy().any()


def test_an_upsert_counts_as_later_than_the_one_before():
    bags = EmbeddingBags([Table(None, 1, capacity=100_000)], optimizer=None)
    for first, last in [(0, 100_000), (0, 10), (100_000, 150_000)]:
        bags.upsert(0, np.arange(first, last), np.ones((last - first, 1)))
    held = bags.contains(0, np.arange(150_000)).asnumpy()
    assert held[:10].all() and not held[10:49_000].any() and held[66_000:].all()


def test_frequencies_do_not_wrap():
    bags = EmbeddingBags([Table(None, 1, capacity=2, evict="lfu")])
    for key, count in [(1, 2**16 + 1), (2, 2**20 + 1), (3, 2**17 + 1), (4, 60_000)]:
        train(bags, (np.full(count, key), [0, count]))
    assert sorted(bags.keys(0).asnumpy().tolist()) == [2, 3]


def test_keys_are_admitted_early_only_once_too_many_wait():
    bags = EmbeddingBags([Table(None, 1, capacity=10_000, admit_after=2)])
    train(bags, one_each(range(120_000)))
    assert bags.stats(0)["admitted"] == 0
    before = bags.stats(0)["bytes"]
    for first in range(120_000, 400_000, 4000):
        train(bags, one_each(range(first, first + 4000)))
    assert bags.stats(0)["admitted"] == 280_000 and bags.stats(0)["bytes"] < 1.3 * before


def test_a_refused_update_counts_no_key_and_ages_no_row():
    bags = EmbeddingBags([Table(None, 1, ttl=1, admit_after=2)])
    train(bags, one_each([1, 1, 2]))
    with refused(ValueError, "would not be finite"):
        train(bags, one_each([2, 3]), [[np.nan], [1]])
    same(bags.keys(0), np.array([1]))
    train(bags, one_each([2, 3]))
    same(bags.keys(0), np.array([2]))


def test_a_recorded_call_survives_the_eviction_of_its_rows():
    bags = EmbeddingBags([Table(None, 1, capacity=2)], init="zeros", learning_rate=1)
    bags.upsert(0, [1, 2], [[10], [20]])
    with autograd.record():
        out = bags(*one_each([1, 2]))
    bags.remove(0, [1])
    out.backward()
    same(bags.rows(0, [1, 2]), np.array([[-1], [19]], "float32"))


@pytest.mark.each_device
@pytest.mark.parametrize("init", ["uniform", "zeros"])
def test_an_upsert_into_a_fixed_table_restarts_the_state(init):
    bags = EmbeddingBags([Table(4, 2, "t")], optimizer="adagrad", learning_rate=1, init=init)
    train(bags, one_each([1, 2]), np.full((2, 2), 100))
    bags.upsert("t", nd.array([[2], [1], [2]], dtype="int32"), np.arange(6).reshape(3, 1, 2))
    train(bags, one_each([1, 2]))
    close(bags.rows(0, [1, 2]), [[1, 2], [3, 4]], 1e-6)
    bags.upsert(0, [1, 2], bags.weights[0][0:2])
    close(bags.rows(0, [2]), [[1, 2]], 1e-6)
    same(bags.contains(0, [[-1, 0], [3, 4]]), np.array([[False, True], [True, False]]))
    assert bags.stats(0) == {"rows": 4, "bytes": 64, "admitted": 0, "rejected": 0, "evicted": 0}


@pytest.mark.parametrize("rows", [9, None])
def test_quantised_bags_quantise_an_upsert(rows):
    bags, values = EmbeddingBags([(rows, 5)], seed=0), np.linspace(-1, 1, 10).reshape(2, 5)
    codes = bags.quantize("int4")
    for each in (bags, codes):
        each.upsert(0, [8, 2], values)
    same(codes.rows(0, range(9)), bags.quantize("int4").rows(0, range(9)).asnumpy())


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda b: b.upsert(0, [1, 4], np.ones((2, 2))), IndexError, "position 1 is 4"),
        (lambda b: b.upsert(1, [1, 4], np.ones((2, 3))), ValueError, r"need \(2, 2\)"),
        (lambda b: b.upsert(1, [1, 4], [[1, 1], [1, 1e5]]), ValueError, "id 4 .* not finite"),
        (lambda b: b.upsert(1, [0.5], [[1, 1]]), TypeError, "`ids` must hold integers"),
        (lambda b: b.upsert(1, nd.ones(1), [[1, 1]]), TypeError, "`ids` must be int32 or int64"),
        (lambda b: b.remove(0, [1]), ValueError, "table 0 is not a growing table"),
        (lambda b: b.stats(2), IndexError, "no table 2"),
    ],
)
def test_a_bad_edit_changes_nothing(call, kind, message):
    bags = EmbeddingBags([(4, 2), (None, 2)], dtype="float16", init="zeros")
    with refused(kind, message):
        call(bags)
    assert not bags.weights[0].asnumpy().any() and bags.stats(1)["rows"] == 0


STREAM = """
        def stream(bags, steps, count, tables=1, first=0):
            for step in range(first, first + steps):
                ids = np.tile(np.arange(step * count, (step + 1) * count), tables)
                with autograd.record():
                    out = bags(ids, np.arange(len(ids) + 1))
                out.backward()
"""


@pytest.mark.parametrize("threads", "38")
def test_threads_share_a_large_index(threads):
    """It grows, evicts and loses keys in batches that are long enough to be split."""
    code = """
        table = mx.embedding.Table(None, 1, capacity=1_200_000)
        bags = mx.embedding.EmbeddingBags([table], dtype="float64", init="zeros")
        keys = np.random.default_rng(0).permutation(2_400_000) * 7919
        for batch in np.split(keys, 12):
            bags.upsert(0, batch, batch[:, None].astype("float64"))
        bags.remove(0, keys[::3])
        kept = bags.contains(0, keys).asnumpy()
        assert not kept[:1_200_000].any() and not kept[::3].any()
        assert kept[-1_080_000:].sum() == 720_000 and kept.sum() == bags.stats(0)["rows"]
        assert (bags.rows(0, keys).asnumpy()[:, 0] == keys * kept).all()
        """
    run_python(code, OMP_NUM_THREADS=threads, OMP_WAIT_POLICY="passive")


def test_the_same_file_on_any_number_of_threads(tmp_path):
    code = f"""
        import hashlib
        Table, rng = mx.embedding.Table, np.random.default_rng(0)
        tables = [Table(None, 4, capacity=9000), Table(None, 4, capacity=5000, evict="lfu", ttl=9),
                  Table(None, 4, capacity=3000, admit_after=2)]
        bags = mx.embedding.EmbeddingBags(tables, optimizer="adam", seed=0)
        for step in range(20):
            with autograd.record():
                out = bags(rng.zipf(1.1, 30_000), np.arange(0, 30_001, 5))
            out.backward(nd.array(rng.normal(size=out.shape)))
        bags.save({str(tmp_path / "bags")!r})
        print(hashlib.sha256(open({str(tmp_path / "bags")!r}, "rb").read()).hexdigest())
        """
    assert len({run_python(code, OMP_NUM_THREADS=threads) for threads in "125"}) == 1


@linux_only
@pytest.mark.measures_memory
def test_memory_is_flat_and_a_policy_costs_16_bytes_a_row(tmp_path):
    run_python(
        f"""{STREAM}
        def made(**policy):
            return mx.embedding.EmbeddingBags([mx.embedding.Table(None, 4, **policy)])
        plain, bounded = made(), made(capacity=10**6, evict="lfu", ttl=10**6)
        stream(plain, 100, 10_000), stream(bounded, 100, 10_000)
        assert bounded.stats(0)["bytes"] - plain.stats(0)["bytes"] <= 16 * 10**6
        bounded.save({str(tmp_path / "bags")!r})
        stream(bounded, 200, 10_000, first=100)
        before = resident()
        stream(bounded, 600, 10_000, first=300)
        assert resident() - before < 4 * MIB and bounded.stats(0)["evicted"] == 8 * 10**6
        """
    )


@pytest.mark.parametrize("limit", [30, 100])
def test_a_table_that_has_reached_the_memory_limit_can_be_saved(limit, tmp_path):
    run_python(
        f"""{STREAM}
        mx.storage.configure(memory_limit={limit} * MIB)
        bags, path = mx.embedding.EmbeddingBags([(None, 16)]), {str(tmp_path)!r}
        bags.save(path + "/empty")
        try:
            stream(bags, 1000, 5000)
        except MemoryError:
            bags.save_delta(path + "/delta"), bags.save(path + "/full")
        mx.storage.configure(memory_limit=GIB)
        assert mx.embedding.EmbeddingBags.load(path + "/full").stats(0)["rows"] == len(bags.keys(0))
        """
    )


@linux_only
@pytest.mark.measures_memory
def test_a_growing_table_trains_beyond_the_memory_limit_and_through_a_fork(tmp_path):
    run_python(
        f"""{STREAM}
        import os
        mx.storage.configure(memory_limit=32 * MIB, spill_dir={str(tmp_path)!r})
        bags = mx.embedding.EmbeddingBags([(None, 64)], None, "sum", "adagrad", 1, init="zeros")
        private = lambda: psutil.Process().memory_info().rss - psutil.Process().memory_info().shared
        before = private()
        stream(bags, 100, 4000)
        reader, writer = os.pipe()
        if not (child := os.fork()):
            os.read(reader, 1)
            os._exit(int((bags.rows(0, np.arange(0, 400_000, 97)).asnumpy() != -1).any()))
        stream(bags, 100, 4000)
        os.write(writer, b"x")
        assert os.waitpid(child, 0)[1] == 0 and private() - before < 64 * MIB
        assert bags.stats(0)["bytes"] > 6 * 32 * MIB
        assert np.allclose(bags.rows(0, np.arange(0, 400_000, 97)).asnumpy(), -1 - 0.5**0.5)
        """
    )
