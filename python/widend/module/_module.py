"""The module that runs one symbol."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from widend import _arguments, _deferred, _errors, _model_files, autograd, nd
from widend import symbol as _symbols
from widend._graph import specs as _specs
from widend.base import MXNetError
from widend.context import Context, cpu
from widend.initializer import InitDesc
from widend.io import DataDesc
from widend.module import _batches, _bound, _group, _labels, _layouts, _parameters, _trainer
from widend.module._base_module import _RATE, _UNIFORM, BaseModule, _Params
from widend.nd import NDArray
from widend.symbol import _binding

_CPU = cpu()


def _groups_by_context(given: Any, count: int) -> list[Any]:
    if isinstance(given, Mapping):
        lists = {name: _batches.as_list(own) for name, own in given.items()}
        if all(len(own) in (1, count) for own in lists.values()):
            return [{k: own[i % len(own)] for k, own in lists.items()} for i in range(count)]
    elif given is None or (isinstance(given, (list, tuple)) and len(given) == count):
        return list(given or [None] * count)
    raise _errors.MXValueError(f"Module: `group2ctxs` does not suit {count} contexts: {given}")


class Module(BaseModule):
    """Trains `symbol`, or predicts with it. Arguments that are not inputs are parameters.

    Parameters
    ----------
    data_names
        The arguments that a batch's data go to.
    label_names
        The arguments that its labels go to.
    logger
        What it reports to.
    context
        A context, or a list of them that share each batch.
    work_load_list
        Each context's share; by default they are equal.
    fixed_param_names
        The parameters that are not trained.
    state_names
        The arguments that `set_states` sets.
    group2ctxs
        The context of each `ctx_group`: a dict for each of `context`, or one dict, whose values may
        be lists.
    compression_params
        What the store's `set_gradient_compression` is given.
    """

    def __init__(
        self,
        symbol: Any,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(logger)
        if not isinstance(symbol, _symbols.Symbol):
            raise _errors.MXTypeError(
                f"Module: `symbol` must be a Symbol, not {type(symbol).__name__}"
            )
        self._symbol, self._context = symbol, _batches.as_list(context)
        if not self._context or not all(isinstance(ctx, Context) for ctx in self._context):
            raise _errors.MXTypeError(
                f"Module: `context` must be one or more contexts, not {context!r}"
            )
        self._work_load_list = _batches.checked_loads(work_load_list, len(self._context))
        self._group2ctxs = _groups_by_context(group2ctxs, len(self._context))
        self._compression_params = compression_params
        arguments = symbol.list_arguments()

        def names(what: str, given: Any, known: Sequence[str] | None) -> list[str]:
            own = [given] if isinstance(given, str) else list(given or ())
            if known is not None and (unknown := set(own) - set(known)):
                raise _errors.MXValueError(
                    f"Module: `{what}` has {unknown.pop()!r}, but the symbol takes {arguments}"
                )
            return own

        self._data_names = names("data_names", data_names, arguments)
        self._label_names = names("label_names", label_names, None)
        self._state_names = names("state_names", state_names, arguments)
        self._fixed_param_names = names(
            "fixed_param_names", fixed_param_names, symbol.list_inputs()
        )
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._unnamed_labels = [name for name in _labels.unread(symbol) if name not in inputs]
        self._inputs = inputs.union(self._unnamed_labels)
        self._param_names = [name for name in arguments if name not in self._inputs]
        self._aux_names = symbol.list_auxiliary_states()
        self._arg_params: Any = None
        self._aux_params: Any = None
        self._owns_params = False  # Whether those that it has before `bind` need no copy.
        self._preload_opt_states: str | None = None
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._exec_group: Any = None
        self._bound: _bound.BoundSymbol
        self._trainer: _trainer.Trainer
        self._optimizer: Any = None
        self._kvstore: Any = None
        self._updater: Any = None
        self._update_on_kvstore = False

    @staticmethod
    def load(
        prefix: _arguments.Path, epoch: int, load_optimizer_states: bool = False, **kwargs: Any
    ) -> "Module":
        """Returns a module, yet to be bound, from the checkpoint `prefix` of `epoch`.

        With `load_optimizer_states`, `init_optimizer` will read those. Keywords go to `Module`.
        """
        module = Module(_symbols.load(_model_files.symbol_path(prefix)), **kwargs)
        path = _model_files.params_path(prefix, epoch)
        module._arg_params, module._aux_params = _model_files.load_params(path)
        module.params_initialized = module._owns_params = True
        if load_optimizer_states:
            module._preload_opt_states = path.removesuffix("params") + "states"
        return module

    def save_checkpoint(
        self,
        prefix: _arguments.Path,
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = True,
    ) -> None:
        """Replaces `prefix`-symbol.json, and the .params file of `epoch`.

        `save_optimizer_states` adds a .states file. `remove_amp_cast` goes to `Symbol.save`.
        """
        if save_optimizer_states:
            self._require("save_checkpoint", "optimizer_initialized")
        path = _model_files.params_path(prefix, epoch)
        self.save_params(path)
        self._symbol.save(_model_files.symbol_path(prefix), remove_amp_cast)
        self.logger.info('Saved checkpoint to "%s"', path)
        if save_optimizer_states:
            self.save_optimizer_states(path.removesuffix("params") + "states")

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        """The names of its labels."""
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return list(self._symbol.list_outputs())

    @property
    def data_shapes(self) -> list[DataDesc]:
        self._require("data_shapes", "binded")
        return self._bound.data

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require("label_shapes", "binded")
        return self._bound.labels or None

    @property
    def output_shapes(self) -> list[Any]:
        self._require("output_shapes", "binded")
        return list(zip(self.output_names, self._bound.group.output_shapes(), strict=True))

    def _descriptions(self, data_shapes: Any, label_shapes: Any) -> tuple[Any, Any]:
        data = _batches.descriptions("data_shapes", data_shapes)
        if sorted(names := [desc.name for desc in data]) != sorted(self._data_names):
            raise _errors.MXValueError(
                f"bind: `data_shapes` has {names}, but `data_names` is {self._data_names}"
            )
        labels = _batches.descriptions("label_shapes", label_shapes)
        for name in {desc.name for desc in labels}.intersection(self._param_names):
            raise _errors.MXValueError(
                f"bind: `label_shapes` has {name!r}, but `label_names` has not"
            )
        return data, labels

    def _requests(self, grad_req: Any, for_training: bool, inputs_too: bool) -> dict[str, str]:
        arguments = self._symbol.list_arguments()
        requests = _binding._requests(grad_req, arguments)
        trained = {*self._param_names, *(self._data_names if inputs_too else ())}
        if isinstance(grad_req, Mapping):
            for name in grad_req.keys() - set(self._symbol.list_inputs()):
                raise _errors.MXValueError(
                    f"bind: `grad_req` has {name!r}, which the symbol has not"
                )
            requests |= dict.fromkeys(trained - grad_req.keys(), "write")
        elif isinstance(grad_req, str):
            requests |= dict.fromkeys(set(arguments) - trained, "null")
        return requests | dict.fromkeys(
            self._fixed_param_names if for_training else arguments, "null"
        )

    def _publish(self) -> None:
        """Sets the attributes that programs read."""
        self._exec_group = self._bound.group
        self._data_shapes, self._label_shapes = self._bound.data, self._bound.labels or None

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Any = None,
        grad_req: Any = "write",
    ) -> None:
        if self._is_done("binded", force_rebind):
            return
        if inputs_need_grad and not for_training:
            raise _errors.MXValueError("bind: `inputs_need_grad` needs for_training=True")
        data, labels = self._descriptions(data_shapes, label_shapes)
        lender = self if shared_module is None and self.binded else shared_module
        store = _parameters.Parameters() if lender is None else self._borrowed(lender)
        settings = _group.Settings(
            _parameters.memories(self._context),
            self._work_load_list,
            self._group2ctxs,
            self._param_names,
            bool(self._state_names),
            self._requests(grad_req, for_training, inputs_need_grad),
            store,
        )
        own_labels = [name for name in self._label_names if name in settings.requests]
        bound = _bound.BoundSymbol(
            self._symbol, settings, own_labels + self._unnamed_labels, self._state_names
        )
        group = bound.plan(data, labels)
        loaded = {}
        if lender is None and self.params_initialized:
            given = self._arg_params, self._aux_params
            shapes = self._by_kind(group.parts[0].found.variables)
            _parameters.check("bind", shapes, given, (True, True), False, self._inputs)
            loaded = {**given[0], **(given[1] or {})}
        bound.bind(group, data, labels, loaded if self._owns_params else None)
        for name in loaded.keys() & store.arrays.keys():
            _parameters.overwrite(store.arrays[name], loaded[name])
        if group.is_held_back:
            self.logger.warning(
                "Splitting a batch could change this symbol's results, so %s runs all of it",
                self._context[0],
            )
        self._bound, self.binded = bound, True
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self._arg_params, self._aux_params = self._own_params()
        self._publish()
        if shared_module is not None:
            self.params_initialized = shared_module.params_initialized
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)

    def _borrowed(self, lender: Any) -> _parameters.Parameters:
        if not isinstance(lender, Module) or not lender.binded:
            raise _errors.MXValueError("bind: `shared_module` must be a Module that has been bound")
        store = lender._bound.group.settings.parameters
        if missing := [k for k in self._param_names + self._aux_names if k not in store.arrays]:
            raise _errors.MXValueError(
                f"bind: `shared_module`, or the default bucket, lacks {missing}"
            )
        return store

    def reshape(self, data_shapes: Any, label_shapes: Any = None) -> None:
        """Binds the same parameters to other `data_shapes` and `label_shapes`."""
        self._require("reshape", "binded")
        data, labels = self._descriptions(data_shapes, label_shapes)
        self._bound.bind(self._bound.plan(data, labels), data, labels)
        self._publish()

    def _by_kind(self, all_of_them: Mapping[str, Any]) -> _Params:
        arguments = {name: all_of_them[name] for name in self._param_names}
        return arguments, {name: all_of_them[name] for name in self._aux_names}

    def _own_params(self) -> _Params:
        return self._by_kind(self._bound.group.settings.parameters.arrays)

    def get_params(self) -> _Params:
        if self.params_initialized and not self.binded:
            return dict(self._arg_params), dict(self._aux_params)
        self._require("get_params")
        arguments, states = self._own_params()
        return self._by_kind(
            {
                name: x if x.context.device_type == "cpu" else x.as_in_context(_CPU)
                for name, x in (arguments | states).items()
            }
        )

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self._is_done("params_initialized", force_init):
            return
        op = "set_params" if initializer is None else "init_params"
        self._require(op, "binded")
        own, given = self._own_params(), (arg_params, aux_params)
        args, aux = (not allow_missing and (x is not None or initializer is None) for x in given)
        _parameters.check(op, own, given, (args, aux), allow_extra, self._inputs)
        attributes, arrays = self._symbol.attr_dict(), own[0] | own[1]
        values = {
            k: x[k] for names, x in zip(own, given, strict=True) for k in x or () if k in names
        }
        ours = set(map(id, arrays.values()))
        drawn = [] if initializer is None else sorted(arrays.keys() - values.keys())
        with autograd.pause(), _deferred.deferring():
            for name, value in values.items():
                if id(value) in ours and value is not arrays[name]:  # Two may be changing places.
                    values[name] = nd.zeros_like(value)
                    _parameters.overwrite(values[name], value)
            for name in drawn:
                # An initializer that fails must not have changed values that were good.
                x = arrays[name]
                fresh = nd.zeros(x.shape, x.context, x.dtype, x.stype)
                values[name] = fresh if self.params_initialized else x
                initializer(InitDesc(name, attributes.get(name)), values[name])
        for name, value in values.items():
            _parameters.overwrite(arrays[name], value)
        if drawn and self.optimizer_initialized:
            self._trainer.broadcast(arrays)
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _RATE,
        force_init: bool = False,
    ) -> None:
        self._require("init_optimizer")
        if self._is_done("optimizer_initialized", force_init):
            return
        store = _trainer.make_store(kvstore, len(self._context))
        samples = self._bound.group.batch_size * (store.num_workers if store else 1)
        rule = _trainer.make_optimizer(
            optimizer, optimizer_params, self._symbol, self._param_names, samples
        )
        if store and self._compression_params:
            store.set_gradient_compression(self._compression_params)
        trainer = _trainer.Trainer(rule, store, self._param_names)
        if self._preload_opt_states is not None:
            trainer.load(self._preload_opt_states)
        arguments, states = self._own_params()
        trainer.broadcast(arguments | states)
        self._preload_opt_states = None
        self._use(trainer)

    def _use(self, trainer: _trainer.Trainer) -> None:
        self._trainer, self._updater, self._kvstore = trainer, trainer.updater, trainer.store
        self._optimizer, self._update_on_kvstore = trainer.updater.optimizer, trainer.is_on_store
        self.optimizer_initialized = True

    def borrow_optimizer(self, shared_module: "Module") -> None:
        """Uses the optimizer of `shared_module`, with its states and its store."""
        shared_module._require("borrow_optimizer", "optimizer_initialized")
        self._use(shared_module._trainer)

    def save_optimizer_states(self, fname: _arguments.Path) -> None:
        """Replaces the file `fname` by the optimizer's states and step counts."""
        self._require("save_optimizer_states", "optimizer_initialized")
        self._trainer.save(fname)

    def load_optimizer_states(self, fname: _arguments.Path) -> None:
        """Restores the states in the file `fname`. It is a pickle, so load only what you trust."""
        self._require("load_optimizer_states", "optimizer_initialized")
        self._trainer.load(fname)
        self._use(self._trainer)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("forward")
        try:
            self._bound.forward(data_batch, self.for_training if is_train is None else is_train)
        finally:
            self._publish()

    def backward(self, out_grads: Any = None) -> None:
        self._require("backward")
        if not self.for_training:
            raise MXNetError("backward: the module was bound with for_training=False")
        if not self._bound.group.results:
            raise MXNetError("backward: call forward first")
        if absent := self._bound.absent_labels:
            raise _errors.MXValueError(
                f"backward: the gradients need the labels {absent} in the batch"
            )
        self._bound.group.backward(_batches.as_list(out_grads))

    def update(self) -> None:
        self._require("update", "optimizer_initialized")
        self._trainer.step(self._own_params()[0], self._bound.group.gradients())

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_outputs")
        return self._bound.group.get_outputs(merge_multi_context)

    def _output_layouts(self) -> list[_layouts.Layout | None]:
        return self._bound.group.output_layouts()

    def _output_dtypes(self) -> list[Any]:
        return [_specs.shown_dtype(x.dtype) for x in self._bound.group.parts[0].found.outputs]

    def _real_outputs(self, pad: int) -> list[NDArray]:
        return self._bound.real_outputs(self.get_outputs(), pad)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_input_grads")
        if not self.inputs_need_grad:
            raise MXNetError("get_input_grads: bind with inputs_need_grad=True")
        return self._bound.group.get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require("update_metric")
        self._bound.update_metric(eval_metric, labels, pre_sliced)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_states")
        states = self._bound.group.arrays_of(self._state_names)
        return [_layouts.join(parts, None) for parts in states] if merge_multi_context else states

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        own = self.get_states(merge_multi_context=False)
        if (states is None) == (value is None):
            raise _errors.MXValueError("set_states: give either `states` or `value`")
        if states is None:
            states = [[nd.full(x.shape, value or 0, dtype=x.dtype) for x in parts] for parts in own]
        given = [*map(_batches.as_list, states)]
        with _errors.error_prefix("set_states: `states`"):
            shapes, wanted = ([[x.shape for x in parts] for parts in side] for side in (given, own))
            if shapes != wanted:
                raise ValueError(f"has the shapes {shapes}, but the module's have {wanted}")
        copies = [source.copy() for parts in given for source in parts]
        for target, source in zip((x for parts in own for x in parts), copies, strict=True):
            _parameters.overwrite(target, source)

    def install_monitor(self, mon: Any) -> None:
        self._require("install_monitor", "binded")
        self._bound.install(mon)
