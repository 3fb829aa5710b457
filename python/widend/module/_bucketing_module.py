"""The module that has a symbol for each kind of batch, all on the same parameters."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from widend import _arguments, _errors, _model_files, nd
from widend import name as _names
from widend.context import Context
from widend.io import DataDesc
from widend.module import _batches, _layouts
from widend.module._base_module import _RATE, _UNIFORM, BaseModule, _Params
from widend.module._module import _CPU, Module
from widend.nd import NDArray


class BucketingModule(BaseModule):
    """Runs each batch on the symbol for its `bucket_key`, such as the length of its sequences.

    `sym_gen` takes a key, and returns a symbol, its data's names and its labels' names. The symbol
    of `default_bucket_key` must have all the parameters. `logger`, `context`, `work_load_list`,
    `fixed_param_names`, `state_names`, `group2ctxs` and `compression_params` are `Module`'s.
    """

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        context: Context | Sequence[Context] = _CPU,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise _errors.MXValueError("BucketingModule: give a `default_bucket_key`")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._context, self._fixed_param_names = context, list(fixed_param_names or ())
        self._options: tuple[Any, ...] = work_load_list, state_names, group2ctxs, compression_params
        self._grad_req: Any = "write"
        self._monitor: Any = None
        self._default = self._curr_module = self._last_run = self._make(default_bucket_key)
        self._curr_bucket_key = default_bucket_key
        self._buckets = {default_bucket_key: self._default}

    def _make(self, key: Any) -> Module:
        with _names.NameManager():  # Unnamed layers must get the same names in each bucket.
            symbol, data_names, label_names = self._sym_gen(key)
        fixed, (loads, *others) = self._fixed_param_names, self._options
        if key != self._default_bucket_key:
            fixed = sorted(set(fixed).intersection(symbol.list_inputs()))
        return Module(
            symbol, data_names, label_names, self.logger, self._context, loads, fixed, *others
        )

    @property
    def symbol(self) -> Any:
        return self._curr_module.symbol

    @property
    def data_names(self) -> list[str]:
        return self._curr_module.data_names

    @property
    def output_names(self) -> list[str]:
        return self._curr_module.output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._curr_module.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._curr_module.label_shapes

    @property
    def output_shapes(self) -> list[Any]:
        return self._curr_module.output_shapes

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
        default = self._default
        lender = getattr(shared_module, "_default", shared_module)
        default.bind(
            data_shapes, label_shapes, for_training, inputs_need_grad, True, lender, grad_req
        )
        if isinstance(grad_req, (list, tuple)):
            grad_req = dict(zip(default.symbol.list_arguments(), grad_req, strict=True))
        self.binded, self._grad_req, self._monitor = True, grad_req, None
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self.params_initialized = default.params_initialized
        self.optimizer_initialized = default.optimizer_initialized
        self._curr_module, self._curr_bucket_key = default, self._default_bucket_key
        self._buckets = {self._default_bucket_key: default}

    def _bucket(self, key: Any, data_shapes: Any, label_shapes: Any) -> Module:
        if key not in self._buckets:
            module, requests = self._make(key), self._grad_req
            if isinstance(requests, Mapping):
                requests = {k: requests[k] for k in module.symbol.list_inputs() if k in requests}
            modes = self.for_training, self.inputs_need_grad
            module.bind(data_shapes, label_shapes, *modes, False, self._default, requests)
            module.install_monitor(self._monitor)
            self._buckets[key] = module
        return self._buckets[key]

    def _bucket_of(self, batch: Any) -> Any:
        """Binds the batch's bucket if it is new, and returns its key."""
        batch = batch[0] if isinstance(batch, list) else batch
        if (key := getattr(batch, "bucket_key", None)) is None:
            return self._default_bucket_key
        if key not in self._buckets:
            labels, bound = getattr(batch, "label", None), self._default.label_shapes
            label_shapes = getattr(batch, "provide_label", None)
            if not label_shapes and labels and bound:
                label_shapes = _batches.described(bound, None, labels)
            data_shapes = getattr(batch, "provide_data", None) or _batches.described(
                self._default.data_shapes, None, batch.data
            )
            self._bucket(key, data_shapes, label_shapes if bound else None)
        return key

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        """Makes `bucket_key` the current one. If new, it gets `data_shapes` and `label_shapes`."""
        self._require("switch_bucket", "binded")
        module, previous = self._bucket(bucket_key, data_shapes, label_shapes), self._curr_module
        if module is not previous and self.params_initialized:
            old, new = previous.get_states(False), module.get_states(False)
            if [[x.shape for x in own] for own in old] == [[x.shape for x in own] for own in new]:
                module.set_states(old)
        self._curr_module, self._curr_bucket_key = module, bucket_key

    def _own_params(self) -> _Params:
        return self._default._own_params()

    def get_params(self) -> _Params:
        return self._default.get_params()

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self._default.init_params(
            initializer, arg_params, aux_params, allow_missing, force_init, allow_extra
        )
        for module in (self, *self._buckets.values()):
            module.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _RATE,
        force_init: bool = False,
    ) -> None:
        self._default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)
        self.optimizer_initialized = True

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        self._require("prepare")
        self._bucket_of(data_batch)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("forward")
        self.switch_bucket(self._bucket_of(data_batch), None)
        if self._last_run is not self._curr_module:
            self._last_run._exec_group.release()
        self._last_run = self._curr_module
        self._curr_module.forward(data_batch, is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._curr_module.backward(out_grads)

    def update(self) -> None:
        self._require("update", "optimizer_initialized")
        # Gradients that were added up may come from any bucket.
        requests = self._default._exec_group.settings.requests
        added = {
            k: x for k, x in self._default._exec_group.gradients().items() if requests[k] == "add"
        }
        gradients = added | self._curr_module._exec_group.gradients()
        self._default._trainer.step(self._own_params()[0], gradients)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_outputs(merge_multi_context)

    def _output_layouts(self) -> list[_layouts.Layout | None]:
        return self._curr_module._output_layouts()

    def _real_outputs(self, pad: int) -> list[NDArray]:
        return self._curr_module._real_outputs(pad)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._curr_module.update_metric(eval_metric, labels, pre_sliced)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._curr_module.set_states(states, value)

    def install_monitor(self, mon: Any) -> None:
        for module in self._buckets.values():
            module.install_monitor(mon)
        self._monitor = mon

    def save_checkpoint(
        self, prefix: _arguments.Path, epoch: int, remove_amp_cast: bool = False
    ) -> None:
        """Replaces the .params file of `prefix` and `epoch`, and a symbol file for each bucket.

        `prefix`.buckets lists the keys that are integers. `remove_amp_cast` goes to `Symbol.save`.
        """
        self.save_params(_model_files.params_path(prefix, epoch))
        start = _arguments.path(prefix)
        for key, module in self._buckets.items():
            module.symbol.save(_model_files.symbol_path(f"{start}-{key}"), remove_amp_cast)
        keys = [int(key) for key in self._buckets if hasattr(key, "__index__")]
        dtype = "int32" if all(abs(key) < 2**31 for key in keys) else "int64"
        nd.save(f"{start}.buckets", nd.array(keys, _CPU, dtype))

    @staticmethod
    def load(
        prefix: _arguments.Path,
        epoch: int,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        **kwargs: Any,
    ) -> "BucketingModule":
        """Returns a module, yet to be bound, with the parameters of `prefix` and `epoch`.

        `sym_gen`, `default_bucket_key` and the keywords go to `BucketingModule`.
        """
        params = _model_files.load_params(_model_files.params_path(prefix, epoch))
        module = BucketingModule.load_dict(None, sym_gen, default_bucket_key, *params, **kwargs)
        module._default._owns_params = True
        return module

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Any] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Any = None,
        arg_params: Any = None,
        aux_params: Any = None,
        **kwargs: Any,
    ) -> "BucketingModule":
        """Returns a module, yet to be bound, with `arg_params` and `aux_params`.

        The symbols in `sym_dict`, by key, replace those that `sym_gen` makes. `default_bucket_key`
        and the keywords go to `BucketingModule`.
        """
        if sym_gen is None or arg_params is None:
            raise _errors.MXValueError(
                "BucketingModule: loading needs `sym_gen` and the parameters"
            )

        def generate(key: Any) -> Any:
            symbol, *names = sym_gen(key)
            return (sym_dict or {}).get(key, symbol), *names

        module = BucketingModule(generate, default_bucket_key, **kwargs)
        module._default._arg_params, module._default._aux_params = arg_params, aux_params or {}
        module.params_initialized = module._default.params_initialized = True
        return module
