"""Partial sums, which must not overflow or be rounded before the ranks add them up."""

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
    """The array in float32 if it has 16-bit floats, which operators compute in anyway."""
    return array.astype("float32") if is_half(array) else array


def is_partial(mesh: Mesh, spec: Spec) -> bool:
    """Whether a layout has partial results on more than one rank."""
    return any(mesh.shape[dim] > 1 for dim in spec.partial)


def downcast(array: ShardedArray, dtype: Any) -> ShardedArray:
    """The array in `dtype` and in the same layout, with each sum rounded only once.

    If the cast would change a partial sum, they are added now, and the first rank holds the total.
    """
    mesh, spec, block = array.mesh, array.spec, array._local
    partials = block.astype(dtype, copy=False)
    if partials is not block and is_partial(mesh, spec):
        with _collectives.recording(False):
            changes = bool(nd.abs(partials.astype(block.dtype) - block).sum())
        if mesh._transport.agree("rounding partial sums", changes):
            return downcast(array._redistribute(without_partial(spec)), dtype)._redistribute(spec)
    return ShardedArray._of(partials, mesh, spec)
