"""Giant arrays whose rows get their first values on first use, against eager ones."""

import contextlib
import copy
import functools
import gc
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widend as mx
from support.helpers import MIB, refused, same
from widend import _parameter_files, autograd, nd
from widend._deferred import deferring, giant_size, is_pending
from widend._native import _fills, _runtime
from widend._registry import OPS

SHAPE = ROWS, WIDTH = 150_001, 7  # Just over the least giant, and no multiple of a block.
GIANT = (2**33 + 5, 6)
FAR = [0, 77, 2**31, 2**32 + 1, 2**33 + 4]
ROW = np.arange(1.0, WIDTH + 1)


@pytest.fixture(autouse=True, scope="module")
def address_space():
    gc.collect()  # Caught errors keep earlier tests' giants alive.
    yield
    gc.collect()


@contextlib.contextmanager
def giants_from(size):
    usual = giant_size()
    _fills.set_giant_size(size)
    try:
        yield
    finally:
        _fills.set_giant_size(usual)


def ids(values):
    return nd.array(values, dtype="int64")


def bits(array):
    return array.dtype, array.shape, array.asnumpy().tobytes()


class Custom(mx.init.Initializer):
    def __init__(self, fill):
        self.fill = fill

    def _init_weight(self, name, arr):
        self.fill(arr)


def initialized(init, shape=GIANT, dtype="float32"):
    array = nd.zeros(shape, dtype=dtype)
    (init if isinstance(init, mx.init.Initializer) else Custom(init))("weight", array)
    return array


def scaled(arr):
    arr[:] = nd.random.uniform(shape=arr.shape) * 0.1
    arr *= 0.5
    arr[0] = 0


def clipped_sum(arr):
    nd.random.normal(out=arr)
    arr[3] = 9
    nd.clip(arr + nd.random.uniform_like(arr), -1, 2, out=arr)


def truncated(arr):
    draws = nd.random.randn(*arr.shape)
    arr[:] = draws * (abs(draws) < 2)


def added_to_zeros(arr):
    arr[5] = 1
    arr += nd.arange(arr.shape[1], dtype=arr.dtype)
    arr[:] = 1 / (arr + nd.ones_like(arr)) ** 2


def row_of_ones(arr):
    arr[:] = np.ones(arr.shape[1])


INITS = {
    "uniform": mx.init.Uniform(),
    "normal": mx.init.Normal(),
    "xavier": mx.init.Xavier(),
    "msra": mx.init.MSRAPrelu(),
    "one": mx.init.One(),
    "number": mx.init.Constant(0.3),
    "row": mx.init.Constant(ROW),
    "scaled": scaled,
    "clipped_sum": clipped_sum,
    "truncated": truncated,
    "added_to_zeros": added_to_zeros,
    "broadcast": lambda arr: nd.array([ROW]).broadcast_to(arr.shape).copyto(arr),
    "randint": lambda arr: nd.random.randint(-9, 9, arr.shape).copyto(arr),
}
DTYPES = ["float32", "float64", "float16", "bfloat16"]


def sparse_rows(x, rows):
    rows = np.unique(rows)
    return nd.sparse.row_sparse_array((np.ones((len(rows), WIDTH)), rows), SHAPE, dtype=x.dtype)


def adam(x, rows):
    states = nd.zeros_like(x), nd.zeros_like(x)
    nd.adam_update(x, sparse_rows(x, rows), *states, lr=0.1, out=x)


def pulled(x, rows):
    store, out = mx.kv.create(), nd.zeros(SHAPE, dtype=x.dtype, stype="row_sparse")
    store.init(0, x)
    store.row_sparse_pull(0, out, row_ids=ids(rows))
    return out.data


def sparse_product(x, rows):
    csr = nd.sparse.csr_matrix((np.ones(len(rows)), rows, range(len(rows) + 1)), (len(rows), ROWS))
    return nd.dot(csr.astype(x.dtype), x)


