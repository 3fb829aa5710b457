"""Saving sharded bags: replacing the checkpoint in a folder, and touching nothing else there."""

import contextlib
import errno
import json
import os
import shutil
import stat
from collections.abc import Mapping, Sequence

from widend import _formats
from widend._errors import MXValueError, file_errors
from widend._formats import atomic_files
from widend._formats.catalog import Part
from widend.base import MXNetError
from widend.embedding import _checkpoint, _manifest
from widend.embedding._manifest import Manifest
from widend.embedding._reader import Reader


def current_token(op: str, folder: str) -> str | None:
    """The token of the folder's checkpoint, if any. Raises if a save would replace another file."""
    path = os.path.join(folder, _manifest.NAME)
    with file_errors(op, path):
        if not os.path.lexists(path):
            return None
        # Through a link, a save would replace the manifest of another folder.
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file, contextlib.suppress(ValueError, RecursionError):
                fields = json.load(file)
                if isinstance(fields, dict) and fields.get("format") == _manifest.FORMAT:
                    return str(fields.get("token"))
        raise FileExistsError(
            errno.EEXIST,
            "this is not the manifest of sharded bags, and a save would replace it; choose "
            "another folder, or remove it",
        )


def _inherit_permissions(path: str, models: Sequence[str]) -> None:
    """A file takes the owner, group and mode of the one that it replaces, so it is given one."""
    model = next(filter(os.path.isfile, models), None)
    if model is not None:
        try:
            os.link(model, path)
        except OSError:
            open(path, "xb").close()
            with contextlib.suppress(OSError):
                os.chown(path, -1, os.stat(model).st_gid)
            shutil.copymode(model, path)


def write_part(
    op: str,
    folder: str,
    manifest: Manifest,
    rank: int,
    tensors: Mapping[str, Part],
    metadata: Mapping[str, str],
) -> None:
    path = manifest.part_path(folder, rank)
    with file_errors(op, folder):
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        if token := current_token(op, folder):
            names = [f"{token}-rank{own}.safetensors" for own in (rank, 0)]
            names = [*filter(_manifest.PART_NAME.fullmatch, names), _manifest.NAME]
            _inherit_permissions(path, [os.path.join(folder, name) for name in names])
        _checkpoint.write(op, path, tensors, {**metadata, **manifest.part_metadata(rank)})


def remove_part(folder: str, manifest: Manifest, rank: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(manifest.part_path(folder, rank))


def _is_part(op: str, path: str) -> bool:
    """Whether a file is a checkpoint's part, by its contents, since a name proves nothing."""
    with contextlib.suppress(MXNetError), _formats.opened(op, path) as source:
        return Reader(source).metadata.get("format") == _manifest.PART_FORMAT
    return False


def commit(op: str, folder: str, manifest: Manifest) -> None:
    """Makes the parts the folder's checkpoint, and then removes those of earlier saves."""
    text = manifest.encode()
    try:
        with file_errors(op, folder):
            present = set(os.listdir(folder))
            for rank in range(manifest.ranks):
                if os.path.basename(manifest.part_path(folder, rank)) not in present:
                    raise MXValueError(
                        f"{op}: rank 0 does not see rank {rank}'s part in {folder!r}; all "
                        "ranks must share that folder"
                    )
            replaced = current_token(op, folder)
            with atomic_files.atomic_write(os.path.join(folder, _manifest.NAME), len(text)) as file:
                file.write(text)
    except Exception:
        with contextlib.suppress(MXNetError):
            if current_token(op, folder) != manifest.token:
                for rank in range(manifest.ranks):
                    remove_part(folder, manifest, rank)
        raise
    for name in present:
        match, path = _manifest.PART_NAME.fullmatch(name), os.path.join(folder, name)
        if match and match[1] != manifest.token and (match[1] == replaced or _is_part(op, path)):
            with contextlib.suppress(OSError):
                os.unlink(path)
