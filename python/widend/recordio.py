"""MXNet's RecordIO files, which hold a sequence of byte strings, such as labelled images."""

import multiprocessing
import multiprocessing.util
import numbers
import operator
import os
import struct
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from widend import _arguments, _errors, _opencv
from widend._arguments import Path
from widend._formats import records as _records
from widend.base import MXNetError

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]

_IR_FORMAT = "<IfQQ"
_IR_SIZE = struct.calcsize(_IR_FORMAT)
_inherited: list[_records.Appender] = []


def _finish(files: list[_records.Appender], owner: int) -> None:
    if os.getpid() != owner:
        _inherited.extend(files)  # Dropping them would remove the parent's temporary files.
        return
    for file in files:
        file.finish()


def _child_start() -> FrameType | None:
    """The call that runs this child of `multiprocessing`. In Python 3.13, for one, it handles an
    error before any exit handler runs, so only its `exitcode` tells of one."""
    main = sys._current_frames().get(threading.main_thread().ident or 0)
    start = multiprocessing.process.BaseProcess._bootstrap.__code__  # type: ignore[attr-defined]
    return next((frame for frame, _ in traceback.walk_stack(main) if frame.f_code is start), None)


def _finish_unclosed(files: list[_records.Appender], owner: int, start: FrameType | None) -> None:
    """A program that ends in an error has not written all that it meant to."""
    is_ending = not threading.main_thread().is_alive() and not hasattr(sys, "ps1")
    is_in_error = is_ending and hasattr(sys, "last_value")
    is_in_error |= bool(start and start.f_locals.get("exitcode"))
    while files and os.getpid() == owner and is_in_error:
        files.pop().discard()
    _finish(files, owner)


def _finish_in_child(release: weakref.finalize, files: list[_records.Appender]) -> None:  # type: ignore[type-arg]
    error = sys.exc_info()[1]
    has_failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
    while files and release.alive and has_failed:
        files.pop().discard()
    release()


def _as_bytes(op: str, name: str, value: Any) -> bytes:
    with _errors.error_prefix(f"{op}: `{name}` must be bytes:"):
        return value if isinstance(value, bytes) else bytes(memoryview(value))


class MXRecordIO:
    """The file `uri`, which is read from its start if `flag` is 'r', and written if it is 'w'.

    A written file takes its name when it is closed or dropped, or when Python exits. An error in
    a `with` block, or one that ends the program, leaves the old file. A reader that is pickled or
    forked starts anew.
    """

    def __init__(self, uri: Path, flag: str) -> None:
        self._op = type(self).__name__
        self.uri = _arguments.checked_path(uri, f"{self._op}: `uri`:")
        with _errors.error_prefix(f"{self._op}: `flag`"):
            self.writable = bool(_arguments.choice(flag, ("r", "w")))
        self.flag, self.is_open = flag, False
        self.pid: int | None = None
        self.open()

    def _written_paths(self) -> list[str]:
        return [self.uri]

    def open(self) -> None:
        """Opens the file at its start. For writing, that begins an empty one."""
        self.close()
        if self.writable:
            self._files = [_records.Appender(self._op, path) for path in self._written_paths()]
            start = _child_start() if multiprocessing.parent_process() else None
            self._release: Any = weakref.finalize(
                self, _finish_unclosed, self._files, os.getpid(), start
            )
            if multiprocessing.parent_process():  # Such a process may skip Python's exit handlers.
                multiprocessing.util.Finalize(
                    None, _finish_in_child, (self._release, self._files), exitpriority=0
                )
        else:
            self._reader = _records.RecordReader(self._op, self.uri)
            self._release = self._reader.close
        self._position, self.pid, self.is_open = 0, os.getpid(), True

    def close(self) -> None:
        """Closes the file, if it is open."""
        if self.is_open:
            self.is_open, self.pid = False, None
            if not self.writable:
                self._release()
            elif pending := self._release.detach():
                _finish(*pending[2][:2])

    def reset(self) -> None:
        """Closes the file and opens it again."""
        self.open()

    def __enter__(self) -> "MXRecordIO":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind and self.writable and self.pid == os.getpid():
            while self._files:
                self._files.pop().discard()
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise _errors.MXTypeError(
                f"{self._op}: {self.uri} is being written, and cannot be pickled"
            )
        own = ("_files", "_reader", "_release")
        return {name: value for name, value in vars(self).items() if name not in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_open=False)
        if state["is_open"]:
            self.open()

    def _require(self, method: str, flag: str) -> None:
        if not self.is_open or self.flag != flag:
            state = f"was opened with '{self.flag}'" if self.is_open else "is closed"
            raise _errors.MXAssertionError(f"{self._op}.{method}: {self.uri} {state}")
        if self.pid != os.getpid():
            if self.writable:
                raise MXNetError(f"{self._op}.{method}: another process is writing {self.uri}")
            self._position, self.pid = 0, os.getpid()

    def write(self, buf: bytes) -> None:
        """Appends the record `buf`, which must have fewer than 2^29 bytes."""
        self._require("write", "w")
        op = f"{self._op}.write"
        self._files[0].append(_records.encode(op, _as_bytes(op, "buf", buf)))

    def read(self) -> bytes | None:
        """Returns the next record, or None at the file's end."""
        self._require("read", "r")
        return None if self._position == self._reader.size() else self._read_at(self._position)

    def _read_at(self, offset: int) -> bytes:
        self._require("read", "r")
        record, self._position = self._reader.read(offset)
        return record


