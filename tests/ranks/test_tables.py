"""Table settings, edits, policies and deltas of sharded bags."""

import os

import numpy as np
import pytest

from support.bags import Batch, close, draw_gradient, train
from support.helpers import array, refused, same
from support.meshes import LAST, RANK, RANKS, mesh_of
from support.sharded_bags import SHARDINGS, Pair, own_part, shared_folder
from widend import _cli, autograd
from widend.dist import ShardedEmbeddingBags
from widend.embedding import EmbeddingBags, Table

each_sharding = pytest.mark.parametrize("sharding", SHARDINGS)
KEYS = np.array([-(2**63), -7, -1, 2**32 + 1, 2**63 - 1, *range(25)])
FAR = np.array([0, 7, 2**32 + 1, 2**34 - 1, *range(2**33, 2**33 + 9)])


def same_counts(pair, table):
    assert pair.sharded.stats(table) | {"bytes": 0} == pair.whole.stats(table) | {"bytes": 0}
    same(
        pair.sharded.contains(table, KEYS[RANK:]), pair.whole.contains(table, KEYS[RANK:]).asnumpy()
    )


@each_sharding
@pytest.mark.parametrize("limits", [{}, {"max_ids_per_partition": 3}])
@pytest.mark.parametrize("pooled", [True, False])
def test_settings_mean_what_they_do_unsharded(sharding, limits, pooled):
    poolings = ["max", "mean", "sum", "max"] if pooled else ["none"] * 4
    tables = [
        Table(9, 5, pooling=poolings[0], init="zeros", padding_idx=2),
        Table(
            4, 5, pooling=poolings[1], init=("normal", 2), learning_rate_scale=0.5, padding_idx=0
        ),
        Table(None, 5, pooling=poolings[2], ttl=2, admit_after=3, unseen="zeros"),
        Table(6, 5, pooling=poolings[3], learning_rate_scale=0),
    ]
    choices = [np.arange(9), np.arange(4), KEYS[:9], np.arange(6)]
    pair = Pair(tables, sharding, choices, optimizer="rowwise_adagrad", **limits)
    pair.pooled = pooled
    for step in range(5):
        pair.step(weighted=step % 2)
        same_counts(pair, 2)
    batch, own, rows = pair.draw(weighted=True)
    scales = [array(each.weights) for each in (batch, own)]
    for each in scales:
        each.attach_grad()
    dy = draw_gradient(pair.rng, pair.whole(*batch).shape)
    train(pair.whole, Batch(batch.ids, batch.offsets, scales[0]), dy)
    with autograd.record():
        out = pair.sharded(pair.sharded.preprocess(own.ids, own.offsets, scales[1]))
    out.backward(array(dy[rows], "float32"))
    close(scales[1].grad, scales[0].grad.asnumpy()[own_part(batch, 4)[1]], 1e-5)


def test_only_some_ranks_may_have_weights():
    bags = ShardedEmbeddingBags([(9, 1)], mesh_of(), init="zeros", learning_rate=1)
    train(bags, [bags.preprocess(range(9), [0, 9], np.full(9, 3.0) if LAST else None)])
    same(bags.rows(0, range(9)), np.full((9, 1), -2 - RANKS, "float32"))


@each_sharding
def test_edits_take_the_keys_of_all_ranks(sharding):
    pair = Pair([(9, 5), (None, 2)], sharding, [np.arange(9), KEYS], optimizer="adam")
    pair.step()
    for table, width in [(0, 5), (1, 2)]:
        ids = [pair.choices[table][rank : 3 * rank] for rank in range(RANKS)]
        rows = [pair.rng.normal(size=(len(own), width)) for own in ids]
        pair.sharded.upsert(table, ids[RANK], rows[RANK])
        pair.whole.upsert(table, np.concatenate(ids), np.concatenate(rows))
    pair.sharded.remove(1, KEYS[RANK : RANK + 1]), pair.whole.remove(1, KEYS[:RANKS])
    same_counts(pair, 1), same_counts(pair, 0)
    with refused(ValueError, "not finite"):
        pair.sharded.upsert(1, [3, 4], [[1, 1], [1, np.inf if LAST else 1]])
    with refused(IndexError, "is 9, but table 0"):
        pair.sharded.upsert(0, [9 if LAST else 0], np.ones((1, 5)))
    pair.step()


def test_ranks_take_equal_shares_of_a_capacity():
    bags = ShardedEmbeddingBags([Table(None, 2, capacity=20 * RANKS + RANKS - 1)], mesh_of())
    for step in range(9):
        ids = np.arange(10) + 10 * (step * RANKS + RANK)
        train(bags, [bags.preprocess(ids, [0, 10])])
    assert sorted(bags.keys(0).asnumpy()) == [*range(70 * RANKS + RANK, 90 * RANKS, RANKS)]


@each_sharding
def test_deltas_reach_bags_in_any_layout(sharding, tmp_path):
    folder = shared_folder(tmp_path)
    base, folded, *deltas = (os.path.join(folder, name) for name in ("base", f"f{RANK}", "1", "2"))
    tables = [(23, 5), Table(None, 3, ttl=3, admit_after=2), Table(2**34, 2, init="zeros")]
    pair = Pair(tables, sharding, [np.arange(23), KEYS, FAR], optimizer="partial_rowwise_adam")
    pair.step(), pair.step(), pair.sharded.save(base)
    pair.step(), pair.step(), pair.sharded.save_delta(deltas[0])
    if RANK == 0 and pair.sharded.weights[2].size:
        pair.sharded.weights[2][0] *= 1  # The next delta has all of this table, from every rank.
    pair.step(), pair.sharded.save_delta(deltas[1])
    with refused(ValueError, "is a checkpoint, which the deltas need"):
        pair.sharded.save_delta(base)
    assert _cli.main(["compact", base, "-o", folded]) == 0
    mapped = EmbeddingBags.load(folded, mmap_mode="r")
    followers = [ShardedEmbeddingBags.load(base, mesh_of(), own) for own in SHARDINGS[:3]]
    for follower in (mapped, EmbeddingBags.load(base), *followers):
        with refused(ValueError, "skipped or repeated"):
            follower.apply_delta(deltas[1])
        follower.apply_delta(deltas[0]), follower.apply_delta(deltas[1])
        pair.check(1e-5, follower)
    assert _cli.main(["compact", base, *deltas, "-fo", folded]) == 0
    assert _cli.main(["inspect", "--verify", deltas[0]]) == 0
    followers.append(ShardedEmbeddingBags.load(folded, mesh_of(), sharding))
    for pair.sharded in followers:
        pair.whole = EmbeddingBags.load(folded)
        pair.step(), pair.step(), same_counts(pair, 1)
