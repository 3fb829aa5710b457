"""Calling the operators that users write in Python. See `mx.operator`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from widend import _dtypes, autograd
from widend._arguments import STYPES
from widend._errors import MXTypeError, MXValueError
from widend.base import MXNetError
from widend.context import current_context
from widend.nd._creation import zeros
from widend.nd._ndarray import NDArray

PROPERTIES: dict[str, type] = {}


@contextlib.contextmanager
def _errors_of(name: str) -> Iterator[None]:
    """An error in the user's code becomes an MXNetError, and stays what it was if it can."""
    try:
        yield
    except MXNetError:
        raise
    except Exception as error:
        message = f"Custom: {name!r} raised {type(error).__name__}: {error}"
        try:
            ours = type(type(error).__name__, (MXNetError, type(error)), {})(message)
        except TypeError:
            ours = MXNetError(message)
        raise ours from error


class CustomCall:
    """A registered operator with its parameters, which it gets as text."""

    def __init__(self, params: Mapping[str, str]) -> None:
        params = dict(params)
        self.name = params.pop("op_type", "")
        if self.name not in PROPERTIES:
            raise MXValueError(
                f"Custom: no operator is registered as `op_type` {self.name!r}; import the module "
                "that passes it to mx.operator.register"
            )
        with _errors_of(self.name):
            self.prop = PROPERTIES[self.name](**params)
        self.arguments = list(self.prop.list_arguments())
        self.auxiliary = list(self.prop.list_auxiliary_states())
        self.outputs = list(self.prop.list_outputs())

    def _answer(self, method: str, given: list[Any]) -> tuple[list[Any], list[Any]]:
        """What one of the `infer_` methods says of all inputs, and of the results."""
        with _errors_of(self.name):
            answer = getattr(self.prop, method)(given[: len(self.arguments)])
            inputs, outputs, auxiliary = (*answer, ())[:3]
        counts = [len(self.arguments), len(self.outputs), len(self.auxiliary)]
        if [len(inputs), len(outputs), len(auxiliary)] != counts:
            raise MXValueError(
                f"Custom: `{method}` of {self.name!r} must return lists of {counts[0]} arguments, "
                f"{counts[1]} outputs and {counts[2]} auxiliary states"
            )
        return [*inputs, *auxiliary], list(outputs)

    def shapes(self, given: Sequence[tuple[int, ...]]) -> tuple[list[Any], list[Any]]:
        inputs, outputs = self._answer("infer_shape", [list(shape) for shape in given])
        return [*map(tuple, inputs)], [*map(tuple, outputs)]

    def dtypes(self, given: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        return self._answer("infer_type", list(given))

    def create(self, arrays: Sequence[NDArray]) -> Any:
        own = arrays[: len(self.arguments)]
        ctx = arrays[0].context if arrays else current_context()
        return self.prop.create_operator(ctx, [list(x.shape) for x in own], [x.dtype for x in own])

    def run(self, arrays: Sequence[NDArray], operator: Any) -> list[NDArray]:
        results: list[NDArray] = _Step(self, operator)(*arrays)
        return results

    def empty_results(self, arrays: Sequence[NDArray]) -> list[NDArray]:
        wanted, shapes = self.shapes([x.shape for x in arrays])
        for name, array, shape in zip(self.arguments + self.auxiliary, arrays, wanted, strict=True):
            if shape and array.shape != shape:
                raise MXValueError(
                    f"Custom: `{name}` of {self.name!r} has shape {array.shape}, not {shape}"
                )
        dtypes = self.dtypes([x.dtype for x in arrays])[1]
        stypes = self._answer("infer_storage_type", [x.stype for x in arrays])[1]
        ctx = arrays[0].context if arrays else current_context()
        return [
            zeros(shape, ctx, *rest) for shape, *rest in zip(shapes, dtypes, stypes, strict=True)
        ]


class _Step(autograd.Function):
    def __init__(self, call: CustomCall, operator: Any) -> None:
        self._call, self._operator = call, operator

    def forward(self, *inputs: NDArray) -> list[NDArray]:
        count, arrays = len(self._call.arguments), [x.detach() for x in inputs]
        self._in, self._aux = arrays[:count], arrays[count:]
        self._out = self._call.empty_results(arrays)
        with _errors_of(self._call.name):
            self._operator.forward(
                is_train=autograd.is_training(),
                req=["write"] * len(self._out),
                in_data=self._in,
                out_data=self._out,
                aux=self._aux,
            )
        kept = [*self._in, *self._out]
        numbers = list(range(len(kept)))
        grads = list(range(len(kept), len(kept) + len(self._out)))
        needed = self._call.prop.declare_backward_dependency(
            grads, numbers[:count], numbers[count:]
        )
        self.save_for_backward(*(kept[i] for i in needed if i in numbers))
        return self._out

    def backward(self, *output_grads: NDArray) -> list[NDArray | None]:
        _ = self.saved_tensors  # It refuses arrays that have been overwritten.
        groups = output_grads, self._in, self._out, self._in, self._aux
        given = [[x.stype for x in group] for group in groups]
        given[3] = [STYPES[0]] * len(self._in)
        stypes = self._call.prop.infer_storage_type_backward(*given)[3]
        grads = [
            zeros(x.shape, x.context, x.dtype, stype)
            for x, stype in zip(self._in, stypes, strict=True)
        ]
        with _errors_of(self._call.name):
            self._operator.backward(
                req=["write"] * len(grads),
                out_grad=[x.copy() for x in output_grads],
                in_data=self._in,
                out_data=self._out,
                in_grad=grads,
                aux=self._aux,
            )
        return [*grads, *[None] * len(self._aux)]


def text_of(value: Any) -> str:
    """A dtype is given by its name."""
    code = _dtypes.code_of(value) if isinstance(value, type) else None
    return str(value) if code is None else _dtypes.NAMES[code]


def Custom(*data: NDArray, op_type: str | None = None, **kwargs: Any) -> Any:
    """Calls the operator that `mx.operator.register` has registered as `op_type`.

    Its arguments and then its auxiliary states are given in order, or by name. Other keywords go
    to its `CustomOpProp` as text.
    """
    out, _ = kwargs.pop("out", None), kwargs.pop("name", None)
    kwargs["op_type"] = op_type
    named = {key: value for key, value in kwargs.items() if isinstance(value, NDArray)}
    call = CustomCall({key: text_of(value) for key, value in kwargs.items() if key not in named})
    names = call.arguments + call.auxiliary
    arrays = [*data, *(named.pop(name, None) for name in names[len(data) :])]
    if named or len(arrays) > len(names) or not all(isinstance(x, NDArray) for x in arrays):
        raise MXTypeError(f"Custom: {call.name!r} takes the arrays {', '.join(names) or 'none'}")
    results = call.run(arrays, call.create(arrays))  # type: ignore[arg-type]
    if out is None:
        return results[0] if len(results) == 1 else results
    targets = out if isinstance(out, (list, tuple)) else [out]
    if [x.shape for x in targets] != [x.shape for x in results]:
        raise MXValueError(f"Custom: `out` must have the shapes {[x.shape for x in results]}")
    for result, target in zip(results, targets, strict=True):
        result.copyto(target)
    return out
