"""EmbeddingBags: the fused backward pass."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.bags import (
    OPTIMIZERS,
    POOLINGS,
    Batch,
    Twins,
    close,
    draw_batch,
    draw_gradient,
    train,
    trained,
    wide,
)
from support.helpers import FLOATS, array, refused, same
from widend import MXNetError, autograd, nd
from widend._native import _bags
from widend.embedding import EmbeddingBags, _state_dict

pytestmark = pytest.mark.each_device
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-2, "bfloat16": 8e-2}
HALVES = ["float16", "bfloat16"]


def test_every_optimizer_has_a_reference():
    assert list(OPTIMIZERS) == list(_bags.optimizers())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers(optimizer, dtype):
    rng = np.random.default_rng(0)
    arguments = {"learning_rate": 0.25, "dtype": dtype, **OPTIMIZERS[optimizer]}
    twins = Twins([(6, 47), (12, 1), (5, 8)], [0, 1, 0, 2], "mean", optimizer, **arguments)
    for step in range(4):
        batch = draw_batch(rng, [6, 12, 6, 5], 3, 3, weighted=step % 2)
        twins.step(rng, batch, TOLERANCE[dtype])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_default_settings(optimizer):
    rng = np.random.default_rng(1)
    twins = Twins([(4, 5)], optimizer=optimizer, dtype="float64")
    for _ in range(3):
        twins.step(rng, draw_batch(rng, [4]), 1e-12)


@pytest.mark.parametrize("features", [[0], [0, 0]])
@pytest.mark.parametrize("max_norm", [0, 0.6])
@pytest.mark.parametrize("mode", ["none", "l2", "decouple"])
def test_rowwise_adagrad_decays_and_limits_shared_tables_or_not(mode, max_norm, features):
    rng = np.random.default_rng(2)
    decay = {"weight_decay_mode": mode, "weight_decay": 0 if mode == "none" else 0.5}
    arguments = {"learning_rate": 0.125, "max_norm": max_norm, **decay}
    twins = Twins([(20, 12)], features, optimizer="rowwise_adagrad", **arguments)
    for _ in range(3):
        twins.step(rng, draw_batch(rng, [20] * len(features)), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_width(optimizer, dtype):
    rng = np.random.default_rng(3)
    widths = [*range(1, 20), 31, 32, 33, 63, 64, 65, 100, 128, 300, 2100]
    arguments = {"learning_rate": 0.25, "dtype": dtype, **OPTIMIZERS[optimizer]}
    twins = Twins([(3, width) for width in widths], optimizer=optimizer, **arguments)
    for _ in range(2):
        twins.step(rng, draw_batch(rng, [3] * len(widths), 2, 2), TOLERANCE[dtype])


@settings(max_examples=60)
@given(st.data())
def test_any_layout(data):
    pooling = data.draw(st.sampled_from(POOLINGS))
    widths = st.just(5) if pooling == "none" else st.integers(1, 20)
    tables = data.draw(st.lists(st.tuples(st.integers(1, 30), widths), min_size=1, max_size=4))
    more = data.draw(st.lists(st.integers(0, len(tables) - 1), max_size=3))
    features = data.draw(st.permutations([*range(len(tables)), *more]))
    optimizer = data.draw(st.sampled_from(list(OPTIMIZERS)))
    clipping = data.draw(st.sampled_from([{}, {"gradient_clipping": True, "max_gradient": 0.25}]))
    twins = Twins(
        tables, features, pooling, optimizer, dtype="float64", **OPTIMIZERS[optimizer], **clipping
    )
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    for _ in range(2):
        shape = data.draw(st.tuples(st.integers(0, 4), st.integers(0, 12), st.booleans()))
        twins.step(rng, draw_batch(rng, [tables[t][0] for t in features], *shape), 1e-11)


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_with_few_uses_and_with_thousands(weighted):
    rng = np.random.default_rng(4)
    occurrences = np.repeat(np.arange(9), [1, 255, 256, 257, 2, 512, 3000, 513, 7])
    ids = np.concatenate([rng.permutation(occurrences), rng.permutation(8 - occurrences)])
    offsets = np.linspace(0, len(ids), 41).astype(int)
    twins = Twins([(9, 5), (9, 18)], optimizer="adagrad", dtype="float64")
    twins.step(rng, Batch(ids, offsets, rng.normal(size=len(ids)) if weighted else None), 1e-11)


@pytest.mark.parametrize("rows", [[3], [70_000], [5, 200_000, 300]])
def test_large_batches(rows):
    rng = np.random.default_rng(5)
    bags = EmbeddingBags([(count, 3) for count in rows], learning_rate=1, init="zeros")
    ids = np.array([rng.zipf(1.2, 60_000) * 7919 % count for count in rows])
    dy = draw_gradient(rng, (3000, 3 * len(rows)))
    train(bags, (ids.ravel(), np.arange(0, ids.size + 1, 20)), dy)
    for t, count in enumerate(rows):
        want = np.zeros((count, 3))
        np.subtract.at(want, ids[t], np.repeat(dy[:, 3 * t : 3 * t + 3], 20, axis=0))
        same(bags.weights[t], want.astype("float32"))


def test_a_gradient_is_summed_wider_than_the_table():
    bags = EmbeddingBags([(1, 1)], init="zeros", learning_rate=1)
    train(bags, ([0] * 4, range(5)), [[2.0**30], [1], [1], [-(2.0**30)]])
    same(bags.weights[0], [[-2]])


def test_rows_that_are_not_used_keep_their_weights_and_state():
    twins = Twins([(3, 4)], optimizer="adam", **OPTIMIZERS["adam"])
    rng, untouched = np.random.default_rng(6), twins.bags.weights[0][2].asnumpy()
    for row in (0, 1, 1, 0):
        twins.step(rng, Batch([row], [0, 1]), 1e-6)
    same(twins.bags.weights[0][2], untouched)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_zero_rows_move_and_zero_gradients_make_no_nan(optimizer):
    rng = np.random.default_rng(7)
    twins = Twins([(2, 4)], optimizer=optimizer, init="zeros")
    batch = Batch([0, 1], [0, 1, 2], np.array([1.0, 0]))
    for _ in range(2):
        twins.step(rng, batch, 1e-6)
    moved, still = twins.bags.weights[0].asnumpy()
    assert moved.any() and not still.any()


def test_an_eps_of_zero_makes_no_nan_and_no_huge_step():
    bags = EmbeddingBags([(1, 3)], optimizer="adagrad", eps=0, init="zeros", learning_rate=1)
    train(bags, ([0], [0, 1]), [[0, 3.0, 1e-23]])
    close(bags.weights[0], [[0, -1, 0]], 1e-3)


def test_clipping_limits_each_element_and_not_the_sum():
    bags = EmbeddingBags([(1, 3)], init="zeros", learning_rate=1, gradient_clipping=True)
    dy = array([[5, -5, 0.5]], "float32")
    with autograd.record():
        out = bags([0, 0, 0], [0, 3])
    out.backward(dy)
    same(bags.weights[0], [[-3, 3, -1.5]])
    same(dy, [[5, -5, 0.5]])


def test_the_learning_rate_can_be_set_until_backward():
    bags = EmbeddingBags([(1, 1)], init="zeros")
    assert bags.learning_rate == 0.01
    with autograd.record():
        out = bags([0], [0, 1])
    bags.learning_rate = 4
    with refused(ValueError, "`learning_rate` must be finite and at least 0"):
        bags.learning_rate = -1
    out.backward()
    assert bags.learning_rate == 4 and float(bags.weights[0]) == -4


def test_only_backward_changes_anything():
    rng = np.random.default_rng(8)
    twins = Twins([(3, 4)], optimizer="adam")
    for _ in range(3):
        batch = draw_batch(rng, [3])
        twins.bags(*batch)
        with autograd.record():
            twins.bags(*batch)
        twins.step(rng, batch, 1e-6)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_two_calls_in_one_graph_update_a_row_once(pooling):
    rng = np.random.default_rng(9)
    twins = Twins([(4, 6), (3, 6)], [0, 1, 0], pooling, "adam", learning_rate=0.25, eps=0.1)
    for _ in range(2):
        batches = [draw_batch(rng, [4, 3, 4], 3), draw_batch(rng, [4, 3, 4], 5, weighted=True)]
        dys = [draw_gradient(rng, twins.forward(batch).shape) for batch in batches]
        with autograd.record():
            first, second = (
                (twins.bags(*batch) * array(dy, "float32")).sum()
                for batch, dy in zip(batches, dys, strict=True)
            )
            loss = first + second
        twins.learn(*zip(batches, dys, strict=True))
        loss.backward()
        twins.check(1e-5)


def test_bags_train_with_each_other_and_with_dense_weights():
    users, items = (EmbeddingBags([(2, 2)], learning_rate=1) for _ in range(2))
    users.weights[0], items.weights[0], scale = [[1, 2], [0, 0]], [[0, 0], [3, 5]], nd.array([2])
    scale.attach_grad()
    with autograd.record():
        user = users([0], [0, 1])
        score = (user * items([1], [0, 1])).sum() * scale + user.sum()
    score.backward()
    same(users.weights[0], [[-6, -9], [0, 0]])
    same(items.weights[0], [[0, 0], [1, 1]])
    same(scale.grad, [13])


def test_the_output_gradient_may_be_part_of_the_table():
    bags = EmbeddingBags([(2, 1)], learning_rate=1)
    bags.weights[0] = [[1], [10]]
    with autograd.record():
        out = bags([1, 0], [0, 1, 2])
    out.backward(bags.weights[0])
    same(bags.weights[0], [[-9], [9]])


# ---- Steps that would not stay finite ----


def contents(bags):
    state = _state_dict.fixed_state(bags) | _state_dict.extra_state(bags)
    return {name: x.asnumpy().tobytes() for name, x in state.items()}


def refuses_whole(bags, match, *step):
    before = contents(bags)
    with refused(ValueError, match):
        train(bags, *step)
    assert contents(bags) == before


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_gradient_that_is_not_finite_changes_nothing(optimizer, dtype, ctx):
    tables = [(9, 21), (None if ctx.device_type == "cpu" else 99, 3)]
    for options in ({}, {"gradient_clipping": True, "pooling": "mean"}):
        bags = trained(tables, 1, [9, 9], optimizer=optimizer, dtype=dtype, **options)
        batch = [1, 7, 50, 51], [0, 1, 2, 3, 4]
        for bad, column, row in [(np.nan, 20, "7 of table 0"), (-np.inf, 23, "51 of table 1")]:
            dy = np.ones((2, 24))
            dy[1, column] = bad
            refuses_whole(bags, f"row {row} .* gradient holds NaN or inf", batch, dy)
        refuses_whole(bags, "`per_sample_weights` holds inf", (*batch, [1, 1, np.inf, 1]))


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_the_gradient_of_an_empty_bag_does_not_matter(pooling):
    bags = EmbeddingBags([(2, 1)], pooling=pooling, init="zeros", learning_rate=1)
    train(bags, ([1], [0, 0, 1]), [[np.nan], [3]])
    same(bags.weights[0], [[0], [-3]])


@pytest.mark.parametrize(
    "arguments, start, gradient, occurrences",
    [
        ({}, 0, 3e38, 2),
        ({}, -3e38, 1e38, 1),
        ({"dtype": "float64"}, 0, 1e308, 2),
        ({"dtype": "bfloat16"}, -(2.0**127) * 255 / 128, 2.0**119, 1),
        ({"dtype": "float16"}, -65504, 16, 1),
        ({"dtype": "float16"}, -65000, 1, 600),
        ({"dtype": "float16", "optimizer": "adam", "learning_rate": 20}, -65504, 1, 1),
        ({"dtype": "float16", "optimizer": "lamb"}, -40000, 1, 1),
        ({"optimizer": "adagrad"}, 0, 2e19, 1),
        ({"optimizer": "adam", "weight_decay": 4}, 1e38, 1, 1),
        # In these, an infinite norm or mean square would make a finite step of the wrong size.
        ({"optimizer": "adam"}, 0, 1e20, 1),
        ({"optimizer": "lars"}, 1, 1e20, 1),
        ({"optimizer": "rowwise_adagrad", "max_norm": 1}, 1e20, 1, 1),
    ],
)
def test_a_finite_gradient_that_would_overflow_changes_nothing(
    arguments, start, gradient, occurrences
):
    bags = EmbeddingBags([(3, 2)], **{"learning_rate": 1, **arguments})
    bags.weights[0][2] = start
    batch = [0, *[2] * occurrences], [0, 1, 1 + occurrences]
    refuses_whole(bags, "row 2 of table 0 .* the gradient reaches", batch, [[1, 1], [gradient] * 2])


def test_large_steps_that_fit_are_made():
    bags = EmbeddingBags([(2, 1)], dtype="float16", learning_rate=1, stochastic_rounding=False)
    bags.weights[0] = [[65504], [-65504]]
    train(bags, ([0, 0, 1], [0, 2, 3]), [[65504], [15.9]])
    same(bags.weights[0], [[-65504], [-65504]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_no_scale_of_gradients_weights_and_settings_gets_past_the_check(optimizer, dtype):
    rng = np.random.default_rng(13)
    top = {"float16": 4.8, "float64": 308}.get(dtype, 38.5)
    outcomes = set()
    for _ in range(12):
        settings = {"learning_rate": 10 ** rng.uniform(-3, 7)}
        for name in OPTIMIZERS[optimizer].keys() - {"weight_decay_mode"}:
            settings[name] = rng.random() if "beta" in name else 10 ** rng.uniform(-9, 1)
        if optimizer == "rowwise_adagrad":
            settings["weight_decay_mode"] = rng.choice(["l2", "decouple"])
        bags = EmbeddingBags([(2, 5)], optimizer=optimizer, dtype=dtype, **settings)

        def draw(shape):
            return rng.uniform(-1, 1, shape) * 10 ** (top * rng.choice([-1, 0, 0.3, 0.5, 1]))

        bags.weights[0] = array(draw((2, 5)), dtype)
        for _ in range(4):
            try:
                train(bags, ([0, 1, 1, 1], [0, 2, 4]), draw((2, 5)))
                outcomes.add("made")
            except MXNetError:
                outcomes.add("refused")
            assert all(np.isfinite(wide(x)).all() for x in _state_dict.fixed_state(bags).values())
    assert outcomes == {"made", "refused"}


def test_a_refusal_by_some_bags_stops_all_in_the_graph():
    good, bad = EmbeddingBags([(1, 1)]), EmbeddingBags([(1, 1)])
    before = contents(good)
    with autograd.record():
        loss = good([0], [0, 1]) + bad([0], [0, 1]) * np.inf
    with refused(ValueError, "would not be finite"):
        loss.backward()
    assert contents(good) == before


# ---- Gradients that are passed on ----


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_tied_table_keeps_in_its_buffer_just_what_the_bags_did_not_apply(stype):
    bags = EmbeddingBags([(2, 2)], learning_rate=1)
    table = bags.weights[0]
    table[:] = [[1, 2], [3, 5]]
    table.attach_grad(stype=stype)
    with autograd.record():
        loss = (bags([0], [0, 1]) * nd.Embedding(nd.array([1]), table, 2, 2)).sum()
    (whole,) = autograd.grad(loss, [table], retain_graph=True)
    same(whole, [[3, 5], [1, 2]])
    loss.backward()
    same(table, [[-2, -3], [3, 5]])
    same(table.grad, [[0, 0], [1, 2]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("pooling", POOLINGS)
def test_per_sample_weights_get_their_gradient_from_the_old_rows(pooling, dtype):
    rng = np.random.default_rng(10)
    clipping = {"gradient_clipping": True, "max_gradient": 0.5}
    twins = Twins([(4, 19), (7, 19)], [1, 0, 1], pooling, dtype=dtype, learning_rate=1, **clipping)
    batch = draw_batch(rng, [7, 4, 7], weighted=True)
    dy = draw_gradient(rng, twins.forward(batch).shape)
    want = twins.weights_gradient(batch, dy)
    twins.learn((batch, dy))
    weights = array(batch.weights, dtype)
    weights.attach_grad()
    train(twins.bags, (batch.ids, batch.offsets, weights), dy)
    close(weights.grad, want, TOLERANCE[dtype])
    twins.check(TOLERANCE[dtype])


def test_their_gradient_is_refused_once_those_rows_are_gone():
    bags, weights = EmbeddingBags([(2, 2)]), nd.ones(1)
    weights.attach_grad()
    with autograd.record():
        first, second = (bags([0], [0, 1], weights) for _ in range(2))
    first.backward()
    before = bags.weights[0].asnumpy()
    with refused(RuntimeError, "table 0 as the call read it"):
        second.backward()
    same(bags.weights[0], before)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_without_an_optimizer_tables_receive_gradients(stype, grad_req, dtype):
    rng = np.random.default_rng(11)
    twins = Twins([(40, 3), (2, 9), (3, 2)], [0, 1, 2, 0], "sqrtn", None, dtype=dtype)
    bags, lessons = twins.bags, []
    before = [table.asnumpy() for table in bags.weights]
    for table in bags.weights[:2]:
        table.attach_grad(grad_req, stype)
    for _ in range(2):
        batches = [draw_batch(rng, [40, 2, 3, 40], 3, weighted=True) for _ in range(2)]
        dy = draw_gradient(rng, (3, 17))
        with autograd.record():
            out = bags(*batches[0]) + bags(*batches[1])
        out.backward(array(dy, dtype))
        lessons = [*(lessons if grad_req == "add" else []), *((batch, dy) for batch in batches)]
    sums = twins.gradients(*lessons)
    for t in range(2):
        grad, used = bags.weights[t].grad, sorted(row for table, row in sums if table == t)
        want = np.zeros(grad.shape)
        want[used] = [sums[t, row] for row in used]
        close(grad, want, TOLERANCE[dtype])
        assert grad.stype == stype
        if stype == "row_sparse":
            same(grad.indices, used)
    assert bags.weights[2].grad is None
    for table, old in zip(bags.weights, before, strict=True):
        same(table, old)


def test_an_outside_optimizer_can_do_the_same_step():
    batch = draw_batch(np.random.default_rng(12), [30])
    fused = EmbeddingBags([(30, 4)], seed=0, learning_rate=0.5)
    plain = EmbeddingBags([(30, 4)], seed=0, optimizer=None)
    table = plain.weights[0]
    table.attach_grad(stype="row_sparse")
    train(fused, batch)
    train(plain, batch)
    nd.sgd_update(table, table.grad, lr=0.5, out=table)
    same(plain(*batch), fused(*batch).asnumpy())


# ---- Half precision ----


@pytest.mark.parametrize(
    "dtype, start, step",
    [("float16", 1, 1e-4), ("float16", -(2**-20), 2**-27), ("bfloat16", -1, 1e-3)],
)
def test_stochastic_rounding_keeps_steps_below_the_spacing(dtype, start, step):
    def after_100_steps(**arguments):
        bags = EmbeddingBags([(40, 100)], dtype=dtype, learning_rate=step, **arguments)
        bags.weights[0][:] = start
        for _ in range(100):
            train(bags, (range(40), [0, 40]))
        return (start - wide(bags.weights[0])) / (100 * step)

    moved = after_100_steps(seed=1)
    assert abs(moved.mean() - 1) < 0.02
    assert moved.mean(0).std() < 0.1 and moved.mean(1).std() < 0.1 < moved.std()
    assert not after_100_steps(stochastic_rounding=False).any()


@pytest.mark.parametrize("dtype", HALVES)
def test_stochastic_rounding_picks_a_neighbour_by_the_seed(dtype):
    spacing = 2.0 ** (-10 if dtype == "float16" else -7)

    def rounded(seed):
        bags = EmbeddingBags([(9, 2000)], dtype=dtype, learning_rate=spacing / 4, seed=seed)
        bags.weights[0][:] = -1.5
        train(bags, (range(9), [0, 9]))
        return wide(bags.weights[0])

    values, counts = np.unique(rounded(1), return_counts=True)
    assert list(values) == [-1.5 - spacing, -1.5] and abs(counts[0] / 18000 - 0.25) < 0.015
    assert (rounded(1) == rounded(1)).all() and (rounded(1) != rounded(2)).mean() > 0.3


@pytest.mark.parametrize("dtype", HALVES)
def test_stochastic_rounding_leaves_exact_values_alone(dtype):
    every = np.arange(2**16, dtype="uint16").view(array([0], dtype).dtype).reshape(64, 1024)
    bags = EmbeddingBags([every.shape], dtype=dtype)
    bags.weights[0] = array(every)
    train(bags, (range(64), [0, 64]), np.zeros((1, 1024)))
    with np.errstate(invalid="ignore"):
        same(bags.weights[0], every)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_elementwise_optimizers_give_the_same_bits_on_each_device(ctx, optimizer, dtype):
    arguments = {"optimizer": optimizer, "dtype": dtype, "pooling": "sqrtn"}
    here, on_cpu = (trained([(9, 21)], ctx=c, **arguments) for c in (ctx, type(ctx)("cpu")))
    same(here.weights[0], on_cpu.weights[0].asnumpy())


def test_rows_of_a_tracked_table_are_refused_while_recording():
    bags = EmbeddingBags([(4, 1)], optimizer=None, init="zeros")
    bags.weights[0].attach_grad()
    with autograd.record(), refused(RuntimeError, "has no gradient"):
        bags.rows(0, [1])
    same(bags.rows(0, [1]), [[0]])
