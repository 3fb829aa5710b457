"""The arithmetic of the operators that are matrix products."""

import math
from typing import Any


def operations(case: dict[str, Any], result: tuple[int, ...]) -> int | None:
    """The multiplications and additions of the direct sums, for a forward result of this shape."""
    shapes, op = [array["shape"] for array in case["arrays"]], case["op"]
    if any(array["stype"] != "default" for array in case["arrays"]):
        return None
    if op in ("dot", "batch_dot", "linalg.gemm", "linalg.gemm2"):
        terms = math.prod(result) * shapes[0][-1]
    elif op in ("FullyConnected", "Convolution"):
        terms = math.prod(result) * math.prod(shapes[1][1:])
    elif op == "Deconvolution":
        terms = math.prod(shapes[0]) * math.prod(shapes[1][1:])
    elif op == "RNN":
        terms = math.prod(shapes[0][:2]) * shapes[1][0]
    else:
        return None
    return int(2 * terms * (2 if case["phase"] == "backward" else 1))
