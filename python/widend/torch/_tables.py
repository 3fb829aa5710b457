"""Sharded or unsharded bags, with tensors going in and out."""

import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.dlpack import from_dlpack, to_dlpack

from widend import dist, embedding
from widend._errors import MXValueError
from widend._native import _bags, _runtime
from widend.base import MXNetError
from widend.dist._transport import Transport
from widend.torch._devices import HOST, in_stream_order
from widend.torch._tensors import as_tensor, shared, sharers_of

if TYPE_CHECKING:
    from widend.torch._gradients import Gradients

Bags = embedding.EmbeddingBags | dist.ShardedEmbeddingBags


class Tables:
    """A module's bags. A compiled or traced graph holds this, and not the module."""

    def __init__(self, bags: Bags) -> None:
        self.bags = bags
        kind, number = bags._ctx._key
        self.device = HOST if kind == 1 else torch.device("cuda", number)
        self.transport: Transport | None = None  # To the ranks that have the other shards.
        if isinstance(bags, dist.ShardedEmbeddingBags):
            self.transport = bags._mesh._transport
        self._is_local = self.transport is None and self.device == HOST
        # The fixed tables by number: Parameters, if PyTorch's optimizers train them.
        self.weights: dict[int, torch.Tensor] = {
            table: as_tensor(bags.weights[table])
            for table in range(len(bags._config.tables))
            if bags._is_array(table)
        }
        self.states: dict[tuple[int, str], torch.Tensor] = {}  # Those that have been asked for.
        self._own_writes = self._doubts = 0
        self._was_lent = False
        self._own_sharers = self._sharers()
        bags._outside.trust(self)
        self.addresses = [*map(torch.Tensor.data_ptr, self.weights.values())]
        self._own_references: int | None = None  # To `weights`, while they are lent.
        self.gradients: Gradients | None = None  # If the bags' own optimizer trains them.
        self.is_wrapped = False  # Whether DistributedDataParallel has taken charge of them.

    @property
    def shards(self) -> int:
        return self.transport.size if self.transport else 1

    def _references(self) -> int:
        return sum(map(sys.getrefcount, self.weights.values()))

    def _sharers(self) -> int:
        return sum(map(sharers_of, self.weights.values()))

    def lend_weights(self) -> None:
        """Says that a caller is about to get `weights`, whose `data` it could replace."""
        self._was_lent = True
        if self._own_references is None:
            self._own_references = self._references()

    def check_addresses(self) -> None:
        """It would be a fifth of a small lookup, so it ends once no caller has the tensors."""
        if self._own_references is None:
            return
        is_lent = self._references() != self._own_references
        if [*map(torch.Tensor.data_ptr, self.weights.values())] != self.addresses:
            raise MXValueError(
                "EmbeddingBags: a table's `data` was replaced, but lookups read the first one's "
                "memory; write into that with copy_"
            )
        if not is_lent:
            self._own_references = None

    def look_up(
        self,
        indices: torch.Tensor,
        offsets: torch.Tensor,
        scales: torch.Tensor | None,
        call: _bags.Call | None = None,
    ) -> torch.Tensor:
        self.check_addresses()
        bags: Any = self.bags
        # Making arrays of the tensors would be a quarter of a server's lookup.
        if (
            (scales is None and call is None and self._is_local)
            and (indices.is_cpu and offsets.is_cpu and not (indices.is_neg() or offsets.is_neg()))
            and (out := bags._native.forward_capsules(to_dlpack(indices), to_dlpack(offsets)))
        ):
            return from_dlpack(out)
        was_recording = _runtime.set_recording(False)
        try:
            if self.transport is None:
                factors = None if scales is None else shared(scales)
                ids, bounds = shared(indices), shared(offsets)
                return as_tensor(bags._native.forward(ids, bounds, factors, call))
            with self.transport.collective("ShardedEmbeddingBags"):
                factors = None if scales is None else shared(scales)
                routed = bags._sharded.route(shared(indices), shared(offsets), factors)
                return as_tensor(bags._sharded.forward(routed, call))
        finally:
            _runtime.set_recording(was_recording)

    def together(self, step: str, work: Callable[[], Any]) -> Any:
        """Runs `work`, which with sharded bags succeeds on all ranks or raises on all."""
        with in_stream_order([self.device]):
            if self.transport is None:
                return work()
            with self.transport.collective(step):
                return work()

    def versions(self) -> list[int]:
        """They count PyTorch's writes to the tables, which widend does not see."""
        return [0 if table.is_inference() else table._version for table in self.weights.values()]

    def count_write(self) -> None:
        """Tells PyTorch, in case a graph has saved one of the tables."""
        torch.autograd.graph.increment_version(self.weights.values())
        self._own_writes += 1

    def outside_writes(self, doubts: bool) -> dict[int, int]:
        """For each fixed table, a number that changes when PyTorch writes to it.

        No version counts a write through `data` or NumPy, so with `doubts` it also changes if a
        caller has had `weights` since the last such call.
        """
        if doubts and self._was_lent:
            self._doubts += 1
            is_held = self._own_references not in (None, self._references())
            self._was_lent = is_held or self._sharers() > self._own_sharers
        pairs = zip(self.weights, self.versions(), strict=True)
        counts = {table: version - self._own_writes + self._doubts for table, version in pairs}
        for (table, _), state in self.states.items():
            counts[table] += state._version
        return counts

    def sparse_gradients(self, calls: list[tuple["Call", torch.Tensor]]) -> list[torch.Tensor]:
        """Those of `weights`, from each call's result's."""

        def work() -> list[torch.Tensor]:
            pending = _bags.PendingGradients(self.bags._native, of_tape=False)
            for call, dy in calls:
                pending.add(call.native, shared(dy if self.shards == 1 else dy / self.shards), True)
            sums = pending.coalesced()
            return [
                torch.sparse_coo_tensor(
                    as_tensor(sums[t][0])[None],
                    as_tensor(sums[t][1]).to(table.dtype),
                    table.shape,
                    is_coalesced=True,
                    check_invariants=False,
                )
                for t, table in self.weights.items()
            ]

        found: list[torch.Tensor] = self.together("the gradients of sharded tables", work)
        return found


class Call:
    """A lookup, with all that its backward pass needs."""

    def __init__(self, tables: Tables, has_scales: bool) -> None:
        self.tables, self.native = tables, _bags.Call()
        self._versions = tables.versions() if has_scales else None
        self.outer_pass: weakref.ref[Any] | None = None

    def scales_gradient(self, dy: torch.Tensor) -> torch.Tensor:
        def work() -> torch.Tensor:
            if self._versions != self.tables.versions():
                raise MXNetError(
                    "EmbeddingBags: the gradient of `per_sample_weights` needs the tables as the "
                    "call read them, but they have been updated or overwritten since; run backward "
                    "once, on all such calls together"
                )
            return as_tensor(self.native.weights_gradient(shared(dy))).to(dy.device)

        return self.tables.together("the gradient of per_sample_weights", work)
