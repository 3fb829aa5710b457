"""The ShardedArray class."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray as NumpyArray

from widend import _arguments, _dtypes, _tuple_assignment, nd
from widend._errors import MXTypeError, MXValueError
from widend._native import _sharding
from widend._native._operator import Operator
from widend.dist import _collectives, _replicas, _views
from widend.dist._mesh import Mesh
from widend.dist._spec import Spec, replicated, without_partial
from widend.nd import NDArray


class Dispatcher(NamedTuple):
    """What runs the calls on a ShardedArray. It is built on that class, so it is registered."""

    run_operator: Callable[[Mesh, Operator, list[Any], dict[str, Any], Any], Any]
    run_arithmetic: Callable[[Mesh, Operator, Any, Any, Any], Any]
    getitem: Callable[["ShardedArray", Any], Any]
    setitem: Callable[["ShardedArray", Any, Any], None]


class ShardedArray(NDArray):
    """An array of which each rank of a mesh holds one block.

    `nd`'s functions, NDArray's methods and Python's operators take it, and all ranks must call them
    together. Reading an attribute needs no other rank.
    """

    __module__ = "widend.dist"
    __slots__ = ("_local", "_mesh", "_origin", "_spec", "_view")
    _is_sharded = True
    _dispatcher: ClassVar[Dispatcher]
    _local: NDArray
    _mesh: Mesh
    _spec: Spec
    # 'ordinary' or 'gradient' if its replicas may differ.
    _origin: str
    _view: _views.View | None

    @classmethod
    def _of(cls, block: NDArray, mesh: Mesh, spec: Spec, origin: str = "") -> "ShardedArray":
        self = cls.__new__(cls)
        self._local, self._mesh, self._spec = block, mesh, spec
        self._origin, self._view = origin, None
        return self

    def _without_view(self) -> "ShardedArray":
        """An array on the same blocks that does not follow a base."""
        return self._of(self._local, self._mesh, self._spec)

    # ---- What it is ----

    @property
    def local(self) -> NDArray:
        """This rank's block, without a copy.

        It is read-only for a view whose blocks are not part of its base's blocks.
        """
        if self._view is None:
            return self._local
        if self._view.is_stale():
            raise MXValueError(
                "local: this view's base has been written since the view was last used, and "
                "updating it needs all ranks; use the `local` of its copy()"
            )
        if self._view.recorded or self._local.grad is not None:
            return self._local
        return _sharding.read_only_alias(self._local)

    @property
    def local_slices(self) -> tuple[slice, ...]:
        """The slices of the whole array that this rank's block holds."""
        return tuple(slice(own.start, own.stop) for own in self._mesh._block(self._spec))

    @property
    def mesh(self) -> Mesh:
        """The mesh whose ranks hold the array."""
        return self._mesh

    @property
    def spec(self) -> Spec:
        """The array's shape and layout, as a `Spec`."""
        return self._spec

    @property
    def shape(self) -> tuple[int, ...]:
        """The whole array's shape."""
        return self._spec.shape

    @property
    def dims_mapping(self) -> tuple[int, ...]:
        """For each axis, the mesh dimension that splits it, or -1."""
        return self._spec.dims_mapping

    @property
    def partial(self) -> tuple[int, ...]:
        """The mesh dimensions along which ranks hold partial results, not yet reduced."""
        return self._spec.partial

    @property
    def reduction(self) -> str:
        """What combines the partial results: 'sum', 'max' or 'min'."""
        return self._spec.reduction

    @property
    def ndim(self) -> int:
        """The array's number of axes."""
        return len(self._spec.shape)

    @property
    def stype(self) -> str:
        """The storage type of the blocks: 'default' or 'row_sparse'."""
        return self._local.stype

    @property
    def writable(self) -> bool:
        """Whether this rank's block can be written."""
        return self._local.writable

    @property
    def _dtype_code(self) -> int:
        return self._local._dtype_code

    @property
    def _device(self) -> tuple[int, int]:
        return self._local._device

    @property
    def _version(self) -> int:
        return self._local._version

    @property
    def _is_mask(self) -> bool:
        return self._local._is_mask

    @property
    def _is_tracked(self) -> bool:
        return self._local._is_tracked

    def __repr__(self) -> str:
        return f"<ShardedArray {self._summary()}, on {self._mesh!r} @{self.context}>"

    def _summary(self) -> str:
        sparse = "" if self.stype == "default" else f"{self.stype} "
        return f"{sparse}{_dtypes.NAMES[self._dtype_code]} {self._spec}"

    def __reduce__(self) -> tuple[Any, ...]:
        raise MXTypeError("a sharded array cannot be pickled; pickle its `local` or `gather()`")

    # ---- Changing its layout ----

    def _collective(self, op: str) -> contextlib.AbstractContextManager[None]:
        return self._mesh._transport.collective(f"{op} of {self._summary()}")

    @contextlib.contextmanager
    def _collective_read(self, op: str) -> Iterator[None]:
        """`_collective` for a call that reads the array, which is first brought up to date."""
        with self._collective(op):
            self._synchronize(f"{op}: the array")
            yield

    def _synchronize(self, what: str) -> None:
        _views.refresh(self)
        self._check_replicas(what)

    def _check_replicas(self, what: str, block: NDArray | None = None) -> None:
        """Raises if the replicas differ. If only some values matter, `block` has those."""
        advice = {"ordinary": _replicas.OWN_VALUES, "gradient": _replicas.OWN_LOSSES}
        if self._origin in advice:
            own = self._local if block is None else block
            _replicas.check_equal(self._mesh, own, self._spec, what, advice[self._origin])

    def _redistribute(self, spec: Spec, copy: bool = False) -> "ShardedArray":
        block = _collectives.reshard(self._mesh, self._local, self._spec, spec, copy)
        return self if block is self._local else self._of(block, self._mesh, spec)

    def reshard(
        self, dims_mapping: Sequence[int], partial: Sequence[int] = (), reduction: str = "sum"
    ) -> "ShardedArray":
        """Returns the same values in another layout, or the array itself if it has that one.

        Parameters
        ----------
        dims_mapping
            For each axis, the mesh dimension that splits it, or -1 to keep it whole.
        partial
            The mesh dimensions along which ranks hold partial results, which have yet to be
            reduced.
        reduction
            What combines the partial results: 'sum', 'max' or 'min'.
        """
        with self._collective_read("reshard"):
            spec = layout_for(
                "reshard", self._mesh, self.stype, self.shape, dims_mapping, partial, reduction
            )
            self._mesh._transport.agree(f"reshard to {spec}")
            return self._redistribute(spec, copy=spec != self._spec)

    def gather(self) -> NDArray:
        """Returns the whole array as an NDArray, on every rank.

        For backward, all ranks must compute the same loss from it.
        """
        with self._collective_read("gather"):
            return self._redistribute(replicated(self.shape), copy=True)._local

    def asnumpy(self) -> NumpyArray[Any]:
        """The whole array, on every rank, as a dense NumPy array."""
        with self._collective_read("asnumpy"), _collectives.recording(False):
            return self._redistribute(replicated(self.shape))._local.asnumpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NumpyArray[Any]:
        if copy is False:
            raise MXValueError(
                "asarray: a sharded array has to be copied; only its `local` can be shared"
            )
        return np.asarray(self.asnumpy(), dtype)

    # ---- Autograd ----

    def detach(self) -> "ShardedArray":
        """Returns an array with the same elements that autograd does not track."""
        if self._view is None:
            return self._of(self._local.detach(), self._mesh, self._spec, self._origin)
        with _collectives.recording(False):
            result = _views.make_view(self._of(self._local.copy(), self._mesh, self._spec), self)
        if result._view:
            result._view.detached = True
        return result

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Makes the array a leaf of autograd, with a `.grad` that is sharded as the array is.

        `grad_req` and `stype` are as in `NDArray.attach_grad`.
        """
        with self._collective(f"attach_grad({grad_req!r}, {stype!r})"):
            if self.reduction != "sum":
                raise MXValueError(
                    f"attach_grad: the array is a partial {self.reduction}; reduce it first, with "
                    "reshard(dims_mapping)"
                )
            if stype == "csr":
                raise MXTypeError("attach_grad: a sharded array's gradient cannot be csr")
            self._local.attach_grad(grad_req, stype)
            if self._view:
                self._view.detached = True

    @property
    def grad(self) -> "ShardedArray | Any":
        """The sharded array that backward writes the gradient into; None without `attach_grad`."""
        block = self._local.grad
        return None if block is None else self._as_gradient(block)

    def _as_gradient(self, block: NDArray) -> "ShardedArray":
        return self._of(block, self._mesh, without_partial(self._spec), "gradient")

    def _as_head(self, gradient: NDArray | None) -> tuple[NDArray, NDArray | None]:
        """The blocks from which this rank's backward pass starts."""
        spec = without_partial(self._spec)
        with self._collective("backward"):
            if gradient is not None:
                if gradient.shape != self.shape:
                    raise MXValueError(
                        f"backward: the head has shape {self.shape}, but its gradient "
                        f"{gradient.shape}"
                    )
                given = on_mesh(gradient.detach(), self._mesh, "backward")
                given._synchronize("backward: the head's gradient")
                gradient = given._redistribute(spec)._local
            with _collectives.recording(True):
                head = self if self.reduction == "sum" else self._redistribute(spec)
                return _collectives.with_gradient(
                    self._mesh, head._local, head._local, lambda dy: dy
                ), gradient

    def _zeros(self, shape: Sequence[int]) -> "ShardedArray":
        """Dense, and split as this array is along each axis that has its extent."""
        triples = zip(shape, self.shape, self.dims_mapping, strict=True)
        spec = Spec(shape, [dim if extent == own else -1 for extent, own, dim in triples])
        with self._collective("zeros"):
            return self._of(
                nd.zeros(self._mesh._block_shape(spec), self.context, self.dtype), self._mesh, spec
            )

    # ---- Operators and indexing ----

    def _run(self, op: Operator, inputs: list[Any], params: dict[str, Any], out: Any) -> Any:
        return self._dispatcher.run_operator(self._mesh, op, inputs, params, out)

    def _run_arithmetic(self, op: Operator, lhs: Any, rhs: Any, out: Any) -> Any:
        if _arguments.is_complex_number(lhs) or _arguments.is_complex_number(rhs):
            lhs, rhs = self._complex_operands(lhs, rhs)
        return self._dispatcher.run_arithmetic(self._mesh, op, lhs, rhs, out)

    def __getitem__(self, key: Any) -> Any:
        part = self._dispatcher.getitem(self, key)
        part._copied_at = part._copied_at or self._copied_at
        _tuple_assignment.record_view(part, sys._getframe(1))
        return part

    def __setitem__(self, key: Any, value: Any) -> None:
        _tuple_assignment.copy_aliased_views(self, value, sys._getframe(1))
        self._dispatcher.setitem(self, key, value)

    def _copy_if_overlapping(self, other: NDArray) -> bool:
        """All ranks must decide alike, so the array is taken to overlap any sharded array."""
        if other._is_sharded:
            self._local, self._view = self._local.copy(), None
        return other._is_sharded


def layout_for(op: str, mesh: Mesh, stype: str, *layout: Any) -> Spec:
    """The Spec for a layout that a caller gave. Raises if the mesh or `stype` cannot have it."""
    try:
        spec = Spec(*layout)
        mesh._block(spec)
    except (MXTypeError, MXValueError) as error:
        raise type(error)(f"{op}: {str(error).removeprefix('Spec: ')}") from None
    if stype == "csr" or (stype != "default" and spec.reduction != "sum"):
        what = "sharded" if stype == "csr" else f"a partial {spec.reduction}"
        raise MXTypeError(f"{op}: a {stype} array cannot be {what}; use tostype('default')")
    return spec


def on_mesh(array: NDArray, mesh: Mesh, op: str) -> ShardedArray:
    """The array as a ShardedArray. An ordinary one is replicated, which is checked on use."""
    if not isinstance(array, ShardedArray):
        return ShardedArray._of(array, mesh, replicated(array.shape), "ordinary")
    if array.mesh != mesh:
        raise MXValueError(f"{op}: the arrays are on different meshes, {mesh!r} and {array.mesh!r}")
    return array
