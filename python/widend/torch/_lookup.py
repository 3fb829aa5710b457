"""A call of the bags as a node in PyTorch's graph."""

import weakref
from typing import Any, ClassVar

import torch

from widend import autograd, nd
from widend.base import MXNetError
from widend.nd import NDArray
from widend.torch._devices import in_stream_order


def shared(tensor: torch.Tensor) -> NDArray:
    plain = tensor.detach().resolve_neg().contiguous()
    if not plain.is_cuda:
        return nd.from_dlpack(plain)
    with torch.cuda.device(plain.device):  # PyTorch exports only from its current device.
        return nd.from_dlpack(plain)


def as_tensor(array: NDArray) -> torch.Tensor:
    if array.stype == "default":
        return torch.from_dlpack(array)
    parts: Any = array
    rows, values = torch.from_dlpack(parts.indices), torch.from_dlpack(parts.data)
    return torch.sparse_coo_tensor(
        rows[None], values, array.shape, is_coalesced=True, check_invariants=False
    )


class _PendingUpdate:
    """The update of all modules at the end of one backward pass, as widend's autograd makes it.

    By then every layer that shares a table has read it, and no gradient can fail any more.
    """

    # PyTorch owns each as a callback, and so drops that of a pass which raised.
    _of_pass: ClassVar["weakref.WeakValueDictionary[int, _PendingUpdate]"] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        self.calls: dict[Updater, list[tuple[NDArray, NDArray]]] = {}
        self.due: list[Updater] = []

    @classmethod
    def current(cls) -> "_PendingUpdate":
        new = cls()
        update = cls._of_pass.setdefault(torch._C._current_graph_task_id(), new)
        if update is new:
            torch.autograd.Variable._execution_engine.queue_callback(update)
        return update

    def __call__(self) -> None:
        calls = [call for updater in self.due for call in self.calls.get(updater, [])[::-1]]
        self.calls = {}
        if not calls:
            return
        results, gradients = zip(*calls, strict=True)
        with in_stream_order(table.device for updater in self.due for table in updater.tables):
            autograd.backward(list(results), list(gradients), retain_graph=True)
        for updater in self.due:
            for table in updater.tables:  # Another graph may have saved it.
                torch.autograd.graph.increment_version(table)


class Updater:
    """Stands in PyTorch's graph for tables that train themselves.

    Each call takes `anchor` as an input. `backward` then runs its hook, which makes the update
    due; `torch.autograd.grad` never reaches it.
    """

    def __init__(self, tables: list[torch.Tensor]) -> None:
        self.tables = tables
        self.anchor = torch.zeros((), dtype=torch.float64, device="cpu", requires_grad=True)
        own = weakref.ref(self)  # A cycle would keep the tables until the next collection.

        def make_due(_: torch.Tensor) -> None:
            if updater := own():
                _PendingUpdate.current().due.append(updater)

        self.anchor.register_hook(make_due)

    def add(self, result: NDArray, gradient: NDArray) -> torch.Tensor:
        _PendingUpdate.current().calls.setdefault(self, []).append((result, gradient))
        return torch.zeros_like(self.anchor)

    def versions(self) -> list[int]:
        """They count PyTorch's writes to the tables, which widend does not see."""
        return [table._version for table in self.tables]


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
            ctx.result = bags(*ids, own_scales)
        ctx.updater, ctx.variables = updater, [own_scales, *tables]
        ctx.versions = updater.versions() if updater and ctx.needs_input_grad[4] else None
        return as_tensor(ctx.result)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises on a second pass without retain_graph.
        if ctx.versions and ctx.versions != ctx.updater.versions():
            raise MXNetError(
                "EmbeddingBags: the gradient of `per_sample_weights` needs the tables as the call "
                "read them, but they have been updated or overwritten since; run backward once, "
                "on all such calls together"
            )
        dy = shared(gradient)
        results: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        wanted = {4 + i: x for i, x in enumerate(ctx.variables) if ctx.needs_input_grad[4 + i]}
        if wanted:
            found = autograd.grad(ctx.result, list(wanted.values()), dy, retain_graph=True)
            for position, array in zip(wanted, found, strict=True):
                results[position] = as_tensor(array)
        if ctx.updater and ctx.needs_input_grad[5]:
            results[5] = ctx.updater.add(ctx.result, dy)
        return tuple(results)
