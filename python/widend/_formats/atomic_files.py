"""Replacing files atomically, so that a reader never sees one that is half written."""

import contextlib
import errno
import fcntl
import gc
import os
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO

from widend._formats import permissions
from widend._native import _runtime

# Linux's `struct flock`, and the byte whose lock marks a mapped file: far past any file's end.
_LOCK, _MARK = struct.Struct("hhqqi4x"), 2**62


def _require_space(disk: os.statvfs_result, size: int) -> None:
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and size > free:
        raise OSError(errno.ENOSPC, f"the file needs {size} bytes, but the disk has {free} free")


def reserve(file: BinaryIO, size: int) -> None:
    """Makes sure of a file's disk space. On a full disk, a write to a mapped hole is fatal."""
    missing = size - os.fstat(file.fileno()).st_blocks * 512
    if missing <= 0:
        return
    _require_space(os.fstatvfs(file.fileno()), missing)
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.truncate(size)


def _lock(file: int, command: int, kind: int) -> tuple[int, ...]:
    return _LOCK.unpack(fcntl.fcntl(file, command, _LOCK.pack(kind, os.SEEK_SET, _MARK, 1, 0)))


def mark_as_mapped(file: BinaryIO) -> None:
    """Takes a lock that tells other processes that the file is mapped, until it no longer is."""
    with contextlib.suppress(AttributeError, OSError):
        _lock(file.fileno(), fcntl.F_OFD_SETLK, fcntl.F_RDLCK)


def _is_mapped(path: str, status: os.stat_result) -> bool:
    if _runtime.is_mapped_for_writing(status.st_dev, status.st_ino):
        return True
    with contextlib.suppress(AttributeError, OSError), open(path, "rb", buffering=0) as file:
        kind, _, start, *_ = _lock(file.fileno(), fcntl.F_OFD_GETLK, fcntl.F_WRLCK)
        return kind != fcntl.F_UNLCK and start == _MARK
    return False


def _check_target(path: str) -> os.stat_result | None:
    """Raises if the file cannot safely be replaced. Returns its status, or None if it is new."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "this is not a regular file")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if _is_mapped(path, status):
        gc.collect()  # Arrays that only a cycle keeps can write nothing more.
        if _is_mapped(path, status):
            raise OSError(
                errno.EBUSY,
                "an array of this process or another is mapped on the file, and its writes would "
                "no longer reach it; use its flush(), or first delete it and its views",
            )
    return status


def sync_folder(folder: str) -> None:
    """Waits until its names are on the disk, if it can be read and its file system can tell."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise
    finally:
        os.close(descriptor)


def _open_unnamed(folder: int) -> int | None:
    """A file that vanishes with the process, where the system can later give it a name."""
    with contextlib.suppress(AttributeError, OSError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=folder)
    return None


def _link_exclusive(temporary: str, folder: int, path: str) -> None:
    """Gives a temporary file its name. Unlike a rename, it fails if that name now exists."""
    try:
        os.link(temporary, path, src_dir_fd=folder)
    except OSError:  # Or the file system has no hard links.
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
        os.replace(temporary, path, src_dir_fd=folder)


@contextlib.contextmanager
def atomic_write(path: str, size: int, if_exists: str | None = None) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only if the block ends without an error.

    With `if_exists`, a file that is there already is kept, and the error gives that advice.
    """
    path = os.path.realpath(path)
    if if_exists and os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, f"the file exists already; {if_exists}")
    _require_space(os.statvfs(os.path.dirname(path)), size)
    old = _check_target(path)
    temporary = f".widend-{os.urandom(8).hex()}.tmp"
    folder = os.open(os.path.dirname(path), getattr(os, "O_PATH", os.O_RDONLY))
    try:
        unnamed = _open_unnamed(folder)
        flags, mode = os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600 if old else 0o666
        descriptor = os.open(temporary, flags, mode, dir_fd=folder) if unnamed is None else unnamed
        with open(descriptor, "r+b") as file:
            if old:
                permissions.copy(path, old, descriptor)
            yield file
            file.flush()
            os.fsync(descriptor)
            if unnamed is not None:
                os.link(f"/proc/self/fd/{unnamed}", temporary, dst_dir_fd=folder)
        if if_exists:
            _link_exclusive(temporary, folder, path)
        else:
            _check_target(path)  # It may have been mapped in the meantime.
            os.replace(temporary, path, src_dir_fd=folder)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        os.close(folder)
    sync_folder(os.path.dirname(path))
