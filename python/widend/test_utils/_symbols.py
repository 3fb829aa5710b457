"""Running symbols, and checking what they give."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from widend import nd
from widend._errors import MXValueError
from widend.context import Context, current_context
from widend.executor import Executor
from widend.nd import NDArray
from widend.symbol import Symbol
from widend.test_utils._checks import assert_almost_equal
from widend.test_utils._tolerances import default_rtols


def assign(array: NDArray, values: Any) -> None:
    """Overwrites an array of any storage type."""
    dense = np.broadcast_to(np.asarray(values), array.shape)
    nd.array(dense, array.context, array.dtype).tostype(array.stype).copyto(array)


def _by_name(op: str, argument: str, values: Any, names: Sequence[str]) -> dict[str, Any]:
    """From a dictionary, or from a list for the first names."""
    if isinstance(values, Mapping):
        if unknown := [key for key in values if key not in names]:
            raise MXValueError(f"{op}: `{argument}` has {unknown}, which are not in {list(names)}")
        return dict(values)
    if len(values) > len(names):
        raise MXValueError(f"{op}: `{argument}` has {len(values)} entries, for {list(names)}")
    return dict(zip(names, values, strict=False))


class Bound:
    """A symbol and the arrays that a check runs it on."""

    def __init__(
        self, op: str, sym: Symbol, location: Any, aux_states: Any, ctx: Context | None, dtype: Any
    ) -> None:
        self.op, self.sym, self.ctx, self.dtype = op, sym, ctx or current_context(), dtype
        self.args = self.arrays("location", location, sym.list_arguments())
        states = () if aux_states is None else aux_states
        self.states = self.arrays("aux_states", states, sym.list_auxiliary_states())
        self.requests: dict[str, str] = {}
        self.grads: dict[str, NDArray] = {}
        self.before: dict[str, Any] = {}

    def array(self, value: Any) -> NDArray:
        if isinstance(value, NDArray):
            return value.as_in_context(self.ctx)
        value = np.asarray(value)
        keeps = isinstance(self.dtype, str) and self.dtype == "asnumpy"
        if not keeps and value.dtype.kind in "iu":  # No id may be rounded.
            keeps = bool((value.astype(self.dtype).astype(value.dtype) != value).any())
        return nd.array(value, self.ctx, value.dtype if keeps else self.dtype)

    def arrays(self, argument: str, values: Any, names: Sequence[str]) -> dict[str, NDArray]:
        given = _by_name(self.op, argument, values, names)
        if missing := [name for name in names if name not in given]:
            raise MXValueError(f"{self.op}: `{argument}` lacks {missing}")
        return {name: self.array(given[name]) for name in names}

    def want_gradients(self, requests: Mapping[str, str], stypes: Any) -> None:
        """Gradients start with noise, which shows whether they are written, added to or left."""
        stypes = _by_name(self.op, "grad_stypes", stypes or {}, list(self.args))
        self.requests = _by_name(self.op, "grad_nodes", requests, list(self.args))
        for name in requests:
            like, stype = self.args[name], stypes.get(name) or "default"
            noise = nd.array(np.random.uniform(0.5, 1.5, like.shape), self.ctx, like.dtype)
            self.grads[name], self.before[name] = noise.tostype(stype), noise.asnumpy().copy()

    def executor(self) -> Executor:
        requests = {name: self.requests.get(name, "null") for name in self.args}
        return self.sym.bind(self.ctx, self.args, self.grads or None, requests, self.states)

    def check_gradient(
        self, name: str, expected: Any, label: str, rtol: Any, atol: Any, equal_nan: bool = False
    ) -> None:
        if self.requests[name] == "null":
            expected, label = self.before[name], "what it held before"
        elif self.requests[name] == "add":
            expected = self.before[name] + np.asarray(expected)
        names = (f"the gradient of {name!r}", label)
        assert_almost_equal(self.grads[name], expected, rtol, atol, names, equal_nan)


def simple_forward(
    sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any
) -> Any:
    """Runs `sym` on `ctx` with the inputs that are named, in training mode if `is_train`.

    It returns a NumPy array, or a list if there are several outputs.
    """
    args = {name: nd.array(value, ctx) for name, value in inputs.items()}
    outputs = [y.asnumpy() for y in sym.bind(ctx or current_context(), args).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Returns the outputs of `sym` on `ctx`, and fails unless they are those `expected`.

    Those, the arguments in `location` and the `aux_states` are lists or dictionaries. NumPy's
    inputs become `dtype`, unless that is 'asnumpy'. `rtol`, `atol` and `equal_nan` are as in
    `assert_almost_equal`.
    """
    op, names = "check_symbolic_forward", sym.list_outputs()
    if not _by_name(op, "expected", expected, names):
        raise MXValueError(f"{op}: `expected` is empty")
    outputs = Bound(op, sym, location, aux_states, ctx, dtype).executor().forward()
    # Outputs may share a name, so a list goes by position.
    by_position = (
        {names.index(name): want for name, want in expected.items()}
        if isinstance(expected, Mapping)
        else dict(enumerate(expected))
    )
    for i, want in by_position.items():
        assert_almost_equal(outputs[i], want, rtol, atol, (names[i], "`expected`"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Context | None = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Returns the gradients of `sym` by name, and fails unless they are those `expected`.

    `out_grads` has the outputs' gradients, or is None. `grad_req` is 'write', 'add' or 'null', or
    one for each argument, and `grad_stypes` has storage types. `location`, `rtol`, `atol`,
    `aux_states`, `ctx`, `equal_nan` and `dtype` are as in `check_symbolic_forward`.
    """
    op, names = "check_symbolic_backward", sym.list_arguments()
    if not (expected := _by_name(op, "expected", expected, names)):
        raise MXValueError(f"{op}: `expected` is empty")
    bound = Bound(op, sym, location, aux_states, ctx, dtype)
    grad_req = [grad_req] * len(names) if isinstance(grad_req, str) else grad_req
    requests = _by_name(op, "grad_req", grad_req, names)
    bound.want_gradients({name: requests.get(name, "null") for name in expected}, grad_stypes)
    if isinstance(out_grads, Mapping):
        out_grads = [*bound.arrays("out_grads", out_grads, sym.list_outputs()).values()]
    if isinstance(out_grads, (list, tuple)):
        out_grads = [*map(bound.array, out_grads)]
    executor = bound.executor()
    executor.forward(is_train=True)
    executor.backward(bound.array(out_grads) if isinstance(out_grads, np.ndarray) else out_grads)
    for name, want in expected.items():
        bound.check_gradient(name, want, "`expected`", rtol, atol, equal_nan)
    return bound.grads


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Any = None,
    atol: Any = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> dict[str, Any]:
    """Fails unless several bindings agree. Returns the reference's outputs and gradients by name.

    Parameters
    ----------
    sym
        A symbol, or one for each binding.
    ctx_list
        The keywords of `simple_bind` for each binding: `ctx`, shapes, and perhaps `type_dict`.
    scale
        The scale of the random arguments.
    grad_req
        As in `simple_bind`. With 'null' only inference is checked.
    arg_params
        Values for arguments, in place of random ones.
    aux_params
        Values for auxiliary states, in place of zeros.
    rtol
        The relative tolerance, or one for each dtype.
    atol
        The absolute tolerance, or one for each dtype.
    raise_on_err
        If false, differences are only printed.
    ground_truth
        The reference by name. By default it is the binding with the most precise output.
    equal_nan
        Whether a NaN equals a NaN.
    use_uniform
        Whether arguments are uniform around 0, and not normal.
    rand_type
        The dtype that random arguments are rounded to first.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else list(sym)
    if len(symbols) != len(ctx_list) or len(ctx_list) < 1 + (ground_truth is None):
        raise MXValueError(
            "check_consistency: needs two or more bindings and a symbol for each, "
            f"not {len(ctx_list)} and {len(symbols)}"
        )
    executors = [
        s.simple_bind(grad_req=grad_req, **own) for s, own in zip(symbols, ctx_list, strict=True)
    ]
    for name, like in executors[0].arg_dict.items():
        drawn = (
            np.random.uniform(-1, 1, like.shape)
            if use_uniform
            else np.random.normal(size=like.shape)
        )
        values = (arg_params or {}).get(name, (scale * drawn).astype(rand_type))
        for executor in executors:
            assign(executor.arg_dict[name], values)
    for executor in executors:
        for name, state in executor.aux_dict.items():
            assign(state, (aux_params or {}).get(name, 0))

    def results(executor: Executor, is_train: bool) -> dict[str, NDArray]:
        outputs = [y.copy() for y in executor.forward(is_train)]
        found = dict(zip(symbols[0].list_outputs(), outputs, strict=True))
        if is_train:
            executor.backward(outputs)
            found |= {name: own for name, own in executor.grad_dict.items() if own is not None}
        return found

    def coarseness(found: dict[str, NDArray]) -> float:
        return default_rtols().get(np.dtype(next(iter(found.values())).dtype), 0) or np.inf

    for is_train in (False,) if grad_req == "null" else (False, True):
        runs = [results(executor, is_train) for executor in executors]
        reference = dict(ground_truth or min(runs, key=coarseness))
        for number, run in enumerate(runs):
            for name, got in run.items():
                names = (f"{name} of binding {number}{' in training' * is_train}", "the reference")
                try:
                    assert_almost_equal(got, reference[name], rtol, atol, names, equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    print(error)
    return reference


def check_speed(
    sym: Symbol,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: Any = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """Returns the mean seconds of `N` runs of `sym` on `ctx`, after one that is not timed.

    `typ` is 'forward', or 'whole' for a backward pass too, with `grad_req`. The arguments come from
    `location`, or are random with the shapes that the keywords give.
    """
    if typ not in ("whole", "forward") or N < 1:
        raise MXValueError(
            f"check_speed: needs 'whole' or 'forward' and N > 0, not {typ!r} and {N}"
        )
    shapes = kwargs | {name: value.shape for name, value in (location or {}).items()}
    executor = sym.simple_bind(ctx or current_context(), grad_req or "write", **shapes)
    for name, array in executor.arg_dict.items():
        assign(
            array,
            location[name] if location and name in location else np.random.normal(size=array.shape),
        )

    def seconds() -> float:
        begun = time.perf_counter()
        outputs = executor.forward(is_train=typ == "whole")
        if typ == "whole":
            executor.backward(outputs)
        nd.waitall()
        return time.perf_counter() - begun

    seconds()
    return sum(seconds() for _ in range(N)) / N


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Returns whether `sym1` and `sym2` have the same operators, joined in the same way."""

    def structure(sym: Symbol) -> list[Any]:
        nodes = json.loads(sym.tojson())["nodes"]
        return [(node["op"], [entry[:2] for entry in node["inputs"]]) for node in nodes]

    return structure(sym1) == structure(sym2)
