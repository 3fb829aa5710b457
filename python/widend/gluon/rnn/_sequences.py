"""Sequences, as one tensor or as a list of steps, and the states that they start from."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from widend import nd, symbol
from widend._errors import MXAssertionError, MXTypeError
from widend._graph import tracing
from widend.io._base import at_least
from widend.nd import NDArray
from widend.rnn._base import partly_known
from widend.symbol import Symbol

StateMaker = Callable[..., Any]


def is_tensor(value: Any) -> bool:
    return isinstance(value, NDArray) or (isinstance(value, Symbol) and len(value._heads) == 1)


def as_list(states: Any) -> list[Any]:
    return [states] if is_tensor(states) else list(states)


def namespace_of(tensor: Any) -> Any:
    return nd if isinstance(tensor, NDArray) else symbol


def time_axis(layout: str, valid_length: Any = None) -> int:
    if not isinstance(layout, str) or (layout.count("T"), layout.count("N")) != (1, 1):
        raise MXAssertionError(f"unroll: `layout` must be like 'NTC' or 'TNC', not {layout!r}")
    if valid_length is not None and layout[:2] not in ("NT", "TN"):
        raise MXAssertionError(
            f"unroll: with `valid_length`, `layout` must start with N and T, unlike {layout!r}"
        )
    return layout.index("T")


def in_form(F: Any, merge: bool | None, sequence: Any, length: int, axis: int) -> Any:
    """A sequence as one tensor, as a list of steps, or for None as it is."""
    if not is_tensor(sequence):
        return F.stack(*sequence, axis=axis) if merge else list(sequence)
    if merge or merge is None:
        return sequence
    return as_list(F.split(sequence, axis=axis, num_outputs=length, squeeze_axis=1))


def _first_tensor(inputs: Any, layout: str) -> tuple[Any, int]:
    """The sequence or its first step, and the axis of its batch."""
    if is_tensor(inputs):
        return inputs, layout.index("N")
    return inputs[0], layout.replace("T", "").index("N")


def _format_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None
) -> tuple[Any, int, Any, int]:
    """The checked inputs `in_form`, their time axis, `F`, and the batch's size, 0 for symbols."""
    axis = time_axis(layout)
    if not is_tensor(inputs):
        inputs = list(inputs) if isinstance(inputs, (list, tuple, Symbol)) else inputs
        if not isinstance(inputs, list) or not inputs or not all(map(is_tensor, inputs)):
            raise MXTypeError(
                "unroll: `inputs` must be an NDArray, a Symbol or a list of one or more of them, "
                f"not {inputs!r:.60}"
            )
    first, batch_axis = _first_tensor(inputs, layout)
    is_array = isinstance(first, NDArray)
    if is_array and first.ndim <= max(batch_axis, axis * (first is inputs)):
        raise MXAssertionError(
            f"unroll: `inputs` of shape {first.shape} lack an axis of {layout!r}"
        )
    steps = len(inputs) if first is not inputs else first.shape[axis] if is_array else length
    if length is not None and at_least(1, length, "unroll", "length") != steps:
        raise MXAssertionError(
            f"unroll: `length` is {length}, but `inputs` have {steps} steps in layout {layout!r}"
        )
    F = namespace_of(first)
    batch_size = first.shape[batch_axis] if is_array else 0
    return in_form(F, merge, inputs, steps or 0, axis), axis, F, batch_size


def _mask_sequence_variable_length(
    F: Any, data: Any, length: int, valid_length: Any, time_axis: int, merge: bool | None
) -> Any:
    """Zeroes the steps past each sample's end. It gives one tensor unless `merge` is False."""
    if valid_length is not None:
        whole = in_form(F, True, data, length, time_axis)
        data = F.SequenceMask(whole, valid_length, use_sequence_length=True, axis=time_axis)
    return in_form(F, merge, data, length, time_axis)


def make_state(func: StateMaker | None, name: str, settings: Mapping[str, Any]) -> Any:
    """Signatures have None for `zeros`: code that refers to nd's functions gets no graph."""
    if func is None:
        func = symbol.zeros if tracing.current.trace else nd.zeros
    if not callable(func):
        raise MXTypeError(f"begin_state: `func` must be a function such as nd.zeros, not {func!r}")
    settings = dict(settings)
    if not str(getattr(func, "__module__", "")).startswith("widend.symbol"):
        settings.pop("__layout__", None)
    elif "shape" in settings:
        settings["shape"] = partly_known(settings["shape"])
    return func(name=name, **settings)


def _zeros_for(tensor: Symbol, batch_axis: int, name: str, shape: Any, **kwargs: Any) -> Any:
    if [*shape].count(0) != 1:
        return symbol.zeros(partly_known(shape), name=name, **kwargs)
    one = symbol.zeros(tuple(extent or 1 for extent in shape), name=name, **kwargs)
    axes = {"lhs_axes": (shape.index(0),), "rhs_axes": (batch_axis,)}
    return symbol.broadcast_like(one, tensor, name=f"{name}_batch", **axes)


def _get_begin_state(
    cell: Any, F: Any, begin_state: Any, inputs: Any, batch_size: int, layout: str | None = None
) -> Any:
    """The given states, or else zeros."""
    if begin_state is not None:
        return as_list(begin_state)
    first, batch_axis = _first_tensor(inputs, layout or "NTC")
    if isinstance(first, NDArray):
        with first.context:
            return cell.begin_state(func=F.zeros, batch_size=batch_size)
    # Not every cell's code lets inference work back to the batch, and a graph must not fail.
    is_tied = layout and tracing.current.trace
    func = functools.partial(_zeros_for, first, batch_axis) if is_tied else F.zeros
    return cell.begin_state(func=func, batch_size=batch_size)


def check_states(block: Any, states: Any, count: int) -> None:
    if not isinstance(states, (list, tuple, Symbol)):
        raise MXTypeError(
            f"{block.name}: `states` must be a list, as begin_state gives, not "
            f"{type(states).__name__}"
        )
    if len(states) != count:
        raise MXAssertionError(f"{block.name}: takes {count} `states`, not {len(states)}")


def last_states(F: Any, histories: Any, valid_length: Any) -> list[Any]:
    """Each sample's states at its own end, from those of all steps."""
    return [
        F.SequenceLast(own, valid_length, use_sequence_length=True, axis=0) for own in histories
    ]
