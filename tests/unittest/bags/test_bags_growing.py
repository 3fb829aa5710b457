"""EmbeddingBags: growing tables."""

import numpy as np
import pytest

import widend as mx
from support.bags import OPTIMIZERS, POOLINGS, Twins, draw_batch, train, trained
from support.helpers import FLOATS, array, linux_only, preloading, refused, run_python, same
from widend import autograd
from widend.embedding import EmbeddingBags

# Any two of these are equal in some part of their bits.
KEYS = [0, 1, -1, 2**31, 2**32, 2**32 + 1, -(2**32), 2**53, 2**53 + 1, 2**63 - 1, -(2**63)]


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_any_int64_is_a_key_beside_fixed_tables(optimizer, pooling):
    rng = np.random.default_rng(0)
    tables = [(None, 9), (4, 9), (None, 9)]
    twins = Twins(tables, [0, 1, 2, 0], pooling, optimizer, **OPTIMIZERS[optimizer])
    for step in range(4):
        twins.step(rng, draw_batch(rng, [KEYS, 4, KEYS, KEYS], 3, 3, weighted=step % 2), 1e-5)
    for t in (0, 2):
        stored = twins.bags.keys(t).asnumpy().tolist()
        assert sorted(stored) == sorted(key for table, key in twins.rows if table == t)


