"""`Embedding`: the lookup, and a step with sparse backward and lazy SGD."""

import importlib
import time
from typing import Any

import numpy as np

from .inputs import LEARNING_RATE, compared_rows, draw_ids, filled, item_bytes, sample_positions

OPS = ("embedding_lookup", "embedding_step")


class MxLike:
    """widend and MXNet run the same calls."""

    def __init__(self, mx: Any, table: Any, dy: Any, dtype: str, device: str) -> None:
        self.mx, self.version, self.ctx = mx, mx.__version__, mx.Context(device)
        self.table, self.dy = (mx.nd.array(values, self.ctx, dtype) for values in (table, dy))
        self.table.attach_grad(stype="row_sparse")
        self.sizes = {"input_dim": table.shape[0], "output_dim": table.shape[1], "dtype": dtype}

    def ids(self, ids: Any) -> Any:
        converted = self.mx.nd.array(ids, self.ctx, ids.dtype)
        converted.wait_to_read()
        return converted

    def lookup(self, ids: Any) -> Any:
        out = self.mx.nd.Embedding(ids, self.table, **self.sizes)
        out.wait_to_read()
        return out

    def step(self, ids: Any) -> None:
        with self.mx.autograd.record():
            out = self.mx.nd.Embedding(ids, self.table, sparse_grad=True, **self.sizes)
        out.backward(self.dy)
        self.mx.nd.sgd_update(self.table, self.table.grad, lr=LEARNING_RATE, out=self.table)
        self.table.wait_to_read()

    def read(self, array: Any, rows: Any) -> Any:
        return array.take(self.ids(rows)).astype("float32").asnumpy()


class Torch:
    def __init__(self, torch: Any, table: Any, dy: Any, dtype: str, device: str) -> None:
        self.torch, self.version = torch, torch.__version__
        self.device = "cuda" if device == "gpu" else "cpu"
        self.wait = torch.cuda.synchronize if device == "gpu" else lambda: None
        self.table, self.dy = (
            torch.from_numpy(values).to(self.device, getattr(torch, dtype), copy=True)
            for values in (table, dy)
        )
        self.table.requires_grad_()
        self.optimizer = torch.optim.SGD([self.table], lr=LEARNING_RATE)

    def ids(self, ids: Any) -> Any:
        converted = self.torch.from_numpy(ids).to(self.device, copy=True)
        self.wait()
        return converted

    def lookup(self, ids: Any) -> Any:
        with self.torch.no_grad():
            out = self.torch.nn.functional.embedding(ids, self.table)
        self.wait()
        return out

    def step(self, ids: Any) -> None:
        self.optimizer.zero_grad()
        self.torch.nn.functional.embedding(ids, self.table, sparse=True).backward(self.dy)
        self.optimizer.step()
        self.wait()

    def read(self, array: Any, rows: Any) -> Any:
        return array.detach()[self.ids(rows).long()].float().cpu().numpy()


class Numpy:
    def __init__(self, _: Any, table: Any, dy: Any, dtype: str, device: str) -> None:
        if device != "cpu":
            raise ValueError("NumPy runs only on the CPU")
        if dtype == "bfloat16":
            __import__("ml_dtypes")
        self.version = np.__version__
        self.table, self.dy = table.astype(dtype), dy.astype(dtype)

    def ids(self, ids: Any) -> Any:
        return ids.copy()

    def lookup(self, ids: Any) -> Any:
        return self.table.take(ids, axis=0, mode="clip")

    def step(self, ids: Any) -> None:
        self.lookup(ids)
        change = self.dy * self.dy.dtype.type(LEARNING_RATE)
        if self.table.shape[1] == 1:  # ufunc.at has a fast path for one axis.
            np.subtract.at(self.table[:, 0], ids, change[:, 0])
        else:
            np.subtract.at(self.table, ids, change)

    def read(self, array: Any, rows: Any) -> Any:
        return array[rows].astype("float32")


LIBRARIES: dict[str, Any] = {"widend": MxLike, "mxnet": MxLike, "torch": Torch, "numpy": Numpy}


def start(name: str, case: dict[str, Any]) -> Any:
    module = importlib.import_module(name)
    table, dy = filled(case["rows"], case["width"], 1), filled(case["batch"], case["width"], 2)
    return LIBRARIES[name](module, table, dy, case["dtype"], case["ctx"])


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    """Times one call, and returns some of its results for comparing with the other libraries'."""
    ids = draw_ids(case, case["batch"], repetition)
    native_ids = library.ids(ids)
    if case["op"] == "embedding_lookup":
        begun = time.perf_counter()
        out = library.lookup(native_ids)
        seconds = time.perf_counter() - begun
        sample = library.read(out, sample_positions(len(ids))).tolist()
        moved = 2 * len(ids) * case["width"] * item_bytes(case["dtype"])
        return {"seconds": seconds, "sample": sample, "bytes": moved}

    rows = compared_rows(ids, case["dtype"])
    before = library.read(library.table, rows)
    begun = time.perf_counter()
    library.step(native_ids)
    seconds = time.perf_counter() - begun
    return {"seconds": seconds, "sample": (library.read(library.table, rows) - before).tolist()}
