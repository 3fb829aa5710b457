"""Executors that share a batch, for training loops that update the parameters themselves."""

import logging
from collections.abc import Sequence
from typing import Any

from widend import _errors, nd
from widend.base import MXNetError
from widend.context import Context, cpu
from widend.kvstore._workers import total as _total
from widend.module import BucketingModule, _batches, _parameters
from widend.nd import NDArray

__all__ = ["DataParallelExecutorManager"]


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """A slice of the batch for each load."""
    loads = _batches.checked_loads(work_load_list, len(work_load_list) or 1)
    slices = _batches.split(batch_size, loads)
    if any(own.stop <= own.start for own in slices):
        raise _errors.MXValueError(f"a batch of {batch_size} is too small for the loads {loads}")
    return slices


class DataParallelExecutorManager:
    """Runs `symbol` on the contexts `ctx`, with batches like those of the iterator `train_data`.

    Of the arguments `arg_names`, those in `param_names` get gradients; `aux_names` are the
    auxiliary states. `sym_gen`, if given, returns the symbol for a batch's `bucket_key`.
    `work_load_list` and `logger` are `Module`'s.

    However many contexts there are, each parameter has one array to update and one gradient.
    """

    def __init__(
        self,
        symbol: Any,
        ctx: Sequence[Context],
        train_data: Any,
        arg_names: Sequence[str],
        param_names: Sequence[str],
        aux_names: Sequence[str],
        work_load_list: Sequence[float] | None = None,
        logger: Any = None,
        sym_gen: Any = None,
    ) -> None:
        self.symbol, self.ctx, self.sym_gen = symbol, ctx, sym_gen
        self.arg_names, self.param_names, self.aux_names = arg_names, param_names, aux_names
        data, labels = train_data.provide_data, train_data.provide_label or []
        names = [desc[0] for desc in data], [desc[0] for desc in labels]
        default = getattr(train_data, "default_bucket_key", None) or 0

        def generate(key: Any) -> Any:
            return symbol if sym_gen is None or key == default else sym_gen(key), *names

        fixed = [name for name in arg_names if name not in (*param_names, *names[0], *names[1])]
        self._module = BucketingModule(
            generate, default, logger or logging, ctx, work_load_list, fixed
        )
        self._module.bind(data, labels)
        self._module.set_params({}, {}, allow_missing=True)
        self.slices: list[slice] = self._module._default._exec_group.slices
        self._batch: Any = None

    def install_monitor(self, monitor: Any) -> None:
        """Has `monitor` watch all the executors."""
        self._module.install_monitor(monitor)

    def set_params(self, arg_params: Any, aux_params: Any) -> None:
        """Copies in the dicts `arg_params` and `aux_params`."""
        self._module.set_params(arg_params, aux_params, allow_missing=True)

    def copy_to(self, arg_params: Any, aux_params: Any) -> None:
        """Copies the parameters into the arrays of the dicts `arg_params` and `aux_params`."""
        own, given = self._module._own_params(), (arg_params, aux_params)
        _parameters.check("copy_to", own, given, (False, False), True)
        for arrays, targets in zip(own, given, strict=True):
            for name, array in arrays.items():
                if name not in targets:
                    targets[name] = nd.zeros(array.shape, cpu(), array.dtype, array.stype)
                _parameters.overwrite(targets[name], array)

    @property
    def param_arrays(self) -> list[list[NDArray]]:
        """For each parameter, a list with its array."""
        arrays = self._module._own_params()[0]
        return [[arrays[name]] for name in self.param_names]

    @property
    def grad_arrays(self) -> list[list[NDArray]]:
        """For each parameter, a list with its gradient for the whole batch."""
        arrays = self._module._own_params()[0]
        parts = self._module._curr_module._exec_group.gradients()
        return [
            [
                _total(parts[name], arrays[name].context)
                if name in parts
                else nd.zeros_like(arrays[name])
            ]
            for name in self.param_names
        ]

    @property
    def aux_arrays(self) -> list[list[NDArray]]:
        """For each auxiliary state, a list with its array."""
        arrays = self._module._own_params()[1]
        return [[arrays[name]] for name in self.aux_names]

    def load_data_batch(self, data_batch: Any) -> None:
        """Makes `data_batch` the one that `forward` runs."""
        self._module.prepare(data_batch)
        self._batch = data_batch

    def forward(self, is_train: bool = False) -> None:
        """Runs the batch, in training mode if `is_train`."""
        if self._batch is None:
            raise MXNetError("forward: call load_data_batch first")
        self._module.forward(self._batch, is_train)

    def backward(self) -> None:
        """Computes the gradients."""
        self._module.backward()

    def update_metric(self, metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        """Gives `metric` the `labels` and the outputs; `pre_sliced` is as in `Module`."""
        self._module.update_metric(metric, labels, pre_sliced)
