"""Operators that MXNet kept under `mx.nd.contrib`."""

from typing import TYPE_CHECKING

from widend import _registry

if TYPE_CHECKING:
    from widend.nd._stubs.contrib import *  # noqa: F403

__all__: list[str] = []

_registry.export_operators(globals(), "contrib")
