"""Kernels that read and write one element at a time, in a dtype known only at run time."""

import numpy as np
import pytest

from support.helpers import array, same
from widend import nd

pytestmark = pytest.mark.each_device


@pytest.mark.parametrize("sign", [1, -1])
def test_values_between_any_two_float16_are_rounded_once_and_ties_to_even(sign):
    """BilinearSampler is such a kernel. Each channel has two neighbours, and all sums are exact."""
    halves = sign * np.arange(0x7C00, dtype="uint16").view("float16")
    pairs = np.stack([halves[:-1], halves[1:]], 1)
    shares = np.array([0, 0.5 - 2**-30, 0.5, 0.5 + 2**-30, 1])
    grid = np.stack([2 * shares - 1, 0 * shares]).reshape(1, 2, 1, -1)
    got = nd.BilinearSampler(array(pairs.reshape(1, -1, 1, 2)), array(grid))
    want = pairs.astype("float64") @ np.stack([1 - shares, shares])
    same(got.reshape(want.shape), want.astype("float16"))
