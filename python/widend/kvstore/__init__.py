"""Stores of arrays by key, which sum gradients over devices and ranks. It is also `mx.kv`."""

from widend.kvstore._base import KVStoreBase
from widend.kvstore._store import KVStore, create

__all__ = ["KVStore", "KVStoreBase", "create"]
