"""AdamW on master weights, and on several arrays in one call."""

import numpy as np
import pytest

from support.helpers import refused
from widend import nd

RATES = {"lrs": [0.1, 0.2], "wds": [0.2, 0.0], "etas": [0.7, 1.0]}


def arrays(dtype="float32"):
    """Two each of weights, gradients, means and variances."""
    rows = [1, 2], [0.5, -3], [0.1, 0.2], [0.3, 0.4]
    dtypes = dtype, dtype, "float32", "float32"
    return [[nd.array(x, dtype=t) * k for k in (1, 2)] for x, t in zip(rows, dtypes, strict=True)]


def values(columns):
    return np.array([[own.asnumpy() for own in column] for column in columns])


def expected():
    columns = arrays()
    for *own, lr, wd, eta in zip(*columns, *RATES.values(), strict=True):
        nd.contrib.adamw_update(*own, 2, lr, eta, wd=wd, clip_gradient=4, out=own[0])
    return values(columns)


def test_several_arrays_are_updated_as_each_alone():
    columns = arrays()
    nd.contrib.multi_adamw_update(*columns, nd.array([2]), **RATES, clip_gradient=4, out=columns[0])
    np.testing.assert_array_equal(values(columns), expected())


def test_master_weights_keep_the_precision():
    (weights, *others), masters = arrays("float16"), arrays()[0]
    results = nd.contrib.multi_mp_adamw_update(
        weights, *others, masters, 2, **RATES, clip_gradient=4
    )
    np.testing.assert_array_equal(values([masters, *others]), expected())
    np.testing.assert_array_equal(values([results])[0], expected()[0].astype("float16"))
    assert weights[0].asnumpy().tolist() == [1, 2]


def test_one_array_with_master_weights():
    own, master = [column[0] for column in arrays("float16")], nd.array([1, 2])
    nd.contrib.mp_adamw_update(*own, master, 2, 0.1, 0.7, wd=0.2, clip_gradient=4, out=own[0])
    np.testing.assert_array_equal(master.asnumpy(), expected()[0, 0])
    np.testing.assert_array_equal(own[0].asnumpy(), expected()[0, 0].astype("float16"))


@pytest.mark.parametrize(
    ("last", "message"), [([], "1 in `var`"), ([3], r"array 1 of `var` is float32 of shape")]
)
def test_a_refused_call_changes_nothing(last, message):
    *columns, var = arrays()
    with refused(ValueError, message):
        var = [var[0], *map(nd.ones, last)]
        nd.contrib.multi_adamw_update(*columns, var, 1, **RATES, out=columns[0])
    np.testing.assert_array_equal(values(columns), values(arrays()[:3]))
