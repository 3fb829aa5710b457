"""What the programs share. Each runs unchanged on MXNet and under `widend run`.

    python PROGRAM FOLDER CASE

A case yields pairs of a label and results. MXNet runs first, and leaves its weights in FOLDER.
"""

import os
import pickle
import random
import sys
import warnings

import mxnet as mx
import numpy as np

LIBRARY = mx.__name__
IS_REFERENCE = LIBRARY == "mxnet"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def plain(value):
    """Nested arrays as a flat list of NumPy's."""
    if isinstance(value, (list, tuple)):
        return [leaf for own in value for leaf in plain(own)]
    return [value.asnumpy() if isinstance(value, mx.nd.NDArray) else value]


def normal(*shape):
    return mx.nd.array(np.random.standard_normal(shape))


def seed():
    random.seed(0)
    np.random.seed(0)
    mx.random.seed(0)


def _values(name, shape, gain):
    """They keep each layer's output near unit scale, and leave no ties."""
    draws = np.random.standard_normal(shape)
    if name.endswith("weight"):
        return draws * gain / np.sqrt(np.prod(shape[1:]))
    return np.exp(draws / 10) if name.endswith(("gamma", "_var")) else draws / 10


def with_weights(net, name, *inputs, gain=1.0):
    """MXNet makes and saves them, and both libraries load them."""
    if IS_REFERENCE:
        net.initialize()
        net(*inputs)
        for key, own in net.collect_params(".*(weight|bias|gamma|beta|_mean|_var)$").items():
            own.set_data(mx.nd.array(_values(key, own.shape, gain)))
        net.save_parameters(f"{name}.params")
    net.load_parameters(f"{name}.params")
    seed()
    return net


def both_ways(label, net, *inputs):
    """The third hybridized call is the first that is sure to run on graphs."""
    net.hybridize(False)
    yield f"{label}, imperative", net(*inputs)
    net.hybridize()
    for call in range(3):
        yield f"{label}, hybridized call {call}", net(*inputs)


def exported(name, net, *inputs):
    """Each library imports its own files, and widend imports MXNet's too."""
    net.export(f"{name}-{LIBRARY}")
    names = ["data"] if len(inputs) == 1 else [f"data{i}" for i in range(len(inputs))]
    for label, prefix in (("own", f"{name}-{LIBRARY}"), ("MXNet's", f"{name}-mxnet")):
        files = f"{prefix}-symbol.json", names, f"{prefix}-0000.params"
        yield f"imported from {label} files", mx.gluon.SymbolBlock.imports(*files)(*inputs)


def trained(name, net, loss_of, rate, optimizer="sgd"):
    """The first step's losses and gradients, and whether a few steps lower the loss."""
    for is_hybrid in (False, True):
        way = "hybridized" if is_hybrid else "imperative"
        net.load_parameters(f"{name}.params")
        net.hybridize(is_hybrid)
        found = net._collect_params_with_prefix()
        learners = [found[key] for key in sorted(found) if found[key].grad_req != "null"]
        trainer = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": rate})
        totals = []
        for step in range(4):
            with mx.autograd.record():
                losses = [own.mean() for own in loss_of()]
                total = mx.nd.add_n(*losses)
            total.backward()
            totals.append(total.asscalar())
            if step == 0:
                yield f"losses, {way}", losses
                norms = [np.linalg.norm(own.grad().asnumpy()) for own in learners]
                yield f"gradients' norms, {way}", np.array(norms)
            trainer.step(1, ignore_stale_grad=True)
        assert totals[-1] < totals[0], totals


def _refuse_network(event, arguments):
    if event == "socket.getaddrinfo":
        raise PermissionError("these programs download nothing")


def main():
    sys.addaudithook(_refuse_network)
    warnings.simplefilter("ignore")
    os.chdir(sys.argv[1])
    os.environ["MXNET_GLUON_REPO"] = f"file://{os.getcwd()}/no-downloads/"
    name = sys.argv[2]
    seed()
    results = {label: plain(value) for label, value in CASES[name]()}
    with open(f"{name}-{LIBRARY}.pickle", "wb") as file:
        pickle.dump(results, file)
