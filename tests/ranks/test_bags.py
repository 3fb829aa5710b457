"""ShardedEmbeddingBags: training, preprocessing and faults."""

import numpy as np
import pytest
from mpi4py import MPI

import widend as mx
from support.bags import OPTIMIZERS, POOLINGS, close, draw_gradient
from support.helpers import array, refused, same
from support.meshes import LAST, RANK, RANKS, mesh_of, sent_by
from support.sharded_bags import SHARDINGS, Pair, own_part
from widend import autograd, nd
from widend.dist import ShardedEmbeddingBags
from widend.embedding import EmbeddingBags

each_sharding = pytest.mark.parametrize("sharding", SHARDINGS)

# With fewer rows or columns than ranks, too.
TABLES = [(23, 5), (2, 70), (9, 1), (400, 19)]
KEYS = np.array([-(2**63), -7, -1, 0, 1, 2, 3, 2**32 + 1, 2**62 + 5, 2**63 - 1])
GIANT = np.array([0, 1, 2**31, 2**32 - 1, 2**32, 2**32 + 1, 2**33 + 5, 2**34 + 6])


@pytest.mark.each_device
@each_sharding
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_trains_as_the_unsharded_one(sharding, optimizer):
    pair = Pair(
        TABLES,
        sharding,
        feature_table_map=[3, 0, 1, 2, 0],
        optimizer=optimizer,
        **OPTIMIZERS[optimizer],
    )
    pair.check()
    for samples in (7, 1, 0, 9):
        pair.step(samples=samples)


@pytest.mark.each_device
@each_sharding
@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_every_pooling_and_dtype(sharding, pooling, dtype):
    tables = [(rows, 8 if pooling == "none" else width) for rows, width in TABLES]
    options = {
        "optimizer": "rowwise_adagrad",
        "max_norm": 0.6,
        "gradient_clipping": True,
        "max_gradient": 0.5,
    }
    pair = Pair(
        tables, sharding, feature_table_map=[0, 1, 2, 3, 1], pooling=pooling, dtype=dtype, **options
    )
    tolerance = {"float32": 1e-5, "float64": 1e-13, "float16": 4e-3, "bfloat16": 3e-2}[dtype]
    for weighted in (False, True):
        pair.step(tolerance, weighted=weighted, dtype="int32")


@each_sharding
def test_stochastic_rounding_makes_the_same_choices(sharding):
    pair = Pair(TABLES, sharding, dtype="bfloat16", learning_rate=2**-12)
    before = pair.whole.weights[0].asnumpy()
    for _ in range(3):
        pair.step(1e-2)
    pair.check(0)
    assert (pair.whole.weights[0].asnumpy() != before).any()


@each_sharding
@pytest.mark.parametrize(
    "optimizer, init", [("adam", "zeros"), ("partial_rowwise_lamb", "uniform")]
)
def test_growing_tables_and_ids_past_2_to_the_32(sharding, optimizer, init):
    rows = 2**34 + 7 if init == "zeros" else None
    pair = Pair(
        [(None, 6), (rows, 3)], sharding, [KEYS, GIANT], optimizer=optimizer, init=init, eps=0.01
    )
    for _ in range(3):
        pair.step(samples=6, longest=3)
    held = MPI.COMM_WORLD.allgather(pair.sharded.keys(0).asnumpy())
    assert set(np.concatenate(held)) == set(pair.whole.keys(0).asnumpy())
    if sharding == "row":
        assert (held[RANK] % RANKS == RANK).all()


@each_sharding
def test_long_bags_and_hot_rows(sharding):
    Pair([(3000, 4), (3, 4)], sharding, pooling="mean", dtype="float64").step(
        1e-12, samples=3, longest=4000
    )
    Pair([(3, 4)], sharding, optimizer="lars").step(samples=1500, longest=2)


def test_a_rank_holds_its_rows_or_columns_and_no_more():
    whole = EmbeddingBags([(101, 7)], seed=1).weights[0].asnumpy()
    by_row, by_column = (
        ShardedEmbeddingBags([(101, 7)], mesh_of(), s, seed=1) for s in ("row", "column")
    )
    same(by_row.weights[0], whole[RANK::RANKS])
    same(by_column.weights[0], np.array_split(whole, RANKS, 1)[RANK])
    assert by_row.shardings == ["row"] and "sharding='row'" in repr(by_row)


def test_without_a_seed_all_ranks_take_the_first_ones():
    mx.random.seed(0)
    whole = EmbeddingBags([(9, 2)])
    mx.random.seed(RANK)
    same(
        ShardedEmbeddingBags([(9, 2)], mesh_of()).rows(0, np.arange(9)), whole.weights[0].asnumpy()
    )


