"""One interface to widend, MXNet, PyTorch and NumPy: making arrays, and timing a call."""

import functools
import importlib
import math
import re
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from . import equivalents

# A larger array repeats its first rows, so that making it takes no second copy.
_MOST_DRAWN = 2**26


class UnsupportedCallError(Exception):
    """The library has no such call."""


@functools.lru_cache(8)
def _drawn(shape: tuple[int, ...], kind: str, low: float, high: float, seed: int) -> Any:
    rng = np.random.RandomState(seed)  # Its stream is the same in every NumPy.
    if math.prod(shape) > _MOST_DRAWN:
        shape = (max(1, _MOST_DRAWN // 16 // math.prod(shape[1:])), *shape[1:])
    if kind == "integers":
        return rng.randint(int(low), int(high), shape, "int64")
    if kind == "steps":
        return low + high * np.arange(math.prod(shape)).reshape(shape)
    values = (
        high * rng.standard_normal(shape) if kind == "normal" else rng.uniform(low, high, shape)
    )
    if kind == "few":
        values *= rng.random_sample(shape) < 0.01
    elif kind == "definite":
        side = shape[-1]
        values = (values + values.swapaxes(-1, -2)) / (8 * side) + np.diag(np.linspace(1, 2, side))
    return values.astype("float32")


def values_of(array: dict[str, Any], seed: int) -> Any:
    values = _drawn(tuple(array["shape"]), array["kind"], array["low"], array["high"], seed)
    return (
        np.ceil(abs(4 * values)) if "int" in array["dtype"] and values.dtype.kind == "f" else values
    )


def _head_gradient(library: Any, y: Any, dtype: str) -> Any:
    """It varies, since a constant one gives softmax no gradient."""
    array = {"shape": y.shape or (1,), "dtype": dtype, "stype": "default"}
    array |= {"kind": "even", "low": 0.1, "high": 0.9}
    return library.native(values_of(array, 99), array)


def find(nd: Any, path: str) -> Any:
    return functools.reduce(lambda module, name: getattr(module, name, None), path.split("."), nd)


def _tiled(target: Any, block: Any) -> Any:
    whole = len(target) - len(target) % len(block)
    target[:whole].reshape(-1, *block.shape)[:] = block
    target[whole:] = block[: len(target) - whole]
    return target


class MxLike:
    """widend and MXNet run the same calls."""

    def __init__(self, mx: Any, device: str, number: int = 0) -> None:
        self.mx, self.ctx = mx, mx.Context(device, number)
        self.wait = mx.nd.waitall
        self.arrays: list[Any] = []

    def function(self, op: str) -> Any:
        return equivalents.SHARED.get(op) or find(self.mx.nd, op)

    def native(self, values: Any, array: dict[str, Any]) -> Any:
        x = self.mx.nd.array(values, self.ctx, array["dtype"])
        if x.shape != tuple(array["shape"]):
            x = _tiled(self.mx.nd.empty(tuple(array["shape"]), self.ctx, array["dtype"]), x)
        return x if array["stype"] == "default" else x.tostype(array["stype"])

    def forward(self, call: Callable[[], Any]) -> Any:
        with self.ctx:
            return call()

    def backward(self, call: Callable[[], Any], variables: list[Any]) -> Any:
        """Runs the forward pass, and returns its results and the pass that is to be timed."""
        for x in variables:
            if x.grad is None:
                x.attach_grad()
        with self.ctx, self.mx.autograd.record():
            heads = as_list(call())
        dys = [
            _head_gradient(self, y, np.dtype(y.dtype).name) if y.stype == "default" else y.copy()
            for y in heads
        ]

        def run() -> Any:
            try:
                if self.mx.__name__ == "widend":  # Like PyTorch, it allocates its results.
                    return self.mx.autograd.grad(heads, variables, dys)
                self.mx.autograd.backward(heads, dys)
            except self.mx.MXNetError as error:
                if re.search(
                    "has no gradient|was not computed under|non-differentiable", str(error)
                ):
                    raise UnsupportedCallError from None
                raise
            return variables[0].grad

        return heads, run

    def elements(self, x: Any, positions: Any) -> Any:
        flat = (x if x.stype == "default" else x.data).reshape((-1,))
        positions = self.mx.nd.array(positions % flat.size, self.ctx, "int64")
        return flat.take(positions).astype("float64").asnumpy()


class Torch:
    def __init__(self, torch: Any, device: str) -> None:
        self.torch = torch
        self.device = "cuda" if device == "gpu" else "cpu"
        self.wait = torch.cuda.synchronize if device == "gpu" else lambda: None
        if device == "gpu":
            torch.set_default_device("cuda")
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")

    def function(self, op: str) -> Any:
        return equivalents.SHARED.get(op) or equivalents.for_torch(self.torch).get(op)

    def native(self, values: Any, array: dict[str, Any]) -> Any:
        dtype = getattr(self.torch, array["dtype"])
        x = self.torch.from_numpy(values).to(self.device, dtype, copy=True)
        if x.shape != tuple(array["shape"]):
            x = _tiled(x.new_empty(array["shape"]), x)
        return x.to_sparse_csr() if array["stype"] == "csr" else x

    def forward(self, call: Callable[[], Any]) -> Any:
        with self.torch.no_grad():
            return call()

    def backward(self, call: Callable[[], Any], variables: list[Any]) -> Any:
        for x in variables:
            x.requires_grad_()
        heads = [y for y in as_list(call()) if y.requires_grad]
        if not heads:
            raise UnsupportedCallError
        dys = [_head_gradient(self, y, str(y.dtype)[6:]).reshape(y.shape) for y in heads]

        def run() -> Any:  # It may give a view of `dy`, where the others fill a buffer.
            gradients = self.torch.autograd.grad(heads, variables, dys, allow_unused=True)
            return [x.contiguous() for x in gradients if x is not None]

        return heads, run

    def elements(self, x: Any, positions: Any) -> Any:
        return x.detach().reshape(-1)[self.torch.from_numpy(positions)].double().cpu().numpy()


class Numpy:
    def __init__(self, _: Any, device: str) -> None:
        if device != "cpu":
            raise ValueError("NumPy runs only on the CPU")

    def function(self, op: str) -> Any:
        return equivalents.SHARED.get(op) or equivalents.for_numpy().get(op)

    def native(self, values: Any, array: dict[str, Any]) -> Any:
        if array["dtype"] == "bfloat16":
            importlib.import_module("ml_dtypes")
        x = values.astype(array["dtype"])
        if x.shape != tuple(array["shape"]):
            x = _tiled(np.empty(array["shape"], x.dtype), x)
        return (
            importlib.import_module("scipy.sparse").csr_array(x) if array["stype"] == "csr" else x
        )

    def forward(self, call: Callable[[], Any]) -> Any:
        return call()

    def backward(self, call: Callable[[], Any], variables: list[Any]) -> Any:
        raise UnsupportedCallError

    def wait(self) -> None:
        pass

    def elements(self, x: Any, positions: Any) -> Any:
        return np.reshape(x, -1)[positions].astype("float64")


LIBRARIES: dict[str, Any] = {"widend": MxLike, "mxnet": MxLike, "torch": Torch, "numpy": Numpy}


def as_list(results: Any) -> list[Any]:
    return (
        list(results)
        if isinstance(results, (list, tuple))
        else []
        if results is None
        else [results]
    )


def timed(library: Any, call: Callable[[], Any]) -> tuple[float, Any]:
    def finished() -> tuple[float, Any]:
        library.wait()
        begun = time.perf_counter()
        results = call()
        library.wait()
        return time.perf_counter() - begun, results

    return library.forward(finished)  # type: ignore[no-any-return]


def bound(library: Any, function: Any, case: dict[str, Any]) -> Callable[[], Any]:
    """Makes the case's arrays, which the library keeps."""
    library.values = [values_of(array, seed) for seed, array in enumerate(case["arrays"])]
    library.arrays = list(map(library.native, library.values, case["arrays"]))
    params = {key: tuple(x) if type(x) is list else x for key, x in case["params"].items()}
    if case["outs"] and isinstance(library, MxLike):
        params["out"] = [library.arrays[i] for i in case["outs"]]
    return functools.partial(function, *library.arrays, **params)
