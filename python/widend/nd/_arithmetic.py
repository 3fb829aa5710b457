"""Functions such as `nd.add`, which broadcast and take a number on either side."""

import operator
from collections.abc import Callable
from typing import Any

from widend._arguments import is_number
from widend._registry import OPS


def _function(name: str, op_name: str, on_numbers: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    op = OPS[op_name]

    def function(lhs: Any, rhs: Any) -> Any:
        if is_number(lhs) and is_number(rhs):
            result = on_numbers(lhs, rhs)
            return int(result) if isinstance(result, bool) else result
        return op._arithmetic(lhs, rhs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = (
        f"{op._declaration()[1]}\n\n`lhs` and `rhs` broadcast, and either may be a number."
    )
    return function


add = _function("add", "broadcast_add", operator.add)
subtract = _function("subtract", "broadcast_sub", operator.sub)
multiply = _function("multiply", "broadcast_mul", operator.mul)
divide = true_divide = _function("divide", "broadcast_div", operator.truediv)
modulo = _function("modulo", "broadcast_mod", operator.mod)
_power = _function("power", "broadcast_power", operator.pow)
maximum = _function("maximum", "broadcast_maximum", lambda a, b: a if a >= b or a != a else b)
minimum = _function("minimum", "broadcast_minimum", lambda a, b: a if a <= b or a != a else b)
equal = _function("equal", "broadcast_equal", operator.eq)
not_equal = _function("not_equal", "broadcast_not_equal", operator.ne)
greater = _function("greater", "broadcast_greater", operator.gt)
greater_equal = _function("greater_equal", "broadcast_greater_equal", operator.ge)
lesser = _function("lesser", "broadcast_lesser", operator.lt)
lesser_equal = _function("lesser_equal", "broadcast_lesser_equal", operator.le)
logical_and = _function("logical_and", "broadcast_logical_and", lambda a, b: bool(a and b))
logical_or = _function("logical_or", "broadcast_logical_or", lambda a, b: bool(a or b))
logical_xor = _function("logical_xor", "broadcast_logical_xor", lambda a, b: bool(a) != bool(b))


def power(base: Any, exp: Any) -> Any:
    """Raises `base` to the power `exp`. Arrays broadcast, and either may be a number."""
    return _power(base, exp)
