"""A lone integer as a key takes a shorter way than other keys, to the same results."""

import numpy as np
import pytest

from support.helpers import refused, same
from widend import nd


@pytest.mark.each_device
@pytest.mark.parametrize("shape", [(1,), (3,), (3, 1), (3, 2, 2)])
def test_it_reads_and_writes_as_a_tuple_does(shape):
    x = nd.arange(np.prod(shape)).reshape(shape)
    y = x.copy()
    for i in range(-len(x), len(x)):
        same(x[i], y[(i,)].asnumpy())
        x[i], y[(i,)] = i + 0.5, i + 0.5
    same(nd.stack(*x), nd.stack(*(y[(i,)] for i in range(len(y)))).asnumpy())
    with refused(IndexError, "out of range"):
        x[len(x)]
    with refused(ValueError, "`val` is too large"):
        x[0] = 10**400
    with refused(TypeError, "cannot be deleted"):
        del x[0]


def test_elements_swap_through_their_own_items():
    v = nd.array([1, 2])
    a, b = v[0], v[1]
    a[0], b[0] = b[0], a[0]
    same(v, [2, 1])


def test_iteration_asks_a_subclass():
    class Doubled(nd.NDArray):
        __slots__ = ()

        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    x = Doubled.__new__(Doubled)
    x._rebind(nd.array([1, 2]))
    assert [own.asscalar() for own in x] == [2, 4]
