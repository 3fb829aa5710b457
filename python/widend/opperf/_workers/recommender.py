"""A whole training step of a small click model in PyTorch, with each library's bags inside it.

Thirteen dense features pass through two layers and join the pooled bags; two more layers give a
logit. All of it is trained by SGD. widend's side runs in PyTorch's interpreter too.
"""

import importlib
import time
from typing import Any

import numpy as np

from . import bags
from .inputs import LEARNING_RATE, compared_rows, draw_ids

OPS = ("recommender_step",)
_DENSE_FEATURES, _HIDDEN = 13, 128


class Widend(bags.OnTorch):
    def __init__(self, case: dict[str, Any]) -> None:
        super().__init__(case)
        mx = importlib.import_module("widend")
        self.version = mx.__version__
        self.pool = importlib.import_module("widend.torch").EmbeddingBags(
            [(case["rows"], case["width"])] * case["tables"],
            learning_rate=LEARNING_RATE,
            update="backward",
            dtype=case["dtype"],
            ctx=mx.Context(case["ctx"]),
        )
        self.tables = self.pool.weights
        self.fill()

    def pooled(self, ids: Any, offsets: Any) -> Any:
        return self.pool(ids, offsets)


LIBRARIES: dict[str, Any] = {"widend": Widend, "fbgemm": bags.Fbgemm, "torch": bags.Torch}


def start(name: str, case: dict[str, Any]) -> Any:
    library = LIBRARIES[name]({**case, "op": "bags_sgd"})
    torch, width = library.torch, case["width"]
    torch.manual_seed(0)

    def layers(inputs: int, outputs: int) -> Any:
        nn = torch.nn
        stack = nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs))
        return stack.to(library.device)

    library.bottom = layers(_DENSE_FEATURES, width)
    library.top = layers((case["tables"] + 1) * width, 1)
    parameters = [*library.bottom.parameters(), *library.top.parameters()]
    parameters += library.tables if name == "torch" else []
    library.optimizer = torch.optim.SGD(parameters, lr=LEARNING_RATE)
    return library


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    torch, offsets = library.torch, bags.draw_offsets(case, repetition)
    ids = draw_ids(case, int(offsets[-1]), repetition)
    inputs = library.ids(ids), library.ids(offsets)
    drawn = np.random.RandomState(repetition).rand(case["batch"], _DENSE_FEATURES)
    dense = library.ids(drawn.astype("float32"))
    clicks = (dense[:, :1] > 0.5).float()
    table = case["tables"] - 1
    rows = compared_rows(ids[offsets[table * case["batch"]] :], case["dtype"])

    begun = time.perf_counter()
    library.optimizer.zero_grad()
    logits = library.top(torch.cat([library.bottom(dense), library.pooled(*inputs).float()], 1))
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, clicks)
    loss.backward()
    library.optimizer.step()
    library.wait()
    seconds = time.perf_counter() - begun
    return {
        "seconds": seconds,
        "sample": [loss.item(), *library.rows(table, rows).ravel().tolist()],
    }