@pytest.mark.each_device
@each_sharding
@pytest.mark.parametrize("pooling", POOLINGS)
def test_calls_in_one_graph_make_one_update_and_weights_get_their_gradient(sharding, pooling):
    limit = {"max_unique_ids_per_partition": 3, "gradient_clipping": True, "max_gradient": 0.75}
    pair = Pair([(23, 5), (9, 5)], sharding, pooling=pooling, optimizer="adagrad", **limit)
    calls = [pair.draw(weighted=True) for _ in range(2)]
    dys = [draw_gradient(pair.rng, pair.whole(*batch).shape).astype("f4") for batch, _, _ in calls]
    whole, own = ([array(call[side].weights) for call in calls] for side in (0, 1))
    for weights in whole + own:
        weights.attach_grad()
    with autograd.record():
        outs = [pair.whole(c[0].ids, c[0].offsets, w) for c, w in zip(calls, whole, strict=True)]
    autograd.backward(outs, [*map(array, dys)])
    with autograd.record():
        batches = [
            pair.sharded.preprocess(c[1].ids, c[1].offsets, w)
            for c, w in zip(calls, own, strict=True)
        ]
        outs = [pair.sharded(batch) for batch in batches]
    autograd.backward(
        outs, [array(dy[c[2]]) for dy, c in zip(dys, calls, strict=True)], retain_graph=True
    )
    pair.check(1e-5)
    for call, got, want in zip(calls, own, whole, strict=True):
        close(got.grad, want.grad.asnumpy()[own_part(call[0], 2)[1]], 1e-5)
    with refused(RuntimeError, "updated or overwritten since"):
        autograd.backward(outs)


def test_without_an_optimizer_a_ranks_rows_get_the_gradient():
    pair = Pair([(11, 3)], "row", optimizer=None)
    for bags in (pair.sharded, pair.whole):
        bags.weights[0].attach_grad(stype="row_sparse")
    pair.step()
    close(pair.sharded.weights[0].grad, pair.whole.weights[0].grad.asnumpy()[RANK::RANKS], 1e-6)
    assert pair.whole.weights[0].grad.asnumpy().any()


def test_ranks_may_combine_their_results_in_different_orders():
    models = [
        ShardedEmbeddingBags([(2, 1)], mesh_of(), init="zeros", learning_rate=1) for _ in range(2)
    ]
    with autograd.record():
        x, y, z = (
            bags(bags.preprocess([row], [0, 1]))
            for bags, row in zip(models * 2, [0, 0, 1], strict=False)
        )
        terms = [x, 10 * y, 100 * z]
        loss = nd.add_n(*terms[::-1], 0 * y) if LAST else nd.add_n(*terms)
    loss.backward()
    same(nd.concat(*(bags.rows(0, [0, 1]) for bags in models)) / -RANKS, [[1, 10], [100, 0]])


def partitions(own):
    """For one table and feature: each owner's (id, sample) entries, sorted."""
    samples = np.repeat(np.arange(len(own.offsets) - 1), np.diff(own.offsets))
    entries = sorted(set(zip(own.ids.tolist(), samples.tolist(), strict=True)))
    return [[entry for entry in entries if entry[0] % RANKS == rank] for rank in range(RANKS)]


@pytest.mark.each_device
@each_sharding
@pytest.mark.parametrize("pooling", ["mean", "none"])
@pytest.mark.parametrize("ids, unique", [(1, None), (None, 1), (7, 3)])
def test_minibatches_change_no_result(sharding, pooling, ids, unique):
    limits = {"max_ids_per_partition": ids, "max_unique_ids_per_partition": unique}
    pair = Pair([(17, 3), (2, 3)], sharding, pooling=pooling, optimizer="adam", eps=0.01, **limits)
    for _ in range(2):
        batch = pair.step(samples=13, longest=12, weighted=True)
        assert MPI.COMM_WORLD.allgather(batch.num_minibatches) == [batch.num_minibatches] * RANKS
        assert batch.num_minibatches > 1 and not batch.stats.id_drop_counters.any()


def test_one_ranks_excess_decides_the_number_of_minibatches():
    bags = ShardedEmbeddingBags([(100, 2)], mesh_of(), max_ids_per_partition=4)
    for count, minibatches in [(4, 1), (5, 2), (9, 3)]:
        ids = np.arange(count) * RANKS if LAST else np.arange(0)
        assert bags.preprocess(ids, [0, len(ids)]).num_minibatches == minibatches


