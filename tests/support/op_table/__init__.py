"""One row for each operator. The unit, parity and nightly tests all read this table.

It imports only NumPy, so that it also loads beside MXNet.
"""

from support.op_table import (
    arranging,
    densities,
    elementwise,
    embeddings,
    images,
    layers,
    linalg,
    losses,
    optimizers,
    picking,
    private,
    reducing,
    sampling,
    sequences,
    sparse,
)

TENSORS = (elementwise, arranging, picking, reducing, linalg, sparse, sampling, densities)
NETWORKS = (embeddings, layers, losses, images, sequences, optimizers)
OPS = [op for family in (*TENSORS, *NETWORKS) for op in family.OPS]

# The private operators have only large cases; the tests of the calls that use them do the rest.
EVERY_OP = [*OPS, *private.OPS]
