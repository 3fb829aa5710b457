"""The built-in store."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from widend import _arguments, autograd, nd
from widend._arguments import Path
from widend._errors import MXIndexError, MXTypeError, MXValueError, error_prefix
from widend.context import cpu
from widend.kvstore._base import KVStoreBase
from widend.kvstore._workers import OneWorker, Ranks, total
from widend.nd import NDArray
from widend.optimizer import SGLD, Optimizer, Updater, _serialization
from widend.optimizer._atomic import run_steps

_Key = int | str
_LOCAL = ("local", "local_update_cpu", "local_allreduce_cpu")
_DEVICE = ("device", "local_allreduce_device", "nccl")
_DISTRIBUTED = ("dist", "dist_sync", "dist_device_sync", "dist_sync_device")


def _pairs(op: str, key: Any, value: Any) -> list[tuple[_Key, NDArray]]:
    """Each array with its key. A key has one array, or a list with one for each device."""
    if isinstance(key, (list, tuple)):
        if not isinstance(value, (list, tuple)) or len(key) != len(value):
            raise MXValueError(f"{op}: {len(key)} keys need a list of as many values")
        return [pair for own in zip(key, value, strict=True) for pair in _pairs(op, *own)]
    if not isinstance(key, (int, np.integer, str)):
        raise MXTypeError(f"{op}: a key must be an int or a str, not {key!r}")
    arrays = value if isinstance(value, (list, tuple)) else [value]
    if not arrays or not all(isinstance(a, NDArray) and not a._is_sharded for a in arrays):
        raise MXTypeError(f"{op}: key {key!r} needs an ordinary NDArray, or a list of them")
    return [(str(key) if isinstance(key, str) else int(key), array) for array in arrays]


def _describe(arrays: Mapping[_Key, NDArray]) -> str:
    return str([(key, a.shape, a.dtype.__name__, a.stype) for key, a in arrays.items()])


def _distinct_rows(ids: Any, stored: NDArray) -> NDArray:
    if not isinstance(ids, NDArray):
        raise MXTypeError(f"row_sparse_pull: `row_ids` must be NDArrays, not {type(ids).__name__}")
    rows = np.unique(ids.asnumpy())
    if rows.size and not 0 <= rows[0].item() <= rows[-1].item() < len(stored):
        raise MXIndexError(
            f"row_sparse_pull: `row_ids` go from {rows[0]} to {rows[-1]}, but there are "
            f"{len(stored)} rows"
        )
    if rows.size and rows.dtype.kind not in "iu":
        last = rows[-1:]
        is_rounded = (last + np.ones_like(last) - last)[0] != 1 and len(stored) > int(last[0]) + 1
        if is_rounded or (rows.astype("int64") != rows).any():
            raise MXValueError(
                f"row_sparse_pull: `row_ids` of {rows.dtype} are fractions, or too large to be "
                "exact; use int64"
            )
    return nd.array(rows, stored.context, "int64")


class KVStore(KVStoreBase):
    """Arrays by key, which is an int or a str. `handle` is one of the names that `create` takes.

    A call takes a key with an array, or with a list that has one for each device; or else a list of
    keys with a list of those. Calls run in order, so their `priority` has no effect.
    """

    def __init__(self, handle: str) -> None:
        self._type = name = str(handle).lower()
        if "async" in name:
            raise MXValueError(
                f"create: {handle!r} is not offered: it needs parameter servers, and its result "
                "depends on timing; use 'dist_sync'"
            )
        with error_prefix("create: `name`"):
            _arguments.choice(name, (*_LOCAL, *_DEVICE, *_DISTRIBUTED, *self.kv_registry))
        self._workers = Ranks() if name in _DISTRIBUTED else OneWorker()
        self._on_device = name in _DEVICE or "device" in name
        self._arrays: dict[_Key, NDArray] = {}
        self._updater: Any = None
        self._threshold: float | None = None
        self._residuals: dict[tuple[_Key, int], NDArray] = {}

    @property
    def type(self) -> str:
        return self._type

    @property
    def rank(self) -> int:
        return self._workers.rank

    @property
    def num_workers(self) -> int:
        return self._workers.size

    @staticmethod
    def is_capable(capability: str) -> bool:
        with error_prefix("is_capable: `capability`"):
            _arguments.choice(str(capability).lower(), [KVStoreBase.OPTIMIZER])
        return True

    def _checked(
        self, op: str, key: Any, value: Any, arrays: Mapping[_Key, NDArray] | None = None
    ) -> list[tuple[_Key, NDArray]]:
        pairs, arrays = _pairs(op, key, value), self._arrays if arrays is None else arrays
        for own, array in pairs:
            if own not in arrays:
                raise MXValueError(f"{op}: key {own!r} has not been given to init")
            if array.shape != arrays[own].shape:
                raise MXValueError(
                    f"{op}: key {own!r} has shape {arrays[own].shape}, not {array.shape}"
                )
        return pairs

    def _targets(
        self, op: str, key: Any, out: Any, arrays: Mapping[_Key, NDArray] | None = None
    ) -> list[tuple[_Key, NDArray]]:
        pairs = self._checked(op, key, out, arrays)
        for own, target in pairs:
            if not target.writable:
                raise MXValueError(f"{op}: `out` of key {own!r} is read-only")
        return pairs

    def _copy_out(self, pairs: list[tuple[_Key, NDArray]]) -> None:
        with autograd.pause():
            for key, target in pairs:
                if target is not self._arrays[key]:
                    self._arrays[key].copyto(target)

    def _initialize(self, op: str, key: Any, value: Any, out: Any) -> None:
        with self._workers.collective(op), autograd.pause():
            given: dict[_Key, NDArray] = {}
            for own, array in _pairs(op, key, value):
                if own in self._arrays or (own in given and op == "init"):
                    raise MXValueError(f"{op}: key {own!r} has a value already")
                given.setdefault(own, array)
            targets = [] if out is None else self._targets(op, key, out, given)
            self._workers.agree(f"{op} of {_describe(given)}")
            copies = {
                own: self._workers.broadcast(array, array.context if self._on_device else cpu())
                for own, array in given.items()
            }
        self._arrays.update(copies)
        self._copy_out(targets)

    def init(self, key: Any, value: Any) -> None:
        """Stores a copy of `value` under the new `key`. Of several ranks, rank 0's is kept."""
        self._initialize("init", key, value, None)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self._initialize("broadcast", key, value, out)

    def _compress(
        self, slot: tuple[_Key, int], array: NDArray, residuals: dict[tuple[_Key, int], NDArray]
    ) -> NDArray:
        if self._threshold is None or array.stype != "default":
            return array
        if slot in self._residuals:
            array = array + self._residuals[slot].as_in_context(array.context)
        sent = nd.sign(array) * (abs(array) >= self._threshold) * self._threshold
        residuals[slot] = array - sent
        return sent

    def _settings(self) -> str:
        """What must be alike on all ranks, for their copies to stay alike."""
        optimizer = getattr(self._updater, "optimizer", None)
        names = ("lr", "wd", "rescale_grad", "clip_gradient", "momentum", "num_update")
        settings = {name: getattr(optimizer, name) for name in names if hasattr(optimizer, name)}
        return f"{type(optimizer or self._updater).__name__} {settings}"

    def _push(self, op: str, key: Any, value: Any, out: Any) -> None:
        residuals: dict[tuple[_Key, int], NDArray] = {}
        with self._workers.collective(op), autograd.pause():
            targets = [] if out is None else self._targets(op, key, out)
            groups: dict[_Key, list[NDArray]] = {}
            for own, array in self._checked(op, key, value):
                if array.dtype != (dtype := self._arrays[own].dtype):
                    raise MXTypeError(
                        f"{op}: key {own!r} is {dtype.__name__}, not {array.dtype.__name__}"
                    )
                group = groups.setdefault(own, [])
                group.append(self._compress((own, len(group)), array, residuals))
            sums = {own: total(group, self._arrays[own].context) for own, group in groups.items()}
            if self.num_workers > 1:
                self._workers.agree(f"{op} with {self._settings()} of {_describe(sums)}")
                sums = {own: self._workers.all_reduce(array) for own, array in sums.items()}
        with autograd.pause():
            run_steps(self._apply, [(sums, residuals)])
        self._copy_out(targets)

    def _apply(self, sums: Mapping[_Key, NDArray], residuals: Mapping[Any, NDArray]) -> None:
        for key, array in sums.items():
            stored = self._arrays[key]
            if self._updater is not None:
                self._updater(key, array, stored)
            else:
                is_alike = array.stype == stored.stype
                self._arrays[key] = array if is_alike else array.tostype(stored.stype)
        self._residuals.update(residuals)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sums `value` over devices and ranks. The sum replaces the array of `key`.

        With an optimizer, the sum is that array's gradient instead. `priority` has no effect.
        """
        self._push("push", key, value, None)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self._push("pushpull", key, value, value if out is None else out)

    def pull(
        self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True
    ) -> None:
        """Copies the array of `key` into `out`. `priority` has no effect.

        With `ignore_sparse`, sparse arrays in `out` are left for `row_sparse_pull`.
        """
        pairs = self._targets("pull", key, out)
        self._copy_out([(k, a) for k, a in pairs if a.stype == "default" or not ignore_sparse])

    def row_sparse_pull(
        self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None
    ) -> None:
        """Makes the row_sparse `out` hold just the rows `row_ids` of the array of `key`.

        The ids may repeat and have any order and shape. They are one array for all of `out`, or a
        list with one for each key or each array. `priority` has no effect.
        """
        op = "row_sparse_pull"
        pairs = self._targets(op, key, out)
        many = isinstance(row_ids, (list, tuple))
        ids = list(row_ids) if many else [row_ids]
        ids = [own for part in ids for own in (part if isinstance(part, (list, tuple)) else [part])]
        if len(ids) == 1:
            ids *= len(pairs)
        elif len(ids) != len(pairs) and isinstance(key, (list, tuple)) and len(ids) == len(key):
            ids = [own for k, o, own in zip(key, out, ids, strict=True) for _ in _pairs(op, k, o)]
        if len(ids) != len(pairs):
            raise MXValueError(f"{op}: `out` has {len(pairs)} arrays, but `row_ids` {len(ids)}")
        with autograd.pause():
            results = []
            for (own, target), wanted in zip(pairs, ids, strict=True):
                if target.stype != "row_sparse":
                    raise MXTypeError(f"{op}: `out` must be row_sparse, not {target.stype}")
                results.append(self._rows(self._arrays[own], wanted))
            for (own, target), rows in zip(pairs, results, strict=True):
                if target is not self._arrays[own]:  # A module's parameter must keep all its rows.
                    rows.copyto(target)

    @staticmethod
    def _rows(stored: NDArray, ids: Any) -> NDArray:
        rows = _distinct_rows(ids, stored)
        if stored.stype == "row_sparse":
            return nd.sparse.retain(stored, rows)
        data = nd.take(stored, rows).tostype("default")
        return nd.sparse.row_sparse_array((data, rows), stored.shape, stored.context, stored.dtype)

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """Rounds each device's dense gradients to 0 or plus or minus a threshold, from now on.

        What is rounded off is added to the next gradient. `compression_params` has the 'type'
        '2bit' and a 'threshold', by default 0.5. The messages between ranks get no shorter.
        """
        with error_prefix("set_gradient_compression: `compression_params`"):
            settings = {"threshold": 0.5, **compression_params}
            if settings.keys() != {"type", "threshold"} or settings["type"] not in ("2bit", "none"):
                raise ValueError(f"takes the 'type' '2bit' and a 'threshold', not {settings}")
            if not (threshold := float(settings["threshold"])) > 0:
                raise ValueError(f"needs a threshold above 0, not {threshold}")
        self._threshold = threshold if settings["type"] == "2bit" else None

    def set_optimizer(self, optimizer: Any) -> None:
        if not isinstance(optimizer, Optimizer):
            raise MXTypeError(f"set_optimizer: `optimizer` must be an Optimizer, not {optimizer!r}")
        if isinstance(optimizer, SGLD) and self.num_workers > 1:
            raise MXValueError("set_optimizer: SGLD's noise would make the ranks' copies differ")
        self._set_updater(Updater(optimizer))

    def _set_updater(self, updater: Callable[[Any, NDArray, NDArray], None]) -> None:
        """Each push will call updater(key, sum, stored array), which changes the last in place."""
        if not callable(updater):
            raise MXTypeError(f"_set_updater: `updater` must be a function, not {updater!r}")
        self._updater = updater

    def _barrier(self) -> None:
        self._workers.agree("barrier")

    def _states(self, op: str) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXValueError(f"{op}: the store has no optimizer; call set_optimizer first")
        return self._updater

    def save_optimizer_states(self, fname: Path, dump_optimizer: bool = False) -> None:
        op = "save_optimizer_states"
        _serialization.write(op, fname, self._states(op).get_states(dump_optimizer))

    def load_optimizer_states(self, fname: Path) -> None:
        op = "load_optimizer_states"
        self._states(op).set_states(_serialization.read(op, fname))


def create(name: str = "local") -> Any:
    """Returns a new store of the kind `name`, or of the registered class of that name.

    'local' keeps its arrays on the CPU, and 'device' where they were given. 'dist_sync' and
    'dist_device_sync' are those two for the ranks of an mpiexec or torchrun job, which must all
    make the same calls of `init` and `push`.
    """
    if not isinstance(name, str):
        raise MXTypeError(f"create: `name` must be a str, not {name!r}")
    own = KVStoreBase.kv_registry.get(name.lower())
    return KVStore(name) if own is None else own()
