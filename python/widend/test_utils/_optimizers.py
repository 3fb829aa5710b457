"""Comparing one optimizer with another."""

from typing import Any

import numpy as np

from widend import nd
from widend._errors import MXValueError
from widend.test_utils._arrays import rand_ndarray
from widend.test_utils._checks import assert_almost_equal, compare_ndarray_tuple


def _drawn(shape: Any, stype: str, dtype: Any, density: float | None) -> Any:
    if stype == "default":
        return nd.array(np.random.random_sample(shape), dtype=dtype)
    return rand_ndarray(shape, stype, density, dtype)


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Fails unless `opt1` and `opt2` take the same step from random weights of `shape` and `dtype`.

    The first gets dense arrays, and the second weights in `w_stype` and gradients in `g_stype`.
    Weights, and states if `compare_states`, must be within `rtol` and `atol`. With `ntensors` above
    1, `shape` is a list of that many, which the second optimizer updates in one call.
    """
    is_list = ntensors > 1 or isinstance(shape[0], (tuple, list))
    shapes = list(shape) if is_list else [shape]
    if ntensors > 1 and len(shapes) != ntensors:
        raise MXValueError(f"compare_optimizer: `ntensors` is {ntensors}, but `shape` is {shape}")
    weights = [_drawn(own, w_stype, dtype, 1) for own in shapes]
    grads = [_drawn(own, g_stype, dtype, None) for own in shapes]
    wanted = []
    for index, pair in enumerate(zip(weights, grads, strict=True)):
        weight, grad = (own.tostype("default").copy() for own in pair)
        state = opt1.create_state_multi_precision(index, weight)
        opt1.update_multi_precision(index, weight, grad, state)
        wanted.append((weight, state))
    states = [opt2.create_state_multi_precision(*pair) for pair in enumerate(weights)]
    if len(shapes) > 1:
        opt2.update_multi_precision(list(range(len(shapes))), weights, grads, states)
    else:
        opt2.update_multi_precision(0, weights[0], grads[0], states[0])
    for (weight, state), got, got_state in zip(wanted, weights, states, strict=True):
        if compare_states:
            compare_ndarray_tuple(state, got_state, rtol, atol)
        assert_almost_equal(weight, got, rtol, atol, ("the weight of `opt1`", "that of `opt2`"))
