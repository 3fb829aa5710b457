"""The rest of the core past 2^32 elements."""

import numpy as np
import pytest

import widend as mx
from support.helpers import same
from support.large import EDGES, PERIOD, N, assert_periodic, covers, needs, patterned
from widend import nd

pytestmark = pytest.mark.each_device


@needs(13)
@covers("broadcast_add", "broadcast_mul", "cast")
def test_arithmetic_and_casts():
    x = patterned(N, "uint8")
    x += x * 2
    assert_periodic(x, PERIOD * 3 % 256)
    assert_periodic(x.astype("float16"), PERIOD * 3 % 256)


@needs(9)
@covers("_getitem")
def test_strided_copies():
    x = patterned(N, "uint8")
    assert_periodic(x[::-1], (N - 1 - PERIOD) % 251)


@needs(9)
@covers("_arange")
def test_arange():
    values = nd.arange(-(2**32), N - 2**32, dtype="bfloat16")
    same(values[[0, 2**31]], [-(2**32), -(2**31)])
    same(values[2**32 - 256 : 2**32 + 256], list(range(-256, 256)))
    del values
    ramp = nd.arange(-(2**31) - 1, N - 2**31 - 1, 1, dtype="bool")
    same(ramp[[1, 2**31, 2**31 + 1, 2**32 + 1]], [True, True, False, True])


@needs(17)
@covers("sum", "mean")
def test_sums_of_2_33_ones():
    x = nd.ones(2**33, dtype="bfloat16")
    same(x.sum(), [2**33])
    x[2**32 + 1] = 2**32
    same(x.reshape(2, -1).mean(axis=1), [1, 2])
    same(x.reshape(-1, 2).mean(axis=0), [1, 2])


@needs(9)
@covers("random_uniform")
def test_random_numbers_do_not_repeat():
    mx.random.seed(1)
    x = nd.random.uniform(shape=N, dtype="float16")
    windows = [x[start : start + 1000].asnumpy() for start in (0, 2**31, 2**32)]
    assert np.abs(np.corrcoef(windows) - np.eye(3)).max() < 0.15
    assert float(x.mean()) == pytest.approx(0.5, abs=1e-3)


@needs(2, gpu=33)
@covers("dot")
def test_dot_with_a_side_past_2_32():
    a = nd.zeros((2, N))
    a[0, EDGES], a[1, EDGES] = np.arange(8), 1
    same(nd.dot(a, a, transpose_b=True), [[140, 28], [28, 8]])


@needs(5, disk=5)
def test_a_file_past_4_gib(tmp_path):
    path = tmp_path / "large.params"
    nd.save(path, {"x": patterned(N, "uint8"), "after": nd.arange(3)})
    loaded = nd.load(path)
    assert loaded["x"].shape == (N,)
    assert_periodic(loaded["x"], PERIOD)
    same(loaded["after"], [0, 1, 2])


@covers("sort")
@needs(9, gpu=140)
def test_counting_sort():
    ordered = patterned(N, "uint8").sort()
    ends = np.cumsum(N // 251 + (N % 251 > PERIOD))
    same(ordered[ends - 1], PERIOD.tolist())
    same(ordered[ends[:-1]], PERIOD[1:].tolist())


@covers("linalg.syrk", "batch_dot", "linalg.trmm", "linalg.trsm")
@needs(18, gpu=50)
def test_products_and_systems_with_a_side_past_2_31():
    side = 2**31 + 1000
    places = [0, 2**31 - 1, 2**31, side - 1]
    values = np.array([[2.0, 4, 6, 8], [5, 6, 7, 12]])
    b = nd.zeros((1, 2, side))
    b[0, :, places] = values.T
    same(nd.linalg.syrk(b)[0], (values @ values.T).tolist())
    same(nd.batch_dot(b, b, transpose_b=True)[0], (values @ values.T).tolist())
    a = np.array([[2.0, 0], [1, 4]])
    same(nd.linalg.trmm(nd.array([a]), b)[0][:, places], (a @ values).tolist())
    same(nd.linalg.trsm(nd.array([a]), b)[0][:, places], np.linalg.solve(a, values).tolist())


@pytest.mark.cpu_only
@needs(18)
def test_complex_elements_past_2_to_the_32():
    x = nd.zeros(N, dtype="complex64")
    x[EDGES] = np.arange(1, 9) * (1 + 2j)
    same(x.sum(), np.array([36 + 72j], "complex64"))
    same(x.imag[EDGES], 2 * np.arange(1, 9, dtype="float32"))
