"""A distributed Fourier transform of one rank's block, a slab at a time.

The axis that is transformed last is split alike in all earlier pencils. So a slab of it can pass
through their transforms and exchanges and land in the result, and no whole block is held between.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from widend import _dtypes, _scipy, nd
from widend._registry import OPS
from widend.context import cpu
from widend.dist._box import Box
from widend.dist._mesh import Mesh, coordinates_of, ranks_along
from widend.dist._pencils import Pencil
from widend.dist._redistribute import Ranges, effective_mapping, parts_exchanged
from widend.dist._spec import Spec, block_of, split_dims
from widend.dist._transport import view
from widend.nd import NDArray

# A slab has about this much, or one plane. Thinner ones would fill the result in shorter runs.
SLAB_BYTES = 2**24


@dataclasses.dataclass(frozen=True)
class Slab:
    """Some of the batch, and of the positions along `axis` in each rank's own block."""

    batch: range
    axis: int
    positions: range

    def within(self, block: Ranges) -> Ranges:
        own = block[self.axis][self.positions.start : self.positions.stop]
        return (self.batch, *block[1 : self.axis], own, *block[self.axis + 1 :])


@functools.lru_cache(maxsize=1024)
def _plan(
    grid: tuple[int, ...], rank: int, source: Spec, target: Spec, slab: Slab, to_result: bool
) -> tuple[dict[int, Ranges], dict[int, Ranges]]:
    """What this rank sends of its slab, and receives of its next slab or of the result."""

    def held(other: int) -> tuple[Ranges, Ranges]:
        old, new = (block_of(spec, grid, coordinates_of(other, grid)) for spec in (source, target))
        return slab.within(old), new if to_result else slab.within(new)

    pairs = zip(source.dims_mapping, target.dims_mapping, strict=True)
    others = ranks_along({a for a, b in pairs if a != b} & split_dims(source), rank, grid)
    return parts_exchanged(rank, others, held)


def _values(box: Box) -> Any:
    """The box's own memory, as a NumPy array."""
    flat = np.asarray(box.array).reshape(-1)[box.offset :]
    return np.lib.stride_tricks.as_strided(
        flat, box.shape, [step * flat.itemsize for step in box.strides]
    )


def _box_on(values: Any) -> Box:
    return Box.of(nd.from_numpy(np.ascontiguousarray(values).view()))


