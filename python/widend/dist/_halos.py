"""Halos: borders of a block that hold copies of its neighbours' cells."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from widend import _arguments, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.dist import _collectives
from widend.dist._array import ShardedArray
from widend.dist._box import Box
from widend.dist._mesh import Mesh, ranks_along
from widend.dist._partial_sums import is_half
from widend.dist._pencils import checked_field
from widend.dist._spec import Spec, split_range
from widend.dist._transport import empty, view
from widend.nd import NDArray


def _for_each_axis(value: Any, count: int) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value] * count


def _checked_widths(op: str, x: ShardedArray, given: Any, padded: bool) -> list[int]:
    if x.stype != "default":
        raise MXTypeError(f"{op}: `x` must be dense, not {x.stype}")
    if x.partial:
        raise MXValueError(
            f"{op}: `x` is {x.spec}, but must be {list(x.dims_mapping)} with no partial"
        )
    with error_prefix(f"{op}: `widths`"):
        widths = _arguments.integers(_for_each_axis(given, min(2, x.ndim)))
        if len(widths) > x.ndim or min(widths, default=0) < 0:
            raise ValueError(f"is {widths}, but needs at most {x.ndim} widths, none below 0")
    for axis, width in enumerate(widths):
        if padded and x.shape[axis] < 2 * width * _parts(x.mesh, x.spec, axis):
            raise MXValueError(
                f"{op}: `x` is {x.spec} on a mesh of shape {x.mesh.shape}, but each block must "
                f"have two halos of {width} along axis {axis}; halo_pad adds them"
            )
    return widths


def _parts(mesh: Mesh, spec: Spec, axis: int) -> int:
    return 1 if spec.dims_mapping[axis] < 0 else mesh.shape[spec.dims_mapping[axis]]


def _resized(x: ShardedArray, widths: Sequence[int], sign: int) -> Spec:
    """Blocks of `array_split` that all grow alike are its blocks of the larger array."""
    shape = list(x.shape)
    for axis, width in enumerate(widths):
        shape[axis] += 2 * sign * width * _parts(x.mesh, x.spec, axis)
    return Spec(shape, x.dims_mapping)


def _interior(shape: Sequence[int], widths: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(width, extent - width) for width, extent in zip(widths, shape, strict=False))


def _along(axis: int, cells: range) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(cells.start, cells.stop))


class _Copies(NamedTuple):
    """By the other rank: this one's interior cells that fill a halo there, and the reverse."""

    interiors: dict[int, range]
    halos: dict[int, range]


