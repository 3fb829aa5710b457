"""Moving tensors between a GPU and tables on the host, and ordering PyTorch's streams with ours."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

HOST = torch.device("cpu")


def is_accelerator(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


def _copied(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Through pinned memory, so that a copy to a GPU does not wait for that GPU's earlier work."""
    pins = "cuda" in (tensor.device.type, device.type)
    if device == HOST:
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device=HOST, pin_memory=pins)
        return pinned.copy_(tensor)
    return (tensor.pin_memory() if pins else tensor).to(device, non_blocking=pins)


class _Move(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        ctx.source = tensor.device
        return _copied(tensor, device)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return moved(gradient, ctx.source), None


def moved(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor` on `device`, to or from the host. Its gradient travels back."""
    return tensor if tensor.device == device else _Move.apply(tensor, device)


@contextlib.contextmanager
def in_stream_order(devices: Iterable[torch.device]) -> Iterator[None]:
    """Puts widend's work in the block between the current streams' earlier and later work.

    It is for work on tables, which passes no tensor through DLPack. widend's stream is PyTorch's
    default one.
    """
    gpus = {device for device in devices if device.type == "cuda"}
    pairs = [(torch.cuda.default_stream(gpu), torch.cuda.current_stream(gpu)) for gpu in gpus]
    for ours, current in pairs:
        ours.wait_stream(current)
    try:
        yield
    finally:
        for ours, current in pairs:
            current.wait_stream(ours)
