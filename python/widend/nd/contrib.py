"""Operators that MXNet kept under `mx.nd.contrib`."""

from typing import TYPE_CHECKING

from widend import _registry
from widend.nd._adamw import mp_adamw_update, multi_adamw_update, multi_mp_adamw_update
from widend.nd._control_flow import cond, foreach, while_loop
from widend.nd._zipfian import rand_zipfian

if TYPE_CHECKING:
    from widend.nd._stubs.contrib import *  # noqa: F403

__all__ = [
    "cond",
    "foreach",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_mp_adamw_update",
    "rand_zipfian",
    "while_loop",
]

_registry.export_operators(globals(), "contrib")
