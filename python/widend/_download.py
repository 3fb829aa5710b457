"""Fetching a file. It appears whole and verified, or not at all."""

import errno
import hashlib
import http.client
import os
import ssl
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

from widend._errors import FileError, MXAssertionError, file_errors
from widend._formats.atomic_files import atomic_write
from widend._progress import Bar

_TIMEOUT_SECONDS, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 60, 0.05, 5
_CHUNK_BYTES = 2**20
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EBUSY, errno.EINVAL)


class _HashError(FileError, UserWarning):
    """MXNet raises a UserWarning here."""


def last_part(url: str) -> str:
    return urllib.parse.urlsplit(url).path.rpartition("/")[2]


def check_request(name: str, retries: int) -> None:
    if os.path.basename(name) in ("", ".", "..") or retries < 0:
        raise MXAssertionError(
            f"download: needs a file's name and `retries` >= 0, not {name!r} and {retries}"
        )


def _receive(response: Any, path: str, sha1: str | None) -> None:
    length = response.headers.get("Content-Length")
    size, digest = int(length) if length else None, hashlib.sha1(usedforsecurity=False)
    with atomic_write(path, size or 0) as file, Bar(os.path.basename(path)) as bar:
        while chunk := response.read1(_CHUNK_BYTES):
            file.write(chunk)
            digest.update(chunk)
            bar.show(file.tell() / size if size else None)
        if size not in (None, file.tell()):
            raise OSError(f"only {file.tell()} of {size} bytes came")
        if sha1 and digest.hexdigest() != sha1.lower():
            raise _HashError(f"its SHA-1 is {digest.hexdigest()}, and not {sha1}")


def _is_lasting(error: Exception) -> bool:
    """Whether another try would fail in the same way."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code < 500 and error.code not in (408, 429)
    if isinstance(error, urllib.error.URLError):
        return isinstance(error.reason, (str, ssl.SSLCertVerificationError, FileNotFoundError))
    is_of_disk = getattr(error, "errno", None) in _DISK_ERRORS
    return isinstance(error, (ValueError, http.client.InvalidURL)) or is_of_disk


def fetch(
    url: str, path: str, retries: int, sha1: str | None = None, verify_ssl: bool = True
) -> None:
    with file_errors("download", path):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    context = None
    if not verify_ssl:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for attempt in range(retries + 1):
        try:
            quoted = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
            request = urllib.request.Request(quoted, headers={"User-Agent": "widend"})
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as got:
                _receive(got, path, sha1)
            return
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError):
                error.close()
            if attempt == retries or _is_lasting(error):
                kind = _HashError if isinstance(error, _HashError) else FileError
                raise kind(
                    f"download: cannot fetch {url}: {error}. If you have the file, put it at {path}"
                ) from None
        time.sleep(min(_FIRST_PAUSE_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS))
