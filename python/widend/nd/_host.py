"""Copying between NDArrays and NumPy or Python values."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, _dtypes
from widend._errors import BadValue, blame, warn_precision
from widend._handle import Borrowed, HostBytes
from widend._registry import OPS
from widend.context import Context, cpu

if TYPE_CHECKING:
    from widend.nd import NDArray

_CHUNK = 2**20


def to_numpy(array: "NDArray") -> NumpyArray[Any]:
    copy = array.detach().copyto(cpu())
    if copy.stype != "default":
        copy = copy.tostype("default")
    # The dense form of a sparse array is lazy, and NumPy cannot tell us what it will write.
    data = memoryview(HostBytes(copy, writable=True))
    values: NumpyArray[Any] = np.frombuffer(data, array.dtype)
    try:
        return values.reshape(array.shape)
    except ValueError as error:
        raise BadValue(f"asnumpy: NumPy cannot hold this shape: {error}") from None


def _as_numpy(source: Any, dtype: str | None) -> NumpyArray[Any]:
    """The source as a numeric NumPy array, with no integer rounded on the way."""
    values = np.asarray(source)
    plain = isinstance(source, (list, tuple, int)) or values.dtype.kind == "O"
    if values.dtype.kind == "O" and all(map(_arguments.is_number, values.flat)):
        source = values.tolist()
        values = np.array(source)
        if values.dtype.kind == "O":  # Python integers beyond 64 bits.
            values = values.astype("float64")
    if values.dtype.kind not in "biufc" and values.dtype.name != "bfloat16":
        raise TypeError(f"must hold numbers, not {values.dtype}")
    if values.dtype.kind == "c" and dtype not in (None, *_dtypes.COMPLEX):
        raise TypeError(f"holds complex numbers, which {dtype} cannot")
    if dtype and "int" in dtype and plain:
        return np.array(source, dtype="int64")
    return values


def _chunks(values: NumpyArray[Any], dtype: str) -> Any:
    """The elements in row-major order, as short contiguous pieces of `dtype`."""
    iterate: Any = np.nditer  # Its stubs have no form for one operand with these options.
    return iterate(
        values,
        flags=["external_loop", "buffered", "zerosize_ok"],
        op_flags=[["readonly", "contig", "aligned"]],
        op_dtypes=[dtype],
        order="C",
        casting="unsafe",
        buffersize=_CHUNK,
    )


def _warn_if_rounded(integers: NumpyArray[Any]) -> None:
    for chunk in _chunks(integers, integers.dtype.name):
        if chunk.min() >= -(2**24) and chunk.max() <= 2**24:
            continue
        with np.errstate(invalid="ignore"):
            rounded = chunk[chunk.astype("float32").astype(chunk.dtype) != chunk]
        if rounded.size:
            warn_precision(
                f"array: the integer {rounded[0]} is rounded to {np.float32(rounded[0]):.0f} in "
                "the default dtype, float32. Pass dtype='int64' to keep it exact."
            )
            return


def from_values(source: Any, ctx: Context | None, dtype: Any) -> "NDArray":
    """A new array from anything that NumPy reads; float32 or complex64 unless `dtype` is given."""
    with blame("array: `dtype`"):
        name = None if dtype is None else _dtypes.NAMES[_arguments.dtype(dtype)]
    with blame("array: `source_array`"):
        values = _as_numpy(source, name)
    if name is None and values.dtype.kind == "c":
        name = "complex64"
    result = OPS["_array"](values.shape, ctx, name)
    if name is None and values.dtype.kind in "iu" and values.itemsize > 2:
        _warn_if_rounded(values)

    # A dtype that we lack goes through the widest one of its kind.
    carrier = values.dtype.name
    if carrier not in _dtypes.CODES:
        to_integers = name is not None and "int" in name
        carrier = "int64" if values.dtype.kind in "iu" and to_integers else "float64"
        carrier = "complex128" if values.dtype.kind == "c" else carrier
    code = _dtypes.CODES[carrier]
    ready = values.flags.c_contiguous and values.flags.aligned
    pieces = (
        [values.reshape(-1)]
        if ready and values.dtype == _dtypes.scalar_type(code)
        else _chunks(values, carrier)
    )
    start = 0
    for piece in pieces:
        with Borrowed(piece.view("uint8"), piece.size, code) as borrowed:
            borrowed.copyto(OPS["_getitem"](result, start, piece.size, 1))
        start += piece.size
    return result


def with_complex_number(lhs: Any, rhs: Any) -> list["NDArray"]:
    """An array and a complex number, in either order, as arrays of one complex dtype."""
    array = rhs if _arguments.is_complex_number(lhs) else lhs
    dtype = _dtypes.complex_for(array._dtype_code)
    return [
        x.astype(dtype, copy=False) if x is array else from_values(x, array.context, dtype)
        for x in (lhs, rhs)
    ]
