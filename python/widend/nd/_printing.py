"""An array as text, in time that does not depend on its size."""

import math
from typing import TYPE_CHECKING

import numpy as np

from widend._registry import OPS
from widend.nd._indexing import dense_strides

if TYPE_CHECKING:
    from widend.nd import NDArray

# Many short axes leave nothing to abbreviate, so past this no values are shown.
_MOST_SHOWN = 20_000


def summary(array: "NDArray") -> str:
    return f"<{type(array).__name__} {'x'.join(map(str, array.shape))} @{array.context}>"


def values(array: "NDArray") -> str:
    options = np.get_printoptions()
    if array.size == 0:
        return "[]"
    if array.size <= options["threshold"]:
        return str(array.asnumpy())
    # Only both ends of each long axis are fetched. They have a spare element each, so that NumPy
    # still finds the axis long and prints its ellipsis.
    end = options["edgeitems"] + 1
    box: list[tuple[int, int]] = []
    for extent, stride in zip(array.shape, dense_strides(array.shape), strict=True):
        if extent > 2 * end:
            box += [(2, (extent - end) * stride), (end, stride)]
        elif extent > 1:
            box.append((extent, stride))
    extents, strides = [entry[0] for entry in box], [entry[1] for entry in box]
    if math.prod(extents) > _MOST_SHOWN:
        return "[...]"
    corners = OPS["_getitem"](array.detach(), 0, extents, strides).asnumpy()
    return np.array2string(corners.reshape([min(n, 2 * end) for n in array.shape]), threshold=0)
