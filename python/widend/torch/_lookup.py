"""A call of the bags as a node in PyTorch's graph."""

import dataclasses
import weakref
from typing import Any

import torch

from widend import autograd, nd
from widend.nd import NDArray


def shared(tensor: torch.Tensor) -> NDArray:
    return nd.from_dlpack(tensor.detach().resolve_neg().contiguous())


def as_tensor(array: NDArray) -> torch.Tensor:
    if array.stype == "default":
        return torch.from_dlpack(array)
    parts: Any = array
    rows, values = torch.from_dlpack(parts.indices), torch.from_dlpack(parts.data)
    return torch.sparse_coo_tensor(
        rows[None], values, array.shape, is_coalesced=True, check_invariants=False
    )


@dataclasses.dataclass
class _Call:
    result: NDArray
    gradient: NDArray | None = None


class Updater:
    """Makes one update from all the calls in a backward pass, as widend's own autograd does.

    Each call takes `anchor` as an input and gives it a gradient of 1. PyTorch runs its hook
    after the last of them, with their number. `torch.autograd.grad` never reaches it.
    """

    def __init__(self) -> None:
        waiting: list[weakref.ref[_Call]] = []  # The graph owns the calls.

        def update(count: torch.Tensor) -> None:
            calls = [waiting.pop()() for _ in range(int(count))][::-1]
            results = [call.result for call in calls if call]
            autograd.backward(results, [call.gradient for call in calls if call], retain_graph=True)
            for call in filter(None, calls):
                call.gradient = None

        self._waiting = waiting
        self.anchor = torch.zeros((), dtype=torch.float64, device="cpu", requires_grad=True)
        self.anchor.register_hook(update)

    def add(self, call: _Call) -> torch.Tensor:
        self._waiting[:] = [*(known for known in self._waiting if known()), weakref.ref(call)]
        return torch.ones_like(self.anchor)


class Lookup(torch.autograd.Function):  # type: ignore[misc]
    """`trained` are an Updater's anchor, or else the parameters that stand for `tables`."""

    @staticmethod
    def forward(
        ctx: Any,
        bags: Any,
        updater: Updater | None,
        tables: list[NDArray],
        ids: tuple[Any, Any],
        scales: torch.Tensor | None,
        *trained: torch.Tensor,
    ) -> torch.Tensor:
        own_scales = None if scales is None else shared(scales)
        if own_scales is not None and ctx.needs_input_grad[4]:
            own_scales.attach_grad()
        # That gradient reads the tables, so PyTorch must notice if they are written meanwhile.
        ctx.save_for_backward(*(trained if ctx.needs_input_grad[4] else [torch.empty(0)]))
        with autograd.record():
            ctx.call = _Call(bags(*ids, own_scales))
        ctx.updater, ctx.variables = updater, [own_scales, *tables]
        return as_tensor(ctx.call.result)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises on a second pass without retain_graph.
        dy = shared(gradient)
        results: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        wanted = {4 + i: x for i, x in enumerate(ctx.variables) if ctx.needs_input_grad[4 + i]}
        if wanted:
            found = autograd.grad(ctx.call.result, list(wanted.values()), dy, retain_graph=True)
            for position, array in zip(wanted, found, strict=True):
                results[position] = as_tensor(array)
        if ctx.updater and ctx.needs_input_grad[5]:
            ctx.call.gradient = dy
            results[5] = ctx.updater.add(ctx.call)
        return tuple(results)
