"""One call of an operator, forward or backward.

The case names the operator by its path below `mx.nd`, and describes its arrays and parameters as
opperf/_calls.py makes them.
"""

import importlib
import math
from typing import Any

import numpy as np

from .inputs import sample_positions
from .libraries import LIBRARIES, UnsupportedCallError, as_list, bound, timed, values_of
from .products import operations


def start(name: str, case: dict[str, Any]) -> Any:
    module = importlib.import_module(name)
    library = LIBRARIES[name](module, case["ctx"])
    function = library.function(case["op"])
    if function is None:
        raise UnsupportedCallError
    library.name, library.version = name, module.__version__
    library.call = bound(library, function, case)
    return library


def _bytes(x: Any) -> int:
    """Of one of widend's arrays."""
    stored = x if x.stype == "default" else x.data
    return int(stored.size * np.dtype(stored.dtype).itemsize)


def _sample(library: Any, case: dict[str, Any], result: Any) -> Any:
    size = math.prod(result.shape)
    if case["compared"] == "moments":  # Each library has its own stream of random numbers.
        draws = library.elements(result, np.arange(min(size, 2**16)))
        return np.array([draws.mean(), draws.std()])
    sample = library.elements(result, sample_positions(size))
    if case["compared"] == "order":  # Equal values may come in any order.
        keys = library.values[0]
        return keys[sample.astype("int64") % len(keys)]
    return sample


def _renew_ids(library: Any, case: dict[str, Any], repetition: int) -> None:
    """So that the rows they name are not still in the cache."""
    for i, array in enumerate(case["arrays"]):
        if array["kind"] == "integers" and i not in case["variables"]:
            library.values[i] = values_of(array, 100 * repetition + i)
            if library.values[i].shape == tuple(array["shape"]):
                library.arrays[i][:] = library.native(library.values[i], array)


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    if repetition:
        _renew_ids(library, case, repetition)
    if case["phase"] == "forward":
        seconds, results = timed(library, library.call)
        moved = [*library.arrays[: case["reads"]], *as_list(results)]
        heads = as_list(results)
    else:
        variables = [library.arrays[i] for i in case["variables"]]
        heads, backward = library.backward(library.call, variables)
        seconds, results = timed(library, backward)
        moved = [*heads, *variables]
    if library.name == "widend":  # Taking the sample is no part of the call's memory.
        library.mx.profiler.pause()
    first = (as_list(results) or library.arrays)[0]
    reply = {"seconds": seconds, "sample": _sample(library, case, first).tolist()}
    if heads and case["dtype"] == "float32" and case["ctx"] == "cpu":
        reply["operations"] = operations(case, heads[0].shape)
    counted = library.name == "widend" and case["reads"] is not None
    return reply | ({"bytes": sum(map(_bytes, moved))} if counted else {})
