"""Operators on symbols that take or give sparse arrays."""

from typing import TYPE_CHECKING, Any

from widend.symbol import _operators

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


__all__: list[str] = []

_operators.export_operators(globals(), "sparse")
