"""What would be a view of an ordinary array, where it cannot share a sharded one's blocks.

Such a view has blocks of its own. A call first brings them up to date, and afterwards passes on
what it wrote to them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from widend._native import _runtime
from widend._registry import OPS
from widend.dist import _collectives
from widend.dist._spec import replicated
from widend.dist._transport import view as flat_view
from widend.nd._indexing import dense_strides

if TYPE_CHECKING:
    from widend.dist._array import ShardedArray


@dataclasses.dataclass
class View:
    """A range of the flat elements of `base`, which is no such view itself."""

    base: ShardedArray
    offset: int
    base_version: int | None  # Those of this rank's blocks, when the two last agreed.
    own_version: int
    detached: bool  # Whether autograd knows nothing of the link.
    recorded: bool
    follows: bool = True  # A lone element keeps the value that it had.
    read_unrecorded: bool = False  # Whether autograd may have missed a write to the base.

    def is_stale(self) -> bool:
        """Whether the base was written since the view read it, as far as this rank can tell."""
        return self.base_version is None or (
            self.follows and self.base_version != self.base._version
        )


def make_view(
    array: ShardedArray, source: ShardedArray, offset: int = 0, follows: bool = True
) -> ShardedArray:
    """Makes a new copy of some consecutive elements of `source` a view of them."""
    if array.size and source.stype == "default":
        recorded = _runtime.is_recording()
        outer = source._view or View(source, 0, source._version, 0, False, False)
        array._view = View(
            outer.base,
            outer.offset + offset,
            outer.base_version,
            array._version,
            outer.detached or (source._local.grad is not None and not recorded),
            recorded,
            follows and outer.follows,
        )
    return array


def _boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[list[range]]:
    """The fewest that cover a range of the flat elements, in order."""
    strides = dense_strides(shape)
    while start < stop:
        axis = next(a for a, n in enumerate(strides) if start % n == 0 and n <= stop - start)
        at = [start // stride % extent for stride, extent in zip(strides, shape, strict=True)]
        count = min((stop - start) // strides[axis], shape[axis] - at[axis])
        yield [
            *(range(i, i + 1) for i in at[:axis]),
            range(at[axis], at[axis] + count),
            *map(range, shape[axis + 1 :]),
        ]
        start += count * strides[axis]


def _keys(array: ShardedArray, view: View) -> Iterator[tuple[tuple[slice, ...], list[int]]]:
    for box in _boxes(view.base.shape, view.offset, view.offset + array.size):
        pairs = zip(box, view.base.shape, strict=True)
        key = tuple(slice(None) if len(r) == n else slice(r.start, r.stop) for r, n in pairs)
        yield key, [len(r) for r in box]


def _reshaped(array: ShardedArray, shape: Sequence[int]) -> ShardedArray:
    result: ShardedArray = OPS["_reshape"](array, shape, literal=True)  # type: ignore[assignment]
    return result


def _read(array: ShardedArray, view: View) -> None:
    recorded = _runtime.is_recording() and not view.detached
    with _collectives.recording(recorded):
        pieces = (
            [view.base[key] for key, _ in _keys(array, view)] if view.base.ndim else [view.base]
        )
        if len(pieces) > 1:
            pieces = [OPS["concat"](*(piece.reshape(-1) for piece in pieces), dim=0)]
        block = _reshaped(pieces[0], array.shape)._redistribute(array.spec, copy=True)._local
        if recorded:
            array._local, view.recorded = block, True
        else:
            block.copyto(array._local)
    view.read_unrecorded = not (recorded or view.detached)
    view.base_version, view.own_version = view.base._version, array._version


def _write(array: ShardedArray, view: View) -> None:
    base, values = view.base, array._without_view()
    was_stale, view.base_version = view.is_stale(), None  # A refusal undoes the write.
    view.own_version = array._version
    with _collectives.recording(_runtime.is_recording() and not view.detached):
        view.recorded |= _runtime.is_recording()
        if array.size == base.size:
            _reshaped(values, base.shape).copyto(base)
        else:
            whole, start = values._redistribute(replicated(array.shape))._local, 0
            for key, shape in _keys(array, view):
                piece = flat_view(whole, shape, start)
                base[key] = base._of(piece, base.mesh, replicated(shape))
                start += math.prod(shape)
    view.base_version = None if was_stale else base._version


def refresh(array: ShardedArray) -> None:
    if view := array._view:
        stale = view.is_stale() or (view.read_unrecorded and _runtime.is_recording())
        if array.mesh._transport.agree("looking for writes to a view's base", stale):
            _read(array, view)


@contextlib.contextmanager
def synchronized(arrays: Iterable[ShardedArray]) -> Iterator[None]:
    """Refreshes the views among `arrays`, and afterwards writes their changes to their bases."""
    views = {id(array): (array, array._view) for array in arrays if array._view}.values()
    for array, _ in views:
        refresh(array)
    yield
    for array, view in views:
        written = view.own_version != array._version
        if array.mesh._transport.agree("looking for writes to a view", written):
            _write(array, view)
