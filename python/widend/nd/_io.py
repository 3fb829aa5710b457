"""Saving, loading and mapping arrays. The formats are imported on first use, since that is slow."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from widend import _arguments, _dtypes
from widend._arguments import Path, ShapeLike
from widend._errors import MXTypeError, MXValueError, error_prefix, file_errors
from widend._native import _runtime
from widend._native._handle import Handle

if TYPE_CHECKING:
    from widend.nd import NDArray


def save(fname: Path, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Saves arrays to a file.

    The file is replaced atomically: if the save fails, the old one is still whole. Lazy zeros
    become holes, which take no disk space and load as lazy zeros.

    Parameters
    ----------
    fname
        The path. Its suffix chooses the format: .safetensors, .npy, .npz, or else MXNet's .params.
    data
        An array, a list of arrays, or a dict of arrays by name.
    """
    from widend import _formats

    with error_prefix("save: `fname`:"):
        path = _arguments.path(fname)
    names = list(data) if isinstance(data, Mapping) else None
    if isinstance(data, Mapping):
        arrays = list(data.values())
    else:
        arrays = list(data) if isinstance(data, (list, tuple)) else [data]  # type: ignore[list-item]
    for name in names or []:
        if not isinstance(name, str):
            raise MXTypeError(f"save: names must be strings, not {name!r}")
    for key, array in zip(names or range(len(arrays)), arrays, strict=True):
        if not isinstance(array, Handle):
            raise MXTypeError(f"save: data[{key!r}] must be an NDArray, not {type(array).__name__}")
    entries = [_formats.Entry.of(array) for array in arrays]
    _formats.write("save", path, _formats.Catalog(entries, names))


def load(fname: Path, mmap_mode: str | None = None) -> Any:
    """Loads a file's arrays onto the CPU. Returns a dict if they have names, and else a list.

    Parameters
    ----------
    fname
        The path. The contents tell the format: .params, .safetensors, .npy or .npz.
    mmap_mode
        If given, the arrays stay in the file and are read as they are used: 'r' is read-only, 'r+'
        writes to the file, and 'c' keeps changes in memory. docs/files.md says which arrays cannot
        be mapped.
    """
    from widend._formats import loading, mappings, opened

    with error_prefix("load: `fname`:"):
        path = _arguments.path(fname)
    if mmap_mode is not None:
        with error_prefix("load: `mmap_mode`"):
            _arguments.choice(mmap_mode, mappings.MODES)
    with opened("load", path, writes=mmap_mode == "r+") as source:
        return loading.arrays_of(source, mmap_mode)


def load_frombuffer(buf: bytes) -> Any:
    """Loads arrays as `load` does, from `buf`, which holds the bytes of a file."""
    from widend._formats import loading, source_of

    with error_prefix("load_frombuffer: `buf`:"):
        size = memoryview(buf).nbytes
        file = io.BytesIO(buf)
    return loading.arrays_of(source_of(file, size, "load: the buffer"))


def memmap(path: Path, shape: ShapeLike, dtype: Any = "float32") -> NDArray:
    """Creates a .npy file of zeros, and returns an array that is mapped onto it.

    Writes to the array go to the file, and `flush` waits for them. The disk space is reserved now.
    To open an existing file, use `load` with `mmap_mode`.

    Parameters
    ----------
    path
        The new file. If it exists already, it is kept and the call is refused.
    shape
        The length of each axis. A lone integer makes a vector.
    dtype
        The dtype of the elements, float32 by default.
    """
    from widend._formats import atomic_files, mappings, npy

    with error_prefix("memmap: `path`:"):
        name = _arguments.path(path)
    with error_prefix("memmap: `shape`"):
        extents = tuple(_arguments.integers(shape))
    with error_prefix("memmap: `dtype`"):
        code = _arguments.dtype("float32" if dtype is None else dtype)
    with error_prefix("memmap:"):
        header = npy.header(_dtypes.NAMES[code], extents)
    if min(extents, default=0) < 0:
        raise MXValueError(f"memmap: the shape {extents} has a negative extent")
    size = len(header) + math.prod(extents) * _dtypes.item_size(code)
    advice = "open it with nd.load(path, mmap_mode='r+'), or remove it first"
    with file_errors("memmap", name), atomic_files.atomic_write(name, size, advice) as file:
        atomic_files.reserve(file, size)
        atomic_files.mark_as_mapped(file)
        file.write(header)
        file.flush()
        array: NDArray = _runtime.map_file(
            file.fileno(), len(header), extents, code, mappings.MODES.index("r+")
        )
    return array
