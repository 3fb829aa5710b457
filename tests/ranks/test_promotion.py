"""Dtypes, numbers and masks act on sharded arrays as they do on ordinary ones."""

import numpy as np
import pytest

from support.helpers import STORAGE_DTYPES, array, numpy_dtype, refused, same
from support.meshes import sharded
from widend import nd

pytestmark = pytest.mark.each_device

VALUES = np.array([[3, 0], [100, 7], [0, 120], [5, 100], [1, 2]])


def assigned(x):
    x[x == 0] = 9
    return x


CALLS = {
    "a float": lambda x: x * 0.5,
    "a large number": lambda x: x < 2**40,
    "an array": lambda x: x + nd.array([0.5, 1]),
    "joined": lambda x: nd.concat(x, x.astype("float64"), dim=1),
    "sum": lambda x: x.sum(axis=0),
    "prod": lambda x: (x + 1).prod(axis=0),
    "cumsum": lambda x: nd.cumsum(x, axis=0),
    "accuracy": lambda x: (x == 100).mean(),
    "norm": lambda x: x.norm(),
    "max": lambda x: x.max(axis=0),
    "sqrt": lambda x: x.sqrt(),
    "a mask": lambda x: x[x > 5],
    "a product of masks": lambda x: x[(x > 0) * (x < 100)],
    "a mask of rows": lambda x: x[x[:, 0] > 2],
    "assigned by a mask": assigned,
}


@pytest.mark.parametrize("mapping", [[0, -1], [-1, 0]], ids=str)
@pytest.mark.parametrize("dtype", ["int8", "int16", "int64", "float16"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_gives_what_it_does_unsharded(call, dtype, mapping):
    values = VALUES.astype(dtype)
    same(call(sharded(values, mapping)), call(array(values)).asnumpy(), 1e-7)


def test_a_refusal_changes_no_block():
    x = sharded(VALUES.astype("uint8"), [0, -1])
    for kind, call in [
        (TypeError, lambda: x.__imul__(0.5)),
        (ValueError, lambda: x.__iadd__(256)),
        (ValueError, lambda: x.__itruediv__(x)),
        (ValueError, lambda: x.__setitem__(4, -1)),
        (ValueError, lambda: x.__setitem__(..., x.astype("int32") * 3)),
    ]:
        with refused(kind, "uint8|by 0"):
            call()
        same(x, VALUES.astype("uint8"))


@pytest.mark.parametrize("dtype", STORAGE_DTYPES)
def test_storage_dtypes_move_between_ranks(dtype):
    values = VALUES.astype(numpy_dtype(dtype))
    x = sharded(values, [0, -1])
    same(x.reshard([-1, 0]), values)
    same(x[[4, 0]], values[[4, 0]])
    same(nd.Embedding(array([4, 1]), x, 5, 2), values[[4, 1]])


@pytest.mark.parametrize("mapping", [[0, -1], [-1, 0], [-1, -1]], ids=str)
def test_a_mask_is_one_after_the_same_writes_as_an_ordinary_one(mapping):
    def selections(x):
        mask = x > 2
        mask *= x < 120
        yield x[mask]
        mask[:, 0], mask[4] = 0, 1
        yield x[mask]
        yield x[~mask & (x > 0)]
        mask[0, 0] = 2
        yield x[mask]

    for got, want in zip(
        selections(sharded(VALUES, mapping)), selections(array(VALUES)), strict=True
    ):
        same(got, want.asnumpy())


def test_a_write_into_a_temporary_copy_is_refused():
    x = sharded(VALUES, [0, -1])
    for write in ("x[:, 1][:] = 5", "x.T[0] = 5", "x[::2][0][0] = 5", "x[:, 0].abs(out=x[:, 1])"):
        with refused(ValueError, "temporary copy"):
            exec(write, {"x": x})
    same(x, VALUES)


def test_extremes_of_a_storage_dtype_with_an_empty_block():
    same(sharded(VALUES[:1].astype("int16"), [0, -1]).max(axis=0), VALUES[0].tolist())
