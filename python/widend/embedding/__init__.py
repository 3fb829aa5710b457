"""Embedding bags for recommendation models: many tables in one call, trained by backward."""

from widend.embedding._config import Table
from widend.embedding._embedding_bags import EmbeddingBags

__all__ = ["EmbeddingBags", "Table"]
