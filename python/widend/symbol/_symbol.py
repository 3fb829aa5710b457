"""The class of symbols."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from widend import _arguments
from widend._arguments import Path
from widend._errors import MXIndexError, MXTypeError, MXValueError, file_errors
from widend._formats.atomic_files import atomic_write
from widend._graph import catalog, nodes, reading, tracing, writing
from widend._graph.nodes import Entry, Node
from widend._graph.program import Program
from widend._mxnet_names import ALIASES
from widend.base import NotImplementedForSymbol
from widend.context import Context, current_context
from widend.executor import Executor
from widend.nd import NDArray
from widend.symbol import _binding, _composing


def symbol_of(heads: Sequence[Entry]) -> Symbol:
    symbol = Symbol.__new__(Symbol)
    symbol._heads = list(heads)
    return symbol


def apply(op: str, hint: str, *args: Any, **kwargs: Any) -> Symbol:
    return symbol_of(_composing.compose(catalog.DEFINITIONS[op], hint.lower(), args, kwargs))


def arithmetic(names: str, lhs: Any, rhs: Any) -> Any:
    """`names` are the operators for two symbols, and for a number on the right and on the left."""
    both, right, left = names.split()
    args: tuple[Any, Any]
    if isinstance(lhs, Symbol) and isinstance(rhs, Symbol):
        name, args = both, (lhs, rhs)
    else:
        name, args = (right, (lhs, rhs)) if isinstance(lhs, Symbol) else (left, (rhs, lhs))
        if not _arguments.is_number(args[1]):
            return NotImplemented
        args = args[0], _arguments.exact_number(args[1])
    return apply(ALIASES.get(name, name), name, *args)


def _operator(names: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if isinstance(other, NDArray):
            raise MXTypeError("a Symbol cannot be combined with an NDArray; use sym.var for it")
        return arithmetic(names, *((other, self) if is_reflected else (self, other)))

    return method


def _pair(names: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return _operator(names), _operator(names, True)


def _shown_attributes(node: Node) -> dict[str, str]:
    short = {key: node.attrs.get(f"__{key}__") for key in nodes.RESERVED}
    return node.attrs | {key: value for key, value in short.items() if value is not None}


def _one_tuple(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`, as with arrays."""
    return (args,) if len(args) > 1 and _arguments.is_number(args[0]) else args


