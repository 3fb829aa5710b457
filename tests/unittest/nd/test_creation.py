"""Making arrays, converting them, and printing them."""

import copy
import itertools

import numpy as np
import pytest

from support.helpers import DTYPES, array, numpy_dtype, refused, same
from widend import nd

pytestmark = pytest.mark.each_device


def test_default_dtypes():
    made = [nd.zeros(2), nd.ones(2), nd.empty(2), nd.full(2, 3), nd.arange(3), nd.array([1])]
    assert [x.dtype for x in [*made, nd.array(np.arange(2.0))]] == [np.float32] * 7
    assert nd.array(array([1], "int8")).dtype is np.int8


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (700, 1001)])
def test_constant_arrays(shape, dtype):
    same(nd.zeros(shape, dtype=dtype), np.zeros(shape, numpy_dtype(dtype)))
    same(nd.ones(shape, dtype=dtype), np.ones(shape, numpy_dtype(dtype)))
    same(nd.full(shape, 7, dtype=dtype), np.full(shape, 7, numpy_dtype(dtype)))


@pytest.mark.parametrize(
    "source",
    [
        np.arange(12, dtype=">i4").reshape(3, 4),
        np.arange(12, dtype="int16").reshape(3, 4).T,
        np.arange(3_000_000, dtype="uint32")[::-2],
        np.broadcast_to(np.float64(2.5), (2, 3)),
        np.frombuffer(bytes(range(17)), "int32", offset=1) % 1000,
        np.arange(6).astype(numpy_dtype("bfloat16"))[::2],
        np.float32(3),
        [[1, 2.5], [True, 4]],
        range(3),
        [],
        [10**30, 1],
    ],
    ids=lambda source: type(source).__name__,
)
def test_array_reads_any_layout(source):
    same(nd.array(source, dtype="float64"), np.asarray(source).astype("float64"))


def test_array_and_asnumpy_copy():
    source = np.ones(3, "float32")
    x = nd.array(source)
    source[0] = x.asnumpy()[1] = np.array(x)[2] = 5
    same(x, [1, 1, 1])


def test_integers_keep_every_bit():
    big = 2**60 + 1
    same(nd.array([big, 1.5], dtype="int64"), [big, 1])
    same(nd.array(np.array([big], "uint64"), dtype="int64"), [big])
    same(nd.array(np.array([big], object), dtype="int64"), [big])
    same(nd.full(1, big, dtype="int64"), [big])
    same(nd.arange(big, big + 5, 2, dtype="int64"), [big, big + 2, big + 4])
    same(nd.arange(-(2**63), 2**63 - 1, 2**62, dtype="int64"), [-(2**63), -(2**62), 0, 2**62])
    assert int(array([big])) == big


@pytest.mark.parametrize(
    "value, dtype",
    [
        (2**24, "float32"),
        (2**24 + 1, "float64"),
        (-(2**53), "float64"),
        (2**53 + 1, "int64"),
        (2**63 + 1, "uint64"),
    ],
)
def test_the_default_dtype_rounds_no_integer(value, dtype):
    for source in ([1, value], [[np.int8(1)], [value]], np.array([1, value], object)):
        same(nd.array(source).reshape(2), np.array([1, value], dtype))
    assert int(nd.full(1, value)) == value
    if value < 2**63:
        same(nd.array(np.array([1, value])), np.array([1, value], dtype))
        same(nd.arange(value - 2, value + 1).astype("int64"), [value - 2, value - 1, value])


def test_the_default_dtype_makes_no_float_infinite_and_no_neighbours_equal():
    same(nd.array([1e300, np.inf]), np.array([1e300, np.inf]))
    same(nd.array([0.1, np.inf]), np.array([0.1, np.inf], "float32"))
    same(nd.array([2**24 + 1, 0.5, np.nan]), np.array([2**24 + 1, 0.5, np.nan]))
    same(nd.array([2.0**24 + 1, 1]), np.array([2**24, 1], "float32"))
    same(nd.arange(2**63 - 2, 2**63), [2**63 - 2, 2**63 - 1])
    same(nd.arange(1e7, 1e7 + 1, 0.25), np.arange(1e7, 1e7 + 1, 0.25))
    same(nd.contrib.arange_like(nd.zeros(300, dtype="uint8"))[-1], [299])