class MXIndexedRecordIO(MXRecordIO):
    """The file `uri` with its index `idx_path`, so that records are found by key.

    `flag` is 'r' or 'w', and `key_type` makes a key from its text. `keys` lists the keys, and `idx`
    maps them to offsets. Threads may call `read_idx` at the same time.
    """

    def __init__(
        self, idx_path: Path, uri: Path, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path = _arguments.checked_path(idx_path, f"{type(self).__name__}: `idx_path`:")
        self.key_type = key_type
        super().__init__(uri, flag)

    def _written_paths(self) -> list[str]:
        if os.path.realpath(self.uri) == os.path.realpath(self.idx_path):
            raise _errors.MXValueError(f"{self._op}: `idx_path` and `uri` are both {self.uri}")
        return [self.uri, self.idx_path]

    def open(self) -> None:
        super().open()
        self.idx: dict[Any, int] = {}
        if not self.writable:
            for key, offset in _records.read_index(self.idx_path, self._reader, self.key_type):
                if self.idx.setdefault(key, offset) != offset:
                    raise _errors.MXValueError(
                        f"{self._op}: {self.idx_path} gives the key {key!r} to two records"
                    )
        self.keys = list(self.idx)

    def _offset(self, key: Any) -> int:
        if key not in self.idx:
            raise _errors.MXKeyError(f"{self._op}: {self.idx_path} has no key {key!r}")
        return self.idx[key]

    def seek(self, idx: Any) -> None:
        """Makes the record with the key `idx` the next to be read."""
        self._require("seek", "r")
        self._position = self._offset(idx)

    def tell(self) -> int:
        """Returns the offset of the next record that is written or read."""
        self._require("tell", self.flag)
        return self._files[0].size if self.writable else self._position

    def read_idx(self, idx: Any) -> bytes:
        """Returns the record with the key `idx`."""
        return self._read_at(self._offset(idx))

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Appends the record `buf` under the new key `idx`."""
        self._require("write_idx", "w")
        with _errors.error_prefix(f"{self._op}.write_idx: `idx`:"):
            key = self.key_type(idx)
            text = str(key)
            if isinstance(key, int) and _arguments.is_number(idx) and key != idx:
                raise ValueError(f"{idx} is not a whole number")
            if key in self.idx:
                raise ValueError(f"an earlier record has the key {key!r}")
            if not text or text != text.strip() or any(mark in text for mark in "\t\r\n\0"):
                raise ValueError(f"a line of the index cannot hold the key {text!r}")
            line = f"{text}\t{(offset := self.tell())}\n".encode()
        self.write(buf)
        self._files[1].append(line)
        self.idx[key] = offset
        self.keys.append(key)


class IRHeader(NamedTuple):
    """What comes before an image in a record.

    `label` is a number or an array, and `flag` is that array's length, which `pack` fills in.
    `id` and `id2` are integers from 0 to 2^64 - 1.
    """

    flag: int
    label: Any
    id: int
    id2: int


def _stored_labels(label: Any) -> Any:
    """As float32, which may round fractions but not ids."""
    given = np.array(label if isinstance(label, (list, tuple)) else np.asarray(label), dtype=object)
    with np.errstate(over="ignore"):
        stored = given.astype("<f4").ravel()
    for value, kept in zip(given.flat, stored.tolist(), strict=True):
        value = _arguments.exact_number(value.asscalar() if hasattr(value, "asscalar") else value)
        is_id = isinstance(value, int) or (value.is_integer() and abs(value) <= 2**53)
        if value != kept and (is_id or np.isinf(kept)):
            raise ValueError(
                f"is stored as float32, which would change {value} to {kept}; `id` and `id2` hold "
                "integers exactly"
            )
    return stored


def pack(header: Any, s: bytes) -> bytes:
    """Returns a record of the `IRHeader` `header` and the bytes `s`."""
    with _errors.error_prefix("pack: `header` must have a flag, a label and two ids:"):
        _, label, *ids = IRHeader(*header)
    with _errors.error_prefix("pack: the label"):
        labels = _stored_labels(label)
    with _errors.error_prefix(f"pack: the ids {ids} must be integers from 0 to 2^64 - 1:"):
        tail = b"".join(operator.index(own).to_bytes(8, "little") for own in ids)
    if isinstance(label, numbers.Number):
        return bytes(4) + bytes(labels.tobytes()) + tail + _as_bytes("pack", "s", s)
    head = struct.pack("<If", len(labels), 0)
    return head + tail + bytes(labels.tobytes()) + _as_bytes("pack", "s", s)


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """Returns the header of the record `s`, and the bytes after it."""
    s = _as_bytes("unpack", "s", s)
    end = _IR_SIZE + 4 * int.from_bytes(s[:4], "little")
    if len(s) < end:
        raise _errors.MXValueError(
            f"unpack: the record has {len(s)} bytes, but its header needs {end}"
        )
    header = IRHeader(*struct.unpack_from(_IR_FORMAT, s))
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _IR_SIZE).copy())
    return header, s[end:]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Returns a record of `header` and the pixels `img`, in BGR order, encoded as `img_fmt`.

    `quality` is JPEG's, up to 100, or PNG's level of compression, up to 9.
    """
    with _errors.error_prefix("pack_img: `img`, `quality` or `img_fmt`:"):
        pixels, quality, kind = np.asarray(img), _arguments.integer(quality), str.lower(img_fmt)
        if pixels.dtype != np.uint8 and not (pixels.dtype == np.uint16 and kind == ".png"):
            rounded = np.rint(pixels.astype("float64"))
            if not ((rounded >= 0) & (rounded <= 255)).all():
                raise ValueError(f"pixels go from 0 to 255, not {pixels.min()} to {pixels.max()}")
            pixels = rounded.astype("uint8")
    with _opencv.opencv("pack_img") as cv2:
        jpeg, png = (
            [cv2.IMWRITE_JPEG_QUALITY, quality],
            [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)],
        )
        done, data = cv2.imencode(
            kind, pixels, {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(kind)
        )
    if not done:
        raise _errors.MXValueError(
            f"pack_img: {img_fmt} cannot hold an image of shape {pixels.shape}"
        )
    return pack(header, data.tobytes())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, _opencv.Pixels]:
    """Returns the header of the record `s`, and its image as a NumPy array in BGR order.

    `iscolor` is 1 for colour, 0 for grey, and -1 for the channels that were stored.
    """
    header, data = unpack(s)
    return header, _opencv.decode("unpack_img", data, int(iscolor))
