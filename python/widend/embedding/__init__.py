"""Embedding bags for recommendation models: many tables in one call, trained by backward."""

from widend.embedding._embedding_bags import EmbeddingBags
from widend.embedding._hashing import hash_keys
from widend.embedding._table_settings import Table

__all__ = ["EmbeddingBags", "Table", "hash_keys"]