def through_numpy(x, rows):
    np.asarray(x[rows[0]])[:] = 4


def saved(x, rows):
    _parameter_files.save("table.params", {"x": x})
    return _parameter_files.load("table.params")["x"]


# Each takes the array and some rows. A result of the array's shape takes its place.
PARTIAL = [
    lambda x, rows: nd.Embedding(ids(rows), x, *SHAPE, padding_idx=rows[0]),
    lambda x, rows: x.take(ids(rows)),
    lambda x, rows: x[ids(rows), 2:5],
    lambda x, rows: x[rows[0] : rows[0] + 300].sum(0),
    lambda x, rows: x[rows[0] :: -9001, ::2],
    lambda x, rows: x.reshape(-1)[rows[0]],
    lambda x, rows: nd.array(len(str(x))),
    lambda x, rows: x.__setitem__(ids(rows), ROW),
    lambda x, rows: x.__setitem__(slice(rows[0], rows[0] + 200), 0),
    lambda x, rows: x.__setitem__((slice(rows[0], None, 9001), 3), 5),
    lambda x, rows: x[rows[0]].__imul__(3),
    lambda x, rows: nd.sgd_update(x, sparse_rows(x, rows), lr=0.5, wd=0.1, out=x),
    lambda x, rows: nd.sgd_update(x, sparse_rows(x, rows), lr=0.5),
    lambda x, rows: x.copy(),
    lambda x, rows: x.copyto(mx.cpu(1)).copyto(mx.cpu()),
    lambda x, rows: x.copyto(initialized(mx.init.Normal(), SHAPE, x.dtype)),
    lambda x, rows: x.astype(DTYPES[rows[0] % 4]),
    lambda x, rows: x.__imul__(0.75),
    lambda x, rows: 2.7 - x,
    lambda x, rows: copy.deepcopy(x),
    lambda x, rows: pickle.loads(pickle.dumps(x)),
    adam,
    pulled,
    sparse_product,
    through_numpy,
    saved,
]


def plainly_saved(x):
    nd.save("plain.params", x)
    return nd.load("plain.params")[0]


WHOLE = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x.sum(0),
    lambda x: x[:, 2],
    lambda x: nd.dot(x, x, transpose_a=True),
    lambda x: x.tostype("row_sparse").data,
    lambda x: nd.concat(x, x),
    lambda x: nd.sgd_update(x, x.ones_like(), lr=1, out=x),
    lambda x: nd.from_dlpack(x.to_dlpack_for_read()),
    lambda x: nd.softmax(x),
    lambda x: x.__setitem__(slice(1, None), 0) or x,
    lambda x: x.__setitem__(slice(None), 0) or x,
    plainly_saved,
]


def history(seed, defers):
    rng, results = np.random.default_rng(seed), []
    mx.random.seed(seed)
    with giants_from(2**20 if defers else 2**62):
        x = initialized([*INITS.values()][seed % len(INITS)], SHAPE, DTYPES[seed % 4])
        for access in rng.permutation(PARTIAL)[:8]:
            result = access(x, [*rng.integers(ROWS, size=5).tolist(), ROWS - 1])
            if result is not None and result.shape == SHAPE:
                x = result
            elif result is not None:
                results.append(bits(result))
            assert is_pending(x) == defers
        return results, bits(WHOLE[rng.integers(len(WHOLE))](x)), _runtime.random_state()


