"""An optimizer with its states, and the store that sums gradients for it."""

from collections.abc import Mapping, Sequence
from typing import Any

from widend import _arguments, autograd, kvstore, optimizer
from widend._errors import MXTypeError, MXValueError, error_prefix, warn
from widend.kvstore._workers import total
from widend.module._parameters import Params, overwrite
from widend.nd import NDArray
from widend.optimizer import _serialization


class UpdaterByName(optimizer.Updater):
    """It numbers the parameters in one way, so saved states suit any contexts and any store."""

    def __init__(self, rule: optimizer.Optimizer, names: Sequence[str]) -> None:
        super().__init__(rule)
        self.indices = {name: index for index, name in reversed(rule.idx2name.items())}
        for name in names:
            self.index_of(name)

    def index_of(self, name: Any) -> Any:
        if isinstance(name, str) and name not in self.indices:
            names = self.optimizer.idx2name
            self.indices[name] = next(i for i in range(len(names), -1, -1) if i not in names)
            names[self.indices[name]] = name
        return self.indices[name] if isinstance(name, str) else name

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        own = [*map(self.index_of, index)] if isinstance(index, list) else self.index_of(index)
        super().__call__(own, grad, weight)

    def _restore(self, saved: dict[str, Any]) -> None:
        states = {self.indices.get(key, key): state for key, state in saved["states"].items()}
        if unknown := states.keys() - self.indices.values():
            raise MXValueError(
                f"load_optimizer_states: the module has no parameter {unknown.pop()!r}"
            )
        super()._restore(saved | {"states": states})


def make_store(given: Any, contexts: int) -> Any:
    """None where there is nothing to sum."""
    if given is None or isinstance(given, kvstore.KVStoreBase):
        return given
    if not isinstance(given, str):
        raise MXTypeError(f"init_optimizer: `kvstore` must be a name or a store, not {given!r}")
    store = kvstore.create(given)
    is_local = isinstance(store, kvstore.KVStore) and "dist" not in store.type
    return None if is_local and contexts == 1 else store


def make_optimizer(
    given: Any, settings: Any, symbol: Any, names: Sequence[str], samples: int
) -> optimizer.Optimizer:
    scale = 1 / max(samples, 1)
    if isinstance(given, str):
        defaults = {"sym": symbol, "param_idx2name": dict(enumerate(names)), "rescale_grad": scale}
        with error_prefix("init_optimizer: `optimizer_params`:"):
            return optimizer.create(given, **defaults | dict(settings or ()))
    if not isinstance(given, optimizer.Optimizer):
        raise MXTypeError(
            f"init_optimizer: `optimizer` must be a name or an Optimizer, not {given!r}"
        )
    if given.rescale_grad != scale:
        warn(
            f"init_optimizer: the optimizer keeps its rescale_grad of {given.rescale_grad}; the "
            f"mean over a batch would need {scale}",
            UserWarning,
        )
    return given


class Trainer:
    """A built-in store is given the module's own arrays, where `init` would copy them."""

    def __init__(self, rule: optimizer.Optimizer, store: Any, names: Sequence[str]) -> None:
        self.store, self.is_on_store = store, isinstance(store, kvstore.KVStore)
        if self.is_on_store:
            store.set_optimizer(rule)
        self.updater = UpdaterByName(rule, names)

    def _lend(self, params: Params) -> None:
        self.store._arrays.update(params)
        self.store._set_updater(self.updater)

    def broadcast(self, params: Params) -> None:
        """Gives all ranks the values of rank 0."""
        if not self.is_on_store:
            for name, array in params.items() if self.store else ():
                self.store.broadcast(name, array, array)
            return
        workers = self.store._workers
        workers.agree(f"init_optimizer of {[(k, x.shape, x.stype) for k, x in params.items()]}")
        for array in params.values() if workers.size > 1 else ():
            with workers.collective("init_optimizer"), autograd.pause():
                first = workers.broadcast(array, array.context)
            if workers.rank:
                overwrite(array, first)
        self._lend(params)

    def step(self, params: Params, gradients: Mapping[str, list[NDArray]]) -> None:
        names = list(gradients)
        if self.is_on_store:
            self._lend(params)
            self.store.push(names, list(gradients.values()))
            return
        with autograd.pause():
            sums = [
                own[0].as_in_context(params[name].context)
                if len(own) == 1 and not self.store
                else total(own, params[name].context)
                for name, own in gradients.items()
            ]
            for name, array in zip(names, sums, strict=True) if self.store else ():
                self.store.pushpull(name, array, out=array)
            self.updater(names, sums, [params[name] for name in names])

    def save(self, fname: _arguments.Path) -> None:
        _serialization.write("save_optimizer_states", fname, self.updater.get_states())

    def load(self, fname: _arguments.Path) -> None:
        self.updater.set_states(_serialization.read("load_optimizer_states", fname))