@pytest.mark.parametrize("pooling", ["mean", "none"])
@pytest.mark.parametrize("ids, unique", [(5, None), (None, 2), (4, 3), (None, None)])
def test_stats_and_dropping(pooling, ids, unique):
    limits = {
        "max_ids_per_partition": ids,
        "max_unique_ids_per_partition": unique,
        "allow_id_dropping": True,
    }
    pair = Pair([(19, 2)], "row", pooling=pooling, **limits)
    batch, own, rows = pair.draw(samples=16, longest=9)
    kept = set()
    for source, _, numbers in (own_part(batch, 1, rank) for rank in range(RANKS)):
        for part in partitions(source):
            lowest = sorted({id for id, _ in part})[:unique]
            kept |= {(id, numbers[sample]) for id, sample in part[:ids] if id in lowest}
    samples = np.repeat(np.arange(16), np.diff(batch.offsets))
    batch.weights = np.array([use in kept for use in zip(batch.ids, samples, strict=True)], "f4")

    prepared = pair.sharded.preprocess(*own)
    stats, parts = prepared.stats, partitions(own)
    assert prepared.num_minibatches == 1
    assert stats.max_ids_per_partition.tolist() == [[len(part) for part in parts]]
    assert stats.max_unique_ids_per_partition.tolist() == [[len(dict(part)) for part in parts]]
    assert stats.required_buffer_size.tolist() == [sum(map(len, parts))]
    assert stats.id_drop_counters.tolist() == [(batch.weights[own_part(batch, 1)[1]] == 0).sum()]
    assert batch.weights.all() == (ids is None and unique is None)
    with autograd.record():
        got, want = pair.sharded(prepared), pair.whole(*batch)
    autograd.backward([got, want])
    close(got, want.asnumpy()[rows], 1e-6)
    pair.check(1e-6)


def test_the_number_of_exchanges_does_not_grow_with_the_tables():
    def exchanges(count, sharding):
        bags = ShardedEmbeddingBags(
            [(10 + t, 4 + t) for t in range(count)], mesh_of(), sharding, optimizer="lamb"
        )

        def step():
            with autograd.record():
                out = bags(bags.preprocess(np.arange(count), np.arange(count + 1)))
            out.backward()

        return sent_by(step, mesh_of())[0]

    assert exchanges(1, "row") == exchanges(40, "row") == exchanges(40, "table") == 4
    assert exchanges(1, "column") == exchanges(40, "column")


def test_repeats_in_long_bags_or_without_pooling_are_sent_once():
    for pooling, offsets in [("sum", [0, 1000]), ("none", np.arange(1001))]:
        bags = ShardedEmbeddingBags([(50, 8)], mesh_of(), pooling=pooling)
        calls = [([RANK + 1] * 1000, offsets), ([RANK + 1] * 100, np.minimum(offsets, 100))]
        many, one = (sent_by(lambda c=c, b=bags: b(b.preprocess(*c)), mesh_of()) for c in calls)
        assert many == one


@pytest.mark.parametrize("sharding", ["row", "column", "table"])
def test_the_bytes_of_a_step_follow_the_documented_formula(sharding):
    tables, samples, length, width = 12, 512, 20, 24
    bags = ShardedEmbeddingBags(
        [(2**30, width)] * tables, mesh_of(), sharding, init="zeros", optimizer=None
    )
    bags.weights[0].attach_grad(stype="row_sparse")
    ids = np.random.default_rng(RANK).integers(0, 2**12, tables * samples * length) * 257

    def step():
        with autograd.record():
            out = bags(bags.preprocess(ids, np.arange(tables * samples + 1) * length))
        out.backward()

    measured = MPI.COMM_WORLD.allreduce(sent_by(step, mesh_of())[1]) / RANKS
    owners = {"row": RANKS * (1 - (1 - 1 / RANKS) ** length), "column": RANKS, "table": 1}[sharding]
    copies, columns = (RANKS, width / RANKS) if sharding == "column" else (1, width)
    per_bag = 8 * length * copies + owners * (8 + 2 * 4 * columns)
    formula = (RANKS - 1) * (24 * tables + tables * samples * per_bag / RANKS)
    assert measured == pytest.approx(formula, rel=0.01)


@pytest.mark.parametrize(
    "arguments, kind, message",
    [
        (
            ([9, 1], [0, 1, 2]),
            IndexError,
            r"indices\[0\], in feature 0, sample 0, is 9, but table 0 has 9 rows",
        ),
        (([1, 1], [0, 2]), ValueError, "`offsets` has 2 entries"),
        (([1, 1], [0, 1, 2], [1.0]), ValueError, "`per_sample_weights` has shape"),
        (([0.5, 1], [0, 1, 2]), TypeError, "must hold integers"),
    ],
)
def test_a_bad_batch_on_one_rank_raises_on_all(arguments, kind, message):
    pair = Pair([(9, 2), (4, 2)], "row")
    with refused(kind, message + ("" if LAST else rf".*\(on rank {RANKS - 1}\)")):
        pair.sharded.preprocess(*(arguments if LAST else ([1, 1], [0, 1, 2])))
    pair.step()


