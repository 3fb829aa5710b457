"""What the table's rows cannot say about `nd.image`: its draws, and its integer pixels."""

import numpy as np
import pytest

import widend as mx
from support.helpers import array, refused, same
from support.op_table.pixels import PRINCIPAL_COLORS, resize
from widend import autograd, nd

pytestmark = pytest.mark.each_device

PIXEL = [[[0.8, 0.4, 0.2]]]


def draws(function, image=PIXEL, **params):
    mx.random.seed(2)
    x = array(image, "float64")
    return np.array([function(x, **params).asnumpy().ravel() for _ in range(300)])


@pytest.mark.parametrize("interp", range(5))
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32"])
def test_resized_integers_are_within_a_level_of_the_real_result(interp, dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (10, 14, 3), dtype)
    for size in [(7, 5), (5, 4), (30, 23), (14, 10), (900, 1)]:
        want = resize(x.astype("float64"), size, interp=interp).clip(limits.min, limits.max)
        got = nd.image.resize(array(x), size=size, interp=interp).asnumpy()
        assert got.dtype == dtype and abs(got - want).max() <= 1


def test_pixels_that_float64_would_round_are_refused():
    with refused(TypeError, "image.resize: .*not int64"):
        nd.image.resize(nd.ones((2, 2, 1), dtype="int64"), size=3)


def test_factors_are_uniform_and_follow_the_seed():
    results = draws(nd.image.random_brightness, min_factor=1, max_factor=3)
    same(np.percentile(results[:, 0] / 0.8, [0, 25, 50, 75, 100]), [1, 1.5, 2, 2.5, 3], 0.07)
    same(draws(nd.image.random_brightness, min_factor=1, max_factor=3), results)


def test_half_of_the_flips_happen():
    flipped = draws(nd.image.random_flip_left_right, [[[0], [1]]])[:, 0]
    assert 0.4 < flipped.mean() < 0.6


def test_lighting_has_independent_normal_multiples():
    shifts = draws(nd.image.random_lighting, alpha_std=2) - np.ravel(PIXEL)
    same(np.cov(np.linalg.solve(PRINCIPAL_COLORS, shifts.T) / 2), np.eye(3), 0.25)


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_each_reach_of_a_jitter_is_that_of_its_own_operator(name):
    image, middle = [[[0.8, 0.4, 0.2], [0.3, 0.1, 0.1]]], 0 if name == "hue" else 1
    reaches = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0, name: 0.05}
    got = draws(nd.image.random_color_jitter, image, **reaches)
    own = getattr(nd.image, f"random_{name}")
    want = draws(own, image, min_factor=middle - 0.05, max_factor=middle + 0.05)
    for end in (np.min, np.max):
        same(end(got, 0), end(want, 0), 0.007)


def test_a_call_that_changes_nothing_gives_a_copy():
    x = array([[[200, 100, 50], [7, 7, 7]]], "uint8")
    mx.random.seed(0)
    copies = [nd.image.random_color_jitter(x, 0, 0, 0, 0), nd.image.random_hue(x, 1, 1)]
    copies += [nd.image.random_flip_top_bottom(x) for _ in range(8)]
    for y in copies:
        same(y, x.asnumpy())
        y[:] = 0
    assert x.asnumpy().all()


def test_to_tensor_has_a_gradient():
    x = nd.ones((1, 2, 3), dtype="float64")
    x.attach_grad()
    with autograd.record():
        y = nd.image.to_tensor(x)
    y.backward(nd.arange(6).reshape(3, 1, 2) * 255)
    same(x.grad, [[[0, 2, 4], [1, 3, 5]]], 1e-6)
