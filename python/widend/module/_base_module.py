"""What every module offers, and the loops that train, score and predict."""

import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from widend import _arguments, _errors, _model_files, metric, nd
from widend.base import MXNetError
from widend.initializer import Uniform
from widend.io import DataBatch, DataDesc
from widend.module import _batches, _layouts
from widend.nd import NDArray

_UNIFORM = Uniform(0.01)
_RATE = (("learning_rate", 0.01),)
_Params = tuple[dict[str, NDArray], dict[str, NDArray]]
_STAGES = {
    "binded": "bind",
    "params_initialized": "init_params or set_params",
    "optimizer_initialized": "init_optimizer",
}


def _call(callbacks: Any, *arguments: Any) -> None:
    for callback in _batches.as_list(callbacks):
        callback(*arguments)


class BaseModule:
    """The base class of modules, which report to `logger`.

    A module is used in stages: `bind`, `init_params`, and to train it, `init_optimizer`.
    """

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None
        self._pad = 0  # Of the batch that a metric is about to count.

    def _require(self, op: str, last: str = "params_initialized") -> None:
        for stage, call in _STAGES.items():
            if not getattr(self, stage):
                raise MXNetError(f"{op}: call {call} first")
            if stage == last:
                return

    def _is_done(self, stage: str, is_forced: bool) -> bool:
        if is_done := getattr(self, stage) and not is_forced:
            self.logger.warning("%s has been called before, so it does nothing", _STAGES[stage])
        return bool(is_done)

    def _own_params(self) -> _Params:
        """The parameters wherever they are, and before they have values."""
        return self.get_params()

    def _output_layouts(self) -> list[_layouts.Layout | None]:
        samples = _batches.batch_size(_batches.descriptions("data_shapes", self.data_shapes))
        descs = _batches.descriptions("output_shapes", self.output_shapes)
        return [_batches.layout_of(desc, samples) for desc in descs]

    def _output_dtypes(self) -> list[Any]:
        return [desc.dtype for desc in _batches.descriptions("output_shapes", self.output_shapes)]

    def _real_outputs(self, pad: int) -> list[NDArray]:
        """The outputs without the last `pad` samples."""
        samples = _batches.batch_size(_batches.descriptions("data_shapes", self.data_shapes))
        descs = _batches.descriptions("output_shapes", self.output_shapes if pad else None)
        return _batches.without_padding("predict", self.get_outputs(), descs, samples, pad)

    def _evaluate(
        self, op: str, source: Any, num_batch: int | None, reset: bool, sparse_row_id_fn: Any
    ) -> Iterator[Any]:
        """Yields each batch once it has been run."""
        self._require(op)
        with _errors.error_prefix(f"{op}: `num_batch`"):
            if num_batch is not None and (num_batch := _arguments.integer(num_batch)) < 0:
                raise ValueError(f"must be at least 0, not {num_batch}")
        if reset:
            source.reset()
        for batch in _batches.epoch(source, num_batch):
            self.prepare(batch, sparse_row_id_fn=sparse_row_id_fn)
            self.forward(batch, is_train=False)
            yield batch

    def _count(self, eval_metric: Any, batch: Any) -> None:
        self._pad = _batches.padding(batch)
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, getattr(batch, "label", None))

    def forward_backward(self, data_batch: Any) -> None:
        """Computes the outputs and the gradients for `data_batch`, in training mode."""
        self.forward(data_batch, is_train=True)
        self.backward()

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, Any]]:
        """Returns the names and values of `eval_metric` on the iterator `eval_data`.

        `batch_end_callback` and `score_end_callback` get a `BatchEndParam` that has `epoch`.
        `num_batch`, `reset` and `sparse_row_id_fn` are as in `iter_predict`.
        """
        self._require("score")
        eval_metric = metric.create(eval_metric)
        eval_metric.reset()
        nbatch = 0
        for eval_batch in self._evaluate("score", eval_data, num_batch, reset, sparse_row_id_fn):
            self._count(eval_metric, eval_batch)
            _call(batch_end_callback, _batches.BatchEndParam(epoch, nbatch, eval_metric, locals()))
            nbatch += 1
        _call(score_end_callback, _batches.BatchEndParam(epoch, nbatch, eval_metric, locals()))
        if batch_end_callback:  # A Speedometer resets the local statistics.
            return list(eval_metric.get_global_name_value())
        return list(eval_metric.get_name_value())

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[NDArray], int, Any]]:
        """Yields the outputs without padding, the batch's number and the batch.

        It reads at most `num_batch` batches of the iterator `eval_data`, from its start if `reset`
        is true. `sparse_row_id_fn` goes to `prepare`.
        """
        batches = self._evaluate("predict", eval_data, num_batch, reset, sparse_row_id_fn)
        for nbatch, batch in enumerate(batches):
            yield self._real_outputs(_batches.padding(batch)), nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """Returns the outputs for the iterator `eval_data`, or the first output for an array.

        With `merge_batches`, each output is joined along its axis of samples, and a lone one is not
        in a list unless `always_output_list` is true. Otherwise there is a list for each batch.
        `num_batch`, `reset` and `sparse_row_id_fn` are as in `iter_predict`.
        """
        self._require("predict")
        if isinstance(eval_data, (NDArray, np.ndarray)):
            self.forward(DataBatch([eval_data]), is_train=False)
            return self.get_outputs()[0]
        batches = [
            [output.copy() for output in outputs]
            for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)
        ]
        if not batches or not merge_batches:
            return batches
        if len(set(map(len, batches))) > 1:
            raise _errors.MXValueError(
                "predict: the number of outputs varies; pass merge_batches=False"
            )
        axes = [max(own.axis, 0) if own else 0 for own in self._output_layouts()]
        merged = [
            nd.concat(*parts, dim=axes[i] if i < len(axes) else 0)
            for i, parts in enumerate(zip(*batches, strict=True))
        ]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _RATE,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = _UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Trains on the iterator `train_data`, from `begin_epoch` to before `num_epoch`.

        It logs `eval_metric`, and after each epoch `validation_metric`, by default the same, on
        `eval_data`. A callback may be a list. `batch_end_callback`, `eval_batch_end_callback` and
        `eval_end_callback` get a `BatchEndParam`, and `epoch_end_callback` gets the epoch, the
        symbol and the two results of `get_params`.

        `force_rebind` goes to `bind`; `initializer`, `arg_params`, `aux_params`, `allow_missing`
        and `force_init` to `init_params`; `kvstore`, `optimizer` and `optimizer_params` to
        `init_optimizer`; `monitor` to `install_monitor`; and `sparse_row_id_fn` to `prepare`.
        """
        with _errors.error_prefix("fit: `num_epoch` and `begin_epoch`: each"):
            epochs = range(_arguments.integer(begin_epoch), _arguments.integer(num_epoch))
        eval_metric = metric.create(eval_metric)
        if force_rebind or not self.binded:
            labels = getattr(train_data, "provide_label", None)
            self.bind(train_data.provide_data, labels, for_training=True, force_rebind=force_rebind)
        if not self.for_training:
            raise MXNetError("fit: the module was not bound for training; pass force_rebind=True")
        if monitor is not None:
            self.install_monitor(monitor)
        # Where no parameter may be missing, a name too many cannot be a misspelling.
        leniency = {"allow_extra": True} if arg_params and not allow_missing else {}
        if force_init or arg_params or not self.params_initialized:
            given = arg_params, aux_params
            self.init_params(initializer, *given, allow_missing, force_init, **leniency)
        self.init_optimizer(kvstore, optimizer, optimizer_params)
        for epoch in epochs:
            started = time.time()
            eval_metric.reset()
            batches, values = _batches.epoch(train_data), []
            nbatch, data_batch = 0, next(batches, None)
            while data_batch is not None:
                self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
                if monitor is not None:
                    monitor.tic()
                self.forward_backward(data_batch)
                self.update()
                self._count(eval_metric, data_batch)
                if monitor is not None:
                    monitor.toc_print()
                if (next_data_batch := next(batches, None)) is None:
                    values = eval_metric.get_global_name_value()  # A callback may reset it.
                if batch_end_callback:
                    state = _batches.BatchEndParam(epoch, nbatch, eval_metric, locals())
                    _call(batch_end_callback, state)
                nbatch, data_batch = nbatch + 1, next_data_batch
            for name, value in values:
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - started)
            if epoch_end_callback:
                _call(epoch_end_callback, epoch, self.symbol, *self.get_params())
            if eval_data is not None:
                for name, value in self.score(
                    eval_data,
                    eval_metric if validation_metric is None else validation_metric,
                    batch_end_callback=eval_batch_end_callback,
                    score_end_callback=eval_end_callback,
                    epoch=epoch,
                ):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    @property
    def symbol(self) -> Any:
        """The symbol that it runs, if it has one."""
        return self._symbol

    @property
    def data_names(self) -> list[str]:
        """The names of its inputs."""
        raise NotImplementedError

    @property
    def output_names(self) -> list[str]:
        """The names of its outputs."""
        raise NotImplementedError

    @property
    def data_shapes(self) -> list[DataDesc]:
        """The description of each input."""
        raise NotImplementedError

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        """The description of each label, or None if it was bound without."""
        raise NotImplementedError

    @property
    def output_shapes(self) -> list[Any]:
        """The name and shape of each output."""
        raise NotImplementedError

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
        """Allocates for `data_shapes` and `label_shapes`: DataDescs, or pairs of name and shape.

        Parameters have gradients if it is `for_training`, and inputs too with `inputs_need_grad`.
        `grad_req` is 'write', 'add' or 'null', or a list or dict of those for the arguments. It
        uses the parameters of `shared_module`, if given. A second call needs `force_rebind`.
        """
        raise NotImplementedError

    def get_params(self) -> _Params:
        """Returns the arguments and the auxiliary states, as two dicts of arrays on the CPU.

        A module on the CPU returns its own arrays, which training goes on to change.
        """
        raise NotImplementedError

    def init_params(
        self,
        initializer: Any = _UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Copies the dicts `arg_params` and `aux_params` in, and has `initializer` fill the rest.

        A dict may lack names only with `allow_missing`, and have others only with `allow_extra`. A
        second call needs `force_init`.
        """
        raise NotImplementedError

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copies `arg_params` and `aux_params` in. Parameters that they lack keep their values.

        `allow_missing`, `force_init` and `allow_extra` are as in `init_params`.
        """
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def save_params(self, fname: _arguments.Path) -> None:
        """Replaces the file `fname` by the parameters."""
        _model_files.save_params(fname, *self.get_params())

    def load_params(self, fname: _arguments.Path) -> None:
        """Sets the parameters from the file `fname`."""
        self.set_params(*_model_files.load_params(fname))

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = _RATE,
        force_init: bool = False,
    ) -> None:
        """Sets the `optimizer`: an object, or a name with the keywords `optimizer_params`.

        By name, its `rescale_grad` is by default 1 / the batch size of all ranks together.
        `kvstore` is a store, its name or None. A second call needs `force_init`.
        """
        raise NotImplementedError

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """Returns the inputs that outlast a batch; `merge_multi_context` is as for outputs."""
        self._require("get_states")
        return []

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        """Copies in `states`, in a form that `get_states` returns, or fills them with `value`."""
        self._require("set_states")
        if states:
            raise _errors.MXValueError("set_states: the module has no states")

    def install_monitor(self, mon: Any) -> None:
        """Has the Monitor `mon` watch all its executors."""
        raise NotImplementedError

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Gets ready for `data_batch`.

        A module holds all the rows of its sparse parameters, so it has no need to call
        `sparse_row_id_fn`, which tells those that the batch reads.
        """

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Runs `data_batch`, whose shapes may be new. `is_train` is by default `for_training`."""
        raise NotImplementedError

    def backward(self, out_grads: Any = None) -> None:
        """Computes the gradients. `out_grads` are those of the outputs that are not losses."""
        raise NotImplementedError

    def update(self) -> None:
        """Takes a step of the optimizer with the gradients."""
        raise NotImplementedError

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """Returns the last batch's outputs, with its padding.

        Without `merge_multi_context`, each is a list of the parts that the contexts computed.
        """
        raise NotImplementedError

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Returns the inputs' gradients; `merge_multi_context` is as for outputs."""
        raise NotImplementedError

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Gives `eval_metric` the last batch's `labels` and outputs, without its padding.

        With `pre_sliced`, there is a list of labels for each context.
        """
        raise NotImplementedError
