"""The functions of `mx.sym` that are not just one operator."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from widend import _arguments, _dtypes, _formats, nd
from widend._arguments import Path, ShapeLike
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._graph import nodes, reading, specs
from widend._registry import OPS
from widend.symbol import _composing
from widend.symbol._symbol import Symbol, apply, arithmetic, symbol_of


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: ShapeLike | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """Returns a variable: an input, a label or a weight. Variables of one name are one variable.

    Parameters
    ----------
    name
        Its name.
    attr
        Attributes, as a dict of strings. Other keywords are attributes too, spelt `__like_this__`.
    shape
        Its shape, unless inference is given another. 0 is an unknown extent.
    lr_mult
        The factor for its learning rate.
    wd_mult
        The factor for its weight decay.
    dtype
        Its dtype.
    init
        Its initializer, or that one's name.
    stype
        Its storage type.
    """
    if not isinstance(name, str):
        raise MXTypeError(f"var: `name` must be a string, not {type(name).__name__}")
    for key in kwargs:
        if not nodes.is_attribute(key):
            raise MXValueError(f"var: has no argument `{key}`; an attribute is spelt `__{key}__`")
    with error_prefix("var: `dtype`"):
        code = None if dtype is None else _arguments.dtype(dtype)
    with error_prefix("var: `stype`"):
        storage = None if stype is None else _arguments.choice(stype, _arguments.STYPES)
    given = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": code,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "__storage_type__": storage,
    }
    own = {key: _composing.text_of(x) for key, x in (given | kwargs).items() if x is not None}
    node = nodes.Node(nodes.VARIABLE, name, _composing.attributes("var", attr) | own)
    specs.declared(node)
    return symbol_of([(node, 0)])


def Group(symbols: Iterable[Symbol], create_fn: Any = None) -> Symbol:
    """Returns one symbol with the outputs of all `symbols`. `create_fn` has no effect."""
    listed = list(symbols)
    if not listed or not all(isinstance(symbol, Symbol) for symbol in listed):
        raise MXTypeError("Group: `symbols` must be a list of one or more symbols")
    return symbol_of([entry for symbol in listed for entry in symbol._heads])


def load_json(json_str: str) -> Symbol:
    """Returns the symbol in `json_str`, the JSON of any version of MXNet."""
    if not isinstance(json_str, (str, bytes)):
        raise MXTypeError(f"load_json: `json_str` must be a string, not {type(json_str).__name__}")
    label = "load_json: the text"
    return symbol_of(reading.build(reading.parse(json_str, label), label))


def read_document(op: str, fname: Path) -> tuple[reading.Document, str]:
    with _formats.opened(op, _arguments.checked_path(fname, f"{op}: `fname`:")) as source:
        source.file.seek(0)
        if b"{" not in source.file.read(4096):  # It may be a model's weights, and huge.
            raise MXValueError(f"{source.label} is not a symbol's JSON; nd.load reads arrays")
        source.file.seek(0)
        return reading.parse(source.file.read(), source.label), source.label


def load(fname: Path) -> Symbol:
    """Returns the symbol in the file `fname`, such as `model-symbol.json`."""
    return symbol_of(reading.build(*read_document("load", fname)))


def _of_two(name: str, names: str, on_numbers: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if _arguments.is_number(a) and _arguments.is_number(b):
        return on_numbers(a, b)
    result = arithmetic(names, a, b) if Symbol in (type(a), type(b)) else NotImplemented
    if result is NotImplemented:
        raise MXTypeError(
            f"{name}: takes symbols and numbers, not {type(a).__name__} and {type(b).__name__}"
        )
    return result


def power(base: Any, exp: Any) -> Any:
    """Raises `base` to the power `exp`. Either may be a number."""
    return _of_two("power", "_Power _PowerScalar _RPowerScalar", pow, base, exp)


def maximum(left: Any, right: Any) -> Any:
    """The larger of `left` and `right`, elementwise. Either may be a number."""
    return _of_two("maximum", "_Maximum _MaximumScalar _MaximumScalar", nd.maximum, left, right)


def minimum(left: Any, right: Any) -> Any:
    """The smaller of `left` and `right`, elementwise. Either may be a number."""
    return _of_two("minimum", "_Minimum _MinimumScalar _MinimumScalar", nd.minimum, left, right)


def hypot(left: Any, right: Any) -> Any:
    """The hypotenuse of the legs `left` and `right`, elementwise. Either may be a number."""
    return _of_two("hypot", "_Hypot _HypotScalar _HypotScalar", math.hypot, left, right)


def _dtype(given: Any, op: str = "_zeros", *args: Any) -> Any:
    """By default that of the same call on arrays, which is float32 unless it would round."""
    return _dtypes.NAMES[OPS[op]._infer(*args)[0][1]] if given is None else given


def zeros(shape: ShapeLike, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Zeros of `shape` and `dtype`. An extent of 0 is inferred from their use."""
    return apply("_zeros", "_zeros", shape=shape, dtype=_dtype(dtype), **kwargs)


