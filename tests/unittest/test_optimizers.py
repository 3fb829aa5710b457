"""Sparse and lazy updates, master weights, mx.optimizer and its saved states."""

import pickle
from pathlib import Path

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


def test_adamw_skips_a_step_whose_scale_overflowed():
    w, m, v = (nd.ones(2) for _ in range(3))
    nd.contrib.adamw_update(w, nd.ones(2) * 3, m, v, nd.array([np.inf]), 1, 1, wd=0.5, out=w)
    same(nd.stack(w, m, v), [[1, 1]] * 3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("name", ["sgd", "adam", "lamb"])
def test_master_weights_keep_steps_that_16_bits_would_lose(name, stype, dtype):
    def trained(dtype, **settings):
        weight = nd.ones((2, 1), dtype=dtype).tostype(stype)
        update = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=1e-4, **settings))
        for _ in range(30):
            update(0, nd.array([[1], [0]], dtype=dtype).tostype("row_sparse"), weight)
        return weight.asnumpy()

    same(trained(dtype), [[1], [1]])
    same(trained(dtype, multi_precision=True), trained("float32").astype(numpy_dtype(dtype)))
    assert trained(dtype, multi_precision=True)[0, 0] < 1


def steps(update, weight, first, last):
    for step in range(first, last):
        update("w", nd.sin(nd.arange(6).reshape(3, 2) + step), weight)
    return weight


@pytest.mark.parametrize("name, settings", OPTIMIZERS, ids=str)
def test_training_goes_on_from_saved_states(name, settings):
    def updater():
        return mx.optimizer.get_updater(mx.optimizer.create(name, **settings))

    first, second = updater(), mx.optimizer.get_updater(mx.optimizer.SGD())
    weight = steps(first, nd.ones((3, 2)), 0, 2)
    second.set_states(first.get_states(dump_optimizer=True))
    same(steps(second, weight, 2, 4), steps(updater(), nd.ones((3, 2)), 0, 4).asnumpy())


def test_states_of_format_1_load():
    update = mx.optimizer.get_updater(mx.optimizer.SGD())
    update.set_states((Path(__file__).parent / "data" / "optimizer-v1.states").read_bytes())
    scheduler = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.001)
    fresh = mx.optimizer.get_updater(mx.optimizer.Adam(lr_scheduler=scheduler))
    weight = steps(fresh, nd.ones((3, 2)), 0, 2)
    same(steps(update, weight.copy(), 2, 4), steps(fresh, weight, 2, 4).asnumpy(), 1e-6)


@pytest.mark.parametrize(
    "saved, message",
    [
        (b"", "no saved states"),
        (pickle.dumps({0: None}), "no saved states"),
        (pickle.dumps({"format": "widend.optimizer", "version": 2}), "later widend"),
    ],
)
def test_other_bytes_are_refused_as_states(saved, message):
    with refused(ValueError, message):
        mx.optimizer.get_updater(mx.optimizer.SGD()).set_states(saved)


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
        update(0, nd.ones(2, dtype="int32"), weight)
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
    cosine = module.CosineScheduler(6, 1, warmup_steps=2)
    assert [cosine(step) for step in (1, 2, 4, 9)] == pytest.approx([0.5, 1, 0.5, 0])
    with refused(ValueError, "rising list"):
        module.MultiFactorScheduler([3, 3])
    with refused(UserWarning, "lr_scheduler sets the rate"):
        mx.optimizer.SGD(lr_scheduler=cosine).set_learning_rate(1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("name", ["adam", "adagrad", "groupadagrad"])
def test_a_step_on_a_giant_table_costs_its_rows(name, stype):
    shape, ids = (2**36, 4), array([7, 2**35 + 7])
    table = nd.zeros(shape, stype=stype)
    update = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=0.5))
    update(0, nd.sparse.row_sparse_array((nd.ones((2, 4)), ids), shape), table)
    same(nd.Embedding(ids, table, *shape), [[-0.5] * 4] * 2, 1e-4)
