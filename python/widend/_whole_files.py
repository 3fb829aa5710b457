"""Writing files so that they are always whole."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable

from widend._errors import blame

Path = str | os.PathLike[str]


def checked_path(fname: Path, blamed: str) -> str:
    with blame(blamed):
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


def replace(path: str, size: int, chunks: Iterable[bytes | memoryview]) -> None:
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
