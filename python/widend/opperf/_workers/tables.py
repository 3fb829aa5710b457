"""Tables that run for long: steps that evict or grow, deltas, and mapped checkpoints."""

import importlib
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import bags
from .inputs import LEARNING_RATE, draw_ids, sample_positions

_EVICTIONS = {"lru_step": "lru", "lfu_step": "lfu"}
OPS = (*_EVICTIONS, "growing_step", "save_delta", "apply_delta", "mapped_open", "mapped_lookup")

# The library that each is compared with: bags without a capacity, or ones that were read whole.
PEERS = dict.fromkeys(_EVICTIONS, "unbounded") | {"mapped_lookup": "loaded"}


class Widend(bags.Widend):
    """Growing tables that have been trained on the keys from 0 up to `rows`."""

    def __init__(self, name: str, case: dict[str, Any]) -> None:
        self.mx = mx = importlib.import_module("widend")
        self.version, self.ctx = mx.__version__, mx.cpu()
        op, rows, count = case["op"], case["rows"], case["tables"]
        evicts = op in _EVICTIONS and name == "widend"
        policy = {"capacity": rows, "evict": _EVICTIONS[op]} if evicts else {}
        self.bags = mx.embedding.EmbeddingBags(
            [mx.embedding.Table(None, case["width"], **policy)] * count,
            optimizer="rowwise_adagrad",
            learning_rate=LEARNING_RATE,
            dtype=case["dtype"],
            seed=0,
            ctx=self.ctx,
        )
        self.dy = mx.nd.array(bags.output_gradient(case), self.ctx, case["dtype"])
        at_once = case["batch"] * case["bag"]
        for first in range(0, rows, at_once):
            keys = np.arange(first, min(rows, first + at_once))
            with mx.autograd.record():
                out = self.bags(np.tile(keys, count), np.arange(count + 1) * len(keys))
            out.backward(out * 0)
        if case["phase"] == "step":
            return
        # The files have no names, so that they go with this process, however it ends.
        self.files: list[Any] = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self.checkpoint = self.written(self.bags.save, 0)
        mode = "r" if name == "widend" else None
        self.server = mx.embedding.EmbeddingBags.load(self.checkpoint, mmap_mode=mode)

    def written(self, save: Callable[[str], None], number: int) -> str:
        """Runs `save`, notes its time, and returns a path to what it wrote."""
        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "bags")
            self.seconds, _ = _timed(lambda: save(path))
            self.files[number].close()
            self.files[number] = open(path, "rb")  # noqa: SIM115
        return f"/dev/fd/{self.files[number].fileno()}"


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    begun = time.perf_counter()
    result = work()
    return time.perf_counter() - begun, result


def start(name: str, case: dict[str, Any]) -> Any:
    return Widend(name, case)


def repeat(library: Widend, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    offsets = bags.draw_offsets(case, repetition)
    ids, op = draw_ids(case, int(offsets[-1]), repetition).astype("int64"), case["op"]
    if op == "mapped_open":
        seconds, _ = _timed(lambda: type(library.bags).load(library.checkpoint, mmap_mode="r"))
        return {"seconds": seconds, "sample": []}
    if op == "mapped_lookup":
        inputs = library.ids(ids), library.ids(offsets)
        seconds, out = _timed(lambda: library.server(*inputs))
        flat = library.values(out).reshape(-1)
        return {"seconds": seconds, "sample": flat[sample_positions(flat.size)].tolist()}
    if case["phase"] == "step":  # Every other id is a key that has never occurred.
        ids[::2] = ((repetition + 1) << 40) + np.arange(len(ids[::2]))
    inputs = library.ids(ids), library.ids(offsets)
    seconds, _ = _timed(lambda: library.step(*inputs))
    if case["phase"] == "step":
        return {
            "seconds": seconds,
            "sample": library.rows(case["tables"] - 1, ids[::2][-1:]).tolist(),
        }
    delta = library.written(library.bags.save_delta, 1)
    applying, _ = _timed(lambda: library.server.apply_delta(delta))
    return {"seconds": applying if op == "apply_delta" else library.seconds, "sample": []}
