"""For the tests in tests/ranks, which every rank of a job runs."""

import functools
import itertools

import numpy as np
from mpi4py import MPI

from support.helpers import array
from widend import dist

RANK, RANKS = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
LAST = RANK == RANKS - 1

GRIDS = [(RANKS // columns, columns) for columns in range(1, RANKS + 1) if RANKS % columns == 0]
SQUAREST = min(GRIDS, key=sum)


@functools.cache
def mesh_of(*shape):
    return dist.Mesh(shape or SQUAREST)


def mappings(rank, dims=2):
    """Every dims_mapping of that many axes."""
    every = itertools.product(range(-1, dims), repeat=rank)
    return [m for m in every if len({d for d in m if d >= 0}) == sum(d >= 0 for d in m)]


def block_by_numpy(values, mesh, mapping):
    for axis, dim in enumerate(mapping):
        if dim >= 0:
            values = np.array_split(values, mesh.shape[dim], axis)[mesh.coordinates[dim]]
    return values


def sharded(values, mapping, mesh=None):
    return dist.shard(array(values), mesh or mesh_of(), mapping)


def counted(*shape, dtype="float64"):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def sent_by(work, mesh):
    """How many exchanges `work` makes, and the bytes that this rank sends in them."""
    transport = mesh._transport
    before = transport.exchanges, transport.bytes_sent
    work()
    return transport.exchanges - before[0], transport.bytes_sent - before[1]
