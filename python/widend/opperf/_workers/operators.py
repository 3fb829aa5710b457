"""General operators, on a matrix of `rows` x `width` unless a workload says otherwise."""

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .inputs import places_in

_Call = Callable[..., Any]


def _tiny_adds(_: Any, a: Any, b: Any) -> Any:
    for _ in range(1000):
        total = a + b
    return total


def _matmul(_: Any, a: Any, b: Any) -> Any:
    return a @ b


def _numpy_softmax(m: Any, x: Any) -> Any:
    weights = m.exp(x - x.max(1, keepdims=True))
    return m.divide(weights, weights.sum(1, keepdims=True), out=weights)


def _numpy_layer_norm(m: Any, x: Any, gamma: Any, beta: Any) -> Any:
    return (x - x.mean(1, keepdims=True)) / m.sqrt(x.var(1, keepdims=True) + 1e-5) * gamma + beta


def _torch_adam(m: Any, w: Any, *rest: Any) -> Any:
    """The fused kernel, at a step so late that it corrects no bias."""
    settings = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0, "eps": 1e-8}
    step = m.tensor(1e6, device=w.device)
    m._fused_adam_([w], *([x] for x in rest), [], [step], **settings, amsgrad=False, maximize=False)
    return w


def _numpy_adam(m: Any, w: Any, grad: Any, mean: Any, var: Any) -> Any:
    mean += 0.1 * (grad - mean)
    var += 0.001 * (grad * grad - var)
    w -= 0.01 * mean / (m.sqrt(var) + 1e-8)
    return w


def _alike(inputs: str, call: _Call) -> tuple[str, _Call, _Call, _Call]:
    return inputs, call, call, call


# The inputs' names; then the call in mx.nd, PyTorch and NumPy, which gets that module first.
WORKLOADS: dict[str, tuple[str, _Call, _Call, _Call]] = {
    "add": _alike("x y", lambda _, x, y: x + y),
    "broadcast_mul": _alike("x row", lambda _, x, row: x * row),
    "exp": _alike("x", lambda m, x: m.exp(x)),
    "log": _alike("positive", lambda m, x: m.log(x)),
    "tanh": _alike("x", lambda m, x: m.tanh(x)),
    "sigmoid": (
        "x",
        lambda m, x: m.sigmoid(x),
        lambda m, x: m.sigmoid(x),
        lambda m, x: 1 / (1 + m.exp(-x)),
    ),
    **{
        f"cast_{dtype}": (
            "x",
            lambda _, x, dtype=dtype: x.astype(dtype),
            lambda m, x, dtype=dtype: x.to(getattr(m, dtype)),
            lambda _, x, dtype=dtype: x.astype(dtype),
        )
        for dtype in ("float16", "int32")
    },
    "sum_axis0": _alike("x", lambda _, x: x.sum(0)),
    "sum_axis1": _alike("x", lambda _, x: x.sum(1)),
    "max_axis1": ("x", lambda _, x: x.max(1), lambda _, x: x.amax(1), lambda _, x: x.max(1)),
    "argmax_axis1": _alike("x", lambda _, x: x.argmax(1)),
    "cumsum_axis1": _alike("x", lambda m, x: m.cumsum(x, 1)),
    "transpose": ("x", lambda _, x: x.T, lambda _, x: x.T.contiguous(), lambda _, x: x.T.copy()),
    "concat": (
        "x y",
        lambda m, x, y: m.concat(x, y, dim=1),
        lambda m, x, y: m.cat([x, y], 1),
        lambda m, x, y: m.concatenate([x, y], 1),
    ),
    "slice": (
        "x",
        lambda _, x: x[:, 1:-1],
        lambda _, x: x[:, 1:-1].contiguous(),
        lambda _, x: x[:, 1:-1].copy(),
    ),
    "take": (
        "x ids",
        lambda _, x, ids: x.take(ids),
        lambda _, x, ids: x.index_select(0, ids),
        lambda _, x, ids: x.take(ids, 0, mode="clip"),
    ),
    "topk": (
        "x",
        lambda _, x: x.topk(k=10, ret_typ="both")[0],
        lambda _, x: x.topk(10).values,
        lambda m, x: m.sort(m.partition(x, -10)[:, -10:])[:, ::-1],
    ),
    "sort": ("line", lambda m, x: m.sort(x), lambda m, x: m.sort(x).values, lambda m, x: m.sort(x)),
    "argsort": _alike("line", lambda m, x: m.argsort(x)),
    "random_normal": (
        "x",
        lambda m, x: m.random.normal(shape=x.shape, dtype=x.dtype, ctx=x.context),
        lambda m, x: m.randn_like(x),
        lambda m, x: m.random.default_rng().standard_normal(x.shape, x.dtype),
    ),
    "dot": ("square square", lambda m, a, b: m.dot(a, b), _matmul, _matmul),
    "csr_dot": ("csr narrow", lambda m, a, b: m.dot(a, b), _matmul, _matmul),
    "softmax": ("x", lambda m, x: m.softmax(x), lambda m, x: m.softmax(x, 1), _numpy_softmax),
    "layer_norm": (
        "x vector vector",
        lambda m, *arrays: m.LayerNorm(*arrays),
        lambda m, x, gamma, beta: m.layer_norm(x, gamma.shape, gamma, beta),
        _numpy_layer_norm,
    ),
    "fully_connected": (
        "square square side",
        lambda m, x, w, b: m.FullyConnected(x, w, b, num_hidden=len(b)),
        lambda m, *arrays: m.nn.functional.linear(*arrays),
        lambda _, x, w, b: x @ w.T + b,
    ),
    "adam": (
        "x y x positive",
        lambda m, *arrays: m.adam_update(*arrays, lr=0.01, out=arrays[0]),
        _torch_adam,
        _numpy_adam,
    ),
    "tiny_adds": _alike("tiny tiny", _tiny_adds),
}
OPS = tuple(WORKLOADS)


