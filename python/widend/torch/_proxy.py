"""The `grad` that stands for a module's pending gradients, among its parameters."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from widend.base import MXNetError


class Pending(Protocol):
    def clear(self) -> None: ...
    def scale(self, factor: float) -> None: ...
    def clamp(self, low: float | None, high: float | None) -> None: ...
    def norm(self, order: float) -> float: ...
    def is_finite(self) -> bool: ...


def _clamp(pending: Pending, min: Any = None, max: Any = None) -> None:
    pending.clamp(*(None if bound is None else float(bound) for bound in (min, max)))


_IN_PLACE: dict[str, Callable[..., None]] = {
    "zero_": lambda pending: pending.clear(),
    "mul_": lambda pending, other: pending.scale(float(other)),
    "div_": lambda pending, other: pending.scale(1 / float(other)),
    "clamp_": _clamp,
    "clamp_min_": _clamp,
    "clamp_max_": lambda pending, max: _clamp(pending, None, max),
}
_ALIASES = {"__imul__": "mul_", "__idiv__": "div_", "__itruediv__": "div_", "clip_": "clamp_"}
_UNCHANGED = ("detach", "detach_", "requires_grad_")
_METADATA = ("__get__", "size", "dim", "numel", "is_floating_point", "is_complex", "__hash__")
_OTHER_WRITES = (
    "__set__",
    "__setitem__",
    "__iadd__",
    "__isub__",
    "all_reduce",
    "reduce",
    "broadcast",
)


def refuse_change(what: str) -> MXNetError:
    return MXNetError(
        f"{what} the `grad` of `anchor`, which stands for the gradients of embedding tables. "
        "It can "
        "be zeroed, and multiplied, divided or clamped in place. To average it over ranks without "
        "DistributedDataParallel, give widend.torch.Optimizer a `process_group`, and skip `anchor`"
    )


class GradientProxy(torch.Tensor):  # type: ignore[misc]
    """A scalar whose value is the gradients' norm, which is computed only if it is read.

    Zeroing, scaling or clamping it does that to the gradients. So `zero_grad`, GradScaler and
    PyTorch's own functions for clipping treat the tables as they do any parameter.
    """

    owner: "weakref.ref[Pending] | None" = None  # None once the gradients are gone.

    def _value(self, order: float) -> torch.Tensor:
        pending = self.owner and self.owner()
        return torch.tensor(
            pending.norm(order) if pending else 0, dtype=self.dtype, device=self.device
        )

    def _call(self, name: str, *args: Any, **kwargs: Any) -> "GradientProxy":
        if pending := self.owner and self.owner():
            _IN_PLACE[name](pending, *args, **kwargs)
        return self

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, _ALIASES.get(func.__name__, func.__name__)
        first = args[0] if args else None
        if name.startswith("_foreach_") and isinstance(first, (list, tuple)):
            return [
                getattr(tensor, name.removeprefix("_foreach_"))(*args[1:], **kwargs)
                for tensor in first
            ]
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            return _unscale(*args)
        if isinstance(first, cls):
            if name in _UNCHANGED or (name == "__get__" and func.__self__.__name__ == "data"):
                return first
            if name in _METADATA:
                with torch._C.DisableTorchFunctionSubclass():
                    return func(*args, **kwargs)
            if name in _IN_PLACE:
                return first._call(name, *args[1:], **kwargs)
            if name in _OTHER_WRITES or (name.endswith("_") and not name.endswith("__")):
                raise refuse_change(f"`{name}` would change")
            if name in ("norm", "linalg_vector_norm"):
                order = args[1] if len(args) > 1 else kwargs.get("p", kwargs.get("ord", 2))
                return first._value(2 if order in ("fro", None) else float(order))
        if isinstance(kwargs.get("out"), cls):
            raise refuse_change(f"`{name}` would change")
        return func(*map(_plain, args), **{key: _plain(value) for key, value in kwargs.items()})


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return [*map(_plain, value)]
    return value._value(2) if isinstance(value, GradientProxy) else value


def _unscale(
    gradients: Sequence[torch.Tensor], found_inf: torch.Tensor, factor: torch.Tensor
) -> None:
    """What GradScaler does to an optimizer's gradients."""
    for gradient in gradients:
        if not isinstance(gradient, GradientProxy):
            torch._amp_foreach_non_finite_check_and_unscale_([gradient], found_inf, factor)
        elif pending := gradient.owner and gradient.owner():
            pending.scale(float(factor))
            if not pending.is_finite():
                found_inf.fill_(1)
