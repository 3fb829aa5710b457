"""Recording computations and differentiating them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from widend import _arguments, _errors
from widend._function import Function
from widend._function import as_array_list as _as_array_list
from widend._native import _handle, _runtime

if TYPE_CHECKING:
    from widend.nd import NDArray

__all__ = [
    "Function",
    "backward",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]


def is_recording() -> bool:
    """Returns whether autograd is recording this thread's operators."""
    return _runtime.is_recording()


def is_training() -> bool:
    """Returns whether this thread is in training mode, which layers such as Dropout read."""
    return _runtime.is_training()


def set_recording(is_recording: bool) -> bool:
    """Sets this thread's recording to `is_recording`, and returns the previous setting."""
    return _runtime.set_recording(is_recording)


def set_training(train_mode: bool) -> bool:
    """Sets this thread's training mode to `train_mode`, and returns the previous setting."""
    return _runtime.set_training(train_mode)


class _Modes(AbstractContextManager[None]):
    def __init__(self, recording: bool | None, training: bool) -> None:
        self._recording, self._training = recording, training
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._outer.append((_runtime.is_recording(), _runtime.set_training(self._training)))
        if self._recording is not None:
            _runtime.set_recording(self._recording)

    def __exit__(self, *exception: object) -> None:
        recording, training = self._outer.pop()
        _runtime.set_training(training)
        if self._recording is not None:
            _runtime.set_recording(recording)


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    """Returns a scope in which this thread's operators are recorded for `backward`.

    `train_mode` says whether layers such as Dropout act as in training within it.
    """
    return _Modes(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    """Returns a scope in which this thread's operators are not recorded.

    `train_mode` says whether layers such as Dropout act as in training within it.
    """
    return _Modes(False, train_mode)


def train_mode() -> AbstractContextManager[None]:
    """Returns a scope in which layers act as in training. It leaves recording as it is."""
    return _Modes(None, True)


def predict_mode() -> AbstractContextManager[None]:
    """Returns a scope in which layers act as in inference. It leaves recording as it is."""
    return _Modes(None, False)


def mark_variables(
    variables: _handle.Handle | Sequence[_handle.Handle],
    gradients: _handle.Handle | Sequence[_handle.Handle],
    grad_reqs: str | Sequence[str] = "write",
) -> None:
    """Makes arrays leaves of autograd, as `attach_grad` does, with gradient buffers that you give.

    Parameters
    ----------
    variables
        An array, or a list of them.
    gradients
        A buffer for each variable, with its shape, dtype and device.
    grad_reqs
        For all variables or for each: 'write' overwrites the buffer in each backward pass, 'add'
        adds to it, and 'null' computes no gradient.
    """
    arrays = _as_array_list(variables, "mark_variables: `variables`")
    buffers = _as_array_list(gradients, "mark_variables: `gradients`")
    with _errors.error_prefix("mark_variables: `grad_reqs`"):
        names = [grad_reqs] * len(arrays) if isinstance(grad_reqs, str) else grad_reqs
        reqs = [_arguments.choice(name, _arguments.GRAD_REQS) for name in names]
    if not len(arrays) == len(buffers) == len(reqs):
        raise _errors.MXValueError(
            f"mark_variables: there are {len(arrays)} variables, {len(buffers)} gradients and "
            f"{len(reqs)} entries in `grad_reqs`"
        )
    for i, pair in enumerate(zip(arrays, buffers, strict=True)):
        own, given = (f"{x.dtype.__name__} of shape {x.shape} on {x.context}" for x in pair)
        if not pair[1].writable:
            raise _errors.MXValueError(f"mark_variables: gradient {i} is read-only")
        if own != given:
            raise _errors.MXValueError(
                f"mark_variables: variable {i} is {own}, but its gradient is {given}"
            )
    for array, buffer, req in zip(arrays, buffers, reqs, strict=True):
        _runtime.mark_variable(array, buffer, req)


def _blocks(heads: list[Any], gradients: list[Any]) -> tuple[list[Any], list[Any]]:
    """Replaces sharded heads and their gradients by this rank's blocks of them."""
    if not any(head._is_sharded for head in heads):
        return heads, gradients
    if gradients and len(gradients) != len(heads):
        raise _errors.MXValueError(
            f"there are {len(heads)} heads but {len(gradients)} head gradients"
        )
    pairs = [
        head._as_head(gradient) if head._is_sharded else (head, gradient)
        for head, gradient in zip(heads, gradients or [None] * len(heads), strict=True)
    ]
    return [head for head, _ in pairs], [gradient for _, gradient in pairs]


def backward(
    heads: _handle.Handle | Sequence[_handle.Handle],
    head_grads: _handle.Handle | Sequence[_handle.Handle | None] | None = None,
    retain_graph: bool = False,
    train_mode: bool = True,
) -> None:
    """Differentiates `heads`, and fills the `.grad` of each array that has `attach_grad`.

    Parameters
    ----------
    heads
        The array to differentiate, or a list of them, whose gradients are summed.
    head_grads
        The gradient of each head. None stands for ones.
    retain_graph
        Whether to keep the recorded graph, so that it can be differentiated again.
    train_mode
        Whether the backward pass runs in training mode.
    """
    gradients = (
        [] if head_grads is None else _as_array_list(head_grads, "backward: `head_grads`", True)
    )
    with pause(train_mode):
        _runtime.backward(
            *_blocks(_as_array_list(heads, "backward: `heads`"), gradients), retain_graph
        )


def grad(
    heads: _handle.Handle | Sequence[_handle.Handle],
    variables: _handle.Handle | Sequence[_handle.Handle],
    head_grads: _handle.Handle | Sequence[_handle.Handle | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list["NDArray"]:
    """Returns a list with the gradient of `heads` with respect to each variable.

    No `.grad` changes, and no embedding bags are trained.

    Parameters
    ----------
    heads
        The array to differentiate, or a list of them, whose gradients are summed.
    variables
        The array whose gradient is wanted, or a list of them.
    head_grads
        The gradient of each head. None stands for ones.
    retain_graph
        Whether to keep the recorded graph. By default it follows `create_graph`.
    create_graph
        Whether to record the gradients' computation, so that they can be differentiated in turn.
        They are then dense.
    train_mode
        Whether the backward pass runs in training mode.
    """
    outputs, inputs = (
        _as_array_list(heads, "grad: `heads`"),
        _as_array_list(variables, "grad: `variables`"),
    )
    gradients = [] if head_grads is None else _as_array_list(head_grads, "grad: `head_grads`", True)
    retains = create_graph if retain_graph is None else retain_graph
    with pause(train_mode):
        blocks = [x._local if x._is_sharded else x for x in inputs]
        results = _runtime.grad(*_blocks(outputs, gradients), blocks, retains, create_graph)
    pairs = zip(inputs, results, strict=True)
    return [x._as_gradient(own) if x._is_sharded else own for x, own in pairs]
