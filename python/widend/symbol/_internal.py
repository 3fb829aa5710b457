"""Operators under the private names that MXNet has for them, which packages use."""

from typing import TYPE_CHECKING, Any

from widend.symbol import _operators

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


_operators.export_private_operators(globals())