def _input(name: str, case: dict[str, Any], seed: int) -> Any:
    rng, rows, width = np.random.RandomState(seed), case["rows"], case["width"]
    if name == "ids":
        return rng.randint(0, rows, rows)
    shapes = {
        "row": (1, width),
        "vector": (width,),
        "side": (-(-rows // 4),),
        "line": (rows * width // 4,),
        "square": (-(-rows // 4),) * 2,
        "narrow": (width, 64),
        "tiny": (4,),
    }
    values = rng.standard_normal(shapes.get(name, (rows, width)))
    if name == "csr":
        values *= rng.random_sample(values.shape) < 0.01
    return (abs(values) if name == "positive" else values).astype(case["dtype"])


class MxLike:
    column = 1

    def __init__(self, mx: Any, device: str) -> None:
        self.module, self.version, self.ctx = mx.nd, mx.__version__, mx.Context(device)

    def native(self, values: Any, sparse: bool) -> Any:
        dense = self.module.array(values, self.ctx, values.dtype)
        return dense.tostype("csr") if sparse else dense

    def wait(self) -> None:
        self.module.waitall()

    def read(self, array: Any) -> Any:
        return array.asnumpy()


class Torch:
    column = 2

    def __init__(self, torch: Any, device: str) -> None:
        self.module, self.version = torch, torch.__version__
        self.device = "cuda" if device == "gpu" else "cpu"
        self.wait = torch.cuda.synchronize if device == "gpu" else lambda: None

    def native(self, values: Any, sparse: bool) -> Any:
        dense = self.module.from_numpy(values).to(self.device, copy=True)
        return dense.to_sparse_csr() if sparse else dense

    def read(self, array: Any) -> Any:
        return array.cpu().numpy()


class Numpy:
    column = 3

    def __init__(self, module: Any, device: str) -> None:
        if device != "cpu":
            raise ValueError("NumPy runs only on the CPU")
        self.module, self.version = module, module.__version__
        self.wait, self.read = lambda: None, np.asarray

    def native(self, values: Any, sparse: bool) -> Any:
        return importlib.import_module("scipy.sparse").csr_array(values) if sparse else values


LIBRARIES: dict[str, Any] = {"widend": MxLike, "mxnet": MxLike, "torch": Torch, "numpy": Numpy}


def start(name: str, case: dict[str, Any]) -> Any:
    library = LIBRARIES[name](importlib.import_module(name), case["ctx"])
    workload: Any = WORKLOADS[case["op"]]
    names = workload[0].split()
    library.values = [_input(own, case, seed) for seed, own in enumerate(names)]
    inputs = [library.native(x, own == "csr") for x, own in zip(library.values, names, strict=True)]
    library.call = functools.partial(workload[library.column], library.module, *inputs)
    library.wait()
    return library


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    begun = time.perf_counter()
    out = library.call()
    library.wait()
    seconds = time.perf_counter() - begun
    flat = library.read(out).reshape(-1)
    sample = flat[places_in(flat.size)].astype("float64")
    if case["op"] == "argsort":  # Equal values may come in any order.
        sample = library.values[0][sample.astype("int64")]
    elif case["op"] == "random_normal":  # Each library has its own stream.
        sample = np.rint([flat[: 2**16].mean(), flat[: 2**16].std()])
    return {"seconds": seconds, "sample": sample.tolist()}
