"""Iterators over arrays and over other iterators."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

from support.helpers import refused, same
from widend import io, nd


def epoch(batches):
    seen = [(batch.data[0].asnumpy().ravel().tolist(), batch.pad) for batch in batches]
    batches.reset()
    return seen


@pytest.mark.parametrize("form", [np.array, nd.array, scipy.sparse.csr_matrix])
def test_the_last_batch(form):
    def batches(handle, size=3):
        return io.NDArrayIter(form(np.arange(5.0)[:, None]), None, size, False, handle)

    assert epoch(batches("pad")) == [([0, 1, 2], 0), ([3, 4, 0], 1)]
    assert epoch(batches("pad", 11)) == [([0, 1, 2, 3, 4] * 2 + [0], 6)]
    assert epoch(batches("discard")) == [([0, 1, 2], 0)]
    rolling = batches("roll_over")
    epoch(rolling)
    rolling.reset()
    assert epoch(rolling) == [([3, 4, 0], 0), ([1, 2, 3], 0)]


@pytest.mark.parametrize("size", [3, 5, 12])
def test_shuffling_and_rolling_over_lose_no_sample(size):
    batches = io.NDArrayIter(np.arange(5), np.arange(5), size, True, "roll_over")
    seen = []
    for _ in range(size):
        for batch in batches:
            same(batch.label[0], batch.data[0].asnumpy())
            seen += batch.data[0].asnumpy().tolist()
        batches.reset()
    assert sorted(seen) == sorted([0, 1, 2, 3, 4] * size)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "source, dtype",
    [
        (np.array([1, 2]), "float32"),
        (np.array([1, 2**24 + 1]), "float64"),
        (np.array([0.5, 2**32 + 1]), "float64"),
        (np.array([1, 2**53 + 1]), "int64"),
        (nd.array([1, 2**53 + 1], dtype="int64"), "int64"),
    ],
)
def test_ids_stay_exact(source, dtype, shuffle):
    batches = io.NDArrayIter(source, shuffle=shuffle)
    want = source.asnumpy() if isinstance(source, nd.NDArray) else source
    same(np.sort([batch.data[0].asscalar() for batch in batches]), want.astype(dtype))
    assert batches.provide_data[0].dtype == np.dtype(dtype)


def test_bad_arrays_are_refused():
    with refused(ValueError, r"data \(3,\), softmax_label \(2,\)"):
        io.NDArrayIter(np.ones(3), np.ones(2))
    with refused(ValueError, "batch_size"):
        io.NDArrayIter(np.ones(3), batch_size=0)


def test_a_description_survives_copying():
    desc = io.DataDesc("x", (2, 3), np.int64, "TN")
    for other in (copy.deepcopy(desc), pickle.loads(pickle.dumps(desc))):
        assert (other, other.dtype, other.layout) == (("x", (2, 3)), np.int64, "TN")


def test_resizing():
    batches = io.ResizeIter(io.NDArrayIter(np.arange(2)), 3, reset_internal=False)
    assert [epoch(batches) for _ in "ab"] == [[([v], 0) for v in e] for e in ([0, 1, 0], [1, 0, 1])]
    with refused(ValueError, "no batch"):
        io.ResizeIter(io.NDArrayIter(np.ones(0)), 1).next()


def test_prefetching_joins_iterators():
    sources = [io.NDArrayIter(np.arange(3) + n, batch_size=2) for n in (0, 5)]
    batches = io.PrefetchingIter(sources, [{"data": "a"}, {"data": "b"}])
    assert batches.provide_data == [("a", (2,)), ("b", (2,))]
    same(batches.next().data[1], [5, 6])
    batches.reset()
    assert epoch(batches) == epoch(batches) == [([0, 1], 0), ([2, 0], 1)]


def test_prefetching_reports_errors():
    class Failing(io.NDArrayIter):
        def getdata(self):
            raise KeyError("from the thread")

    with pytest.raises(KeyError, match="from the thread"):
        io.PrefetchingIter(Failing(np.ones(2))).next()
    with refused(ValueError, "equally many"):
        list(io.PrefetchingIter([io.NDArrayIter(np.ones(n)) for n in (1, 2)]))
