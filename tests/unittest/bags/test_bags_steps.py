"""EmbeddingBags: update="step", tables with names, and copies."""

import copy
import pickle

import numpy as np
import pytest

import widend as mx
from support.bags import (
    OPTIMIZERS,
    POOLINGS,
    draw_batch,
    draw_gradient,
    keep_training,
    train,
    trained,
)
from support.helpers import DATA, array, refused, same
from widend import autograd, nd
from widend.embedding import EmbeddingBags, Table, _state_dict

pytestmark = pytest.mark.each_device


def tables():
    return [(9, 4), (None if mx.current_context().device_type == "cpu" else 12, 4)]


def same_state(got, wanted):
    states = [
        _state_dict.fixed_state(bags) | _state_dict.extra_state(bags) for bags in (got, wanted)
    ]
    assert states[0].keys() == states[1].keys()
    for name, values in states[0].items():
        same(values, states[1][name].asnumpy())


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize(
    "dtype, optimizer", [("float32", "adam"), ("bfloat16", "rowwise_adagrad"), ("float64", "lars")]
)
@pytest.mark.parametrize("clips", [False, True])
def test_a_step_is_one_backward_pass_over_all_its_batches(pooling, dtype, optimizer, clips):
    settings = {
        "dtype": dtype,
        "seed": 1,
        "gradient_clipping": clips,
        "max_gradient": 0.5 if clips else None,
    }
    fused, deferred = (
        EmbeddingBags(
            tables(), None, pooling, optimizer, update=update, **settings, **OPTIMIZERS[optimizer]
        )
        for update in ("backward", "step")
    )
    rng = np.random.default_rng(0)
    for count in (1, 3):
        batches = [draw_batch(rng, [9, 12], samples=2 + i, weighted=i == 1) for i in range(count)]
        with autograd.record():  # The pass meets the last call first.
            outs = [fused(*batch) for batch in batches[::-1]]
        dys = [array(draw_gradient(rng, out.shape)).astype(dtype) for out in outs]
        autograd.backward(outs, dys)
        for batch, dy in zip(batches, dys[::-1], strict=True):
            with autograd.record():
                out = deferred(*batch)
            out.backward(dy)
            dy[:] = np.nan
        deferred.step(), deferred.step()
        for table in range(2):
            np.testing.assert_allclose(
                *(own.rows(table, range(9)).astype("f8").asnumpy() for own in (deferred, fused)),
                rtol=1e-12,
            )


def test_only_a_step_changes_the_tables():
    bags = EmbeddingBags([(2, 1)], init="zeros", learning_rate=1, update="step")
    train(bags, ([0], [0, 1]), [[np.inf]])
    with refused(ValueError, "would not be finite"):
        bags.step()
    bags.zero_grad()
    train(bags, ([1, 1], [0, 2])), train(bags, ([1], [0, 1]))
    same(bags.weights[0], np.zeros((2, 1), "f4"))
    bags.learning_rate = 2
    bags.step()
    same(bags.weights[0], np.array([[0], [-6]], "f4"))


def test_a_saved_file_keeps_the_names_and_the_way_of_updating(tmp_path):
    EmbeddingBags([Table(2, 1, "user")], init="zeros", learning_rate=1, update="step").save(
        tmp_path / "bags"
    )
    bags = EmbeddingBags.load(tmp_path / "bags")
    train(bags, ([1], [0, 1])), bags.step()
    same(bags.weights["user"], np.array([[0], [-1]], "f4"))
    assert bags.quantize("int8").rows("user", [1]) == -1


def test_a_name_is_taken_wherever_a_number_is():
    bags = EmbeddingBags([(3, 2), Table(4, 1, name="item")], ["item", 0])
    bags.weights["item"] = 7
    assert bags.weights["item"] is bags.weights[1] and bags.rows("item", [3]) == 7
    assert bags([0, 0], [0, 1, 2])[0, 0] == 7


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: EmbeddingBags([(2, 1)]).step(), ValueError, "made with update='step'"),
        (lambda: EmbeddingBags([(2, 1)]).zero_grad(), ValueError, "made with update='step'"),
        (lambda: EmbeddingBags([(2, 1)], update="later"), ValueError, "`update`"),
        (lambda: EmbeddingBags([(2, 1)], optimizer=None, update="step"), ValueError, "no effect"),
        (lambda: EmbeddingBags([Table(2, 1, "a")] * 2), ValueError, "2 tables with the name 'a'"),
        (lambda: EmbeddingBags([Table(2, 1, 5)]), TypeError, "not a string"),
        (lambda: EmbeddingBags([Table(2, 1, "a")], ["b"]), ValueError, r"the names are \['a'\]"),
        (lambda: EmbeddingBags([Table(2, 1, "a")]).keys("b"), ValueError, r"the names are \['a'\]"),
    ],
)
def test_refusals(call, kind, message):
    with refused(kind, message):
        call()


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda bags: pickle.loads(pickle.dumps(bags))]
)
def test_a_copy_is_whole_and_apart(duplicate):
    first = trained(tables(), choices=[9, 12], optimizer="adam", dtype="float16")
    first.learning_rate = 0.5
    second, small = duplicate(first), first.quantize("int4")
    same_state(*(keep_training(bags, [9, 12], [7, 8]) for bags in (first, second)))
    same_state(duplicate(small), small)
    if mx.current_context().device_type == "cpu":
        giant = EmbeddingBags([(2**34, 2)], init="zeros", learning_rate=1)
        train(giant, ([2**33 + 1], [0, 1]))
        same(duplicate(giant).rows(0, [1, 2**33 + 1]), np.array([[0, 0], [-1, -1]], "f4"))


@pytest.mark.cpu_only
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_pickle_loads(version):
    stored = pickle.loads((DATA / f"bags-v{version}.pickle").read_bytes())
    same_state(stored, trained([(9, 4), (None, 4)], choices=[9, 12], optimizer="adam"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("samples", [1, 33, 1024, 1025])
def test_bags_of_one_id_each(samples, dtype):
    bags = EmbeddingBags(
        [(50 + t, 70) for t in range(5)], pooling="mean", dtype=dtype.replace("int8", "float32")
    )
    bags = bags.quantize(dtype) if dtype == "int8" else bags
    ids, offsets = (
        np.random.default_rng(0).integers(0, 50, (5, samples), "int32"),
        np.arange(5 * samples + 1),
    )
    same(bags(ids.ravel(), offsets), nd.concat(*(bags.rows(t, ids[t]) for t in range(5))).asnumpy())
    ids[4, 0], ids[2, -1] = -1, 52
    with refused(IndexError, f"in feature 2, sample {samples - 1}, is 52"):
        bags(ids.ravel(), offsets)
