"""Numbering tokens."""

from widend._vocabulary import Vocabulary

__all__ = ["Vocabulary"]
