"""Networks and optimizers that run unchanged on MXNet and on widend, as in programs.py."""

import functools
import itertools
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
FACE_DETECTOR = ROOT.parent / "shared" / "data" / "params" / "mtcnn-det1.params"

COMMON = {"wd": 0.1, "rescale_grad": 0.5, "clip_gradient": 0.4}
OPTIMIZERS = [
    *((name, {}) for name in ("SGD", "NAG", "Adam", "AdaGrad", "AdaDelta", "Adamax", "RMSProp")),
    *((name, {}) for name in ("Ftrl", "FTML", "Signum", "LAMB", "GroupAdaGrad")),
    ("SGD", {"momentum": 0.9, "learning_rate": 0.1, **COMMON}),
    ("SGD", {"momentum": 0.9, "lazy_update": False, **COMMON}),
    ("NAG", {"momentum": 0.9, **COMMON, "wd": 0}),
    ("Adam", {"beta1": 0.5, "epsilon": 0.01, "begin_num_update": 7, **COMMON}),
    ("AdaGrad", {"eps": 0.1, **COMMON, "wd": 0}),
    ("AdaDelta", {"rho": 0.5, **COMMON}),
    ("Adamax", {"beta2": 0.5, **COMMON}),
    ("RMSProp", {"centered": True, "clip_weights": 0.5, **COMMON}),
    ("Ftrl", {"lamda1": 0.2, **COMMON}),
    ("FTML", {"beta2": 0.9, **COMMON}),
    ("Signum", {"wd_lh": 0.1, **COMMON}),
    ("Signum", {"momentum": 0, **COMMON}),
    ("LAMB", {"lower_bound": 0.1, "upper_bound": 1, "bias_correction": False, **COMMON}),
]
SPARSE = ("SGD", "Adam", "AdaGrad", "Ftrl", "GroupAdaGrad", "RMSProp")


def optimized(name, settings, stypes, mx):
    rng = np.random.RandomState(3)
    weight = mx.nd.array(rng.normal(size=(6, 3))).tostype(stypes[0])
    update = mx.optimizer.get_updater(mx.optimizer.create(name, **settings))
    for step in range(5):
        used = 1 if stypes[1] == "default" else (np.arange(6)[:, None] + step) % 3 > 0
        update(0, mx.nd.array(rng.normal(size=(6, 3)) * used).tostype(stypes[1]), weight)
    state = update.states[0]
    states = state if isinstance(state, tuple) else [] if state is None else [state]
    return [weight, weight.stype, *states]


def rates_and_decays(mx):
    names = {0: "fc_weight", 1: "fc_bias", 2: "norm_gamma"}
    scheduler = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=1)
    optimizer = mx.optimizer.SGD(param_idx2name=names, wd=0.25, lr_scheduler=scheduler)
    optimizer.set_lr_mult({"fc_weight": 0.5, 2: 0.25})
    update, weights = mx.optimizer.get_updater(optimizer), [mx.nd.ones(2) for _ in names]
    for _ in range(5):
        for index, weight in enumerate(weights):
            update(index, mx.nd.arange(2), weight)
    return [*weights, optimizer.num_update, optimizer.learning_rate]


def master_weights(mx):
    for name, settings in [("sgd", {"momentum": 0.5}), ("nag", {"momentum": 0.5}), ("adam", {})]:
        weight = mx.nd.ones(3, dtype="float16")
        optimizer = mx.optimizer.create(name, multi_precision=True, learning_rate=1e-4, **settings)
        update = mx.optimizer.get_updater(optimizer)
        for _ in range(20):
            update(0, mx.nd.array([1, -2, 3], dtype="float16"), weight)
        yield from (weight, update.states[0][0])


def lamb_with_master_weights(mx):
    nd, master = mx.nd, mx.nd.array([1, -2, 3])
    weight, moments = master.astype("float16"), (nd.zeros(3), nd.zeros(3))
    step = nd.mp_lamb_update_phase1(weight, weight * 3, *moments, master, t=2, wd=0.25)
    nd.mp_lamb_update_phase2(weight, step, master.norm(), step.norm(), master, lr=0.5, out=weight)
    return [step, weight, *moments]


