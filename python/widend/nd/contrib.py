"""Operators that MXNet kept under `mx.nd.contrib`."""

from widend import _registry

__all__: list[str] = []

_registry.publish(globals(), "contrib")
