"""Operators on images whose last three axes are height, width and channel."""

from typing import TYPE_CHECKING

from widend import _registry

if TYPE_CHECKING:
    from widend.nd._stubs.image import *  # noqa: F403

__all__: list[str] = []

_registry.export_operators(globals(), "image")