def several_master_weights(mx):
    nd = mx.nd
    for preloaded, states in itertools.product((False, True), (0, 1)):
        name = f"{'preloaded_' * preloaded}multi_mp_sgd{'_mom' * states}_update"
        halves = [nd.array([k, -2], dtype="float16") for k in range(4)]
        groups = [
            [*halves[k : k + 2], *(nd.arange(2) + k for _ in range(1 + states))] for k in (0, 2)
        ]
        rates = {"lrs": (0.5, 0.25), "wds": (0.125, 0)}
        arrays = [*groups[0], *groups[1], *(map(nd.array, rates.values()) if preloaded else [])]
        getattr(nd, name)(*arrays, **({} if preloaded else rates), num_weights=2, out=halves[::2])
        yield from arrays


def schedules(mx):
    module, warm = mx.lr_scheduler, {"warmup_steps": 4, "warmup_begin_lr": 0.001}
    for scheduler in (
        module.FactorScheduler(3, 0.5, 0.0002),
        module.FactorScheduler(1, 0.9, **warm, warmup_mode="constant"),
        module.MultiFactorScheduler([5, 9, 10], 0.1, **warm),
        module.PolyScheduler(20, 0.1, 3, 0.01, **warm),
        module.CosineScheduler(20, 0.1, 0.01, **warm),
    ):
        yield [scheduler(step) for step in (*range(12), 19, 20, 21, 50)]


def statistics(mx):
    nd, values = mx.nd, np.random.RandomState(0).normal(2, 3, (3, 4, 5))
    x, gamma, beta = nd.array(values), nd.arange(4), nd.ones(4)
    yield nd.SoftmaxActivation(x)
    yield from nd.LayerNorm(x, gamma, beta, axis=1, output_mean_var=True)
    yield from nd.GroupNorm(x, gamma[:2], beta[:2], num_groups=2, output_mean_var=True)
    moving = nd.zeros(4), nd.ones(4)
    x.attach_grad()
    with mx.autograd.record():
        results = nd.BatchNorm(
            x, gamma, beta, *moving, momentum=0.75, fix_gamma=False, output_mean_var=True
        )
    results[0].backward()
    yield from (*results, *moving)
    yield from nd.BatchNorm(x, gamma, beta, *moving, fix_gamma=False, output_mean_var=True)


def test_arrays(mx):
    __import__(f"{mx.__name__}.test_utils")
    utils = mx.test_utils
    yield from (utils.create_vector(3), utils.create_2d_tensor(3, 2, np.float32))
    yield from (utils.get_identity_mat(3), utils.get_identity_mat_batch(2))


def face_detector(mx):
    """MTCNN's first network, on a picture of noise."""
    nd, weights = mx.nd, mx.nd.load(str(FACE_DETECTOR))

    def convolved(x, name):
        weight, bias = weights[f"arg:{name}_weight"], weights[f"arg:{name}_bias"]
        return nd.Convolution(x, weight, bias, kernel=weight.shape[2:], num_filter=len(bias))

    x = nd.array(np.random.RandomState(0).uniform(-1, 1, (2, 3, 57, 80)))
    for layer in (1, 2, 3):
        x = nd.LeakyReLU(
            convolved(x, f"conv{layer}"), weights[f"arg:prelu{layer}_gamma"], act_type="prelu"
        )
        if layer == 1:
            x = nd.Pooling(x, kernel=(2, 2), stride=(2, 2), pooling_convention="full")
    return [nd.SoftmaxActivation(convolved(x, "conv4_1"), mode="channel"), convolved(x, "conv4_2")]


def two_towers(mx):
    with mock.patch.dict(sys.modules, widend=mx):
        example = runpy.run_path(str(ROOT / "examples" / "two_tower.py"))
    return [np.array(list(example["train"](200)), "float32")]


PROGRAMS = {
    f.__name__: f
    for f in (
        rates_and_decays,
        master_weights,
        lamb_with_master_weights,
        several_master_weights,
        schedules,
        statistics,
        test_arrays,
        two_towers,
    )
}
if FACE_DETECTOR.exists():
    PROGRAMS["face_detector"] = face_detector
for name, settings in OPTIMIZERS:
    forms = [] if name == "GroupAdaGrad" else [("default", "default")]
    forms += [("default", "row_sparse"), ("row_sparse", "row_sparse")] if name in SPARSE else []
    if name == "Ftrl":  # MXNet zeroes the rows of a dense weight that have had no gradient.
        forms.remove(("default", "row_sparse"))
    for stypes in forms:
        PROGRAMS[f"{name}-{settings}-{stypes}"] = functools.partial(
            optimized, name, settings, stypes
        )
