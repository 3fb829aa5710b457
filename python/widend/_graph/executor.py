"""A symbol that is bound to arrays, and runs forwards and backwards."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _arguments, _dtypes, autograd, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend._graph import inputs, specs
from widend._graph.program import Goal, Program
from widend.base import MXNetError
from widend.context import Context
from widend.nd import NDArray


def zeros_of(spec: specs.Spec, ctx: Context) -> NDArray:
    assert spec.shape is not None and spec.dtype is not None
    return nd.zeros(spec.shape, ctx, _dtypes.NAMES[spec.dtype], _arguments.STYPES[spec.stype])


def _is_like(a: NDArray, b: NDArray) -> bool:
    return (a.shape, a._dtype_code, a.stype) == (b.shape, b._dtype_code, b.stype)


class Executor:
    """A symbol with arrays for its variables. `Symbol.bind` and `Symbol.simple_bind` make one.

    Without gradients, several threads may call `forward` at once, each with its own inputs.
    """

    __module__ = "widend.executor"
    arg_arrays: list[NDArray]
    grad_arrays: list[NDArray | None]
    aux_arrays: list[NDArray]

    @classmethod
    def _of(
        cls,
        symbol: Any,
        program: Program,
        ctx: Context,
        arrays: Mapping[str, NDArray],
        gradients: Mapping[str, tuple[NDArray | None, str]],
    ) -> "Executor":
        self = cls()
        self._symbol, self._program, self._ctx = symbol, program, ctx
        self._reqs = [gradients[name][1] for name in program.arguments]
        self.arg_arrays = [arrays[name] for name in program.arguments]
        self.grad_arrays = [gradients[name][0] for name in program.arguments]
        self.aux_arrays = [arrays[name] for name in program.auxiliary]
        self._bound = {name: (arrays[name], gradients[name][0]) for name in program.arguments}
        self._infer()
        return self

    def __init__(self) -> None:
        self._symbol: Any
        self._program: Program
        self._ctx: Context
        self._reqs: list[str]
        self._bound: dict[str, tuple[NDArray, NDArray | None]]
        self._widened: list[tuple[NDArray, NDArray, str]] = []  # With the bound gradients.
        self._lock = threading.RLock()
        self._latest: list[NDArray] | None = None  # With their records, if there are gradients.
        self._outputs: list[NDArray] | None = None
        self._monitor: tuple[Callable[[bytes, NDArray], Any], bool] | None = None

    def _infer(self, changed: dict[str, NDArray] | None = None) -> list[specs.Spec]:
        arrays = self.arg_dict | self.aux_dict | (changed or {})
        given = {name: specs.Spec.of(x) for name, x in arrays.items()}
        return self._program.infer(given, Goal.WITH_DEFAULTS).outputs

    def _trained(self) -> list[tuple[str, NDArray, str]]:
        rows = zip(self._program.arguments, self.grad_arrays, self._reqs, strict=True)
        return [(name, grad, req) for name, grad, req in rows if grad is not None and req != "null"]

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        """The arguments, by name."""
        return dict(zip(self._program.arguments, self.arg_arrays, strict=True))

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        """Each argument's gradient, or None if it has none, by name."""
        return dict(zip(self._program.arguments, self.grad_arrays, strict=True))

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        """The auxiliary states, by name."""
        return dict(zip(self._program.auxiliary, self.aux_arrays, strict=True))

    @property
    def outputs(self) -> list[NDArray]:
        """The latest results. Once they have been asked for, each `forward` overwrites them."""
        with self._lock:
            if self._outputs is None and self._latest is not None:
                self._outputs = [x.detach().copy() for x in self._latest]
            elif self._outputs is None:
                known = self._infer()
                if not all(spec.has_whole_shape and spec.dtype is not None for spec in known):
                    return []
                self._outputs = [zeros_of(spec, self._ctx) for spec in known]
            return self._outputs

    @property
    def output_dict(self) -> dict[str, NDArray]:
        """`outputs`, by name."""
        names = self._program.outputs
        if len(set(names)) < len(names):
            raise MXValueError(f"output_dict: the outputs' names are not distinct: {names}")
        return dict(zip(names, self.outputs, strict=False))

    def _holds_like(self, given: Mapping[str, NDArray]) -> bool:
        """Whether the arguments have these specs now, so that inference has accepted them."""
        held = self.arg_dict
        return all(_is_like(array, held[name]) for name, array in given.items())

    def _converted(self, values: Mapping[str, Any]) -> dict[str, NDArray]:
        """Whole numbers that the bound dtype would round stay exact, if the symbol takes them."""
        given, trained = {}, {name for name, *_ in self._trained()}
        for name, value in values.items():
            if name not in self._bound:
                takes = ", ".join(self._bound)
                raise MXTypeError(f"forward: the symbol has no argument `{name}`; it takes {takes}")
            with error_prefix(f"forward: `{name}`:"):
                given[name] = inputs.like(value, self._bound[name][0], name in trained)
        dtypes = {name: self._bound[name][0].dtype for name in given}
        if any(x.dtype != dtypes[name] for name, x in given.items()) and not self._holds_like(
            given
        ):
            try:
                self._infer(given)
            except MXTypeError:  # Then they are no ids, but values for a layer of that dtype.
                return {name: inputs.cast(x, dtypes[name]) for name, x in given.items()}
        return given

    def _store(self, name: str, value: NDArray) -> None:
        """The arrays that were bound stand aside only while they do not fit."""
        at = self._program.arguments.index(name)
        bound, grad = self._bound[name]
        if _is_like(value, bound):
            self.arg_arrays[at], self.grad_arrays[at] = bound, grad
        if _is_like(value, self.arg_arrays[at]):
            value.copyto(self.arg_arrays[at])
            return
        self.arg_arrays[at] = value.copy()
        if grad is not None and grad.shape != value.shape:
            grad = nd.zeros(value.shape, grad.context, grad.dtype, grad.stype)
        self.grad_arrays[at] = grad

    def _run(self, arrays: dict[str, NDArray], is_train: bool) -> list[NDArray]:
        trained, self._widened = self._trained(), []
        variables = {name: array.detach() for name, array in arrays.items()}
        for name, grad, req in trained:
            if grad.dtype == variables[name].dtype:
                autograd.mark_variables(variables[name], grad, req)
                continue
            variables[name].attach_grad()
            self._widened.append((variables[name], grad, req))
        listed = [variables[name] for name in self._program.variables]
        watcher = None
        if self._monitor:
            callback, inputs_too = self._monitor

            def show(name: str, array: NDArray, _: object) -> None:
                with autograd.pause(is_train):
                    callback(name.encode(), array)

            watcher = self._program.watcher(listed, show, inputs_too)
        with autograd.record(is_train) if trained else autograd.pause(is_train):
            return self._program.graph.run(listed, self._ctx._key, watcher)

    def _publish(self, results: list[NDArray]) -> None:
        self._latest = results
        for i, result in enumerate(results if self._outputs is not None else ()):
            assert self._outputs is not None
            if _is_like(result, self._outputs[i]):
                result.detach().copyto(self._outputs[i])
            else:
                self._outputs[i] = result.detach().copy()

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Runs the symbol, in training mode if `is_train`, and returns new arrays of its results.

        Each keyword replaces the values of that argument. It may have another shape.
        """
        with autograd.pause():
            given = self._converted(kwargs)
            if not self._trained():
                results = self._run(self.arg_dict | given | self.aux_dict, bool(is_train))
                with self._lock:
                    for name, value in given.items():
                        self._store(name, value)
                    self._publish(results)
                return results
            with self._lock:
                if not self._holds_like(given):
                    self._infer(given)
                for name, value in given.items():
                    self._store(name, value)
                self._latest = None  # Its records would otherwise double the memory.
                results = self._run(self.arg_dict | self.aux_dict, bool(is_train))
                self._publish(results)
                return [x.detach().copy() for x in results]  # The backward pass may read those.

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Fills the gradients from the last `forward`, in training mode if `is_train`.

        `out_grads` has the results' gradients: an array, a list, or a dict by name. Each is ones by
        default, and a loss layer does not read its own.
        """
        with self._lock, autograd.pause():
            if self._latest is None:
                raise MXNetError("backward: call `forward` first")
            pairs = zip(self._latest, self._head_gradients(out_grads, self._latest), strict=True)
            tracked = [(head, grad) for head, grad in pairs if head._is_tracked]
            written = [(grad, grad._version) for _, grad, req in self._trained() if req == "write"]
            if tracked:
                heads, grads = map(list, zip(*tracked, strict=True))
                autograd.backward(heads, grads, retain_graph=True, train_mode=is_train)
            for variable, grad, req in self._widened:
                own = inputs.cast(variable.grad, grad.dtype)
                (own + grad if req == "add" else own).copyto(grad)
            for grad, version in written:
                if grad._version == version:  # No result depends on it.
                    grad[:] = 0

    def _head_gradients(self, given: Any, heads: Sequence[NDArray]) -> list[NDArray | None]:
        if isinstance(given, Mapping):
            if unknown := set(given) - set(self._program.outputs):
                raise MXValueError(f"backward: the symbol has no output {unknown.pop()!r}")
            given = [*map(given.get, self._program.outputs)]
        grads = [] if given is None else [given] if isinstance(given, NDArray) else list(given)
        if len(grads) > len(heads) or not all(x is None or isinstance(x, NDArray) for x in grads):
            raise MXTypeError(f"backward: `out_grads` must be at most {len(heads)} NDArrays")
        return [
            None if x is None else inputs.cast(x.as_in_context(head.context), head.dtype)
            for x, head in zip(grads + [None] * len(heads), heads, strict=False)
        ]

    def set_monitor_callback(
        self, callback: Callable[[bytes, NDArray], Any], monitor_all: bool = False
    ) -> None:
        """Has `forward` call `callback` with each result's name, as bytes, and its value.

        With `monitor_all`, it gets each node's inputs too.
        """
        self._monitor = callback, monitor_all

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        """Copies `arg_params` into the arguments, and `aux_params` into the auxiliary states.

        A name that the symbol lacks is an error, unless `allow_extra_params` is true.
        """
        copies = []
        for given, bound in ((arg_params, self.arg_dict), (aux_params or {}, self.aux_dict)):
            for name, array in given.items():
                if name not in bound and not allow_extra_params:
                    raise MXValueError(f"copy_params_from: the symbol has no variable {name!r}")
                if name in bound and array.shape != bound[name].shape:
                    raise MXValueError(
                        f"copy_params_from: {name!r} has shape {array.shape}, but the executor's "
                        f"has {bound[name].shape}"
                    )
                copies += [(array, bound[name])] if name in bound else []
        with autograd.pause():
            for array, target in copies:
                array.astype(target.dtype, copy=False).copyto(target)

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> "Executor":
        """Returns an executor on the same memory, for arguments with the shapes in the keywords.

        Other variables' shapes may change only with `partial_shaping`. An array that grows needs
        `allow_up_sizing`, and is a new one.
        """
        bound = self.arg_dict | self.aux_dict
        if unknown := set(kwargs) - set(bound):
            raise MXTypeError(f"reshape: the symbol has no argument `{unknown.pop()}`")
        with error_prefix("reshape: a shape"):
            shapes = {name: specs.parse_shape(shape) for name, shape in kwargs.items()}
        given = {k: specs.Spec.of(x)._replace(shape=shapes.get(k)) for k, x in bound.items()}
        found = self._program.infer(given, Goal.WITH_DEFAULTS).variables

        def reshaped(name: str, array: NDArray) -> NDArray:
            spec = found[name]._replace(stype=specs.Spec.of(array).stype)
            if not spec.has_whole_shape or spec.shape == array.shape:
                return array
            change = f"reshape: {name!r} would go from {array.shape} to {spec.shape}"
            if name not in kwargs and not partial_shaping:
                raise MXValueError(f"{change}; give its shape too, or pass partial_shaping=True")
            new = zeros_of(spec, array.context)
            if new.size > array.size and not allow_up_sizing:
                raise MXValueError(f"{change}; pass allow_up_sizing=True")
            is_view = new.size <= array.size and array.stype == "default"
            return array.reshape(-1)[: new.size].reshape(new.shape) if is_view else new

        with autograd.pause():
            arrays = {name: reshaped(name, array) for name, array in bound.items()}
            gradients = {
                name: (None if grad is None else reshaped(name, grad), req)
                for (name, grad), req in zip(self.grad_dict.items(), self._reqs, strict=True)
            }
        other = self._of(self._symbol, self._program, self._ctx, arrays, gradients)
        other._monitor = self._monitor
        return other

    def debug_str(self) -> str:
        """Returns a description of the symbol's nodes."""
        return str(self._symbol.debug_str())

    def get_optimized_symbol(self) -> Any:
        """Returns the symbol that it runs."""
        return self._symbol
