"""Checkpoints, and FeedForward, the interface that came before Module."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from widend import _arguments, _errors, _model_files, io
from widend import symbol as _symbols
from widend.callback import LogValidationMetricsCallback
from widend.context import cpu
from widend.metric._base import as_numpy as _as_numpy
from widend.module import BucketingModule, _batches, _labels
from widend.module._base_module import _UNIFORM, _Params
from widend.module._batches import BatchEndParam
from widend.nd import NDArray

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]

_LOG = LogValidationMetricsCallback()


def save_checkpoint(
    prefix: _arguments.Path,
    epoch: int,
    symbol: Any,
    arg_params: Any,
    aux_params: Any,
    remove_amp_cast: bool = True,
) -> None:
    """Saves `arg_params` and `aux_params` in the .params file of `prefix` and `epoch`.

    Unless `symbol` is None, it goes to `prefix`-symbol.json, with `remove_amp_cast` as in
    `Symbol.save`. Each file is replaced atomically.
    """
    _model_files.save_checkpoint(prefix, epoch, None, arg_params, aux_params)
    if symbol is not None:
        symbol.save(_model_files.symbol_path(prefix), remove_amp_cast)


def load_params(prefix: _arguments.Path, epoch: int) -> _Params:
    """Returns the arguments and the auxiliary states of the checkpoint `prefix` of `epoch`."""
    return _model_files.load_params(_model_files.params_path(prefix, epoch))


def load_checkpoint(prefix: _arguments.Path, epoch: int) -> tuple[Any, Any, Any]:
    """Returns the symbol of the checkpoint `prefix`, and the two dicts of its `epoch`."""
    return _symbols.load(_model_files.symbol_path(prefix)), *load_params(prefix, epoch)


class _FixedEpochs:
    """Epochs of `size` batches, which go on where the one before ended."""

    def __init__(self, source: Any, size: int) -> None:
        self.provide_data, self.provide_label = source.provide_data, source.provide_label
        self._source, self._size, self._batches = source, size, iter(source)

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._size):
            if (batch := next(self._batches, None)) is None:
                self._source.reset()
                self._batches = iter(self._source)
                if (batch := next(self._batches, None)) is None:
                    return
            yield batch

    def reset(self) -> None:
        pass


class FeedForward:
    """A model that trains and predicts with `symbol`, or with a function from bucket to symbol.

    Parameters
    ----------
    ctx
        A context or a list of them; by default the CPU.
    num_epoch
        The epoch before which training stops.
    epoch_size
        The batches in an epoch; by default all.
    optimizer
        An optimizer, or its name, which takes the other keywords.
    initializer
        What fills the parameters that are not given.
    numpy_batch_size
        The batch size for data that are arrays.
    arg_params
        Arguments to start from, by name.
    aux_params
        Auxiliary states to start from, by name.
    allow_extra_params
        Whether those may have names that the symbol lacks.
    begin_epoch
        The first epoch.
    """

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = _UNIFORM,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        is_symbol = isinstance(symbol, _symbols.Symbol)
        if not is_symbol and not callable(symbol):
            raise _errors.MXTypeError(
                f"FeedForward: `symbol` must be a Symbol or a function: {symbol!r}"
            )
        self.symbol: Any = symbol if is_symbol else None
        self.sym_gen: Any = None if is_symbol else symbol
        self.ctx = _batches.as_list(ctx) or [cpu()]
        self.num_epoch, self.epoch_size, self.begin_epoch = num_epoch, epoch_size, begin_epoch
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.numpy_batch_size, self.allow_extra_params = numpy_batch_size, allow_extra_params
        self.arg_params, self.aux_params = arg_params, aux_params

    def _iterator(self, op: str, data: Any, labels: Any, is_train: bool) -> Any:
        if not isinstance(data, (np.ndarray, NDArray)):
            if not hasattr(data, "provide_data"):
                raise _errors.MXTypeError(
                    f"{op}: `X` must be an iterator or an array, not {type(data)}"
                )
            return data
        if labels is None and op != "predict":
            raise _errors.MXValueError(f"{op}: an array `X` needs labels")
        if labels is not None and labels.shape[1:] == (1,):
            labels = labels.reshape(-1)
        names = [] if self.symbol is None else _labels.unread(self.symbol)
        return io.NDArrayIter(
            data,
            labels,
            min(len(data), self.numpy_batch_size),
            shuffle=is_train,
            last_batch_handle="roll_over" if is_train else "pad",
            label_name=names[0] if len(names) == 1 else "softmax_label",
        )

    def _module(self, source: Any, is_train: bool, **options: Any) -> BucketingModule:
        data, labels = source.provide_data, getattr(source, "provide_label", None) or []
        names = [desc[0] for desc in data], [desc[0] for desc in labels]
        module = BucketingModule(
            lambda key: (self.sym_gen(key) if self.sym_gen else self.symbol, *names),
            getattr(source, "default_bucket_key", None) or 0,
            context=self.ctx if is_train else self.ctx[0],
            **options,
        )
        self.symbol, default = module.symbol, module._default
        if not is_train:  # Prediction only reads the parameters, so it needs no copy of them.
            if self.arg_params is None:
                raise _errors.MXValueError(
                    "FeedForward: the model has no parameters; fit or load it"
                )
            own = set(self.symbol.list_inputs())
            default._arg_params, default._aux_params = (
                {k: x for k, x in (given or {}).items() if k in own or not self.allow_extra_params}
                for given in (self.arg_params, self.aux_params)
            )
            default.params_initialized = default._owns_params = True
        module.bind(data, labels if is_train else None, for_training=is_train)
        return module

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """Returns the outputs, as NumPy arrays, for `X`, an iterator or an array.

        With `return_data`, the data and the labels follow. `num_batch` and `reset` are `Module`'s.
        """
        source = self._iterator("predict", X, None, False)
        module = self._module(source, False)
        label_descs = _batches.descriptions("provide_label", getattr(source, "provide_label", None))
        batches = []
        for outputs, _, batch in module.iter_predict(source, num_batch, reset):
            kinds, descs = [outputs], module.data_shapes
            size, pad = _batches.batch_size(descs), _batches.padding(batch)
            if return_data:
                kinds.append(_batches.without_padding("predict", batch.data, descs, size, pad))
                labels = batch.label or ([np.zeros(size, "float32")] if source is not X else [])
                kinds.append(_batches.without_padding("predict", labels, label_descs, size, pad))
            batches.append([[*map(_as_numpy, arrays)] for arrays in kinds])
        axes = [[own.axis if own else 0 for own in module._output_layouts()]] + [
            [io.DataDesc.get_batch_axis(desc.layout) for desc in descs] or [0]
            for descs in (module.data_shapes, label_descs)
        ]
        results = []
        for kind, own in enumerate(axes if return_data else axes[:1]):
            columns = zip(*(batch[kind] for batch in batches), strict=True)
            merged = [np.concatenate(x, max(i, 0)) for x, i in zip(columns, own, strict=False)]
            results.append(merged[0] if len(merged) == 1 else merged)
        return tuple(results) if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        """Returns the value of `eval_metric` on the iterator `X`, or a list for several metrics.

        `num_batch`, `batch_end_callback` and `reset` are `Module.score`'s.
        """
        source = self._iterator("score", X, None, False)
        module = self._module(source, False)
        pairs = module.score(source, eval_metric, num_batch, batch_end_callback, reset=reset)
        return pairs[0][1] if len(pairs) == 1 else [value for _, value in pairs]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = _LOG,
        eval_batch_end_callback: Any = None,
    ) -> None:
        """Trains on the iterator `X`, or on the arrays `X` and `y`.

        `eval_data` is an iterator or such a pair. `logger` and `work_load_list` are `Module`'s, and
        `eval_metric`, `epoch_end_callback`, `batch_end_callback`, `kvstore`, `monitor`,
        `eval_end_callback` and `eval_batch_end_callback` are `Module.fit`'s.
        """
        source = self._iterator("fit", X, y, True)
        if isinstance(eval_data, (tuple, list)):
            data, labels = (np.array(x) if isinstance(x, list) else x for x in eval_data)
            eval_data = self._iterator("fit", data, labels, False)
        module = self._module(source, True, logger=logger or logging, work_load_list=work_load_list)
        given = self.arg_params, self.aux_params
        module.init_params(self.initializer, *given, True, allow_extra=self.allow_extra_params)

        def keep(epoch: int, symbol: Any, arg_params: Any, aux_params: Any) -> None:
            self.arg_params, self.aux_params = arg_params, aux_params
            for callback in _batches.as_list(epoch_end_callback):
                callback(epoch, self.symbol, arg_params, aux_params)

        source.reset()
        module.fit(
            _FixedEpochs(source, self.epoch_size) if self.epoch_size else source,
            eval_data,
            eval_metric,
            keep,
            batch_end_callback,
            kvstore,
            self.optimizer,
            self.kwargs,
            None if eval_end_callback is _LOG else eval_end_callback,  # The module logs the same.
            eval_batch_end_callback,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def save(
        self, prefix: _arguments.Path, epoch: int | None = None, remove_amp_cast: bool = True
    ) -> None:
        """Calls `save_checkpoint` with `prefix`, `remove_amp_cast` and `epoch`, or `num_epoch`."""
        epoch = self.num_epoch if epoch is None else epoch
        if epoch is None or self.arg_params is None:
            raise _errors.MXValueError("save: the model needs parameters and an `epoch`")
        params = self.arg_params, self.aux_params
        save_checkpoint(prefix, epoch, self.symbol, *params, remove_amp_cast)

    @staticmethod
    def load(prefix: _arguments.Path, epoch: int, ctx: Any = None, **kwargs: Any) -> "FeedForward":
        """Returns the model of the checkpoint `prefix` of `epoch`, on `ctx`, with the keywords."""
        symbol, args, aux = load_checkpoint(prefix, epoch)
        return FeedForward(
            symbol, ctx, arg_params=args, aux_params=aux, begin_epoch=epoch, **kwargs
        )

    @staticmethod
    def create(
        symbol: Any,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = _UNIFORM,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        eval_end_callback: Any = _LOG,
        eval_batch_end_callback: Any = None,
        **kwargs: Any,
    ) -> "FeedForward":
        """Returns a trained model.

        `symbol`, `ctx`, `num_epoch`, `epoch_size`, `optimizer`, `initializer` and the keywords go
        to `FeedForward`. `X`, `y`, `eval_data`, `eval_metric`, `epoch_end_callback`,
        `batch_end_callback`, `kvstore`, `logger`, `work_load_list`, `eval_end_callback` and
        `eval_batch_end_callback` go to `fit`.
        """
        model = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        model.fit(
            X,
            y,
            eval_data,
            eval_metric,
            epoch_end_callback,
            batch_end_callback,
            kvstore,
            logger,
            work_load_list,
            eval_end_callback=eval_end_callback,
            eval_batch_end_callback=eval_batch_end_callback,
        )
        return model
