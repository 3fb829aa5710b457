"""Loops, branches, and the operators that MXNet kept under `mx.sym.contrib`."""

from typing import TYPE_CHECKING, Any

from widend.symbol import _operators
from widend.symbol._control_flow import cond, foreach, while_loop

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


__all__ = ["cond", "foreach", "while_loop"]

_operators.export_operators(globals(), "contrib")
