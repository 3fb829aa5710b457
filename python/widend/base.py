"""The error that widend raises."""

__all__ = ["MXNetError"]


class MXNetError(RuntimeError):
    """Every error of widend's.

    Where one would expect a ValueError, TypeError, IndexError, MemoryError or OSError, the error is
    that as well.
    """
