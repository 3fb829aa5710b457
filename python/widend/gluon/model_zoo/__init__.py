"""Well-known networks, and their pretrained parameters."""

from widend.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]
