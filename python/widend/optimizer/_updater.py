"""An optimizer together with its weights' states, and saving those."""

import pickle
from typing import Any

from widend._errors import BadValue, blame
from widend.context import Context
from widend.nd import NDArray
from widend.optimizer._base import Optimizer, each_step

_FORMAT, _VERSION = "widend.optimizer", 1


class Updater:
    """Call it as updater(index, grad, weight), or with a list for each. It creates the states."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        for step in each_step(index, weight, grad):
            self._update(*step)

    def _update(self, index: Any, weight: NDArray, grad: NDArray) -> None:
        if index in self.states:
            state = self.sync_state_context(self.states[index], weight.context)
        else:
            state = self.optimizer.create_state_multi_precision(index, weight)
        self.optimizer._set_current_context(weight.context.device_id)
        self.optimizer.update_multi_precision(index, weight, grad, state)
        self.states[index] = state

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """The state, with its arrays on that device."""
        if type(state) in (list, tuple):
            return type(state)(self.sync_state_context(part, context) for part in state)
        return state.as_in_context(context) if isinstance(state, NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states as a pickle. Only the optimizer knows the step counts, which Adam needs."""
        optimizer = self.optimizer if dump_optimizer else None
        saved = {
            "format": _FORMAT,
            "version": _VERSION,
            "states": self.states,
            "optimizer": optimizer,
        }
        with blame("get_states: their pickle"):
            return pickle.dumps(saved, protocol=4)

    def set_states(self, states: bytes) -> None:
        """Restores what `get_states` gave. A pickle can run code, so load only what you trust."""
        try:
            saved = pickle.loads(states)
        except Exception as error:
            raise BadValue(f"set_states: these are no saved states of widend's: {error}") from error
        if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
            raise BadValue("set_states: these are no saved states of widend's")
        if saved["version"] != _VERSION:
            raise BadValue(f"set_states: format version {saved['version']} needs a later widend")
        self.states, self.optimizer = saved["states"], saved["optimizer"] or self.optimizer


def get_updater(optimizer: Optimizer) -> Updater:
    """An `Updater` with no states yet."""
    return Updater(optimizer)
