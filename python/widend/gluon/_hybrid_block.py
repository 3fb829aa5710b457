"""Blocks whose code runs on arrays and on symbols."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from widend import _dtypes, _model_files, nd, symbol
from widend._arguments import Path
from widend._errors import MXValueError, warn
from widend._graph import specs, tracing
from widend._graph.program import Goal
from widend._native import _runtime
from widend.base import MXNetError
from widend.context import Context
from widend.gluon import _structures
from widend.gluon._block import Block
from widend.gluon._graph_cache import Entry, GraphCache, probing
from widend.gluon._parameter import Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.gluon._traced import Traced
from widend.nd import NDArray


class HybridBlock(Block):
    """A block that can run as a graph, and be exported. `prefix` and `params` are `Block`'s.

    A subclass defines `hybrid_forward(F, x, ...)`, where `F` is `mx.nd` or `mx.sym`. It gets each
    parameter that is an attribute of the block as a keyword argument.
    """

    __module__ = "widend.gluon.block"
    # The graphs' guards refer to the block's `__dict__`, so there they would make a cycle.
    __slots__ = ("_graphs",)
    _static_alloc = False

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active = False
        self._op_hook: tuple[Callable[..., object], bool] | None = None
        self._graphs = GraphCache()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._graphs = GraphCache()

    def _clear_cached_op(self) -> None:
        self._graphs.clear()

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Has it run as a graph wherever that gives the same results, or with `active` false not.

        With `static_alloc`, the host memory of a training step is kept for the next. `backend`,
        `clear`, `static_shape`, `inline_limit`, `forward_bulk_size` and `backward_bulk_size` tune
        MXNet's engine, and have no effect.
        """
        self._active, self._static_alloc = bool(active), bool(static_alloc)
        self._clear_cached_op()
        super().hybridize(active, static_alloc=static_alloc, static_shape=static_shape)

    def optimize_for(self, x: Any, *args: Any, **kwargs: Any) -> None:
        """Hybridizes it, and calls it on `x` and the other inputs. Keywords are `hybridize`'s."""
        self.hybridize(True, **kwargs)
        self(x, *args)

    def register_op_hook(self, callback: Callable[..., object], monitor_all: bool = False) -> None:
        self._op_hook = callback, monitor_all
        self._clear_cached_op()
        super().register_op_hook(callback, monitor_all)

    # ---- Calls ----

    def forward(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls `hybrid_forward` on `x` and the other inputs, or runs its graph."""
        args = (x, *args)
        first = x if isinstance(x, NDArray) else _structures.first_tensor(args)
        if first is None:
            raise MXValueError(
                f"{self.name}: takes NDArrays or Symbols, but was given "
                f"{', '.join(type(own).__name__ for own in args)}; convert with mx.nd.array"
            )
        if not isinstance(first, NDArray):
            return self._on_symbols(*args, **kwargs)
        if len(args) > 1 and any(isinstance(own, symbol.Symbol) for own in args):
            raise MXValueError(f"{self.name}: takes NDArrays or Symbols, but not both at once")
        if self._active and not (kwargs or probing.is_on):
            return self._graphs.call(self, args, first.context)
        return self._on_arrays(args, first.context, kwargs)

    if TYPE_CHECKING:
        hybrid_forward: Callable[..., Any]
    else:

        def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
            """Computes its output from `x` with the operators of `F`. A subclass defines it."""
            raise NotImplementedError(f"{type(self).__name__} must define `hybrid_forward`")

    def _on_arrays(self, args: Sequence[Any], ctx: Context, kwargs: Any = None) -> Any:
        arrays = dict(kwargs) if kwargs else {}
        for key, own in self._reg_params.items():
            if own._deferred_init:
                self._initialize_for(args)
            arrays[key] = own.data(ctx)
        if ctx._key == _runtime.current_context():
            return self.hybrid_forward(nd, *args, **arrays)
        with ctx:
            return self.hybrid_forward(nd, *args, **arrays)

    def _on_symbols(self, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(own, NDArray) for own in args):
            raise MXValueError(f"{self.name}: takes NDArrays or Symbols, but not both at once")
        variables = {key: own.var() for key, own in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **kwargs, **variables)

    # ---- Inference ----

    def _trace(self, args: Sequence[Any]) -> tuple[Traced, list[NDArray]]:
        arrays: list[NDArray] = []
        structure = _structures.flatten(args, arrays)
        return Traced(self._on_symbols, structure, len(arrays)), arrays

    def _initialize_for(self, args: Sequence[Any]) -> None:
        try:
            self.infer_shape(*args)
        except (MXNetError, TypeError, AttributeError) as error:
            raise MXValueError(
                f"{self.name}: cannot infer its parameters' shapes: {error}"
            ) from error
        for own in self._own_parameters().values():
            own._finish_deferred_init()

    def infer_shape(self, *args: Any) -> None:
        """Gives the parameters the shapes that a call on these arrays needs."""
        traced, arrays = self._trace(args)
        traced.infer_shapes(arrays)

    def infer_type(self, *args: Any) -> None:
        """Gives parameters whose dtype is None the one that a call on these arrays needs."""
        traced, arrays = self._trace(args)
        found = traced.infer([*map(specs.Spec.of, arrays)], Goal.WITH_DEFAULTS).variables
        for own in traced.parameters:
            if own.dtype is None and (code := found[own.name].dtype) is not None:
                own.cast(_dtypes.scalar_type(code))

    # ---- Export ----

    def _exported(self) -> tuple[list[symbol.Symbol], symbol.Symbol, list[Parameter]]:
        """Its inputs, outputs and parameters, as its code is now and in the current mode."""
        latest = self._graphs.latest
        in_this_mode = latest.get(_runtime.is_training())
        entry = in_this_mode or next(iter(latest.values()), None)
        if entry is None:
            raise MXNetError(
                f"export: hybridize {self.name} and call it once first, to show what it takes"
            )
        try:
            traced = Traced(self._on_symbols, entry.structure, len(entry.inputs))
        except Exception as error:
            raise MXValueError(
                f"export: the code of {self.name} does not run on symbols: {error}"
            ) from error
        _check_export(traced, entry, entry.outputs if in_this_mode else None)
        return traced.inputs, traced.outputs, traced.parameters

    @property
    def _cached_graph(self) -> tuple[Any, ...]:
        return self._exported()[:2] if self._graphs.latest else ()

    def export(self, path: Path, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Writes `path`-symbol.json, and `path`-0000.params with the number `epoch`.

        The graph is that of the current mode, which is inference outside `autograd.record`. Its
        input is `data`, or `data0`, `data1` and so on. `remove_amp_cast` is `Symbol.save`'s.
        """
        _, outputs, parameters = self._exported()
        states = set(outputs.list_auxiliary_states())
        arrays = {own.name: own._merged_copies() for own in parameters}
        _model_files.save_params(
            _model_files.params_path(path, epoch),
            {name: array for name, array in arrays.items() if name not in states},
            {name: array for name, array in arrays.items() if name in states},
        )
        outputs.save(_model_files.symbol_path(path), remove_amp_cast)


def _check_export(traced: Traced, entry: Entry, outputs: list[specs.Spec] | None) -> None:
    trace: tracing.Trace = traced.trace
    for node in set(trace.in_other_mode).intersection(traced.program.nodes):
        raise MXValueError(
            f"export: {node.name} is made under another training mode, which a file cannot hold; "
            "for Dropout there is mode='always', and for BatchNorm use_global_stats"
        )
    # Inference also finds the sums that broadcast, which MXNet needs other names for.
    found = traced.infer([own._replace(dtype=None) for own in entry.inputs], Goal.SHAPES).outputs
    if outputs and len(found) != len(outputs):
        warn(
            f"export: the graph has {len(found)} outputs, where the block gave {len(outputs)}",
            UserWarning,
        )
    elif trace.splits_arrays and not entry.needs_symbols:
        for own, seen in zip(found, outputs or (), strict=False):
            if own.has_whole_shape and own.shape != seen.shape:
                raise MXValueError(
                    f"export: the graph gives shape {own.shape} where the block gave {seen.shape}. "
                    "An index of a symbol chooses an output, and no row; use F.slice_axis"
                )
        warn(
            "export: the code indexes, iterates or takes the `len` of a symbol with one output. In "
            "the graph that chooses or counts outputs, where the block took rows",
            UserWarning,
        )
