"""The float32 functions on each of their 2^32 inputs."""

import numpy as np
import pytest

from support.ulps import BOUNDS, worst_error


@pytest.mark.parametrize("name", BOUNDS)
def test_the_error_bound_holds_everywhere(name):
    block = np.arange(2**16, dtype="uint32")
    errors = [worst_error(name, block + np.uint32(first)) for first in range(0, 2**32, 2**16)]
    assert np.max(errors) < BOUNDS[name][1]
