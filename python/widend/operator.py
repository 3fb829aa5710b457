"""Operators written in Python, for `nd.Custom` and `sym.Custom`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from widend import _errors, _mxnet_names, nd
from widend.context import Context
from widend.nd import NDArray, _custom

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "OperatorArguments",
    "get_all_registered_operators",
    "get_operator_arguments",
    "register",
]

_Class = TypeVar("_Class", bound=type)
_Arrays = Sequence[NDArray]
_Three = tuple[list[Any], list[Any], list[Any]]


class CustomOp:
    """The work of an operator. A subclass defines `forward`, and `backward` if it is trained."""

    def forward(
        self, is_train: bool, req: Sequence[str], in_data: _Arrays, out_data: _Arrays, aux: _Arrays
    ) -> None:
        """Writes `out_data` from `in_data` and the states in `aux`, as `req` says for each.

        `is_train` tells whether the call is in training mode.
        """
        raise _errors.MXTypeError(f"Custom: {type(self).__name__} defines no `forward`")

    def backward(
        self,
        req: Sequence[str],
        out_grad: _Arrays,
        in_data: _Arrays,
        out_data: _Arrays,
        in_grad: _Arrays,
        aux: _Arrays,
    ) -> None:
        """Writes `in_grad` from `out_grad`, as `req` says for each.

        `in_data`, `out_data` and `aux` are those of the `forward` call.
        """
        raise _errors.MXTypeError(
            f"Custom: {type(self).__name__} defines no `backward`, but a gradient is asked of it"
        )

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Writes `src` to `dst`, or adds it if `req` is 'add', or does nothing if it is 'null'."""
        if req == "add":
            dst += src if isinstance(src, NDArray) else nd.array(src, dst.context, dst.dtype)
        elif req != "null":
            dst[:] = src


class CustomOpProp:
    """What an operator takes and gives. Its parameters reach the constructor as text.

    If `need_top_grad` is false, it is a loss, whose gradient does not read its results' gradients.
    """

    need_top_grad_ = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def _like(self, first: Any) -> tuple[list[Any], list[Any]]:
        return [first] * len(self.list_outputs()), [first] * len(self.list_auxiliary_states())

    def list_arguments(self) -> list[str]:
        """Returns the names of the inputs."""
        return ["data"]

    def list_outputs(self) -> list[str]:
        """Returns the names of the results."""
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        """Returns the names of the states, which a call may change."""
        return []

    def infer_shape(self, in_shape: list[list[int]]) -> _Three:
        """Returns the shapes of the inputs, results and states. In `in_shape`, [] is unknown."""
        return in_shape, *self._like(in_shape[0])

    def infer_type(self, in_type: list[Any]) -> _Three:
        """Returns the dtypes of the inputs, results and states, given the inputs' in `in_type`."""
        return in_type, *self._like(in_type[0] if in_type else "float32")

    def infer_storage_type(self, in_stype: list[str]) -> _Three:
        """Returns the storage types of the inputs, results and states, given `in_stype`."""
        return in_stype, *self._like("default")

    def infer_storage_type_backward(
        self,
        ograd_stype: list[str],
        in_stype: list[str],
        out_stype: list[str],
        igrad_stype: list[str],
        aux_stype: list[str],
    ) -> tuple[list[str], ...]:
        """Returns the lists `ograd_stype`, `in_stype`, `out_stype`, `igrad_stype` and `aux_stype`.

        The fourth chooses the storage types of the inputs' gradients.
        """
        return ograd_stype, in_stype, out_stype, igrad_stype, aux_stype

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        """Returns the entries of `out_grad`, `in_data` and `out_data` that `backward` reads."""
        return (out_grad if self.need_top_grad_ else []) + in_data + out_data

    def create_operator(
        self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[Any]
    ) -> CustomOp:
        """Returns a `CustomOp` for inputs on `ctx` with `in_shapes` and `in_dtypes`."""
        return CustomOp()


def register(reg_name: str) -> Callable[[_Class], _Class]:
    """Returns a decorator that registers a subclass of `CustomOpProp` as `reg_name`."""

    def decorate(prop_cls: _Class) -> _Class:
        _custom.PROPERTIES[reg_name] = prop_cls
        return prop_cls

    return decorate


class OperatorArguments(NamedTuple):
    """An operator's inputs and parameters: their number `narg`, `names` and `types`."""

    narg: int
    names: list[str]
    types: list[str]


def get_all_registered_operators() -> list[str]:
    """Returns the names that the built-in operators have in symbols' files."""
    return sorted(_mxnet_names.OPERATORS)


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """Describes the arguments of the built-in operator `op_name`."""
    op = _mxnet_names.OPERATORS.get(_mxnet_names.ALIASES.get(op_name, op_name))
    if op is None:
        raise _errors.MXValueError(f"get_operator_arguments: there is no operator {op_name!r}")
    found = {name: "NDArray-or-Symbol" + "[]" * op._is_variadic() for name, _ in op._inputs()}
    kinds = "boolean long double double Shape(tuple) Shape(tuple) dtype string - floats string"
    for (name, _, default, _), (kind, _, choices) in zip(
        op._params(), op._param_types(), strict=True
    ):
        own = "{" + ", ".join(map(repr, choices)) + "}" if choices else kinds.split()[kind]
        found[name] = f"{own}, " + (
            "required" if default is None else f"optional, default={default}"
        )
    return OperatorArguments(len(found), list(found), list(found.values()))
