"""Copying between NDArrays and NumPy or Python values."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, _dtypes
from widend._errors import MXValueError, error_prefix
from widend._native import _runtime
from widend._native._handle import Borrowed, Handle, HostBytes
from widend._registry import OPS
from widend.context import Context, cpu
from widend.nd._casting import check_castable

if TYPE_CHECKING:
    from widend.nd import NDArray

_CHUNK = 2**20

# The least sizes that round beyond these dtypes' finite values.
_SMALL_RANGES = {"float16": 65520, "float8_e4m3fn": math.nextafter(464, 465), "float8_e5m2": 61440}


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
        raise MXValueError(f"asnumpy: NumPy cannot hold this shape: {error}") from None


def _is_integers(values: NumpyArray[Any]) -> bool:
    return all(isinstance(value, (int, np.integer)) for value in values.flat)


def _parsed(texts: NumpyArray[Any], dtype: str) -> NumpyArray[Any]:
    """Numbers from their texts, in the widest type of `dtype`'s kind, so its range is checked."""
    if dtype == "bool":
        raise TypeError("holds text, which bool cannot")
    if "int" in dtype:
        return texts.astype("uint64" if dtype == "uint64" else "int64")
    return texts.astype("complex128" if dtype in _dtypes.COMPLEX else "float64")


def _as_numpy(source: Any, dtype: str | None) -> NumpyArray[Any]:
    """The source as a numeric NumPy array, with no integer rounded on the way."""
    if isinstance(source, np.ndarray) and hasattr(source, "mask") and np.any(source.mask):
        raise ValueError("has masked values; give its filled()")
    values = np.asarray(source)
    if values.dtype.kind in "US" and dtype is not None:
        return _parsed(values, dtype)
    plain = isinstance(source, (list, tuple, int, range)) or values.dtype.kind == "O"
    if values.dtype.kind == "O" and all(map(_arguments.is_number, values.flat)):
        source = values.tolist()
        values = np.array(source)
        if values.dtype.kind == "O":  # Python integers beyond 64 bits.
            values = values.astype("float64")
    if values.dtype.kind not in "biufc" and values.dtype.name not in _dtypes.EXTENDED:
        raise TypeError(f"must hold numbers, not {values.dtype}")
    if values.dtype.kind == "c" and dtype not in (None, *_dtypes.COMPLEX):
        raise TypeError(f"holds complex numbers, which {dtype} cannot")
    # NumPy makes floats of a list that mixes integers with floats, or int64's with uint64's.
    if plain and values.dtype == np.float64 and (dtype is None or "int" in dtype):
        size = np.abs(values).max(initial=0)
        if 2**53 <= size < math.inf:
            values = _exactly(np.array(source, dtype=object), values, dtype)
    return values


def _exactly(numbers: NumpyArray[Any], rounded: NumpyArray[Any], dtype: str | None) -> Any:
    if dtype is None and not _is_integers(numbers):
        return rounded
    whole = [int(number) for number in numbers.flat]
    for carrier in (np.iinfo("int64"), np.iinfo("uint64")):
        if carrier.min <= min(whole) and max(whole) <= carrier.max:
            return np.array(whole, carrier.dtype).reshape(numbers.shape)
    cause = f"{dtype} cannot hold" if dtype else "no dtype holds; pass a float dtype to round them"
    raise ValueError(f"has integers from {min(whole)} to {max(whole)}, which {cause}")


def _default_dtype(source: Any, values: NumpyArray[Any]) -> str:
    """The dtype that `nd.array` chooses: float32 as in MXNet, unless that rounds an integer."""
    if values.dtype.kind == "c":
        return "complex64"
    if values.dtype.kind == "f" and isinstance(source, (list, tuple)):
        with np.errstate(over="ignore"):
            rounded = (np.abs(values) > 2**24) & (values.astype("float32") != values)
        numbers = np.array(source, dtype=object)[rounded] if rounded.any() else ()
        return "float64" if any(isinstance(n, (int, np.integer)) for n in numbers) else "float32"
    if values.dtype.kind not in "iu" or values.itemsize <= 2 or not values.size:
        return "float32"
    low, high = int(values.min()), int(values.max())
    size = max(-low, high)
    if size <= 2**53:
        return "float32" if size <= 2**24 else "float64"
    return "int64" if high < 2**63 else "uint64"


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


def _copied(values: NumpyArray[Any], ctx: Context | None, dtype: str) -> "NDArray":
    result = OPS["_array"](values.shape, ctx, dtype)
    # A dtype that we lack goes through the widest one of its kind.
    carrier = values.dtype.name
    if carrier not in _dtypes.CODES:
        carrier = "complex128" if values.dtype.kind == "c" else "float64"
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
            part = OPS["_getitem"](result, start, piece.size, 1)
            if part._device == borrowed._device:
                OPS["cast"](borrowed, dtype, out=part)
            else:
                OPS["_copyto"](borrowed.astype(dtype, copy=False), out=part)
        start += piece.size
    return result


def _check_range(values: NumpyArray[Any], dtype: str, op: str) -> None:
    for part in _chunks(values, "float64"):
        largest = np.abs(part[np.isfinite(part)]).max(initial=0)
        if largest >= _SMALL_RANGES[dtype]:
            raise MXValueError(
                f"{op}: {dtype} cannot hold a value of size {largest}; use a dtype that can"
            )


def _overflowed(result: "NDArray", values: NumpyArray[Any]) -> bool:
    if values.dtype.kind != "f" or values.itemsize < 8 or OPS["all_finite"](result):
        return False
    limit = float(np.finfo("float32").max)
    return any((abs(part[np.isfinite(part)]) > limit).any() for part in _chunks(values, "float64"))


def _holds_tracked(source: Any) -> bool:
    if isinstance(source, (list, tuple)):
        kinds = set(map(type, source)) - {int, float}
        return bool(kinds) and any(map(_holds_tracked, source))
    return isinstance(source, Handle) and source._is_tracked


def _stacked(source: Any, like: "NDArray") -> "NDArray":
    """Nested lists of arrays, joined by operators so that autograd follows them."""
    if isinstance(source, Handle):
        source = source.gather() if source._is_sharded else source  # type: ignore[attr-defined]
        return OPS["_copyto"](source.astype(like.dtype, copy=False), like.context)
    if not _holds_tracked(source):
        return from_values(source, like.context, like.dtype)
    return OPS["stack"](*(_stacked(entry, like) for entry in source))


def from_values(source: Any, ctx: Context | None, dtype: Any, op: str = "array") -> "NDArray":
    """A new array from anything that NumPy reads, with the dtypes that `nd.array` describes."""
    with error_prefix(f"{op}: `dtype`"):
        name = None if dtype is None else _dtypes.NAMES[_arguments.dtype(dtype)]
    with error_prefix(f"{op}: `source_array`"):
        values = _as_numpy(source, name)
    if name is not None and "int" in name:
        check_castable(values, name, op)
    elif name in _SMALL_RANGES and values.dtype.name != name:
        _check_range(values, name, op)
    result = _copied(values, ctx, name or _default_dtype(source, values))
    if name is None and _overflowed(result, values):
        result = _copied(values, ctx, "float64")
    if name is None and values.dtype.kind == "b":
        result._mark_as_mask()
    if _runtime.is_recording() and _holds_tracked(source):
        return _stacked(source, result)
    return result
