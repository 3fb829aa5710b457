"""Gluon's Trainer: its steps, its devices and stores, and its saved states."""

import collections
import copy
import os
import pickle
import signal

import numpy as np
import pytest

import widend as mx
from support import gluon_training
from support.helpers import DATA, refused, same
from widend import autograd, gluon, nd

TWO = [mx.cpu(0), mx.cpu(1)]
MXNET = DATA / "mxnet-states"


def parameter(name="w", ctx=None, shape=2, **settings):
    made = gluon.Parameter(name, shape=shape, **settings)
    made.initialize("zeros", ctx)
    return made


def sgd(params, momentum=0, **settings):
    return gluon.Trainer(params, "sgd", {"learning_rate": 1, "momentum": momentum}, **settings)


def backward(*params, copies=slice(None)):
    """The gradient is 1 on the first device, and 2 on the second."""
    with autograd.record():
        heads = [x * (i + 1) for own in params for i, x in [*enumerate(own.list_data())][copies]]
    autograd.backward(heads)


def firsts(arrays):
    return [x.asnumpy().flat[0] for x in arrays]


def test_a_step_scales_each_parameter_once():
    a, b = parameter("a", lr_mult=0.5), parameter("b", wd_mult=0)
    rule = mx.optimizer.SGD(learning_rate=1, wd=1, rescale_grad=2)
    for _ in range(2):
        trainer = gluon.Trainer({"z": a, "y": b, "x": a}, rule)
        backward(a, b)
        with autograd.record():
            trainer.step(nd.array([4]))
    assert (trainer._params, firsts([a.data(), b.data()])) == ([a, b], [-0.375, -1])


class Summing(mx.kv.KVStoreBase):
    type, num_workers = "summing", 1

    def is_capable(self, capability):
        return False

    def broadcast(self, key, value, out, priority=0):
        for array in out:
            value.copyto(array)

    def pushpull(self, key, value, out=None, priority=0):
        out[:] = sum(x.asnumpy() for x in value)


@pytest.mark.parametrize(
    "store, on_store, weights, gradients",
    [
        ("device", None, [-3, -3], [1, 2]),
        ("local", False, [-3, -3], [3, 3]),
        (mx.kv.create(), True, [-3, -3], [1, 2]),
        (Summing(), None, [-3, -3], [3, 3]),
        (None, None, [-1, -2], [1, 2]),
    ],
)
def test_devices(store, on_store, weights, gradients):
    w = parameter(ctx=TWO)
    schedule = mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=1)
    trainer = gluon.Trainer([w], "sgd", {"lr_scheduler": schedule}, store, None, on_store)
    for _ in range(2):
        backward(w)
        trainer.step(1.5)
    assert firsts(w.list_data()) == pytest.approx(weights)
    assert (firsts(w.list_grad()), trainer.optimizer.num_update) == (gradients, 2)
    assert len(trainer._updaters) == 2


def test_the_two_halves_of_a_step():
    w = parameter(ctx=TWO)
    backward(w)
    with refused(AssertionError, "update_on_kvstore=False"):
        sgd([w]).allreduce_grads()
    trainer = sgd([w], update_on_kvstore=False)
    with refused(ValueError, "call allreduce_grads"):
        trainer.update(1)
    trainer.allreduce_grads()
    for gradient in w.list_grad():
        gradient *= 2
    trainer.update(1)
    assert firsts(w.list_data()) == [-6, -6]


def test_a_subclass_sums_in_its_own_way():
    class Doubling(gluon.Trainer):
        def _allreduce_grads(self):
            self._params[0].grad()[:] *= 2

    backward(w := parameter())
    Doubling([w], "sgd", {"learning_rate": 1}, kvstore=None).step(1)
    same(w.data(), [-2, -2])


def test_compression_carries_the_remainder_over():
    w = parameter(ctx=TWO)
    trainer = sgd([w], compression_params={"type": "2bit", "threshold": 2})
    for want in (-2, -6):
        backward(w)
        trainer.step(1)
        assert firsts(w.list_data()) == [want] * 2


