"""The errors that MXNet kept under `mx.error`."""

from widend.base import MXNetError

__all__ = ["InternalError", "MXNetError"]


class InternalError(MXNetError):
    """A fault of a library, and not of its caller."""
