"""Finding the state that a user's own optimizer or scheduler keeps in its attributes."""

import numbers
import pickle
from collections import deque
from typing import Any

import numpy as np

from widend._signatures import parameters_of
from widend.nd import NDArray

_SINGLE = (numbers.Number, np.generic, str, type(None))
_COLLECTIONS = (list, tuple, dict, set, deque, np.ndarray, NDArray)


class RunningValues:
    """What a user's own optimizer or scheduler keeps from step to step, as opposed to its settings.

    Nothing declares those, so they are the attributes that have changed since this was made.
    """

    def __init__(self, owner: Any, skipped: frozenset[str] = frozenset()) -> None:
        self.owner, self._skipped = owner, skipped
        self._first = self._pickles()
        self._restored: frozenset[str] = frozenset()

    def _pickles(self) -> dict[str, bytes]:
        kind = type(self.owner)
        if kind.__module__.startswith("widend.") or not hasattr(self.owner, "__dict__"):
            return {}
        # A collection that the constructor was given may hold the weights themselves.
        given = parameters_of(kind.__init__)
        pickles = {}
        for name, value in vars(self.owner).items():
            own = isinstance(value, _COLLECTIONS) and name.lstrip("_") not in given
            if name not in self._skipped and (own or isinstance(value, _SINGLE)):
                try:
                    pickles[name] = pickle.dumps(value, 4)
                except (pickle.PicklingError, AttributeError, TypeError):
                    continue  # It holds functions, locks or the like, and so is no running value.
        return pickles

    def _changed(self) -> list[str]:
        pickles = self._pickles().items()
        return [n for n, now in pickles if n in self._restored or now != self._first.get(n)]

    def get(self) -> tuple[str, dict[str, Any]]:
        values = vars(self.owner) if (names := self._changed()) else {}
        return type(self.owner).__name__, {name: values[name] for name in names}

    def set(self, kind: str, values: dict[str, Any]) -> None:
        """Another class's values are left out. Those that were not running yet start again."""
        if kind != type(self.owner).__name__:
            return
        for name in self._changed():
            if name in self._first:
                setattr(self.owner, name, pickle.loads(self._first[name]))
        for name, value in values.items():
            setattr(self.owner, name, value)
        self._restored = frozenset(values)
