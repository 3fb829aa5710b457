"""Training with Gluon's Trainer, written to run on widend and on real MXNet.

`python -m support.gluon_training results.npz` runs it on MXNet. With a folder in place of the
file, it writes the samples of `unittest/data/mxnet-states`.
"""

import pathlib
import sys

import numpy as np

OPTIMIZERS = {
    "adadelta": {},
    "adagrad": {},
    "adam": {},
    "adamax": {},
    "ccsgd": {},
    "dcasgd": {},
    "ftml": {},
    "ftrl": {},
    "groupadagrad": {},
    "lamb": {},
    "lars": {"momentum": 0.9, "eta": 1},
    "lbsgd": {"momentum": 0.9, "batch_scale": 2},
    "nadam": {},
    "nag": {"momentum": 0.9},
    "rmsprop": {"centered": True},
    "sgd": {"momentum": 0.9},
    "signum": {},
    "test": {},
}
SCHEDULERS = {
    "factor": lambda s: s.FactorScheduler(2, 0.5, base_lr=0.1),
    "multi": lambda s: s.MultiFactorScheduler([1, 4], 0.5, base_lr=0.1),
    "poly": lambda s: s.PolyScheduler(9, base_lr=0.1, warmup_steps=2),
    "cosine": lambda s: s.CosineScheduler(9, base_lr=np.float32(0.1)),
}
# The optimizer and its variant.
CASES = [
    *(f"{name}-plain" for name in OPTIMIZERS),
    *(
        f"{name}-half"
        for name in ("adam", "lamb", "lars", "lbsgd", "nadam", "nag", "sgd", "signum")
    ),
    *(f"{name}-{rest}" for name in ("sgd", "adam") for rest in ("rows", "store", "devices")),
    *(f"lars-{name}" for name in SCHEDULERS),
]
SAMPLES = ["adam-half", "adam-store", "sgd-rows", "lars-factor", "nadam-plain", "lbsgd-plain"]
FIRST = np.linspace(-1, 1, 6).reshape(3, 2)


def make(mx, case, values=FIRST):
    name, variant = case.split("-")
    stype = "row_sparse" if variant == "rows" else "default"
    dtype = "float16" if variant == "half" else "float32"
    weight = mx.gluon.Parameter("w", shape=(3, 2), dtype=dtype, stype=stype, grad_stype=stype)
    weight.initialize(ctx=[mx.cpu(i) for i in range(1 + (variant in ("store", "devices")))])
    weight.set_data(mx.nd.array(values, dtype=dtype).tostype(stype))
    settings = {**OPTIMIZERS[name], "multi_precision": variant == "half"}
    if variant in SCHEDULERS:
        settings["lr_scheduler"] = SCHEDULERS[variant](mx.lr_scheduler)
    else:
        settings["learning_rate"] = 0.1
    on_store = False if variant == "devices" else None
    return weight, mx.gluon.Trainer([weight], name, settings, update_on_kvstore=on_store)


def train(mx, weight, trainer, steps):
    for step in steps:
        for i, gradient in enumerate(weight.list_grad()):
            values = np.sin(FIRST * (step + 2) + i)
            values[step % 3] *= gradient.stype == "default"
            mx.nd.array(values, dtype=weight.dtype).tostype(gradient.stype).copyto(gradient)
            weight._data[i]._fresh_grad = True
        trainer.step(2)
    return weight._reduce().asnumpy()


def resume(mx, case, values, path):
    weight, trainer = make(mx, case, values)
    trainer.optimizer.lr = 5  # The file has the true one.
    trainer.load_states(str(path))
    return train(mx, weight, trainer, range(3, 6))


def record(mx, case, path):
    """The weight after three steps, when the states are saved, and after three more."""
    weight, trainer = make(mx, case)
    middle = train(mx, weight, trainer, range(3))
    trainer.save_states(str(path))
    return np.stack([middle, train(mx, weight, trainer, range(3, 6))])


def module(mx, devices, values=None):
    x = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=3, name="f")
    net = mx.mod.Module(mx.sym.MakeLoss(x * x), ["x"], None, context=[*map(mx.cpu, range(devices))])
    net.bind([("x", (4, 2))])
    values = np.c_[FIRST, np.ones(3)] if values is None else values
    net.set_params(
        {"f_weight": mx.nd.array(values[:, :2]), "f_bias": mx.nd.array(values[:, 2])}, {}
    )
    net.init_optimizer(optimizer_params={"momentum": 0.9})
    return net


def train_module(mx, net):
    for _ in range(2):
        net.forward_backward(mx.io.DataBatch([mx.nd.arange(8).reshape(4, 2) / 4]))
        net.update()
    params = net.get_params()[0]
    return np.c_[params["f_weight"].asnumpy(), params["f_bias"].asnumpy()]


def record_module(mx, devices, path):
    middle = train_module(mx, net := module(mx, devices))
    net.save_optimizer_states(str(path))
    return np.stack([middle, train_module(mx, net)])


def resume_module(mx, devices, values, path):
    (net := module(mx, devices, values)).load_optimizer_states(str(path))
    return train_module(mx, net)


def store(mx, values, rate):
    made = mx.kv.create()
    made.init("w", mx.nd.array(values))
    made.set_optimizer(mx.optimizer.Adam(learning_rate=rate))
    return made


def train_store(mx, made):
    made.push("w", mx.nd.array(FIRST))
    made.pull("w", out := mx.nd.zeros(FIRST.shape))
    return out.asnumpy()


def record_store(mx, path):
    middle = train_store(mx, made := store(mx, FIRST, 0.1))
    made.save_optimizer_states(str(path), dump_optimizer=True)
    return np.stack([middle, train_store(mx, made)])


def record_all(mx, cases, folder):
    results = {case: record(mx, case, folder / f"{case}.states") for case in cases}
    for n in (1, 2):
        results[f"module-{n}"] = record_module(mx, n, folder / f"module-{n}.states")
    return results | {"store": record_store(mx, folder / "store.states")}


def resume_any(mx, case, values, folder):
    path = folder / f"{case}.states"
    if case == "store":
        (made := store(mx, values, 5)).load_optimizer_states(str(path))
        return train_store(mx, made)
    if case.startswith("module"):
        return resume_module(mx, int(case[-1]), values, path)
    return resume(mx, case, values, path)


if __name__ == "__main__":
    import mxnet

    target = pathlib.Path(sys.argv[1])
    if target.is_dir():
        np.savez(target / "weights.npz", **record_all(mxnet, SAMPLES, target))
    else:
        np.savez(target, **record_all(mxnet, CASES, target.parent))
