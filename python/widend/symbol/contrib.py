"""Loops, branches, and the operators that MXNet kept under `mx.sym.contrib`."""

from typing import TYPE_CHECKING, Any

from widend.nd import _zipfian
from widend.symbol import _operators
from widend.symbol import random as _random
from widend.symbol._control_flow import cond, foreach, while_loop
from widend.symbol._symbol import Symbol

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


__all__ = ["cond", "foreach", "rand_zipfian", "while_loop"]


def rand_zipfian(true_classes: Symbol, num_sampled: int, range_max: int) -> tuple[Symbol, ...]:
    """`nd.contrib.rand_zipfian` of `true_classes`, with `num_sampled` of `range_max` classes."""
    return _zipfian.sampled(_random.uniform, true_classes, num_sampled, range_max)


_operators.export_operators(globals(), "contrib")
