"""A module's gradients between backward and the step, and the parameter that stands for them."""

import contextlib
import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from widend._errors import MXValueError
from widend._native import _bags
from widend.dist._transport import Transport
from widend.torch._devices import HOST, in_stream_order
from widend.torch._proxy import GradientProxy, refuse_change
from widend.torch._tensors import as_tensor, shared

if TYPE_CHECKING:
    from widend.torch._data_parallel import Replicas
    from widend.torch._tables import Call, Tables

ANCHOR = "anchor"
# The anchor of bags that have been trained. It is too small to count in any sum or norm.
_TRAINED = 2.0**-100
_numbers = itertools.count()


def norm_over_ranks(transport: Transport | None, own: float, order: float) -> float:
    """The norm of the parts that the ranks hold, from that of each."""
    if transport is None:
        return own
    bits = transport.all_gather(
        "the norm of sharded gradients", [int(np.float64(own).view("uint64"))]
    )
    return float(np.linalg.norm(np.array(bits, "uint64").view("float64")[:, 0], order))


def norm_of(tensors: Iterable[torch.Tensor], order: float) -> float:
    if not order > 0:
        raise MXValueError(
            f"the norm of the tables' gradients must have an order above 0, not {order}"
        )
    norms = [
        float(torch.linalg.vector_norm(x, order, dtype=torch.float64)) for x in tensors if x.numel()
    ]
    return float(np.linalg.norm([0, *norms], order))


