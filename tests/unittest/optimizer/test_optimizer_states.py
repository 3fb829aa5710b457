"""Saving an optimizer's states, and going on from them."""

import copy
import pickle

import pytest

import widend as mx
from support.helpers import DATA, array, refused, same
from support.network_programs import OPTIMIZERS
from widend import nd

pytestmark = pytest.mark.each_device


def updater(name, **settings):
    return mx.optimizer.get_updater(mx.optimizer.create(name, **settings))


def steps(update, weight, first, last):
    for step in range(first, last):
        update("w", nd.sin(nd.arange(6).reshape(3, 2) + step).astype(weight.dtype), weight)
    return weight


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
@pytest.mark.parametrize("name, settings", OPTIMIZERS, ids=str)
def test_training_goes_on_from_saved_states(name, settings, dtype):
    def scheduled():
        scheduler = mx.lr_scheduler.FactorScheduler(1, 0.9, base_lr=0.1)
        return updater(name, **{**settings, "learning_rate": 0.1}, lr_scheduler=scheduler)

    first = scheduled()
    weight = steps(first, nd.ones((3, 2), dtype=dtype), 0, 3)
    plain, whole, copied = first.get_states(), first.get_states(True), copy.deepcopy(first)
    want = steps(first, weight.copy(), 3, 6).asnumpy()
    for update, saved in [(scheduled(), plain), (updater("sgd"), whole), (first, plain)]:
        update.set_states(saved)
        same(steps(update, weight.copy(), 3, 6), want)
    same(steps(copied, weight.copy(), 3, 6), want)


def test_the_new_optimizer_keeps_its_settings():
    first, second = updater("adam"), updater("adam", learning_rate=0.5, beta1=0.25)
    steps(first, nd.ones((3, 2)), 0, 3)
    second.set_states(first.get_states())
    optimizer = second.optimizer
    assert (optimizer.learning_rate, optimizer.beta1, optimizer.num_update) == (0.5, 0.25, 3)


class Fading(mx.lr_scheduler.LRScheduler):
    def __call__(self, num_update):
        self.base_lr *= 0.5
        return self.base_lr


class Forgetful(mx.optimizer.Optimizer):
    def __init__(self, scale=1, **kwargs):
        super().__init__(**kwargs)
        self.scale, self.product, self.seen, self.hooks = scale, 1.0, [], [lambda: None]

    def update(self, index, weight, grad, state):
        self.product *= 0.75
        self.seen.append(index)
        weight -= self.scale * self.product * len(self.seen) * self._get_lr(index) * grad


def test_running_values_of_ones_own_classes_are_saved():
    def own(scale=1):
        return mx.optimizer.get_updater(Forgetful(scale, lr_scheduler=Fading(1)))

    first, second, third, scaled = own(), own(), own(), own(2)
    at_start = first.get_states()
    weight = steps(first, nd.ones((3, 2)), 0, 2)
    second.set_states(first.get_states())
    third.set_states(second.get_states())
    scaled.set_states(second.get_states())
    want = steps(first, weight.copy(), 2, 4).asnumpy()
    same(steps(third, weight, 2, 4), want)
    assert (scaled.optimizer.scale, scaled.optimizer.product) == (2, 0.75**2)
    first.set_states(at_start)
    same(steps(first, nd.ones((3, 2)), 0, 4), want)


