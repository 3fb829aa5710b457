"""EmbeddingBags.quantize."""

import numpy as np
import pytest

from support.bags import POOLINGS, Twins, close, draw_batch, train, trained
from support.helpers import FLOATS, refused, same
from widend import autograd, nd
from widend.embedding import EmbeddingBags

pytestmark = [pytest.mark.each_device, pytest.mark.parametrize("codes", ["int8", "int4"])]


def encoded(table, codes):
    """The documented formulas. Returns each row's bytes, and the values that they stand for."""
    x = table.astype("f4")
    low, high = x.min(1, keepdims=True), x.max(1, keepdims=True)
    if codes == "int8":
        scale, bias = (high - low) / np.float32(255), low
        code = np.rint((x - low) * (np.float32(255) / (high - low + np.float32(1e-8))))
        packed = code.astype("u1")
    else:
        bias = low.astype("f2")
        scale = ((high - bias) / np.float32(15)).astype("f2")
        scale[scale == 0] = 1
        code = np.rint((x - bias) * (1 / scale.astype("f4"))).clip(0, 15)
        even = np.pad(code.astype("u1"), [(0, 0), (0, x.shape[1] % 2)])
        packed = even[:, ::2] | even[:, 1::2] << 4
    return np.hstack([packed, scale.view("u1"), bias.view("u1")]), code * scale + bias


@pytest.mark.parametrize("dtype", FLOATS)
def test_rows_of_every_width_have_the_documented_bytes_and_values(codes, dtype):
    widths = [*range(1, 36), 63, 64, 65, 71, 129, 301]
    bags = EmbeddingBags([(4, width) for width in widths], dtype=dtype, seed=0)
    for table in bags.weights:
        table[2], table[3] = 0.3, 0
    quantized = bags.quantize(codes)
    for t, table in enumerate(bags.weights):
        stored, values = encoded(table.asnumpy(), codes)
        same(quantized.weights[t], stored)
        same(quantized.rows(t, range(4)), values)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling(codes, pooling):
    twins = Twins([(9, 77), (5, 77)], [0, 1, 0], pooling)
    twins.bags = twins.bags.quantize(codes)
    for longest in (5, 600):
        batch = draw_batch(np.random.default_rng(0), [9, 5, 9], 2, longest, weighted=True)
        close(twins.bags(*batch), twins.forward(batch), 2e-5)


def test_the_copy_is_frozen_and_the_original_trains_on(codes):
    bags = EmbeddingBags([(3, 8)], optimizer="adam")
    quantized, weight = bags.quantize(codes), nd.ones(1)
    before = quantized.rows(0, [1]).asnumpy()
    close(bags.rows(0, [1]), before, 0.002 if codes == "int8" else 0.03)
    train(bags, ([1], [0, 1]))
    weight.attach_grad()
    with autograd.record():
        out = quantized([1], [0, 1], weight)
    out.backward()
    same(weight.grad, [before.sum()], 1e-6)
    same(quantized.rows(0, [1]), before)
    with refused(ValueError, "quantised already"):
        quantized.quantize(codes)
    with refused(ValueError, "no effect without an optimizer"):
        quantized.learning_rate = 1
    with refused(ValueError, "`dtype`.*int8.*int4"):
        bags.quantize("int2")


@pytest.mark.cpu_only
def test_growing_tables_and_lazy_giants_stay_what_they_are(codes):
    ids = [3, 2**32 + 3, 2**35 - 1]
    for rows, init in [(None, "uniform"), (2**35, "zeros")]:
        bags = trained([(rows, 11)], choices=[ids], init=init)
        wanted = [*ids, 2**33]
        want = encoded(bags.rows(0, wanted).asnumpy(), codes)[1]
        same(bags.quantize(codes).rows(0, wanted), want)
        assert want[:3].any(axis=1).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_is_named(codes, value):
    bags = EmbeddingBags([(3, 4), (9, 4)])
    bags.weights[1][7, 2] = value
    with refused(ValueError, "row 7 of table 1 has a value that is not finite"):
        bags.quantize(codes)
