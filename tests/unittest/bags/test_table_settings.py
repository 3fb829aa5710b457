"""Each table's initial values, pooling, padding and rate; FTRL; and keys for text."""

import numpy as np
import pytest
from scipy import stats

from support.bags import Batch, close, draw_batch, draw_gradient, train, wide
from support.helpers import FLOATS, array, refused, run_python, same
from widend import autograd, nd
from widend._native import _runtime
from widend.embedding import EmbeddingBags, Table, hash_keys

each_device = pytest.mark.each_device


@each_device
@pytest.mark.parametrize(
    "init, distribution",
    [
        (("uniform", 0.05), stats.uniform(-0.05, 0.1)),
        (("normal", 3), stats.norm(0, 3)),
        ("uniform", stats.uniform(-0.1, 0.2)),
    ],
)
def test_initial_values_have_their_distribution(init, distribution):
    bags = EmbeddingBags([Table(4000, 100, init=init), (3, 2)], init="zeros", seed=1)
    values = wide(bags.weights[0])
    assert stats.kstest(values.ravel(), distribution.cdf).pvalue > 0.01
    assert abs(values.std() / distribution.std() - 1) < 0.005
    for a, b in [(values[1:], values[:-1]), (values[:, 1:], values[:, :-1])]:
        for power in (1, 2):
            assert abs(np.corrcoef(a.ravel() ** power, b.ravel() ** power)[0, 1]) < 0.006
    assert not bags.weights[1].asnumpy().any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_growing_table_starts_as_a_fixed_one_does(dtype):
    fixed, growing = (
        EmbeddingBags([(rows, 1500)], init=("normal", 0.5), dtype=dtype, seed=2)
        for rows in (9, None)
    )
    same(growing.rows(0, range(9)), fixed.weights[0].asnumpy())
    for bags in (fixed, growing):
        train(bags, ([8, 1], [0, 2]))
    same(growing.rows(0, range(9)), fixed.weights[0].asnumpy())


def test_normal_values_are_part_of_the_format():
    code = """
        bags = mx.embedding.EmbeddingBags([(None, 67)], init=("normal", 1), seed=3)
        print(bags.rows(0, [-5]).asnumpy()[0, ::22].tobytes().hex())
        """
    found = {run_python(code, WIDEND_ISA=isa).strip() for isa in _runtime.supported_isas()}
    assert found == {"1f860dbdc324e63ef9c78cbecfd7023e"}


def reference(tables, features, rows, batch, dy):
    """The result, and the gradients of the tables and of the per-sample weights."""
    samples = (len(batch.offsets) - 1) // len(features)
    scales = np.ones(len(batch.ids)) if batch.weights is None else batch.weights
    out, of_scales = np.zeros(dy.shape), np.zeros(len(scales))
    of_rows = [np.zeros_like(own) for own in rows]
    for bag in range(len(batch.offsets) - 1):
        f, sample = divmod(bag, samples)
        t, table = features[f], tables[features[f]]
        kept = [
            i for i in range(*batch.offsets[bag : bag + 2]) if batch.ids[i] != table.padding_idx
        ]
        start = sum(tables[own].dim for own in features[:f])
        terms = scales[kept, None] * rows[t][batch.ids[kept]]
        for k, i in enumerate(kept):
            at = i if table.pooling == "none" else (sample, slice(start, start + table.dim))
            share = {"mean": 1 / len(kept), "sqrtn": len(kept) ** -0.5, "max": terms.argmax(0) == k}
            factor = share.get(table.pooling, 1)
            out[at] += factor * terms[k]
            of_rows[t][batch.ids[i]] += factor * scales[i] * dy[at]
            of_scales[i] = np.sum(factor * dy[at] * rows[t][batch.ids[i]])
    return out, of_rows, of_scales


LAYOUTS = {
    "mixed": [
        Table(7, 3, pooling="sum"),
        Table(5, 37, pooling="mean"),
        Table(4, 2, pooling="sqrtn"),
    ],
    "max": [Table(7, 3, pooling="max"), Table(5, 37, pooling="max"), Table(4, 1, pooling="max")],
    "padded": [
        Table(3, 3, pooling="mean", padding_idx=0),
        Table(5, 37, pooling="max", padding_idx=4),
        Table(1, 2, pooling="sum", padding_idx=0),
    ],
    "none": [Table(n, 5, pooling="none", padding_idx=p) for n, p in [(3, 1), (5, None), (1, 0)]],
}