class Gradients:
    """The tables are no parameters, so the scalar `anchor` takes their place among the module's.

    Freezing it freezes them. While gradients are pending, a stand-in replaces it, whose `grad` is a
    GradientProxy. So the model's `zero_grad` reaches them, while another optimizer, which holds the
    anchor itself, can neither drop nor unscale them.
    """

    def __init__(self, tables: "Tables", parameters: dict[str, Any], update: str) -> None:
        self.number = next(_numbers)  # Steps take their locks in this order.
        self.tables: Tables = weakref.proxy(tables)
        self.update, self.anchor = update, parameters[ANCHOR]
        self._parameters = parameters  # The module's.
        self.listed = [self.anchor]  # The `params` of optimizers' groups.
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.replicas: Replicas | None = None
        self.local = _bags.PendingGradients(tables.bags._native, of_tape=False)
        self.gathered = _bags.PendingGradients(tables.bags._native, of_tape=False)
        self.has_stepped = False
        self._proxy: GradientProxy | None = None
        self._edits: list[Any] = []  # What all ranks must have done alike.

    @property
    def is_trained(self) -> bool:
        return bool(self.anchor.requires_grad and self.listed[0].requires_grad)

    def set_trained(self, is_trained: bool) -> None:
        self.anchor.requires_grad = self.listed[0].requires_grad = is_trained

    @property
    def transport(self) -> Transport | None:
        return self.replicas.transport if self.replicas else self.tables.transport

    def check_anchor(self) -> None:
        """Refuses tables whose module has been given the parameters of another that trains."""
        if not (self.has_stepped or self.optimizers) and 0 < self.anchor.item() <= _TRAINED:
            raise MXValueError(
                "this model's parameters were copied or averaged from another's, but its embedding "
                "tables are no parameters, and were left behind. Give their modules the other's "
                "state with load_state_dict, or make the tables parameters with optimizer=None"
            )

    def _list(self, parameter: torch.nn.Parameter) -> None:
        self._parameters[ANCHOR] = self.listed[0] = parameter

    def show(self) -> None:
        """Puts the stand-in in the anchor's place."""
        if self._proxy is None and self.update == "step":
            zero = torch.zeros_like(self.anchor)
            self._proxy = zero.as_subclass(GradientProxy)
            self._proxy.owner = weakref.ref(self)
            stand_in = torch.nn.Parameter(zero)
            stand_in.grad = self._proxy
            self._list(stand_in)

    def hide(self) -> None:
        if self._proxy is not None:
            self.anchor.requires_grad = self.is_trained
            self._proxy.owner, self._proxy = None, None
            self._list(self.anchor)

    def replace_anchor(self, anchor: torch.nn.Parameter) -> None:
        self.follow_grad()
        self.hide()
        self.anchor = anchor
        self._list(anchor)
        if self.local or self.gathered:
            self.show()

    def follow_grad(self) -> None:
        """Drops the gradients if the stand-in's `grad` has been set to None, or to zero."""
        if self._proxy is not None and (found := self.listed[0].grad) is not self._proxy:
            if found is not None and found.any():
                raise refuse_change("another tensor has replaced")
            self.clear()

    def clear(self) -> None:
        self.local.clear()
        self.gathered.clear()
        self._edits.clear()
        self.hide()
        if self.replicas:
            self.replicas.is_gathered = False

    def _averaged(self, gradient: torch.Tensor) -> torch.Tensor:
        """One rank's share of a gradient that is about to be added."""
        self.follow_grad()
        self.show()
        if self.replicas:
            self.replicas.is_gathered = False
        transport = self.transport
        return gradient / transport.size if transport and transport.size > 1 else gradient

    def add(self, call: "Call", dy: torch.Tensor, gives: bool) -> None:
        def work() -> None:
            own = self._averaged(dy).contiguous()
            self.local.add(call.native, shared(own), gives or own is not dy)

        self.tables.together("the gradients of sharded tables", work)

    def add_rows(self, table: int, ids: torch.Tensor, values: torch.Tensor) -> None:
        self.local.add_rows(table, shared(ids), shared(self._averaged(values)))

    def whole(self) -> _bags.PendingGradients:
        """With those of the other replicas."""
        self.follow_grad()
        if self.replicas is None:
            return self.local
        self.replicas.gather()
        return self.gathered

    def scale(self, factor: float) -> None:
        if factor == 1:
            return
        with in_stream_order([self.tables.device]):
            self.local.scale(factor)
            self.gathered.scale(factor)
        if self.gathered:
            self._edits.append(factor)

    def _sums(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        sums = self.tables.together("summing sharded gradients", self.whole().coalesced)
        return [(as_tensor(ids), as_tensor(values)) for ids, values in sums]

    def clamp(self, low: float | None, high: float | None) -> None:
        sums, whole = self._sums(), self.whole()
        if not whole:
            return
        whole.clear()
        for table, (ids, values) in enumerate(sums):
            whole.add_rows(table, shared(ids), shared(values.clamp_(low, high)))
        self._edits.append((low, high))

    def norm(self, order: float) -> float:
        own = norm_of((values for _, values in self._sums()), order)
        return norm_over_ranks(self.tables.transport, own, order)

    def is_finite(self) -> bool:
        finite, transport = self.whole().is_finite(), self.tables.transport
        return (
            not transport.agree("checking sharded gradients", not finite) if transport else finite
        )

    def summary(self) -> str:
        """What must be equal on all ranks before a step."""
        bags = self.tables.bags
        with _bags.Contents(bags._native) as contents:
            state = f"step {contents.steps() + 1} of bags with the seed {bags._config.seed}"
        state += f", with upserts and removals whose checksum is {bags._edits}" * bool(bags._edits)
        edits = f", their gradients scaled or clamped by {self._edits}" * bool(self._edits)
        return f"{state}, at the learning rate {bags.learning_rate}{edits}"


def take_step(betas: dict[Gradients, Sequence[float]]) -> None:
    """Applies and clears these gradients. If one is refused, on any rank, no table changes."""
    ordered = sorted(betas, key=lambda gradients: gradients.number)
    if len({id(own.tables.bags._native) for own in ordered}) < len(ordered):
        raise MXValueError("two modules train the same bags; use one module in both places")
    summaries: dict[Transport, list[str]] = {own.transport: [] for own in ordered if own.transport}
    with in_stream_order(own.tables.device for own in ordered), _bags.Step() as step:
        with contextlib.ExitStack() as stack:
            for transport in summaries:
                stack.enter_context(transport.reporting())
            due = [(own, whole) for own in ordered if (whole := own.whole())]
            for own, _ in due:
                if own.transport:
                    summaries[own.transport].append(own.summary())
            for own, whole in due:
                step.plan(whole, *betas[own])
            for transport, own_summaries in summaries.items():
                transport.agree("; ".join(own_summaries) or "a step without gradients")
        step.apply()
    for own, _ in due:
        own.tables.count_write()
        if not own.has_stepped:
            own.has_stepped = True
            own.anchor.data.copy_(torch.tensor(_TRAINED, device=HOST))
    for own in ordered:
        own.clear()
