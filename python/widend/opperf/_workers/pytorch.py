"""Bags as PyTorch modules: small lookups, steps through an optimizer, and sharded steps."""

import importlib
import time
from typing import Any

import numpy as np

from . import bags, job, sharded
from .inputs import LEARNING_RATE, draw_ids, filled, sample_positions

# Each workload's counterpart in bags.py.
OPS = {
    "torch_lookup": "bags_forward",
    "torch_sgd": "bags_sgd",
    "torch_rowwise_adagrad": "bags_rowwise_adagrad",
    "torch_sharded_sgd": "bags_sgd",
    "torch_sharded_rowwise_adagrad": "bags_rowwise_adagrad",
}
_LOOKUPS = 100  # One takes too little time to be timed alone.


class _Module(bags.OnTorch):
    """Within a job, each rank has a share of the samples."""

    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__(case)
        dist = self.torch.distributed
        self.ranks: int
        rank, self.ranks = (dist.get_rank(), dist.get_world_size()) if job.is_torchrun() else (0, 1)
        self.samples = np.array_split(np.arange(case["batch"]), self.ranks)[rank]
        self.dy = self.dy[self.samples] * self.ranks  # Gradients are averaged over the ranks.


class Widend(_Module):
    def __init__(self, case: dict[str, Any], update: str = "step") -> None:
        super().__init__(case)
        mx, modules = (importlib.import_module(name) for name in ("widend", "widend.torch"))
        kind, more = modules.EmbeddingBags, {}
        if job.is_torchrun():
            kind, more = modules.ShardedEmbeddingBags, {"sharding": case["sharding"]}
        self.version = mx.__version__
        self.module = kind(
            [(case["rows"], case["width"])] * case["tables"],
            optimizer=bags.OPS[case["op"]],
            learning_rate=LEARNING_RATE,
            update=update,
            dtype=case["dtype"],
            ctx=mx.Context(case["ctx"]),
            **more,
        )
        self.optimizer = modules.Optimizer(self.module) if update == "step" else None
        self.tables = self.module.weights
        self.fill()
        self.tables = []  # A server holds only the module.

    def lookup(self, ids: Any, offsets: Any) -> tuple[Any, tuple[Any, ...]]:
        return self.module, (ids, offsets)

    def pooled(self, ids: Any, offsets: Any) -> Any:
        return self.module(ids, offsets)

    def step(self, ids: Any, offsets: Any) -> None:
        self.module(ids, offsets).backward(self.dy)
        if self.optimizer:
            self.optimizer.step()
            self.optimizer.zero_grad()
        self.wait()

    def rows(self, table: int, ids: Any) -> Any:
        return self.module.bags.rows(table, ids).astype("float32").asnumpy()


