"""Input with the methods of TorchRec's KeyedJaggedTensor, whose features are matched by name."""

from collections.abc import Sequence
from typing import Any

import torch

from widend._errors import MXTypeError, MXValueError

_METHODS = ("keys", "values", "offsets", "weights_or_none")


def flat_input(
    jagged: Any, names: Sequence[str] | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
    """The indices, offsets and per-sample weights of the features `names`, in that order."""
    if isinstance(jagged, torch.Tensor) or not all(hasattr(jagged, method) for method in _METHODS):
        raise MXTypeError(
            "EmbeddingBags: give `indices` and `offsets`, or one argument with the methods "
            f"{', '.join(_METHODS)} of a KeyedJaggedTensor, which {type(jagged).__name__} lacks"
        )
    if names is None:
        raise MXValueError(
            "EmbeddingBags: keyed input needs a name for each feature; give `feature_names`, "
            "or one "
            "named Table for each feature"
        )
    keys, ids, offsets, weights = (
        list(jagged.keys()),
        jagged.values(),
        jagged.offsets(),
        jagged.weights_or_none(),
    )
    for name in names:
        if keys.count(name) != 1:
            raise MXValueError(
                f"EmbeddingBags: the input must have the key {name!r} once, but has {keys}"
            )
    if hasattr(jagged, "variable_stride_per_key") and jagged.variable_stride_per_key():
        raise MXValueError("EmbeddingBags: the input's keys must all have the same batch size")
    if keys == list(names):
        return ids, offsets, weights
    if not torch.jit.is_tracing() and (offsets.numel() - 1) % len(keys):
        raise MXValueError(
            f"EmbeddingBags: the input has {offsets.numel() - 1} bags for {len(keys)} keys"
        )
    order = [keys.index(name) for name in names]
    starts, ends = (own.reshape(len(keys), -1)[order] for own in (offsets[:-1], offsets[1:]))
    lengths = (ends - starts).flatten()
    new_offsets = torch.cat([lengths.new_zeros(1, dtype=torch.int64), lengths.cumsum(0)])
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or not lengths.numel():
        positions = torch.repeat_interleave(starts.flatten() - new_offsets[:-1], lengths)
        positions = positions + torch.arange(positions.size(0), device=positions.device)
        return ids[positions], new_offsets, None if weights is None else weights[positions]
    # Slices are several times faster, but a graph would keep their bounds.
    ranges = [
        slice(*pair) for pair in zip(starts[:, 0].tolist(), ends[:, -1].tolist(), strict=True)
    ]
    chosen = None if weights is None else torch.cat([weights[own] for own in ranges])
    return torch.cat([ids[own] for own in ranges]), new_offsets, chosen
