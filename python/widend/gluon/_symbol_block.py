"""A block that runs a symbol."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from widend import _dtypes, symbol
from widend._arguments import Path
from widend._errors import MXAssertionError, MXTypeError, MXValueError
from widend._graph import nodes, specs
from widend._graph.program import Goal, Program
from widend.context import Context
from widend.gluon import _structures
from widend.gluon._hybrid_block import HybridBlock
from widend.gluon._parameter import Contexts, Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon._traced import Bound
from widend.nd import NDArray
from widend.symbol._symbol import symbol_of

_INIT_BY_ENDING = {
    "bias": "zeros",
    "beta": "zeros",
    "gamma": "ones",
    "_mean": "zeros",
    "_var": "ones",
}


def _dtypes_of(program: Program, inputs: Mapping[Any, symbol.Symbol]) -> dict[str, int | None]:
    declared = {name: specs.declared(own._heads[0][0]) for name, own in inputs.items()}
    try:
        found = program.infer(declared, Goal.DTYPES_TOO).variables
    except MXValueError:  # Without the inputs' shapes, a sum that broadcasts may be misjudged.
        found = {name: program.declared(name) for name in program.variables}
    return {name: spec.dtype for name, spec in found.items()}


def _settings(program: Program, name: str, dtype: int | None) -> dict[str, Any]:
    """Those of a new parameter, from its variable."""
    attrs = {k: v for node in program.variables[name] for k, v in node.attrs.items()}
    usual = next((init for end, init in _INIT_BY_ENDING.items() if name.endswith(end)), None)
    own = attrs.get("__init__", "")
    return {
        # A Constant's file names an initializer that only the process which wrote it had.
        "init": own if own and not own.startswith("Constant_") else usual,
        "lr_mult": float(attrs.get("__lr_mult__", 1)),
        "wd_mult": float(attrs.get("__wd_mult__", 1)),
        "dtype": _dtypes.scalar_type(_dtypes.CODES["float32"] if dtype is None else dtype),
        "differentiable": name not in program.auxiliary,
        "allow_deferred_init": True,
    }


class SymbolBlock(HybridBlock):
    """A block that computes the symbols `outputs` from the variables `inputs`.

    Their other variables are its parameters. It shares those that the ParameterDict `params` has.
    """

    __module__ = "widend.gluon.block"

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__(None, None)
        self._prefix, self._params = "", ParameterDict("", params)
        if isinstance(outputs, (list, tuple)) and len(outputs) == 1:
            outputs = outputs[0]
        heads: list[Any] = []
        self._inputs: list[symbol.Symbol] = []
        self._out_format = _as_lists(_structures.flatten(outputs, heads))
        _structures.flatten(inputs, self._inputs)
        if not all(isinstance(own, symbol.Symbol) for own in heads + self._inputs):
            raise MXTypeError("SymbolBlock: `outputs` and `inputs` must be symbols")
        if any(own._heads[0][0].call for own in self._inputs):
            raise MXAssertionError("SymbolBlock: each of `inputs` must be a variable")
        self._outputs = symbol.Group(heads)
        self._compiled: list[Program] = []
        program, given = self._program, {own.name: own for own in self._inputs}
        dtypes = _dtypes_of(program, given)
        for name in (*program.arguments, *program.auxiliary):
            if name in given:
                continue
            if program.declared(name).stype:
                raise MXAssertionError(f"SymbolBlock: the parameter {name!r} must be dense")
            is_shared = params is not None and name in params
            self._params.get(name, **({} if is_shared else _settings(program, name, dtypes[name])))
        start = len(os.path.commonprefix([*self._params]))  # noqa: RUF071 - They are no paths.
        self._reg_params = {name[start:]: own for name, own in self._params.items()}

    @staticmethod
    def imports(
        symbol_file: Path,
        input_names: str | Sequence[str],
        param_file: Path | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> "SymbolBlock":
        """Returns the model that `export` or Module wrote to `symbol_file` and `param_file`.

        `input_names` are its inputs. `ctx`, `allow_missing` and `ignore_extra` are those of
        `load_parameters`.
        """
        outputs = symbol.load(symbol_file)
        names = [input_names] if isinstance(input_names, str) else list(input_names)
        if set(names).isdisjoint(outputs.list_inputs()):
            raise MXValueError(
                f"imports: {symbol_file} has no input {names}; its first variable is "
                f"{outputs.list_inputs()[:1]}"
            )
        block = SymbolBlock(outputs, [*map(symbol.var, names)])
        if param_file is not None:
            block.collect_params().load(
                param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved"
            )
        return block

    def __repr__(self) -> str:
        counts = f"{len(self._inputs)} -> {len(self._outputs)}"
        return f"{type(self).__name__}(\n{self._outputs!r} : {counts}\n)"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_compiled": []}

    @property
    def _program(self) -> Program:
        if not self._compiled:
            self._compiled.append(Program(self._outputs._heads, keeps_state=False))
        return self._compiled[0]

    def _leaves(self, args: Sequence[Any]) -> list[Any]:
        leaves: list[Any] = []
        _structures.flatten(args, leaves)
        if len(leaves) != len(self._inputs):
            raise MXAssertionError(
                f"{self.name}: takes {len(self._inputs)} inputs, but was given {len(leaves)}"
            )
        return leaves

    def _on_arrays(self, args: Sequence[Any], ctx: Context, kwargs: Any = None) -> Any:
        arrays = self._leaves(args)
        if any(own._deferred_init for own in self._params.values()):
            self._initialize_for(args)
        numbers: dict[Any, Any] = {own.name: i for i, own in enumerate(self._inputs)}
        sources = [
            numbers.get(x) if x in numbers else self._params[x] for x in self._program.variables
        ]
        results = Bound(self._program, sources, ctx).run(arrays, self._op_hook)
        return _structures.regroup(self._out_format, iter(results))

    def _on_symbols(self, *args: Any, **kwargs: Any) -> Any:
        pairs = zip(self._inputs, self._leaves(args), strict=True)
        given = {name: own.var() for name, own in self._params.items()}
        given |= {str(own.name): value for own, value in pairs}
        order = self._program.nodes
        replaced = {(x, 0): given[x.name]._heads[0] for x in nodes.variables(order)}
        heads = nodes.copy((x for x in order if x.call), self._outputs._heads, replaced)
        return _structures.regroup(self._out_format, (symbol_of([head]) for head in heads))

    def _exported(self) -> tuple[list[symbol.Symbol], symbol.Symbol, list[Parameter]]:
        heads: list[symbol.Symbol] = []
        _structures.flatten(self._on_symbols(*self._inputs), heads)
        return self._inputs, symbol.Group(heads), [*self._params.values()]

    @property
    def _cached_graph(self) -> tuple[Any, ...]:
        return self._inputs, self._outputs

    def cast(self, dtype: Any) -> None:
        """Converts its parameters to `dtype`. For 16 bits, those of BatchNorm become float32."""
        self._clear_cached_op()
        is_half = _dtypes.code_of(dtype) in (_dtypes.CODES["float16"], _dtypes.CODES["bfloat16"])
        norms = [node for node in self._program.nodes if node.call and node.call.auxiliary]
        wide = {x.name for node in norms for x, _ in node.inputs[1:] if is_half and not x.call}
        for name, own in self._params.items():
            own.cast("float32" if name in wide else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        """Moves its parameters to the devices `ctx`."""
        self.collect_params().reset_ctx(ctx)


def _as_lists(structure: Any) -> Any:
    if structure is NDArray or structure[0] not in (list, tuple):
        return structure
    return list, tuple(map(_as_lists, structure[1]))
