"""widend's embedding bags as PyTorch modules. docs/pytorch.md is the guide."""

from widend._native import _runtime
from widend.embedding import Table
from widend.torch._bags import EmbeddingBags, ShardedEmbeddingBags
from widend.torch._checkpoint import LoadPlanner
from widend.torch._drop_in import Embedding, EmbeddingBag, convert
from widend.torch._optimizer import Optimizer, clip_grad_norm_

_runtime.find_openmp()  # PyTorch brings its own, which may be the only one on this machine.

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBags",
    "LoadPlanner",
    "Optimizer",
    "ShardedEmbeddingBags",
    "Table",
    "clip_grad_norm_",
    "convert",
]
