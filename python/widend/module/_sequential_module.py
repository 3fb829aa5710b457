"""The module that chains others."""

import logging
from typing import Any

from widend import _errors
from widend.io import DataBatch, DataDesc
from widend.module import _batches, _layouts, _parameters
from widend.module._base_module import _RATE, _UNIFORM, BaseModule, _Params
from widend.nd import NDArray


def _subset(given: Any, names: Any) -> Any:
    return None if given is None else {name: given[name] for name in names if name in given}


class SequentialModule(BaseModule):
    """Modules in a row, each taking the outputs of the one before. It reports to `logger`."""

    META_TAKE_LABELS = "take_labels"
    META_AUTO_WIRING = "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[BaseModule] = []
        self._metas: list[dict[str, Any]] = []
        self._label_shapes: list[DataDesc] | None = None

    def add(self, module: BaseModule, **kwargs: Any) -> "SequentialModule":
        """Appends `module`, and returns the chain, which must then be bound again.

        With take_labels=True it gets the labels and counts in metrics. With auto_wiring=True its
        inputs may have other names than the outputs that they take.
        """
        if unknown := kwargs.keys() - {self.META_TAKE_LABELS, self.META_AUTO_WIRING}:
            raise _errors.MXValueError(
                f"add: takes take_labels and auto_wiring, not `{unknown.pop()}`"
            )
        self._modules.append(module)
        self._metas.append(kwargs)
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def data_names(self) -> list[str]:
        return self._modules[0].data_names if self._modules else []

    @property
    def output_names(self) -> list[str]:
        return self._modules[-1].output_names if self._modules else []

    @property
    def data_shapes(self) -> list[DataDesc]:
        self._require("data_shapes", "binded")
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require("label_shapes", "binded")
        return self._label_shapes

    @property
    def output_shapes(self) -> list[Any]:
        self._require("output_shapes", "binded")
        return self._modules[-1].output_shapes

    def _takes_labels(self, index: int) -> bool:
        return bool(self._metas[index].get(self.META_TAKE_LABELS))

    def _inputs_of(self, index: int) -> list[DataDesc]:
        before = self._modules[index - 1]
        names, shapes = zip(*(own[:2] for own in before.output_shapes), strict=True)
        if self._metas[index].get(self.META_AUTO_WIRING):
            names = tuple(self._modules[index].data_names)
            if len(names) != len(shapes):
                raise _errors.MXValueError(
                    f"bind: module {index} takes {names}, not {len(shapes)} arrays"
                )
        layouts = ["C" * own.axis + "N" if own else "C" for own in before._output_layouts()]
        return [*map(DataDesc, names, shapes, before._output_dtypes(), layouts)]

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
        if not self._modules or shared_module is not None:
            raise _errors.MXValueError(
                "bind: a SequentialModule needs modules, and no `shared_module`"
            )
        for i, module in enumerate(self._modules):
            module.bind(
                self._inputs_of(i) if i else data_shapes,
                label_shapes if self._takes_labels(i) else None,
                for_training,
                inputs_need_grad or (for_training and i > 0),
                force_rebind or module.binded,
                None,
                grad_req,
            )
        if any(map(self._takes_labels, range(len(self._modules)))):
            self._label_shapes = _batches.descriptions("label_shapes", label_shapes) or None
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _merged(self, parts: list[_Params]) -> _Params:
        merged: _Params = {}, {}
        for part in parts:
            for total, own in zip(merged, part, strict=True):
                for name in total.keys() & own.keys():
                    raise _errors.MXValueError(
                        f"SequentialModule: two modules have a parameter {name!r}"
                    )
                total.update(own)
        return merged

    def _own_params(self) -> _Params:
        return self._merged([module._own_params() for module in self._modules])

    def get_params(self) -> _Params:
        self._require("get_params")
        return self._merged([module.get_params() for module in self._modules])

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
        self._require("init_params", "binded")
        given = arg_params, aux_params
        args, aux = (not allow_missing and (x is not None or initializer is None) for x in given)
        _parameters.check("init_params", self._own_params(), given, (args, aux), allow_extra)
        for module in self._modules:
            own_args, own_aux = map(_subset, given, module._own_params())
            module.init_params(initializer, own_args, own_aux, allow_missing, force_init)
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
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._require("forward")
        batch = _batches.whole(data_batch, self.data_shapes, self._label_shapes or [])
        self._pad, labels = _batches.padding(batch), getattr(batch, "label", None)
        data, descs = batch.data, getattr(batch, "provide_data", None)
        for i, module in enumerate(self._modules):
            own = DataBatch(data, labels if self._takes_labels(i) else None, self._pad)
            own.bucket_key = getattr(batch, "bucket_key", None)
            own.provide_data = self._inputs_of(i) if i else descs
            own.provide_label = getattr(batch, "provide_label", None) if own.label else None
            module.forward(own, is_train)
            data = module.get_outputs()

    def backward(self, out_grads: Any = None) -> None:
        self._require("backward")
        for i, module in reversed(list(enumerate(self._modules))):
            module.backward(out_grads)
            out_grads = module.get_input_grads() if i else None

    def update(self) -> None:
        self._require("update", "optimizer_initialized")
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_outputs")
        return self._modules[-1].get_outputs(merge_multi_context)

    def _check_padding(self, index: int, pad: int) -> None:
        """A module can drop padding only if its inputs have one entry for each sample."""
        for i in range(index if pad else 0):
            first = _batches.descriptions("data_shapes", self.data_shapes)
            samples = _batches.batch_size(first)
            layouts = [_batches.layout_of(desc, samples) for desc in self._inputs_of(i + 1)]
            if _layouts.MIXED in layouts + self._modules[i]._output_layouts():
                raise _errors.MXValueError(
                    f"cannot drop {pad} samples of padding: module {i} has an output with no axis "
                    f"of {samples} samples; use batches without padding"
                )

    def _output_layouts(self) -> list[_layouts.Layout | None]:
        return self._modules[-1]._output_layouts()

    def _real_outputs(self, pad: int) -> list[NDArray]:
        self._check_padding(len(self._modules) - 1, pad)
        return self._modules[-1]._real_outputs(pad)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_input_grads")
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._require("update_metric")
        for i in filter(self._takes_labels, range(len(self._modules))):
            self._check_padding(i, self._pad)
            module = self._modules[i]
            module._pad = self._pad  # A subclass of PythonModule has its own `forward`.
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require("install_monitor", "binded")
        for module in self._modules:
            module.install_monitor(mon)
