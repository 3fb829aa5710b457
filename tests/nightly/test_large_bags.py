"""EmbeddingBags with each of its sizes past 2^32."""

import numpy as np
import psutil
import pytest

from support.bags import OPTIMIZERS, Twins, draw_batch, train
from support.helpers import GIB, array, refused, same
from support.large import (
    EDGES,
    PERIOD,
    N,
    adds_less_than,
    assert_periodic,
    covers,
    fill,
    needs,
    quick,
)
from widend import autograd, nd
from widend.embedding import EmbeddingBags, Table

pytestmark = [pytest.mark.each_device, covers("EmbeddingBags")]

# Rows that a 31- or 32-bit index would confuse with those of EDGES.
ALIASES = [1, 999]


@quick
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@needs(1, gpu=49)
def test_every_optimizer_past_2_to_the_32_rows(optimizer, tmp_path):
    rng = np.random.default_rng(0)
    ids = [*EDGES, *rng.integers(0, N, 300)]
    arguments = {"optimizer": optimizer, "init": "zeros", **OPTIMIZERS[optimizer]}
    twins = Twins([(5, 3), (N, 1)], [1, 0, 1], "mean", learning_rate=0.5, **arguments)
    twins.bags.weights[1][array(ids), 0] = np.array(ids) % 251 / 64
    for row in ALIASES:
        twins.row((1, row))
    for step in range(3):
        twins.step(rng, draw_batch(rng, [EDGES, 5, ids], 100, weighted=step), 1e-4)
        if twins.bags.weights[0].context.device_type == "cpu":
            twins.bags.save(tmp_path / "bags")
            twins.bags = EmbeddingBags.load(tmp_path / "bags")


