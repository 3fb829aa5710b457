"""Hybridized networks of the model zoo, in widend or MXNet: inference, and a step of training."""

import importlib
import os
import time
from typing import Any

import numpy as np

from .models import drawn

OPS = ("resnet18_v1", "resnet50_v1", "mobilenetv2_1.0", "squeezenet1.1")
LIBRARIES = ("mxnet",)


class Network:
    def __init__(self, name: str, case: dict[str, Any]) -> None:
        os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")  # Or it logs a line for each layer.
        self.mx = mx = importlib.import_module(name)
        self.version, ctx = mx.__version__, mx.Context(case["ctx"])
        draws = np.random.RandomState(0)
        images = draws.uniform(0, 1, (case["batch"], 3, case["side"], case["side"]))
        self.images = mx.nd.array(images, ctx)
        self.labels = mx.nd.array(draws.randint(0, 1000, case["batch"]), ctx)
        self.net = mx.gluon.model_zoo.vision.get_model(case["op"])
        self.net.initialize(mx.init.Zero(), ctx)
        self.net(self.images[:1])
        for key, own in self.net.collect_params().items():
            own.set_data(mx.nd.array(drawn(draws, key, {"shape": own.shape, "ids": 0, "role": ""})))
        self.net.hybridize(static_alloc=True, static_shape=True)
        # Dropout makes training differ between libraries, so it is inference that is compared.
        self.sample = [self.net(self.images) for _ in range(2)][-1][-1].asnumpy().tolist()
        self.loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
        settings = {"learning_rate": 1e-4, "momentum": 0.9}
        self.trainer = mx.gluon.Trainer(self.net.collect_params(), "sgd", settings)

    def step(self) -> None:
        with self.mx.autograd.record():
            loss = self.loss(self.net(self.images), self.labels)
        loss.backward()
        self.trainer.step(len(self.images))


start = Network


def repeat(library: Network, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    begun = time.perf_counter()
    if case["phase"] == "step":
        library.step()
    else:
        library.net(library.images)
    library.mx.nd.waitall()
    return {"seconds": time.perf_counter() - begun, "sample": library.sample}
