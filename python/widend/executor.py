"""A symbol that is bound to arrays, and runs forwards and backwards."""

from widend._graph.executor import Executor

__all__ = ["Executor"]
