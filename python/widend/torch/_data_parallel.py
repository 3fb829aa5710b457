"""Keeping unsharded tables equal on all ranks: they start as rank 0's, and share all gradients."""

import dataclasses
import json
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from widend import _dtypes, autograd, nd
from widend._errors import MXValueError
from widend._native import _bags
from widend.context import cpu
from widend.dist import _gloo
from widend.dist._transport import Transport
from widend.embedding import _checkpoint, _copying, _state_dict
from widend.nd import NDArray
from widend.torch._devices import in_stream_order
from widend.torch._gradients import Gradients
from widend.torch._module import TablesModule
from widend.torch._tables import Tables

_STEP = "copying rank 0's tables"


class Replicas:
    """The bags of one model, whose gradients are exchanged together, at most once for each step."""

    def __init__(self, transport: Transport, members: Sequence[Gradients], wrapper: Any) -> None:
        self.transport, self.is_gathered = transport, False
        self.wrapper = None if wrapper is None else weakref.ref(wrapper)
        self._members = [weakref.ref(own) for own in members]
        for own in members:
            own.replicas = self

    def gather(self) -> None:
        """Ranks send the ids and the results' gradients of their batches, and not rows."""
        members = [own for member in self._members if (own := member()) and own.replicas is self]
        for own in members:
            own.follow_grad()
        if self.is_gathered:
            return
        step = f"exchanging the gradients of {len(members)} replicated bags"
        with (
            self.transport.reporting(),
            autograd.pause(),
            in_stream_order(own.tables.device for own in members),
        ):
            gathered = self.transport.all_gather_arrays(step, [own.local.pack() for own in members])
            for own, parcels in zip(members, gathered, strict=True):
                for parcel in parcels:
                    own.gathered.unpack(parcel)
                own.local.clear()
                if own.gathered:
                    own.show()
        self.is_gathered = True


def _broadcast(
    transport: Transport, fields: Any, arrays: Sequence[NDArray] = ()
) -> tuple[Any, list[NDArray]]:
    """Rank 0's plain data and arrays. The other ranks pass None."""
    specs = [(_dtypes.NAMES[array._dtype_code], array.shape) for array in arrays]
    text = json.dumps([fields, specs]).encode() if transport.rank == 0 else b""
    (texts,) = transport.all_gather_arrays(
        _STEP, [nd.array(np.frombuffer(text, "uint8"), cpu(), "uint8")]
    )
    fields, specs = json.loads(texts[0].asnumpy().tobytes())
    own = [array.as_in_context(cpu()) for array in arrays] or [
        nd.zeros(0, cpu(), dtype) for dtype, _ in specs
    ]
    found = transport.all_gather_arrays(_STEP, own)
    return fields, [
        first.reshape(shape) if first.size else first
        for (first, *_), (_, shape) in zip(found, specs, strict=True)
    ]


def _received(transport: Transport) -> Iterator[_copying.Piece]:
    while (message := _broadcast(transport, None))[0]:
        (table, part, first), (values, *ids) = message
        yield table, part, first, ids[0] if ids else None, values


def _clear(bags: Any, header: dict[str, Any]) -> None:
    """Readies bags for `_copying.fill`."""
    own = _state_dict.extra_state(bags, with_rows=False)
    config = header["config"]
    own["seed"][...] = (config["seed"] + 2**63) % 2**64 - 2**63
    own["steps"][...] = header["steps"]
    own["learning_rate"][...] = config["settings"].get("learning_rate", 0)
    _state_dict.restore(bags, own)
    for table, (rows, _) in enumerate(bags._config.tables):
        if rows is not None and bags._config.table(table).init == "zeros":
            with _bags.Contents(bags._native) as contents:
                ids = contents.ids(table)
                parts = _checkpoint.parts_of(contents, table, rows if ids is None else len(ids))
            for part in parts:
                for block in part.blocks():
                    zeros = nd.zeros(
                        (block.stop - block.start, part.shape[1]), cpu(), _dtypes.NAMES[part.dtype]
                    )
                    bags._native.write(table, part.number, ids, block.start, zeros)


