"""Operators on sharded arrays, against the same calls on whole ones."""

import itertools
import operator
import zlib

import numpy as np
import pytest

import widend as mx
from support.helpers import array, numpy_dtype, refused, same
from support.meshes import LAST, RANKS, counted, mappings, mesh_of, sent_by, sharded
from support.op_table import OPS
from support.op_table.rows import listed
from widend import _registry, autograd, dist, nd
from widend.dist import _calls, _operators

ON_ARRAYS = [op for op in OPS if any(sample.inputs for sample in op.samples)]


def has_rule(op):
    return _registry.OPS.get(op.name, None) in _operators.HANDLERS


def spread(op, inputs, rng):
    """Each input in a layout drawn at random. One that is to be csr stays whole."""
    arrays = []
    for i, values in enumerate(inputs):
        choices = mappings(min(values.ndim, 5))
        mapping = [*choices[rng.integers(len(choices))], *[-1] * (values.ndim - 5)]
        whole = (op.stype or {}).get(i) == "csr" or (i and rng.random() < 0.1)
        arrays.append(array(values) if whole else sharded(values, mapping))
    return arrays


def outcome(op, sample, arrays, differentiates):
    """The results, and then the gradients."""
    mx.random.seed(5)
    pairs = zip(arrays, sample.inputs, strict=True)
    variables = [x for x, given in pairs if differentiates and isinstance(given, tuple)]
    for variable in variables:
        variable.attach_grad()
    with autograd.record(False) if variables else autograd.pause():
        results = listed(op.function(nd)(*arrays, **sample.params))
    if variables:
        rng = np.random.default_rng(1)
        autograd.backward(results, [array(rng.normal(size=y.shape), y.dtype) for y in results])
    return [x.asnumpy() for x in results + [variable.grad for variable in variables]]


@pytest.mark.parametrize("op", ON_ARRAYS, ids=str)
def test_each_operator_gives_the_unsharded_values_and_gradients(op):
    rng = np.random.default_rng([zlib.crc32(op.name.encode()), RANKS])
    samples = [s for s in op.samples if s.inputs and s.params.get("stype") != "csr"]
    usual = "float64" if "float64" in op.dtypes else op.dtypes[0]
    tries = [(sample, usual) for sample in samples] * 3 if has_rule(op) else [(samples[0], usual)]
    tries += [
        (samples[i % len(samples)], dtype) for i, dtype in enumerate(op.dtypes) if has_rule(op)
    ]
    for sample, dtype in tries:
        inputs = op.draw(sample, numpy_dtype(dtype))
        differentiates = op.differentiable and dtype == "float64"
        want = outcome(op, sample, [array(x) for x in inputs], differentiates)
        arrays = spread(op, inputs, rng)
        print(sample, dtype, arrays)
        tolerance = {"float64": 1e-11, "float32": 1e-5, "float16": 2e-2, "bfloat16": 1e-1}.get(
            dtype, 0
        )
        for got, own in zip(outcome(op, sample, arrays, differentiates), want, strict=True):
            same(got, own, max(tolerance, 1e-6 * (own.dtype == "f4")))


@pytest.mark.parametrize("op", [op for op in ON_ARRAYS if has_rule(op) and op.errors], ids=str)
def test_what_is_refused_whole_is_refused_sharded(op):
    rng = np.random.default_rng(RANKS)
    for sample, *kind, _ in op.errors:
        for _ in range(2):
            with refused(kind[0] if kind else ValueError, None):
                op.function(nd)(*spread(op, op.draw(sample, "float32"), rng), **sample.params)


