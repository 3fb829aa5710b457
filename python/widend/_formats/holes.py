"""Files with holes: stretches that read as zeros, and take neither disk space nor time."""

import errno
import functools
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

# Ascending offsets, each with the bytes that start there. All else is zero.
Runs = Iterable[tuple[int, memoryview]]

# Less is not worth a search.
LEAST_BYTES = 2**20


def _skip(file: BinaryIO, count: int) -> None:
    try:
        file.seek(count, os.SEEK_CUR)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        raise OSError(
            errno.EFBIG,
            "even with holes, the file would be longer than this file system allows; save the "
            "array's tostype('row_sparse') as .params",
        ) from None


def write(file: BinaryIO, runs: Runs, size: int) -> None:
    """Appends `size` bytes."""
    end = 0
    for offset, data in runs:
        if offset > end:
            _skip(file, offset - end)
        file.write(data)
        end = offset + len(data)
    if end < size:  # A seek alone does not lengthen the file.
        _skip(file, size - end - 1)
        file.write(b"\0")


def find_data(file: BinaryIO, start: int, size: int) -> list[tuple[int, int]] | None:
    """The ranges that are not holes, counted from `start`. None unless there are large holes."""
    if size < LEAST_BYTES or isinstance(file, io.BytesIO):
        return None
    status = os.fstat(file.fileno())
    if status.st_blocks * 512 > status.st_size - LEAST_BYTES // 2:
        return None
    ranges, last = [], 0
    try:
        while last < size and (first := file.seek(start + last, os.SEEK_DATA) - start) < size:
            last = min(size, file.seek(start + first, os.SEEK_HOLE) - start)
            if last <= first:
                return None
            ranges.append((first, last))
    except OSError as error:
        # ENXIO is for a hole up to the file's end, which may have come closer.
        if error.errno != errno.ENXIO or os.fstat(file.fileno()).st_size < start + size:
            return None
    return ranges if sum(last - first for first, last in ranges) < size - size // 8 else None


@functools.cache
def _zeros_table(power: int) -> list[list[int]]:
    """What 2^power zero bytes do to each byte of a CRC's register. The map is linear."""

    def image(register: int) -> int:
        if power == 0:
            return zlib.crc32(b"\0", register ^ 0xFFFFFFFF) ^ 0xFFFFFFFF
        return _past_zeros(_past_zeros(register, power - 1), power - 1)

    tables = [[0] for _ in range(4)]
    for bit in range(32):
        column = image(1 << bit)
        tables[bit // 8] += [entry ^ column for entry in tables[bit // 8]]
    return tables


def _past_zeros(register: int, power: int) -> int:
    a, b, c, d = _zeros_table(power)
    return a[register & 255] ^ b[register >> 8 & 255] ^ c[register >> 16 & 255] ^ d[register >> 24]


class Crc:
    """A CRC-32, as zip has it, that takes no time for the length of a hole."""

    def __init__(self, value: int = 0) -> None:
        self.value = value

    def _add_zeros(self, count: int) -> None:
        register = self.value ^ 0xFFFFFFFF
        for power in range(count.bit_length()):
            if count >> power & 1:
                register = _past_zeros(register, power)
        self.value = register ^ 0xFFFFFFFF

    def adding(self, runs: Runs, size: int) -> Iterator[tuple[int, memoryview]]:
        """Passes on the runs of `size` bytes."""
        end = 0
        for offset, data in runs:
            self._add_zeros(offset - end)
            self.value, end = zlib.crc32(data, self.value), offset + len(data)
            yield offset, data
        self._add_zeros(size - end)
