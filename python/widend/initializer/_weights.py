"""The constant and the random initializers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from widend import _arguments, nd
from widend._errors import MXValueError, OutOfMemoryError, error_prefix
from widend.initializer._base import Initializer, alias, assign, register
from widend.nd import NDArray

_ORTHOGONAL_AS_DRAWN = 2**31


def _draw(sampler: Callable[..., Any], first: float, second: float, arr: NDArray) -> None:
    if arr.stype == "default":
        sampler(first, second, arr.shape, dtype=arr.dtype, ctx=arr.context, out=arr)
    else:
        sampler(first, second, arr.shape, dtype=arr.dtype, ctx=arr.context).copyto(arr)


def _choice(owner: Initializer, name: str, value: str, *choices: str) -> str:
    with error_prefix(f"{type(owner).__name__}: `{name}`"):
        return choices[_arguments.choice(value, choices)]


@register
@alias("zeros")
class Zero(Initializer):
    """Fills weights with zeros. A huge array stays lazy."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """Fills weights with ones."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """Fills weights with `value`, a number or an array that broadcasts to their shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if _arguments.is_number(self.value):
            arr[:] = self.value
        else:
            assign(arr, self.value)


@register
class Uniform(Initializer):
    """Draws weights uniformly between minus and plus `scale`."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _draw(nd.random.uniform, -self.scale, self.scale, arr)


@register
class Normal(Initializer):
    """Draws weights from the normal distribution with mean 0 and standard deviation `sigma`."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _draw(nd.random.normal, 0, self.sigma, arr)


@register
class Orthogonal(Initializer):
    """Makes a weight's rows, or its columns if they are fewer, orthogonal and of length `scale`.

    They come from a random matrix, whose `rand_type` is 'uniform' or 'normal'. Vectors of 2^31
    elements or more are only scaled: their cosines are then about 2e-5 or less already.
    """

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale = scale
        self.rand_type = _choice(self, "rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if not arr.size:
            return
        sampler, first = (
            (nd.random.uniform, -1) if self.rand_type == "uniform" else (nd.random.normal, 0)
        )
        shape = math.prod(arr.shape[:1]), math.prod(arr.shape[1:])
        if max(shape) >= _ORTHOGONAL_AS_DRAWN:
            bound = self.scale * math.sqrt((3 if first else 1) / max(shape))
            return _draw(sampler, first * abs(bound), abs(bound), arr)
        matrix = nd.empty(shape, dtype="float64")
        try:
            _draw(sampler, first, 1, matrix)
            left, _, right = np.linalg.svd(matrix.asnumpy(), full_matrices=False)
        except MemoryError:
            raise OutOfMemoryError(
                f"Orthogonal: each row of {name} depends on all the others, and memory cannot hold "
                f"shape {arr.shape} in float64. Normal({self.scale} / sqrt({max(matrix.shape)})) "
                "is nearly orthogonal at this size, and costs only the rows that are used"
            ) from None
        assign(arr, self.scale * (left @ right).reshape(arr.shape))


@register
class Xavier(Initializer):
    """Draws weights at the scale `sqrt(magnitude / fan)`, so that layers keep a signal's size.

    Parameters
    ----------
    rnd_type
        'uniform' draws between minus and plus the scale; 'gaussian' has it as its deviation.
    factor_type
        The fan: 'in' for a unit's inputs, 'out' for its outputs, or 'avg' for their mean.
    magnitude
        The numerator.
    """

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _choice(self, "rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _choice(self, "factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)
        if not self.magnitude >= 0:
            raise MXValueError(f"Xavier: `magnitude` must be at least 0, not {magnitude}")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise MXValueError(
                f"{type(self).__name__}: {name} needs two axes or more, but has shape {arr.shape}"
            )
        if not arr.size:
            return
        outputs, inputs, *window = arr.shape
        fan = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        scale = math.sqrt(self.magnitude / (fan * math.prod(window)))
        if self.rnd_type == "uniform":
            _draw(nd.random.uniform, -scale, scale, arr)
        else:
            _draw(nd.random.normal, 0, scale, arr)


@register
class MSRAPrelu(Xavier):
    """He's initializer for rectifiers with the negative `slope`. `factor_type` is `Xavier`'s."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """Fills each window of a transposed convolution with the kernel of bilinear upsampling."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_bilinear
