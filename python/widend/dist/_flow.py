"""Communication that autograd flows through.

The gradient of a sharded array has its `dims_mapping`, and no partial: every replica, and every
term of a sum, holds the whole gradient of its block.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator

from widend import _runtime
from widend.dist._blocks import resharded
from widend.dist._mesh import Mesh
from widend.dist._spec import Spec, complete
from widend.nd import NDArray


@contextlib.contextmanager
def recording(on: bool) -> Iterator[None]:
    """Unlike autograd's scopes, it leaves the training mode alone."""
    before = _runtime.set_recording(on)
    try:
        yield
    finally:
        _runtime.set_recording(before)


def recorded(
    mesh: Mesh, source: NDArray, result: NDArray, gradient: Callable[[NDArray], NDArray]
) -> NDArray:
    """A new handle on `result`, as a function of `source`."""
    result = result.detach()
    if _runtime.is_recording():
        _runtime.record_function(
            [source], [result], lambda dys: [gradient(dys[0])], mesh._transport.peers
        )
    return result


def reshard(mesh: Mesh, block: NDArray, source: Spec, target: Spec, copy: bool = False) -> NDArray:
    if source == target and not copy:
        return block
    is_recorded = _runtime.is_recording()
    with recording(False):
        result = resharded(mesh, block, source, target)
        # Whether it is shared must not depend on the rank, as it would for the terms of a sum.
        if result is block and (copy or target.partial):
            result = block.copy()
        winners = None
        if source.reduction != "sum" and is_recorded:
            winners = block == resharded(mesh, block, source, complete(source))

    def gradient(dy: NDArray) -> NDArray:
        own = resharded(mesh, dy, complete(target), complete(source))
        return own if winners is None else own * winners

    return recorded(mesh, block, result, gradient)


def shared_along(mesh: Mesh, block: NDArray, spec: Spec, dims: Collection[int]) -> NDArray:
    """For replicas that go into different work along those dimensions: their gradients add up."""
    if not _runtime.is_recording() or all(mesh.shape[dim] == 1 for dim in dims):
        return block
    terms = Spec(spec.shape, spec.dims_mapping, sorted(dims))
    return recorded(mesh, block, block, lambda dy: resharded(mesh, dy, terms, complete(spec)))
