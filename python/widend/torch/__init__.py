"""widend's embedding bags as a PyTorch module. Nothing else in widend needs PyTorch."""

from widend.torch._module import EmbeddingBags

__all__ = ["EmbeddingBags"]
