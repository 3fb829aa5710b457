"""Saving and loading arrays."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

from widend._errors import BadType, blame, file_errors
from widend._whole_files import Path, checked_path, replace
from widend.nd import _params
from widend.nd._ndarray import NDArray


def save(fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Saves an array, a list of them or a dict of them in MXNet's .params format.

    The file is replaced atomically: if the save fails, the old one is still whole.
    """
    path = checked_path(fname, "save: `fname`:")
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
        replace(path, size, chunks)


def load(fname: Path) -> Any:
    """The arrays of a .params file, on the CPU: a dict if they have names, and else a list."""
    path = checked_path(fname, "load: `fname`:")
    with file_errors("load", path), open(path, "rb") as file:
        return _params.decode(file, os.fstat(file.fileno()).st_size, repr(path))


def load_frombuffer(buf: bytes) -> Any:
    """Like `load`, from a file's bytes."""
    with blame("load_frombuffer: `buf`:"):
        size = memoryview(buf).nbytes
        file = io.BytesIO(buf)
    return _params.decode(file, size, "the buffer")
