"""The arrays that an optimizer keeps for a weight: first states, and master weights."""

from collections.abc import Callable, Sequence
from typing import Any

from widend import _deferred, nd
from widend._errors import MXValueError
from widend._registry import OPS
from widend.nd import NDArray

_LARGE = 2**24  # Elements.


def is_half(array: NDArray) -> bool:
    return array.dtype.__name__ in ("float16", "bfloat16")


def map_arrays(function: Callable[[NDArray], NDArray], state: Any) -> Any:
    """A state of nested lists and tuples, with `function` of each of its arrays."""
    if type(state) in (list, tuple):
        return type(state)([map_arrays(function, part) for part in state])
    return function(state) if isinstance(state, NDArray) else state


def _zeros(weight: Any, shape: Sequence[int], stype: str) -> NDArray:
    """In 16 bits, the square of a gradient is soon 0 or infinite. So those weights get float32."""
    dtype = "float32" if is_half(weight) else weight.dtype
    if not weight._is_sharded:
        return nd.zeros(shape, weight.context, dtype, stype)
    like = weight._zeros(shape)
    with weight._collective("zeros"):
        block = nd.zeros(like.local.shape, weight.context, dtype, stype)
    sharded: NDArray = like._of(block, like.mesh, like.spec)
    return sharded


def zeros_for(weight: NDArray, shape: Sequence[int] | None = None) -> NDArray:
    """An initial state of zeros for a weight. It is dense unless that would be wasteful."""
    stored: Any = weight
    large = not weight._is_sharded and weight.stype == "row_sparse" and weight.size > _LARGE
    sparse = large and 64 * stored.indices.size < len(weight)
    return _zeros(weight, shape or weight.shape, "row_sparse" if sparse else "default")


def upcast(array: NDArray) -> NDArray:
    """A float32 copy of a 16-bit array, as lazy as that is; any other array itself."""
    if not is_half(array):
        return array
    is_large = array.size > _LARGE and array.stype == "default" and not array._is_sharded
    if is_large and not _deferred.is_pending(array):
        rows: Any = array.detach().tostype("row_sparse")
        if 4 * rows.indices.size < len(array):
            lazy: NDArray = rows.astype("float32").tostype("default")
            return lazy
    return array.detach().astype("float32")


def empty_master(weight: NDArray) -> NDArray:
    """A master copy that `sync_master` fills as the rows are trained."""
    return _zeros(weight, weight.shape, weight.stype)


def sync_master(weight: Any, grad: Any, master: Any, lazy: bool, to_weight: bool) -> None:
    """Brings one of the two up to date with the other, in the rows that a step touches."""
    lazy = lazy and grad._is_sharded == weight._is_sharded
    if not weight._is_sharded:
        OPS["_sync_master"](weight, grad if lazy else weight, master, to_weight, lazy, out=weight)
        return
    if weight.partial:
        raise MXValueError("update: a 16-bit `weight` must not be partial; reshard it")
    own = grad.reshard(weight.dims_mapping).local if lazy else weight.local
    with weight._collective("update"):
        sync_master(weight.local, own, master.local, lazy, to_weight)
