"""Choosing how to fill a parameter, from its name and its attributes."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from widend import _deferred, _parameter_files, nd, registry
from widend._errors import MXTypeError, MXValueError
from widend.nd import NDArray

_METHOD_BY_SUFFIX = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "weight_quantize": "_init_quantized_weight",
    "bias_quantize": "_init_quantized_bias",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
    "running_mean": "_init_zero",
    "running_var": "_init_one",
}


class InitDesc(str):
    """A parameter's `name`, with its symbol's `attrs` and the model's initializer `global_init`."""

    attrs: Mapping[str, str]
    global_init: Any

    def __new__(
        cls, name: str, attrs: Mapping[str, str] | None = None, global_init: Any = None
    ) -> "InitDesc":
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


def _as_json(value: Any) -> Any:
    if isinstance(value, NDArray):
        value = value.asnumpy()
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    raise MXTypeError(f"dumps: JSON cannot hold an argument of type {type(value).__name__}")


def _root_mean_square(array: NDArray) -> str:
    if _deferred.is_pending(array):
        array = array.reshape(-1)[: 2**20]
    return str(nd.norm(array).asscalar() / math.sqrt(array.size or 1))


def assign(array: NDArray, values: Any) -> None:
    """Overwrites an array of any storage type with values that broadcast to its shape."""
    values = nd.array(values, array.context, array.dtype)
    if array.stype == "default":
        array[:] = values
    else:
        values.broadcast_to(array.shape).copyto(array)


class Initializer:
    """The base class of initializers. A subclass defines `_init_weight(name, array)`.

    It may also override `_init_bias`, `_init_gamma`, `_init_beta`, and `_init_default`, which gets
    the names with no known ending. The keywords are what `dumps` records.
    """

    # Defaults for the subclasses that do not call __init__.
    _kwargs: Mapping[str, Any] = {}
    _verbose = False
    _print_func: Callable[[NDArray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None
    ) -> "Initializer":
        """With `verbose`, logs `print_func` of each filled array, or its root mean square."""
        self._verbose, self._print_func = verbose, print_func
        return self

    def _verbose_print(self, desc: str, init: str, arr: NDArray) -> None:
        if self._verbose:
            summary = (self._print_func or _root_mean_square)(arr)
            logging.info("Initialized %s as %s: %s", desc, init, summary)

    def dumps(self) -> str:
        """Returns the class's name and keywords as JSON, which `create` and symbol files take."""
        return json.dumps([type(self).__name__.lower(), dict(self._kwargs)], default=_as_json)

    @_deferred.deferring()
    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fills `arr` as the `__init__` attribute of `desc` says, or else as its name's ending."""
        if not isinstance(desc, str) or not isinstance(arr, NDArray):
            raise MXTypeError(
                f"{type(self).__name__}: takes a name and an NDArray, not "
                f"{type(desc).__name__} and {type(arr).__name__}"
            )
        if not isinstance(desc, InitDesc):
            self._legacy_init(desc, arr)
            return
        if desc.global_init is None:
            desc.global_init = self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
            self._verbose_print(desc, own, arr)
        else:
            self._init_by_suffix(desc, arr)

    def _init_by_suffix(self, name: str, arr: NDArray) -> None:
        suffix = next(filter(name.endswith, _METHOD_BY_SUFFIX), "default")
        getattr(self, _METHOD_BY_SUFFIX.get(suffix, "_init_default"))(name, arr)
        self._verbose_print(name, suffix, arr)

    def _legacy_init(self, name: str, arr: NDArray) -> None:
        """Before there were attributes, some beginnings of names had a meaning too."""
        if name.startswith("upsampling"):
            self._init_bilinear(name, arr)
        elif name.startswith("stn_loc") and name.endswith("weight"):
            self._init_zero(name, arr)
        elif name.startswith("stn_loc") and name.endswith("bias"):
            self._init_loc_bias(name, arr)
        else:
            self._init_by_suffix(name, arr)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define `_init_weight`")

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise MXValueError(
            f"{type(self).__name__}: cannot tell how to initialize {str(name)!r}; end its name in "
            "weight, bias, gamma or beta, or declare it with mx.sym.Variable(name, init=...)"
        )

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_quantized_bias = _init_zero
    _init_gamma = _init_one

    def _init_quantized_weight(self, name: str, arr: NDArray) -> None:
        assign(arr, nd.random.randint(-127, 127, arr.shape))

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        assign(arr, [1, 0, 0, 0, 1, 0])  # The identity, as an affine map of the plane.

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise MXValueError(f"Bilinear: {name} must have 4 axes, but has shape {arr.shape}")
        factor = max(1, math.ceil(arr.shape[3] / 2))
        center = (2 * factor - 1 - factor % 2) / (2 * factor)
        rows, columns = (1 - abs(np.arange(n) / factor - center) for n in arr.shape[2:])
        assign(arr, np.outer(rows, columns)[None, None])


register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
create = registry.get_create_func(Initializer, "initializer")


class Load:
    """Copies saved values into parameters.

    Parameters
    ----------
    param
        Arrays by name, or the path of a file of them. `arg:` and `aux:` are dropped from names.
    default_init
        The initializer of the parameters that are not among them. Without it those are refused.
    verbose
        Whether to log where each parameter's values came from.
    """

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        saved = _parameter_files.load(param) if isinstance(param, (str, os.PathLike)) else param
        if not isinstance(saved, Mapping):
            raise MXTypeError(f"Load: `param` must have names, but is a {type(saved).__name__}")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in saved.items()}
        self.default_init, self.verbose = default_init, verbose

    @_deferred.deferring()
    def __call__(self, name: str, arr: NDArray) -> None:
        """Fills `arr`, the parameter called `name`."""
        if name in self.param:
            saved = self.param[name]
            if saved.shape != arr.shape:
                raise MXValueError(
                    f"Load: {name} has shape {arr.shape}, but was saved with shape {saved.shape}"
                )
            nd.array(saved, arr.context, arr.dtype).copyto(arr)
        elif self.default_init is None:
            raise MXValueError(f"Load: {name} was not saved, and there is no `default_init`")
        else:
            self.default_init(name, arr)
        if self.verbose:
            logging.info(
                "Initialized %s by %s", name, "loading" if name in self.param else "default"
            )


class Mixed:
    """Uses the first of `initializers` whose regular expression in `patterns` matches a name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise MXValueError(
                f"Mixed: got {len(patterns)} `patterns` but {len(initializers)} `initializers`"
            )
        try:
            self.map = list(zip(map(re.compile, patterns), initializers, strict=True))
        except re.error as error:
            raise MXValueError(f"Mixed: the pattern {error.pattern!r} is bad: {error}") from None

    @_deferred.deferring()
    def __call__(self, name: str, arr: NDArray) -> None:
        """Fills `arr`, the parameter called `name`."""
        for pattern, initializer in self.map:
            if pattern.match(name):
                initializer(name, arr)
                return
        raise MXValueError(f"Mixed: no pattern matches {name}; a last pattern '.*' takes the rest")
