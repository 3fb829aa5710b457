"""Table-batched embedding bags: the forward pass, and whole training steps."""

import abc
import importlib
import time
from typing import Any

import numpy as np

from .inputs import LEARNING_RATE, compared_rows, draw_ids, filled, item_bytes, sample_positions

# Each workload's optimizer.
OPS = {"bags_forward": "sgd", "bags_sgd": "sgd", "bags_rowwise_adagrad": "rowwise_adagrad"}


def output_gradient(case: dict[str, Any]) -> Any:
    return filled(case["batch"], case["tables"] * case["width"], 0)


class Widend:
    def __init__(self, case: dict[str, Any]) -> None:
        self.mx = mx = importlib.import_module("widend")
        self.version, self.ctx = mx.__version__, mx.Context(case["ctx"])
        rows, width, count = case["rows"], case["width"], case["tables"]
        self.bags = mx.embedding.EmbeddingBags(
            [(rows if case["storage"] == "fixed" else None, width)] * count,
            optimizer=OPS[case["op"]],
            learning_rate=LEARNING_RATE,
            dtype=case["dtype"],
            seed=0,
            ctx=self.ctx,
        )
        self.dy = mx.nd.array(output_gradient(case), self.ctx, case["dtype"])
        if case["storage"] == "fixed" and not case.get("as_initialised"):
            for t in range(count):
                self.bags.weights[t][:] = filled(rows, width, 1 + t)
        if case["storage"] == "grown":
            for keys in np.array_split(np.random.RandomState(0).permutation(rows), 16):
                with mx.autograd.record():
                    out = self.bags(np.tile(keys, count), np.arange(count + 1) * len(keys))
                out.backward(out * 0)

    def ids(self, ids: Any) -> Any:
        converted = self.mx.nd.array(ids, self.ctx, ids.dtype)
        converted.wait_to_read()
        return converted

    def forward(self, ids: Any, offsets: Any) -> Any:
        out = self.bags(ids, offsets)
        out.wait_to_read()
        return out

    def step(self, ids: Any, offsets: Any) -> None:
        with self.mx.autograd.record():
            out = self.bags(ids, offsets)
        out.backward(self.dy)
        self.mx.nd.waitall()

    def values(self, array: Any) -> Any:
        return array.astype("float32").asnumpy()

    def rows(self, table: int, ids: Any) -> Any:
        return self.values(self.bags.rows(table, ids))


class OnTorch(abc.ABC):
    def __init__(self, case: dict[str, Any]) -> None:
        self.torch = torch = importlib.import_module("torch")
        self.device = "cuda" if case["ctx"] == "gpu" else "cpu"
        self.wait = torch.cuda.synchronize if case["ctx"] == "gpu" else lambda: None
        self.dtype = getattr(torch, case["dtype"])
        self.dy = torch.from_numpy(output_gradient(case)).to(self.device, self.dtype, copy=True)
        self.tables: list[Any] = []

    def fill(self) -> None:
        for t, table in enumerate(self.tables):
            table.detach().copy_(self.torch.from_numpy(filled(len(table), table.shape[1], 1 + t)))

    def ids(self, ids: Any) -> Any:
        converted = self.torch.from_numpy(ids).to(self.device, copy=True)
        self.wait()
        return converted

    @abc.abstractmethod
    def pooled(self, ids: Any, offsets: Any) -> Any: ...

    def forward(self, ids: Any, offsets: Any) -> Any:
        with self.torch.no_grad():
            out = self.pooled(ids, offsets)
        self.wait()
        return out

    def values(self, array: Any) -> Any:
        return array.detach().float().cpu().numpy()

    def rows(self, table: int, ids: Any) -> Any:
        return self.values(self.tables[table].detach()[self.ids(ids).long()])


class Fbgemm(OnTorch):
    def __init__(self, case: dict[str, Any]) -> None:
        if case["ctx"] != "cpu":
            raise ValueError("FBGEMM is compared only on the CPU")
        if case["dtype"] not in ("float32", "float16"):
            raise ValueError(f"FBGEMM cannot train {case['dtype']} tables")
        super().__init__(case)
        self.version = importlib.import_module("fbgemm_gpu").__version__
        ops = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_training")
        table = (case["rows"], case["width"], ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)
        self.bags = ops.SplitTableBatchedEmbeddingBagsCodegen(
            [table] * case["tables"],
            optimizer=ops.OptimType[f"EXACT_{OPS[case['op']].upper()}"],
            learning_rate=LEARNING_RATE,
            weights_precision=ops.SparseType[case["dtype"].replace("float", "FP")],
            bounds_check_mode=ops.BoundsCheckMode.NONE,  # Its fastest. widend always checks.
        )
        self.dy = self.dy.float()  # Its output is float32 for any table.
        self.tables = self.bags.split_embedding_weights()
        self.fill()

    def pooled(self, ids: Any, offsets: Any) -> Any:
        return self.bags(ids, offsets)

    def step(self, ids: Any, offsets: Any) -> None:
        self.pooled(ids, offsets).backward(self.dy)


