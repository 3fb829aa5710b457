"""The files of public datasets, which are fetched unless they are at hand with the right SHA-1."""

import os
import posixpath
import shutil
import tarfile
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO

from widend import base
from widend._arguments import Path
from widend._errors import MXValueError, file_errors
from widend._formats.atomic_files import atomic_write
from widend.gluon import utils

File = tuple[str, str]  # Its name and its SHA-1.


def folder(root: Path | None, namespace: str) -> Path:
    return os.path.join(base.data_dir(), "datasets", namespace) if root is None else root


def _is_at_hand(root: str, file: File) -> bool:
    path = os.path.join(root, file[0])
    return os.path.isfile(path) and utils.check_sha1(path, file[1])


def fetch(root: str, namespace: str, file: File) -> str:
    url = utils._get_repo_file_url(f"gluon/dataset/{namespace}", file[0])
    return str(utils.download(url, path=os.path.join(root, file[0]), sha1_hash=file[1]))


def _members(path: str) -> Iterator[tuple[str, IO[bytes]]]:
    if path.endswith(".zip"):
        with zipfile.ZipFile(path) as zipped:
            yield from ((name, zipped.open(name)) for name in zipped.namelist())
    else:
        with tarfile.open(path) as tar:
            for member in tar:
                if member.isfile() and (source := tar.extractfile(member)):
                    yield member.name, source


def extract(op: str, root: str, namespace: str, archive: File, files: Sequence[File]) -> list[str]:
    """The paths of `files`. Only they are taken from the archive, and its folders are ignored."""
    if missing := {file[0]: file for file in files if not _is_at_hand(root, file)}:
        for name, source in _members(fetch(root, namespace, archive)):
            if (name := posixpath.basename(name)) in missing:
                path = os.path.join(root, name)
                with file_errors(op, path), source, atomic_write(path, 0) as target:
                    shutil.copyfileobj(source, target)
        for file in missing.values():
            if not _is_at_hand(root, file):
                raise MXValueError(f"{op}: {archive[0]} has no {file[0]} with the SHA-1 {file[1]}")
    return [os.path.join(root, name) for name, _ in files]
