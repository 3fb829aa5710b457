"""EmbeddingBags: lookups, their arguments and their errors."""

import numpy as np
import pytest

import widend as mx
from support.bags import POOLINGS, Batch, Twins, close, draw_batch, train, wide
from support.helpers import FLOATS, array, numpy_dtype, refused, same
from widend import autograd, nd
from widend.embedding import EmbeddingBags

pytestmark = pytest.mark.each_device
TOLERANCE = {"float64": 1e-13, "float32": 1e-6, "float16": 1e-3, "bfloat16": 8e-3}


def test_a_worked_example():
    bags = EmbeddingBags([(3, 2), (2, 1)], [0, 0, 1])
    bags.weights[0][:] = [[1], [2], [3]]
    bags.weights[1] = [[10], [20]]
    out = bags([0, 2, 2, 1, 0, 1], [0, 3, 3, 4, 5, 6, 6])
    same(out, np.array([[7, 7, 2, 2, 20], [0, 0, 1, 1, 0]], "float32"))
    assert out.context == mx.current_context()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("weighted", [False, True])
def test_features_share_tables_in_any_order(dtype, pooling, weighted):
    tables = [(9, 12), (1, 12), (300, 12)] if pooling == "none" else [(9, 12), (1, 1), (300, 37)]
    twins = Twins(tables, [2, 0, 1, 0, 2], pooling, dtype=dtype)
    for ids in ("int32", "int64"):
        batch = draw_batch(np.random.default_rng(0), [300, 9, 1, 9, 300], 7, 9, weighted, ids)
        out = twins.bags(*batch)
        assert out.dtype == numpy_dtype(dtype)
        close(out, twins.forward(batch), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_width(dtype):
    widths = [*range(1, 74), 127, 128, 129, 300, 1024, 1031]
    twins = Twins([(5, width) for width in widths], pooling="mean", dtype=dtype)
    batch = draw_batch(np.random.default_rng(1), [5] * len(widths), 3, 4, weighted=True)
    close(twins.bags(*batch), twins.forward(batch), TOLERANCE[dtype])


@pytest.mark.parametrize("pooling", POOLINGS)
def test_bags_of_every_length(pooling):
    lengths = [0, 1, 255, 256, 257, 0, 512, 513, 3, 5000, 1, 1024, 1025, 0]
    rng = np.random.default_rng(2)
    ids = rng.integers(0, 40, sum(lengths))
    twins = Twins([(40, 11)], [0, 0], pooling)
    for weights in (None, rng.integers(-8, 9, len(ids)) / 8):
        batch = Batch(ids, np.cumsum([0, *lengths]), weights)
        close(twins.bags(*batch), twins.forward(batch), 2e-5)


@pytest.mark.cpu_only
def test_a_bag_may_have_more_ids_than_float32_counts():
    bags = EmbeddingBags([(1, 2)])
    bags.weights[0][:] = 1
    count = 2**24 + 2**20
    same(bags(np.zeros(count, "int32"), [0, count]), [[count, count]])


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("offsets", [[0], [0, 0, 0, 0, 0]])
def test_a_batch_without_ids(pooling, offsets):
    bags = EmbeddingBags([(4, 3), (5, 3)], pooling=pooling, optimizer="adam")
    before = bags.weights[0].asnumpy()
    out = train(bags, ([], offsets, []))
    same(out, np.zeros((0, 3) if pooling == "none" else (len(offsets) // 2, 6), "float32"))
    same(bags.weights[0], before)


def test_inputs_of_every_kind_are_read_alike_and_left_alone():
    bags = EmbeddingBags([(9, 4)], learning_rate=0)
    ids, offsets, weights = np.array([8, 0, 3, 3]), np.array([0, 1, 4]), np.array([1, 2, 0.5, -1])
    want = bags(ids, offsets, weights).asnumpy()

    def read_only(values):
        values = values.copy()
        values.flags.writeable = False
        return values

    forms = [
        array,
        read_only,
        np.ndarray.tolist,
        lambda values: np.repeat(values, 2)[::2],
        lambda values: values.astype(values.dtype.newbyteorder()),
        lambda values: values.astype("uint8" if values.dtype == int else "float16"),
    ]
    for form in forms:
        given = [form(values) for values in (ids, offsets, weights)]
        same(train(bags, given), want)
        for after, before in zip(given, (ids, offsets, weights), strict=True):
            same(wide(after), wide(before))


def test_the_caller_may_reuse_its_arrays_before_backward():
    bags = EmbeddingBags([(4, 1)], init="zeros", learning_rate=1)
    ids, offsets, weights = array([1, 2]), np.array([0, 2]), array([3, 5], "float32")
    with autograd.record():
        out = bags(ids, offsets, weights)
    ids[:], offsets[:], weights[:] = 99, -1, 0
    out.backward()
    same(bags.weights[0], [[0], [-3], [-5], [0]])


def test_rows_are_copies_in_the_shape_of_their_ids():
    bags = EmbeddingBags([(3, 1), (6, 2)])
    table, ids = bags.weights[1].asnumpy(), np.array([[5, 0, 5]])
    rows = bags.rows(-1, ids)
    same(rows, table[ids])
    rows[:] = 0
    same(bags.rows(1, 4), table[4])
    same(bags.rows(1, np.zeros((0, 3), int)), np.zeros((0, 3, 2), "float32"))
    same(bags.weights[1], table)
    with refused(IndexError, "position 1 is 6, but table 1 has 6 rows"):
        bags.rows(1, [0, 6])
    with refused(IndexError, "no table 2 among 2"):
        bags.rows(2, [0])
    assert [weights.shape for weights in bags.weights] == [(3, 1), (6, 2)]


OFFSETS = [0, 1, 2, 2, 4]


@pytest.mark.parametrize("pooling", ["sum", "none"])
@pytest.mark.parametrize(
    "arguments, kind, message",
    [
        (([0, 0, 0, 7], OFFSETS), IndexError, "feature 1, sample 1, is 7, but table 0 has 7 rows"),
        (([0, -1, 0, 9], OFFSETS), IndexError, "feature 0, sample 1, is -1, but table 1 has 9"),
        (([2**32, 0, 0, 0], OFFSETS), IndexError, "feature 0, sample 0, is 4294967296"),
        (([0] * 4, [1, 1, 2, 2, 4]), ValueError, "start of feature 0, sample 0, is 1, but must"),
        (([0] * 4, [0, 1, 3, 2, 4]), ValueError, "feature 1, sample 0, is 2, but .* starts at 3"),
        (([0] * 4, [0, -1, 2, 2, 4]), ValueError, "feature 0, sample 0, is -1"),
        (([0] * 4, [0, 1, 2**40, 2, 4]), ValueError, f"feature 0, sample 1, is {2**40}"),
        (([0] * 4, [0, 1, 2, 2, 3]), ValueError, "feature 1, sample 1, is 3, .* indices, 4"),
        (([0] * 4, [0, 1, 2, 2, 5]), ValueError, "feature 1, sample 1, is 5, .* only 4"),
        (([0] * 4, [0, 2, 3, 4]), ValueError, "4 entries, but 2 features"),
        (([0] * 4, []), ValueError, "0 entries"),
        (([0] * 4, [0]), ValueError, "must be the number of indices, 4"),
        (([[0, 0], [0, 0]], OFFSETS), ValueError, r"`indices` must have one axis.*\(2, 2\)"),
        (([0.0] * 4, OFFSETS), TypeError, "`indices` must hold integers"),
        (([2**63, 0, 0, 0], OFFSETS), ValueError, "does not fit in int64"),
        ((np.full(4, 2**63, "uint64"), OFFSETS), ValueError, r"view\('int64'\)"),
        ((None, OFFSETS), TypeError, "`indices`"),
        (([0] * 4, OFFSETS, [1.0]), ValueError, r"`per_sample_weights` has shape \(1,\)"),
        (([0] * 4, OFFSETS, ["a"] * 4), TypeError, "`per_sample_weights` must hold real"),
    ],
)
def test_a_bad_batch_is_named_and_changes_nothing(arguments, kind, message, pooling):
    bags = EmbeddingBags([(7, 2), (9, 2)], [1, 0], pooling)
    before = [table.asnumpy() for table in bags.weights]
    with refused(kind, f"^EmbeddingBags: .*{message}"):
        train(bags, arguments)
    for table, old in zip(bags.weights, before, strict=True):
        same(table, old)


def test_the_first_bad_id_of_a_large_batch_is_the_one_named():
    ids = np.zeros(300_000, "int32")
    ids[[123_456, 299_999]] = 5, 6
    with refused(IndexError, r"indices\[123456\], in feature 0, sample 123, is 5"):
        EmbeddingBags([(5, 2)])(ids, np.arange(0, 300_001, 1000))


def test_float_ids_are_refused():
    with refused(TypeError, "int32 or int64, not float32; create it with dtype='int64'"):
        EmbeddingBags([(5, 2)])(nd.array([1]), [0, 1])


@pytest.mark.parametrize(
    "arguments, kind, message",
    [
        ({"tables": []}, ValueError, "at least one"),
        ({"tables": 5}, TypeError, "`tables` must be a list"),
        ({"tables": (5, 2)}, TypeError, r"tables\[0\] must be \(rows, dim\)"),
        ({"tables": [(-1, 2)]}, ValueError, "at least 1"),
        ({"tables": [(5, 0)]}, ValueError, "at least 1"),
        ({"tables": [(5, 2.5)]}, (TypeError, ValueError), r"tables\[0\]"),
        ({"tables": [(2**62, 8)], "init": "zeros"}, (ValueError, MemoryError), "EmbeddingBags"),
        ({"tables": [(2**40, 8)]}, MemoryError, "table 0: out of"),
        ({"feature_table_map": [0, 2]}, ValueError, r"feature_table_map\[1\] is 2"),
        ({"feature_table_map": [1, 1]}, ValueError, "no feature .* uses table 0"),
        ({"pooling": "min"}, ValueError, "`pooling`.*sqrtn"),
        ({"pooling": "none"}, ValueError, "one width"),
        ({"optimizer": "adamw"}, ValueError, "`optimizer`.*partial_rowwise_lamb"),
        ({"dtype": "int8"}, TypeError, "`dtype` must be float32"),
        ({"init": "ones"}, ValueError, "`init`"),
        ({"seed": 1.5}, TypeError, "`seed` must be an integer"),
        ({"learning_rate": 1e39}, ValueError, "`learning_rate` must be finite"),
        ({"learning_rate": float("nan")}, ValueError, "`learning_rate` must be finite"),
        ({"optimizer": "adam", "beta1": 1}, ValueError, "`beta1` must be .* below 1"),
        ({"weight_decay": 0.1}, ValueError, "`weight_decay` .* no effect with optimizer='sgd'"),
        ({"optimizer": "adagrad", "max_norm": 1}, ValueError, "`max_norm` .* no effect"),
        ({"optimizer": "lamb", "momentum": 0.9}, ValueError, "`momentum` .* no effect"),
        ({"optimizer": "lars", "eps": 1e-8}, ValueError, "`eps` .* no effect"),
        ({"optimizer": "rowwise_adagrad", "weight_decay": 1}, ValueError, "unless weight_decay_m"),
        ({"optimizer": None, "learning_rate": 1}, ValueError, "no effect with optimizer=None"),
        ({"max_gradient": 2}, ValueError, "without gradient_clipping"),
        ({"stochastic_rounding": True}, ValueError, "no effect on float32 tables"),
    ],
)
def test_bad_settings_are_refused(arguments, kind, message):
    with refused(kind, message):
        EmbeddingBags(**{"tables": [(5, 2), (5, 3)], **arguments})


# ---- Initial values ----


def documented_initial_value(seed, table, row, column, width):
    """The formula in docs/embedding-bags.md, for float32."""

    def mix(x):
        x %= 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    golden = 0x9E3779B97F4A7C15
    high, low = divmod(mix(mix(mix(seed) + (table + 1) * golden) + (row + 1) * golden), 2**32)
    x = (low + column * 0x9E3779B9) % 2**32
    x = (x ^ x >> 16) * 0x7FEB352D % 2**32
    x = (x ^ x >> 15 ^ high) * 0x846CA68B % 2**32
    x ^= x >> 16
    bound = np.float32(width**-0.5)
    bound = np.nextafter(bound, np.float32(0)) if float(bound) > width**-0.5 else bound
    return np.float32((x - 2**32 * (x >> 31)) >> 7 | 1) * (bound * np.float32(2**-24))


def test_initial_values_never_change():
    """Saved growing tables make their unseen keys' rows from these."""
    bags = EmbeddingBags([(2, 3), (4, 1030)], seed=2**64 - 7)
    for t, (rows, width) in enumerate([(2, 3), (4, 1030)]):
        want = [
            [documented_initial_value(2**64 - 7, t, row, c, width) for c in range(width)]
            for row in range(rows)
        ]
        same(bags.weights[t], np.array(want))
    pinned = EmbeddingBags([(2, 2)], seed=1).weights[0].asnumpy()
    assert pinned.tobytes().hex() == "6602a23db9aeeabe09b07f3d5b830fbe"


@pytest.mark.parametrize("dtype", FLOATS)
def test_initial_values_are_uniform_and_independent(dtype):
    bags = EmbeddingBags([(4000, 48), (4000, 48)], dtype=dtype, seed=0)
    first, second = (wide(table) * 48**0.5 for table in bags.weights)
    assert 0.99 < np.abs(first).max() <= 1
    counts = np.histogram(first, 8, (-1, 1))[0]
    assert np.abs(counts / counts.mean() - 1).max() < 0.03
    for a, b in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01


def test_without_a_seed_one_is_drawn_from_the_random_stream():
    mx.random.seed(3)
    first, second = (EmbeddingBags([(5, 4)]).weights[0].asnumpy() for _ in range(2))
    mx.random.seed(3)
    with refused(ValueError, "feature_table_map"):
        EmbeddingBags([(5, 4)], [1])
    same(EmbeddingBags([(5, 4)]).weights[0], first)
    assert not (first == second).any()
