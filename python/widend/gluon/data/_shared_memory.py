"""Passing objects between processes in files of shared memory.

Such a file has no name, so the system frees it with its last descriptor or mapping, however the
processes end. It is not in /dev/shm, and is filled by `write`, which reports a lack of room where
a mapping would raise SIGBUS.
"""

import io
import mmap
import os
import pickle
import socket
import struct
import tempfile
from multiprocessing.reduction import ForkingPickler
from typing import Any, BinaryIO

import numpy as np

from widend import _dtypes, nd
from widend._formats.mappings import MODES
from widend._native import _runtime
from widend.context import Context

_NUMBER = struct.Struct("q")
# Smaller arrays are copied out, since a process may have only some 65,000 mappings.
_MAPPED_FROM = 2**20


def _rebuild(data: Any, dtype: Any, shape: tuple[int, ...], device: int) -> nd.NDArray:
    values = np.frombuffer(data, dtype).reshape(shape)
    return nd.from_numpy(values).as_in_context(Context("cpu", device))


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        plain = (
            type(value) is nd.NDArray
            and value.size
            and value.context.device_type == "cpu"
            and not value._is_mask
            and _runtime.nonzero_runs(value) is None
        )
        if not plain:
            return NotImplemented
        data = pickle.PickleBuffer(np.asarray(value).reshape(-1).view("uint8").data)
        return _rebuild, (data, value.dtype, value.shape, value.context.device_id)


def _new_file() -> BinaryIO:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("widend-batch"), "r+b")
    return tempfile.TemporaryFile()


def store(value: Any) -> BinaryIO:
    """A file of the arrays' bytes, then a pickle of the rest, then that pickle's offset."""
    body, spans = io.BytesIO(), []
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(body, 5, buffer_callback=buffers.append)
    pickler.dispatch_table = ForkingPickler(io.BytesIO()).dispatch_table
    pickler.dump(value)
    file = _new_file()
    try:
        for data in map(pickle.PickleBuffer.raw, buffers):
            if len(data) >= _MAPPED_FROM:
                file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
            spans.append((file.tell(), file.write(data)))
        start = file.tell()
        pickle.dump((spans, body.getvalue()), file, 5)
        file.write(_NUMBER.pack(start))
        file.flush()
    except BaseException:
        file.close()
        raise
    return file


def _bytes_at(file: BinaryIO, offset: int, size: int) -> Any:
    if size < _MAPPED_FROM:
        file.seek(offset)
        return np.frombuffer(file.read(size), "uint8").copy()
    code, private = _dtypes.CODES["uint8"], MODES.index("c")
    return np.asarray(_runtime.map_file(file.fileno(), offset, (size,), code, private))


def load(file: BinaryIO) -> Any:
    file.seek(-_NUMBER.size, os.SEEK_END)
    file.seek(*_NUMBER.unpack(file.read()))
    spans, body = pickle.load(file)
    return pickle.loads(body, buffers=[_bytes_at(file, *span) for span in spans])


def send(channel: socket.socket, number: int, file: BinaryIO) -> None:
    channel.sendmsg(
        [_NUMBER.pack(number)],
        [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", file.fileno()))],
        socket.MSG_NOSIGNAL,
    )


def receive(channel: socket.socket) -> tuple[int, BinaryIO]:
    message, descriptors, _, _ = socket.recv_fds(channel, _NUMBER.size, 1)
    if not message:
        raise EOFError
    if not descriptors:
        raise OSError("a batch was lost, because this process has too many open files")
    return _NUMBER.unpack(message)[0], open(descriptors[0], "rb")
