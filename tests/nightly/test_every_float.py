"""The float32 functions on each of their 2^32 inputs."""

import numpy as np
import pytest

from support.large import covers, needs
from support.ulps import BOUNDS, worst_error


@needs(1)
@pytest.mark.parametrize("name", [pytest.param(name, marks=covers(name)) for name in BOUNDS])
def test_the_error_bound_holds_everywhere(name):
    block = np.arange(2**16, dtype="uint32")
    errors = [worst_error(name, block + np.uint32(first)) for first in range(0, 2**32, 2**16)]
    assert np.max(errors) < BOUNDS[name][1]