@pytest.mark.parametrize(
    "arguments", [(5,), (2, 7), (7, 2, -2), (0, 1, 0.3), (3, 3), (4, 1), (0, 2.5)]
)
def test_arange(arguments):
    same(nd.arange(*arguments, dtype="float64"), np.arange(*arguments, dtype="float64"), 1e-15)
    same(nd.arange(*arguments, repeat=2), np.arange(*arguments).repeat(2).astype("float32"), 1e-7)


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: nd.zeros((-3, 2)), ValueError, r"zeros: the shape \(-3, 2\) has a negative"),
        (lambda: nd.empty((-2, -2)), ValueError, "negative"),
        (lambda: nd.random.uniform(shape=(4, -1)), ValueError, "negative"),
        (lambda: nd.zeros((2**40, 2**40)), ValueError, "does not fit in 64 bits"),
        (lambda: nd.zeros((0, 2**40, 2**40)), ValueError, "does not fit in 64 bits"),
        (lambda: nd.zeros(2**62, dtype="float64"), ValueError, "does not fit in 64 bits"),
        (lambda: nd.zeros((1,) * 33), ValueError, "at most 32 axes"),
        (lambda: nd.zeros(None), TypeError, "`shape` must be given"),
        (lambda: nd.zeros(2.5), TypeError, "integer"),
        (lambda: nd.ones(2, dtype="int4"), TypeError, "must be one of"),
        (lambda: nd.full(2, 2**70, dtype="int64"), ValueError, "int64 cannot hold"),
        (lambda: nd.full(2, np.nan, dtype="int32"), ValueError, "int32 cannot hold"),
        (lambda: nd.arange(300, dtype="uint8"), ValueError, "uint8 cannot hold the value 299"),
        (lambda: nd.linspace(0, 200, 3, dtype="int8"), ValueError, "int8 cannot hold"),
        (lambda: nd.array([-1, 2**63]), ValueError, "no dtype holds"),
        (lambda: nd.array([np.nan], dtype="int32"), ValueError, "int32 cannot hold"),
        (lambda: nd.arange(2**63, 2**63 + 2), ValueError, "passes the range of int64"),
        (lambda: nd.array(np.ma.array([1, 2], mask=[0, 1])), ValueError, "masked values"),
        (lambda: nd.arange(0, 5, 0), ValueError, "steps of 0"),
        (lambda: nd.arange(0, np.inf), ValueError, "cannot count"),
        (lambda: nd.array(["a"]), TypeError, "must hold numbers"),
        (lambda: nd.array([1j], dtype="int64"), TypeError, "complex numbers"),
        (lambda: nd.array([None]), TypeError, "must hold numbers"),
        (lambda: nd.array([2**70], dtype="int64"), ValueError, "source_array"),
        (lambda: nd.ones(2).asscalar(), ValueError, "not a single value"),
        (lambda: bool(nd.ones(2)), ValueError, "neither true nor false"),
    ],
)
def test_refusals(call, kind, message):
    with refused(kind, message):
        call()


@pytest.mark.parametrize("source, target", list(itertools.product(DTYPES, DTYPES)))
def test_astype_between_all_dtypes(source, target):
    values = (np.arange(101) * 1.25).astype(numpy_dtype(source))
    same(array(values).astype(target), values.astype("float64").astype(numpy_dtype(target)))


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_16_bit_float_and_every_tie_between_two(half):
    dtype = numpy_dtype(half)
    every = np.arange(2**16, dtype="uint16").view(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        wide = every.astype("float32")
        same(array(every).astype("float32"), wide)
        finite = np.unique(wide[np.isfinite(wide)]).astype("float64")
        ties = ((finite[1:] + finite[:-1]) / 2).astype("float32")
        near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        same(array(near).astype(half), near.astype(dtype))
    # Rounding through float32 would land on the tie, and then go to the even side.
    above = np.nextafter((finite[1:] + finite[:-1]) / 2, np.inf)
    same(array(above).astype(half), finite[1:].astype(dtype))


def test_floats_become_integers_in_a_defined_way():
    x = array([-1.9, 1.9, np.nan, np.inf, -1e30], "float32")
    same(x.astype("int32"), [-1, 1, 0, 2**31 - 1, -(2**31)])
    same(x.astype("int64"), [-1, 1, 0, 2**63 - 1, -(2**63)])


def test_which_results_share_memory():
    x = nd.zeros((2, 3))
    views = [x.reshape(3, 2), x.reshape(shape=-1), x.detach(), x.astype("float32", copy=False)]
    copies = [x.copy(), x.astype("float32"), nd.reshape(x, -1), x.T, nd.array(x), copy.deepcopy(x)]
    x += 1
    assert [float(y.sum()) for y in views + copies] == [6] * 4 + [0] * 6


def test_copyto_casts_into_the_target():
    target = nd.zeros(2, dtype="int32")
    assert array([1.0, 2.0]).copyto(target) is target
    with pytest.raises(ValueError, match="int32 cannot hold a fraction"):
        array([1.5, 3.0]).copyto(target)
    same(target, [1, 2])


@pytest.mark.cpu_only
def test_repr():
    assert repr(nd.arange(4).reshape(2, 2)) == "\n[[0. 1.]\n [2. 3.]]\n<NDArray 2x2 @cpu(0)>"
    assert repr(nd.zeros((2, 2), stype="csr")) == "\n<CSRNDArray 2x2 @cpu(0)>"


@pytest.mark.parametrize("shape", [(2000,), (7, 8, 9, 10), (1, 500, 1, 3), (6, 200)])
def test_repr_abbreviates_as_numpy_does(shape):
    values = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    assert repr(array(values)).startswith(f"\n{values}\n<")


@pytest.mark.cpu_only
def test_repr_of_a_giant_reads_only_its_ends():
    # Neither array fits in memory, so a repr that copied one would raise.
    x = nd.zeros(2**42, dtype="int8")
    x[0], x[-1] = 1, 2
    assert repr(x) == "\n[1 0 0 ... 0 0 2]\n<NDArray 4398046511104 @cpu(0)>"
    assert repr(x.reshape((4,) * 21)).startswith("\n[...]\n<NDArray 4x4x")
