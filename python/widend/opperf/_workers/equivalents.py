"""PyTorch's and NumPy's own ways to do what an operator does, with the default inputs' parameters.

Each makes a whole, contiguous result, as the operator does.
"""

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_Calls = dict[str, Callable[..., Any]]


def _tiny_adds(a: Any, b: Any) -> Any:
    for _ in range(1000):
        total = a + b
    return total


def _read_elements(x: Any) -> Any:
    for i in range(len(x)):
        element = x[i]
    return element.reshape(-1)


def _write_elements(x: Any) -> Any:
    for i in range(len(x)):
        x[i] = 0.5
    return x


def _iterate(x: Any) -> Any:
    return collections.deque(x, 1)[0].reshape(-1)


# What is no single operator, and reads the same in every library.
SHARED: _Calls = {
    "tiny_adds": _tiny_adds,
    **{
        f"{verb}_{what}": function
        for verb, function in [
            ("read", _read_elements),
            ("write", _write_elements),
            ("iterate", _iterate),
        ]
        for what in ("elements", "rows")
    },
}

_SAME_NAME = """
    abs arccos arccosh arcsin arcsinh arctan arctanh ceil cos cosh exp expm1 fix floor log log10
    log1p log2 negative ones_like reciprocal sign sin sinh sqrt square tan tanh trunc
"""


def _alike(m: Any) -> _Calls:
    """`m` is either module."""
    arithmetic = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    arithmetic["div"] = operator.truediv
    return {
        **{name: getattr(m, name) for name in _SAME_NAME.split()},
        **{
            f"{kind}_{name}": f
            for name, f in arithmetic.items()
            for kind in ("broadcast", "elemwise")
        },
        **{f"broadcast_{name}": getattr(m, name) for name in ("maximum", "minimum", "hypot")},
        **{
            name: lambda x, axis, name=name: getattr(m, name)(x, axis)
            for name in ("sum", "mean", "prod", "nansum", "argmax", "argmin", "cumsum")
        },
        "broadcast_mod": operator.mod,
        "broadcast_power": operator.pow,
        "degrees": m.rad2deg,
        "radians": m.deg2rad,
        "max": lambda x, axis: m.amax(x, axis),
        "min": lambda x, axis: m.amin(x, axis),
        "clip": lambda x, a_min, a_max: m.clip(x, a_min, a_max),
        "argsort": m.argsort,
        "concat": lambda *arrays, dim: m.concatenate(arrays, dim),
        "stack": lambda *arrays: m.stack(arrays),
        "tile": lambda x, reps: m.tile(x, reps),
        "dot": operator.matmul,
        "batch_dot": operator.matmul,
        "linalg.gemm2": operator.matmul,
        "linalg.potrf": m.linalg.cholesky,
        "linalg.inverse": m.linalg.inv,
        "linalg.det": m.linalg.det,
    }


@functools.cache
def for_torch(torch: Any) -> _Calls:
    layers = torch.nn.functional

    def adam(weight: Any, *rest: Any, lr: float) -> Any:
        """The fused kernel, at a step so late that it corrects no bias."""
        settings = {"lr": lr, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "eps": 1e-8}
        lists = [[x] for x in (weight, *rest)]
        step = torch.tensor(1e6, device=weight.device)
        torch._fused_adam_(*lists, [], [step], **settings, amsgrad=False, maximize=False)
        return weight

    def convolution(*arrays: Any, pad: Any, stride: Any = 1, num_group: int = 1, **_: Any) -> Any:
        return torch.conv2d(*arrays, stride, pad, 1, num_group)

    def recurrent(x: Any, packed: Any, *states: Any, mode: str, state_size: int, **_: Any) -> Any:
        rows = (4 if mode == "lstm" else 3) * state_size
        ours, theirs, *biases = packed.split([rows * x.shape[2], rows * state_size, rows, rows])
        weights = [ours.view(rows, -1), theirs.view(rows, -1), *biases]
        state, trains = states if mode == "lstm" else states[0], torch.is_grad_enabled()
        return getattr(torch, mode)(x, state, weights, True, 1, 0, trains, False, False)[0]

    def drawn(function: Any) -> Any:
        return lambda shape, dtype: function(shape, dtype=getattr(torch, dtype))

    return {
        **_alike(torch),
        **{name: getattr(torch, name) for name in ("erf", "erfinv", "relu", "rsqrt", "sigmoid")},
        "gammaln": torch.lgamma,
        "softsign": layers.softsign,
        "identity": torch.clone,
        "cast": lambda x, dtype: x.to(getattr(torch, dtype)),
        "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
        "transpose": lambda x: x.T.contiguous(),
        "flip": lambda x, axis: x.flip(axis),
        "slice": lambda x, begin, end: x[tuple(map(slice, begin, end))].contiguous(),
        "take": lambda x, ids: x.index_select(0, ids),
        "Embedding": lambda ids, weight, **_: layers.embedding(ids, weight),
        "topk": lambda x, k, **_: x.topk(k),
        "sort": lambda x: x.sort().values,
        "random_normal": drawn(torch.randn),
        "random_uniform": drawn(torch.rand),
        "softmax": lambda x: x.softmax(-1),
        "log_softmax": lambda x: x.log_softmax(-1),
        "LeakyReLU": lambda x: layers.leaky_relu(x, 0.25),
        "LayerNorm": lambda x, gamma, beta: torch.layer_norm(x, gamma.shape, gamma, beta),
        "FullyConnected": lambda *arrays, **_: layers.linear(*arrays),
        "Convolution": convolution,
        "Pooling": lambda x, kernel, stride: layers.max_pool2d(x, kernel, stride),
        "RNN": recurrent,
        "adam_update": adam,
        "sgd_update": lambda weight, grad, lr: weight.sub_(grad, alpha=lr),
    }


@functools.cache
def for_numpy() -> _Calls:
    def softmax(x: Any) -> Any:
        weights = np.exp(x - x.max(-1, keepdims=True))
        return np.divide(weights, weights.sum(-1, keepdims=True), out=weights)

    def layer_norm(x: Any, gamma: Any, beta: Any) -> Any:
        spread = np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return (x - x.mean(-1, keepdims=True)) / spread * gamma + beta

    def adam(weight: Any, grad: Any, mean: Any, var: Any, lr: float) -> Any:
        mean += 0.1 * (grad - mean)
        var += 0.001 * (grad * grad - var)
        weight -= lr * mean / (np.sqrt(var) + 1e-8)
        return weight

    return {
        **_alike(np),
        "cbrt": np.cbrt,
        "relu": lambda x: np.maximum(x, 0),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "identity": np.copy,
        "cast": lambda x, dtype: x.astype(dtype),
        "transpose": lambda x: x.T.copy(),
        "flip": lambda x, axis: np.flip(x, axis).copy(),
        "slice": lambda x, begin, end: x[tuple(map(slice, begin, end))].copy(),
        "take": lambda x, ids: x.take(ids, 0, mode="clip"),
        "Embedding": lambda ids, weight, **_: weight.take(ids, 0, mode="clip"),
        "topk": lambda x, k, **_: np.sort(np.partition(x, -k)[:, -k:])[:, ::-1],
        "sort": np.sort,
        "random_normal": lambda shape, dtype: np.random.default_rng().standard_normal(shape, dtype),
        "random_uniform": lambda shape, dtype: np.random.default_rng().random(shape, dtype),
        "softmax": softmax,
        "LayerNorm": layer_norm,
        "FullyConnected": lambda x, weight, bias, **_: x @ weight.T + bias,
        "adam_update": adam,
    }
