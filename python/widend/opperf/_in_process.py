"""Timing operators from Python, in this process."""

import contextlib
import statistics
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _arguments, _dtypes, autograd, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._native._operator import Operator
from widend._registry import OPS
from widend._signatures import parameters_of
from widend.base import MXNetError
from widend.context import Context, current_context
from widend.opperf._calls import SIZES, Call, uniform
from widend.opperf._default_inputs import default_calls
from widend.opperf._percentiles import percentiles
from widend.opperf._workers import libraries
from widend.opperf._workers.memory import peak_bytes

_Op = str | Callable[..., Any]
_VARIADIC = "args"
# What MxLike uses of the top package, which lies above this module.
_MX = types.SimpleNamespace(
    __name__="widend", nd=nd, autograd=autograd, Context=Context, MXNetError=MXNetError
)


def _named(op: _Op) -> tuple[str, Callable[..., Any]]:
    function = libraries.find(nd, op) if isinstance(op, str) else op
    if not callable(function):
        kind = MXValueError if isinstance(op, str) else MXTypeError
        raise kind(f"run_performance_test: `ops` has {op!r}, which is not a function of mx.nd")
    return op if isinstance(op, str) else getattr(op, "__name__", "function"), function


def _array_names(function: Callable[..., Any]) -> set[str]:
    """For a plain function, the names that operators give to arrays, and never to parameters."""
    ops = [function] if isinstance(function, Operator) else OPS.values()
    names = {name for op in ops for name, _ in op._inputs()}
    names |= {"base", "exp", "tensor"}  # Of `power` and `moveaxis`.
    return names - {param[0] for op in ops for param in op._params()}


class _Benchmark:
    """One function and its arguments. A tuple that is given for an array is its shape."""

    def __init__(self, library: libraries.MxLike, dtype: str) -> None:
        self.library, self.dtype = library, dtype
        self.variables: list[Any] = []

    def made(self, value: Any) -> Any:
        if isinstance(value, nd.NDArray):
            array = value.detach()  # So that the caller's keeps its own gradient.
        elif isinstance(value, tuple):
            with error_prefix("run_performance_test: a shape in `inputs`"):
                shape = _arguments.integers(value)
                settings = Call(uniform(*shape)).settings("", self.dtype)["arrays"][0]
                array = self.library.native(
                    libraries.values_of(settings, len(self.variables)), settings
                )
        else:
            return value
        self.variables.append(array)
        return array

    def with_given(
        self, function: Callable[..., Any], given: Mapping[str, Any]
    ) -> Callable[[], Any]:
        if not isinstance(given, Mapping):
            kind = type(given).__name__
            raise MXTypeError(
                f"run_performance_test: `inputs` must be a list of dicts, not of {kind}"
            )
        names = _array_names(function)
        listed = [x for key, x in given.items() if key.startswith(_VARIADIC)]
        arrays = [self.made(x) for own in listed for x in (own if type(own) is list else [own])]
        keywords = {
            key: self.made(x) if key in names or (isinstance(x, nd.NDArray) and key != "out") else x
            for key, x in given.items()
            if not key.startswith(_VARIADIC)
        }
        return lambda: function(*arrays, **keywords)

    def with_default(
        self, name: str, function: Callable[..., Any]
    ) -> tuple[Callable[[], Any], str]:
        known = {OPS[own]: (own, call) for _, own, call in default_calls(SIZES["default"])}
        if function in known:
            own, call = known[function]
        else:
            needed = [p for p in parameters_of(function).values() if p.default is p.empty]
            if not needed or {p.name for p in needed} - _array_names(function):
                raise MXValueError(
                    f"run_performance_test: {name} has no default inputs; give `inputs`"
                )
            own, call = (
                name,
                Call(*[uniform(SIZES["default"].rows, SIZES["default"].width)] * len(needed)),
            )
        settings = call.settings(own, self.dtype)
        bound = libraries.bound(self.library, function, settings)
        self.variables = [self.library.arrays[i] for i in call.variables]
        return bound, call.described(self.dtype)

    def times(
        self, call: Callable[[], Any], phase: str, warmup: int, runs: int
    ) -> tuple[int, list[float]]:
        def once() -> float:
            timed = call if phase == "forward" else self.library.backward(call, self.variables)[1]
            return libraries.timed(self.library, timed)[0]

        peak, _ = peak_bytes(once, "operator" if phase == "forward" else "autograd")
        return peak, [once() for _ in range(warmup + runs)][warmup:]


