"""An optimizer together with its weights' states."""

from collections.abc import Collection
from typing import Any

from widend._errors import MXValueError
from widend.context import Context
from widend.nd import NDArray
from widend.optimizer import _mxnet_states, _serialization
from widend.optimizer._atomic import LOCK, run_steps
from widend.optimizer._base import Optimizer
from widend.optimizer._running_values import RunningValues
from widend.optimizer._states import map_arrays

_COUNTS = ("begin_num_update", "num_update", "_all_index_update_counts")
_COMMON = frozenset(vars(Optimizer()))


class Updater:
    """Applies `optimizer` to weights, and creates and keeps the state of each."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self._devices: dict[Any, int] = {}  # Under which each weight's steps were counted last.
        self._running = [RunningValues(None), RunningValues(None)]
        self._watch()

    def _watch(self) -> None:
        """Both the optimizer and its scheduler may be replaced at any time."""
        scheduler = getattr(self.optimizer, "lr_scheduler", None)
        if self._running[0].owner is not self.optimizer:
            self._running[0] = RunningValues(self.optimizer, _COMMON)
        if self._running[1].owner is not scheduler:
            self._running[1] = RunningValues(scheduler)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_running"}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        Updater.__init__(self, fields["optimizer"])
        vars(self).update(fields)

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Takes a step on `weight` with the gradient `grad`. `index` identifies the weight.

        The three may also be lists, for several weights.
        """
        run_steps(self._update, self.optimizer._each_step(index, weight, grad))

    def _update(self, index: Any, weight: NDArray, grad: NDArray) -> None:
        self._watch()
        optimizer, context = self.optimizer, weight.context
        # An optimizer without a state may since have been given a momentum.
        lacks_momentum = getattr(optimizer, "momentum", 0) and self.states.get(index) is None
        if index in self.states and not lacks_momentum:
            state = self.sync_state_context(self.states[index], context)
            state = optimizer._with_master(weight, state)
        else:
            state = optimizer.create_state_multi_precision(index, weight)
        optimizer._set_current_context(device := context.device_id)
        if (last := self._devices.get(index, device)) != device:
            counts = optimizer._all_index_update_counts.get(last, {})
            optimizer._index_update_count[index] = counts.get(index, optimizer.begin_num_update)
        optimizer.update_multi_precision(index, weight, grad, state)
        self.states[index], self._devices[index] = state, device

    def sync_state_context(self, state: Any, context: Context) -> Any:
        """Returns `state` with all its arrays on the device `context`."""
        return map_arrays(lambda array: array.as_in_context(context), state)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states and step counts as a pickle; with `dump_optimizer`, the settings too."""
        with LOCK:
            self._watch()
            return _serialization.encode(
                {
                    "states": self.states,
                    "optimizer": self.optimizer if dump_optimizer else None,
                    "counts": {name: getattr(self.optimizer, name) for name in _COUNTS},
                    "devices": self._devices,
                    "running": [values.get() for values in self._running],
                }
            )

    def set_states(self, states: bytes) -> None:
        """Restores `states`, the bytes that `get_states` returned here or in MXNet.

        They are a pickle, which can run code, so load only what you trust.
        """
        run_steps(self._restore, [(self._decode(states),)])

    def _decode(self, states: bytes, modules: Collection[str] | None = None) -> dict[str, Any]:
        saved = _serialization.decode(states, modules)
        if saved["version"] == "mxnet":
            return _mxnet_states.convert(saved["states"], saved["optimizer"], self.optimizer)
        return saved

    def _restore(self, saved: dict[str, Any]) -> None:
        if saved["version"] > 1 and saved["optimizer"] is None and saved["states"]:
            kind = Optimizer.opt_registry.get(saved["running"][0][0].lower(), object)
            if kind.__module__.startswith("widend.") and not isinstance(self.optimizer, kind):
                raise MXValueError(
                    f"set_states: these are the states of {kind.__name__}, and not of "
                    f"{type(self.optimizer).__name__}"
                )
        if (optimizer := saved["optimizer"]) is not None:
            optimizer.param_dict = getattr(self.optimizer, "param_dict", {})  # It is never saved.
            self.optimizer = optimizer
        self._watch()
        self.states, self._devices = saved["states"], saved.get("devices", {})
        if saved["version"] == 1:
            return
        vars(self.optimizer).update(saved["counts"])
        self.optimizer._set_current_context(0)
        for values, (kind, own) in zip(self._running, saved["running"], strict=True):
            values.set(kind, own)


def get_updater(optimizer: Optimizer) -> Updater:
    """Returns a new `Updater` for `optimizer`."""
    return Updater(optimizer)