@pytest.mark.parametrize("on_store", [True, False])
def test_stale_gradients_are_refused_or_count_as_zero(on_store):
    a, b, late = (
        parameter("a", TWO),
        parameter("b", TWO),
        gluon.Parameter("c", shape=0, allow_deferred_init=True),
    )
    late.initialize("zeros", TWO)
    trainer = sgd([a, b, late], update_on_kvstore=on_store)
    backward(a, b)
    with refused(gluon.DeferredInitializationError, "first call"):
        trainer.step(1)
    trainer.step(1, ignore_stale_grad=True)
    late.set_data(nd.zeros(2))
    backward(a, late, copies=slice(1, 2))
    with refused(UserWarning, "'a' on cpu"):
        trainer.step(1)
    trainer.step(1, ignore_stale_grad=True)
    assert [firsts(x.list_data()) for x in (a, b, late)] == [[-5, -5], [-3, -3], [-2, -2]]


@pytest.mark.parametrize("size, mult", [(0, 1), (float("nan"), 1), (1, None)])
def test_a_refused_step_changes_nothing(size, mult):
    a, b = parameter("a", TWO), parameter("b", TWO, lr_mult=mult)
    trainer = sgd([a, b], 0.5, update_on_kvstore=False)
    backward(a, b)
    with refused(mx.base.MXNetError, "batch_size|lr_mult"):
        trainer.step(size)
    b.lr_mult = 1
    trainer.step(1)
    assert (firsts(a.list_data()), trainer.optimizer.num_update) == ([-3, -3], 1)


def test_ctrl_c_waits_for_the_whole_step():
    class Interrupted(mx.optimizer.SGD):
        def update(self, *arguments):
            os.kill(os.getpid(), signal.SIGINT)
            super().update(*arguments)

    backward(a := parameter("a"), b := parameter("b"))
    with pytest.raises(KeyboardInterrupt):
        gluon.Trainer([a, b], Interrupted(learning_rate=1)).step(1)
    assert firsts([a.data(), b.data()]) == [-1, -1]


@pytest.mark.parametrize("name", ["sgd", "adam", "nadam", "lars"])
def test_states_follow_casts_moves_and_freezing(name):
    def run(changes):
        w, other = parameter(), parameter("b", shape=1)
        trainer = gluon.Trainer(
            [w, other], name, {"learning_rate": 0.1, **gluon_training.OPTIMIZERS[name]}
        )
        for change in changes:
            change(w), change(other)
            backward(w, other, copies=slice(1))
            trainer.step(1, ignore_stale_grad=True)
        return firsts(w.list_data() + other.list_data())

    def thaw(w):
        w.grad_req = "null"
        w.grad_req = "add"

    changes = [lambda w, to=to: w.cast(to) for to in ("f4", "f8", "f4", "f2", "f8", "f2", "f4")]
    changes += [lambda w: w.reset_ctx(mx.cpu(2)), lambda w: w.reset_ctx(TWO), thaw]
    want = np.repeat(run([lambda w: None] * len(changes)), 2)
    assert run(changes) == pytest.approx(want, 3e-3)


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_rows_past_2_32_on_two_devices(stype, tmp_path):
    shape, row = (2**32 + 8, 2), 2**32 + 3
    w = gluon.Parameter("w", shape=shape, stype=stype, grad_stype="row_sparse")
    w._adopt([nd.zeros(shape, ctx, stype=stype) for ctx in TWO])
    trainer = sgd([w], 0.5)
    for _ in range(2):
        for array in w._data:
            with autograd.record():
                ids = nd.array([row], array.context, "int64")
                out = nd.Embedding(ids, array, *shape, sparse_grad=True)
            out.backward()
        trainer.step(1)
        trainer.save_states(tmp_path / "s")
        trainer.load_states(tmp_path / "s")
    same(nd.take(w._data[1], nd.array([3, row], TWO[1], "int64")), [[0, 0], [-5, -5]])
    assert (tmp_path / "s").stat().st_size < 2**16