@pytest.mark.parametrize("init", ["uniform", "zeros"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_growing_table_trains_to_the_same_bits_as_a_fixed_one(dtype, init):
    arguments = {"choices": [50], "optimizer": "lamb", "dtype": dtype, "init": init}
    fixed, growing = (trained([(rows, 21)], **arguments) for rows in (50, None))
    assert growing.rows(0, range(50)).asnumpy().tobytes() == fixed.weights[0].asnumpy().tobytes()


def test_the_order_of_arrival_does_not_matter():
    def after(order):
        bags = EmbeddingBags([(None, 5)], optimizer="adagrad", seed=2)
        for key in order:
            train(bags, ([key], [0, 1]))
        same(bags.keys(0), order)
        return bags.rows(0, KEYS).asnumpy()

    same(after(KEYS), after(KEYS[::-1]))
    assert len(np.unique(after(KEYS), axis=0)) == len(KEYS)


def test_only_training_stores_a_key():
    bags = EmbeddingBags([(None, 3), (None, 3)], learning_rate=0)
    unseen = bags(KEYS, [0, 5, 11]).asnumpy()
    with autograd.record():
        bags(KEYS, [0, 5, 11])
    assert (bags.rows(0, KEYS).asnumpy() != bags.rows(1, KEYS).asnumpy()).all()
    assert bags.keys(0).size == bags.keys(1).size == 0
    train(bags, (KEYS, [0, 5, 11]))
    same(bags.keys(1), KEYS[5:])
    same(bags(KEYS, [0, 5, 11]), unseen)


def test_a_refused_batch_stores_no_key():
    bags = EmbeddingBags([(None, 3), (2, 3)])
    with refused(IndexError, "feature 1, sample 0, is 2"):
        train(bags, ([7, 2], [0, 1, 2]))
    assert bags.keys(0).size == 0


def test_int32_keys_keep_their_sign():
    bags = EmbeddingBags([(None, 3)])
    train(bags, (np.array([-5], "int32"), [0, 1]))
    same(bags.keys(0), [-5])
    same(bags.rows(0, array([-5], "int32")), bags([-5], [0, 1]).asnumpy())


def test_a_key_may_arrive_between_a_call_and_its_backward():
    bags = EmbeddingBags([(None, 1)], init="zeros", learning_rate=1)
    with autograd.record():
        early = bags([5, 6], [0, 2])
    train(bags, ([7, 6], [0, 2]))
    early.backward()
    same(bags.keys(0), [7, 6, 5])
    same(bags.rows(0, [5, 6, 7]), [[-1], [-2], [-1]])


def test_two_calls_share_a_new_key_and_weights_get_its_gradient():
    bags, weight = EmbeddingBags([(None, 4)], optimizer="adagrad"), mx.nd.ones(1)
    start = bags.rows(0, 9).asnumpy()
    weight.attach_grad()
    with autograd.record():
        out = bags([9], [0, 1], weight) + bags([9], [0, 1])
    out.backward()
    same(bags.keys(0), [9])
    same(bags.rows(0, 9), start - np.float32(0.01), 1e-6)
    same(weight.grad, [start.sum()], 1e-6)


def test_a_million_keys_keep_their_rows_as_the_table_grows():
    rng = np.random.default_rng(1)
    pool = np.unique([rng.integers(-(2**63), 2**63, 500_000), np.arange(500_000) << 32])
    bags = EmbeddingBags([(None, 5)], init="zeros", learning_rate=1)
    counts = np.zeros(len(pool), "float32")
    for size in (1, 300, 20_000, 100_000, 700_000, 3, 900_000):
        chosen = rng.integers(0, len(pool), size)
        np.add.at(counts, chosen, 1)
        train(bags, (pool[chosen], np.append(np.arange(0, size, 7), size)))
    same(bags.rows(0, pool), np.repeat(0 - counts[:, None], 5, axis=1))
    same(np.sort(bags.keys(0).asnumpy()), pool[counts > 0])


@linux_only
@pytest.mark.parametrize(
    "width, optimizer, row_bytes", [(1, "sgd", 4), (16, "rowwise_adagrad", 68), (8, "adam", 96)]
)
@pytest.mark.measures_memory
def test_memory_follows_the_keys_even_while_the_table_grows(width, optimizer, row_bytes):
    run_python(
        f"""
        def step(bags, first):
            with autograd.record():
                out = bags(np.arange(first, first + 50_000) * 7919, [0, 50_000])
            out.backward()
        make = lambda: mx.embedding.EmbeddingBags([(None, {width})], optimizer="{optimizer}")
        step(make(), 0)
        bags, start, mappings = make(), resident(), len(open("/proc/self/maps").readlines())
        for first in range(0, 5_000_000, 50_000):
            peak = resident() - start + peak_during(lambda: step(bags, first))
            assert peak < (1.5 * {row_bytes} + 32) * (first + 50_000) + 8 * MIB, (first, peak)
        assert len(open("/proc/self/maps").readlines()) < mappings + 50
        """
    )


@linux_only
@pytest.mark.parametrize("kernel, event", [("old", "moved"), ("failing", "failed")])
def test_rows_survive_growth_on_any_kernel(kernel, event, tmp_path):
    code = """
        bags = mx.embedding.EmbeddingBags([(None, 25)], init="zeros", learning_rate=1)
        ends = np.unique((1.3 ** np.arange(50)).astype(int))
        for first, end in zip(ends, ends[1:]):
            with autograd.record():
                out = bags(np.arange(first, end), [0, end - first], np.arange(first, end))
            out.backward()
        assert (bags.rows(0, np.arange(end)).asnumpy() == -np.arange(end)[:, None]).all()
        """
    events = run_python(code, **preloading("mremap_mock", tmp_path), MOCK_KERNEL=kernel)
    assert set(events.split()) == {event}


def test_a_growing_table_is_no_array():
    bags = EmbeddingBags([(None, 3), (2, 3)])
    with refused(ValueError, r"growing table.* rows\(0, ids\) and keys\(0\)"):
        bags.weights[0]
    with refused(ValueError, "table 1 is not a growing table"):
        bags.keys(1)


@pytest.mark.gpu
def test_a_gpu_refuses_growing_tables(tmp_path):
    with refused(ValueError, "table 1 is a growing table .* only the CPU"):
        EmbeddingBags([(2, 3), (None, 3)], ctx=mx.gpu())
    EmbeddingBags([(None, 3)]).save(tmp_path / "bags")
    with refused(ValueError, "table 0 is a growing table .* only the CPU"):
        EmbeddingBags.load(tmp_path / "bags", mx.gpu())
