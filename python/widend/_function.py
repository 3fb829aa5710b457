"""Operators whose gradient is written in Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from widend._errors import MXTypeError
from widend._native import _runtime
from widend._native._handle import Handle
from widend.base import MXNetError

if TYPE_CHECKING:
    from widend.nd import NDArray


def as_array_list(arrays: Any, what: str, allow_none: bool = False) -> list[Any]:
    """An array, or a list or tuple of them, as a list."""
    result = list(arrays) if isinstance(arrays, (list, tuple)) else [arrays]
    for array in result:
        if not isinstance(array, Handle) and not (allow_none and array is None):
            raise MXTypeError(f"{what} must hold NDArrays, not {type(array).__name__}")
    return result


class Function:
    """An operation whose gradient you write in Python.

    Subclass it, define `forward` and `backward`, and call an instance on NDArrays. An instance
    holds the state of one call, so each call needs a new one.
    """

    __module__ = "widend.autograd"
    _called = False
    _saved: Sequence[Any] = ()
    _versions: Sequence[int | None] = ()

    def forward(self, *inputs: "NDArray") -> Any:
        """Computes the results from the arrays in `inputs`, and returns one array or several.

        Autograd records nothing while it runs.
        """
        raise NotImplementedError

    def backward(self, *output_grads: "NDArray") -> Any:
        """Returns the gradient of each input of `forward`, or None for one of zeros.

        `output_grads` has the gradient of each result of `forward`. They are read-only.
        """
        raise NotImplementedError

    def save_for_backward(self, *args: Any) -> None:
        """Keeps `args`, so that `backward` can read them from `saved_tensors`."""
        self._saved, self._versions = args, [getattr(value, "_version", None) for value in args]

    @property
    def saved_tensors(self) -> Sequence[Any]:
        """The values given to `save_for_backward`. Raises if one has since been overwritten."""
        for i, (value, version) in enumerate(zip(self._saved, self._versions, strict=True)):
            if getattr(value, "_version", None) != version:
                raise MXNetError(
                    f"{type(self).__name__}: saved array {i} was overwritten after it was saved; "
                    "write to a copy instead"
                )
        return self._saved

    @saved_tensors.setter
    def saved_tensors(self, values: Sequence[Any]) -> None:
        self.save_for_backward(*values)

    def __call__(self, *inputs: "NDArray") -> Any:
        """Runs `forward` on the arrays in `inputs`, and records the call if autograd is on."""
        name = type(self).__name__
        if self._called:
            raise MXNetError(f"{name}: an instance can be called only once; make another")
        recording = _runtime.is_recording()
        arrays = as_array_list(inputs, f"{name}: the inputs") if recording else []
        self._called = True
        _runtime.set_recording(False)
        try:
            result = self.forward(*inputs)
        finally:
            _runtime.set_recording(recording)
        if not recording:
            return result

        def gradient(output_grads: list["NDArray"]) -> list[Any]:
            return as_array_list(
                self.backward(*output_grads), f"{name}: the result of `backward`", True
            )

        # New handles, or a saved result would keep its own graph alive.
        outputs = [x.detach() for x in as_array_list(result, f"{name}: the result of `forward`")]
        _runtime.record_function(arrays, outputs, gradient)
        if isinstance(result, Handle):
            return outputs[0]
        return tuple(outputs) if isinstance(result, tuple) else outputs
