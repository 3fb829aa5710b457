"""The answers of comparisons as indices."""

import copy
import fractions
import pickle

import numpy as np
import pytest

from support.helpers import DTYPES, array, refused, same
from widend import autograd, nd

pytestmark = pytest.mark.each_device

VALUES = [5, 0, 7, 0, 2]

MASKS = {
    "a comparison": lambda x: x > 2,
    "a function": lambda x: nd.greater(x, 2),
    "an operator": lambda x: nd.broadcast_greater(x, nd.array([2])),
    "into out": lambda x: nd.broadcast_greater(x, x.ones_like() * 2, out=x.zeros_like()),
    "a product": lambda x: (x > 0) * (x != 2),
    "a product in place": lambda x: (x > 0).__imul__(x != 2),
    "and": lambda x: nd.logical_and(x, x - 2),
    "not": lambda x: nd.logical_not(x <= 2),
    "&": lambda x: (x > 0) & (x != 2),
    "|": lambda x: (x == 5) | (x == 7),
    "^": lambda x: (x > 0) ^ (x == 2),
    "~": lambda x: ~(x <= 2),
    "&=": lambda x: (x > 0).__iand__(x != 2),
    "cast to floats": lambda x: (x > 2).astype("float64"),
    "the larger": lambda x: nd.maximum(x == 5, x == 7),
    "any of several": lambda x: nd.stack(x == 5, x == 7).max(axis=0),
    "all of several": lambda x: nd.stack(x > 0, x > 2).prod(axis=0),
    "a choice": lambda x: nd.where(x > 5, x > 0, x == 5),
    "a copy": lambda x: (x > 2).copy(),
    "a deep copy": lambda x: copy.deepcopy(x > 2),
    "a pickle": lambda x: pickle.loads(pickle.dumps(x > 2)),
    "detached": lambda x: (x > 2).detach(),
    "reshaped": lambda x: (x.reshape(1, 5) > 2).T.reshape(-1),
    "a slice": lambda x: (nd.concat(x, x, dim=0) > 2)[5:],
    "reversed twice": lambda x: (x[::-1] > 2)[::-1],
    "joined": lambda x: nd.concat(x[:2] > 2, x[2:] > 2, dim=0),
    "of bools from NumPy": lambda x: nd.array(x.asnumpy() > 2),
    "made dense": lambda x: (x.reshape(1, 5).tostype("csr") > 2).tostype("default")[0],
    "from topk": lambda x: x.topk(k=2, ret_typ="mask"),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8"])
@pytest.mark.parametrize("how", MASKS)
def test_a_mask_selects_and_assigns(how, dtype):
    x = array(VALUES, dtype)
    mask = MASKS[how](x)
    same(x[mask], [5, 7])
    x[mask] = 1
    same(x, [1, 0, 1, 0, 2])
    x[mask] += array([2, 3], dtype)
    same(x, [3, 0, 4, 0, 2])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_mask_keeps_its_operands_dtype(dtype):
    x = array([1, 0], dtype)
    assert (x > 0).dtype == (x == x).dtype == nd.logical_not(x).dtype == x.dtype


def test_tests_for_nan_give_masks():
    x = nd.array([1, np.nan, np.inf])
    x[nd.contrib.isnan(x)] = 2
    same(x[nd.contrib.isfinite(x)], [1, 2])


def test_other_zeros_and_ones_are_positions():
    x = nd.array(VALUES)
    overwritten = x > 2
    nd.array([1, 0, 1, 0, 0]).copyto(overwritten)
    for positions in (nd.array([1, 0, 1, 0, 0]), (x > 2).astype("int32"), (x > 2) + 0, overwritten):
        same(x[positions], [0, 5, 0, 5, 5])
    same(nd.take(x, x > 2), [0, 5, 0, 5, 5])


def test_a_mask_stays_one_while_it_is_given_truth_values():
    x = nd.array(VALUES)
    mask = x > 2
    mask[0], mask[4] = 0, True
    mask[1:2] = x[:1] > 0
    same(x[mask], [0, 7, 2])
    mask[:2][0] = 1
    mask[1:3] = [0, 1]
    mask[3:] = nd.zeros(2)
    same(x[mask], [5, 7])


def test_a_sum_of_masks_is_neither_a_mask_nor_positions():
    x = nd.array(VALUES)
    for doubtful in (1 - (x > 2), (x == 5) + (x == 7), sum([x == 5, x == 7, x == 2])):
        with refused(IndexError, "could mean a mask or positions"):
            x[doubtful] = 9
        assert x[doubtful != 0].size < 5 == x[doubtful.astype("int64")].size
    same(x, VALUES)
    for call in (lambda: ~x, lambda: x & (x > 0)):
        with refused(TypeError, "takes only masks"):
            call()


def test_equality_with_other_numbers_is_no_plain_bool():
    x = nd.array([0.5, 1])
    for other in (fractions.Fraction(1, 2), range(2), np.ones(2)):
        with refused(TypeError, "must be an NDArray"):
            x[x != other] = 9
    assert x != "text" and x != None  # noqa: E711


@pytest.mark.parametrize("shape", [(4, 5, 3), (300, 250, 2)])
def test_masks_of_any_axes_act_as_in_numpy(shape):
    values = np.random.default_rng(0).normal(size=shape).astype("float32")
    for key in (
        lambda x: x > 0,
        lambda x: x[:, 0, 0] > 0,
        lambda x: x[:, :, 1] > 0,
        lambda x: (slice(None), x[0, :, 0] > 0),
        lambda x: (1, x[0] > 0),
        lambda x: (x[:, :, 0] > 0, 1),
        lambda x: x > 99,
    ):
        x, want = array(values), values.copy()
        same(x[key(x)], values[key(values)])
        x[key(x)] = -x[key(x)]
        want[key(values)] *= -1
        same(x, want)


def test_a_mask_of_another_shape_is_refused():
    x = nd.array(VALUES)
    with refused(IndexError, r"a mask of shape \(2,\)"):
        x[x[:2] > 0] = 9
    same(x, VALUES)


def test_a_gradient_passes_through_a_selection():
    x = nd.array(VALUES)
    x.attach_grad()
    with autograd.record():
        mask = x > 2
        total = x[mask].square().sum()
    mask[:] = 0
    total.backward()
    same(x.grad, [10, 0, 14, 0, 0])
