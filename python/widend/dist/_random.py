"""Drawing a block of random values, which equal those of the unsharded array."""

import contextlib
import math
from collections.abc import Callable, Iterator

from widend._native import _runtime, _sharding
from widend.dist._box import Box, pieces
from widend.dist._mesh import Mesh
from widend.dist._spec import Spec
from widend.nd import NDArray
from widend.nd._indexing import dense_strides

# The most elements drawn at once. Short gaps in a block are drawn too, and thrown away.
_SPAN = 2**18


@contextlib.contextmanager
def shared_stream(mesh: Mesh) -> Iterator[None]:
    """All ranks draw from the first one's stream. Their own then move on by as much."""
    seed, block = _runtime.random_state()
    first = mesh._transport.all_gather("sharing the random stream", [seed, block])[0]
    _runtime.seed_random(*first)
    try:
        yield
    finally:
        _runtime.seed_random(seed, (block + _runtime.random_state()[1] - first[1]) % 2**64)


def values_per_block(draw: Callable[[int], NDArray]) -> int:
    """How many values a sampler gets from one block of the stream; 0 if it uses none."""
    seed, block = _runtime.random_state()
    draw(4)
    used = (_runtime.random_state()[1] - block) % 2**64
    _runtime.seed_random(seed, block)
    return used and 4 // used


def fill(out: NDArray, mesh: Mesh, spec: Spec, draw: Callable[[int], NDArray]) -> None:
    """`draw(n)` gives the sampler's next n values."""
    each = values_per_block(draw)
    out._prepare_write()
    with shared_stream(mesh):
        seed, first = _runtime.random_state()
        own = Box.packed(out, spec.shape).cut(mesh._block(spec))
        for ranges in pieces(own.shape, dense_strides(spec.shape), _SPAN):
            piece = own.cut(ranges)
            block, skipped = divmod(piece.offset, each)
            span = 1 + sum(
                (n - 1) * stride for n, stride in zip(piece.shape, piece.strides, strict=True)
            )
            _runtime.seed_random(seed, (first + block) % 2**64)
            _sharding.copy_box(
                Box.of(out).cut(ranges), piece._replace(array=draw(skipped + span), offset=skipped)
            )
        _runtime.seed_random(seed, (first - (-math.prod(spec.shape) // each)) % 2**64)
