"""One row for each operator. The unit, parity and nightly tests all read this table.

It imports only NumPy, so that it also loads beside MXNet.
"""

from support.op_table import (
    arranging,
    contrib,
    densities,
    detection,
    elementwise,
    embeddings,
    images,
    layers,
    legacy,
    linalg,
    losses,
    optimizers,
    picking,
    pixels,
    private,
    reducing,
    regions,
    sampling,
    sequences,
    sparse,
)

TENSORS = (elementwise, arranging, picking, reducing, linalg, sparse, sampling, densities)
NETWORKS = (embeddings, layers, losses, images, sequences, optimizers)
EXTRAS = (contrib, detection, regions, pixels, legacy)
OPS = [op for family in (*TENSORS, *NETWORKS, *EXTRAS) for op in family.OPS]

# The private operators have only large cases; the tests of the calls that use them do the rest.
EVERY_OP = [*OPS, *private.OPS]