@pytest.mark.each_device
def test_pythons_operators_and_methods():
    a, b = counted(5, 3), counted(3) + 1
    names = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ]
    for name, mapping in itertools.product(names, [(0, 1), (-1, 0)]):
        function = getattr(operator, name)
        for own, plain in [(sharded(b, [1]), array(b)), (array(b), array(b)), (2, 2)]:
            same(function(sharded(a, mapping), own), function(array(a), plain).asnumpy())
            same(function(own, sharded(a, mapping)), function(plain, array(a)).asnumpy())
    x = before = sharded(a, [0, 1])
    x += sharded(a, [1, 0])
    x *= 2
    x -= array(b)
    assert x is before and x.dims_mapping == (0, 1)
    same(x, 4 * a - b)
    same(-abs(x).T @ x, -abs(4 * a - b).T @ (4 * a - b))
    assert float(x.max()) == (4 * a - b).max() and len(x) == 5
    same(
        np.asarray(nd.concatenate([x, x]).reshape(10, 3, 1).astype("int32")),
        np.tile(4 * a - b, (2, 1))[..., None].astype("i4"),
    )


def test_results_have_the_layouts_of_the_rules():
    x, w = sharded(counted(4, 6), [0, -1]), sharded(counted(6, 2), [1, -1])
    assert nd.dot(x, w).spec == dist.Spec((4, 2), [0, -1], [1])
    assert nd.dot(x, w).T.spec == dist.Spec((2, 4), [-1, 0], [1])
    assert nd.relu(nd.dot(x, w)).spec == dist.Spec((4, 2), [0, -1])
    assert x.min(0).spec == dist.Spec((6,), [-1], [0], "min")
    assert x.softmax(axis=0).dims_mapping == (-1, -1) and x.softmax().dims_mapping == (0, -1)
    assert x.reshape(4, 2, 3).dims_mapping == (0, -1, -1)
    # Above two axes, dot is no matmul: it contracts the first axis of its right operand.
    cube = sharded(counted(6, 6, 6), [1, 0, -1])
    assert nd.dot(cube.transpose(), cube).spec == dist.Spec((6,) * 4, [-1, 0, -1, -1], [1])
    assert nd.batch_dot(cube, cube).spec == dist.Spec((6,) * 3, [1, 0, -1])


def test_in_a_conflict_the_smaller_array_moves():
    large, small = sharded(counted(8, 8), [-1, 0]), sharded(counted(8), [1])
    assert (small + large).dims_mapping == (large + small).dims_mapping == (-1, 0)


def test_reductions_see_through_ties_nan_and_zeros():
    values = np.array([[0, 0, 0, 3, 0], [2, 2, 1, 2, 2], [1, np.nan, 1, 1, 1.0]])
    for name in ["max", "min", "prod", "norm", "mean"]:
        results = []
        for x in (sharded(values, [-1, 0], mesh_of(RANKS)), array(values)):
            x.attach_grad()
            with autograd.record():
                y = getattr(nd, name)(x, axis=1)
            y.backward()
            results.append((y.asnumpy(), x.grad.asnumpy()[:2]))
        for got, want in zip(*results, strict=True):
            same(got, want, 1e-12)


def test_out_may_be_in_any_layout_and_a_misfit_changes_nothing():
    a = counted(4, 3)
    for out in [array(a * 0), *(sharded(a * 0, mapping) for mapping in mappings(2))]:
        assert nd.square(sharded(a, [0, 1]), out=out) is out
        same(out, a * a)
        nd.dot(sharded(a, [-1, 0]), array(np.eye(3)), out=out)
        with refused(ValueError, "`out` has shape"):
            nd.square(sharded(a[:3], [0, 1]), out=out)
        with refused(TypeError, "`out` is float64"):
            nd.sum(sharded(a[None].astype("f4"), [0, 1, -1]), axis=0, out=out)
        same(out, a)


def test_the_fallback_warns_before_it_gathers_something_large(monkeypatch):
    x = sharded(counted(8, 8), [0, -1], mesh_of(RANKS))
    same(nd.flip(x, 0), counted(8, 8)[::-1])
    monkeypatch.setattr(_calls, "_LARGE_BYTES", 512)
    if RANKS > 1:
        with pytest.warns(dist.GatherWarning, match=r"no layout rule.*\(8, 8\)") as caught:
            nd.flip(x, 0)
        assert caught[0].filename == __file__


