"""An optimizer's states for Parameters, which may be cast, moved or loaded between two steps."""

import copy
import numbers
import pickle
import sys
import weakref
from collections.abc import Mapping
from typing import Any

from widend import _deferred, nd
from widend._errors import MXTypeError, MXValueError, native_error_prefix
from widend._native import _bags
from widend.context import Context
from widend.gluon._parameter import Parameter
from widend.module._parameters import overwrite
from widend.nd import NDArray
from widend.optimizer import Optimizer, Updater
from widend.optimizer._atomic import run_steps
from widend.optimizer._base import BuiltIn
from widend.optimizer._states import map_arrays
from widend.optimizer._unpickler import unpickle
from widend.optimizer.contrib import GroupAdaGrad

_NUMBERS = (float, int, numbers.Real)  # The first two only save time.
_LIBRARIES = {"widend", *sys.stdlib_module_names} - {"__main__"}


def _is_builtin(rule: Optimizer) -> bool:
    return isinstance(rule, BuiltIn) and type(rule).__module__.startswith("widend.")


def _fitted(rule: Optimizer, state: Any, parameter: Parameter, weight: NDArray) -> Any:
    """A state that was loaded, or made before the parameter was cast."""

    def fit(array: NDArray) -> NDArray:
        shapes = weight.shape, (*weight.shape[:1], 1), (1,)
        if _is_builtin(rule) and array.shape not in shapes:
            raise MXValueError(
                f"Trainer: {parameter._label} has shape {weight.shape}, but its state has shape "
                f"{array.shape}; were the states saved for another network?"
            )
        if weight.dtype.__name__ == "float64" and array.dtype.__name__ == "float32":
            return array.astype("float64")
        is_too_wide = array.dtype.__name__ == "float64" and array.dtype is not weight.dtype
        is_own_scalar = array.shape == (1,) != weight.shape
        return array.astype("float32") if is_too_wide and not is_own_scalar else array

    with _deferred.deferring():
        return map_arrays(fit, state)


def _copy_rows(target: Any, source: Any, rows: NDArray) -> None:
    ctx = target.context
    if target.stype == "default":
        target[rows.as_in_context(ctx)] = nd.take(source, rows).as_in_context(ctx)
    else:  # Rows of a row_sparse array cannot be assigned, but sums change them in place.
        target -= target.retain(rows.as_in_context(ctx))
        target += source.retain(rows).as_in_context(ctx)