@each_sharding
def test_a_failed_backward_on_one_rank_changes_no_table(sharding):
    pair = Pair(TABLES, sharding, optimizer="adam", eps=0.01)
    with autograd.record():
        out = pair.sharded(pair.sharded.preprocess(*pair.draw()[1]))
    with refused(ValueError, "but its gradient is"):
        out.backward(nd.ones((99, 1)) if LAST else None)
    pair.check(0)
    pair.step()


def test_an_update_that_one_rank_has_no_memory_for_changes_no_table():
    bags = ShardedEmbeddingBags([(2**36, 4)], mesh_of(), init="zeros")
    ids = np.append(np.arange(RANKS), np.arange(1, 20000) * RANKS + RANKS - 1)
    with autograd.record():
        out = bags(bags.preprocess(ids, [0, len(ids)]))
    try:
        if LAST:  # The gradient is small, but sorting the ids takes more.
            mx.storage.configure(memory_limit=0)
        with refused(MemoryError, "WIDEND_MEMORY_LIMIT|memory_limit"):
            out.backward(retain_graph=True)
    finally:
        mx.storage.configure()
    assert not bags.rows(0, ids).asnumpy().any()
    out.backward()
    same(bags.rows(0, ids), np.full((len(ids), 4), -0.01 * RANKS, "f4"), 1e-6)


def test_ranks_that_disagree_are_told_so():
    with refused(ValueError, "`sharding` must be one of"):
        ShardedEmbeddingBags([(4, 2)], mesh_of(), "rows" if LAST else "row")
    with refused(ValueError, "`max_ids_per_partition` must be at least 1"):
        ShardedEmbeddingBags([(4, 2)], mesh_of(), max_ids_per_partition=0)
    with refused(MemoryError, "table 0"):
        ShardedEmbeddingBags([(2**42, 2)], mesh_of(), "table")
    bags, others = (ShardedEmbeddingBags([(4, 2)], mesh_of()) for _ in range(2))
    batches = [bags.preprocess([1], [0, 1]) for _ in range(2)]
    with refused(ValueError, "other bags"):
        others(batches[0])
    with refused(TypeError, "preprocess"):
        bags([1])
    with refused(IndexError, "is 4, but table 0 has 4 rows"):
        bags.rows(0, [4] if LAST else [])
    if RANKS == 1:
        return
    with refused(ValueError, r"\(5, 2\)"):
        ShardedEmbeddingBags([(4 + LAST, 2)], mesh_of())
    with refused(ValueError, "lookup of batch .* lookup of batch"):
        bags(batches[LAST])
    own = others if LAST else bags
    for call in [
        lambda: own.preprocess([1], [0, 1]),
        lambda: own.rows(0, [1]),
        lambda: own.save("unwritten"),
    ]:
        with refused(ValueError, "same calls"):
            call()
    bags.learning_rate = 1 + LAST
    with autograd.record():
        out = bags(batches[0])
    with refused(ValueError, "learning rate 1.0.*learning rate 2.0"):
        out.backward()


@pytest.mark.each_device
@each_sharding
def test_a_step_applies_the_sum_of_several_backward_passes(sharding):
    settings = {"optimizer": "lamb", "seed": 1, "update": "step"}
    sharded, whole = (
        ShardedEmbeddingBags([(9, 5)], mesh_of(), sharding, **settings),
        EmbeddingBags([(9, 5)], **settings),
    )

    def backward(call, *inputs):
        with autograd.record():
            loss = call(*inputs).sin().sum()
        loss.backward()

    backward(sharded, sharded.preprocess([0], [0, 1]))
    sharded.zero_grad()
    for shift in range(3):
        backward(sharded, sharded.preprocess([RANK + shift, 8], [0, 2]))
        for rank in range(RANKS):
            backward(whole, [rank + shift, 8], [0, 2])
    sharded.step(), sharded.step(), whole.step()
    close(sharded.rows(0, range(9)), whole.weights[0].asnumpy(), 1e-5)


@pytest.mark.each_device
@pytest.mark.parametrize("average", [False, True])
def test_dense_gradients_are_summed_over_the_ranks(average):
    parameters = [nd.zeros((2, 3)), nd.zeros(0), nd.zeros(2, dtype="float16"), nd.zeros(())]
    for number, parameter in enumerate(parameters):
        parameter.attach_grad()
        parameter.grad[...] = number + RANK
    mx.dist.all_reduce_gradients([*parameters, parameters[0]], mesh_of(), average)
    for number, parameter in enumerate(parameters):
        total = (number + np.arange(RANKS)).sum() / (RANKS if average else 1)
        same(parameter.grad, np.full(parameter.shape, total, parameter.dtype))
    with refused(ValueError, r"parameters\[0\] has no dense gradient"):
        mx.dist.all_reduce_gradients(nd.zeros(1) if LAST else parameters[0], mesh_of())
