"""The CPU's float32 kernels for convolutions and pooling, against the float64 path."""

import numpy as np
import pytest

from support.helpers import array, run_python
from widend import autograd, nd
from widend._native import _runtime

ROUNDING = 3e-6  # Of Winograd's larger tiles. Every other sum of small integers is exact.


def integers(rng, *shape):
    return rng.integers(-3, 4, shape)


def convolved(inputs, dtype, settings, is_transposed):
    arrays = [array(x, dtype) for x in inputs]
    for x in arrays:
        x.attach_grad()
    with autograd.record():
        out = (nd.Deconvolution if is_transposed else nd.Convolution)(*arrays, **settings)
    out.backward(array(integers(np.random.default_rng(0), *out.shape), dtype))
    return [x.asnumpy() for x in (out, *(x.grad for x in arrays))]


def compare(inputs, settings, is_transposed=False, tolerance=0):
    """`tolerance` is a share of the largest result."""
    results = (convolved(inputs, own, settings, is_transposed) for own in ("float32", "float64"))
    for got, expected in zip(*results, strict=True):
        largest = abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * largest)


@pytest.mark.parametrize("seed", range(150))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    rank, groups, is_transposed = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2]), seed % 5 == 0
    kernel, stride, dilate = (
        rng.choice(x, rank) for x in ([1, 2, 3, 3, 7], [1, 1, 2, 3], [1, 1, 2])
    )
    pad = rng.integers(0, kernel // 2 + 1)
    extents = (kernel - 1) * dilate + rng.integers(1, [3000, 30, 6][rank - 1], rank)
    channels, filters = rng.choice([2, 3, 7, 16, 40, 150 if rank == 2 else 5], 2)
    first, second = (channels, filters) if is_transposed else (filters, channels)
    inputs = [
        integers(rng, rng.choice([1, 3]), groups * channels, *extents),
        integers(rng, groups * first, second, *kernel),
        integers(rng, groups * filters),
    ]
    settings = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    settings = {key: tuple(value.tolist()) for key, value in settings.items()}
    settings |= {"num_filter": groups * filters, "num_group": groups, "no_bias": False}
    compare(inputs, settings, is_transposed, ROUNDING * (min(channels, filters) >= 16))


@pytest.mark.parametrize("seed", range(100))
def test_strides_over_enough_positions_to_skip_unfolding(seed):
    rng, is_transposed = np.random.default_rng(seed), seed % 4 == 0
    kernel, stride, dilate = (
        rng.choice(x, 2) for x in ([1, 2, 3, 3, 4, 5], [1, 2, 2, 2, 3], [1, 1, 1, 2])
    )
    pad, groups = rng.integers(0, kernel + 1) * (seed % 3 > 0), 1 + (seed % 7 == 0)
    positions = np.array([(14, 14), (12, 28), (37, 9), (150, 2), (2, 300), (200, 1)][seed % 6])
    needed = (positions - 1) * stride + (kernel - 1) * dilate + 1
    pad = np.minimum(pad, (needed - 1) // 2)
    extents = positions if is_transposed else needed - 2 * pad + rng.integers(0, stride)
    channels, filters = rng.choice([3, 16, 37, 70, 140], 2)
    first, second = (channels, filters) if is_transposed else (filters, channels)
    inputs = [
        integers(rng, 3, groups * channels, *extents),
        integers(rng, groups * first, second, *kernel),
        integers(rng, groups * filters),
    ]
    settings = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    settings = {key: tuple(value.tolist()) for key, value in settings.items()}
    settings |= {"num_filter": groups * filters, "num_group": groups, "no_bias": False}
    compare(inputs, settings, is_transposed, ROUNDING * (max(stride) == 1))


def test_strided_gradients_have_the_same_bits_for_any_number_of_threads():
    code = """
        import zlib
        rng = np.random.default_rng(0)
        x, w = (nd.array(rng.normal(size=shape)) for shape in [(1, 50, 60, 54), (40, 50, 3, 3)])
        x.attach_grad(), w.attach_grad()
        with autograd.record():
            out = nd.Convolution(x, w, None, (3, 3), (2, 2), (1, 1), (1, 1), 40, no_bias=True)
        out.backward(out)
        print([zlib.crc32(y.asnumpy()) for y in (out, x.grad, w.grad)])
        """
    assert len({run_python(code, OMP_NUM_THREADS=str(threads)) for threads in (1, 2, 7)}) == 1


def three_by_three(filters, pad=1, stride=1):
    steps = {"pad": (pad, pad), "stride": (stride, stride)}
    return {"kernel": (3, 3), "num_filter": filters, "no_bias": False, **steps}


@pytest.mark.parametrize("seed", range(40))
def test_winograd(seed):
    rng, is_transposed = np.random.default_rng(seed), seed % 4 == 0
    channels, filters = rng.choice([16, 24, 33, 64, 70, 130], 2).tolist()
    first, second = (channels, filters) if is_transposed else (filters, channels)
    samples, extents = rng.choice([1, 2, 9]), rng.choice([5, 7, 8, 14, 17, 30], 2)
    shapes = (samples, channels, *extents), (first, second, 3, 3), (filters,)
    settings = three_by_three(filters, int(rng.integers(0, 3 if is_transposed else 4)))
    compare([rng.normal(size=shape) for shape in shapes], settings, is_transposed, ROUNDING)


def test_a_gradient_over_many_tiles_is_added_wide():
    inputs = np.full((40, 16, 64, 64), 0.1), np.ones((16, 16, 3, 3)), np.ones(16)
    x, w = array(inputs[0], "float32"), array(inputs[1], "float32")
    w.attach_grad()
    with autograd.record():
        out = nd.Convolution(x, w, kernel=(3, 3), num_filter=16, no_bias=True)
    out.backward()
    np.testing.assert_allclose(w.grad.asnumpy(), 0.1 * 40 * 62 * 62, rtol=2e-5)


@pytest.mark.parametrize("channels", [2, 32])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e30, 3e38])
def test_a_pixel_reaches_only_its_own_windows(channels, stride, odd):
    image = np.ones((4, channels, 16, 16), "float32")
    image[0, 1, 5, -1] = image[1, 0, 0, 0] = image[3, 1, 6, 7] = odd
    inputs = image, np.ones((channels, channels, 3, 3)), np.ones(channels)
    settings = three_by_three(channels, stride=stride)
    got, expected = (convolved(inputs, own, settings, False)[0] for own in ("float32", "float64"))
    np.testing.assert_allclose(got, expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(80))
