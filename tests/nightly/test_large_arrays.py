"""The rest of the core past 2^32 elements."""

import shutil

import numpy as np
import pytest

import widend as mx
from support.helpers import GIB, same
from support.large import EDGES, PERIOD, N, assert_periodic, needs, patterned
from widend import nd

pytestmark = pytest.mark.each_device


def test_arithmetic_and_casts():
    needs(13)
    x = patterned(N, "uint8")
    x += x * 2
    assert_periodic(x, PERIOD * 3 % 256)
    assert_periodic(x.astype("float16"), PERIOD * 3 % 256)


def test_strided_copies():
    needs(9)
    x = patterned(N, "uint8")
    assert_periodic(x[::-1], (N - 1 - PERIOD) % 251)


def test_arange():
    needs(5)
    assert_periodic(nd.arange(N, dtype="uint8"), np.arange(256))
    ramp = nd.arange(-(2**31) - 1, N - 2**31 - 1, 1, dtype="bool")
    same(ramp[[1, 2**31, 2**31 + 1, 2**32 + 1]], [True, True, False, True])


def test_sums_of_2_33_ones():
    needs(17)
    x = nd.ones(2**33, dtype="bfloat16")
    same(x.sum(), [2**33])
    x[2**32 + 1] = 2**32
    same(x.reshape(2, -1).mean(axis=1), [1, 2])
    same(x.reshape(-1, 2).mean(axis=0), [1, 2])


def test_random_numbers_do_not_repeat():
    needs(9)
    mx.random.seed(1)
    x = nd.random.uniform(shape=N, dtype="float16")
    windows = [x[start : start + 1000].asnumpy() for start in (0, 2**31, 2**32)]
    assert np.abs(np.corrcoef(windows) - np.eye(3)).max() < 0.15
    assert float(x.mean()) == pytest.approx(0.5, abs=1e-3)


def test_dot_with_a_side_past_2_32():
    needs(2, on_gpu=33)
    a = nd.zeros((2, N))
    a[0, EDGES], a[1, EDGES] = np.arange(8), 1
    same(nd.dot(a, a, transpose_b=True), [[140, 28], [28, 8]])


def test_a_file_past_4_gib(tmp_path):
    needs(5)
    if shutil.disk_usage(tmp_path).free < 5 * GIB:
        pytest.skip("needs 5 GiB of disk")
    path = tmp_path / "large.params"
    try:
        nd.save(path, {"x": patterned(N, "uint8"), "after": nd.arange(3)})
        loaded = nd.load(path)
    finally:
        path.unlink(missing_ok=True)
    assert loaded["x"].shape == (N,)
    assert_periodic(loaded["x"], PERIOD)
    same(loaded["after"], [0, 1, 2])
