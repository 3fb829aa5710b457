"""The float32 functions on each of their 2^32 inputs."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import widend as mx
from support.large import covers, needs
from support.ulps import BOUNDS, worst_error

BLOCK, SHARE = 2**15, 2**24


@needs(1)
@pytest.mark.parametrize("name", [pytest.param(name, marks=covers(name)) for name in BOUNDS])
def test_the_error_bound_holds_everywhere(name, ctx):
    def worst_from(start):
        block = np.arange(BLOCK, dtype="uint32")
        with mx.Context(ctx):
            firsts = range(start, start + SHARE, BLOCK)
            return np.max([worst_error(name, block + np.uint32(first)) for first in firsts])

    # Most of the time goes to the reference, which takes one core.
    with threadpool_limits(1), ThreadPoolExecutor(min(os.cpu_count(), 8)) as pool:
        errors = list(pool.map(worst_from, range(0, 2**32, SHARE)))
    assert np.max(errors) < BOUNDS[name][1]
