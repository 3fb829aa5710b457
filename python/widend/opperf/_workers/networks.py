"""Convolution and recurrent layers, forward or with their backward pass, on `batch` samples.

Images have `width` channels of `rows` x `rows`. Sequences have `rows` steps of 4 * `width`.
"""

import importlib
from typing import Any

import numpy as np

from . import operators
from .operators import MxLike, Torch

_LAYERS = ("convolution", "strided_convolution", "depthwise_convolution", "lstm", "gru")
OPS = tuple(name + ending for name in _LAYERS for ending in ("", "_step"))
LIBRARIES: dict[str, Any] = {"widend": MxLike, "mxnet": MxLike, "torch": Torch}
repeat = operators.repeat


def _convolution(library: Any, layer: str, case: dict[str, Any], draw: Any) -> tuple[Any, Any]:
    channels, side = case["width"], case["rows"]
    stride, groups = 2 if "strided" in layer else 1, channels if "depthwise" in layer else 1
    arrays = [
        draw(case["batch"], channels, side, side),
        draw(channels, channels // groups, 3, 3),
        draw(channels),
    ]
    if isinstance(library, Torch):
        return arrays, lambda: library.module.conv2d(*arrays, stride, 1, 1, groups)
    sizes = {"kernel": (3, 3), "stride": (stride, stride), "pad": (1, 1), "num_group": groups}
    return arrays, lambda: library.module.Convolution(*arrays, num_filter=channels, **sizes)


def _recurrent(library: Any, mode: str, case: dict[str, Any], draw: Any) -> tuple[Any, Any]:
    size, lstm = 4 * case["width"], mode == "lstm"
    rows = (3 + lstm) * size
    x, parameters = draw(case["rows"], case["batch"], size), draw(2 * rows * (size + 1))
    states = [draw(1, case["batch"], size) for _ in range(1 + lstm)]
    if isinstance(library, Torch):
        torch = library.module
        layer = getattr(torch.nn, mode.upper())(size, size, device=x.device, dtype=x.dtype)
        torch.nn.utils.vector_to_parameters(parameters, layer.parameters())
        return [x, *layer.parameters()], lambda: layer(x, tuple(states) if lstm else states[0])[0]
    sizes = {"state_size": size, "num_layers": 1, "mode": mode}
    return [x, parameters], lambda: library.module.RNN(x, parameters, *states, **sizes)


def start(name: str, case: dict[str, Any]) -> Any:
    package = importlib.import_module(name)
    library, rng = LIBRARIES[name](package, case["ctx"]), np.random.RandomState(0)
    layer, trains = case["op"].removesuffix("_step"), case["op"].endswith("_step")

    def draw(*shape: int) -> Any:
        return library.native(rng.uniform(-0.1, 0.1, shape).astype(case["dtype"]), False)

    make = _convolution if "convolution" in layer else _recurrent
    variables, forward = make(library, layer, case, draw)
    for variable in variables if trains else []:
        variable.requires_grad_() if name == "torch" else variable.attach_grad()

    def call() -> Any:
        if name == "torch":
            with package.set_grad_enabled(trains):
                y = forward()
            return package.autograd.grad(y, variables, package.ones_like(y))[0] if trains else y
        if not trains:
            return forward()
        with package.autograd.record():
            y = forward()
        y.backward()
        return variables[0].grad

    library.call = call
    library.wait()
    return library