class Torch(OnTorch):
    def __init__(self, case: dict[str, Any]) -> None:
        if OPS[case["op"]] != "sgd":
            raise ValueError("PyTorch has no row-wise Adagrad")
        super().__init__(case)
        self.version, self.batch = self.torch.__version__, case["batch"]
        shape, make = (case["rows"], case["width"]), self.torch.nn.EmbeddingBag.from_pretrained
        blanks = [
            self.torch.empty(shape, dtype=self.dtype, device=self.device)
            for _ in range(case["tables"])
        ]
        self.bags = [make(blank, freeze=False, mode="sum", sparse=True) for blank in blanks]
        self.tables = [bag.weight for bag in self.bags]
        self.fill()
        self.optimizer = self.torch.optim.SGD(self.tables, lr=LEARNING_RATE)

    def pooled(self, ids: Any, offsets: Any) -> Any:
        starts, parts = offsets[:: self.batch].tolist(), []
        for t, bag in enumerate(self.bags):
            own = offsets[t * self.batch : (t + 1) * self.batch] - starts[t]
            parts.append(bag(ids[starts[t] : starts[t + 1]], own))
        return self.torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def step(self, ids: Any, offsets: Any) -> None:
        self.optimizer.zero_grad()
        self.pooled(ids, offsets).backward(self.dy)
        self.optimizer.step()
        self.wait()


class Bare(Widend):
    """A loop that pools, and updates rows that were sorted before its clock started."""

    def __init__(self, case: dict[str, Any]) -> None:
        if (case["ctx"], case["dtype"], case["width"] % 16) != ("cpu", "float32", 0):
            raise ValueError("the bare loop takes float32 on the CPU, in widths that 16 divides")
        self.mx = mx = importlib.import_module("widend")
        self.loops = importlib.import_module("widend._native._bare_loops")
        self.version, self.ctx, self.case = mx.__version__, mx.cpu(), case
        rows, width, count = case["rows"], case["width"], case["tables"]
        self.table = mx.nd.empty((count * rows, width))
        for t in range(count):
            self.table[t * rows : (t + 1) * rows] = filled(rows, width, 1 + t)
        self.state = mx.nd.ones(count * rows) * 0 if OPS[case["op"]] != "sgd" else None
        self.dy = mx.nd.array(output_gradient(case))
        self.slots = np.arange(case["batch"] * count).reshape(-1, count).T.ravel()

    def prepare(self, ids: Any, offsets: Any) -> tuple[Any, Any]:
        bags = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        rows = ids + bags // self.case["batch"] * self.case["rows"]
        order = np.argsort(rows, kind="stable")
        distinct, starts = np.unique(rows[order], return_index=True)
        lists = distinct, np.append(starts, len(ids)), self.slots[bags[order]]
        self.update = self.loops.Update(
            *map(self.ids, lists), self.dy, self.state, LEARNING_RATE, 1e-8
        )
        self.where = self.ids(self.slots)
        return self.ids(rows), self.ids(offsets.astype("int64"))

    def forward(self, ids: Any, offsets: Any, update: Any = None) -> Any:
        out = self.mx.nd.empty(self.dy.shape)
        self.loops.pool(out, self.where, self.table, ids, offsets, update)
        return out

    def step(self, ids: Any, offsets: Any) -> None:
        self.forward(ids, offsets, self.update)

    def rows(self, table: int, ids: Any) -> Any:
        return self.values(
            self.table.take(self.ids(ids.astype("int64") + table * self.case["rows"]))
        )


def _fixed(case: dict[str, Any]) -> Widend:
    """The peer of growing tables. A row starts the same in both."""
    return Widend({**case, "storage": "fixed", "as_initialised": True})


LIBRARIES: dict[str, Any] = {
    "widend": Widend,
    "fbgemm": Fbgemm,
    "torch": Torch,
    "bare": Bare,
    "fixed": _fixed,
}


def start(name: str, case: dict[str, Any]) -> Any:
    return LIBRARIES[name](case)


def draw_offsets(case: dict[str, Any], repetition: int) -> Any:
    count, mean = case["tables"] * case["batch"], case["bag"]
    lengths = np.full(count, mean)
    if case["lengths"] == "ragged":
        lengths = np.random.RandomState(2**31 + repetition).geometric(1 / (mean + 1), count) - 1
        lengths[-1] = mean  # The last table's rows are compared, so it needs some.
    return np.concatenate([[0], np.cumsum(lengths)]).astype(case["id_dtype"])


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    offsets = draw_offsets(case, repetition)
    ids = draw_ids(case, int(offsets[-1]), repetition)
    is_bare = isinstance(library, Bare)
    inputs = library.prepare(ids, offsets) if is_bare else (library.ids(ids), library.ids(offsets))
    if case["op"] == "bags_forward":
        begun = time.perf_counter()
        out = library.forward(*inputs)
        seconds = time.perf_counter() - begun
        flat = library.values(out).reshape(-1)
        moved = (len(ids) * case["width"] + flat.size) * item_bytes(case["dtype"])
        return {
            "seconds": seconds,
            "sample": flat[sample_positions(flat.size)].tolist(),
            "bytes": moved,
        }
    return timed_step(library, case, ids, offsets, inputs)


def timed_step(
    library: Any, case: dict[str, Any], ids: Any, offsets: Any, inputs: Any
) -> dict[str, Any]:
    table = case["tables"] - 1
    rows = compared_rows(ids[offsets[table * case["batch"]] :], case["dtype"])
    before = library.rows(table, rows)
    begun = time.perf_counter()
    library.step(*inputs)
    seconds = time.perf_counter() - begun
    return {"seconds": seconds, "sample": (library.rows(table, rows) - before).tolist()}
