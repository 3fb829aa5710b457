"""Linear algebra on stacks of matrices, which lie on the last two axes."""

from typing import TYPE_CHECKING

from widend import _registry

if TYPE_CHECKING:
    from widend.nd._stubs.linalg import *  # noqa: F403

__all__: list[str] = []

_registry.export_operators(globals(), "linalg")
