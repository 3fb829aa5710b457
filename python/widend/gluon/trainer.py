"""Applying an optimizer to a network's parameters."""

import math
from collections.abc import Mapping
from typing import Any

from widend import _errors, autograd
from widend._arguments import Path
from widend.base import MXNetError
from widend.context import Context
from widend.gluon import _optimizer_share, _replicas, _updater
from widend.gluon._parameter import Parameter
from widend.gluon._parameter_dict import ParameterDict
from widend.kvstore import KVStore
from widend.nd import NDArray
from widend.optimizer import SGLD, Optimizer, _atomic, _serialization

__all__ = ["Trainer"]

_Fresh = dict[int, list[bool]]  # For each parameter to update, which copies have a new gradient.


class _StaleGradientError(MXNetError, UserWarning):
    """MXNet raises a UserWarning here."""


def _distinct(params: Any) -> list[Parameter]:
    if isinstance(params, (Mapping, ParameterDict)):
        params = [params[name] for name in sorted(params.keys())]
    listed: list[Any] = list(params) if hasattr(params, "__iter__") else [None]
    if not all(isinstance(parameter, Parameter) for parameter in listed):
        raise _errors.MXValueError(
            f"Trainer: `params` must be a list or dict of Parameters: {params!r}"
        )
    return list(dict.fromkeys(listed))


def _make_optimizer(given: Any, settings: Any, parameters: list[Parameter]) -> Optimizer:
    if not isinstance(given, Optimizer):
        with _errors.error_prefix("Trainer: `optimizer_params`:"):
            return Optimizer.create_optimizer(
                given, param_dict=dict(enumerate(parameters)), **dict(settings or ())
            )
    if settings:
        raise _errors.MXAssertionError(
            "Trainer: `optimizer_params` go with a name, not with an Optimizer"
        )
    return given


