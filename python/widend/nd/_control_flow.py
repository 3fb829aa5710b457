"""Loops and branches on arrays, with the signatures of those on symbols."""

from collections.abc import Callable, Sequence
from typing import Any

from widend import _arguments
from widend._errors import MXValueError, error_prefix
from widend._nesting import as_list, flatten, regroup
from widend._registry import OPS
from widend.nd._creation import zeros
from widend.nd._ndarray import NDArray


def _stacks(op: str, turns: Sequence[Any], rows: int) -> Any:
    if not turns:
        return []
    flat = [flatten(turn, NDArray, f"{op}: a step's output") for turn in turns]
    if len(set(map(len, flat))) > 1:
        raise MXValueError(f"{op}: every step must give the same number of outputs")
    stacks = [OPS["stack"](*column) for column in zip(*flat, strict=True)]
    if rows > len(turns):
        stacks = [
            OPS["concat"](x, zeros((rows - len(x), *x.shape[1:]), x.context, x.dtype), dim=0)
            for x in stacks
        ]
    return regroup(stacks, turns[0])


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Runs `body` on each row of `data`. Returns its outputs, stacked, and the last states.

    `body(row, states)` returns its output and the next states, and starts from `init_states`. Each
    of these is an array or a list of them.
    """
    sequences = flatten(data, NDArray, "foreach: `data`")
    flatten(init_states, NDArray, "foreach: `init_states`")
    lengths = {x.shape[0] if x.ndim else -1 for x in sequences}
    if len(lengths) != 1 or -1 in lengths:
        raise MXValueError("foreach: the arrays of `data` must have first axes of one extent")
    turns, states = [], init_states
    for turn in range(lengths.pop()):
        output, states = body(regroup((x[turn] for x in sequences), data), states)
        turns.append([] if output is None else output)
    return _stacks("foreach", turns, len(turns)), states


def most_iterations(max_iterations: Any) -> int:
    with error_prefix("while_loop: `max_iterations`"):
        if hasattr(max_iterations, "asscalar"):
            max_iterations = int(max_iterations.asscalar())
        most = _arguments.integer(max_iterations)
        if most < 0:
            raise ValueError(f"must be at least 0, not {most}")
    return most


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
) -> tuple[Any, Any]:
    """Runs `func` while `cond` holds. Returns its outputs, stacked, and the last variables.

    Both take the arrays of `loop_vars` as arguments, and `func` returns its output and their next
    values. Each stack has `max_iterations` rows, with zeros after the last step. If there is no
    step, there are no stacks.
    """
    most = most_iterations(max_iterations)
    count = len(flatten(loop_vars, NDArray, "while_loop: `loop_vars`"))
    turns: list[Any] = []
    while len(turns) < most and cond(*as_list(loop_vars)):
        output, loop_vars = func(*as_list(loop_vars))
        turns.append([] if output is None else output)
        if len(flatten(loop_vars, NDArray, "while_loop: the next variables")) != count:
            raise MXValueError(f"while_loop: `func` must return {count} variables")
    return _stacks("while_loop", turns, most), regroup(flatten(loop_vars, NDArray, ""), loop_vars)


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """Returns what `then_func` does if the one element of `pred` is not 0, or else `else_func`."""
    return then_func() if pred else else_func()