@each_device
@pytest.mark.parametrize("update", ["backward", "step"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "dtype, tolerance", [("float64", 1e-12), ("float32", 1e-5), ("float16", 2e-2)]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pooling_and_padding_for_each_table(layout, dtype, tolerance, weighted, update):
    tables, features, rng = LAYOUTS[layout], [1, 0, 2, 1], np.random.default_rng(0)
    bags = EmbeddingBags(tables, features, learning_rate=0.5, dtype=dtype, update=update, seed=0)
    for samples, longest in [(6, 5), (1, 300), (3, 0), (0, 2)]:
        choices = [tables[t].rows for t in features]
        batch = draw_batch(rng, choices, samples, longest, weighted, "int32")
        rows = [wide(own) for own in bags.weights]
        dy = draw_gradient(rng, bags(*batch).shape) / 8
        want, of_rows, of_scales = reference(tables, features, rows, batch, dy)
        close(bags(*batch), want, tolerance)
        scales = array(batch.weights) if weighted else None
        if weighted:
            scales.attach_grad()
        close(train(bags, Batch(batch.ids, batch.offsets, scales), dy), want, tolerance)
        if update == "step":
            bags.step()
        if weighted:
            close(scales.grad, of_scales, tolerance)
        for own, before, gradient in zip(bags.weights, rows, of_rows, strict=True):
            close(own, before - 0.5 * gradient, tolerance)


@each_device
def test_max_passes_gradients_to_tables_and_clips_them():
    bags = EmbeddingBags([(3, 2)], pooling="max", optimizer=None, gradient_clipping=True)
    bags.weights[0] = [[-1, -5], [-2, -3], [-1, np.nan]]
    bags.weights[0].attach_grad()
    out = train(bags, ([1, 0, 0, 2, 1], [0, 3, 3, 5]), [[0.5, 7], [1, 1], [0.25, 0]])
    same(out, np.array([[-1, -3], [0, 0], [-1, np.nan]], "float32"))
    same(bags.weights[0].grad, np.array([[0.5, 0], [0, 1], [0.25, 0]], "float32"))


@each_device
def test_padding_does_not_hide_a_bad_id_or_move_its_position():
    bags = EmbeddingBags([Table(4, 2, padding_idx=0)])
    with refused(IndexError, r"indices\[3\], in feature 0, sample 1, is 4"):
        bags([0, 0, 1, 4], [0, 2, 4])


def test_a_padding_key_is_never_stored_and_quantised_bags_skip_it():
    bags = EmbeddingBags([Table(None, 2, padding_idx=-1, pooling="max")], optimizer="adam")
    train(bags, ([-1, 5, -1, -1], [0, 3, 4]))
    same(bags.keys(0), np.array([5]))
    codes = bags.quantize("int8")
    same(codes([-1, 5, -1], [0, 2, 3]), np.vstack([codes.rows(0, [5]), [[0, 0]]]).astype("f4"))


@each_device
@pytest.mark.parametrize(
    "settings",
    [{}, {"optimizer": "rowwise_adagrad", "weight_decay": 0.1, "weight_decay_mode": "decouple"}],
)
def test_a_rate_scale_is_another_learning_rate(settings):
    tables = [Table(6, 3, learning_rate_scale=scale) for scale in (0.25, 0, 1)]
    scaled = EmbeddingBags(tables, learning_rate=1, seed=0, **settings)
    plain = [EmbeddingBags([(6, 3)] * 3, learning_rate=r, seed=0, **settings) for r in (0.25, 0, 1)]
    batch = draw_batch(np.random.default_rng(0), [6] * 3)
    for bags in (scaled, *plain):
        train(bags, batch), train(bags, batch)
    for t, bags in enumerate(plain):
        same(scaled.weights[t], bags.weights[t].asnumpy())


def test_a_frozen_table_gains_no_keys_and_no_state():
    bags = EmbeddingBags([Table(None, 2, learning_rate_scale=0)], optimizer="adam")
    train(bags, ([1, 2], [0, 2]), [[np.nan, 1]])
    assert bags.stats(0)["rows"] == 0


@each_device
def test_ftrl_is_the_operator():
    settings, rng = {"lamda1": 0.3, "beta": 0.5}, np.random.default_rng(0)
    bags = EmbeddingBags(
        [(4, 37)], optimizer="ftrl", seed=0, learning_rate=0.2, weight_decay=0.1, **settings
    )
    weights, z, n = bags.weights[0].copy(), nd.zeros((4, 37)), nd.zeros((4, 37))
    for rate in (0.2, 0, 0.2, 0.1):
        dy, bags.learning_rate = draw_gradient(rng, (4, 37)) * (np.arange(37) % 9 > 0), rate
        train(bags, (range(4), range(5)), dy)
        nd.ftrl_update(weights, nd.array(dy), z, n, lr=rate, wd=0.1, out=weights, **settings)
    close(bags.weights[0], wide(weights), 1e-6)
    assert 0 < np.count_nonzero(wide(weights)) == np.count_nonzero(wide(bags.weights[0])) < 4 * 37


def test_unseen_keys_may_read_zeros_outside_recording():
    bags = EmbeddingBags([Table(None, 3, unseen="zeros")], seed=0)
    plain = EmbeddingBags([(None, 3)], seed=0)
    same(train(bags, ([1], [0, 1])), train(plain, ([1], [0, 1])).asnumpy())
    want = np.vstack([plain.rows(0, [1]), np.zeros((1, 3), "float32")])
    same(bags([1, 2], [0, 1, 2]), want), same(bags.rows(0, [1, 2]), want)
    assert not bags.quantize("int4")([2], [0, 1]).asnumpy().any()
    with autograd.record():
        same(bags([2], [0, 1]), plain.rows(0, [2]).asnumpy())


@pytest.mark.parametrize(
    "table, arguments, message",
    [
        (Table(3, 2, init="normal"), {}, r"tables\[0\]: `init` must be 'uniform', 'zeros', \("),
        (Table(3, 2, init=("normal", -1)), {}, "`init` must be given a number"),
        (Table(3, 2, init=("uniform", 1e5)), {"dtype": "float16"}, "`init` .* to 6.55e"),
        (Table(3, 2, pooling="min"), {}, "`pooling`"),
        (Table(3, 2, pooling="none"), {}, "either all tables have it or none"),
        (Table(3, 2, padding_idx=3), {}, "`padding_idx` is 3, but the table's ids are 0 to 2"),
        (Table(3, 2, padding_idx=-1), {}, "`padding_idx` is -1"),
        (Table(3, 2, learning_rate_scale=-1), {}, "`learning_rate_scale` must be finite"),
        (Table(3, 2, learning_rate_scale=2), {"optimizer": None}, "no effect with optimizer=None"),
        (Table(3, 2, capacity=2), {}, "`capacity` is 2, but that needs a growing table"),
        (Table(None, 2, capacity=0), {}, "`capacity` must be at least 1"),
        (Table(None, 2, evict="lfu"), {}, "no effect without a `capacity`"),
        (Table(None, 2, ttl=3, learning_rate_scale=0), {}, "no row is ever trained"),
        (Table(None, 2, unseen="nan"), {}, "`unseen`"),
    ],
)
def test_bad_settings_are_refused(table, arguments, message):
    with refused(ValueError, message):
        EmbeddingBags([table, (2, 2)], **arguments)


def test_keys_are_signed_xxh3_hashes():
    import pyarrow as pa

    texts = ["", "a", "héllo\0", "x" * 1000]
    keys = hash_keys(texts)
    assert keys[:2].view("uint64").tolist() == [0x2D06800538D394C2, 0xE6C632B61E964E1F]
    encoded = [text.encode() for text in texts]
    arrow = [pa.array(texts), pa.array(encoded), pa.array(texts).dictionary_encode()]
    arrow += [
        pa.chunked_array([texts[:1], texts[1:]]),
        pa.array(["-", *texts], pa.large_string())[1:],
    ]
    for values in (encoded, np.array(texts, object), *arrow):
        same(hash_keys(values), keys)
    same(hash_keys(np.array([["a"], [""]])), keys[[1, 0], None])
    same(hash_keys(np.array([b"a"])), keys[1:2]), same(hash_keys([]), keys[:0])


def test_only_text_is_hashed():
    import pyarrow as pa

    for values, shown in [
        (["a", 5], "5"),
        (pa.array(["a", None]), "None"),
        (pa.chunked_array([pa.array(["a", None]).dictionary_encode()]), "None"),
    ]:
        with refused(TypeError, f"item 1 is {shown}"):
            hash_keys(values)
    with refused(ValueError, "no UTF-8 form"):
        hash_keys(["\ud800"])
