"""Sums over ranks, whose terms must not overflow or be rounded before they are added."""

from typing import Any

from widend import _dtypes, nd
from widend.dist import _collectives
from widend.dist._array import ShardedArray
from widend.dist._mesh import Mesh
from widend.dist._spec import Spec, complete
from widend.nd import NDArray


def is_half(array: NDArray) -> bool:
    return _dtypes.NAMES[array._dtype_code] in ("float16", "bfloat16")


def widened(array: NDArray) -> NDArray:
    """In float32, if it has 16-bit floats. Operators compute in that anyway."""
    return array.astype("float32") if is_half(array) else array


def has_terms(mesh: Mesh, spec: Spec) -> bool:
    """Whether it has a partial over more than one rank."""
    return any(mesh.shape[dim] > 1 for dim in spec.partial)


def narrowed(array: ShardedArray, dtype: Any) -> ShardedArray:
    """In `dtype`, and in the same layout. A sum is rounded once.

    If a term would change, they are added now, and the sum becomes the first rank's term.
    """
    mesh, spec, block = array.mesh, array.spec, array._local
    terms = block.astype(dtype, copy=False)
    if terms is not block and has_terms(mesh, spec):
        with _collectives.recording(False):
            changes = bool(nd.abs(terms.astype(block.dtype) - block).sum())
        if mesh._transport.agree("rounding the terms of a sum", changes):
            return narrowed(array._in(complete(spec)), dtype)._in(spec)
    return ShardedArray._of(terms, mesh, spec)
