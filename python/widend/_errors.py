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
    """An argument has a value that the call cannot take."""


class MXTypeError(MXNetError, TypeError):
    """An argument has a type or a dtype that the call cannot take."""


class MXIndexError(MXNetError, IndexError):
    """An index or an id is out of range."""


class MXKeyError(MXNetError, KeyError):
    """Nothing has the name that was asked for."""

    __str__ = MXNetError.__str__


class MXAssertionError(MXValueError, AssertionError):
    """A bad value, where programs may expect MXNet's AssertionError."""


class OutOfMemoryError(MXNetError, MemoryError):
    """The work would not fit in memory."""


class UnsupportedError(MXNetError, AttributeError):
    """A part of MXNet was asked for that widend does not offer."""


class MXBufferError(MXNetError, BufferError):
    """An array cannot be shared with another library in the way that it asked."""


class FileError(OSError, MXNetError):
    """The system refused to read or write a file."""


class MissingFileError(FileNotFoundError, FileError):
    """A file or its folder does not exist."""


class FilePermissionError(PermissionError, FileError):
    """This process may not read or write a file."""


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
    """The MXNetError with `message` that is also the built-in kind of error that `error` is."""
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


@contextlib.contextmanager
def native_error_prefix(prefix: str) -> Iterator[None]:
    """Like `error_prefix`, for the errors of the C++ side, which are MXNetErrors already."""
    try:
        yield
    except MXNetError as error:
        raise type(error)(f"{prefix} {error}") from None
