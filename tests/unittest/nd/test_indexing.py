"""`array[key]`, read, assigned and differentiated."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import widend as mx
from support.helpers import array, needs_on_gpu, refused, same
from widend import autograd, nd
from widend.base import MXNetError

pytestmark = pytest.mark.each_device

s_ = np.s_


@st.composite
def arrays_and_keys(draw):
    """Any mix of integers, slices, None, Ellipsis, index arrays and masks."""
    shape = draw(hnp.array_shapes(max_dims=4, min_side=0, max_side=5))
    count = draw(st.integers(0, 3))
    key = []
    for extent in shape:
        choices = [st.slices(extent), st.just(slice(None))]
        if extent:
            position = st.integers(-extent, extent - 1)
            index_shape = st.sampled_from([(count,), (1,), (2, 1)])
            choices += [position, hnp.arrays("int64", index_shape, elements=position)]
        if extent >= count:
            choices.append(
                st.permutations(np.arange(extent) < count).map(lambda m: np.array(m, bool))
            )
        key.append(draw(st.one_of(choices)))
    if draw(st.booleans()):
        start = draw(st.integers(0, len(key)))
        key[start : draw(st.integers(start, len(key)))] = [...]
    if draw(st.booleans()):
        key.insert(draw(st.integers(0, len(key))), None)
    return np.arange(np.prod(shape), dtype="float64").reshape(shape), tuple(key)


@given(arrays_and_keys())
def test_reading_and_its_gradient_match_numpy(case):
    values, key = case
    x = array(values)
    x.attach_grad()
    with autograd.record():
        got = x[key]
    want = np.atleast_1d(values[key])
    same(got, want)
    dy = np.arange(1.0, want.size + 1).reshape(want.shape)
    got.backward(array(dy))
    gradient = np.bincount(want.astype("int64").ravel(), dy.ravel(), values.size)
    same(x.grad, gradient.reshape(values.shape).astype("float64"))


@given(arrays_and_keys(), st.sampled_from(["number", "whole", "last axis"]))
def test_assignment_matches_numpy(case, kind):
    values, key = case
    x = array(values)
    shape = values[key].shape[-1:] if kind == "last axis" else values[key].shape
    new = -1.0 - np.arange(np.prod(shape)).reshape(shape)
    x[key] = -5 if kind == "number" else array(new)
    values[key] = -5 if kind == "number" else new
    same(x, values)


@given(arrays_and_keys(), st.booleans())
def test_the_gradient_of_an_assignment_reaches_the_values_that_stayed(case, broadcast):
    values, key = case
    shape = values[key].shape[-1:] if broadcast else values[key].shape
    numbers = 1.0 + np.arange(np.prod(shape)).reshape(shape)
    x, new = nd.zeros(values.shape, dtype="float64"), array(numbers)
    new.attach_grad()
    with autograd.record():
        x[key] = new
        loss = x.sum() + new.sum()
    loss.backward()
    survivors = np.bincount(x.asnumpy().astype("int64").ravel(), minlength=numbers.size + 1)[1:]
    same(new.grad, 1.0 + survivors.reshape(shape))


def test_contiguous_results_are_views_and_the_rest_are_copies():
    x = nd.zeros((3, 4))
    views = [x[key] for key in s_[1, 1:3, (1, s_[1:3]), (s_[1:2], s_[1:3]), None, ...]]
    copies = [x[key] for key in s_[::2, ::-1, (s_[:], 1), (s_[:], s_[1:3]), [0, 1], (1, 2)]]
    views.append(next(iter(x)))
    x += 1
    assert all(view.asnumpy().all() for view in views)
    assert not any(copy.asnumpy().any() for copy in copies)


def test_a_single_element_has_shape_1_except_under_np_shape():
    assert nd.ones(3)[1].shape == (1,)
    with mx.np_shape(True):
        assert nd.ones(3)[1].shape == ()
    assert nd.array(3)[...].shape == ()


def test_index_arrays_of_any_type():
    x = nd.arange(10, 15)
    for index in ([1, -1], nd.array([1.9, -1]), array([1, 4], "uint8"), np.array([1, 4], "uint16")):
        same(x[index], [11, 14])
    same(x[(x > 12).astype(bool)], [13, 14])
    same(x[[]], [])
    grid = np.arange(12).reshape(2, 3, 2)
    same(array(grid)[grid[..., 0] > 3], grid[grid[..., 0] > 3])


def test_a_mask_over_many_pieces():
    values = np.arange(1_200_000)
    mask = (values % 1000 > 1) & (values // 5000 != 3)
    x = array(values)
    same(x[mask], values[mask])
    x[mask] = -x[mask]
    same(x, np.where(mask, -values, values))


def test_a_mask_with_few_marks():
    places = [0, 31, 32, 100, 4095, 4096, 9000, 10_006]
    same(array(np.arange(10_007))[np.isin(np.arange(10_007), places)], places)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
@pytest.mark.parametrize("shape", [(90,), (70, 80, 90)])
def test_raveling_many_points(shape, dtype):
    points = np.random.default_rng(0).integers(0, shape, (300_001, len(shape))).T
    want = np.ravel_multi_index(points, shape).astype(dtype)
    same(nd.ravel_multi_index(array(points, dtype), shape), want)


def test_assigned_values_are_cast_and_the_last_repeat_wins():
    x = nd.zeros(4, dtype="int64")
    x[0] = 2**60 + 1
    x[[1, 1, -1]] = [1.0, 2.0, 3]
    x[[2, 2]] += 1
    same(x, [2**60 + 1, 2, 1, 3])
    x = nd.zeros(10, dtype="int32")
    x[np.arange(100_000) % 10] = nd.arange(100_000)
    same(x, np.arange(99_990, 100_000, dtype="int32"))


@pytest.mark.parametrize(
    "target, source",
    [
        (s_[1:], s_[:-1]),
        (s_[:-3], s_[3:]),
        (s_[:, 1:], s_[:, :-1]),
        (s_[::-1], s_[:]),
        ([1, 0], s_[:2]),
    ],
)
def test_overlapping_assignment_reads_old_values(target, source):
    values = np.arange(160_000, dtype="float32").reshape(-1, 8)
    x = array(values)
    x[target] = x[source]
    values[target] = values[source].copy()
    same(x, values)


@pytest.mark.parametrize(
    "key, message",
    [
        (3, "3 is out of range for axis 0 of extent 3"),
        (s_[:, -5], "-5 is out of range for axis 1"),
        (2**70, "out of range"),
        ([0, 3], r"index\[1\] is 3, but axis 0 has 3"),
        ([2**32 + 1], "is 4294967297"),
        ([np.nan], "is nan"),
        (np.array([2**64 - 1], "uint64"), "18446744073709551615"),
        (s_[0, 0, 0], "3 axes are indexed"),
        (s_[..., ...], "one Ellipsis"),
        (s_[[0, 1], [0, 1, 2]], "cannot be broadcast"),
        (np.ones(2, bool), "mask of shape"),
        (1.0, "not float"),
        ("a", "not str"),
    ],
)
def test_bad_keys_change_nothing(key, message):
    x = nd.ones((3, 4))
    with refused(IndexError, message):
        x[key]
    with refused(IndexError, message):
        x[key] = 9
    same(x, np.ones((3, 4), "float32"))


@pytest.mark.parametrize("key", [s_[:], s_[:, 1:], [0, 1]])
def test_values_that_do_not_fit(key):
    with refused(ValueError, "cannot be broadcast"):
        nd.ones((3, 4))[key] = nd.ones((5, 2))


def test_positions_past_2_32():
    needs_on_gpu(13)
    x = nd.zeros((2**32 + 10, 3), dtype="int8")
    rows = [2**31 - 1, 2**31, 2**32 - 1, 2**32 + 1]
    x[rows] = np.arange(1, 13).reshape(4, 3)
    x[-1, ::2] = 50
    x[[2**32 + 2], 1:] = 60
    same(x[2**32 + 1], [10, 11, 12])
    same(x[2**32 - 1 : 2**32 + 3, 1], [8, 0, 11, 60])
    same(x[rows, 2], [3, 6, 9, 12])
    same(x[:: 2**31], [[0, 0, 0], [4, 5, 6], [0, 0, 0]])
    same(x.reshape(-1)[-3:], [50, 0, 50])
    assert len(x) == 2**32 + 10 and not x[:10].asnumpy().any()


@pytest.mark.parametrize("shape", [(3,), (3, 4), (3, 1, 4), (0, 2), (2, 0)])
def test_integers_and_slices_act_as_they_do_before_an_ellipsis(shape):
    """Without the Ellipsis, such a key is read by a shorter path."""
    entries = [0, -1, 3, slice(None), slice(1, 2), slice(2, 2), slice(None, None, -2)]
    entries += [slice(None, None, 0), slice(0.5, None)]

    def outcome(key):
        x = nd.arange(math.prod(shape)).reshape_like(nd.zeros(shape))
        try:
            part = x[key]
            values = part.asnumpy().tolist()
            part[...] = -1
            through_the_part = x.asnumpy().tolist()
            x[key] = -2
        except MXNetError as error:
            return type(error), str(error)
        return part.shape, values, through_the_part, x.asnumpy().tolist()

    for key in itertools.chain(*(itertools.product(entries, repeat=n) for n in (1, 2))):
        assert outcome(key) == outcome((*key, ...)), key