@pytest.mark.parametrize("case", ["adam-half", "adam-devices", "sgd-rows", "lars-cosine"])
def test_own_states_resume_exactly(case, tmp_path):
    middle, end = gluon_training.record(mx, case, tmp_path / "s")
    same(gluon_training.resume(mx, case, middle, tmp_path / "s"), end)


@pytest.mark.parametrize("case", [*gluon_training.SAMPLES, "module-1", "module-2", "store"])
def test_mxnets_states_resume(case):
    with np.load(MXNET / "weights.npz") as weights:
        middle, end = weights[case]
    same(gluon_training.resume_any(mx, case, middle, MXNET), end, 2e-3 if "half" in case else 1e-4)


Moments = collections.namedtuple("Moments", "total")


class Own(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        self.history = collections.deque([np.arange(2)])
        self.seen = collections.defaultdict(int)
        return Moments(nd.zeros_like(weight))

    def update(self, index, weight, grad, state):
        state.total[:] += grad * self._get_lr(index) * self.history[0][1]
        weight -= state.total


@pytest.mark.parametrize("schedule", [None, lambda step: 1])
def test_own_optimizers_and_schedules_resume(schedule, tmp_path):
    w = parameter()
    for step in range(2):
        trainer = gluon.Trainer(
            [w], Own(learning_rate=None if schedule else 1, lr_scheduler=schedule)
        )
        if step:
            trainer.load_states(tmp_path / "s")
        backward(w)
        trainer.step(1)
        trainer.save_states(tmp_path / "s")
    same(w.data(), [-3, -3])


def test_a_copy_trains_its_own_parameters():
    trainer = copy.deepcopy(sgd([parameter(lr_mult=2)]))
    backward(w := trainer._params[0])
    trainer.step(1)
    same(w.data(), [-2, -2])


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize(
    "contents, message",
    [
        (pickle.dumps({0: MakesFolder()}), "mkdir"),
        (pickle.dumps({"format": "widend.optimizer", "version": MakesFolder()}), "mkdir"),
        (pickle.dumps({0: np.array([None])}), "NumPy values of object"),
        (pickle.dumps({0: "text"}), "not MXNet's states of SGD"),
        (pickle.dumps({1: nd.zeros(2)}), "has 1 parameters"),
        (b"]" * 99 + b"a" * 98 + b".", "nested"),
        (b"Nr\x00\x00\x01\x00.", "claims to hold"),
        (b"", "not a result"),
        ("adam-store", "another network"),
    ],
    ids=range(9),
)
def test_bad_states_are_refused(contents, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if isinstance(contents, str):
        contents = (MXNET / f"{contents}.states").read_bytes()
    (tmp_path / "s").write_bytes(contents)
    rule = (trainer := sgd([parameter()])).optimizer
    with refused(ValueError, message):
        trainer.load_states("s")
    assert (trainer.optimizer, os.listdir()) == (rule, ["s"])


def test_a_skipped_update_does_not_excuse_the_next_sum():
    w = parameter(ctx=TWO)
    trainer = sgd([w], update_on_kvstore=False)
    backward(w)
    trainer.allreduce_grads()
    backward(w)
    with refused(ValueError, "call allreduce_grads first"):
        trainer.update(1)


def test_trainers_of_one_optimizer_keep_their_own_parameters_and_counts(tmp_path):
    frozen, a, b = parameter("frozen", lr_mult=0), parameter("a"), parameter("b")
    rule = mx.optimizer.Adam(learning_rate=0.5)
    first, second = gluon.Trainer([frozen, a], rule), gluon.Trainer([b], rule)
    for _ in range(2):
        backward(frozen, a, b)
        first.step(1)
        second.step(1)
    assert firsts([frozen.data(), a.data(), b.data()]) == pytest.approx([0, -1, -1], abs=1e-5)
    first.save_states(tmp_path / "states")
    first.load_states(tmp_path / "states")
    assert first.optimizer._index_update_count == {0: 2, 1: 2}
