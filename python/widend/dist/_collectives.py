"""Communication that autograd flows through.

The gradient of a sharded array has its `dims_mapping`, and no partial: every replica, and every
partial sum, holds the whole gradient of its block. A partial max or min holds its share.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator

from widend import nd
from widend._native import _runtime
from widend.dist import _replicas
from widend.dist._mesh import Mesh
from widend.dist._redistribute import redistribute
from widend.dist._spec import Spec, without_partial
from widend.nd import NDArray
from widend.nd._casting import check_castable


@contextlib.contextmanager
def recording(on: bool) -> Iterator[None]:
    """A scope that turns recording on or off and, unlike autograd's, keeps the training mode."""
    before = _runtime.set_recording(on)
    try:
        yield
    finally:
        _runtime.set_recording(before)


def with_gradient(
    mesh: Mesh, source: NDArray, result: NDArray, gradient: Callable[[NDArray], NDArray]
) -> NDArray:
    """A new handle on `result`, as a function of `source`."""
    result = result.detach()
    if _runtime.is_recording():
        _runtime.record_function(
            [source], [result], lambda dys: [gradient(dys[0])], mesh._transport.native
        )
    return result


def compare_gradients(mesh: Mesh, dy: NDArray, spec: Spec) -> None:
    """Raises if the replicas of a gradient differ, before a step that uses only one of them."""
    what = f"backward: the gradient of {spec}"
    _replicas.check_equal(mesh, dy, spec, what, _replicas.OWN_LOSSES)


def shares_of(mesh: Mesh, dy: NDArray, ties: NDArray, counts: NDArray, partials: Spec) -> NDArray:
    """The gradient of an extreme, split evenly among the elements where `ties` is not zero.

    `counts` is how many this rank has, in the layout `partials`. It broadcasts against `ties`.
    """
    sums = Spec(partials.shape, partials.dims_mapping, partials.partial)
    totals = redistribute(mesh, counts.reshape_like(dy), sums, without_partial(partials))
    each = dy.astype("float64") / nd.maximum(totals, 1)
    check_castable(each, dy.dtype, "backward", exact=True)
    each = each.astype(dy.dtype)
    return nd.where(ties, each.reshape_like(counts).broadcast_like(ties), ties.zeros_like())


def ties_with(block: NDArray, extremes: NDArray) -> NDArray:
    """A mask of the elements that equal the max or min. A NaN always counts as one."""
    ties: NDArray = nd.logical_or(block == extremes, block != block)
    return ties


def masked_like(copy: NDArray, source: NDArray) -> NDArray:
    """Marks `copy` as a mask if `source` is one, so that it still selects as an index."""
    if source._is_mask:
        copy._mark_as_mask()
    return copy


def reshard(mesh: Mesh, block: NDArray, source: Spec, target: Spec, copy: bool = False) -> NDArray:
    if source == target and not copy:
        return block
    shares = source.reduction != "sum" and _runtime.is_recording()
    if shares and target != without_partial(source):
        whole = reshard(mesh, block, source, without_partial(source))
        return reshard(mesh, whole, without_partial(source), target)
    with recording(False):
        result = redistribute(mesh, block, source, target)
        # Whether it is shared must not depend on the rank, as it would for a partial sum.
        if result is block and (copy or target.partial):
            result = block.copy()
        result = masked_like(result, block)
        ties = ties_with(block, result) if shares else None

    def gradient(dy: NDArray) -> NDArray:
        compare_gradients(mesh, dy, target)
        if ties is not None:
            return shares_of(mesh, dy, ties, ties.astype("float64"), source)
        held = () if target.reduction == "sum" else target.partial
        return redistribute(
            mesh, dy, Spec(target.shape, target.dims_mapping, held), without_partial(source)
        )

    return with_gradient(mesh, block, result, gradient)


def all_reduce_gradient(mesh: Mesh, block: NDArray, spec: Spec, dims: Collection[int]) -> NDArray:
    """The block itself, whose gradient is summed over the replicas along `dims`."""
    if not _runtime.is_recording() or all(mesh.shape[dim] == 1 for dim in dims):
        return block
    partials = Spec(spec.shape, spec.dims_mapping, sorted(dims))
    return with_gradient(
        mesh, block, block, lambda dy: redistribute(mesh, dy, partials, without_partial(spec))
    )
