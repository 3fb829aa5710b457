"""Lookups in PyTorch's graph, and what a backward pass does with their gradients at its end."""

import weakref
from typing import Any, ClassVar

import torch

from widend.torch import _refusals
from widend.torch._gradients import take_step
from widend.torch._tables import Call, Tables
from widend.torch._tensors import is_sole_owner


class BackwardPass:
    """The gradients that one pass has found for tables. It hands them on when it has succeeded.

    By then every layer that shares a table has read it. `backward` reaches the tables' anchor,
    whose hook makes them due; `torch.autograd.grad` does not.
    """

    # PyTorch owns each as a callback, and so drops that of a pass which raised.
    _running: ClassVar["weakref.WeakValueDictionary[int, BackwardPass]"] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self) -> None:
        self.calls: dict[Tables, list[tuple[Call, torch.Tensor]]] = {}
        self.rows: dict[Tables, list[tuple[torch.Tensor, torch.Tensor]]] = {}  # Of table 0.
        self.due: dict[Tables, None] = {}

    @classmethod
    def current(cls) -> "BackwardPass":
        new = cls()
        found = cls._running.setdefault(torch._C._current_graph_task_id(), new)
        if found is new:
            torch.autograd.Variable._execution_engine.queue_callback(found)
        return found

    def add(self, call: Call, dy: torch.Tensor) -> None:
        self.calls.setdefault(call.tables, []).append((call, dy))

    def _outer(self) -> "BackwardPass | None":
        """The pass within which reentrant checkpointing runs this one. Updates wait for it."""
        found = (
            call.outer_pass() for own in self.calls.values() for call, _ in own if call.outer_pass
        )
        return next((outer for outer in found if outer and outer is not self), None)

    def _hand_on(self, tables: Tables) -> None:
        calls = self.calls.pop(tables, [])
        if tables.gradients is None:
            pairs = zip(tables.weights.values(), tables.sparse_gradients(calls), strict=True)
            torch.autograd.backward(
                *zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
            )
            return
        while calls:
            call, dy = calls.pop()  # In the order of the forward pass.
            dy = dy.detach()
            # An update that follows at once has read it before anything could change it.
            tables.gradients.add(
                call, dy, tables.gradients.update == "backward" or is_sole_owner(dy)
            )
        for ids, values in self.rows.pop(tables, []):
            tables.gradients.add_rows(0, ids, values)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def __call__(self) -> None:
        due, self.due = self.due, {}
        _refusals.check_pass([tables.gradients for tables in due if tables.gradients])
        fused = [t for t in due if t.gradients and t.gradients.update == "backward"]
        if outer := self._outer():
            for tables in fused:
                outer.due[tables] = due.pop(tables)
                outer.rows.setdefault(tables, []).extend(self.rows.pop(tables, []))
                for call, dy in self.calls.pop(tables, []):
                    outer.add(call, dy.clone())
            fused = []
        betas = {t.gradients: t.bags._config.betas for t in fused if t.gradients}
        try:
            for tables in due:
                self._hand_on(tables)
            if betas:
                take_step(dict(betas))
        finally:
            self.calls.clear()
            for gradients in betas:
                gradients.clear()


def make_anchor(tables: Tables, anchor: torch.Tensor) -> None:
    """From now on, a backward pass that reaches `anchor` hands on the gradients of `tables`."""
    own = weakref.ref(tables)  # A cycle would keep the tables until the next collection.

    def make_due(_: torch.Tensor) -> None:
        if found := own():
            BackwardPass.current().due[found] = None

    requires_grad = anchor.requires_grad
    anchor.requires_grad_().register_post_accumulate_grad_hook(make_due)
    anchor.requires_grad_(requires_grad)


def recorded(
    tables: Tables, indices: torch.Tensor, offsets: torch.Tensor, scales: torch.Tensor | None
) -> tuple[torch.Tensor, Call]:
    """A lookup's result, and the call for its backward pass."""
    if gradients := tables.gradients:
        _refusals.check_call(gradients)
    call = Call(tables, has_scales=scales is not None)
    result = tables.look_up(indices, offsets, scales, call.native)
    if gradients and gradients.update == "backward" and torch._C._current_graph_task_id() >= 0:
        call.outer_pass = weakref.ref(BackwardPass.current())
    return result, call


class Lookup(torch.autograd.Function):  # type: ignore[misc]
    """`trained` are the anchor, or else the tables as parameters."""

    @staticmethod
    def forward(
        ctx: Any,
        tables: Tables,
        indices: torch.Tensor,
        offsets: torch.Tensor,
        scales: torch.Tensor | None,
        *trained: torch.Tensor,
    ) -> torch.Tensor:
        result, ctx.call = recorded(tables, indices, offsets, scales)
        ctx.save_for_backward(torch.empty(0))
        ctx.anchor = trained[0] if tables.gradients and trained else None
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises on a second pass without retain_graph.
        call, needs = ctx.call, ctx.needs_input_grad
        of_scales = call.scales_gradient(dy) if needs[3] else None
        of_trained: list[Any] = [None] * len(needs[4:])
        if any(needs[4:]) and ctx.anchor is not None:
            BackwardPass.current().add(call, dy)
            of_trained = [torch.zeros_like(ctx.anchor)]
        elif any(needs[4:]):
            of_trained = call.tables.sparse_gradients([(call, dy)])
        return None, None, None, of_scales, *of_trained
