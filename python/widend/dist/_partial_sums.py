"""Sums over ranks, whose terms must not overflow or be rounded before they are added."""

from typing import Any

from widend import _dtypes, nd
from widend.dist import _collectives
from widend.dist._array import ShardedArray
from widend.dist._mesh import Mesh
from widend.dist._spec import Spec, without_partial
from widend.nd import NDArray


def is_half(array: NDArray) -> bool:
    return _dtypes.NAMES[array._dtype_code] in ("float16", "bfloat16")


def upcast(array: NDArray) -> NDArray:
    """In float32, if it has 16-bit floats. Operators compute in that anyway."""
    return array.astype("float32") if is_half(array) else array


def is_partial(mesh: Mesh, spec: Spec) -> bool:
    """Whether it has a partial over more than one rank."""
    return any(mesh.shape[dim] > 1 for dim in spec.partial)


def downcast(array: ShardedArray, dtype: Any) -> ShardedArray:
    """In `dtype`, and in the same layout. A sum is rounded once.

    If a term would change, they are added now, and the sum becomes the first rank's term.
    """
    mesh, spec, block = array.mesh, array.spec, array._local
    partials = block.astype(dtype, copy=False)
    if partials is not block and is_partial(mesh, spec):
        with _collectives.recording(False):
            changes = bool(nd.abs(partials.astype(block.dtype) - block).sum())
        if mesh._transport.agree("rounding the terms of a sum", changes):
            return downcast(array._redistribute(without_partial(spec)), dtype)._redistribute(spec)
    return ShardedArray._of(partials, mesh, spec)