def run_performance_test(
    ops: _Op | Sequence[_Op],
    inputs: Sequence[Mapping[str, Any]] | None = None,
    run_backward: bool = True,
    dtype: Any = "float32",
    ctx: Context | None = None,
    profiler: str = "native",
    warmup: int = 10,
    runs: int = 50,
    int64_tensor: str = "off",
) -> list[dict[str, list[dict[str, Any]]]]:
    """Times functions of mx.nd in this process.

    The result is [{name: [a dict for each of the inputs]}, ...]. Each has "inputs", the peak kB
    under "max_storage_mem_alloc_cpu/0" or the like, and milliseconds under "avg_time_forward_NAME".
    "p50", "p90" and "p99" may stand for "avg". "backward" may stand for "forward" if it was run,
    and without either the time is that of both.

    Parameters
    ----------
    ops
        A function or its name, or a list of those.
    inputs
        A dict of arguments for each call to time. A tuple given for an array is a shape, which gets
        values from 0.1 to 0.9. "args" lists the arrays of a function that takes any number. By
        default an operator gets the inputs of `widend opperf`.
    run_backward
        Whether to time the backward pass too.
    dtype
        The dtype of the arrays that are made.
    ctx
        The device. By default it is the current context.
    profiler
        Has no effect.
    warmup
        The number of untimed runs that come first.
    runs
        The number of timed runs.
    int64_tensor
        Has no effect.
    """
    with error_prefix("run_performance_test: `dtype`"):
        dtype = _dtypes.NAMES[_arguments.dtype(dtype)]
    with error_prefix("run_performance_test: `ctx`"):
        ctx = current_context() if ctx is None else ctx
        if not isinstance(ctx, Context):
            raise TypeError(f"must be a context such as mx.cpu(), not {ctx!r}")
    for key, count, least in (("warmup", warmup, 0), ("runs", runs, 1)):
        with error_prefix(f"run_performance_test: `{key}`"):
            if _arguments.integer(count) < least:
                raise ValueError(f"must be at least {least}, not {count}")
    listed: Sequence[Any] = ops if isinstance(ops, (list, tuple)) else [ops]
    named = [_named(op) for op in listed]

    def measured(name: str, function: Callable[..., Any], given: Any) -> dict[str, Any]:
        test = _Benchmark(libraries.MxLike(_MX, ctx.device_type, ctx.device_id), dtype)
        call, shown = (
            test.with_default(name, function)
            if given is None
            else (test.with_given(function, given), given)
        )
        peak, forward = test.times(call, "forward", warmup, runs)
        seconds = {"forward_": forward, "": forward}
        if run_backward and test.variables:
            with contextlib.suppress(libraries.UnsupportedCallError):
                more, backward = test.times(call, "backward", warmup, runs)
                peak = max(peak, more)
                seconds |= {
                    "backward_": backward,
                    "": list(map(sum, zip(forward, backward, strict=True))),
                }
        result = {
            "inputs": shown,
            f"max_storage_mem_alloc_{ctx.device_type}/{ctx.device_id}": peak / 1000,
        }
        for phase, own in seconds.items():
            ms = percentiles(own)
            figures = {
                "avg": 1000 * statistics.fmean(own),
                "p50": ms["median"],
                "p90": ms["p90"],
                "p99": ms["p99"],
            }
            result |= {f"{kind}_time_{phase}{name}": value for kind, value in figures.items()}
        return result

    every = [None] if inputs is None else [inputs] if isinstance(inputs, Mapping) else inputs
    return [
        {name: [measured(name, function, given) for given in every]} for name, function in named
    ]
