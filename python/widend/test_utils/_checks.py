"""Comparing arrays and errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from widend.nd import NDArray
from widend.test_utils._tolerances import get_etol, get_tols

_AT_ONCE = 2**22


def _as_array(value: Any) -> Any:
    return value if isinstance(value, NDArray) and value.stype == "default" else np.asarray(value)


def _pieces(a: Any, b: Any) -> Iterator[tuple[int, Any, Any]]:
    """A flat position and the elements from there, so that huge arrays are never copied whole."""
    if a.shape != b.shape:
        a, b = np.broadcast_arrays(np.asarray(a), np.asarray(b))
    a, b = a.reshape(-1) if a.size else [], b.reshape(-1) if b.size else []
    for start in range(0, len(a), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        yield start, np.asarray(a[part]), np.asarray(b[part])


def _differ(x: Any, y: Any, rtol: float, atol: float, equal_nan: bool) -> Any:
    if rtol == atol == 0 and x.dtype.kind in "iub" and y.dtype.kind in "iub":
        return x != y
    wide = [z if z.dtype.kind == "c" else z.astype(np.float64) for z in (x, y)]
    return ~np.isclose(wide[0], wide[1], rtol, atol, equal_nan)


def _first_mismatches(
    a: Any, b: Any, rtol: float | None, atol: float | None, equal_nan: bool, use_broadcast: bool
) -> list[tuple[int, Any, Any]]:
    if not use_broadcast:
        checkShapes(a, b)
    rtol, atol = get_tols(a, b, rtol, atol)
    for start, x, y in _pieces(a, b):
        wrong = _differ(x, y, rtol, atol, equal_nan)
        if wrong.any():
            return [(start + int(i), x[i], y[i]) for i in np.flatnonzero(wrong)[:100]]
    return []


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    """Returns whether |a - b| <= atol + rtol * |b| in every element.

    Parameters
    ----------
    a
        An NDArray, or anything that NumPy reads.
    b
        The values to compare it with.
    rtol
        The relative tolerance. The default suits the coarser dtype.
    atol
        The absolute tolerance. The default suits the coarser dtype.
    equal_nan
        Whether a NaN equals a NaN.
    use_broadcast
        Whether the shapes may differ, if they broadcast.
    """
    return not _first_mismatches(_as_array(a), _as_array(b), rtol, atol, equal_nan, use_broadcast)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Raises AssertionError unless |a - b| <= atol + rtol * |b| in every element.

    Parameters
    ----------
    a
        An NDArray, or anything that NumPy reads.
    b
        The values to compare it with.
    rtol
        The relative tolerance. The default suits the coarser dtype.
    atol
        The absolute tolerance. The default suits the coarser dtype.
    names
        What the message calls `a` and `b`.
    equal_nan
        Whether a NaN equals a NaN.
    use_broadcast
        Whether the shapes may differ, if they broadcast.
    mismatches
        Its first number is how many differences the message lists.
    """
    a, b = _as_array(a), _as_array(b)
    if found := _first_mismatches(a, b, rtol, atol, equal_nan, use_broadcast):
        shape = np.broadcast_shapes(a.shape, b.shape)
        lines = [
            f"  at {tuple(map(int, np.unravel_index(at, shape)))}: {x} and {y}"
            for at, x, y in found[: max(mismatches[0], 1)]
        ]
        raise AssertionError("\n".join([f"{names[0]} and {names[1]} differ", *lines]))


def same(a: Any, b: Any) -> bool:
    """Returns whether the arrays `a` and `b` have the same shape and equal elements."""
    a, b = _as_array(a), _as_array(b)
    return a.shape == b.shape and all(np.array_equal(x, y) for _, x, y in _pieces(a, b))


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    """Calls `f` with the further arguments, and fails unless it raises `exception_type`."""
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{getattr(f, '__name__', f)} did not raise {exception_type}")


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True
) -> None:
    """Fails unless `a` and `b` are within `rtol` and `atol`. NaNs match if `equal_nan`."""
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def _without_nans(a: Any, b: Any) -> list[Any]:
    a, b = np.asarray(a), np.asarray(b)
    return [np.where((a != a) | (b != b), np.zeros((), own.dtype), own) for own in (a, b)]


def almost_equal_ignore_nan(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None
) -> bool:
    """Returns whether `a` and `b` are within `rtol` and `atol` wherever neither is NaN."""
    a, b = _without_nans(a, b)
    return almost_equal(a, b, rtol, atol)


def assert_almost_equal_ignore_nan(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
) -> None:
    """Fails unless `a` and `b`, called `names`, are within `rtol` and `atol`, NaNs apart."""
    a, b = _without_nans(a, b)
    assert_almost_equal(a, b, rtol, atol, names)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Sequence[int] = (10, 10),
) -> None:
    """Like `assert_almost_equal`, but the fraction `etol` of the elements may differ.

    `a`, `b`, `rtol`, `atol`, `names`, `equal_nan` and `mismatches` are as they are there.
    """
    a, b = _as_array(a), _as_array(b)
    rtol, atol = get_tols(a, b, rtol, atol)
    wrong = sum(int(_differ(x, y, rtol, atol, equal_nan).sum()) for _, x, y in _pieces(a, b))
    if wrong > get_etol(etol) * math.prod(np.broadcast_shapes(a.shape, b.shape)):
        assert_almost_equal(a, b, rtol, atol, names, equal_nan, mismatches=mismatches)


def find_max_violation(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None
) -> tuple[tuple[int, ...], float]:
    """Returns where |`a` - `b`| / (`atol` + `rtol` * |b|) is greatest, and its value there."""
    rtol, atol = get_tols(a, b, rtol, atol)
    a, b = (np.asarray(own).astype(np.float64) for own in (a, b))
    with np.errstate(all="ignore"):
        excess = np.where(a == b, 0, np.abs(a - b) / (atol + rtol * np.abs(b)))
    index = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
    return index, float(excess[index])


def locationError(a: Any, b: Any, index: Any, names: Sequence[str], maxError: bool = False) -> str:
    """Describes `a` and `b`, called `names`, at `index`; as the worst place if `maxError`."""
    x, y = (float(np.asarray(own)[index]) for own in (a, b))
    kind = "The greatest" if maxError else "An"
    return f"{kind} error is at {index}: {names[0]}={x}, {names[1]}={y}"


def checkShapes(a: Any, b: Any) -> None:
    """Raises AssertionError unless `a` and `b` have the same shape."""
    if a.shape != b.shape:
        raise AssertionError(f"the shapes differ: {a.shape} and {b.shape}")


def compare_ndarray_tuple(
    t1: Any, t2: Any, rtol: float | None = None, atol: float | None = None
) -> None:
    """Fails unless `t1` and `t2`, arrays or nested tuples of them, are within `rtol` and `atol`.

    None on either side is not compared, since optimizers differ in the states that they keep.
    """
    if t1 is None or t2 is None:
        return
    if not isinstance(t1, (tuple, list)):
        return assert_almost_equal(t1, t2, rtol, atol)
    if len(t1) != len(t2):
        raise AssertionError(f"the tuples have {len(t1)} and {len(t2)} members")
    for first, second in zip(t1, t2, strict=True):
        compare_ndarray_tuple(first, second, rtol, atol)


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Returns whether `array1` and `array2` are the same memory. It writes, and then restores."""
    if array1.shape != array2.shape:
        return False
    saved = array1.copy()

    def follows(value: int) -> bool:
        array1[:] = value
        return same(array1, array2)

    try:
        return follows(0) and follows(1)
    finally:
        saved.copyto(array1)
