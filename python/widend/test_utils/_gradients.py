"""Gradients by central differences."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from widend import autograd, nd
from widend._errors import MXTypeError, MXValueError
from widend.context import Context
from widend.executor import Executor
from widend.nd import NDArray
from widend.symbol import Symbol
from widend.test_utils._checks import assert_almost_equal
from widend.test_utils._symbols import Bound, assign
from widend.test_utils._tolerances import default_numeric_eps


def _differences(
    executor: Executor,
    name: str,
    states: Mapping[str, Any],
    weights: Sequence[Any],
    step: float,
    is_train: bool,
) -> Any:
    """The derivatives of the outputs' weighted sum, by the elements of one argument."""
    array = executor.arg_dict[name]
    values = np.array(array.asnumpy())
    flat, derivatives = values.reshape(-1), np.zeros(values.size)

    def outputs_with(index: int, value: float) -> tuple[float, list[Any]]:
        flat[index] = value
        assign(array, values)
        for key, state in states.items():
            assign(executor.aux_dict[key], state)
        return float(flat[index]), [y.asnumpy().astype("f8") for y in executor.forward(is_train)]

    for index, center in enumerate(flat.tolist()):
        (high, above), (low, below) = (outputs_with(index, center + h / 2) for h in (step, -step))
        flat[index] = center
        if high == low:
            raise MXValueError(
                f"a step of {step} is lost in {name}, where it has {center} as {values.dtype}"
            )
        change = sum(((y - z) * w).sum() for y, z, w in zip(above, below, weights, strict=False))
        derivatives[index] = change / (high - low)
    assign(array, values)
    return derivatives.reshape(values.shape)


def numeric_grad(
    executor: Executor,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Any]:
    """Returns the gradients of the sum of the first output of `executor`, by central differences.

    `location` and `aux_states` have values by name. The step is `eps`, and `use_forward_train`
    chooses training mode. The results are NumPy's, in `dtype`, and zeros for integers.
    """
    for name, value in location.items():
        assign(executor.arg_dict[name], value)
    return {
        name: _differences(executor, name, aux_states or {}, [1], eps, use_forward_train).astype(
            dtype
        )
        if np.dtype(executor.arg_dict[name].dtype) in default_numeric_eps()
        else np.zeros(np.shape(value), dtype)
        for name, value in location.items()
    }


def _requests(bound: Bound, grad_nodes: Any) -> dict[str, str]:
    if grad_nodes is None:
        grad_nodes = [
            k for k, x in bound.args.items() if np.dtype(x.dtype) in default_numeric_eps()
        ]
    if not grad_nodes:
        raise MXValueError("check_numeric_gradient: there is no argument to check")
    return (
        dict(grad_nodes) if isinstance(grad_nodes, Mapping) else dict.fromkeys(grad_nodes, "write")
    )


def _check_symbol(bound: Bound, step: float, rtol: float, atol: float, is_train: bool) -> None:
    states = {name: state.copy() for name, state in bound.states.items()}
    executor = bound.executor()
    heads = [
        nd.array(np.random.uniform(0.1, 1.1, y.shape), y.context, y.dtype)
        for y in executor.forward(is_train=True)
    ]
    executor.backward(heads)
    weights = [head.asnumpy().astype("f8") for head in heads]
    for name in bound.grads:
        numeric = _differences(executor, name, states, weights, step, is_train)
        bound.check_gradient(name, numeric, "its central difference", rtol, atol)


def check_numeric_gradient(
    sym: Symbol | Callable[..., Any],
    location: Sequence[Any] | Mapping[str, Any],
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Raises AssertionError unless gradients agree with central differences.

    Parameters
    ----------
    sym
        A Symbol, or a function that returns one or more arrays.
    location
        Its arguments, as a list or by name.
    aux_states
        A Symbol's auxiliary states, as a list or by name.
    numeric_eps
        The step of the differences. The default suits `dtype`.
    rtol
        The relative tolerance, by default 0.01.
    atol
        The absolute tolerance, by default the step.
    grad_nodes
        The positions or names of the arguments to check, by default all that hold floats. For a
        Symbol it may be a dictionary with a `grad_req` for each.
    use_forward_train
        Whether the function runs in training mode.
    ctx
        The device. By default it is the current context.
    grad_stype_dict
        The storage types of a Symbol's gradients, by name.
    dtype
        What arguments are converted to. A function's integers stay as they are.
    """
    step = numeric_eps or default_numeric_eps()[np.dtype(dtype)]
    rtol, atol = 1e-2 if rtol is None else rtol, step if atol is None else atol
    if isinstance(sym, Symbol):
        bound = Bound("check_numeric_gradient", sym, location, aux_states, ctx, dtype)
        bound.want_gradients(_requests(bound, grad_nodes), grad_stype_dict)
        return _check_symbol(bound, step, rtol, atol, use_forward_train)
    if not callable(sym):
        raise MXTypeError(
            f"check_numeric_gradient: `sym` must be a Symbol or a function of arrays, "
            f"not {type(sym).__name__}"
        )
    given = dict(location) if isinstance(location, Mapping) else dict(enumerate(location))
    arrays: dict[Any, NDArray] = {}
    for key, value in given.items():
        values = np.asarray(value)
        arrays[key] = nd.array(values, ctx, values.dtype if values.dtype.kind in "iub" else dtype)
    floats = [key for key, x in arrays.items() if np.dtype(x.dtype) in default_numeric_eps()]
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

    for key in checked:
        derivatives = []
        for element in arrays[key].detach().reshape(-1):
            center = float(element)
            (high, above), (low, below) = (loss_with(element, center + h) for h in (step, -step))
            element[:] = center
            derivatives.append((above - below) / (high - low))
        names = (f"the gradient of argument {key!r}", "its central difference")
        numeric = np.reshape(derivatives, arrays[key].shape)
        assert_almost_equal(arrays[key].grad, numeric, rtol, atol, names)
