"""MXNet's saved optimizers and states, in the form that ours have."""

from typing import Any

from widend import nd
from widend._errors import MXValueError
from widend.nd import NDArray
from widend.optimizer._base import Optimizer
from widend.optimizer._composed import DCASGD, LARS, LBSGD, Nadam
from widend.optimizer._states import map_arrays, upcast, zeros_for


def _scalar(value: float) -> NDArray:
    return nd.array([value], dtype="float64")


def _momenta(rule: Nadam, steps: int) -> float:
    """MXNet has one product for all weights, which so runs ahead. Ours is each weight's own."""
    product, step = 1.0, 0
    while step < min(steps, 10**6) and product > 1e-30:
        step += 1
        product *= rule.beta1 * (1 - 0.96 ** (step * rule.schedule_decay) / 2)
    return product


def _layout(state: Any) -> Any:
    """A momentum that is absent counts as an array."""
    if isinstance(state, (list, tuple)):
        return tuple(map(_layout, state[:4]))
    return isinstance(state, NDArray | None)


def _split(rule: Optimizer, state: Any) -> tuple[Any, Any]:
    """The master weight or None, and the state proper."""
    layout: Any
    if isinstance(rule, (LARS, LBSGD)):
        layout, master_at = True, int(isinstance(rule, LARS))
    else:
        is_two = isinstance(rule, (Nadam, DCASGD))
        layout = _layout((None, None) if is_two else rule.create_state(0, nd.zeros((1, 1))))
        master_at = 0 if rule._master_comes_first else 1
    if _layout(state) == layout:
        return None, state
    if rule.multi_precision and _layout(state) == ((layout, True) if master_at else (True, layout)):
        return state[master_at], state[1 - master_at]
    raise MXValueError(f"set_states: these are not MXNet's states of {type(rule).__name__}")


def _state(rule: Optimizer, index: Any, state: Any, running: dict[str, Any], steps: int) -> Any:
    """None where there is nothing to keep."""
    master, own = _split(rule, state)
    own = map_arrays(upcast, own)
    if isinstance(rule, Nadam):
        own = (*own, _scalar(_momenta(rule, steps - rule.begin_num_update)))
    elif isinstance(rule, DCASGD):
        own = zeros_for(own[1]) if own[0] is None else own[0], own[1]
    elif isinstance(rule, (LARS, LBSGD)):
        pending = running.get("cumgrads", {}).get(index, {}).get("cum_grad")
        like = next((x for x in (own, master, pending) if isinstance(x, NDArray)), None)
        if like is None:
            return None
        if isinstance(rule, LARS):
            second = _scalar((running.get("cur_lr") or 0) * rule._factor("lr_mult", index))
        else:
            second = upcast(pending) if isinstance(pending, NDArray) else zeros_for(like)
        own = zeros_for(like) if own is None else own, second
    return own if master is None else rule._pair(master, own)


def convert(states: dict[Any, Any], saved: Optimizer | None, receiver: Optimizer) -> dict[str, Any]:
    """The fields of our version 1. `saved` has MXNet's attributes, and gets ours."""
    rule, running = saved or receiver, dict(vars(saved)) if saved else {}
    is_ours = type(rule).__module__.startswith("widend.")
    if saved is not None:
        defaults = vars(type(saved)() if is_ours else Optimizer())
        kept = {name: value for name, value in running.items() if name in defaults or not is_ours}
        saved.__dict__ = defaults | kept | {"param_dict": receiver.param_dict}
        if "_all_index_update_counts" not in running:  # It came with MXNet 1.5.
            saved._all_index_update_counts = {0: saved._index_update_count}
    counts, converted, devices = rule._all_index_update_counts, {}, {}
    for index, state in states.items():
        steps, devices[index] = max((own.get(index, 0), device) for device, own in counts.items())
        own = _state(rule, index, state, running, steps) if is_ours else state
        if own is not None or not is_ours:
            converted[index] = own
    return {"version": 1, "states": converted, "optimizer": saved, "devices": devices}
