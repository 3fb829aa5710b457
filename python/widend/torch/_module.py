"""The PyTorch module that wraps EmbeddingBags."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from widend import autograd, embedding
from widend._errors import MXTypeError, MXValueError
from widend.embedding import _state_dict
from widend.torch._devices import HOST, in_stream_order, is_accelerator, moved
from widend.torch._lookup import Lookup, Updater, as_tensor, shared


class EmbeddingBags(torch.nn.Module):  # type: ignore[misc]
    """`mx.embedding.EmbeddingBags`, with the same arguments, on PyTorch's tensors.

    With an `optimizer`, `backward` updates the tables, and they are not among `parameters()`. With
    optimizer=None they are, and get sparse gradients. `bags` is widend's own object, on the same
    memory. Tables on the CPU also take ids on a GPU, and give their result there. See
    docs/exchange.md.
    """

    __module__ = "widend.torch"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self._bags = bags = embedding.EmbeddingBags(*args, **kwargs)
        kind, number = bags._ctx._key
        self._device = HOST if kind == 1 else torch.device("cuda", number)
        fused = bags._config.optimizer is not None
        self._parameter_tables = []
        self._addresses = {}
        for name, array in _state_dict.fixed_state(bags).items():
            self._addresses[name] = array._address
            if fused:
                self.register_buffer(name, as_tensor(array))
            else:
                self.register_parameter(name, torch.nn.Parameter(as_tensor(array)))
                array.attach_grad(stype="row_sparse")
                self._parameter_tables.append(array)
        fixed = [table for table in self.weights if table is not None]
        self._updater = Updater(fixed) if fused else None

    @property
    def bags(self) -> embedding.EmbeddingBags:
        """The wrapped `mx.embedding.EmbeddingBags`, for `rows`, `keys`, `save` and `quantize`."""
        return self._bags

    @property
    def weights(self) -> tuple[torch.Tensor | None, ...]:
        """Each fixed table as a tensor on the same memory, and None for a growing one."""
        return tuple(getattr(self, f"weight_{t}", None) for t in range(len(self._bags.weights)))

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next update. It may be set at any time."""
        return self._bags.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._bags.learning_rate = rate

    def extra_repr(self) -> str:
        """Returns the tables' shapes and settings, which PyTorch prints with the module."""
        return repr(self._bags).removeprefix("<EmbeddingBags ").removesuffix(">")

    def forward(
        self,
        indices: torch.Tensor,
        offsets: torch.Tensor,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Pools each bag. The result is (batch size, the features' widths side by side).

        Parameters
        ----------
        indices
            The ids of all bags, one bag after another.
        offsets
            Where each bag starts in `indices`, and where the last one ends.
        per_sample_weights
            A factor for the row of each id.
        """
        scales = per_sample_weights
        given = {"indices": indices, "offsets": offsets}
        for name, value in (
            given if scales is None else given | {"per_sample_weights": scales}
        ).items():
            if not isinstance(value, torch.Tensor):
                raise MXTypeError(
                    f"EmbeddingBags: `{name}` must be a tensor, not {type(value).__name__}"
                )
        self._check_tables()
        if self._device != HOST or not is_accelerator(indices.device):
            return self._look_up(indices, offsets, scales)
        on_host = [None if x is None else moved(x, HOST) for x in (indices, offsets, scales)]
        return moved(self._look_up(*on_host), indices.device)

    def _look_up(
        self, indices: torch.Tensor, offsets: torch.Tensor, scales: torch.Tensor | None
    ) -> torch.Tensor:
        ids = shared(indices), shared(offsets)
        if not torch.is_grad_enabled():
            with autograd.pause():
                return as_tensor(self._bags(*ids, None if scales is None else shared(scales)))
        trained = [self._updater.anchor] if self._updater else self._parameters.values()
        return Lookup.apply(
            self._bags, self._updater, self._parameter_tables, ids, scales, *trained
        )

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """Sets whether later calls train the tables, with any optimizer, to `requires_grad`."""
        if self._updater:
            self._updater.anchor.requires_grad_(requires_grad)
        return super().requires_grad_(requires_grad)

    def _check_tables(self) -> None:
        for name, address in self._addresses.items():
            if getattr(self, name).data_ptr() != address:
                raise MXValueError(
                    f"EmbeddingBags: `{name}` was replaced, but lookups read the first one's "
                    "memory; write into that with copy_"
                )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Behind `to`, `half`, `share_memory` and the like, which would replace the tables.

        When the model moves to a GPU, tables on the host stay there and serve it.
        """
        config = self._bags._config
        probe = torch.zeros(1, dtype=getattr(torch, config.dtype), device=self._device)
        address, changed = probe.data_ptr(), fn(probe)
        serves = self._device == HOST and is_accelerator(changed.device)
        if changed.dtype != probe.dtype or (not serves and changed.data_ptr() != address):
            raise MXValueError(
                f"EmbeddingBags: the tables stay {config.dtype} on {self._bags._ctx}, in this "
                "process; choose `dtype` and `ctx` when making them"
            )
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._check_tables()
        super()._save_to_state_dict(destination, prefix, keep_vars)
        with autograd.pause(), in_stream_order([self._device]):
            for name, array in _state_dict.extra_state(self._bags).items():
                destination[prefix + name] = as_tensor(array)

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
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        with autograd.pause(), in_stream_order([self._device]):
            state = _state_dict.extra_state(self._bags, with_rows=False) | _state_dict.fixed_state(
                self._bags
            )
            missing = [name for name in state if name not in given]
            missing_keys += [prefix + name for name in missing]
            unexpected_keys += [prefix + name for name in given if name not in state]
            if len(missing) == len(state):
                return
            if missing:  # For strict=False: what is not given stays as it is.
                state |= _state_dict.extra_state(self._bags)
            for name in state.keys() & given.keys():
                state[name] = shared(
                    torch.as_tensor(given[name], dtype=as_tensor(state[name]).dtype)
                )
            try:
                _state_dict.restore(self._bags, state)
            except MXValueError as error:
                error_msgs.append(f"{prefix}{error}")
