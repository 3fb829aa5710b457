"""What the table's rows cannot say about `nd.contrib`'s layers and the legacy ones."""

import numpy as np
import pytest

import widend as mx
from support.helpers import array, refused, same
from support.op_table.contrib import adaptive_pooling, bilinear_resize
from widend import _registry, autograd, nd
from widend.nd._zipfian import rand_zipfian

pytestmark = pytest.mark.each_device

square_sum, unique_zipfian = _registry.OPS["_square_sum"], _registry.OPS["_sample_unique_zipfian"]
BATCH = np.array([[1.0, 2], [3, 8], [8, -1]])


def gradient_of(function, x, dy=None):
    x.attach_grad(stype=x.stype)
    with autograd.record():
        y = function(x)
    y.backward(dy)
    return x.grad


def batch_norm_inputs():
    return [nd.array(BATCH), nd.ones(2), nd.zeros(2), nd.zeros(2), nd.ones(2)]


@pytest.mark.parametrize(
    "name, params, factor",
    [("round_ste", {}, 1), ("sign_ste", {}, 1), ("gradientmultiplier", {"scalar": -0.5}, -0.5)],
)
def test_chosen_gradients(name, params, factor):
    function, dy = getattr(nd.contrib, name), nd.array([1, 2, 3])
    got = gradient_of(lambda x: function(x, **params), nd.array([0.3, 0, -7.5]), dy)
    same(got, factor * dy.asnumpy())


def test_elementwise_operators_keep_zeros_sparse():
    x = nd.array([[0, 1.5], [0, 0]]).tostype("csr")
    kept = [nd.contrib.round_ste(x), nd.contrib.sign_ste(x), nd.contrib.quadratic(x, a=2)]
    assert [(y.stype, y.asnumpy()[0, 1]) for y in kept] == [("csr", 2), ("csr", 1), ("csr", 4.5)]
    same(nd.contrib.quadratic(x, a=2, c=1), [[1, 5.5], [1, 1]])


@pytest.mark.parametrize(
    "function, reference",
    [
        (
            lambda x, m: nd.contrib.AdaptiveAvgPooling2D(x, output_size=(1, m)),
            lambda x, m: adaptive_pooling(x, (1, m)),
        ),
        (
            lambda x, m: nd.contrib.BilinearResize2D(x, width=m),
            lambda x, m: bilinear_resize(x, width=m),
        ),
    ],
)
def test_resizing_has_the_transposed_gradient_at_every_ratio(function, reference):
    for n, m in [(n, m) for n in (1, 2, 3, 7, 40) for m in (1, 2, 3, 8, 41, 100)]:
        matrix = reference(np.eye(n).reshape(n, 1, 1, n), m).reshape(n, m)
        dy = array(np.eye(m).reshape(m, 1, 1, m))
        got = gradient_of(lambda x, m=m: function(x, m), array(np.zeros((m, 1, 1, n))), dy)
        same(got.reshape(m, n), matrix.T, 1e-12)


def test_an_infinity_stays_out_of_pixels_that_give_it_no_weight():
    x = nd.array([[[[1, np.inf, 3]]]])
    same(nd.contrib.BilinearResize2D(x, width=5).reshape(5), [1, np.inf, np.inf, np.inf, 3])


@pytest.mark.parametrize("function", [nd.BatchNorm_v1, nd.contrib.SyncBatchNorm])
def test_older_batch_norms_give_the_variance_and_move_their_statistics(function):
    inputs = batch_norm_inputs()
    with autograd.train_mode():
        _, mean, variance = function(*inputs, output_mean_var=True, eps=1e6)
    same(nd.stack(mean, variance), [BATCH.mean(0).tolist(), BATCH.var(0).tolist()], 1e-6)
    moved = [(0.1 * BATCH.mean(0)).tolist(), (0.9 + 0.1 * BATCH.var(0)).tolist()]
    same(nd.stack(*inputs[3:]), moved, 1e-6)
    same(nd.stack(*function(*inputs, output_mean_var=True)[1:]), moved, 1e-6)


