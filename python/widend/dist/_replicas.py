"""Making sure that what counts as replicated is the same on all ranks. Only checksums travel."""

import functools
import struct
import zlib
from collections.abc import Iterator

from widend._errors import MXValueError
from widend._formats.catalog import INDEX_PARTS, ArrayPart, LazyPart, part_of
from widend._native._handle import HostBytes
from widend._registry import OPS
from widend.dist._mesh import Mesh, coordinates_of
from widend.dist._spec import Spec, split_dims
from widend.nd import NDArray

_CHUNK = 2**16


def _chunks(array: NDArray) -> Iterator[tuple[int, memoryview]]:
    """With their numbers. Those of a lazy array that were never touched are left out."""
    if array.context.device_type != "cpu":
        pieces = ArrayPart.of(array).chunks()
        yield from enumerate(
            piece[start : start + _CHUNK]
            for piece in pieces
            for start in range(0, len(piece), _CHUNK)
        )
        return
    memory, done = memoryview(HostBytes(array, writable=False)), 0
    part = part_of(array)
    for start, end in part.ranges.tolist() if isinstance(part, LazyPart) else [(0, len(memory))]:
        for number in range(max(done, start // _CHUNK), -(-end // _CHUNK)):
            yield number, memory[number * _CHUNK : (number + 1) * _CHUNK]
            done = number + 1


@functools.lru_cache(maxsize=64)
def _checksum_of_zeros(length: int) -> int:
    return zlib.crc32(bytes(length))


def checksum(array: NDArray) -> int:
    """Zeros add nothing to it, so it does not depend on which pages are in memory."""
    array, total = array.detach(), 0
    names = () if array.stype == "default" else ("data", *INDEX_PARTS[array.stype])
    for index, part in enumerate([OPS["_sparse_part"](array, name) for name in names] or [array]):
        for number, chunk in _chunks(part):
            if (own := zlib.crc32(chunk)) != _checksum_of_zeros(len(chunk)):
                total = zlib.crc32(struct.pack("<3q", index, number, own), total)
    return total


def replica_dims(mesh: Mesh, spec: Spec) -> list[int]:
    """The mesh dimensions along which several ranks hold one block."""
    used = split_dims(spec) | set(spec.partial)
    return [dim for dim, extent in enumerate(mesh.shape) if extent > 1 and dim not in used]


def check_equal(mesh: Mesh, block: NDArray, spec: Spec, what: str, advice: str) -> None:
    """Raises on all ranks if any two replicas of a block differ."""
    if not (dims := replica_dims(mesh, spec)):
        return
    checksums = mesh._transport.all_gather(f"comparing {what}", [checksum(block)])
    firsts: dict[tuple[int, ...], int] = {}
    for rank, own in enumerate(checksums):
        coordinates = tuple(
            at for dim, at in enumerate(coordinates_of(rank, mesh.shape)) if dim not in dims
        )
        if checksums[first := firsts.setdefault(coordinates, rank)] != own:
            raise MXValueError(
                f"{what} counts as replicated, but has other values on rank {rank} than on rank "
                f"{first}. {advice}"
            )


OWN_VALUES = "To give each rank values of its own, make them its block with dist.from_local"
OWN_LOSSES = (
    "All ranks must compute the same loss from a replicated or gathered array; to give each a loss "
    "of its own, compute it from the `local` of a split one"
)