def test_depthwise(seed):
    rng = np.random.default_rng(seed)
    rank, channels = rng.choice([1, 2, 2, 2]), int(rng.choice([8, 13, 16, 40]))
    kernel, stride, dilate = (
        rng.choice(x, rank) for x in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 1, 3])
    )
    pad = rng.integers(0, kernel // 2 + 1 + (seed % 5 > 0))
    extents = (kernel - 1) * dilate + rng.choice([1, 2, 6, 13, 28, 70], rank)
    inputs = [
        integers(rng, rng.choice([1, 3]), channels, *extents),
        integers(rng, channels, 1, *kernel),
        integers(rng, channels),
    ]
    settings = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad}
    settings = {key: tuple(value.tolist()) for key, value in settings.items()}
    settings |= {"num_filter": channels, "num_group": channels, "no_bias": False}
    compare(inputs, settings, seed % 5 == 0)


@pytest.mark.parametrize(("kernel", "stride"), [(7, 2), (3, 1), (2, 3), (11, 4)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_images_of_three_channels(kernel, stride, is_transposed):
    rng = np.random.default_rng(kernel)
    shape, filters = ((2, 12, 40, 70), 3) if is_transposed else ((2, 3, 150, 283), 12)
    inputs = integers(rng, *shape), integers(rng, 12, 3, kernel, kernel), integers(rng, filters)
    settings = three_by_three(filters, kernel // 3, stride) | {"kernel": (kernel, kernel)}
    compare(inputs, settings, is_transposed)


@pytest.mark.parametrize("seed", range(80))
def test_max_pooling(seed):
    rng = np.random.default_rng(seed)
    rank = rng.choice([1, 2, 2, 2])
    kernel, stride = rng.choice([1, 2, 3, 3, 5], rank), rng.choice([1, 2, 2, 3], rank)
    pad, extents = rng.integers(0, kernel // 2 + 1), kernel + rng.choice([1, 2, 13, 28, 70], rank)
    image = integers(rng, 2, rng.choice([8, 13, 40]), *extents).astype(float)
    odd = rng.random(image.shape) < 0.1 * (seed % 3) ** 3
    image[odd] = rng.choice([np.nan, np.inf, *[-np.inf] * 30], odd.sum())
    settings = {"kernel": kernel, "stride": stride, "pad": pad}
    settings = {key: tuple(value.tolist()) for key, value in settings.items()}
    results = []
    for dtype in ("float32", "float64"):
        x = array(image, dtype)
        x.attach_grad()
        with autograd.record():
            out = nd.Pooling(x, pooling_convention=["valid", "full"][seed % 2], **settings)
        out.backward(array(integers(np.random.default_rng(0), *out.shape), dtype))
        results.append((out.asnumpy().clip(-9, 9), x.grad.asnumpy()))
    for got, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("isa", _runtime.supported_isas())
def test_each_instruction_set(isa):
    code = """
        def run(dtype, x, w, groups, step):
            x, w = nd.array(x, dtype=dtype), nd.array(w, dtype=dtype)
            x.attach_grad(), w.attach_grad()
            with autograd.record():
                out = nd.Convolution(x, w, None, (3, 3), (step, step), (1, 1), (1, 1), 44, groups,
                                     no_bias=True)
                nd.Pooling(out, (2, 2), stride=(2, 2)).backward()
            return [y.asnumpy() for y in (out, x.grad, w.grad)]

        rng = np.random.default_rng(0)
        layers = (36, 1, 21, 1), (36, 1, 6, 1), (44, 44, 21, 2), (3, 1, 9, 2), (36, 1, 29, 2)
        for c, groups, side, step in layers:
            x, w = rng.normal(size=(3, c, side, side)), rng.normal(size=(44, c // groups, 3, 3))
            for a, b in zip(*(run(own, x, w, groups, step) for own in ("float32", "float64"))):
                assert abs(a - b).max() < 1e-5 * abs(b).max()
        print("alike")
        """
    assert run_python(code, WIDEND_ISA=isa).strip() == "alike"


@pytest.mark.parametrize("pad", [0, 1, 2, 3])
@pytest.mark.parametrize("at", [(9, 9), (0, 0), (27, 26)])
def test_windows_of_zeros_give_just_the_bias(pad, at):
    rng, image = np.random.default_rng(0), np.zeros((2, 32, 28, 28))
    image[(1, 5, *at)] = -1e9
    inputs = image, rng.uniform(1, 2, (32, 32, 3, 3)), np.ones(32)
    got, expected = (
        convolved(inputs, own, three_by_three(32, pad), False)[0] for own in ("float32", "float64")
    )
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_a_large_gradient_reaches_only_the_taps_that_meet_pixels():
    rng = np.random.default_rng(0)
    x, dy = rng.normal(size=(2, 2, 32, 28, 28))
    dy[0, :, 0, 0] = 1e9
    gradients = []
    for dtype in ("float32", "float64"):
        weight, bias = nd.ones((32, 32, 3, 3), dtype=dtype), nd.ones(32, dtype=dtype)
        weight.attach_grad()
        with autograd.record():
            out = nd.Convolution(array(x, dtype), weight, bias, **three_by_three(32))
        out.backward(array(dy, dtype))
        gradients.append(weight.grad.asnumpy()[:, :, 0])
    np.testing.assert_allclose(*gradients, atol=1e-3)
