"""Sparse and lazy updates, master weights, mx.optimizer and its saved states."""

import signal
import sys
import time

import numpy as np
import pytest

import widend as mx
from support.helpers import array, numpy_dtype, refused, same
from support.network_programs import OPTIMIZERS
from support.op_table import optimizers
from widend import nd

pytestmark = pytest.mark.each_device

SINGLE = [
    op
    for op in optimizers.OPS
    if "update" in op.name and not any(word in op.name for word in ("multi", "lamb", "group"))
]


@pytest.mark.parametrize("width", [1, 20, 600])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("op", SINGLE, ids=str)
def test_lazy_updates_change_just_the_rows_of_the_gradient(op, stype, width):
    sample, rows = op.samples[-1], [1, 2, 4]
    wide = type(sample)(*[(6, width)] * len(sample.inputs))
    for dtype, tolerance in [("float32", 1e-5), ("float16", 4e-3)]:
        inputs = op.draw(wide, dtype)
        if op.name.startswith("mp_"):
            inputs[2:] = [x.astype("float32") for x in inputs[2:]]
        for x in inputs:
            x[2 if x is not inputs[1] else [0, 3, 5]] = 0  # A row that only the gradient stores.
        arrays = [array(x).tostype("row_sparse" if i == 1 else stype) for i, x in enumerate(inputs)]
        op.plain(nd)(*arrays, **sample.params, lazy_update=True, out=arrays[0])
        changed = op.reference(*(x[rows].astype("float64") for x in inputs), **sample.params)
        for i, new in zip([0, *op.changes], changed, strict=True):
            inputs[i][rows] = new
            same(arrays[i], inputs[i], tolerance)
            assert arrays[i].stype == stype


@pytest.mark.parametrize("stypes", ["dss", "ssd", "sss", "dsd", "dds"])
def test_an_update_that_is_not_lazy_is_the_same_in_any_storage(stypes):
    inputs = [np.array(x, "float64")[:, None] for x in ([1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 3, 0])]
    arrays = [
        array(x).tostype("row_sparse" if s == "s" else "default")
        for x, s in zip(inputs, stypes, strict=True)
    ]
    settings = {"lr": 0.5, "wd": 0.25, "momentum": 0.5}
    weight, mom = optimizers.sgd_mom(*inputs, **settings)
    same(nd.sgd_mom_update(*arrays, **settings, lazy_update=False), weight)
    same(arrays[0], inputs[0])
    same(arrays[2], mom)


def test_a_refused_update_changes_nothing():
    w, g, m, v, other = (nd.ones(3) for _ in range(5))
    frozen = nd.from_numpy(np.broadcast_to(np.ones(3, "float32"), 3))
    many = {"lrs": (1, 1), "wds": (0, 0), "num_weights": 2}
    cases = [
        (lambda: nd.adam_update(w, g, m, v, 1, out=nd.ones(2)), ValueError, "`out`"),
        (lambda: nd.adam_update(w, g, m, m, 1, out=w), ValueError, "`var` .* with `mean`"),
        (lambda: nd.adam_update(w, g, m, v, 1, out=v), ValueError, "`var` .* with `out`"),
        (lambda: nd.mp_sgd_update(w, g, m.astype("float16"), 1), TypeError, "must be float32"),
        (lambda: nd.ftml_update(w, g, m, v, other, 1, t=0), ValueError, "`t` must be at least 1"),
        (lambda: nd.multi_sgd_update(w, g, m, v[:2], **many, out=[w, m]), ValueError, "`grad`"),
        (lambda: nd.multi_sgd_update(w, g, m, v, **many, out=[m, w]), ValueError, "share memory"),
    ]
    if mx.current_context() == mx.cpu():
        cases.append((lambda: nd.adam_update(w, g, m, frozen, 1, out=w), ValueError, "read-only"))
    for call, kind, message in cases:
        with refused(kind, message):
            call()
        same(nd.stack(w, g, m, v), [[1, 1, 1]] * 4)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name, count, params", [("ftrl", 2, {}), ("ftml", 3, {"t": 1})])
def test_a_rule_that_divides_by_its_rate_changes_nothing_at_0(name, count, params, dtype):
    w, grad, *states = (nd.full(40, k + 1, dtype=dtype) for k in range(2 + count))
    same(getattr(nd, f"{name}_update")(w, grad, *states, lr=0, **params), [1] * 40)
    for k, state in enumerate(states):
        same(state, [k + 3] * 40)


def test_adamw_skips_a_step_whose_scale_overflowed():
    w, m, v = (nd.ones(2) for _ in range(3))
    nd.contrib.adamw_update(w, nd.ones(2) * 3, m, v, nd.array([np.inf]), 1, 1, wd=0.5, out=w)
    same(nd.stack(w, m, v), [[1, 1]] * 3)


def updater(name, **settings):
    return mx.optimizer.get_updater(mx.optimizer.create(name, **settings))


