"""Saving and loading arrays."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from widend._errors import BadType, blame, file_errors
from widend.nd import _params
from widend.nd._ndarray import NDArray

Path = str | os.PathLike[str]


def _path(fname: Path, op: str) -> str:
    with blame(f"{op}: `fname`:"):
        path = os.fsdecode(fname)
        if "\0" in path:
            raise ValueError("a path cannot hold a null character")
        return path


def _check_target(path: str, size: int) -> int | None:
    """Refuses what would fail or do harm. Returns the permissions of the file to be replaced."""
    disk = os.statvfs(os.path.dirname(path))
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and size > free:
        raise OSError(errno.ENOSPC, f"the file needs {size} bytes, but the disk has {free} free")
    if not os.path.exists(path):
        return None
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "this is not a regular file")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return stat.S_IMODE(mode)


def _replace(path: str, size: int, chunks: Iterable[bytes | memoryview]) -> None:
    """Writes beside the file and renames, so that it is always either the old one or the new."""
    path = os.path.realpath(path)
    mode = _check_target(path, size)
    temporary = os.path.join(os.path.dirname(path), f".widend-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def save(fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Saves an array, a list of them or a dict of them in MXNet's .params format.

    The file is replaced atomically: if the save fails, the old one is still whole.
    """
    path = _path(fname, "save")
    names = list(data) if isinstance(data, Mapping) else []
    if isinstance(data, Mapping):
        arrays = list(data.values())
    else:
        arrays = list(data) if isinstance(data, (list, tuple)) else [data]  # type: ignore[list-item]
    for name in names:
        if not isinstance(name, str):
            raise BadType(f"save: names must be strings, not {name!r}")
    for key, array in zip(names or range(len(arrays)), arrays, strict=True):
        if not isinstance(array, NDArray):
            raise BadType(f"save: data[{key!r}] must be an NDArray, not {type(array).__name__}")
    with blame("save:"):
        size, chunks = _params.encode(arrays, names)
    with file_errors("save", path):
        _replace(path, size, chunks)


def load(fname: Path) -> Any:
    """The arrays of a .params file, on the CPU: a dict if they have names, and else a list."""
    path = _path(fname, "load")
    with file_errors("load", path), open(path, "rb") as file:
        return _params.decode(file, os.fstat(file.fileno()).st_size, repr(path))


def load_frombuffer(buf: bytes) -> Any:
    """Like `load`, from a file's bytes."""
    with blame("load_frombuffer: `buf`:"):
        size = memoryview(buf).nbytes
        file = io.BytesIO(buf)
    return _params.decode(file, size, "the buffer")
