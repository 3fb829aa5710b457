"""Recording computations and differentiating them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from widend import _runtime
from widend._errors import BadType
from widend._handle import Handle

__all__ = ["backward", "is_recording", "is_training", "pause", "record"]


def is_recording() -> bool:
    """Whether this thread is recording."""
    return _runtime.is_recording()


def is_training() -> bool:
    """Whether this thread is in training mode."""
    return _runtime.is_training()


class _Modes(AbstractContextManager[None]):
    def __init__(self, recording: bool, training: bool) -> None:
        self._modes = recording, training
        self._outer: list[tuple[bool, bool]] = []

    @staticmethod
    def _swap(recording: bool, training: bool) -> tuple[bool, bool]:
        return _runtime.set_recording(recording), _runtime.set_training(training)

    def __enter__(self) -> None:
        self._outer.append(self._swap(*self._modes))

    def __exit__(self, *exception: object) -> None:
        self._swap(*self._outer.pop())


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """A scope in which this thread's operators are recorded for `backward`."""
    return _Modes(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """A scope in which nothing is recorded."""
    return _Modes(False, train_mode)


def _listed(arrays: Any, name: str, allow_none: bool = False) -> list[Any]:
    listed = list(arrays) if isinstance(arrays, (list, tuple)) else [arrays]
    for array in listed:
        if not isinstance(array, Handle) and not (allow_none and array is None):
            raise BadType(f"backward: `{name}` must hold NDArrays, not {type(array).__name__}")
    return listed


def backward(
    heads: Handle | Sequence[Handle],
    head_grads: Handle | Sequence[Handle | None] | None = None,
    retain_graph: bool = False,
    train_mode: bool = True,
) -> None:
    """Fills `.grad` of each array with `attach_grad` from which `heads` were computed.

    A head without a gradient in `head_grads` gets ones. The graph is freed afterwards, unless
    `retain_graph` is true.
    """
    gradients = [] if head_grads is None else _listed(head_grads, "head_grads", allow_none=True)
    with pause(train_mode):
        _runtime.backward(_listed(heads, "heads"), gradients, retain_graph)