def ones(shape: ShapeLike, dtype: Any = None, **kwargs: Any) -> Symbol:
    """Ones of `shape` and `dtype`. An extent of 0 is inferred from their use."""
    return apply("_ones", "_ones", shape=shape, dtype=_dtype(dtype), **kwargs)


def full(shape: ShapeLike, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    """An array of `shape` and `dtype`, filled with `val`."""
    with error_prefix("full: `val`"):
        val = _arguments.exact_number(val)
    dtype = _dtype(dtype, "_full", val)
    return apply("_full", "_full", shape=shape, dtype=dtype, value=val, **kwargs)


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Symbol:
    """A matrix of `dtype` with `N` rows, `M` or else `N` columns, and ones on diagonal `k`."""
    return apply("_eye", "_eye", N=N, M=M, k=k, dtype=_dtype(dtype), **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Symbol:
    """A node called `name`, with values of `dtype` from `start` up to `stop`, `step` apart.

    Each is written `repeat` times. Without `stop`, they go from 0 up to `start`; or with
    `infer_range`, from `start` on, for as many as their use needs.
    """
    dtype = _dtype(dtype, "_arange", *((0, start) if stop is None else (start, stop)), step)
    own = {"start": start, "stop": stop, "step": step, "repeat": repeat, "infer_range": infer_range}
    return apply("_arange", "_arange", name=name, dtype=dtype, **own)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    name: str | None = None,
    dtype: Any = None,
) -> Symbol:
    """A node called `name`, with `num` evenly spaced values of `dtype` from `start` to `stop`.

    `stop` is the last of them if `endpoint` is true.
    """
    dtype = _dtype(dtype, "linspace", start, stop, num, endpoint)
    return apply("_linspace", "_linspace", start, stop, num, endpoint, name=name, dtype=dtype)


def histogram(
    a: Symbol, bins: Any = 10, range: Sequence[float] | None = None, **kwargs: Any
) -> Symbol:
    """The counts of the values of `a` in `bins`, and the bins' edges.

    `bins` is a symbol of edges, or a number of equal bins that cover `range`.
    """
    if isinstance(bins, Symbol):
        return apply("_histogram", "_histogram", a, bins, **kwargs)
    return apply("_histogram", "_histogram", a, bin_cnt=bins, range=range, **kwargs)


def split_v2(
    ary: Symbol, indices_or_sections: int | Sequence[int], axis: int = 0, squeeze_axis: bool = False
) -> Symbol:
    """Splits `ary` along `axis`, into `indices_or_sections` equal parts or at those positions.

    With `squeeze_axis`, the parts lose that axis.
    """
    if isinstance(indices_or_sections, (list, tuple)):
        return apply(
            "_split_v2", "_split_v2", ary, [0, *indices_or_sections], axis, squeeze_axis, 0
        )
    return apply("_split_v2", "_split_v2", ary, [], axis, squeeze_axis, indices_or_sections)


def Custom(*data: Symbol, op_type: str | None = None, **kwargs: Any) -> Symbol:
    """Calls the operator that `mx.operator.register` has registered as `op_type`.

    Its inputs are given in order or by name, and those left out become variables. Other keywords
    go to its `CustomOpProp` as text.
    """
    return apply("Custom", "custom", *data, op_type=op_type, **kwargs)


Symbol.split_v2 = split_v2  # type: ignore[attr-defined]
