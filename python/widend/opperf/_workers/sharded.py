"""A step of sharded bags on several ranks, beside the unsharded step on all their threads."""

import importlib
from typing import Any

import numpy as np

from . import bags
from .inputs import LEARNING_RATE, draw_ids

OPS = {f"sharded_{name}": name for name in ("bags_sgd", "bags_rowwise_adagrad")}


def share_of(samples: Any, ids: Any, offsets: Any, batch: int) -> tuple[Any, Any]:
    """The ids and offsets of some of a batch's samples."""
    lengths = np.diff(offsets)
    mine = np.isin(np.arange(len(lengths)) % batch, samples)
    return ids[np.repeat(mine, lengths)], np.append(0, lengths[mine].cumsum()).astype(ids.dtype)


class Sharded(bags.Widend):
    def __init__(self, case: dict[str, Any]) -> None:
        self.mx = mx = importlib.import_module("widend")
        self.version, self.ctx, mesh = mx.__version__, mx.Context(case["ctx"]), mx.dist.Mesh(-1)
        self.bags = mx.dist.ShardedEmbeddingBags(
            [(case["rows"] if case["storage"] == "fixed" else None, case["width"])]
            * case["tables"],
            mesh,
            case["sharding"],
            optimizer=bags.OPS[OPS[case["op"]]],
            learning_rate=LEARNING_RATE,
            dtype=case["dtype"],
            seed=0,
            ctx=self.ctx,
        )
        self.samples = np.array_split(np.arange(case["batch"]), mesh.size)[mesh.rank]
        self.dy = mx.nd.array(bags.output_gradient(case)[self.samples], self.ctx, case["dtype"])

    def step(self, ids: Any, offsets: Any) -> None:
        batch = self.bags.preprocess(ids, offsets)
        with self.mx.autograd.record():
            out = self.bags(batch)
        out.backward(self.dy)
        self.mx.nd.waitall()


def _unsharded(case: dict[str, Any]) -> bags.Widend:
    storage = "fixed" if case["storage"] == "fixed" else "growing"
    return bags.Widend({**case, "op": OPS[case["op"]], "storage": storage, "as_initialised": True})


LIBRARIES: dict[str, Any] = {"widend": Sharded, "unsharded": _unsharded}


def start(name: str, case: dict[str, Any]) -> Any:
    return LIBRARIES[name](case)


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    offsets = bags.draw_offsets(case, repetition)
    ids = draw_ids(case, int(offsets[-1]), repetition)
    own = (
        share_of(library.samples, ids, offsets, case["batch"])
        if isinstance(library, Sharded)
        else (ids, offsets)
    )
    # Ranks leave `rows` and the step together, so the first one's time is the job's.
    return bags.timed_step(library, case, ids, offsets, [*map(library.ids, own)])
