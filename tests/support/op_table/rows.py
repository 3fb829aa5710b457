"""What a row of the table is made of."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

FLOATS = ("float32", "float64", "float16", "bfloat16")
NUMBERS = (*FLOATS, "int8", "uint8", "int32", "int64")
ALL = (*NUMBERS, "bool")


class Sample:
    """A call. An input is a shape, to be drawn in the dtype under test, or a fixed NumPy array."""

    def __init__(self, *inputs, mxnet=True, **params):
        self.inputs, self.params = inputs, params
        self.mxnet = (
            mxnet  # False where MXNet refuses it or gets it wrong; or the dtypes that work.
        )

    def __str__(self):
        shapes = ["x".join(map(str, getattr(x, "shape", x))) or "0d" for x in self.inputs]
        return ",".join([*shapes, *(f"{k}={v}" for k, v in self.params.items())]).replace(" ", "")


@dataclasses.dataclass
class Holds:
    """What the reference of a random operator gives: a shape, and a test of the NumPy result."""

    shape: tuple
    test: Callable


@dataclasses.dataclass
class Op:
    name: str
    reference: (
        Callable  # Gets float64 or int64 inputs; its results are cast to the outputs' dtypes.
    )
    samples: Sequence[Sample]
    errors: Sequence[tuple] = ()  # (sample, part of the message), or with a built-in error between
    _: dataclasses.KW_ONLY
    large: Sequence  # See sizes.py.
    dtypes: Sequence[str] = NUMBERS
    positive: bool = False
    within: tuple | None = None  # The range to draw inputs from, for a narrower domain.
    prepare: Sequence[Callable] = ()  # Each changes one of the first inputs after it is drawn.
    differentiable: bool = True
    twice: bool = True  # Whether the gradient is differentiable too.
    result_dtype: str | Callable | None = None  # If not the inputs'; or (dtype, params) -> a list.
    promotion: str | None = None  # What integers give: "real" for a float, or "sum" for int64.
    slack: float = 1  # Multiplies the tolerance.
    takes_out: bool = True
    sized_by_out: bool = False  # Whether it takes its dtype from `out`.
    random: bool = False
    stype: dict | None = None  # The storage types of some inputs, by their numbers.
    training: bool = False  # Whether it is called in training mode.
    changes: Sequence[
        int
    ] = ()  # Inputs that it changes. The reference gives them after its results.
    weights: Sequence[int] = ()  # Inputs that MXNet must be given as `out`.
    loss: Callable | None = None  # If given, the gradient is this function's, whatever the head's.
    mxnet_dtypes: Sequence[str] = ("float32", "float64", "int32")  # Those that it gets right.
    mxnet_gradient: bool = True
    fixed_extents: Sequence[int] = ()  # Those that random calls must keep, such as a box's 4.

    def __post_init__(self):
        if self.promotion:  # MXNet keeps the integer dtype.
            self.mxnet_dtypes = [dtype for dtype in self.mxnet_dtypes if dtype in FLOATS]

    def plain(self, nd):
        return functools.reduce(getattr, self.name.split("."), nd)

    def function(self, nd, with_changed=True):
        """It works on copies of the inputs that it changes, and by default gives those too."""
        plain = self.plain(nd)
        if not (self.stype or self.training or self.changes):
            return plain
        autograd = sys.modules[nd.__name__.partition(".")[0]].autograd

        @functools.wraps(plain)
        def function(*arrays, **params):
            arrays = [x.copy() if i in self.changes else x for i, x in enumerate(arrays)]
            for i, stype in (self.stype or {}).items():
                arrays[i] = arrays[i].tostype(stype)
            with autograd.train_mode() if self.training else contextlib.nullcontext():
                results = plain(*arrays, **params)
            changed = [arrays[i] for i in self.changes if with_changed and i < len(arrays)]
            return listed(results) + changed if changed else results

        return function

    def draw(self, sample, dtype, seed=7, positive=False):
        rng, dtype = np.random.RandomState(seed), np.dtype(dtype)
        positive |= self.positive

        def values(shape):
            if self.within:
                return rng.uniform(*self.within, shape)
            low = 1 if positive else 0 if dtype.kind in "ub" else -4
            if dtype.kind in "iub":
                return rng.randint(low, 2 if dtype.kind == "b" else 5, shape)
            # Away from zero, where several operators have a kink.
            return (1 if positive else rng.choice([-1, 1], shape)) * rng.uniform(0.5, 3, shape)

        def drawn(i, shape):
            x = np.asarray(values(shape))
            return (self.prepare[i](x) if i < len(self.prepare) else x).astype(dtype)

        return [drawn(i, x) if type(x) is tuple else x for i, x in enumerate(sample.inputs)]

    def result_dtypes(self, sample, dtype, count):
        if callable(self.result_dtype):
            return self.result_dtype(dtype, sample.params)
        if self.promotion and dtype not in FLOATS:
            real = "float64" if dtype in ("int32", "int64") else "float32"
            dtype = real if self.promotion == "real" else "int64"
        return [sample.params.get("dtype", self.result_dtype or dtype)] * count

    def __str__(self):
        return self.name


def ids(*values, dtype="int64"):
    return np.array(values, dtype)


def widened(values):
    return values.astype("int64" if values.dtype.kind in "iub" else "float64")


def listed(results):
    """The results of a call, or of a reference that gives several as a list."""
    return results if isinstance(results, list) else [results]