LOOKUPS = {
    "batch": ((0, 1), (-1, -1)),
    "row": ((-1, -1), (0, -1)),
    "column": ((-1, -1), (-1, 0)),
    "batch and row": ((1, -1), (0, -1)),
    "batch and column": ((-1, 0), (-1, 1)),
    "row and column": ((-1, -1), (1, 0)),
    "conflict": ((0, 1), (0, 1)),
}


@pytest.mark.parametrize("layouts", LOOKUPS.values(), ids=LOOKUPS)
@pytest.mark.parametrize("padding", [None, -1, 2**32])
def test_a_giant_table_trains_where_it_lies(layouts, padding):
    rows, mesh = 2**33 + 5, mesh_of()
    ids = np.array([[0, 2**32, 7], [2**33 + 4, 2**32 + 3, 0], [2**32, 2**31, 2**32 + 2]])
    table, whole = dist.zeros((rows, 3), mesh, layouts[1]), nd.zeros((rows, 3))
    for weight, data in [(table, sharded(ids, layouts[0])), (whole, array(ids))]:
        weight.attach_grad(stype="row_sparse")
        optimizer = mx.optimizer.get_updater(mx.optimizer.Adam(learning_rate=0.1))

        def step(weight=weight, data=data, optimizer=optimizer):
            with autograd.record():
                out = nd.Embedding(data, weight, rows, 3, sparse_grad=True, padding_idx=padding)
                loss = ((out - array(counted(3, 3, 3), "f4")) ** 2).sum()
            loss.backward()
            optimizer(0, weight.grad, weight)

        assert sent_by(step, mesh)[1] < 4096
        step()
    assert (table.grad.stype, table.grad.dims_mapping) == ("row_sparse", layouts[1])
    same(table.grad.gather().indices, whole.grad.indices.asnumpy())
    same(table.grad.gather().data, whole.grad.data.asnumpy(), 1e-6)
    same(table[ids], whole[ids].asnumpy(), 1e-6)
    assert whole[ids].asnumpy().any()


@pytest.mark.each_device
@pytest.mark.parametrize("name", sorted(mx.optimizer.Optimizer.opt_registry))
def test_a_model_trains_as_the_unsharded_one_does(name):
    rng = np.random.default_rng(0)
    ids, start = (
        rng.integers(0, 11, (7, 2)),
        [rng.normal(size=s) for s in [(11, 4), (5, 8), (5, 1)]],
    )

    def trained(data, weights):
        update = mx.optimizer.get_updater(mx.optimizer.create(name))
        for i, weight in enumerate(weights):
            weight.attach_grad(stype=None if i else "row_sparse")
        for _ in range(2):
            mx.random.seed(1)
            with autograd.record():
                hidden = nd.Dropout(
                    nd.Embedding(data, weights[0], 11, 4, sparse_grad=True).flatten(), 0.25
                )
                scores = nd.FullyConnected(hidden, weights[1], weights[2].reshape(-1), num_hidden=5)
                loss = -nd.pick(scores.log_softmax(), data[:, 0] % 5).mean()
            loss.backward()
            for i, weight in enumerate(weights):
                update(i, weight.grad, weight)
        return [weight.asnumpy() for weight in weights]

    weights = [sharded(start[0], [0, -1]), sharded(start[1], [-1, 0]), array(start[2])]
    for got, want in zip(
        trained(sharded(ids, [1, -1]), weights),
        trained(array(ids), [*map(array, start)]),
        strict=True,
    ):
        same(got, want, 1e-9)


def test_a_16_bit_table_trains_through_a_sharded_master():
    results = []
    for table in (sharded(counted(9, 2, dtype="f2"), [0, 1]), array(counted(9, 2), "f2")):
        table.attach_grad(stype="row_sparse")
        update = mx.optimizer.get_updater(
            mx.optimizer.SGD(0.5, multi_precision=True, learning_rate=1)
        )
        for _ in range(2):
            with autograd.record():
                out = nd.Embedding(array([8, 0, 8]), table, 9, 2)
            out.backward()
            update(0, table.grad, table)
        results.append(table.asnumpy())
    same(*results)
    assert results[0][8, 0] == 17 - 5


