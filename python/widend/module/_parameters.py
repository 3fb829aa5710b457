"""A model's parameters, of which there is one copy for each memory that needs one."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from widend import _deferred, autograd, nd
from widend._errors import MXTypeError, MXValueError
from widend._graph.executor import zeros_of
from widend._graph.specs import Spec
from widend.context import Context
from widend.kvstore._workers import _is_large
from widend.nd import NDArray

Params = dict[str, NDArray]


def memories(contexts: Sequence[Context]) -> list[Context]:
    """With the first CPU in the place of each, so that they need no replicas."""
    cpus = [ctx for ctx in contexts if ctx.device_type == "cpu"]
    return [cpus[0] if ctx in cpus else ctx for ctx in contexts]


def overwrite(target: NDArray, source: NDArray) -> None:
    """A copy whose cost follows the written rows, if the arrays are huge."""
    if source is target:
        return
    with autograd.pause(), _deferred.deferring():
        if _is_large(source) or source.stype == "row_sparse":
            rows: Any = source if source.stype == "row_sparse" else source.tostype("row_sparse")
            if target.stype == "default" and 4 * rows.indices.size < len(target):
                data = rows.data.astype(target.dtype).as_in_context(target.context)
                target[:] = 0
                if data.size:
                    target[rows.indices.as_in_context(target.context)] = data
                return
            source = rows if target.stype == "row_sparse" else source
        source.astype(target.dtype, copy=False).copyto(target)


def check(
    op: str,
    bound: tuple[Mapping[str, Any], Mapping[str, Any]],
    given: tuple[Any, Any],
    needed: tuple[bool, bool],
    allow_extra: bool,
    inputs: Collection[str] = (),
) -> None:
    """Each pair is for arguments and auxiliary states. Old checkpoints have `inputs` too."""
    kinds = ("arg_params", "aux_params")
    for kind, own, arrays, is_needed in zip(kinds, bound, given, needed, strict=True):
        arrays = {} if arrays is None else arrays
        if not isinstance(arrays, Mapping):
            raise MXTypeError(f"{op}: `{kind}` must be a dict, not {type(arrays).__name__}")
        if is_needed and (missing := [name for name in own if name not in arrays]):
            raise MXValueError(f"{op}: `{kind}` lacks {missing}; pass allow_missing=True if it may")
        for name, array in arrays.items():
            if name not in own:
                if not allow_extra and name not in inputs:
                    raise MXValueError(
                        f"{op}: `{kind}` has {name!r}, which the module has not; leave it out"
                    )
            elif not isinstance(array, NDArray):
                raise MXTypeError(f"{op}: {name!r} is a {type(array).__name__}, not an NDArray")
            elif array.shape != own[name].shape:
                raise MXValueError(
                    f"{op}: {name!r} has shape {array.shape}, but the module's has "
                    f"{own[name].shape}"
                )


class Parameters:
    """Arguments and auxiliary states, with their gradients and their replicas for each context.

    All the executors of a module use these, whatever their shapes, and so do those that share it.
    """

    def __init__(self) -> None:
        self.arrays: Params = {}
        self.gradients: dict[str, dict[int, NDArray]] = {}
        self._replicas: dict[tuple[str, int, Context], tuple[NDArray, int | None]] = {}

    def replica(self, name: str, slot: int, ctx: Context, is_written: bool) -> NDArray:
        """The array for the context at position `slot`. `refresh` gives it its values."""
        array = self.arrays[name]
        if array.context == ctx and not (is_written and slot):
            return array
        if (name, slot, ctx) not in self._replicas:
            self._replicas[name, slot, ctx] = zeros_of(Spec.of(array), ctx), None
        return self._replicas[name, slot, ctx][0]

    def gradient(self, name: str, slot: int, ctx: Context, is_sparse: bool) -> NDArray:
        own = self.gradients.setdefault(name, {})
        if slot not in own or own[slot].context != ctx:
            own[slot] = zeros_of(Spec.of(self.arrays[name])._replace(stype=int(is_sparse)), ctx)
        return own[slot]

    def refresh(self) -> None:
        for key, (replica, version) in self._replicas.items():
            array = self.arrays[key[0]]
            if version != array._version:
                overwrite(replica, array)
                self._replicas[key] = replica, array._version

    def average(self, name: str, copies: list[NDArray]) -> None:
        """Merges the auxiliary states that the contexts have each updated."""
        array = self.arrays[name]
        if len(copies) > 1 or copies[0] is not array:
            total = nd.add_n(*(x.as_in_context(array.context).astype("float64") for x in copies))
            overwrite(array, total / len(copies))
