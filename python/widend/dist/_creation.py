"""Making sharded arrays."""

from collections.abc import Sequence
from typing import Any

from widend import _dtypes, nd
from widend._errors import MXTypeError, MXValueError
from widend.context import Context
from widend.dist import _replicas
from widend.dist._array import ShardedArray, layout_for, on_mesh
from widend.dist._mesh import Mesh, checked_mesh
from widend.dist._spec import Spec
from widend.nd import NDArray


def _agreed(op: str, block: NDArray, mesh: Mesh, spec: Spec) -> ShardedArray:
    array = ShardedArray._of(block, mesh, spec)
    mesh._transport.agree(f"{op} of {array._summary()}")
    return array


def _as_ndarray(values: Any) -> NDArray:
    """NumPy's arrays keep their dtype if it is one of ours."""
    if isinstance(values, NDArray):
        return values
    dtype = getattr(values, "dtype", None)
    return nd.array(
        values, dtype=None if dtype is None or _dtypes.code_of(dtype) is None else dtype
    )


def shard(array: NDArray | Any, mesh: Mesh, dims_mapping: Sequence[int]) -> ShardedArray:
    """Splits an array that every rank has, and returns a sharded array of copies of its blocks.

    Blocks are cut as `numpy.array_split` cuts.

    Parameters
    ----------
    array
        An NDArray, or anything that `nd.array` takes, with the same values on all ranks.
    mesh
        The ranks that hold the array.
    dims_mapping
        For each axis, the mesh dimension that splits it, or -1 to keep it whole.
    """
    with checked_mesh(mesh, "shard")._transport.collective("shard"):
        whole = on_mesh(_as_ndarray(array), mesh, "shard")
        spec = layout_for("shard", mesh, whole.stype, whole.shape, dims_mapping)
        mesh._transport.agree(f"shard of {whole._summary()} to {list(spec.dims_mapping)}")
        whole._synchronize("shard: `array`")
        return whole._redistribute(spec, copy=True)


def from_local(
    block: NDArray | Any,
    mesh: Mesh,
    dims_mapping: Sequence[int],
    shape: Sequence[int],
    partial: Sequence[int] = (),
    reduction: str = "sum",
) -> ShardedArray:
    """Returns the sharded array that is made of the blocks which the ranks already hold.

    Parameters
    ----------
    block
        This rank's block. An NDArray is not copied.
    mesh
        The ranks that hold the array.
    dims_mapping
        For each axis, the mesh dimension that splits it, or -1 to keep it whole.
    shape
        The whole array's shape.
    partial
        The mesh dimensions along which ranks hold partial results, which have yet to be reduced.
    reduction
        What combines the partial results: 'sum', 'max' or 'min'.
    """
    with checked_mesh(mesh, "from_local")._transport.collective("from_local"):
        if isinstance(block, ShardedArray):
            raise MXTypeError("from_local: `block` is sharded already; pass its `local`")
        own = _as_ndarray(block)
        spec = layout_for("from_local", mesh, own.stype, shape, dims_mapping, partial, reduction)
        if own.shape != mesh._block_shape(spec):
            raise MXValueError(
                f"from_local: `block` has shape {own.shape}, but rank {mesh.rank}'s block of "
                f"{spec} has shape {mesh._block_shape(spec)}"
            )
        array = _agreed("from_local", own, mesh, spec)
        advice = "Name a mesh dimension along which blocks differ in `dims_mapping` or `partial`"
        _replicas.check_equal(mesh, own, spec, f"from_local: `block` of {spec}", advice)
        return array


def zeros(
    shape: int | Sequence[int],
    mesh: Mesh,
    dims_mapping: Sequence[int],
    dtype: Any = None,
    ctx: Context | None = None,
) -> ShardedArray:
    """Returns a sharded array of zeros. A block takes memory only where it is written.

    Parameters
    ----------
    shape
        The whole array's shape.
    mesh
        The ranks that hold the array.
    dims_mapping
        For each axis, the mesh dimension that splits it, or -1 to keep it whole.
    dtype
        The dtype of the elements, float32 by default.
    ctx
        The device. By default it is the current context.
    """
    with checked_mesh(mesh, "zeros")._transport.collective("zeros"):
        spec = layout_for("zeros", mesh, "default", shape, dims_mapping)
        return _agreed("zeros", nd.zeros(mesh._block_shape(spec), ctx, dtype), mesh, spec)


def uniform(
    shape: int | Sequence[int],
    mesh: Mesh,
    dims_mapping: Sequence[int],
    low: float = 0,
    high: float = 1,
    dtype: Any = None,
    ctx: Context | None = None,
) -> ShardedArray:
    """Returns a sharded array of the values that `nd.random.uniform` would draw on rank 0.

    Parameters
    ----------
    shape
        The whole array's shape.
    mesh
        The ranks that hold the array.
    dims_mapping
        For each axis, the mesh dimension that splits it, or -1 to keep it whole.
    low
        The lower limit.
    high
        The upper limit, which is never drawn.
    dtype
        The dtype of the elements, float32 by default.
    ctx
        The device. By default it is the current context.
    """
    array = zeros(shape, mesh, dims_mapping, dtype, ctx)
    nd.random.uniform(low, high, out=array)
    return array


def normal(
    shape: int | Sequence[int],
    mesh: Mesh,
    dims_mapping: Sequence[int],
    loc: float = 0,
    scale: float = 1,
    dtype: Any = None,
    ctx: Context | None = None,
) -> ShardedArray:
    """Returns a sharded array of the values that `nd.random.normal` would draw on rank 0.

    Parameters
    ----------
    shape
        The whole array's shape.
    mesh
        The ranks that hold the array.
    dims_mapping
        For each axis, the mesh dimension that splits it, or -1 to keep it whole.
    loc
        The mean.
    scale
        The standard deviation.
    dtype
        The dtype of the elements, float32 by default.
    ctx
        The device. By default it is the current context.
    """
    array = zeros(shape, mesh, dims_mapping, dtype, ctx)
    nd.random.normal(loc, scale, out=array)
    return array
