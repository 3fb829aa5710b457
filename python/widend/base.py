"""The error that widend raises."""

__all__ = ["MXNetError"]


class MXNetError(RuntimeError):
    """The base class of every error that widend raises.

    Where one would expect a ValueError, TypeError, IndexError, MemoryError or OSError, the error is
    that as well.
    """
