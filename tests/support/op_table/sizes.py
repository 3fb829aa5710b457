"""A row's cases past 2^32 elements. The nightly suite runs them, and the unit tests run them small.

A row lists cases that between them have an array of over 2^32 elements, an axis of that length,
and a backward pass if the operator has one. A unit test watches that they do.
"""

import dataclasses
import sys
from collections.abc import Callable, Sequence

import numpy as np

# The length at which cases state their memory.
FULL = 2**32


class Block(int):
    """An extent, in a shape or a parameter, that the case repeats until it is large."""


WIDE, NARROW = Block(251), Block(5)


@dataclasses.dataclass
class Repeated:
    """An input whose values are given for one block along `axis`. Each block rotates them."""

    values: np.ndarray
    axis: int = 0


@dataclasses.dataclass
class Ids:
    """An input of positions on the long axis: its last, the edges from 2^32 down, and its first."""

    shape: tuple


@dataclasses.dataclass(init=False)
class Long:
    """A call whose blocks are repeated until an axis is longer than 2^32.

    The blocks at both ends, and on both sides of 2^31 and 2^32, get different random values. The
    others hold `background`, which must not change the results in those. Then the call on just the
    chosen blocks says what the results and gradients must be there.
    """

    inputs: Sequence
    params: dict
    drawn_as: str | None = None  # By default uint8 if the operator takes bool, and else float16.
    shaped: Callable | None = None  # Changes the first input's chosen blocks, once they are drawn.
    background: float | None = 0  # None is copies of the first block.
    reach: bool = False  # Whether results read the neighbouring blocks.
    counted: Callable | None = None  # The reference, if the background counts. It also gets n.
    positions: Sequence[int] = ()  # The results that are positions on the long axis.
    gradient: Callable | None = None  # (x, y, dy) -> dx, if the table does not differentiate it.
    backward: bool = True  # False leaves that to another case of the row.
    blind: bool = False  # Whether the results ignore the inputs' values.
    gib: float | None = None  # What it holds at once, if not just its results and gradients.
    label: str = "long"

    def __init__(self, *inputs, **params):
        for field in dataclasses.fields(self)[2:]:
            setattr(self, field.name, params.pop(field.name, getattr(self, field.name)))
        self.inputs, self.params = inputs, params


class Rows(Long):
    """The same, but only until an array has over 2^32 elements, so offsets are products.

    Unless a shape has a Block, the first axis of each input that is not in `fixed` is one.
    """

    label = "rows"

    def __init__(self, *inputs, fixed=(), **params):
        def stretched(x):
            return (Block(x[0]), *x[1:]) if type(x) is tuple else Repeated(x)

        if not any(type(x) is tuple and Block in map(type, x) for x in inputs):
            inputs = [x if i in fixed else stretched(x) for i, x in enumerate(inputs)]
        super().__init__(*inputs, **params)


@dataclasses.dataclass
class Program:
    """A case that is written out. It gets `nd`, a length n past 2^32, and the check `same`."""

    run: Callable
    gib: float = 0  # What it holds at once on the CPU.
    gpu_gib: float | None = None  # The same where zeros are not lazy, if that is more.
    label: str = "long"


@dataclasses.dataclass
class NoLongAxis:
    """In place of a case that cannot exist."""

    reason: str


def edges(n):
    """Both ends of a Program's axis, and both sides of 2^31 and 2^32."""
    limit = 1 << n.bit_length() - 1
    return [0, limit // 2 - 1, limit // 2, limit - 1, limit, n - 1]


MARKS = [1, 2, 3, 4, 5, 6]


def marked(nd, shape, positions, values, dtype="uint8"):
    """Lazy zeros with some values at flat positions."""
    x = nd.zeros(shape, dtype=dtype)
    x.reshape(-1)[positions] = values
    return x


def numbered(nd, n, dtype="uint8"):
    """Lazy zeros with MARKS at the edges."""
    return marked(nd, n, edges(n), MARKS, dtype)


def with_gradient(nd, function, x):
    """The result of a function of `x`, and the gradient of half the sum of its squares."""
    autograd = sys.modules[nd.__name__.partition(".")[0]].autograd
    x.attach_grad(stype=x.stype)
    with autograd.record():
        y = function(x)
    return y, autograd.grad(y, [x], y.detach())[0]


def rising(x):
    return np.arange(1, x.size + 1).reshape(x.shape)


def falling(x):
    return -rising(x)


def towering(x):
    """Beside these, 2^32 zeros add nothing to a softmax."""
    return x + 45