@quick
@needs(9)
def test_a_fully_written_table():
    bags = EmbeddingBags([(N, 1)], dtype="float16", learning_rate=1, init="zeros")
    table = fill(bags.weights[0], PERIOD)
    ids = np.concatenate([EDGES, EDGES, np.random.default_rng(0).integers(0, N, 10**6)])
    with adds_less_than(GIB // 4):
        out = train(bags, (ids, np.arange(0, len(ids) + 1, 4)))
    same(out[:, 0], (ids % 251).reshape(-1, 4).sum(axis=1).astype("float16"))
    rows, uses = np.unique(ids, return_counts=True)
    same(bags.rows(0, rows)[:, 0], (rows % 251 - uses).astype("float16"))
    with refused(IndexError, f"feature 0, sample 1, is {N}, but table 0 has {N} rows"):
        bags([N - 1, N], [0, 1, 2])
    table[rows, 0] = rows % 251
    assert_periodic(table, PERIOD)


@pytest.mark.cpu_only
@needs(9)
def test_initial_values_past_2_to_the_32_rows():
    fixed, growing = (EmbeddingBags([(rows, 1)], dtype="float16", seed=0) for rows in (N, None))
    ids = [*EDGES, *ALIASES]
    same(fixed.rows(0, ids), growing.rows(0, ids).asnumpy())
    assert len(np.unique(fixed.rows(0, ids).asnumpy())) == len(ids)


@needs(13)
def test_quantising_a_table_of_more_than_2_to_the_32_elements():
    rows, width = 2**22 + 500, 1024
    bags = EmbeddingBags([(rows, width)], dtype="float16", seed=0)
    ids = [0, 2**21 - 1, 2**21, 2**22 - 1, 2**22, rows - 1]
    small = EmbeddingBags([(len(ids), width)], dtype="float16")
    small.weights[0] = bags.rows(0, ids)
    want = small.quantize("int8")(range(len(ids)), range(0, len(ids) + 1, 2))
    same(bags.quantize("int8")(ids, range(0, len(ids) + 1, 2)), want.asnumpy())


@pytest.mark.parametrize("pooling", ["sum", "none"])
@needs(9)
def test_an_output_of_more_than_2_to_the_32_elements(pooling):
    samples, width = 2**22 + 1000, 1024
    bags = EmbeddingBags([(251, width)], pooling=pooling, dtype="float16")
    bags.weights[0] = PERIOD[:, None]
    out = bags(np.arange(samples) % 251, np.arange(samples + 1))
    assert out.size > 2**32
    for first in range(0, samples, 251 * 4096):
        assert_periodic(out[first : first + 251 * 4096, ::1023], np.repeat(PERIOD, 2))


@needs(18, gpu=34)
def test_an_output_gradient_of_more_than_2_to_the_32_elements():
    samples, width = 2**22 + 1000, 1024
    bags = EmbeddingBags([(251, width)], init="zeros", learning_rate=1)
    ids = np.arange(samples) % 251
    with autograd.record():
        out = bags(ids, np.arange(samples + 1))
    dy, chosen = nd.zeros(out.shape), [0, 2**21, 2**22 - 1, 2**22, samples - 1]
    dy[array(chosen)] = np.arange(1, 6)[:, None]
    out.backward(dy)
    want = np.zeros((251, width), "float32")
    np.subtract.at(want, ids[chosen], np.arange(1, 6)[:, None])
    same(bags.weights[0], want)


@pytest.mark.cpu_only
@needs(2)
def test_more_than_2_to_the_32_ids_in_a_call():
    bags = EmbeddingBags([(9, 1)], dtype="float64")
    bags.weights[0] = 10.0 ** np.arange(9)[:, None] * (np.arange(9) > 0)[:, None]
    ids = nd.zeros(N, dtype="int32")
    ids[array(EDGES)] = np.arange(1, 9)
    same(bags(ids, [0, 2**31, 2**32 + 1, N]), [[110], [1_111_000], [110_000_000]])
    ids[2**32 + 7] = 9
    with refused(IndexError, rf"indices\[{2**32 + 7}\], in feature 0, sample 2, is 9"):
        bags(ids, [0, 2**31, 2**32 + 1, N])


@pytest.mark.cpu_only
@needs(10, disk=9)
def test_a_growing_table_of_more_than_2_to_the_32_elements_is_saved_and_loaded(tmp_path):
    count, width = 2**22 + 1000, 1024
    bags = EmbeddingBags([(None, width)], dtype="float16", init="zeros", learning_rate=1)
    keys = np.arange(count) * (2**41 + 1) - 2**62
    with adds_less_than(1.1 * count * width * 2):
        for part in np.array_split(np.arange(count), 50):
            train(bags, (keys[part], [0, len(part)], part % 251))
    path = tmp_path / "bags"
    bags.save(path)
    del bags
    loaded = EmbeddingBags.load(path)
    same(loaded.keys(0), keys)
    chosen = np.array([0, 1, 2**21 - 1, 2**21, 2**22 - 1, 2**22, 2**22 + 1, count - 1])
    same(loaded.rows(0, keys[chosen]), np.repeat(-(chosen[:, None] % 251), width, 1).astype("f2"))


@quick
@pytest.mark.cpu_only
@needs(1)
def test_edits_deltas_and_mapping_past_2_to_the_32_rows(tmp_path):
    bags = EmbeddingBags(
        [Table(N, 1, pooling="max", padding_idx=N - 2)], init="zeros", learning_rate=1
    )
    bags.upsert(0, EDGES, np.arange(1, len(EDGES) + 1)[:, None])
    bags.save(tmp_path / "base")
    train(bags, ([N - 2, *EDGES], [0, len(EDGES) + 1]), [[-10]])
    bags.save_delta(tmp_path / "delta")
    mapped = EmbeddingBags.load(tmp_path / "base", mmap_mode="r")
    mapped.apply_delta(tmp_path / "delta")
    want = [*range(1, len(EDGES)), len(EDGES) + 10, 0, 0]
    same(mapped.rows(0, [*EDGES, *ALIASES]), np.array(want, "float32")[:, None])


@pytest.mark.cpu_only
@needs(2)
def test_a_billion_keys_pass_through_ten_million_rows():
    capacity, batch, steps, odd = 10**7, 250_000, 4000, np.uint64(0x9E3779B97F4A7C15)
    bags = EmbeddingBags(
        [Table(None, 8, capacity=capacity)], None, "sum", "adagrad", 1, eps=0, seed=0
    )
    initial, process = EmbeddingBags([(None, 8)], seed=0), psutil.Process()
    offsets, regulars, resident = np.arange(batch + 1001), -np.arange(1, 1001), []

    def keys_of(step):
        return (np.arange(step * batch, (step + 1) * batch, dtype="uint64") * odd).view("int64")

    for step in range(steps):
        train(bags, (np.concatenate([keys_of(step), regulars]), offsets))
        if step % 100 == 99:
            resident.append(process.memory_info().rss)
    assert max(resident) - resident[0] < 32 * 2**20
    stats = bags.stats(0)
    assert stats["admitted"] == 10**9 + 1000 == stats["evicted"] + stats["rows"]
    assert 0.9 * capacity <= stats["rows"] <= capacity
    # Adagrad's n-th step on a gradient of 1 is 1 / sqrt(n).
    for keys, updates in [
        *((keys_of(step)[::97], 1) for step in (steps - 1, steps - 36)),
        *((keys_of(step)[::97], 0) for step in (0, steps - 41)),
        (regulars, steps),
    ]:
        same(bags.contains(0, keys), np.full(len(keys), updates > 0))
        moved = (initial.rows(0, keys) - bags.rows(0, keys)).asnumpy()
        np.testing.assert_allclose(moved, (np.arange(1, updates + 1) ** -0.5).sum(), rtol=1e-4)