@pytest.mark.parametrize(
    "seeds", [range(26), pytest.param(range(26, 400), marks=pytest.mark.exhaustive)], ids=str
)
def test_any_use_gives_the_bits_of_an_eager_fill(seeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [seed for seed in seeds if history(seed, True) != history(seed, False)] == []


@pytest.mark.parametrize("use", WHOLE)
def test_a_use_of_the_whole_fills_it(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with giants_from(2**20):
        x = initialized(mx.init.Constant(ROW), SHAPE)
        assert is_pending(x)
        assert bits(use(x)) == bits(use(nd.array(np.broadcast_to(ROW, SHAPE))))


@pytest.mark.parametrize(
    "name",
    ["gamma", "exponential", "poisson", "negative_binomial", "generalized_negative_binomial"],
)
def test_other_samplers(name):
    def draws(size):
        mx.random.seed(1)
        with giants_from(size):
            x = initialized(lambda arr: getattr(nd.random, name)(out=arr), SHAPE)
        return is_pending(x), bits(x[ids([0, 999, ROWS - 1])]), _runtime.random_state()

    (is_deferred, *deferred), (is_eager_deferred, *eager) = draws(2**20), draws(2**62)
    assert is_deferred and not is_eager_deferred and deferred == eager


@pytest.mark.exhaustive
def test_every_operator_that_stays_pending_gives_the_same_bits():
    with giants_from(2**20):
        lazy = initialized(mx.init.Uniform(2), SHAPE)
        eager, tried = nd.array(lazy.asnumpy()), 0
        for op in set(OPS.values()):
            for others in ([], [nd.array([2])], [nd.array(ROW)]):
                try:
                    specs = op._infer(lazy, *others)
                    if [spec[0] for spec in specs] != [SHAPE] or op.__name__.startswith("_"):
                        continue
                    result = op(lazy.copy(), *others)
                except mx.MXNetError:
                    continue
                if isinstance(result, nd.NDArray) and is_pending(result):
                    assert bits(result) == bits(op(eager, *others)), op
                    tried += 1
    assert tried > 80


def test_only_initializers_defer_and_only_for_giants():
    assert not is_pending(initialized(mx.init.One(), SHAPE))
    with refused(MemoryError, "out of memory"):
        nd.random.uniform(shape=(2**36, 16))


@pytest.mark.parametrize("init", [mx.init.Uniform(), scaled, clipped_sum, row_of_ones])
def test_a_giant_costs_its_touched_rows(init):
    held = _runtime.storage_use()[1]
    x = initialized(init)
    rows = x[ids(FAR)]
    x[FAR[3]] += 1
    rows[3] += 1
    for other in (x.copy(), x.astype("float64"), x.copyto(mx.cpu(1)), copy.deepcopy(x)):
        same(other[ids(FAR)].asnumpy(), rows.asnumpy().astype(other.dtype))
    assert rows.asnumpy()[1:].any(1).all() and _runtime.storage_use()[1] - held < MIB


@pytest.mark.parametrize(
    "work",
    [
        lambda x: x.asnumpy(),
        lambda x: x.sum(),
        lambda x: x[:, 0].sum(),
        lambda x: x.tostype("row_sparse"),
        lambda x: np.asarray(x),
        lambda x: x.to_dlpack_for_read(),
        lambda x: nd.save(os.devnull, x),
        lambda x: x.__setitem__(slice(1, None), 0),
        lambda x: nd.random.normal(out=x),
    ],
)
def test_what_memory_cannot_hold_is_refused(work):
    x = initialized(mx.init.Constant(2), (2**36, 16))
    x[0] = 5
    with refused(MemoryError, "out of memory"):
        work(x)
    same(x[[0, 1, -1], 0], [5, 2, 2])


@pytest.mark.parametrize("rand_type", ["uniform", "normal"])
def test_orthogonal_columns_of_a_giant_have_their_length(rand_type):
    rows, seen = 2**36, 2**16
    table = initialized(mx.init.Orthogonal(3, rand_type), (rows, 16))
    part = table[rows - seen :].asnumpy().astype("float64")
    assert is_pending(table)
    np.testing.assert_allclose(part.T @ part * (rows / seen), 9 * np.eye(16), atol=0.2)


def test_orthogonal_is_refused_with_a_way_out():
    with refused(MemoryError, r"Orthogonal: each row of weight depends .* Normal\("):
        initialized(mx.init.Orthogonal(), (2**30, 2**10))


def test_a_long_formula_is_worked_out():
    with giants_from(2**20):
        x = initialized(mx.init.Constant(ROW), SHAPE)
        for _ in range(40):
            x += 1
    assert not is_pending(x)
    same(x[-1], (ROW + 40).tolist())


def test_an_array_that_numpy_holds_is_filled_at_once():
    x = nd.zeros(SHAPE)
    shared = np.asarray(x)
    with giants_from(2**20):
        mx.init.One()("weight", x)
    assert shared.all()


def test_a_refused_copy_changes_nothing():
    gc.collect()
    source, target = initialized(mx.init.One()), initialized(mx.init.Constant(2))
    source[ids(np.arange(2000) * 2**20)] = 3
    mx.storage.configure(memory_limit=_runtime.storage_use()[1] + 4 * MIB)
    try:
        with refused(MemoryError, "out of memory"):
            source.copyto(target)
    finally:
        mx.storage.configure()
    same(target[[0, 1], 0], [2, 2])


def test_spilling_keeps_what_was_filled_and_what_was_not(tmp_path):
    with giants_from(2**20):
        x = initialized(mx.init.Constant(ROW), (8 * ROWS, WIDTH))
    x[9] = 0
    gc.collect()
    mx.storage.configure(memory_limit=_runtime.storage_use()[1] + 8 * MIB, spill_dir=tmp_path)
    try:
        same(x[: 6 * ROWS].min(0), [0] * WIDTH)
        assert _runtime.storage_use()[2] > 0 and is_pending(x)
        same(x.sum(0), (ROW * (8 * ROWS - 1)).tolist())
    finally:
        mx.storage.configure()


def test_threads_that_fill_and_write_the_same_pages_lose_nothing():
    x, starts = initialized(mx.init.One()), np.arange(400) * 2**24

    def work(thread):
        for part in np.split(starts + thread, 20):
            x[ids(part)] = x[ids(part)] + thread

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    same(x[ids(starts[:, None] + np.arange(5))][..., 0], [[1, 2, 3, 4, 1]] * len(starts))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_the_same_values():
    x = initialized(mx.init.Normal())
    want = bits(x.copy()[ids(FAR)])
    if (child := os.fork()) == 0:
        os._exit(bits(x[ids(FAR)]) != want)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    "optimizer, dtype",
    [
        (functools.partial(mx.optimizer.SGD, momentum=0.9), "float32"),
        (functools.partial(mx.optimizer.SGD, momentum=0.9, multi_precision=True), "float16"),
        (mx.optimizer.Adam, "float32"),
        (mx.optimizer.Adam, "bfloat16"),
        (mx.optimizer.AdaGrad, "float32"),
        (mx.optimizer.Ftrl, "float32"),
    ],
)
def test_training_and_its_states_cost_the_touched_rows(optimizer, dtype):
    giant = initialized(mx.init.Uniform(), dtype=dtype)
    small = giant[ids(FAR)]
    for table, rows in ((giant, FAR), (small, range(len(FAR)))):
        table.attach_grad(stype="row_sparse")
        updater = mx.optimizer.get_updater(optimizer(learning_rate=0.1))
        for _ in range(2):
            with autograd.record():
                loss = nd.Embedding(ids(rows), table, *table.shape) ** 2
            loss.backward()
            updater(0, table.grad, table)
            states = updater.get_states()
            assert len(states) < MIB
            updater.set_states(states)
    assert bits(giant[ids(FAR)]) == bits(small)


def test_copies_of_giant_zeros_stay_lazy_where_fills_are_deferred():
    x = nd.zeros(GIANT)
    x[FAR[3]] = 2
    with deferring():
        half = x.astype("float16").copyto(mx.cpu(1))
    assert not is_pending(half)
    same(half.tostype("row_sparse").indices, [FAR[3]])
