"""Counting tokens, numbering them, and loading word vectors."""

from widend.contrib.text import embedding, utils, vocab

__all__ = ["embedding", "utils", "vocab"]