def test_grad_gives_sharded_gradients_and_add_accumulates():
    x = sharded(counted(5, 2), [0, -1])
    x.attach_grad("add")
    for _ in range(2):
        with autograd.record():
            y = (x * x).sum(axis=0)
        (slope,) = autograd.grad(y, x, retain_graph=True)
        y.backward()
    assert slope.spec == x.spec
    same(slope, 2 * counted(5, 2))
    same(x.grad, 4 * counted(5, 2))


def test_a_fault_on_one_rank_raises_on_all_and_the_next_call_works():
    mesh = mesh_of(RANKS)
    table = sharded(counted(8, 2), [-1, -1], mesh)
    ids = dist.from_local(array([8 if LAST else 1]), mesh, [0], [RANKS])
    with refused(IndexError, r"data\[0\] is 8, but `weight` has 8 rows"):
        nd.Embedding(ids, table, 8, 2, sparse_grad=True)
    with refused(MemoryError, "iB"):
        dist.zeros((2**40, RANKS), mesh, [-1, 0]).gather()
    if RANKS > 1:
        with refused(
            ValueError, rf"rank 0 is at shard of float32 \(4,\).* rank {RANKS - 1} at .*\(5,\)"
        ):
            dist.shard(nd.zeros(4 + LAST), mesh, [0])
        with refused(ValueError, "same calls"):
            table.exp() if LAST else table.sum()

    class Failing(autograd.Function):
        def forward(self, x):
            return x

        def backward(self, dy):
            return dy[1 // (not LAST) - 1 :]

    table.attach_grad()
    with autograd.record():
        rows = nd.Embedding(ids, table, 8, 2, mode="clip")
        loss = dist.from_local(Failing()(rows.local), mesh, [0, -1], rows.shape).sum()
    with pytest.raises(ZeroDivisionError if LAST else mx.MXNetError, match="by zero"):
        loss.backward()
    same(table.grad, np.zeros((8, 2)))
    same(table + 1, counted(8, 2) + 1)


def test_ranks_may_use_their_blocks_in_different_orders():
    a, b = (sharded(counted(4, 4), [0, -1], mesh_of(RANKS)) for _ in range(2))
    for x in (a, b):
        x.attach_grad()
    with autograd.record():
        terms = [a.reshard([-1, 0]).local, 100 * b.reshard([-1, 0]).local]
        loss = nd.add_n(*(terms[::-1] if LAST else terms))
    loss.backward()
    same(a.grad, np.ones((4, 4)))
    same(b.grad, np.full((4, 4), 100.0))


def test_ranks_that_give_different_settings_are_told_so():
    x = sharded(counted(4, 4), [0, -1], mesh_of(RANKS))
    calls = [
        lambda: x[3 * LAST],
        lambda: x[np.array([LAST + 0])],
        lambda: x.sum(axis=int(LAST)),
        lambda: x * (1 + LAST),
        lambda: nd.sgd_update(x, x, lr=1 + LAST, out=x),
        lambda: x.attach_grad("add" if LAST else "write"),
    ]
    for call in calls * (RANKS > 1):
        with refused(ValueError, "same calls"):
            call()
    with refused(ValueError, "partial max"):
        x.max(0).attach_grad()
    same(x, counted(4, 4))


def test_norms_and_means_keep_their_range():
    for size in (1e200, 1e-200):
        assert float(sharded(np.full(4, size), [0]).norm()) == pytest.approx(2 * size, 1e-15, 0)
    same(sharded(np.full(4, 6e-8, "f2"), [0]).mean(), np.array([6e-8], "f2"))


def test_a_row_is_stored_if_any_rank_has_a_value_in_it():
    x = sharded(np.ones((2, 4)), [-1, 0], mesh_of(RANKS))
    nd.sgd_update(
        x, (x * array(np.eye(2, 4) * [[1], [0]])).tostype("row_sparse"), lr=1, wd=0.5, out=x
    )
    same(x, [[-0.5, 0.5, 0.5, 0.5], [1, 1, 1, 1]])
