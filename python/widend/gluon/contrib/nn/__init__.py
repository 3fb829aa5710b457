"""Further layers."""

from widend.gluon.contrib.nn._embedding import EmbeddingBags, SparseEmbedding

__all__ = ["EmbeddingBags", "SparseEmbedding"]
