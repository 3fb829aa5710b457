"""What all of widend's modules share: tables that PyTorch can call, freeze, move, copy and save."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from widend import _arguments
from widend._arguments import Path
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.embedding._config import UPDATES
from widend.embedding._state_dict import SCALARS
from widend.torch import _operators
from widend.torch._backward import Lookup, make_anchor
from widend.torch._devices import HOST, in_stream_order, is_accelerator, moved
from widend.torch._gradients import ANCHOR, Gradients
from widend.torch._state import State
from widend.torch._tables import Bags, Tables
from widend.torch._tensors import as_tensor, shared

# The attributes that `_attach` makes, and that a copy makes anew.
_ATTACHED = ("_tables", "_state", "_handle", "_anchor", "_weights", "_aliases")


def _array(values: Any) -> Any:
    return shared(values) if isinstance(values, torch.Tensor) else values


class TablesModule(torch.nn.Module):  # type: ignore[misc]
    _numbered = True  # See State.
    _tables: Tables

    def _start(self, bags: Bags, update: str) -> None:
        with error_prefix(f"{type(self).__name__}: `update`"):
            _arguments.choice(update, UPDATES)
        config = bags._config
        self._update = update
        self._features = 0 if config.table(0).pooling == "none" else len(config.features)
        widths = [config.tables[table][1] for table in config.features]
        self._width = sum(widths) if self._features else widths[0]
        self._dtype = torch.float32 if config.quantization else getattr(torch, config.dtype)
        self._attach(bags)

    @torch.inference_mode(False)  # type: ignore[untyped-decorator]
    def _attach(self, bags: Bags) -> None:
        """Parameters that the module has already, as a copy does, stay the same objects."""
        tables, config = Tables(bags), bags._config
        self.__dict__.update(_tables=tables, _state=State(tables, self._numbered))
        self._is_on_host, self._is_fused = tables.device == HOST, config.optimizer is not None
        real = torch.float64 if config.dtype == "float64" else torch.float32
        anchor = torch.nn.Parameter(torch.zeros((), dtype=real, device=tables.device))
        if self._is_fused:
            anchor = self._parameters.setdefault(ANCHOR, anchor)
            anchor.data.zero_()
            tables.gradients = Gradients(tables, self._parameters, self._update)
        elif not config.quantization and bags._mapped_lazy is None:
            tables.lend_weights()  # For good: the module's parameters refer to them.
            for table, weights in tables.weights.items():
                name = self._weight_name(table)
                tables.weights[table] = self._parameters.setdefault(
                    name, torch.nn.Parameter(weights)
                )
                tables.weights[table].data = weights
        make_anchor(tables, anchor)
        self.__dict__.update(
            _anchor=anchor,
            _weights=[*tables.weights.values()],
            _handle=_operators.handle_of(tables),
        )

    def _weight_name(self, table: int) -> str:
        return f"weight_{table}" if self._numbered else "weight"

    def _table_parameters(self) -> dict[str, torch.nn.Parameter]:
        names = map(self._weight_name, self._tables.weights)
        return {name: self._parameters[name] for name in names if name in self._parameters}

    @property
    def bags(self) -> Any:
        """widend's own bags, on the same memory, for `rows`, `keys`, `save` and `quantize`."""
        return self._tables.bags

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next update. Setting it sets an `Optimizer`'s too."""
        groups = self._groups()
        return float(groups[0]["lr"]) if groups else self._tables.bags.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._tables.bags.learning_rate = rate
        for group in self._groups():
            group["lr"] = self._tables.bags.learning_rate

    def _groups(self) -> list[dict[str, Any]]:
        own = self._tables.gradients
        holders = own.optimizers if own else ()
        return [
            g
            for holder in holders
            for g in holder.param_groups
            if own and g["params"] is own.listed
        ]

    def extra_repr(self) -> str:
        """Returns the tables' shapes and settings, which PyTorch prints with the module."""
        update = f", update={self._update!r}" * self._is_fused
        return f"{self._tables.bags._description()}{update} @{self._tables.bags._ctx}"

    # ---- Edits and deltas ----

    def upsert(self, t: int | str, ids: Any, rows: Any) -> None:
        """Writes `rows` at `ids` of table `t`. Their optimizer state starts again."""
        with in_stream_order([self._tables.device]):
            self.bags.upsert(t, _array(ids), _array(rows))
        self._tables.count_write()

    def remove(self, t: int | str, keys: Any) -> None:
        """Drops those of `keys` that growing table `t` has."""
        self.bags.remove(t, _array(keys))

    def contains(self, t: int | str, keys: Any) -> torch.Tensor:
        """Returns whether table `t` has a row for each of `keys`."""
        return as_tensor(self.bags.contains(t, _array(keys)))

    def stats(self, t: int | str) -> dict[str, int]:
        """Returns table `t`'s rows and bytes, and the totals admitted, rejected and evicted."""
        found: dict[str, int] = self.bags.stats(t)
        return found

    def save(self, path: Path) -> None:
        """Writes a checkpoint of the tables to `path`, which deltas can follow."""
        with in_stream_order([self._tables.device]):
            self.bags.save(path)

    def save_delta(self, path: Path) -> None:
        """Writes what has changed in the tables since the last save or delta to `path`."""
        with in_stream_order([self._tables.device]):
            self.bags.save_delta(path)

    def apply_delta(self, path: Path) -> None:
        """Applies the delta at `path` to the tables, all at once."""
        with in_stream_order([self._tables.device]):
            self.bags.apply_delta(path)
        self._tables.count_write()
        for group in self._groups():
            group["lr"] = self.bags.learning_rate

    # ---- Lookups ----

    def _look_up(self, indices: Any, offsets: Any, scales: Any) -> torch.Tensor:
        if not (
            isinstance(indices, torch.Tensor)
            and isinstance(offsets, torch.Tensor)
            and (scales is None or isinstance(scales, torch.Tensor))
        ):
            given = {"indices": indices, "offsets": offsets, "per_sample_weights": scales}
            name = next(
                name for name, value in given.items() if not isinstance(value, torch.Tensor)
            )
            raise MXTypeError(
                f"{type(self).__name__}: `{name}` must be a tensor, not "
                f"{type(given[name]).__name__}"
            )
        if not indices.is_cpu and self._is_on_host and is_accelerator(indices.device):
            on_host = [None if x is None else moved(x, HOST) for x in (indices, offsets, scales)]
            return moved(self._look_up(*on_host), indices.device)
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self._call_operator(indices, offsets, scales)
        trained, gradients = self._weights, self._tables.gradients
        if gradients and not self._tables.is_wrapped:
            gradients.check_anchor()
        if not torch.is_grad_enabled():
            return self._tables.look_up(indices, offsets, scales)
        if gradients:
            trained = [self._anchor] if gradients.is_trained else []
            if self._parameters.get(ANCHOR) is not gradients.listed[0]:
                raise MXValueError(
                    f"{type(self).__name__}: its `anchor` was replaced, so the tables would "
                    "not train; "
                    "leave the module out of wrappers that flatten or swap parameters"
                )
        if not any(x is not None and x.requires_grad for x in (scales, *trained)):
            return self._tables.look_up(indices, offsets, scales)
        return Lookup.apply(self._tables, indices, offsets, scales, *trained)

    def _call_operator(
        self, indices: torch.Tensor, offsets: torch.Tensor, scales: Any
    ) -> torch.Tensor:
        weights: list[torch.Tensor] = []
        records = torch.is_grad_enabled()
        if (
            torch.compiler.is_exporting() or torch.jit.is_tracing()
        ):  # The program carries the tables.
            weights, anchor = (
                [*self._table_parameters().values()] or self._weights,
                self._parameters.get(ANCHOR),
            )
            records = True  # It may run in either mode.
        elif self._is_fused:
            anchor = self._anchor if self._parameters[ANCHOR].requires_grad else None
        else:  # A compiled graph cannot return sparse gradients, so the anchor delivers them.
            anchor = self._anchor if any(table.requires_grad for table in self._weights) else None
        shape = self._features, self._width, self._dtype
        return _operators.embedding_bags(
            self._handle, weights, anchor, indices, offsets, scales, *shape, records
        )[0]

    # ---- What torch.nn.Module would do to the tables ----

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """Yields the buffers. Without `recurse` it adds the tables' state, less growing rows.

        That is how `torch.distributed.checkpoint` lists a module's state. A parent's buffers never
        include the tables, since DistributedDataParallel would broadcast them in every call.

        Parameters
        ----------
        prefix
            Goes before each name.
        recurse
            Whether to include submodules' buffers.
        remove_duplicate
            Whether a buffer that has several names is listed once.
        """
        yield from super().named_buffers(prefix, recurse, remove_duplicate)
        for name, tensor in () if recurse else self._state.tensors(with_rows=False).items():
            if name not in self._parameters:
                yield f"{prefix}.{name}" if prefix else name, tensor

    def __getattr__(self, name: str) -> Any:
        """Each key of the state is an attribute, as `torch.distributed.checkpoint` expects."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            state = self.__dict__.get("_state")
            if state is None or name not in state.names.values():
                raise
        if name.startswith("weight"):
            self._tables.lend_weights()
        tensors = state.tensors(with_rows=False)
        is_growing = (
            re.sub("^(weight|momentum|squares|usage|waiting|totals|keys)", "keys", name) in tensors
            and name not in SCALARS
        )
        return None if is_growing else tensors[name]

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__.get("_state")
        if state and name.startswith("weight") and name in state.names.values():
            raise MXValueError(
                f"{type(self).__name__}: `{name}` cannot be replaced, since lookups read its "
                "memory; write into it with copy_"
            )
        super().__setattr__(name, value)

    def _without_tables(self, method: str, *args: Any) -> None:
        """Calls the base class's method, for its hooks and for what a subclass has added."""
        ours = {ANCHOR, *self._table_parameters()}
        # Lookups on other threads must go on seeing all parameters.
        rest = object.__new__(type(self))
        rest.__dict__.update(
            self.__dict__, _parameters={k: v for k, v in self._parameters.items() if k not in ours}
        )
        getattr(super(TablesModule, rest), method)(*args)
        self._parameters.update(rest._parameters)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Behind `to`, `half`, `share_memory` and the like, which would replace the tables.

        When the model moves to a GPU, tables on the host stay there and serve it.
        """
        tables = self._tables
        probe = torch.zeros(1, dtype=self._dtype, device=tables.device)
        address, changed = probe.data_ptr(), fn(probe)
        serves = self._is_on_host and is_accelerator(changed.device)
        if changed.dtype != probe.dtype or (not serves and changed.data_ptr() != address):
            raise MXValueError(
                f"{type(self).__name__}: the tables stay {tables.bags._config.dtype} on "
                f"{tables.bags._ctx}, in this process; choose `dtype` and `ctx` when making them"
            )
        self._without_tables("_apply", fn, recurse)
        # Optimizers and DistributedDataParallel want all parameters on one device.
        if tables.gradients and changed.device != self._anchor.device:
            anchor = torch.zeros((), dtype=self._anchor.dtype, device=HOST).to(changed.device)
            self.__dict__["_anchor"] = torch.nn.Parameter(anchor, tables.gradients.is_trained)
            make_anchor(tables, self._anchor)
            tables.gradients.replace_anchor(self._anchor)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in super().__getstate__().items() if k not in _ATTACHED}
        state["_parameters"] = dict(self._parameters)
        if gradients := self._tables.gradients:
            gradients.set_trained(gradients.is_trained)
            state["_parameters"][ANCHOR] = self._anchor
        return {"version": 1, "bags": self._tables.bags, "attributes": state}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != 1:
            raise MXValueError(
                f"{type(self).__name__}: the pickle has version {state['version']}; upgrade widend"
            )
        super().__setstate__(state["attributes"])
        self._attach(state["bags"])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._tables.check_addresses()
        self._without_tables("_save_to_state_dict", destination, prefix, keep_vars)
        if self._is_fused:  # Its value means nothing, but tools expect every parameter here.
            destination[prefix + ANCHOR] = (
                self._anchor
                if keep_vars
                else torch.zeros((), dtype=self._anchor.dtype, device=HOST)
            )
        parameters = self._table_parameters() if keep_vars else {}
        for key, tensor in self._state.tensors().items():
            destination[prefix + key] = parameters.get(key, tensor)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        lists = missing_keys, unexpected_keys, error_msgs
        self._without_tables(
            "_load_from_state_dict", state_dict, prefix, local_metadata, strict, *lists
        )
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        try:
            missing, known = self._state.load(given)
        except MXValueError as error:
            error_msgs.append(f"{prefix}{error}")
            missing, known = [], set(given)
        if self._tables.gradients and not (
            missing or error_msgs or self._tables.gradients.has_stepped
        ):
            self._anchor.data.zero_()
        missing_keys += [prefix + key for key in missing]
        known = {prefix + key for key in (*known, ANCHOR)}
        unexpected_keys[:] = [key for key in unexpected_keys if key not in known]
