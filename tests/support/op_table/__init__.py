"""One row for each operator. The unit, parity and nightly tests all read this table.

It imports only NumPy, so that it also loads beside MXNet.
"""

from support.op_table import (
    arranging,
    densities,
    elementwise,
    linalg,
    picking,
    reducing,
    sampling,
    sparse,
    training,
)

FAMILIES = (
    elementwise,
    arranging,
    picking,
    reducing,
    linalg,
    sparse,
    sampling,
    densities,
    training,
)
OPS = [op for family in FAMILIES for op in family.OPS]