NAMES = sorted(mx.optimizer.Optimizer.opt_registry)
HALVES = ["float16", "bfloat16"]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("stypes", ["dd", "ds", "ss", "sd"])
@pytest.mark.parametrize("name, settings", OPTIMIZERS, ids=str)
def test_a_16_bit_weight_is_a_float32_one_rounded(name, settings, stypes, dtype):
    stored = ["row_sparse" if letter == "s" else "default" for letter in stypes]
    start = nd.array([[1, -0.5], [0.25, 3], [0, 0], [2, 2]], dtype=dtype).tostype(stored[0])
    grad = nd.array([[1e-4, 2e4], [0, 0], [1, -1], [0, 1e-2]], dtype=dtype).tostype(stored[1])

    def trained(dtype, **more):
        weight, update = start.astype(dtype), updater(name, **settings, **more)
        for _ in range(6):
            update(0, grad.astype(dtype), weight)
        assert weight.stype == stored[0]
        return weight.asnumpy()

    want = trained("float32").astype(numpy_dtype(dtype))
    same(trained(dtype), want)
    same(trained(dtype, multi_precision=True), want)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_small_steps_add_up_and_writes_between_steps_stay(stype, dtype):
    weight, update = nd.ones((2, 1), dtype=dtype), updater("sgd", learning_rate=2**-13)
    grad = nd.ones((2, 1), dtype=dtype).tostype(stype)
    for step in range(64):
        if step == 32:
            weight[1] = 0.5
        update(0, grad, weight)
    same(weight, [[1 - 2**-7], [0.5 - 2**-8]])


def test_states_made_by_hand_for_a_16_bit_weight_are_float32():
    optimizer, weight = mx.optimizer.Adam(2**-6), nd.ones(2, dtype="float16")
    grad, state = nd.array([1e-4, 2e4], dtype="float16"), optimizer.create_state(0, weight)
    for step in (optimizer.update, optimizer.update_multi_precision) * 2:
        step(0, weight, grad, state)
    same(weight, [1 - 2**-4] * 2)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"sgld", "test"}))  # Those do not just descend.
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_rows_without_a_gradient_and_steps_at_rate_0_change_nothing(name, stype):
    table, update = nd.ones((3, 2)), updater(name)
    grad = nd.array([[0, 0], [1, 2], [0, 0]]).tostype(stype)
    for _ in range(3):
        update(0, grad, table)
    same(table[::2], [[1, 1]] * 2, 1e-6)
    before = table.asnumpy()
    assert (before[1] < 1).all()
    if name != "adadelta":
        update.optimizer.set_learning_rate(0)
        update(0, grad, table)
        same(table, before)


def test_signum_decays_without_a_momentum_too():
    weight = nd.array([4])
    updater("signum", learning_rate=0.5, momentum=0, wd_lh=0.25)(0, nd.ones(1), weight)
    same(weight, [3])


def test_an_optimizer_of_ones_own(monkeypatch):
    monkeypatch.setattr(mx.optimizer.Optimizer, "opt_registry", {})

    @mx.optimizer.register
    class Shrink(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            self._update_count(index)
            weight -= self._get_lr(index) * grad + self._get_wd(index)

    optimizer = mx.optimizer.create("SHRINK", learning_rate=2, wd=1, param_idx2name={1: "bias"})
    weights = [nd.zeros(1), nd.zeros(1)]
    mx.optimizer.get_updater(optimizer)([0, 1], [nd.ones(1)] * 2, weights)
    same(nd.concat(*weights, dim=0), [-3, -2])
    with refused(ValueError, "no optimizer 'sgd', only shrink"):
        mx.optimizer.create("sgd")


@pytest.mark.parametrize("name", ["adam", "lamb"])
def test_a_refused_step_changes_nothing(name):
    scheduler = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=1)
    optimizer = mx.optimizer.create(name, learning_rate=1, lr_scheduler=scheduler)
    update, weight = mx.optimizer.get_updater(optimizer), nd.ones(2)
    weight.attach_grad()
    update(0, nd.ones(2), weight)
    before = nd.stack(weight, *update.states[0]).asnumpy()
    with refused(ValueError, "`grad` has shape"):
        update([0, 1], [nd.ones(2), nd.ones(3)], [weight, nd.ones(2)])
    with refused(TypeError, "`grad` is int32"):
        update([0, 1], [nd.ones(2), nd.ones(2, dtype="int32")], [weight, nd.ones(2)])
    with mx.autograd.record(), refused(RuntimeError, "autograd is recording"):
        update(0, nd.ones(2), weight)
    same(nd.stack(weight, *update.states[0]), before)
    assert (optimizer.num_update, optimizer.learning_rate) == (1, 1)


def test_a_subclass_may_set_the_rate():
    class Steady(mx.optimizer.SGD):
        def _get_lr(self, index):
            return 0.5

    weight = nd.ones(1)
    Steady().update_multi_precision([0], [weight], [nd.ones(1)], [None])
    same(weight, [0.5])