@pytest.mark.cpu_only
def test_step_counts_follow_a_weight_to_another_device():
    def trained(context):
        update = updater("adam")
        weight = steps(update, nd.ones((3, 2)), 0, 2).copyto(context)
        update.set_states(update.get_states())
        return steps(update, weight, 2, 4).asnumpy()

    same(trained(mx.cpu(1)), trained(mx.cpu(0)))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "name, dtype, settings",
    [
        ("adam", "float32", {}),
        ("ftml", "float64", {"lazy_update": True}),
        ("groupadagrad", "bfloat16", {}),
        ("sgd", "float16", {"momentum": 0.5, "multi_precision": True}),
    ],
)
def test_a_lazy_tables_states_cost_its_trained_rows(name, dtype, settings):
    def trained(rows, resumes):
        shape, ids = (rows, 2), array([0, rows // 2, rows - 1])
        table, update = nd.zeros(shape, dtype=dtype), updater(name, **settings)
        grad = nd.sparse.row_sparse_array((nd.ones((3, 2), dtype=dtype), ids), shape)
        for dump in (False, True, False):
            update(0, grad, table)
            if resumes:
                saved, update = update.get_states(dump), updater(name, **settings)
                assert len(saved) < 4096
                update.set_states(saved)
        return table[ids].asnumpy()

    same(trained(2**32, True), trained(4, False))


def test_states_of_format_1_load():
    update = updater("sgd")
    update.set_states((DATA / "optimizer-v1.states").read_bytes())
    fresh = updater("adam", lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.5, base_lr=0.001))
    weight = steps(fresh, nd.ones((3, 2)), 0, 2)
    same(steps(update, weight.copy(), 2, 4), steps(fresh, weight, 2, 4).asnumpy(), 1e-6)


@pytest.mark.cpu_only
@pytest.mark.parametrize("key", ["adam", "adam-master", "sgd", "sgd-master"])
def test_16_bit_states_of_format_1_load(key):
    weight, saved = pickle.loads((DATA / "optimizer-v1-float16.pickle").read_bytes())[key]
    scheduler = mx.lr_scheduler.MultiFactorScheduler([1, 3], 0.5, base_lr=0.25)
    settings = {"momentum": 0.5} if "sgd" in key else {}
    fresh, loaded = updater(key.split("-")[0], lr_scheduler=scheduler, **settings), updater("sgd")
    loaded.set_states(saved)
    want = nd.ones(2)
    for step in range(5):
        fresh(0, nd.array([1, -2]), want)
        if step >= 2:
            loaded(0, nd.array([1, -2], dtype="float16"), weight)
    same(weight.astype("float32"), want.asnumpy(), 2e-3)


def test_damaged_states_and_other_bytes_are_refused():
    update = updater("adam")
    steps(update, nd.ones((3, 2)), 0, 1)
    flipped = bytearray(update.get_states())
    flipped[flipped.index(update.states["w"][0].asnumpy().tobytes())] ^= 1
    for saved, message in [
        (b"", "not a result of get_states"),
        (pickle.dumps([None]), "not a result of get_states"),
        (pickle.dumps({"format": "widend.optimizer", "version": 3}), "later widend"),
        (flipped, "damaged"),
    ]:
        with refused(ValueError, message):
            update.set_states(saved)


def test_another_optimizers_states_are_refused():
    first = mx.optimizer.get_updater(mx.optimizer.create("adagrad"))
    first(0, nd.ones(1), nd.ones(1))
    with refused(ValueError, "the states of AdaGrad, and not of SGD"):
        mx.optimizer.get_updater(mx.optimizer.SGD(0.9)).set_states(first.get_states())


def test_a_momentum_that_is_set_later_counts():
    update, weight = mx.optimizer.get_updater(mx.optimizer.SGD(learning_rate=1)), nd.zeros(1)
    for update.optimizer.momentum in (0, 0.5, 0.5):
        update(0, nd.ones(1), weight)
    same(weight, [-3.5])


@pytest.mark.parametrize("name", ["sgd", "adam", "rmsprop"])
def test_training_goes_on_after_a_16_bit_weight_is_cast_to_float32(name):
    ends = []
    for dtype in ("float16", "float32"):
        update = mx.optimizer.get_updater(mx.optimizer.create(name, learning_rate=0.25))
        weight = nd.ones(1, dtype=dtype)
        update(0, weight.ones_like(), weight)
        update(0, nd.ones(1), weight := weight.astype("float32"))
        ends.append(weight.asnumpy())
    same(*ends, 1e-3)