class ParameterUpdater(Updater):
    """Its keys are those of the optimizer's `param_dict`."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        self._prepared: dict[int, Any] = {}  # The array that each state is known to suit.

    def __getstate__(self) -> dict[str, Any]:
        parameters = self.optimizer.param_dict  # An optimizer's own pickle leaves them out.
        return super().__getstate__() | {"_prepared": {}, "_parameters": parameters}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        fields["optimizer"].param_dict = fields.pop("_parameters")
        super().__setstate__(fields)

    def clone(self) -> "ParameterUpdater":
        other = ParameterUpdater(self.optimizer)
        other.states = copy.deepcopy(self.states)
        return other

    def settings(self) -> str:
        """What must be alike on all ranks, for their copies to stay alike."""
        rule = self.optimizer
        own = rule.learning_rate, rule.wd, rule.rescale_grad, rule.clip_gradient, rule.num_update
        return f"{type(rule).__name__} (rate, decay, scale, clip, steps) = {own}"

    def prepare(self, parameters: Mapping[int, Parameter], position: int) -> None:
        """Refuses what the updates of the copies at `position` would, and makes their states."""
        rule, states, prepared = self.optimizer, {}, {}
        for index, parameter in parameters.items():
            if not all(isinstance(x, _NUMBERS) for x in (parameter.lr_mult, parameter.wd_mult)):
                raise MXTypeError(
                    f"Trainer: {parameter._label} needs numbers as `lr_mult` and `wd_mult`, not "
                    f"{parameter.lr_mult!r} and {parameter.wd_mult!r}"
                )
            assert parameter._data and parameter._grad
            weight = parameter._data[position]
            if isinstance(rule, GroupAdaGrad) and (weight.ndim != 2 or rule._get_wd(index)):
                raise MXValueError(
                    f"Trainer: GroupAdaGrad takes matrices without weight decay, not {parameter!r}"
                )
            if index in self._prepared and self._prepared[index]() is weight:
                continue
            rule._check_step(weight, parameter._grad[position])
            if _is_builtin(rule) and "float" not in weight.dtype.__name__:
                raise MXTypeError(f"Trainer: {parameter!r} needs a float dtype, or grad_req 'null'")
            if index in self.states:
                states[index] = _fitted(rule, self.states[index], parameter, weight)
            else:
                states[index] = rule.create_state_multi_precision(index, weight)
            prepared[index] = weakref.ref(weight)
        self.states.update(states)
        self._prepared.update(prepared)

    def step(self, index: int, weights: list[NDArray], gradient: NDArray) -> None:
        """Updates the first copy, and gives the others its new values."""
        first, rule = weights[0], self.optimizer
        self._update(index, first, gradient)
        for other in weights[1:]:
            if not (gradient.stype == "row_sparse" and _is_builtin(rule) and rule._is_lazy()):
                overwrite(other, first)
            elif (rows := gradient.indices).size:  # type: ignore[attr-defined]
                _copy_rows(other, first, rows)

    def step_fused(self, parameters: Mapping[int, Any]) -> None:
        """Steps all these bags or none, at the rate that an array would get."""
        rule, counts = self.optimizer, {index: self.count(index) + 1 for index in parameters}
        steps = max(rule.num_update, *counts.values())
        rate = rule.lr if rule.lr_scheduler is None else rule.lr_scheduler(steps)
        with _bags.Step() as step:
            for own in parameters.values():
                own._plan_step(step, rate, rule.rescale_grad)
            step.apply()
        rule.num_update = steps
        for index, own in parameters.items():
            self.set_count(index, own._data[0].context, counts[index])
            for anchor in own._data:
                anchor._fresh_grad = False

    def count(self, index: int) -> int:
        counts = self.optimizer._all_index_update_counts.values()
        return max(own.get(index, self.optimizer.begin_num_update) for own in counts)

    def set_count(self, index: int, context: Context, count: int) -> None:
        """Counts are kept by the device's number, which cpu(0) and gpu(0) share."""
        self._devices[index] = device = context.device_id
        self.optimizer._all_index_update_counts.setdefault(device, {})[index] = count

    def _own_modules(self) -> set[str]:
        owners = self.optimizer, self.optimizer.lr_scheduler
        names = {type(owner).__module__ for owner in owners}
        return {name for name in names if name.partition(".")[0] not in _LIBRARIES}

    def saved(self) -> bytes:
        """An optimizer that could not be loaded again, as with a lambda in it, is left out."""
        try:
            unpickle(pickle.dumps(self.optimizer, 4), self._own_modules())
        except (pickle.PickleError, AttributeError, TypeError):
            return self.get_states()
        return self.get_states(dump_optimizer=True)

    def load(self, states: bytes) -> None:
        with native_error_prefix("load_states:"):
            run_steps(self._restore, [(self._decode(states, self._own_modules()),)])

    def _restore(self, saved: dict[str, Any]) -> None:
        parameters = self.optimizer.param_dict
        for index, state in saved["states"].items():
            if index not in parameters:
                raise MXValueError(
                    f"there is a state for parameter {index!r}, but the Trainer has "
                    f"{len(parameters)} parameters"
                )
            if arrays := parameters[index]._data:
                _fitted(saved["optimizer"] or self.optimizer, state, parameters[index], arrays[0])
        super()._restore(saved)
        self._prepared.clear()
