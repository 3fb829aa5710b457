"""Comparing arrays, errors and gradients."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from widend import autograd, nd
from widend._errors import MXTypeError, MXValueError
from widend.context import Context
from widend.nd import NDArray

# The relative and the absolute tolerance. Those of NumPy's three floats are MXNet's.
_TOLERANCES = {
    "bfloat16": (5e-2, 1e-1),
    "float16": (1e-2, 1e-1),
    "float32": (1e-4, 1e-3),
    "float64": (1e-5, 1e-20),
}
_STEPS = {"bfloat16": 2**-3, "float16": 2**-6, "float32": 2**-9, "float64": 2**-14}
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


def _first_mismatches(
    a: Any, b: Any, rtol: float | None, atol: float | None, equal_nan: bool, use_broadcast: bool
) -> list[tuple[int, Any, Any]]:
    if not use_broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes differ: {a.shape} and {b.shape}")
    usual = [_TOLERANCES.get(np.dtype(x.dtype).name, (0, 0)) for x in (a, b)]
    rtol = max(pair[0] for pair in usual) if rtol is None else rtol
    atol = max(pair[1] for pair in usual) if atol is None else atol
    for start, x, y in _pieces(a, b):
        if rtol == atol == 0 and x.dtype.kind in "iub" and y.dtype.kind in "iub":
            wrong = x != y
        else:
            wide = [z if z.dtype.kind == "c" else z.astype(np.float64) for z in (x, y)]
            wrong = ~np.isclose(wide[0], wide[1], rtol, atol, equal_nan)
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


def check_numeric_gradient(
    sym: Callable[..., Any],
    location: Sequence[Any] | Mapping[str, Any],
    *,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Sequence[Any] | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    dtype: Any = np.float32,
) -> None:
    """Raises AssertionError unless autograd's gradients agree with central differences.

    Parameters
    ----------
    sym
        A function that returns one or more arrays, where MXNet takes a Symbol.
    location
        Its arguments, as a list or by name.
    numeric_eps
        The step of the differences. The default suits `dtype`.
    rtol
        The relative tolerance, by default 0.01.
    atol
        The absolute tolerance, by default the step.
    grad_nodes
        The positions or names of the arguments to check, by default all that hold floats.
    use_forward_train
        Whether the function runs in training mode.
    ctx
        The device. By default it is the current context.
    dtype
        What float arguments are converted to. Integers stay as they are.
    """
    if not callable(sym):
        raise MXTypeError(
            f"check_numeric_gradient: `sym` must be a function of arrays, not {type(sym).__name__}"
        )
    given = dict(location) if isinstance(location, Mapping) else dict(enumerate(location))
    arrays: dict[Any, NDArray] = {}
    for key, value in given.items():
        values = np.asarray(value)
        arrays[key] = nd.array(values, ctx, values.dtype if values.dtype.kind in "iub" else dtype)
    floats = [key for key, x in arrays.items() if x.dtype.__name__ in _STEPS]
    checked = floats if grad_nodes is None else list(grad_nodes)
    if not checked or not set(checked) <= set(floats):
        raise MXValueError(
            f"check_numeric_gradient: can check the float arguments {floats}, not {checked}"
        )

    def results() -> list[NDArray]:
        out = sym(**arrays) if isinstance(location, Mapping) else sym(*arrays.values())
        return list(out) if isinstance(out, (list, tuple)) else [out]

    for key in checked:
        arrays[key].attach_grad()
    with autograd.record(use_forward_train):
        heads = results()
    weights = [nd.array(np.random.uniform(0.1, 1.1, y.shape), y.context, y.dtype) for y in heads]
    autograd.backward(heads, weights, train_mode=use_forward_train)

    def loss_with(element: NDArray, value: float) -> tuple[float, float]:
        """The value as it was stored, and the weighted sum of the results."""
        element[:] = value
        with autograd.pause(use_forward_train):
            terms = [
                np.asarray(y, np.float64) * np.asarray(w, np.float64)
                for y, w in zip(results(), weights, strict=True)
            ]
        return float(element), sum(float(term.sum()) for term in terms)

    step = numeric_eps or _STEPS[np.dtype(dtype).name]
    for key in checked:
        derivatives = []
        for element in arrays[key].detach().reshape(-1):
            center = float(element)
            (high, above), (low, below) = (loss_with(element, center + h) for h in (step, -step))
            element[:] = center
            derivatives.append((above - below) / (high - low))
        names = (f"the gradient of argument {key!r}", "its central difference")
        numeric = np.reshape(derivatives, arrays[key].shape)
        assert_almost_equal(
            arrays[key].grad,
            numeric,
            1e-2 if rtol is None else rtol,
            step if atol is None else atol,
            names,
        )