class Trainer:
    """Updates parameters by their gradients. A step that is refused changes nothing.

    Parameters
    ----------
    params
        A list or dict of Parameters, such as `collect_params` gives.
    optimizer
        An Optimizer, or the name of one.
    optimizer_params
        The keywords of a named optimizer, such as 'learning_rate'.
    kvstore
        A store or its name. It sums the gradients of devices, and with 'dist_sync' of ranks. With
        None, each copy of a parameter follows its own gradient.
    compression_params
        What the store's `set_gradient_compression` is given.
    update_on_kvstore
        If false, the sums replace the gradients, and `allreduce_grads` and `update` may be used.
    """

    def __init__(
        self,
        params: Any,
        optimizer: str | Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Mapping[str, Any] | None = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        self._params = _distinct(params)
        self._param2idx = {parameter.name: i for i, parameter in enumerate(self._params)}
        self._check_contexts()
        self._compression_params = compression_params
        self._kvstore_params = {"kvstore": kvstore, "update_on_kvstore": update_on_kvstore}
        self._store = _replicas.make_store(kvstore)
        self._distributed = _replicas.is_distributed(self._store)
        fused = [own._label for own in self._params if own._is_fused]
        if fused and self._distributed and self._store.num_workers > 1:
            raise _errors.MXValueError(
                f"Trainer: a store cannot sum the gradient of {fused[0]} over ranks; use the "
                "sharded bags of mx.dist"
            )
        self._reducer = _replicas.Reducer(self._store)
        self._kvstore: Any = None
        self._update_on_kvstore: bool | None = None
        self._kv_initialized = False
        self._broadcast: dict[int, list[NDArray]] = {}
        rule = _make_optimizer(optimizer, optimizer_params, self._params)
        self._share = _optimizer_share.OptimizerShare(rule, self._params)
        self._updater = _updater.ParameterUpdater(rule)
        self._others: list[_updater.ParameterUpdater] = []  # Of further copies, if nothing sums.
        self._scale = self._optimizer.rescale_grad
        if self._reducer.workers.size > 1:
            if isinstance(self._optimizer, SGLD):
                raise _errors.MXValueError(
                    "Trainer: SGLD's noise would make the ranks' copies differ"
                )
            self._init_params()  # So the first gradients are those of the same network too.
            self._broadcast.clear()  # Values may yet be loaded before the first step.

    # ---- Its settings ----

    @property
    def _optimizer(self) -> Optimizer:
        return self._updater.optimizer

    @_optimizer.setter
    def _optimizer(self, value: Optimizer) -> None:
        for updater in self._updaters:
            updater.optimizer = value

    @property
    def _updaters(self) -> list[_updater.ParameterUpdater]:
        shared = len(self._contexts) - len(self._others) if self._store else 1
        return [self._updater] * max(shared, 1) + self._others

    def _check_contexts(self) -> list[Context]:
        return [*dict.fromkeys(ctx for own in self._params for ctx in own.list_ctx())]

    @property
    def _contexts(self) -> list[Context]:
        return self._check_contexts()

    @property
    def optimizer(self) -> Optimizer:
        """Its optimizer, which `load_states` replaces."""
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        """The current learning rate, before a parameter's `lr_mult`."""
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        """Sets the learning rate to `lr`. Raises if the optimizer has a scheduler."""
        self._optimizer.set_learning_rate(lr)

    def _init_kvstore(self) -> None:
        store, (given, wanted) = self._store, self._kvstore_params.values()
        is_needed = (
            not (isinstance(given, str) and isinstance(store, KVStore))
            or self._distributed
            or any(len(own.list_ctx()) > 1 or own._stype != "default" for own in self._params)
        )
        if store is not None and is_needed:
            on_store = _replicas.updates_on_store(store, wanted, self._params)
            if self._compression_params:
                store.set_gradient_compression(self._compression_params)
            if on_store and type(store) is KVStore:
                store._set_updater(self._updater)
            self._kvstore, self._update_on_kvstore = store, on_store
        self._kv_initialized = True

    def _init_params(self) -> None:
        """Parameters that have got new arrays get rank 0's values."""
        copies = {
            index: own._data
            for index, own in enumerate(self._params)
            if own._data and own._data is not self._broadcast.get(index) and not own._is_fused
        }
        if copies:
            with autograd.pause():
                self._reducer.broadcast(copies)
            self._broadcast.update(copies)

    # ---- Steps ----

    def _choose_kvstore(self) -> None:
        """reset_ctx may since have spread a parameter over several devices."""
        is_unused = self._store is not None and self._kvstore is None
        if not self._kv_initialized or (
            is_unused and any(len(x._ctx_map) > 1 for x in self._params)
        ):
            self._init_kvstore()

    def _begin(self, op: str) -> None:
        self._share.take(self._optimizer)
        self._choose_kvstore()
        if op != "step" and self._update_on_kvstore:
            raise _errors.MXAssertionError(
                f"{op}: this needs a Trainer with update_on_kvstore=False"
            )
        if self._distributed or (self._kvstore and type(self._store) is not KVStore):
            self._init_params()

    def _fresh(self, op: str, ignore_stale_grad: bool) -> _Fresh:
        """The parameters that have a new gradient on some device of some rank."""
        fresh = {}
        for index, own in enumerate(self._params):
            if own._grad_req == "null" or (ignore_stale_grad and not own._data):
                continue
            arrays = own._data or own._check_and_get(None, list)
            fresh[index] = flags = [array._fresh_grad for array in arrays]
            if not (ignore_stale_grad or all(flags)):
                raise _StaleGradientError(
                    f"{op}: no backward pass has written the gradient of {own._label} on "
                    f"{arrays[flags.index(False)].context} since the last step. If this batch "
                    "leaves it out on purpose, pass ignore_stale_grad=True"
                )
        if self._distributed:
            self._reducer.workers.agree(f"{op} with {self._updater.settings()} of {[*fresh]}")
        if not ignore_stale_grad:
            return fresh
        due = self._reducer.any_rank([*map(any, fresh.values())])
        return {index: fresh[index] for index, is_due in zip(fresh, due, strict=True) if is_due}

    def _of_arrays(self, fresh: _Fresh) -> _Fresh:
        """Without fused bags, which sum their own gradients and have their own optimizer."""
        return {index: flags for index, flags in fresh.items() if not self._params[index]._is_fused}

    def _checked(self, op: str, ignore_stale_grad: bool) -> _Fresh:
        """Whatever can refuse a step does so here, on all ranks, before anything has changed."""
        with self._reducer.workers.collective(op):
            fresh = self._of_arrays(due := self._fresh(op, ignore_stale_grad))
            self._updater.prepare({index: self._params[index] for index in fresh}, 0)
            copies = 0 if self._kvstore else max(map(len, fresh.values()), default=0)
            for position in range(1, copies):
                if len(self._others) < position:
                    self._others.append(self._updater.clone())
                own = {i: self._params[i] for i in fresh if len(fresh[i]) > position}
                self._others[position - 1].prepare(own, position)
        return due

    def _sums(self, fresh: _Fresh) -> dict[int, NDArray]:
        if self._kvstore is None:
            return {}
        fresh = self._of_arrays(fresh)
        return self._reducer.sums({index: self._params[index] for index in fresh}, fresh)

    def _write_sums(self, sums: dict[int, NDArray]) -> None:
        self._reducer.commit()
        for index, array in sums.items() if not self._update_on_kvstore else ():
            for gradient in self._params[index]._grad or ():
                if gradient is not array:
                    array.copyto(gradient)

    def _update_parameter(self, index: int, fresh: list[bool], total: NDArray | None) -> None:
        """`total` is the sum of its gradients, or None if they are to be used as they are."""
        parameter = self._params[index]
        weights, gradients = parameter._data, parameter._grad
        assert weights and gradients
        if self._kvstore is not None or len(weights) == 1:
            self._updater.step(index, weights, gradients[0] if total is None else total)
        else:
            count = self._updater.count(index)
            for i, updater in enumerate([self._updater, *self._others][: len(weights)]):
                if fresh[i]:
                    updater.set_count(index, weights[i].context, count)
                    updater.step(index, [weights[i]], gradients[i])
        for weight in weights:
            weight._fresh_grad = False

    def _apply(self, fresh: _Fresh, sums: dict[int, NDArray]) -> None:
        arrays = self._of_arrays(fresh)
        if len(arrays) < len(fresh):  # They go first, since they may still refuse.
            self._updater.step_fused({i: self._params[i] for i in fresh if i not in arrays})
        self._write_sums(sums)
        for index, flags in arrays.items():
            self._update_parameter(index, flags, sums.get(index))

    def _step(self, ignore_stale_grad: bool) -> None:
        fresh, kind = self._checked("step", ignore_stale_grad), type(self)
        if (kind._allreduce_grads, kind._update) == (Trainer._allreduce_grads, Trainer._update):
            _atomic.run_steps(self._apply, [(fresh, self._sums(fresh))])
        else:  # Horovod's trainer, for one, sums in its own way.
            self._allreduce_grads()
            self._update(ignore_stale_grad)

    def _allreduce_grads(self) -> None:
        if self._kvstore is None or self._update_on_kvstore:
            return
        # Gradients that no backward pass has written were set by hand.
        counted = {i: [True] * len(own._grad) for i, own in enumerate(self._params) if own._grad}
        sums = self._sums(counted | self._fresh("allreduce_grads", ignore_stale_grad=True))
        _atomic.run_steps(self._write_sums, [(sums,)])

    def _update(self, ignore_stale_grad: bool = False) -> None:
        fresh = self._checked("update", ignore_stale_grad)
        if self._kvstore and not self._update_on_kvstore:
            for index in self._of_arrays(fresh):
                _replicas.require_equal_gradients(self._params[index])
        _atomic.run_steps(
            self._apply, [(fresh, self._sums(fresh) if self._update_on_kvstore else {})]
        )

    def _rescaled(self, op: str, batch_size: Any, step: Any, ignore_stale_grad: bool) -> None:
        with _errors.error_prefix(f"{op}: `batch_size`:"):
            if not 0 < (size := float(batch_size)) < math.inf:
                raise ValueError(f"it must be above 0, not {batch_size}")
        self._begin(op)
        rule = self._optimizer
        # It is put back, since another Trainer of this optimizer would take it for its own scale.
        before, rule.rescale_grad = rule.rescale_grad, self._scale / size
        try:
            with autograd.pause():
                step(ignore_stale_grad)
        finally:
            rule.rescale_grad = before

    def step(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        """Sums the gradients, divides them by `batch_size`, and updates the parameters.

        It refuses a gradient that no backward pass has written since the last step. With
        `ignore_stale_grad` that one counts as zero, and a parameter that has no other is skipped.
        """
        self._rescaled("step", batch_size, self._step, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Replaces each gradient by its sum over devices and ranks: the first half of `step`."""
        self._begin("allreduce_grads")
        with autograd.pause():
            self._allreduce_grads()

    def update(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`, whose `batch_size` and `ignore_stale_grad` it takes."""
        self._rescaled("update", batch_size, self._update, ignore_stale_grad)

    # ---- Saved states ----

    def save_states(self, fname: Path) -> None:
        """Replaces the file `fname` by the optimizer, with its states, counts and scheduler."""
        self._share.take(self._optimizer)
        self._choose_kvstore()
        _serialization.write("save_states", fname, self._updater.saved())

    def load_states(self, fname: Path) -> None:
        """Continues from the file `fname`, which `save_states` wrote here or in MXNet."""
        self._share.take(self._optimizer)
        self._choose_kvstore()
        self._updater.load(_serialization.read("load_states", fname))
        self._others.clear()
