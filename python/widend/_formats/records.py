"""RecordIO files and their indexes.

A record is one or more parts. Each has the magic word, a word with its kind in the top 3 bits and
its length in the rest, and its bytes, padded to a multiple of 4. A record is split wherever its
own bytes hold the magic word at such a multiple, and the word is left out there.
"""

import array
import contextlib
import os
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from widend._errors import MXValueError, file_errors
from widend._formats.atomic_files import atomic_write

_MAGIC = struct.pack("<I", 0xCED7230A)
_HEAD = struct.Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LIMIT = 2**29
_LONGEST_LINE = 2**20
_unpublished: "weakref.WeakValueDictionary[tuple[int, str], Appender]" = (
    weakref.WeakValueDictionary()
)


class RecordReader:
    """Reads at offsets and keeps no position, so threads and forked children may share one."""

    def __init__(self, op: str, path: str) -> None:
        self.op, self.path = op, path
        _publish(path)
        with file_errors(op, path):
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False
        if not os.path.isfile(path):
            raise MXValueError(f"{op}: {path} is not a regular file")

    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _bytes(self, offset: int, count: int) -> bytes:
        with file_errors(self.op, self.path):
            data = os.pread(self._file.fileno(), count, offset)
        if len(data) < count:
            raise self._cut(offset + count)
        return data

    def _cut(self, end: int) -> MXValueError:
        return MXValueError(
            f"{self.op}: {self.path} is cut short or damaged: a record reaches to byte {end}, but "
            f"the file has {self.size()}"
        )

    def _damaged(self, offset: int) -> MXValueError:
        return MXValueError(
            f"{self.op}: no record starts at byte {offset} of {self.path}: it is damaged, is not "
            "a RecordIO file, or does not belong to its index"
        )

    def _parts(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """The offset and length of each part's bytes, and the record's end."""
        parts: list[tuple[int, int]] = []
        size = self.size()
        while True:
            magic, word = _HEAD.unpack(self._bytes(offset, _HEAD.size))
            kind, length = divmod(word, _LIMIT)
            if magic != _MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise self._damaged(offset)
            parts.append((offset + _HEAD.size, length))
            offset += _HEAD.size + length + -length % 4
            if offset > size:
                raise self._cut(offset)
            if kind in (_WHOLE, _LAST):
                break
        # Nothing else would show that a length has been damaged.
        if offset + 4 <= size and self._bytes(offset, 4) != _MAGIC:
            raise self._damaged(offset)
        return parts, offset

    def end_of(self, offset: int) -> int:
        return self._parts(offset)[1]

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record at `offset`, and the next one's offset."""
        parts, end = self._parts(offset)
        return _MAGIC.join([self._bytes(*part) for part in parts]), end

    def offsets(self) -> "array.array[int]":
        """Where each record starts, from the parts' heads alone."""
        found, offset, size = array.array("q"), 0, self.size()
        while offset < size:
            found.append(offset)
            offset = self.end_of(offset)
        return found


def encode(op: str, data: bytes) -> bytes:
    if len(data) >= _LIMIT:
        raise MXValueError(f"{op}: a record must have fewer than 2^29 bytes, not {len(data)}")
    pieces, start, found = [], 0, data.find(_MAGIC)
    while found >= 0:
        if found % 4 == 0:
            kind = _MIDDLE if start else _FIRST
            pieces += [_HEAD.pack(_MAGIC, kind * _LIMIT + found - start), data[start:found]]
            start = found + 4
        found = data.find(_MAGIC, found + 4)
    head = _HEAD.pack(_MAGIC, (_LAST if start else _WHOLE) * _LIMIT + len(data) - start)
    return b"".join([*pieces, head, data[start:], bytes(-len(data) % 4)])


class Appender:
    """A new file that takes its name on `finish`, or when this process opens it for reading.

    It has no buffer that a forked child could flush.
    """

    def __init__(self, op: str, path: str) -> None:
        self.op, self.path, self.size = op, path, 0
        self._exit = contextlib.ExitStack()
        with file_errors(op, path):
            self._file = os.dup(self._exit.enter_context(atomic_write(path, 0)).fileno())
        self._close = weakref.finalize(self, os.close, self._file)
        self._close.atexit = False
        self._key = (os.getpid(), os.path.realpath(path))
        _unpublished[self._key] = self

    def append(self, data: bytes) -> None:
        done = 0
        with file_errors(self.op, self.path):
            while done < len(data):
                done += os.pwrite(self._file, memoryview(data)[done:], self.size + done)
        self.size += done

    def publish(self) -> None:
        _unpublished.pop(self._key, None)
        with file_errors(self.op, self.path), self._exit:
            os.ftruncate(self._file, self.size)  # A failed write may have left a piece.

    def finish(self) -> None:
        self.publish()
        self._close()

    def discard(self) -> None:
        _unpublished.pop(self._key, None)
        self._exit.__exit__(GeneratorExit, GeneratorExit(), None)
        self._close()


def _publish(path: str) -> None:
    """Programs rebind a writer's name to a reader, and so open the file before they close it."""
    if file := _unpublished.get((os.getpid(), os.path.realpath(path))):
        file.publish()


def table_rows(op: str, path: str) -> Iterator[tuple[str, list[str]]]:
    """Each line of a file of tab-separated text: how an error about it starts, and its fields."""
    with file_errors(op, path), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
            where = f"{op}: line {number} of {path}"
            if "\0" in line or len(line) == _LONGEST_LINE:
                raise MXValueError(f"{where} is not UTF-8 text of under 2^20 characters")
            if line.strip():
                yield where, line.strip().split("\t")


def read_index(
    path: str, records: RecordReader, key_type: Callable[[str], Any]
) -> Iterator[tuple[Any, int]]:
    """The keys and offsets of an index. The farthest record is checked, which shows a cut file."""
    _publish(path)
    farthest = -1
    for where, fields in table_rows(records.op, path):
        try:
            key, offset = fields
            entry = key_type(key), range(2**62).index(int(offset))
        except ValueError:
            raise MXValueError(
                f"{where} must have a key, a tab and an offset, but has {str(fields)[:80]}"
            ) from None
        farthest = max(farthest, entry[1])
        yield entry
    if farthest >= 0:
        records.end_of(farthest)
    elif records.size():
        raise MXValueError(f"{records.op}: {path} is empty, but {records.path} has records")