def _copy_rank_0(transport: Transport, tables: Tables) -> None:
    bags = tables.bags
    bags._edits = 0
    with transport.collective(_STEP), autograd.pause(), in_stream_order([tables.device]):
        settings = {
            name: value for name, value in bags._config.settings.items() if name != "learning_rate"
        }
        transport.agree(
            f"replicating bags with {dataclasses.replace(bags._config, seed=0, settings=settings)}"
        )
        bags._outside.report(doubts=False)
        if transport.rank:
            _clear(bags, header := _broadcast(transport, None)[0])
            _copying.fill(bags._native, _received(transport))
            tables.count_write()
            if header["position"]:
                with _bags.Contents(bags._native) as contents:
                    contents.mark_saved(header["position"])
            return
        with _copying.reading(bags._config, bags._native) as (header, pieces):
            _broadcast(transport, header)
            for table, part, first, ids, values in pieces:
                if values.size:
                    _broadcast(
                        transport, [table, part, first], [values] if ids is None else [values, ids]
                    )
        _broadcast(transport, None)


def replicate(modules: Sequence[TablesModule], group: Any, wrapper: Any = None) -> None:
    """All ranks of the process group call it together."""
    unsharded = [module._tables for module in modules if module._tables.transport is None]
    # Mapped bags do not change, but for deltas.
    unsharded = [tables for tables in unsharded if tables.bags._mapped_lazy is None]
    if not unsharded:
        return
    transport = _gloo.transport_for(group)
    if transport.size == 1:
        return
    for tables in unsharded:
        _copy_rank_0(transport, tables)
    Replicas(transport, [tables.gradients for tables in unsharded if tables.gradients], wrapper)


def _expect_sparse_gradients(wrapper: Any, tables: set[torch.Tensor]) -> None:
    """DistributedDataParallel expects them only of torch.nn's own modules."""

    def build() -> tuple[list[torch.Tensor], list[bool]]:
        del wrapper._build_params_for_reducer
        parameters, sparse = wrapper._build_params_for_reducer()
        return parameters, [own or p in tables for p, own in zip(parameters, sparse, strict=True)]

    wrapper._build_params_for_reducer = build


def _on_registration(wrapper: torch.nn.Module, name: str, model: torch.nn.Module | None) -> None:
    """Runs as DistributedDataParallel takes a model, before that looks at the parameters."""
    if not isinstance(wrapper, DistributedDataParallel) or name != "module" or model is None:
        return
    modules = {path: own for path, own in model.named_modules() if isinstance(own, TablesModule)}
    parameters = set()
    for path, module in modules.items():
        tables = module._tables
        if tables.transport and tables.shards != wrapper.process_group.size():
            raise MXValueError(
                f"{path!r} is sharded over {tables.shards} ranks, but DistributedDataParallel has "
                f"{wrapper.process_group.size()}, so its copies would train apart; give both the "
                "same process group"
            )
        tables.is_wrapped = True
        if tables.gradients:
            tables.gradients.follow_grad()
            if tables.gradients.listed[0] is not tables.gradients.anchor:
                raise MXValueError(
                    "call step() or zero_grad() before wrapping the model in "
                    "DistributedDataParallel"
                )
        for own_name, parameter in module._table_parameters().items():
            parameters.add(parameter)
            if tables.transport:  # Each rank has other rows.
                wrapper.parameters_to_ignore |= {
                    f"{path}.{own_name}",
                    f"{path}.{own_name}".lstrip("."),
                }
    replicate(list(modules.values()), wrapper.process_group, wrapper)
    if parameters:
        _expect_sparse_gradients(wrapper, parameters)


torch.nn.modules.module.register_module_module_registration_hook(_on_registration)