class Symbol(_composing.Heads):
    """One or more outputs of a graph of operators. `var`, `load` and the operators make them."""

    __module__ = "widend.symbol"
    __slots__ = ()
    __array_ufunc__ = None

    if TYPE_CHECKING:  # The operators that are methods of arrays are methods of symbols too.

        def __getattr__(self, name: str) -> Callable[..., Symbol]: ...

    else:

        def __getattr__(self, name: str) -> NoReturn:
            if not name.startswith("_") and hasattr(NDArray, name):
                tracing.doubt(f"it asks for `{name}`, which only an array has")
            return object.__getattribute__(self, name)

    # ---- Its structure ----

    def _only_node(self) -> Node | None:
        found = {node for node, _ in self._heads}
        return found.pop() if len(found) == 1 else None

    @property
    def name(self) -> str | None:
        """The name of its node, or None for a group of several."""
        node = self._only_node()
        return node.name if node else None

    def __repr__(self) -> str:
        group = f"group [{', '.join(node.name for node, _ in self._heads)}]"
        return f"<Symbol {self.name or group}>"

    def _as_sequence(self) -> list[Entry]:
        """Where a symbol has one output, the same code would get an array, and take its rows."""
        if len(self._heads) == 1 and (trace := tracing.current.trace):
            trace.splits_arrays = True
            trace.doubt(f"it takes {self.name} for a sequence")
        return self._heads

    def __len__(self) -> int:
        return len(self._as_sequence())

    def __iter__(self) -> Iterator[Symbol]:
        return (symbol_of([entry]) for entry in self._as_sequence())

    def __getitem__(self, index: int | str | builtins.slice) -> Symbol:
        if isinstance(index, slice):
            return symbol_of(self._as_sequence()[index])
        if isinstance(index, str):
            found = [entry for entry in self._heads if entry[0].output_name(entry[1]) == index]
            if not found or (found[0][0].call and len(set(found)) > 1):
                raise MXValueError(f"Symbol: has {len(found)} outputs named {index!r}")
            return symbol_of(found[:1])
        if not hasattr(index, "__index__"):
            raise MXTypeError(
                f"Symbol: an index chooses outputs, by number or name, and cannot be {index!r}; "
                "use sym.slice for elements"
            )
        if not -len(self) <= index < len(self):
            raise MXIndexError(f"Symbol: has {len(self)} outputs, and so no output {index}")
        return symbol_of([self._heads[index]])

    def __call__(self, *args: Any, **kwargs: Any) -> Symbol:
        """Returns a copy in which the given symbols replace its arguments, in order or by name."""
        return symbol_of(_composing.substitute(self._heads, args, kwargs))

    def _compose(self, *args: Any, **kwargs: Any) -> None:
        self._heads = self(*args, **kwargs)._heads

    def list_inputs(self) -> list[str]:
        """Returns the names of all its variables."""
        return [*dict.fromkeys(node.name for node in nodes.variables(nodes.walk(self._heads)))]

    def list_auxiliary_states(self) -> list[str]:
        """Returns the names of the variables that running it updates, such as moving averages."""
        states = nodes.auxiliary_names(nodes.walk(self._heads))
        return [name for name in self.list_inputs() if name in states]

    def list_arguments(self) -> list[str]:
        """Returns the names of its other variables: inputs, labels and weights."""
        states = nodes.auxiliary_names(nodes.walk(self._heads))
        return [name for name in self.list_inputs() if name not in states]

    def list_outputs(self) -> list[str]:
        """Returns the names of its outputs."""
        return [node.output_name(index) for node, index in self._heads]

    def get_internals(self) -> Symbol:
        """Returns a group of every variable and every result in the graph."""
        return symbol_of([entry for node in nodes.walk(self._heads) for entry in node.entries()])

    def get_children(self) -> Symbol | None:
        """Returns a group of its nodes' inputs, or None for a variable."""
        own = dict.fromkeys(node for node, _ in self._heads)
        children = [entry for node in own for entry in node.inputs]
        return symbol_of(children) if children else None

    def attr(self, key: str) -> str | None:
        """Returns its node's attribute or parameter `key`, or None."""
        node = self._only_node()
        if not node:
            return None
        special = {"name": node.name, "op_name": node.op}
        return special.get(key, node.attrs.get(key, node.attrs.get(f"__{key}__")))

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """Returns its node's attributes. `recursive` must be false: `attr_dict` has all nodes'."""
        if recursive:
            raise MXValueError("list_attr: `recursive` must be false; use attr_dict")
        return _shown_attributes(self._heads[0][0])

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """Returns the attributes of each node that has any, by its name."""
        found: dict[str, dict[str, str]] = {}
        for node in nodes.walk(self._heads):
            if node.attrs:
                found.setdefault(node.name, {}).update(_shown_attributes(node))
        return found

    def _set_attr(self, **kwargs: str) -> None:
        node = self._only_node()
        if not node or not all(isinstance(value, str) for value in kwargs.values()):
            raise MXValueError("_set_attr: takes strings, for a symbol that is one node")
        name = kwargs.pop("name", node.name)
        definition = catalog.DEFINITIONS.get(node.op)
        params = definition.params if definition else None
        for key in [*kwargs]:
            if params is not None and key not in params and not nodes.is_attribute(key):
                kwargs[f"__{key}__"] = kwargs.pop(key)
        attrs = node.attrs | {nodes.stored_key(key): value for key, value in kwargs.items()}
        if definition and node.call:
            call = catalog.bind(definition, attrs, node.subgraphs)
            if (call.inputs, call.outputs) != (node.call.inputs, node.call.outputs):
                raise MXValueError("_set_attr: cannot change a node's inputs or outputs")
            node.call = call
        node.name, node.attrs = name, attrs

    def debug_str(self) -> str:
        """Returns a description of its nodes."""
        lines = ["Symbol Outputs:"]
        lines += [f"\toutput[{i}]={node.name}({k})" for i, (node, k) in enumerate(self._heads)]
        for node in nodes.walk(self._heads):
            if not node.call:
                lines.append(f"Variable:{node.name}")
                continue
            lines += ["-" * 20, f"Op:{node.op}, Name={node.name}", "Inputs:"]
            lines += [f"\targ[{i}]={own.name}({k})" for i, (own, k) in enumerate(node.inputs)]
            lines += ["Attrs:"] * bool(node.attrs)
            lines += [f"\t{key}={value}" for key, value in sorted(node.attrs.items())]
        return "\n".join([*lines, ""])

    # ---- Copies and files ----

    def __copy__(self) -> Symbol:
        return symbol_of(nodes.copy(nodes.walk(self._heads), self._heads, {}))

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        return {"handle": self.tojson(remove_amp_cast=False)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        label = "the pickled symbol"
        self._heads = reading.build(reading.parse(state["handle"], label), label)

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """Returns it in MXNet's JSON format, without `amp_cast` nodes if `remove_amp_cast`."""
        return writing.to_json(self._heads, remove_amp_cast)

    def save(self, fname: Path, remove_amp_cast: bool = True) -> None:
        """Replaces the file `fname`, atomically, by its JSON. `tojson` has `remove_amp_cast`."""
        path = _arguments.checked_path(fname, "save: `fname`:")
        data = self.tojson(remove_amp_cast).encode(errors="backslashreplace")
        with file_errors("save", path), atomic_write(path, len(data)) as file:
            file.write(data)

    # ---- Inference and execution ----

    def infer_shape(self, *args: Any, **kwargs: Any) -> Any:
        """Returns lists of the shapes of the arguments, the outputs and the auxiliary states.

        It takes some arguments' shapes, in order or by name, where 0 is an unknown extent. If those
        leave a variable's shape open, it warns and returns three Nones.
        """
        return _binding.infer_shape(Program(self._heads), False, args, kwargs)

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Any:
        """Like `infer_shape`, but gives 0 for each extent and () for each shape that stays open."""
        return _binding.infer_shape(Program(self._heads), True, args, kwargs)

    def infer_type(self, *args: Any, **kwargs: Any) -> Any:
        """Like `infer_shape`, for dtypes."""
        return _binding.infer_type(Program(self._heads), False, args, kwargs)

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Any:
        """Like `infer_type`, but gives None for each dtype that stays open."""
        return _binding.infer_type(Program(self._heads), True, args, kwargs)

    def bind(
        self,
        ctx: Context,
        args: Sequence[NDArray] | Mapping[str, NDArray],
        args_grad: Sequence[NDArray | None] | Mapping[str, NDArray] | None = None,
        grad_req: str | Sequence[str] | Mapping[str, str] = "write",
        aux_states: Sequence[NDArray] | Mapping[str, NDArray] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: Executor | None = None,
    ) -> Executor:
        """Returns an executor on the caller's arrays. Each list may be a dict by name.

        Parameters
        ----------
        ctx
            The device.
        args
            The arguments.
        args_grad
            The arrays for those arguments' gradients that are wanted.
        grad_req
            'write', 'add' or 'null', for all gradients or for each.
        aux_states
            The auxiliary states.
        group2ctx
            The device of the nodes with each value of the attribute `ctx_group`.
        shared_exec
            Has no effect, since executors hold no memory between runs.
        """
        return _binding.bind(self, ctx, args, args_grad, grad_req, aux_states, group2ctx)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: str | Sequence[str] | Mapping[str, str] = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        **kwargs: Any,
    ) -> Executor:
        """Returns an executor on new zeros, whose shapes follow from those in the keywords.

        Parameters
        ----------
        ctx
            The device.
        grad_req
            'write', 'add' or 'null', for all gradients or for each.
        type_dict
            Some arguments' dtypes. One that nothing decides is float32.
        stype_dict
            Some arguments' storage types.
        group2ctx
            The device of the nodes with each value of the attribute `ctx_group`.
        shared_arg_names
            The arguments whose arrays and gradients are those of `shared_exec`.
        shared_exec
            An executor that lends those, and its auxiliary states.
        shared_buffer
            Arrays for the other arguments, which are used if they fit. It gains the new ones.
        """
        given = kwargs, type_dict or {}, stype_dict or {}
        shared = shared_arg_names or (), shared_exec, shared_buffer
        return _binding.simple_bind(self, ctx, grad_req, given, group2ctx, shared)

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """Returns its outputs on the device `ctx`, for the variables in the keywords."""
        return self.bind(ctx or current_context(), kwargs, aux_states=kwargs).forward()

    # ---- Operators ----

    __add__, __radd__ = _pair("_Plus _PlusScalar _PlusScalar")
    __sub__, __rsub__ = _pair("_Minus _MinusScalar _RMinusScalar")
    __mul__, __rmul__ = _pair("_Mul _MulScalar _MulScalar")
    __truediv__, __rtruediv__ = _pair("_Div _DivScalar _RDivScalar")
    __mod__, __rmod__ = _pair("_Mod _ModScalar _RModScalar")
    __pow__, __rpow__ = _pair("_Power _PowerScalar _rpower_scalar")
    __eq__ = _operator("_equal _equal_scalar -")
    __ne__ = _operator("_not_equal _not_equal_scalar -")
    __gt__ = _operator("_greater _greater_scalar -")
    __ge__ = _operator("_greater_equal _greater_equal_scalar -")
    __lt__ = _operator("_lesser _lesser_scalar -")
    __le__ = _operator("_lesser_equal _lesser_equal_scalar -")
    __hash__ = object.__hash__

    def _in_place(self, other: Any) -> Any:
        if tracing.current.trace:
            raise MXTypeError("a graph cannot write in place; write x = x + y for x += y")
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __imod__ = __ipow__ = _in_place

    def __neg__(self) -> Symbol:
        if tracing.current.trace:  # As on arrays, where unsigned integers have no factor of -1.
            return apply("negative", "_mulscalar", self)
        return apply("_mul_scalar", "_mulscalar", self, -1)

    def __abs__(self) -> Symbol:
        return apply("abs", "abs", self)

    def __bool__(self) -> NoReturn:
        raise NotImplementedForSymbol(self.__bool__, "bool")

    def astype(self, dtype: Any, copy: bool = True, **kwargs: Any) -> Symbol:
        """Returns it converted to `dtype`. `copy` has no effect."""
        return apply("Cast", "cast", self, dtype, **kwargs)

    def reshape(self, *args: Any, **kwargs: Any) -> Symbol:
        """`sym.reshape` of it. The extents may be separate arguments."""
        return apply("Reshape", "reshape", self, *_one_tuple(args), **kwargs)

    def transpose(self, *args: Any, **kwargs: Any) -> Symbol:
        """`sym.transpose` of it. The axes may be separate arguments."""
        return apply("transpose", "transpose", self, *_one_tuple(args), **kwargs)

    def flatten(self, inplace: bool = False, **kwargs: Any) -> Symbol:
        """`sym.flatten` of it. `inplace` has no effect."""
        return apply("Flatten", "flatten", self, **kwargs)

    def expand_dims(self, axis: int, inplace: bool = False, **kwargs: Any) -> Symbol:
        """`sym.expand_dims` of it, at `axis`. `inplace` has no effect."""
        return apply("expand_dims", "expand_dims", self, axis, **kwargs)

    def squeeze(self, axis: Any = None, inplace: bool = False, **kwargs: Any) -> Symbol:
        """`sym.squeeze` of it, at `axis`. `inplace` has no effect."""
        return apply("squeeze", "squeeze", self, axis, **kwargs)

    def as_nd_ndarray(self) -> Symbol:
        """Returns itself."""
        return self


def _refusal(name: str) -> Callable[..., NoReturn]:
    def method(self: Symbol, *args: Any, **kwargs: Any) -> NoReturn:
        tracing.doubt(f"it calls `{name}`, which only an array can")
        raise NotImplementedForSymbol(method, None)

    method.__name__, method.__doc__ = name, "Raises, since a symbol has no values; bind it first."
    return method


for _name in ("wait_to_read", "asnumpy", "asscalar", "copy", "as_in_context", "detach", "backward"):
    setattr(Symbol, _name, _refusal(_name))
