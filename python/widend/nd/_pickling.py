"""Pickles. One holds this module's `restore`, a version, the device and a file's bytes.

The file is .params, or for a complex array .npy.
"""

import io
from typing import Any

from widend import _dtypes
from widend._errors import BadValue
from widend._formats import Catalog, Entry, npy, params
from widend.context import Context
from widend.nd._files import load_frombuffer
from widend.nd._ndarray import NDArray

_VERSION = 1


def reduce(array: NDArray) -> tuple[Any, ...]:
    _, write = (npy if array.dtype.__name__ in _dtypes.COMPLEX else params).encode(
        Catalog([Entry.of(array)], None)
    )
    write(file := io.BytesIO())
    contents = file.getvalue()
    return restore, (_VERSION, array.context.device_type, array.context.device_id, contents)


def restore(version: int, *fields: Any) -> NDArray:
    """Stored pickles name this function, so it stays here under this name."""
    if version != _VERSION:
        raise BadValue(f"pickle: this array has version {version}; a newer widend wrote it")
    device_type, device_id, contents = fields
    array: NDArray = load_frombuffer(contents)[0]
    return array.as_in_context(Context(device_type, device_id))