class OneTable(_Module):
    """PyTorch's fastest lookup: one nn.EmbeddingBag over all tables, with ids prepared for it."""

    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__(case)
        torch, self.version, self.case = self.torch, self.torch.__version__, case
        table = torch.empty(
            (case["tables"] * case["rows"], case["width"]), dtype=self.dtype, device=self.device
        )
        self.tables = table.chunk(case["tables"])
        self.fill()
        self.module = torch.nn.EmbeddingBag.from_pretrained(
            table, mode="sum", include_last_offset=True
        )

    def lookup(self, ids: Any, offsets: Any) -> tuple[Any, tuple[Any, ...]]:
        """The bags go sample by sample, so the result needs no transpose."""
        shape = self.case["tables"], self.case["batch"]
        parts = ids.split(offsets.diff().tolist())
        order = self.torch.arange(len(parts)).view(shape).T.flatten().tolist()
        shifted = [parts[bag] + bag // shape[1] * self.case["rows"] for bag in order]
        bounds = offsets.new_tensor([0, *map(len, shifted)]).cumsum(0).to(ids.dtype)
        return self.module, (self.torch.cat(shifted), bounds)

    def pooled(self, ids: Any, offsets: Any) -> Any:
        module, inputs = self.lookup(ids, offsets)
        return module(*inputs)


class TorchRec(_Module):
    """Its fused tables, where its own planner puts them."""

    def __init__(self, case: dict[str, Any]) -> None:
        if (case["ctx"], case["dtype"]) != ("cpu", "float32"):
            raise ValueError("TorchRec is compared only on the CPU, with float32 tables")
        super().__init__(case)
        torch, self.library = self.torch, importlib.import_module("torchrec")
        library, dist = self.library, torch.distributed
        self.version, self.width = library.__version__, case["width"]
        if not dist.is_initialized():
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        self.names = [f"table{t}" for t in range(case["tables"])]
        shape = {"num_embeddings": case["rows"], "embedding_dim": case["width"]}
        configs = [
            library.EmbeddingBagConfig(name=name, feature_names=[name], **shape)
            for name in self.names
        ]
        collection = library.EmbeddingBagCollection(configs, device=torch.device("meta"))
        optimizer = (
            torch.optim.SGD if bags.OPS[case["op"]] == "sgd" else library.optim.RowWiseAdagrad
        )
        in_backward = importlib.import_module(
            "torch.distributed.optim"
        )._apply_optimizer_in_backward
        in_backward(
            optimizer,
            collection.parameters(),
            {"lr": LEARNING_RATE, **({} if optimizer is torch.optim.SGD else {"eps": 1e-8})},
        )
        self.module = library.distributed.DistributedModelParallel(
            collection, device=torch.device("cpu")
        )
        if self.ranks == 1:
            for t, name in enumerate(self.names):
                (shard,) = self.module.state_dict()[f"embedding_bags.{name}.weight"].local_shards()
                shard.tensor.copy_(torch.from_numpy(filled(case["rows"], case["width"], 1 + t)))

    def pooled(self, ids: Any, offsets: Any) -> Any:
        return self.module(
            self.library.KeyedJaggedTensor(self.names, ids, offsets=offsets)
        ).values()

    def lookup(self, ids: Any, offsets: Any) -> tuple[Any, tuple[Any, ...]]:
        return self.pooled, (ids, offsets)

    def step(self, ids: Any, offsets: Any) -> None:
        self.pooled(ids, offsets).backward(self.dy)

    def rows(self, table: int, ids: Any) -> Any:
        count = len(self.names)
        out = self.forward(
            self.ids(np.tile(ids, count).astype("int64")), self.torch.arange(count * len(ids) + 1)
        )
        return self.values(out[:, table * self.width : (table + 1) * self.width])


LIBRARIES: dict[str, Any] = {
    "widend": Widend,
    "fused": lambda case: Widend(case, "backward"),
    "unsharded": lambda case: Widend(case, "backward"),
    "torch": lambda case: OneTable(case) if case["op"] == "bags_forward" else bags.Torch(case),
    "torchrec": TorchRec,
}


def start(name: str, case: dict[str, Any]) -> Any:
    if case["storage"] != "fixed":
        raise ValueError("this workload has only fixed tables")
    return LIBRARIES[name]({**case, "op": OPS[case["op"]]})


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    offsets = bags.draw_offsets(case, repetition)
    if case["op"] != "torch_lookup":
        ids = draw_ids(case, int(offsets[-1]), repetition)
        own = (
            sharded.share_of(library.samples, ids, offsets, case["batch"])
            if job.is_torchrun()
            else (ids, offsets)
        )
        return bags.timed_step(library, case, ids, offsets, [*map(library.ids, own)])
    every = draw_ids(case, int(offsets[-1]) * _LOOKUPS, repetition).reshape(_LOOKUPS, -1)
    calls = [library.lookup(library.ids(ids), library.ids(offsets)) for ids in every]
    with library.torch.no_grad():
        begun = time.perf_counter()
        for module, inputs in calls:
            out = module(*inputs)
        library.wait()
        seconds = time.perf_counter() - begun
    flat = library.values(out).reshape(-1)
    return {"seconds": seconds / _LOOKUPS, "sample": flat[sample_positions(flat.size)].tolist()}