def test_sync_batch_norm_refuses_to_train_on_a_part_of_a_batch():
    inputs = batch_norm_inputs()
    with autograd.train_mode(), refused(ValueError, "`ndev` is 2"):
        nd.contrib.SyncBatchNorm(*inputs, ndev=2)
    same(nd.contrib.SyncBatchNorm(*inputs, ndev=2, eps=0), BATCH.tolist())


def test_the_sparseness_penalty_follows_the_moving_average():
    def regularized(x):
        return nd.IdentityAttachKLSparseReg(x, average, penalty=2, momentum=0.5)

    x, average, moved = nd.array([[0.1, 0.5], [0.3, 0.9]]), nd.full(2, 0.4), np.array([0.3, 0.55])
    same(regularized(x), x.asnumpy())
    same(average, [0.4, 0.4], 1e-6)
    same(
        gradient_of(regularized, x),
        [(1 + 2 * (0.9 / (1 - moved) - 0.1 / moved)).tolist()] * 2,
        1e-6,
    )
    same(average, moved.tolist(), 1e-6)


def test_hawkes_ignores_the_marks_of_padding():
    one, lags = nd.ones((1, 1)), nd.ones((1, 2))
    results = nd.contrib.hawkesll(
        one, one[0], one[0], 0 * one, lags, array([[0, -1]]), one[0], one[0]
    )
    same(results[0], [-1])


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_square_sum(stype, axis, keepdims):
    values = np.array([[1, 2], [0, 0], [-3, 4]], "float32")
    x, kept = nd.array(values).tostype(stype), (values**2).sum(axis, keepdims=True)
    got = square_sum(x, axis=axis, keepdims=keepdims)
    same(got, np.atleast_1d((values**2).sum(axis, keepdims=keepdims)))
    assert (got.stype == "row_sparse") == ((stype, axis, keepdims) == ("row_sparse", 1, True))
    if stype != "csr":
        dy = nd.array(kept).reshape(got.shape)
        same(gradient_of(lambda x: square_sum(x, axis, keepdims), x, dy), 2 * values * kept)


def zipfian(classes, range_max):
    return np.log((classes + 2) / (classes + 1)) / np.log(range_max + 1)


def test_unique_zipfian_draws_distinct_classes_and_counts_its_draws():
    mx.random.seed(1)
    samples, tries = (x.asnumpy() for x in unique_zipfian(range_max=2, shape=(4000, 2)))
    assert (np.sort(samples) == [0, 1]).all()
    p = zipfian(0, 2)
    assert tries.mean() == pytest.approx(1 + p / (1 - p) + (1 - p) / p, abs=0.15)
    firsts = unique_zipfian(range_max=6, shape=(20000, 3))[0].asnumpy()[:, 0]
    same(np.bincount(firsts) / 20000, zipfian(np.arange(6), 6), 0.015)
    huge = unique_zipfian(range_max=2**63 - 1, shape=(1, 2000))[0].asnumpy()[0]
    assert len(set(huge)) == 2000 and huge.min() >= 0 and (huge[huge > 2**56] % 2).any()
    with refused(ValueError, r"at most 3 classes, not \(1, 4\)"):
        unique_zipfian(range_max=3, shape=(1, 4))


def test_rand_zipfian():
    mx.random.seed(1)
    samples, of_true, of_samples = rand_zipfian(nd.array([0, 3]), 20000, 6)
    assert samples.dtype == np.int64
    same(np.bincount(samples.asnumpy()) / 20000, zipfian(np.arange(6), 6), 0.015)
    same(of_true, 20000 * zipfian(np.array([0, 3]), 6), 1e-12)
    same(of_samples, 20000 * zipfian(samples.asnumpy(), 6), 1e-12)
    with refused(ValueError, "rand_zipfian: `range_max` must be from 1"):
        rand_zipfian(samples, 3, 0)


def test_resizing_an_axis_that_needs_several_tables_of_weights():
    n = 2**20 + 3
    x = array(np.arange(n, dtype="float64").reshape(1, 1, 1, n))
    same(nd.contrib.BilinearResize2D(x, width=2 * n - 1)[0, 0, 0], np.arange(2 * n - 1) / 2, 1e-14)
    pooled = gradient_of(lambda x: nd.contrib.AdaptiveAvgPooling2D(x) * n, x)
    same(pooled, np.ones(x.shape), 1e-14)
