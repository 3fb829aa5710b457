"""The inputs of a lookup on its tables' device, without a copy where that is possible."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _dtypes, nd
from widend._errors import error_prefix
from widend._native._handle import Borrowed
from widend.context import Context, cpu
from widend.nd._interop import _CPU


def _integers(source: Any) -> Any:
    values = np.asarray(source)
    if isinstance(source, (list, tuple, int)) and values.dtype.kind in "fO":
        # NumPy turns a list with an integer beyond int64 into floats or objects.
        exact = np.array(source, dtype=object)
        if all(isinstance(value, (int, np.integer)) for value in exact.flat):
            try:
                return np.array([int(value) for value in exact.flat], "int64").reshape(exact.shape)
            except OverflowError:
                raise ValueError("holds an integer that does not fit in int64") from None
    if values.dtype.kind not in "iu" and values.size:
        raise TypeError(f"must hold integers, not {values.dtype}")
    if values.dtype.kind == "u" and values.itemsize == 8 and values.max(initial=0) >= 2**63:
        raise ValueError(
            f"holds {values.max()}, which does not fit in int64; for hashed keys, pass "
            ".view('int64')"
        )
    return values if values.dtype == np.int32 else values.astype("int64", copy=False)


def _reals(source: Any) -> Any:
    values = np.asarray(source)
    if values.dtype.kind not in "biuf" and values.dtype.name not in _dtypes.EXTENDED:
        raise TypeError(f"must hold real numbers, not {values.dtype}")
    return values if values.dtype == np.float32 else values.astype("float64", copy=False)


def on_host(values: NumpyArray[Any]) -> nd.NDArray:
    """A copy with the same dtype."""
    return nd.array(values, cpu(), values.dtype)


def _is_on_gpu(source: Any) -> bool:
    return isinstance(source, nd.NDArray) and source._device[0] != _CPU


def for_tables_on(ctx: Context, source: Any) -> Any:
    """An input that is on a GPU is copied to tables on the host. Its gradient travels back."""
    return source.as_in_context(ctx) if _is_on_gpu(source) and ctx._key[0] == _CPU else source


def beside(ids: Any, result: nd.NDArray) -> nd.NDArray:
    """A lookup's result, on the GPU that its ids came from, if they did."""
    return result.as_in_context(ids.context) if _is_on_gpu(ids) else result


def as_input(stack: contextlib.ExitStack, source: Any, name: str, ctx: Context, ids: bool) -> Any:
    """`source` as an NDArray that is valid until `stack` closes."""
    if isinstance(source, nd.NDArray):
        return source
    with error_prefix(name):
        values = np.require(_integers(source) if ids else _reals(source), requirements=["C", "A"])
    flat = values.reshape(-1).view("uint8")
    array = stack.enter_context(Borrowed(flat, values.size, _dtypes.CODES[values.dtype.name]))
    if values.ndim != 1:
        array = (
            array.reshape(values.shape) if values.size else nd.zeros(values.shape, ctx, array.dtype)
        )
    return array if ctx.device_type == "cpu" else array.copyto(ctx)


def as_batch(
    stack: contextlib.ExitStack, op: str, ctx: Context, indices: Any, offsets: Any, weights: Any
) -> tuple[Any, Any, Any]:
    return (
        as_input(stack, indices, f"{op}: `indices`", ctx, ids=True),
        as_input(stack, offsets, f"{op}: `offsets`", ctx, ids=True),
        None
        if weights is None
        else as_input(stack, weights, f"{op}: `per_sample_weights`", ctx, ids=False),
    )
