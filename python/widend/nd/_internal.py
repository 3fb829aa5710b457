"""Operators under the private names that MXNet has for them, which packages use."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from widend import _mxnet_names
from widend._native._operator import Operator
from widend._registry import OPS
from widend.nd import _creation, _manipulation, _statistics
from widend.nd._ndarray import NDArray

_Limits = Sequence[int | None]


def _binary(op: Operator) -> Callable[..., NDArray]:
    return lambda lhs, rhs, out=None, name=None: op._arithmetic(lhs, rhs, out)


def _with_number(op: Operator, number_is_first: bool) -> Callable[..., NDArray]:
    def function(
        data: NDArray, scalar: float = 1, is_int: Any = None, out: Any = None, name: Any = None
    ) -> NDArray:
        lhs, rhs = (scalar, data) if number_is_first else (data, scalar)
        return op._arithmetic(lhs, rhs, out)

    return function


def _assigned(array: NDArray, key: Any, values: Any, out: NDArray | None) -> NDArray:
    result = array if out is array else array.copy()
    result[key] = values
    return result if out is None or out is array else OPS["identity"](result, out=out)


def _slices(begin: _Limits, end: _Limits, step: _Limits | None) -> tuple[slice, ...]:
    return tuple(slice(*limits) for limits in zip_longest(begin, end, step or ()))


def _slice_assign(
    lhs: NDArray, rhs: Any, begin: _Limits, end: _Limits, step: _Limits = (), out: Any = None
) -> NDArray:
    return _assigned(lhs, _slices(begin, end, step), rhs, out)


def _slice_assign_scalar(
    data: NDArray,
    scalar: float = 0,
    begin: _Limits = (),
    end: _Limits = (),
    step: _Limits = (),
    out: Any = None,
) -> NDArray:
    return _assigned(data, _slices(begin, end, step), scalar, out)


def _scatter_set_nd(
    lhs: NDArray, rhs: NDArray, indices: NDArray, shape: Any = None, out: Any = None
) -> NDArray:
    return _assigned(lhs, tuple(indices.astype("int64")), rhs, out)


def _identity_with_attr_like_rhs(lhs: NDArray, rhs: NDArray, out: Any = None) -> NDArray:
    return OPS["identity"](lhs, out=out)


def _ones(shape: Any = None, ctx: Any = None, dtype: Any = None, out: Any = None) -> NDArray:
    return OPS["_full"](1, shape, ctx, dtype, out)


def _full(
    shape: Any = None, ctx: Any = None, dtype: Any = None, value: float = 0, out: Any = None
) -> NDArray:
    return OPS["_full"](value, shape, ctx, dtype, out)


def _split_v2(
    data: NDArray,
    indices: Sequence[int] = (),
    axis: int = 1,
    squeeze_axis: bool = False,
    sections: int = 0,
) -> Any:
    return _manipulation.split_v2(data, sections or list(indices[1:]), axis, squeeze_axis)


def _histogram(data: NDArray, bins: Any = None, bin_cnt: Any = None, range: Any = None) -> Any:
    return _statistics.histogram(data, bins if bin_cnt is None else bin_cnt, range)


_zeros = _zeros_without_dtype = OPS["_zeros"]
_arange, _copyto, _rnn_param_concat = _creation.arange, OPS["_copyto"], OPS["concat"]

_FUNCTIONS: dict[str, Any] = {
    **_mxnet_names.OPERATORS,
    **{name: _binary(op) for name, op in _mxnet_names.BINARY.items()},
    **{name: _with_number(*rule) for name, rule in _mxnet_names.WITH_NUMBER.items()},
}
for _name in (*_FUNCTIONS, *_mxnet_names.ALIASES):
    if _name.startswith("_") and _name not in globals():
        _target = _mxnet_names.ALIASES.get(_name, _name)
        globals()[_name] = _FUNCTIONS.get(_target) or globals()[_target]
