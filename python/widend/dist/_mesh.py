"""The Mesh class."""

import importlib.util
import itertools
import math
import sys
from collections.abc import Collection, Sequence
from typing import Any

from widend import _arguments, _launcher
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.dist import _mpi
from widend.dist._spec import Spec, block_of
from widend.dist._transport import Transport


def coordinates_of(rank: int, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(rank // math.prod(shape[dim + 1 :]) % shape[dim] for dim in range(len(shape)))


def ranks_along(dims: Collection[int], rank: int, shape: Sequence[int]) -> list[int]:
    """The ascending ranks whose coordinates differ from those of `rank` only along `dims`."""
    steps = [
        [i * math.prod(shape[dim + 1 :]) for i in (range(shape[dim]) if dim in dims else [own])]
        for dim, own in enumerate(coordinates_of(rank, shape))
    ]
    return [sum(offsets) for offsets in itertools.product(*steps)]


def _is_one_rank(shape: Any) -> bool:
    try:
        return set(_arguments.integers(shape)) == {1}
    except (TypeError, ValueError):
        return False  # It is refused once all ranks can be told.


def _transport_for(comm: Any, alone: bool) -> Transport:
    size, variable = _launcher.launched()
    torch_dist = sys.modules.get("torch.distributed")
    if comm is not None:
        uses_torch = torch_dist is not None and isinstance(comm, torch_dist.ProcessGroup)
    elif variable == "WORLD_SIZE":
        uses_torch = importlib.util.find_spec("torch") is not None
    else:
        uses_torch = size == 1 and torch_dist is not None and torch_dist.is_initialized()
    if not uses_torch:
        return _mpi.transport_for(comm, alone)
    from widend.dist import _gloo

    return _gloo.alone() if alone and comm is None else _gloo.transport_for(comm)


class Mesh:
    """The ranks of a job, arranged as a grid in row-major order.

    They talk over MPI, or over `torch.distributed` if torchrun started them or its default process
    group exists. Without a launcher there is one rank. Meshes of one shape on one communicator are
    equal.

    Parameters
    ----------
    shape
        The number of ranks along each mesh dimension. One may be -1, for whatever the others leave.
    comm
        An mpi4py intracommunicator or a process group of PyTorch's, by default the whole job.
    """

    __module__ = "widend.dist"
    __slots__ = ("_coordinates", "_shape", "_transport")

    def __init__(self, shape: int | Sequence[int], comm: Any = None) -> None:
        self._arrange(_transport_for(comm, _is_one_rank(shape)), shape)

    def _arrange(self, transport: Transport, shape: int | Sequence[int]) -> "Mesh":
        self._transport = transport
        with self._transport.collective("Mesh"), error_prefix("Mesh: `shape`"):
            given = _arguments.integers(shape)
            rest = math.prod(extent for extent in given if extent > 0)
            self._shape = tuple(self.size // rest if extent == -1 else extent for extent in given)
            if (
                min(self._shape, default=0) < 1
                or math.prod(self._shape) != self.size
                or given.count(-1) > 1
            ):
                raise ValueError(
                    f"is {tuple(given)}, which is not a grid of the {self.size} running ranks"
                )
            self._transport.agree(f"Mesh({self._shape})")
        self._coordinates = coordinates_of(self.rank, self._shape)
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each mesh dimension."""
        return self._shape

    @property
    def rank(self) -> int:
        """This process's number in the communicator."""
        return self._transport.rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._transport.size

    @property
    def coordinates(self) -> tuple[int, ...]:
        """This rank's index along each mesh dimension."""
        return self._coordinates

    def __repr__(self) -> str:
        return f"<Mesh {self._shape}, rank {self.rank}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mesh):
            return NotImplemented
        return self._transport is other._transport and self._shape == other._shape

    def __hash__(self) -> int:
        return hash(self._shape)

    def __reduce__(self) -> Any:
        raise MXTypeError("a Mesh cannot be copied or pickled")

    def _block(self, spec: Spec) -> tuple[range, ...]:
        """This rank's positions along each axis."""
        for dim in (*spec.dims_mapping, *spec.partial):
            if dim >= len(self._shape):
                raise MXValueError(
                    f"the layout {spec} names mesh dimension {dim}, but the mesh has shape "
                    f"{self._shape}"
                )
        return block_of(spec, self._shape, self._coordinates)

    def _block_shape(self, spec: Spec) -> tuple[int, ...]:
        return tuple(map(len, self._block(spec)))


def checked_mesh(mesh: Any, op: str) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise MXTypeError(f"{op}: `mesh` must be a Mesh, not {type(mesh).__name__}")
    return mesh
