"""Tensors and arrays on the same memory."""

import torch
from torch.utils.dlpack import to_dlpack

from widend import nd
from widend._native import _dlpack
from widend.nd import NDArray
from widend.nd._interop import _CPU


def shared(tensor: torch.Tensor) -> NDArray:
    """On a copy, unless the tensor is contiguous."""
    plain = (tensor.resolve_neg() if tensor.is_neg() else tensor).contiguous()
    if plain.is_cpu:
        return _dlpack.from_capsule(to_dlpack(plain))
    if not plain.is_cuda:
        return nd.from_dlpack(plain.detach())
    with torch.cuda.device(plain.device):  # PyTorch exports only from its current device.
        return nd.from_dlpack(plain.detach())


def as_tensor(array: NDArray) -> torch.Tensor:
    # On the host a capsule saves the protocol's questions about streams, a fifth of a small lookup.
    return torch.from_dlpack(_dlpack.to_capsule(array) if array._device[0] == _CPU else array)


def sharers_of(tensor: torch.Tensor) -> int:
    """How many tensors are on a tensor's storage, with itself."""
    storage = tensor.untyped_storage()
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def is_sole_owner(tensor: torch.Tensor) -> bool:
    """Whether no other tensor, and no other library, can reach a detached tensor's memory."""
    return bool(tensor.untyped_storage().resizable()) and sharers_of(tensor) == 1