def _copies(mesh: Mesh, spec: Spec, axis: int, width: int, periodic: bool) -> Iterator[_Copies]:
    """The copies that fill an axis's halos: a set for each side, and each wrap around the axis.

    A halo may reach past several blocks.
    """
    ranks = ranks_along([spec.dims_mapping[axis]], mesh.rank, mesh.shape)
    extent = spec.shape[axis] - 2 * width * len(ranks)
    if width == 0 or extent == 0:
        return
    blocks = {rank: split_range(extent, len(ranks), i) for i, rank in enumerate(ranks)}

    def common(taker: range, giver: range, side: int, shift: int) -> range:
        start = (taker.stop if side > 0 else taker.start - width) - shift
        return range(max(start, giver.start), min(start + width, giver.stop))

    def stored(cells: range, block: range, shift: int = 0) -> range:
        return range(
            cells.start + shift - block.start + width, cells.stop + shift - block.start + width
        )

    own = blocks[mesh.rank]
    for side, turn in itertools.product((-1, 1), range(1 + periodic * -(-width // extent))):
        shift = side * turn * extent
        given = {rank: common(block, own, side, shift) for rank, block in blocks.items()}
        taken = {rank: common(own, block, side, shift) for rank, block in blocks.items()}
        yield _Copies(
            {rank: stored(cells, own) for rank, cells in given.items() if cells},
            {rank: stored(cells, own, shift) for rank, cells in taken.items() if cells},
        )


def _boxes(block: NDArray, axis: int, cells: dict[int, range]) -> dict[int, Box]:
    before = [range(extent) for extent in block.shape[:axis]]
    return {rank: Box.of(block).cut([*before, own]) for rank, own in cells.items()}


def _clear(block: NDArray, axis: int, width: int) -> None:
    for cells in (range(width), range(block.shape[axis] - width, block.shape[axis])):
        block[_along(axis, cells)] = 0


def _filled(mesh: Mesh, spec: Spec, source: NDArray, halos: list[tuple[int, bool]]) -> NDArray:
    """Each axis sends the halos of the earlier ones along, and that fills the corners."""
    block = source.copy()
    for axis, (width, periodic) in enumerate(halos):
        _clear(block, axis, width)
        for copies in _copies(mesh, spec, axis, width, periodic):
            sends, receives = (
                _boxes(block, axis, copies.interiors),
                _boxes(block, axis, copies.halos),
            )
            mesh._transport.exchange(f"filling the halos of {spec}", sends, receives)
    return block


def _adjoint(mesh: Mesh, spec: Spec, dy: NDArray, halos: list[tuple[int, bool]]) -> NDArray:
    block = dy.astype("float32") if is_half(dy) else dy.copy()
    for axis, (width, periodic) in reversed(list(enumerate(halos))):
        for copies in _copies(mesh, spec, axis, width, periodic):
            shapes = {
                rank: box.shape for rank, box in _boxes(block, axis, copies.interiors).items()
            }
            starts = [0, *itertools.accumulate(map(math.prod, shapes.values()))]
            buffer = empty(starts[-1:], block)
            receives = {
                rank: Box.packed(buffer, shapes[rank], start)
                for rank, start in zip(shapes, starts, strict=False)
            }
            mesh._transport.exchange(
                f"returning the halos of {spec}", _boxes(block, axis, copies.halos), receives
            )
            for rank, box in receives.items():
                block[_along(axis, copies.interiors[rank])] += view(buffer, box.shape, box.offset)
        _clear(block, axis, width)
    return block.astype(dy.dtype, copy=False)


def halo_exchange(
    x: ShardedArray, widths: int | Sequence[int], periodic: bool | Sequence[bool] = True
) -> ShardedArray:
    """Returns a copy in which each block's halos hold its neighbours' cells, corners included.

    Parameters
    ----------
    x
        A sharded array whose blocks already have their halos: see `halo_pad`.
    widths
        The halo's width along each of the first axes. A lone number is for axes 0 and 1.
    periodic
        For all axes or for each, whether it wraps around. Beyond the ends of one that does not are
        zeros.
    """
    op = "halo_exchange"
    with checked_field(x, op)._collective_read(op):
        mesh, spec, sizes = x.mesh, x.spec, _checked_widths(op, x, widths, padded=True)
        with error_prefix(f"{op}: `periodic`"):
            wraps = [_arguments.flag(own) for own in _for_each_axis(periodic, len(sizes))]
            if len(wraps) != len(sizes):
                raise ValueError(f"has {len(wraps)} entries, but there are {len(sizes)} widths")
        halos = list(zip(sizes, wraps, strict=True))
        mesh._transport.agree(f"{op} of {x._summary()}, with {halos}")
        with _collectives.recording(False):
            block = _filled(mesh, spec, x._local, halos)
        block = _collectives.with_gradient(
            mesh, x._local, block, lambda dy: _adjoint(mesh, spec, dy, halos)
        )
        return ShardedArray._of(block, mesh, spec)


def halo_pad(x: ShardedArray, widths: int | Sequence[int]) -> ShardedArray:
    """Returns a copy of `x` in which each block has halos of zeros on both sides.

    `widths` has the halo's width along each of the first axes. A lone number is for axes 0 and 1.
    """
    with checked_field(x, "halo_pad")._collective_read(f"halo_pad by {widths}"):
        sizes = _checked_widths("halo_pad", x, widths, padded=False)
        spec = _resized(x, sizes, 1)
        inside = _interior(x.mesh._block_shape(spec), sizes)
        with _collectives.recording(False):
            block = nd.zeros(x.mesh._block_shape(spec), x.context, x.dtype)
            block[inside] = x._local
        return ShardedArray._of(
            _collectives.with_gradient(x.mesh, x._local, block, lambda dy: dy[inside]), x.mesh, spec
        )


def halo_unpad(x: ShardedArray, widths: int | Sequence[int]) -> ShardedArray:
    """Returns a copy of `x` without its blocks' halos, whose `widths` are as in `halo_pad`."""
    with checked_field(x, "halo_unpad")._collective_read(f"halo_unpad by {widths}"):
        sizes = _checked_widths("halo_unpad", x, widths, padded=True)
        inside = _interior(x._local.shape, sizes)
        block = nd.slice(x._local, [own.start for own in inside], [own.stop for own in inside])
        return ShardedArray._of(block, x.mesh, _resized(x, sizes, -1))
