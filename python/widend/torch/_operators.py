"""The lookup as custom operators, for `torch.compile`, `torch.export` and `torch.jit.trace`.

Operators take only tensors and numbers, so Python objects ride on the storage of small tensors: a
module's Tables on its `handle`, and a Call on the `ticket` that the lookup returns. A handle's
bytes describe the bags. With them, a program that was saved and loaded reads the tables that it
carries.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import torch

from widend import embedding
from widend._errors import MXValueError
from widend.base import MXNetError
from widend.embedding._config import Config
from widend.torch._backward import BackwardPass, recorded
from widend.torch._devices import HOST
from widend.torch._tables import Call, Tables
from widend.torch._tensors import shared

_VERSION = 1


def handle_of(tables: Tables) -> torch.Tensor:
    fields = {
        "version": _VERSION,
        "config": dataclasses.asdict(tables.bags._config),
        "shards": tables.shards,
    }
    handle = torch.frombuffer(bytearray(json.dumps(fields).encode()), dtype=torch.uint8).clone()
    handle.untyped_storage().tables = tables
    return handle


def _tables_over(handle: torch.Tensor, weights: Sequence[torch.Tensor]) -> Tables:
    fields = json.loads(bytes(handle.tolist()))
    if fields["version"] != _VERSION:
        raise MXValueError(
            f"the program has version {fields['version']} of widend's lookup; upgrade widend"
        )
    config = Config(**fields["config"]).checked()
    if fields["shards"] > 1 or len(weights) != len(config.tables):
        raise MXValueError(
            "a saved or copied program holds only fixed, unsharded tables. Save these bags "
            "themselves, and trace or export their module where they are loaded"
        )
    config = config.for_inference(config.quantization)
    arrays = [shared(table) for table in weights]
    native = config.create(arrays[0].context, skip_init=True)
    for table, array in enumerate(arrays):
        native.share_weights(table, array)
    return Tables(
        object.__new__(embedding.EmbeddingBags)._init_from(config, native, arrays[0].context)
    )


def _tables_of(handle: torch.Tensor, weights: Sequence[torch.Tensor]) -> Tables:
    storage, addresses = handle.untyped_storage(), [table.data_ptr() for table in weights]
    for name in ("tables", "carried_tables"):
        tables: Tables | None = getattr(storage, name, None)
        if tables and (not weights or tables.addresses == addresses):
            return tables
    tables = storage.carried_tables = _tables_over(handle, weights)
    return tables


def _call_of(ticket: torch.Tensor) -> Call:
    call: Call | None = getattr(ticket.untyped_storage(), "call", None)
    if call is None:
        raise MXNetError(
            "EmbeddingBags: what the lookup kept for backward is gone; hooks for saved "
            "tensors must "
            "not copy those of uint8"
        )
    return call


@torch.library.custom_op("widend::embedding_bags", mutates_args=())  # type: ignore[untyped-decorator]
def embedding_bags(
    handle: torch.Tensor,
    weights: Sequence[torch.Tensor],
    anchor: torch.Tensor | None,
    indices: torch.Tensor,
    offsets: torch.Tensor,
    scales: torch.Tensor | None,
    features: int,
    width: int,
    dtype: torch.dtype,
    records: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the result and a ticket. `features` is 0 without pooling."""
    tables, ticket = _tables_of(handle, weights), torch.zeros(1, dtype=torch.uint8, device=HOST)
    if not records:
        return tables.look_up(indices, offsets, scales), ticket
    result, ticket.untyped_storage().call = recorded(tables, indices, offsets, scales)
    return result, ticket


@embedding_bags.register_fake  # type: ignore[untyped-decorator]
def _(*args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    _, _, _, indices, offsets, _, features, width, dtype, _ = args
    rows = (offsets.numel() - 1) // features if features else indices.numel()
    return indices.new_empty((rows, width), dtype=dtype), torch.empty(
        1, dtype=torch.uint8, device=HOST
    )


@torch.library.custom_op("widend::embedding_bags_accumulate", mutates_args=())  # type: ignore[untyped-decorator]
def _accumulate(ticket: torch.Tensor, dy: torch.Tensor, unique: torch.Tensor) -> torch.Tensor:
    """Returns the anchor's gradient. `unique` is an empty tensor like it, so that no compiler
    takes two of these calls for one.
    """
    call = _call_of(ticket)
    if call.tables.gradients is None and not any(
        t.requires_grad for t in call.tables.weights.values()
    ):
        raise MXNetError(
            "the tables of a loaded program cannot train; freeze its `anchor` parameters"
        )
    BackwardPass.current().add(call, dy.clone())  # A compiled graph reuses its buffers.
    return torch.zeros_like(unique)


@torch.library.custom_op("widend::embedding_bags_scales_gradient", mutates_args=())  # type: ignore[untyped-decorator]
def _scales_gradient(ticket: torch.Tensor, dy: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return _call_of(ticket).scales_gradient(dy).to(scales.dtype)


_accumulate.register_fake(lambda ticket, dy, unique: torch.empty_like(unique))
_scales_gradient.register_fake(lambda ticket, dy, scales: scales.new_empty(scales.shape))


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    _, weights, anchor, _, _, scales = inputs[:6]
    ctx.save_for_backward(output[1], scales)
    ctx.anchor = None if anchor is None else {"dtype": anchor.dtype, "device": anchor.device}
    ctx.tables = len(weights)


def _backward(ctx: Any, dy: torch.Tensor, _: Any) -> tuple[Any, ...]:
    (ticket, scales), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_weights: list[Any] = [None] * ctx.tables
    if ctx.tables and any(needs[1]):
        call = _call_of(ticket)
        of_weights = call.tables.sparse_gradients([(call, dy)])
    of_anchor = _accumulate(ticket, dy, torch.empty((), **ctx.anchor)) if needs[2] else None
    of_scales = _scales_gradient(ticket, dy, scales) if needs[5] else None
    return None, of_weights, of_anchor, None, None, of_scales, None, None, None, None


embedding_bags.register_autograd(_backward, setup_context=_keep)
