"""MXNetError's subclasses, one for each built-in error that callers may be catching."""

import contextlib
import errno
import os
import sys
import warnings
from collections.abc import Iterator
from typing import NoReturn

from widend.base import MXNetError


class MXValueError(MXNetError, ValueError):
    pass


class MXTypeError(MXNetError, TypeError):
    pass


class MXIndexError(MXNetError, IndexError):
    pass


class OutOfMemoryError(MXNetError, MemoryError):
    pass


class UnsupportedError(MXNetError, AttributeError):
    pass


class MXBufferError(MXNetError, BufferError):
    pass


class FileError(OSError, MXNetError):
    pass


class MissingFileError(FileNotFoundError, FileError):
    pass


class FilePermissionError(PermissionError, FileError):
    pass


class DiskFullError(FileError, MemoryError):
    """Neither memory nor the spill folder has room."""


# In the order of widend::ErrorKind.
_NATIVE = (
    MXNetError,
    MXValueError,
    MXTypeError,
    MXIndexError,
    OutOfMemoryError,
    FileError,
    DiskFullError,
    MXNetError,
)
_BAD_INPUT = (TypeError, ValueError, OverflowError, BufferError, MemoryError)
_FILE_ERRORS = {FileNotFoundError: MissingFileError, PermissionError: FilePermissionError}


def raise_native(kind: int, text: bytes) -> NoReturn:
    error, message = _NATIVE[kind], os.fsdecode(text)  # It may hold a path.
    raise error(errno.ENOSPC, message) if error is DiskFullError else error(message)


def as_mxnet_error(error: Exception, message: str) -> MXNetError:
    """An error of ours with `message`, and of the same built-in kind as `error`."""
    for ours in (MXTypeError, MXIndexError, OutOfMemoryError):
        if isinstance(error, ours.__bases__[1]):
            return ours(message)
    return MXValueError(message)


class error_prefix:
    """Within it, a built-in error about bad input becomes an MXNetError that starts with `prefix`.

    It is a class because indexing enters one, and a generator would take three times as long.
    """

    __slots__ = ("_prefix",)

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if (
            error is not None
            and isinstance(error, _BAD_INPUT)
            and not isinstance(error, MXNetError)
        ):
            raise as_mxnet_error(error, f"{self._prefix} {str(error) or 'is too large'}") from None


@contextlib.contextmanager
def file_errors(op: str, path: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        ours = _FILE_ERRORS.get(type(error), FileError)
        raise ours(error.errno, f"{op}: {error.strerror or error}", path) from None


def warn(message: str, category: type[Warning]) -> None:
    """Warns at the user's own line, however deep in this package the call is."""
    package = os.path.dirname(__file__) + os.sep
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