@dataclasses.dataclass(frozen=True)
class SlabFFT:
    """The plan of one distributed transform, which passes through the pencils of `route`."""

    mesh: Mesh
    route: Sequence[Pencil]
    shape: tuple[int, ...]  # Of the field, with its batch axes; as the real one has it, if any.
    inverse: bool
    real: bool
    norm: str

    @functools.cached_property
    def spectrum_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] // 2 + 1) if self.real else self.shape

    @property
    def result_spec(self) -> Spec:
        return self.route[-1].spec(self.shape if self.inverse else self.spectrum_shape)

    def _spec(self, pencil: Pencil) -> Spec:
        """The layout of the complex field in a pencil, with one batch axis."""
        batch = len(self.shape) - len(pencil.order)
        return Spec(
            (math.prod(self.shape[:batch]), *self.spectrum_shape[batch:]), (-1, *pencil.dims)
        )

    def _slabs(self, item_size: int) -> Iterator[Slab]:
        """The same on every rank, so they follow the first one's blocks, which are the largest."""
        axis, grid = 1 + self.route[-1].order[-1], self.mesh.shape
        blocks = [block_of(self._spec(pencil), grid, [0] * len(grid)) for pencil in self.route[:-1]]
        batch, extent = len(blocks[0][0]), len(blocks[0][axis])
        plane = max(math.prod(map(len, block[1:])) for block in blocks) // extent * item_size
        planes = max(1, SLAB_BYTES // plane)
        fields = max(1, planes // extent)
        for first, start in itertools.product(range(0, batch, fields), range(0, extent, planes)):
            yield Slab(range(first, min(batch, first + fields)), axis, range(start, start + planes))

    def _pass(self, slab: Slab, source: Box, result: Box) -> None:
        """Takes one slab through all transforms but the last."""
        mesh, route = self.mesh, self.route
        # It keeps the input's order of axes, so that only the last exchange transposes.
        stored = [0, *(1 + axis for axis in route[0].order)]
        field = [stored.index(axis) for axis in range(len(stored))]
        here = slab.within(tuple(map(range, source.shape)))
        values = _values(source.cut(here).transposed(stored))
        axes, halved = [], self.real and not self.inverse
        if not halved:  # Our blocks are reused, but one that SciPy made would fault its pages in.
            copy = np.asarray(OPS["_array"](values.shape, cpu(), result.array.dtype))
            copy[...] = values
            values = copy
            del copy  # It must not outlive its first exchange.
        for pencil, following in itertools.pairwise(route):
            axes.append(field[1 + pencil.order[-1]])
            to_result = following is route[-1]
            if not to_result and effective_mapping(mesh, pencil.dims) == effective_mapping(
                mesh, following.dims
            ):
                continue
            old = _box_on(self._along(values, axes, halved)).transposed(field)
            specs = self._spec(pencil), self._spec(following)
            if to_result:
                new, last = result, 1 + following.order[-1]
                order = [*(axis for axis in stored if axis != last), last]
            else:
                shape = [len(slab.within(mesh._block(specs[1]))[axis]) for axis in stored]
                new = Box.of(OPS["_array"](shape, cpu(), result.array.dtype)).transposed(field)
                order = stored
            sends, receives = _plan(mesh.shape, mesh.rank, *specs, slab, to_result)
            mesh._transport.exchange(
                f"transforming {specs[0]}",
                {rank: old.cut(part).transposed(order) for rank, part in sends.items()},
                {rank: new.cut(part).transposed(order) for rank, part in receives.items()},
            )
            del old
            values, axes, halved = _values(new.transposed(stored)), [], False

    def _along(self, values: Any, axes: list[int], halved: bool) -> Any:
        """Transforms NumPy values along `axes`. Complex values are overwritten."""
        with _scipy.load("fft") as fft:
            options = {"norm": self.norm, "workers": _scipy.fft_workers()}
            options["overwrite_x"] = values.dtype.kind == "c"
            if halved and self.inverse:
                return fft.irfft(values, self.shape[-1], **options)
            transform = fft.rfftn if halved else fft.ifftn if self.inverse else fft.fftn
            return transform(values, axes=sorted(axes), **options)

    def _finish(self, block: NDArray) -> NDArray:
        """Transforms the last stored axis in place. Real rows are shorter, and close up."""
        halved = self.real and self.inverse
        rows = np.asarray(block).reshape(-1, block.shape[-1])
        length = self.shape[-1] if halved else rows.shape[1]
        flat = rows.reshape(-1).view(rows.real.dtype) if halved else rows.reshape(-1)
        step = max(1, SLAB_BYTES // 8 // (rows.shape[1] * rows.itemsize))
        for first in range(0, len(rows), step):
            done = self._along(rows[first : first + step], [1], halved)
            if halved or not np.may_share_memory(done, rows):
                flat[first * length :][: done.size] = done.reshape(-1)
        if not halved:
            return block
        return view(nd.from_numpy(flat), (*block.shape[:-1], length))

    def run(self, block: NDArray) -> NDArray:
        """`block` is float32, float64 or complex, and is left as it is."""
        home, dtype = block.context, _dtypes.complex_for(block._dtype_code)
        block = block if home.device_type == "cpu" else block.copyto(cpu())
        result = OPS["_array"](
            self.mesh._block_shape(self.route[-1].spec(self.spectrum_shape)), cpu(), dtype
        )
        for slab in self._slabs(np.dtype(dtype).itemsize):
            self._pass(slab, self.route[0].box(block), self.route[-1].box(result))
        return self._finish(result).as_in_context(home)
