"""The error and the warning that widend raises."""

__all__ = ["MXNetError", "PrecisionWarning"]


class MXNetError(RuntimeError):
    """Every error of widend's.

    Where one would expect a ValueError, TypeError, IndexError, MemoryError or OSError, the error is
    that as well.
    """


class PrecisionWarning(UserWarning):
    """Integers were, or may have been, rounded by passing through a float dtype."""
