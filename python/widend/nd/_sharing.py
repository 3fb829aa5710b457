"""Arrays that share their memory with another library's."""

from typing import TYPE_CHECKING, Any

import numpy as np

from widend import _arguments, _dlpack
from widend._errors import BadType, BadValue, blame
from widend._handle import Handle
from widend.context import cpu
from widend.nd import _host

if TYPE_CHECKING:
    from widend.nd import NDArray


def _exported(op: str, data: "NDArray", for_writing: bool) -> Any:
    if not isinstance(data, Handle) or data.stype != "default":
        raise BadType(f"{op}: `data` must be a dense NDArray, not {type(data).__name__}")
    if for_writing:
        data._prepare_write()
    data.wait_to_read()
    return _dlpack.to_capsule(data)


def to_dlpack_for_read(data: "NDArray") -> Any:
    """A DLPack capsule on the array's memory, which its taker must only read."""
    return _exported("to_dlpack_for_read", data, False)


def to_dlpack_for_write(data: "NDArray") -> Any:
    """A DLPack capsule on the array's memory, which its taker may also write."""
    return _exported("to_dlpack_for_write", data, True)


def from_dlpack(dlpack: Any) -> "NDArray":
    """An array on the memory of a contiguous DLPack capsule, or of an object with `__dlpack__`."""
    with blame("from_dlpack:"):
        return _dlpack.from_capsule(
            dlpack.__dlpack__() if hasattr(dlpack, "__dlpack__") else dlpack
        )


def from_numpy(ndarray: Any, zero_copy: bool = True, array_cls: Any = None) -> "NDArray":
    """An array with a NumPy array's dtype and memory. NumPy's array becomes read-only.

    One that was read-only already gives a read-only array. With zero_copy=False, the memory is
    copied. `array_cls` has no effect.
    """
    if not isinstance(ndarray, np.ndarray):
        raise BadType(f"from_numpy: `ndarray` must be a NumPy array, not {type(ndarray).__name__}")
    with blame("from_numpy: the dtype"):
        code = _arguments.dtype(ndarray.dtype)
    if not zero_copy:
        return _host.from_values(ndarray, cpu(), ndarray.dtype)
    if not (ndarray.flags.c_contiguous and ndarray.flags.aligned and ndarray.dtype.isnative):
        raise BadValue(
            "from_numpy: only a contiguous, aligned array in this machine's byte order can be "
            "shared; pass zero_copy=False to copy it"
        )
    result = _dlpack.from_buffer(np.asarray(ndarray).reshape(-1).view("uint8"), ndarray.shape, code)
    ndarray.flags.writeable = False
    return result
