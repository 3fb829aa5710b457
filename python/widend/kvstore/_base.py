"""What every store offers, and the table of users' own stores."""

import builtins
from typing import Any, ClassVar

from widend._arguments import Path
from widend._errors import MXTypeError, warn


class KVStoreBase:
    """The base class of stores. `register` makes a subclass known to `create`."""

    OPTIMIZER = "optimizer"
    kv_registry: ClassVar[dict[str, builtins.type[Any]]] = {}

    @staticmethod
    def register(klass: Any) -> Any:
        """Registers the class `klass` under its name in lower case. It is a decorator."""
        if not isinstance(klass, type):
            raise MXTypeError(f"register: `klass` must be a class, not {klass!r}")
        if (name := klass.__name__.lower()) in KVStoreBase.kv_registry:
            warn(f"{klass.__name__} replaces another store of that name", UserWarning)
        KVStoreBase.kv_registry[name] = klass
        return klass

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Stores rank 0's `value` under the new `key`, and copies it into `out`.

        Calls run in order, so `priority` has no effect.
        """
        raise NotImplementedError

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Pushes `value` to `key`, and pulls the result into `out`, or else into `value`.

        Calls run in order, so `priority` has no effect.
        """
        raise NotImplementedError

    def set_optimizer(self, optimizer: Any) -> None:
        """From now on, what is pushed is a gradient, and `optimizer` updates the stored array."""
        raise NotImplementedError

    def is_capable(self, capability: str) -> bool:
        """Whether the store has the `capability`. The only one is `KVStoreBase.OPTIMIZER`."""
        raise NotImplementedError

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        """Replaces the file `fname` by the states; with `dump_optimizer`, the settings too."""
        raise NotImplementedError

    def load_optimizer_states(self, fname: Path) -> None:
        """Restores the states in the file `fname`. It is a pickle, so load only what you trust."""
        raise NotImplementedError

    @property
    def type(self) -> str:
        """The name that the store was created with."""
        raise NotImplementedError

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        raise NotImplementedError

    @property
    def num_workers(self) -> int:
        """The number of processes that share the store."""
        raise NotImplementedError
