"""Mapping a file's arrays. A process may have only some 65,000 mappings, so small ones share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, cast

from widend import _dtypes
from widend._formats import atomic_files
from widend._formats.blocks import Block, Source
from widend._native import _runtime

if TYPE_CHECKING:
    from widend.nd import NDArray

# In the order of widend::FileAccess.
MODES = ("r", "r+", "c")

# A mapping spills as a whole, so it should not hold much more than the array that is written.
_SHARED_BYTES, _PARTS_OF_FILE = 2**24, 256


def _start(block: Block) -> int:
    return cast(int, block.offset)


def _groups(blocks: Sequence[Block], span: int) -> Iterator[list[int]]:
    """The numbers of neighbours that lie within `span` bytes, or of one that is longer."""
    group: list[int] = []
    for number in sorted(range(len(blocks)), key=lambda number: _start(blocks[number])):
        block = blocks[number]
        if group and _start(block) + block.nbytes - _start(blocks[group[0]]) > span:
            yield group
            group = []
        group.append(number)
    if group:
        yield group


def map_blocks(source: Source, blocks: Sequence[Block], mode: str) -> list[NDArray]:
    file, access, arrays = source.file.fileno(), MODES.index(mode), {}
    if mode == "r+":
        atomic_files.reserve(source.file, source.size)
        atomic_files.mark_as_mapped(source.file)
    for group in _groups(blocks, max(_SHARED_BYTES, source.size // _PARTS_OF_FILE)):
        first = _start(blocks[group[0]])
        size = max(_start(blocks[number]) + blocks[number].nbytes for number in group) - first
        whole = _runtime.map_file(file, first, (size,), _dtypes.CODES["uint8"], access)
        for number in group:
            block = blocks[number]
            code = _dtypes.CODES[block.dtype]
            arrays[number] = _runtime.map_within(whole, _start(block) - first, block.shape, code)
    return [arrays[number] for number in range(len(blocks))]
