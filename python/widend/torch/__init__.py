"""widend's embedding bags as PyTorch modules. docs/pytorch.md is the guide."""

from widend.embedding import Table
from widend.torch._bags import EmbeddingBags, ShardedEmbeddingBags
from widend.torch._checkpoint import LoadPlanner
from widend.torch._drop_in import Embedding, EmbeddingBag, convert
from widend.torch._optimizer import Optimizer, clip_grad_norm_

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
