"""The definitions of operators whose work is a Python function on arrays."""

import ast
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from widend import _arguments, _dtypes, nd
from widend._errors import MXValueError, error_prefix
from widend._graph import specs
from widend._graph.definition import Definition, Params, adder, numbered_outputs
from widend._graph.nodes import Call, Site
from widend._graph.specs import Spec
from widend._native import _graph
from widend._registry import OPS
from widend.nd import NDArray, _internal
from widend.nd._custom import CustomCall

_Specs = Sequence[Spec]


def _adder(make: Callable[[Site], Any], outputs: int) -> Callable[[Site, list[int]], range]:
    def add(site: Site, inputs: list[int]) -> range:
        work = _graph.in_python(make(site))
        first = site.graph.add_compound(site.name, work, inputs, outputs, site.device)
        return range(first, first + outputs)

    return add


class _Custom:
    """In an executor it keeps its operator from run to run, as in MXNet's."""

    def __init__(self, call: CustomCall, keeps_operator: bool) -> None:
        self._call, self._keeps_operator = call, keeps_operator
        self._kept: tuple[list[Spec], Any] | None = None

    def run(self, arrays: list[NDArray]) -> list[NDArray]:
        now, kept = [*map(Spec.of, arrays)], self._kept
        if not (self._keeps_operator and kept and kept[0] == now):
            kept = self._kept = now, self._call.create(arrays)
        return self._call.run(arrays, kept[1])

    def infer(self, given: Sequence[Any]) -> tuple[_Specs, _Specs]:
        known, count = [Spec(*spec) for spec in given], len(self._call.outputs)
        arguments = known[: len(self._call.arguments)]
        shapes: list[Any] = [None] * (len(known) + count)
        dtypes = [*shapes]
        if not known or known[0].has_whole_shape:
            # Users' rules may index any shape, so they can fail until all of those are known.
            is_whole = all(spec.has_whole_shape for spec in arguments)
            with contextlib.suppress(*() if is_whole else (Exception,)):
                answer = self._call.shapes([specs.shown_shape(x.shape) or () for x in known])
                shapes = [specs.parse_shape(shape) for part in answer for shape in part]
        first = known[0].dtype if known else 0
        if first is not None:
            own = [specs.shown_dtype(first if x.dtype is None else x.dtype) for x in known]
            with error_prefix("Custom: a dtype from `infer_type`"):
                dtypes = [_arguments.dtype(x) for part in self._call.dtypes(own) for x in part]
        found = [Spec(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        return found[: len(known)], found[len(known) :]


def _custom(params: Params, _: Any) -> Call:
    call = CustomCall(params)
    inputs = call.arguments + call.auxiliary
    add = _adder(lambda site: _Custom(call, site.keeps_state), len(call.outputs))
    return Call(inputs, call.outputs, add, range(len(call.arguments), len(inputs)))


def _literals(name: str, params: Params) -> dict[str, Any]:
    try:
        return {key: ast.literal_eval(text) for key, text in params.items()}
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise MXValueError(f"{name}: its parameters must be numbers, not {params}") from None


class _LikeFirst:
    """Its result has the spec of its first input."""

    def __init__(self, name: str, params: Params) -> None:
        self._name, self._params = name, _literals(name, params)

    def run(self, arrays: list[NDArray]) -> list[NDArray]:
        with error_prefix(f"{self._name}:"):
            result = getattr(_internal, self._name)(*arrays, **self._params)
        return result if isinstance(result, list) else [result]

    def infer(self, given: Sequence[Any]) -> tuple[_Specs, _Specs]:
        return (), given[:1]


class _Histogram(_LikeFirst):
    def infer(self, given: Sequence[Any]) -> tuple[_Specs, _Specs]:
        with error_prefix("histogram: `bin_cnt`"):
            bins = _arguments.integer(self._params["bin_cnt"]) if len(given) == 1 else -1
        edges = Spec(*given[-1])
        if len(given) == 1 and edges.dtype is not None:
            edges = Spec.of(self.run([nd.zeros(1, dtype=_dtypes.NAMES[edges.dtype])])[1])
        elif len(given) == 1:
            edges = Spec((bins + 1,))
        length = edges.shape[0] - 1 if edges.shape and edges.shape[0] > 0 else -1
        return (), [Spec((length,), _dtypes.CODES["int64"]), edges]


def _histogram(params: Params, _: Any) -> Call:
    work = _Histogram("_histogram", params)
    inputs = ("data",) if "bin_cnt" in params else ("data", "bins")
    return Call(inputs, numbered_outputs(2), _adder(lambda _: work, 2))


def _like_first(name: str, inputs: Sequence[str], params: Sequence[str]) -> Definition:
    def make(given: Params, _: Any) -> Call:
        work = _LikeFirst(name, given)
        return Call(inputs, ("output",), _adder(lambda _: work, 1))

    return Definition(name, inputs, params, make)


class _SameSpecs:
    """It has no results: it only tells inference that its two inputs are alike."""

    def run(self, arrays: list[NDArray]) -> list[NDArray]:
        return []

    def infer(self, given: Sequence[Any]) -> tuple[_Specs, _Specs]:
        return given[::-1], ()


def _identity_like(*_: Any) -> Call:
    tie, identity = _adder(lambda _: _SameSpecs(), 0), adder(OPS["identity"]._with({}))

    def add(site: Site, inputs: list[int]) -> range:
        tie(site, inputs)
        return identity(site, inputs[:1])

    return Call(("lhs", "rhs"), ("output",), add)


def definitions() -> Iterator[Definition]:
    limits = ("begin", "end", "step")
    yield Definition("Custom", None, None, _custom)
    yield Definition("_histogram", ("data", "bins"), ("bin_cnt", "range"), _histogram)
    yield _like_first("_slice_assign", ("lhs", "rhs"), limits)
    yield _like_first("_slice_assign_scalar", ("data",), ("scalar", *limits))
    yield _like_first("_scatter_set_nd", ("lhs", "rhs", "indices"), ("shape",))
    yield Definition("_identity_with_attr_like_rhs", ("lhs", "rhs"), (), _identity_like)