def test_schedulers():
    module = mx.lr_scheduler
    factor = module.FactorScheduler(2, 0.5, 0.2, base_lr=1)
    assert [factor(step) for step in (2, 3, 5, 2**40)] == [1, 0.5, 0.25, 0.2]
    assert (factor(1), factor.base_lr) == (1, 1)
    cosine = module.CosineScheduler(6, 1, warmup_steps=2)
    assert [cosine(step) for step in (1, 2, 4, 9)] == pytest.approx([0.5, 1, 0.5, 0])
    with refused(ValueError, "rising list"):
        module.MultiFactorScheduler([3, 3])
    with refused(UserWarning, "lr_scheduler sets the rate"):
        mx.optimizer.SGD(lr_scheduler=cosine).set_learning_rate(1)


SCHEDULES = [
    lambda **rates: mx.lr_scheduler.FactorScheduler(3, 0.5, **rates),
    lambda **rates: mx.lr_scheduler.MultiFactorScheduler([3, 5], 0.5, **rates),
    lambda **rates: mx.lr_scheduler.PolyScheduler(9, **rates),
    lambda **rates: mx.lr_scheduler.CosineScheduler(9, **rates),
]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_only_a_rate_that_is_given_replaces_a_schedulers(schedule):
    class Mine(mx.optimizer.Optimizer):
        def __init__(self, learning_rate=0.25, **kwargs):
            super().__init__(learning_rate=learning_rate, **kwargs)

    def rates(scheduler):
        return [scheduler(step) for step in range(10)]

    for kind in (*mx.optimizer.Optimizer.opt_registry.values(), Mine):
        kept = kind(lr_scheduler=schedule(base_lr=2, warmup_steps=2))
        assert rates(kept.lr_scheduler) == rates(schedule(base_lr=2, warmup_steps=2))
        with pytest.warns(UserWarning, match="replaces"):
            given = kind(learning_rate=0.25, lr_scheduler=schedule(base_lr=2, warmup_steps=2))
        assert rates(given.lr_scheduler) == rates(schedule(base_lr=0.25, warmup_steps=2))


@pytest.fixture
def alarm():
    """A signal that raises as Ctrl-C does."""
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    yield signal.SIGVTALRM
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    assert signal.signal(signal.SIGVTALRM, before) is signal.default_int_handler


@pytest.mark.parametrize("name", ["adam", "lamb"])
def test_ctrl_c_waits_for_all_of_a_call(name, alarm):
    def schedule(step):
        signal.raise_signal(alarm)
        return 0.5

    weights = [nd.ones(2, dtype="float16") for _ in range(2)]
    update = updater(name, lr_scheduler=schedule)
    with pytest.raises(KeyboardInterrupt):
        update([0, 1], [nd.ones(2, dtype="float16")] * 2, weights)
    same(nd.stack(*weights), [[0.5, 0.5]] * 2)
    assert update.states.keys() == {0, 1} and update.optimizer.num_update == 1


def test_the_third_ctrl_c_stops_an_update_that_hangs():
    presses = []

    class Hanging(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            for press in range(9):
                presses.append(press)
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        mx.optimizer.get_updater(Hanging())(0, nd.ones(1), nd.ones(1))
    assert len(presses) == 3


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["sgd_mom_update", "multi_sgd_mom_update"])
def test_ctrl_c_waits_for_an_operator_that_changes_states(name, alarm):
    weight, grad, mom = nd.ones(2**24), nd.ones(2**24), nd.ones(2**24)
    rates = {"lrs": [2], "wds": [0]} if "multi" in name else {"lr": 2}
    time.sleep(0.1)  # The library looks for signals at most ten times a second.
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
        while True:
            getattr(nd, name)(weight, grad, mom, **rates, out=weight)
    assert weight.min() == weight.max() and mom.min() == mom.max()
    assert (weight[0] == 1) == (mom[0] == 1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("name", ["adam", "adagrad", "groupadagrad"])
def test_a_step_on_a_giant_table_costs_its_rows(name, stype):
    shape, ids = (2**36, 4), array([7, 2**35 + 7])
    table = nd.zeros(shape, stype=stype)
    update = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=0.5))
    update(0, nd.sparse.row_sparse_array((nd.ones((2, 4)), ids), shape), table)
    same(nd.Embedding(ids, table, *shape), [[-0.5] * 4] * 2, 1e-4)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_subclass_may_have_annotations_that_only_a_type_checker_resolves():
    class Annotated(mx.optimizer.SGD):
        def __init__(self, extra: OnlyForTypeCheckers = None):  # noqa: F821
            super().__init__(learning_rate=1)

    updater, weight = mx.optimizer.get_updater(Annotated()), nd.ones(2)
    updater(0, nd.ones(2), weight)
    assert updater.get_states() and not weight.asnumpy().any()
