"""Keeping a parameter's copies equal, over devices and over ranks."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from widend import kvstore, nd
from widend._errors import MXTypeError, MXValueError
from widend.gluon._parameter import Parameter
from widend.kvstore._workers import OneWorker, total
from widend.module._parameters import overwrite
from widend.nd import NDArray

_LARGEST_ON_LOCAL_STORE = 2**24  # Elements.


def make_store(given: Any) -> Any:
    if isinstance(given, str):
        return kvstore.create(given)
    if given and not isinstance(given, kvstore.KVStoreBase):
        raise MXTypeError(f"Trainer: `kvstore` must be a name, a store or None, not {given!r}")
    return given or None


def is_distributed(store: Any) -> bool:
    return store is not None and ("dist" in store.type or store.num_workers > 1)


def updates_on_store(store: Any, wanted: bool | None, parameters: Sequence[Parameter]) -> bool:
    """MXNet's choice, by which programs decide whether to call `allreduce_grads`."""
    is_capable = store.is_capable(kvstore.KVStoreBase.OPTIMIZER)
    if wanted and not is_capable:
        raise MXValueError(f"Trainer: `update_on_kvstore` is true, but {store.type} cannot update")
    if any(parameter._stype != "default" for parameter in parameters):
        if wanted is not None and not wanted:
            raise MXValueError("Trainer: sparse parameters need `update_on_kvstore` None or True")
        return bool(is_capable)
    if wanted is not None or not is_capable:
        return bool(wanted)
    if any(parameter._grad_stype != "default" for parameter in parameters):
        return is_distributed(store)
    sizes = [parameter._data[0].size for parameter in parameters if parameter._data]
    if store.type == "local" and max(sizes, default=0) > _LARGEST_ON_LOCAL_STORE:
        return False
    return os.environ.get("MXNET_UPDATE_ON_KVSTORE") != "0"


def require_equal_gradients(parameter: Parameter) -> None:
    first, *others = parameter.list_grad()
    for other in others if first.size else ():
        if nd.norm(other.as_in_context(first.context) - first, out_dtype="float64").asscalar() > 0:
            raise MXValueError(
                f"update: the gradients of {parameter._label} differ between devices; call "
                "allreduce_grads first"
            )


class Reducer:
    """Sums gradients for a store. A built-in one lends its ranks, and is given no copies."""

    def __init__(self, store: Any) -> None:
        self.store, self._is_builtin = store, type(store) is kvstore.KVStore
        self._is_foreign = store is not None and not self._is_builtin
        self.workers: OneWorker = store._workers if self._is_builtin else OneWorker()
        self._keys: set[int] = set()
        self._residuals: dict[Any, NDArray] = {}

    def broadcast(self, copies: Mapping[int, list[NDArray]]) -> None:
        """Gives all ranks the values of rank 0."""
        if self._is_foreign:
            for key in sorted(copies.keys() - self._keys):
                self.store.broadcast(key, copies[key][0], copies[key])
                self._keys.add(key)
        elif self.workers.size > 1:
            described = [
                (key, x.shape, x.dtype.__name__, x.stype) for key, (x, *_) in copies.items()
            ]
            self.workers.agree(f"Trainer of {described}")
            for arrays in copies.values():
                with self.workers.collective("Trainer"):
                    first = self.workers.broadcast(arrays[0], arrays[0].context)
                for array in arrays if self.workers.rank else ():
                    overwrite(array, first)

    def any_rank(self, flags: list[bool]) -> list[bool]:
        """A user's own store cannot be asked, so there the answer is always yes."""
        if self._is_foreign and self.store.num_workers > 1:
            return [True] * len(flags)
        if self.workers.size == 1 or not flags:
            return flags
        return [*map(bool, self.workers.all_reduce(nd.array(flags, dtype="int32")).asnumpy())]

    def sums(
        self, parameters: Mapping[int, Parameter], fresh: Mapping[int, list[bool]]
    ) -> dict[int, NDArray]:
        """A stale copy's gradient counts as zero. Nothing changes before `commit`."""
        self._residuals, sums = {}, {}
        with self.workers.collective("Trainer"):
            for key, parameter in parameters.items():
                parts = [
                    x if counts else nd.zeros(x.shape, x.context, x.dtype, x.stype)
                    for x, counts in zip(parameter._grad or (), fresh[key], strict=True)
                ]
                if self._is_foreign:
                    sums[key] = nd.zeros_like(parts[0])
                    self.store.pushpull(key, parts, sums[key], priority=-key)
                    continue
                parts = [
                    self.store._compress((parameter.name, i), x, self._residuals)
                    for i, x in enumerate(parts)
                ]
                sums[key] = total(parts, parts[0].context) if parts[1:] else parts[0]
        return {key: self.workers.all_reduce(array) for key, array in sums.items()}

    def commit(self) -> None:
        """What compression has rounded off is owed only by a step that is taken."""
        if self._residuals:
            self.store._residuals.update(self._residuals)
            self._residuals = {}
