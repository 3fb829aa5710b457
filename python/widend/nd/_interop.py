"""Arrays that share their memory with another library's."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments
from widend._errors import MXBufferError, MXTypeError, MXValueError, error_prefix
from widend._native import _dlpack, _runtime
from widend._native._handle import Handle, HostBytes
from widend.context import Context, cpu
from widend.nd import _conversion

if TYPE_CHECKING:
    from widend.nd import NDArray

_CPU, _CUDA = 1, 2  # DLPack's numbers, and ours.
_LEGACY_STREAM = 1  # CUDA's default stream, to which all our work goes.
_NO_STREAM = -1  # The consumer will order its work itself.


def as_numpy(array: "NDArray", dtype: Any, copy: bool | None) -> NumpyArray[Any]:
    """For `__array__`: on the array's own memory where it can be, unless `copy` is true."""
    same_dtype = dtype is None or np.dtype(dtype) == array.dtype
    if array.stype != "default" or array._device[0] != _CPU:
        values, shared = array.asnumpy() if copy is not False else None, False
    else:
        data = memoryview(HostBytes(array._export(), array.writable, prepared=False))
        values, shared = np.frombuffer(data, array.dtype).reshape(array.shape), True
    if values is None or (copy is False and not same_dtype):
        raise MXValueError("asarray: only a dense CPU array, in its own dtype, needs no copy")
    return array.asnumpy() if shared and copy and same_dtype else np.asarray(values, dtype)


def dlpack_device(array: "NDArray") -> tuple[int, int]:
    kind, number = array._device
    return kind, number if kind == _CUDA else 0


def _order_before(array: "NDArray", stream: int | None) -> None:
    if array._device[0] != _CUDA or stream is None or stream == _NO_STREAM:
        return
    if isinstance(stream, bool) or not isinstance(stream, int) or not 0 < stream < 2**64:
        raise MXValueError(
            f"__dlpack__: `stream` is {stream!r}, but must be a CUDA stream's address, 1 or 2 for "
            "a default stream, or -1 for none"
        )
    _runtime.order_before(array._device, stream)


def to_capsule(
    array: "NDArray",
    stream: int | None,
    max_version: tuple[int, int] | None,
    device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """For `__dlpack__`. The consumer's `stream` waits for a GPU's work, and the host does not."""
    if array.stype != "default":
        raise MXBufferError(f"__dlpack__: a {array.stype} array must first be made dense")
    with error_prefix("__dlpack__: `max_version` and `dl_device` must be pairs of integers:"):
        moves = device is not None and tuple(device) != dlpack_device(array)
        versioned = max_version is not None and max_version[0] >= 1
    if device is not None and moves and (copy is False or device[0] not in (_CPU, _CUDA)):
        raise MXBufferError(f"__dlpack__: an array on {array.context} cannot be shared on {device}")
    if moves or copy:
        target = Context._of((int(device[0]), device[1])) if device else array.context
        array = array.detach().copyto(target)
    if not (versioned or array.writable):
        raise MXBufferError(
            "__dlpack__: the array is read-only, which a capsule can say only from version 1.0 on"
        )
    _order_before(array, stream)
    return _dlpack.to_capsule(array, versioned, bool(moves or copy))


def cuda_interface(array: "NDArray") -> dict[str, Any]:
    """Other libraries tell a GPU's arrays by `hasattr`, so the rest raise AttributeError."""
    if array.stype != "default" or array._device[0] != _CUDA:
        raise AttributeError("only a dense array on a GPU has __cuda_array_interface__")
    array.wait_to_read()
    # The other library holds on to `array` itself, and does not say when it has finished.
    array._exported = array._exported if array._exported is not None else array._export()
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": np.dtype(array.dtype).str,
        "data": (array._address if array.size else 0, not array.writable),
        "strides": None,
        "stream": None,
    }


def _exported(op: str, data: "NDArray", for_writing: bool) -> Any:
    if not isinstance(data, Handle) or data.stype != "default":
        raise MXTypeError(f"{op}: `data` must be a dense NDArray, not {type(data).__name__}")
    if for_writing:
        data._prepare_write()
    data.wait_to_read()
    return _dlpack.to_capsule(data)


def to_dlpack_for_read(data: "NDArray") -> Any:
    """Returns a DLPack capsule on the memory of `data`, which its consumer must only read."""
    return _exported("to_dlpack_for_read", data, False)


def to_dlpack_for_write(data: "NDArray") -> Any:
    """Returns a DLPack capsule on the memory of `data`, which its consumer may also write."""
    return _exported("to_dlpack_for_write", data, True)


def _capsule_of(source: Any) -> Any:
    on_gpu = hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] == _CUDA
    stream = {"stream": _LEGACY_STREAM} if on_gpu else {}
    try:
        return source.__dlpack__(**stream, max_version=(1, 0))
    except TypeError:  # It is older than that version.
        return source.__dlpack__(**stream)


def from_dlpack(dlpack: Any) -> "NDArray":
    """Returns an array that shares the memory of another library's contiguous tensor.

    `dlpack` is a DLPack capsule, or an object with `__dlpack__`. The array is read-only if its
    source says so.
    """
    with error_prefix("from_dlpack:"):
        return _dlpack.from_capsule(
            _capsule_of(dlpack) if hasattr(dlpack, "__dlpack__") else dlpack
        )


def from_numpy(ndarray: Any, zero_copy: bool = True, array_cls: Any = None) -> "NDArray":
    """Returns an array that shares a NumPy array's memory, and has its dtype.

    The NumPy array becomes read-only. One that was read-only already gives a read-only array.

    Parameters
    ----------
    ndarray
        The NumPy array. To be shared, it must be contiguous and aligned.
    zero_copy
        If false, the values are copied, and the NumPy array stays as it is.
    array_cls
        Has no effect.
    """
    if not isinstance(ndarray, np.ndarray):
        raise MXTypeError(
            f"from_numpy: `ndarray` must be a NumPy array, not {type(ndarray).__name__}"
        )
    with error_prefix("from_numpy: the dtype"):
        code = _arguments.dtype(ndarray.dtype)
    if not zero_copy:
        return _conversion.from_values(ndarray, cpu(), ndarray.dtype)
    if not (ndarray.flags.c_contiguous and ndarray.flags.aligned and ndarray.dtype.isnative):
        raise MXValueError(
            "from_numpy: only a contiguous, aligned array in this machine's byte order can be "
            "shared; pass zero_copy=False to copy it"
        )
    result = _dlpack.from_buffer(np.asarray(ndarray).reshape(-1).view("uint8"), ndarray.shape, code)
    ndarray.flags.writeable = False
    return result
