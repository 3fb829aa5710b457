"""Writing files so that they are always whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from widend import _arguments
from widend._errors import blame

Path = str | os.PathLike[str]


def checked_path(fname: Path, blamed: str) -> str:
    with blame(blamed):
        return _arguments.path(fname)


def _require_room(disk: os.statvfs_result, size: int) -> None:
    free = disk.f_bavail * disk.f_frsize
    if disk.f_blocks and size > free:
        raise OSError(errno.ENOSPC, f"the file needs {size} bytes, but the disk has {free} free")


def reserve(file: BinaryIO, size: int) -> None:
    """Makes sure of a file's disk space. On a full disk, a write to a mapped hole is fatal."""
    missing = size - os.fstat(file.fileno()).st_blocks * 512
    if missing <= 0:
        return
    _require_room(os.fstatvfs(file.fileno()), missing)
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.truncate(size)


def _check_target(path: str, size: int) -> int | None:
    """Refuses what would fail or do harm. Returns the permissions of the file to be replaced."""
    _require_room(os.statvfs(os.path.dirname(path)), size)
    if not os.path.exists(path):
        return None
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "this is not a regular file")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return stat.S_IMODE(mode)


def _open_unnamed(folder: int) -> int | None:
    """A file that vanishes with the process, where the system can later give it a name."""
    with contextlib.suppress(AttributeError, OSError):
        if os.path.isdir("/proc/self/fd"):
            return os.open(".", os.O_TMPFILE | os.O_RDWR, 0o666, dir_fd=folder)
    return None


@contextlib.contextmanager
def replacing(path: str, size: int) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only if the block ends without an error."""
    path = os.path.realpath(path)
    mode = _check_target(path, size)
    temporary = f".widend-{os.urandom(8).hex()}.tmp"
    folder = os.open(os.path.dirname(path), getattr(os, "O_PATH", os.O_RDONLY))
    try:
        unnamed = _open_unnamed(folder)
        flags = os.O_CREAT | os.O_EXCL | os.O_RDWR
        descriptor = os.open(temporary, flags, 0o666, dir_fd=folder) if unnamed is None else unnamed
        with open(descriptor, "r+b") as file:
            if mode is not None:
                os.fchmod(descriptor, mode)
            yield file
            file.flush()
            os.fsync(descriptor)
            if unnamed is not None:
                os.link(f"/proc/self/fd/{unnamed}", temporary, dst_dir_fd=folder)
        os.replace(temporary, path, src_dir_fd=folder)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
        raise
    finally:
        os.close(folder)
