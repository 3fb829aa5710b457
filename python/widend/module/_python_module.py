"""Modules that are written in Python, and have no parameters."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from widend import _errors, nd
from widend.base import MXNetError
from widend.io import DataDesc
from widend.module import _batches, _parameters
from widend.module._base_module import _RATE, _UNIFORM, BaseModule, _Params
from widend.nd import NDArray


class PythonModule(BaseModule):
    """A base class for modules with `data_names`, `label_names`, `output_names` and a `logger`.

    A subclass defines `forward`, `backward`, `get_outputs`, `get_input_grads`, and
    `_compute_output_shapes`, which returns pairs of name and shape.
    """

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._data_names, self._output_names = list(data_names), list(output_names)
        self._label_names = list(label_names or ())
        self._data_shapes: list[DataDesc] = []
        self._label_shapes: list[DataDesc] | None = None
        self._output_shapes: list[Any] = []

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        return self._data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        return self._label_shapes

    @property
    def output_shapes(self) -> list[Any]:
        return self._output_shapes

    def _compute_output_shapes(self) -> list[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define `_compute_output_shapes`")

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
        data = _batches.descriptions("data_shapes", data_shapes)
        labels = _batches.descriptions("label_shapes", label_shapes)
        if (names := [desc.name for desc in data]) != self._data_names:
            raise _errors.MXValueError(
                f"bind: `data_shapes` has {names}, but `data_names` is {self._data_names}"
            )
        self._data_shapes, self._label_shapes = data, labels or None
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self._output_shapes, self.binded = self._compute_output_shapes(), True

    def get_params(self) -> _Params:
        return {}, {}

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        given = arg_params, aux_params
        _parameters.check("init_params", self.get_params(), given, (False, False), allow_extra)
        self.params_initialized = True

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _RATE,
        force_init: bool = False,
    ) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """Does nothing, as there are no parameters."""

    def install_monitor(self, mon: Any) -> None:
        """Does nothing, as there is no executor for `mon` to watch."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        if self._label_shapes is None:
            return
        descs, samples = self._label_shapes, _batches.batch_size(self._data_shapes)
        labels = _batches.joined(labels, descs) if pre_sliced else _batches.as_list(labels)
        labels = _batches.without_padding("update_metric", labels, descs, samples, self._pad)
        eval_metric.update(labels, self._real_outputs(self._pad))


class PythonLossModule(PythonModule):
    """A loss called `name`, whose output is its input and whose gradient `grad_func` computes.

    That takes the scores and the labels. `data_names` and `label_names` have one name each. It
    reports to `logger`.
    """

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, Any], Any] | None = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        if len(self._data_names) != 1 or len(self._label_names) != 1:
            raise _errors.MXValueError(
                "PythonLossModule: `data_names` and `label_names` need one name each"
            )
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> list[Any]:
        data = self._data_shapes[0]
        return [DataDesc(self._output_names[0], data.shape, data.dtype, data.layout)]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._data_shapes = _batches.described(self._data_shapes, None, data_batch.data)
        self._output_shapes = self._compute_output_shapes()
        self._scores, self._pad = data_batch.data[0], _batches.padding(data_batch)
        self._labels = (getattr(data_batch, "label", None) or [None])[0]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def backward(self, out_grads: Any = None) -> None:
        if out_grads is not None or not self.for_training:
            raise MXNetError("backward: a loss takes no `out_grads`, and needs for_training=True")
        self._backward_impl()

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            raise NotImplementedError("give a `grad_func`, or define `_backward_impl`")
        grad = self._grad_func(self._scores, self._labels)
        if not isinstance(grad, NDArray):
            grad = nd.array(grad, self._scores.context, self._scores.dtype)
        self._scores_grad = grad

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
