"""row_sparse arrays that gain rows: their values, the cost of a step, and several writers."""

import operator
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import widend as mx
from support.helpers import array, same
from widend import autograd, nd
from widend.nd.sparse import row_sparse_array

pytestmark = pytest.mark.each_device


def ones_at(ids, shape, dtype="float32"):
    return row_sparse_array((np.ones((len(ids), shape[1])), ids), shape, dtype=dtype)


@pytest.mark.parametrize("seed", range(4))
def test_every_reader_sees_the_rows_that_have_arrived(seed):
    rng, shape = np.random.default_rng(seed), (900 if seed else 40, 3)
    want = np.zeros(shape, "float32")
    want[rng.choice(shape[0], 100 * seed)] = 1
    table = array(want).tostype("row_sparse")
    for step in range(80):
        ids = np.unique(rng.choice(shape[0], rng.choice([0, 1, 3, 20])))
        table += ones_at(ids, shape)
        want[ids] += 1
        asked = rng.integers(0, shape[0], (2, 9))
        padded = nd.Embedding(nd.array(asked), table, *shape, padding_idx=asked[0, 0])
        same(padded, want[asked] * (asked != asked[0, 0])[..., None])
        same(table.take(array(asked - shape[0]), mode="wrap"), want[asked])
        if step % 37 == 36:
            copy = table.copy()
            same(table.indices, np.flatnonzero(want[:, 0]))
            table -= copy
            table += copy
    same(table, want)


def test_reading_a_weight_does_not_count_as_overwriting_it():
    weight = ones_at([1, 5], (9, 1))
    weight += ones_at([3], (9, 1))
    x = nd.ones((1, 9)).tostype("csr")
    x.attach_grad()
    with autograd.record():
        y = nd.dot(x, weight)
    same(weight.indices, [1, 3, 5])
    y.backward()
    same(x.grad.indices, [1, 3, 5])


def trainer(name, dtype, **settings):
    def begin(weight):
        update = mx.optimizer.get_updater(mx.optimizer.create(name, **settings))
        update(0, weight.copy(), weight)
        return lambda: update(0, weight.grad, weight)

    return pytest.param(begin, dtype, "write", id=name)


def only_accumulate(weight):
    weight.copyto(weight.grad)
    return lambda: None


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "begin, dtype, grad_req",
    [
        trainer("adam", "float16"),
        trainer("groupadagrad", "float32"),
        (lambda weight: lambda: weight.__isub__(weight.grad), "float32", "write"),
        (only_accumulate, "float32", "add"),
    ],
)
def test_a_step_costs_its_own_rows(begin, dtype, grad_req):
    def seconds(stored):
        shape = (2**40, 16)
        weight = ones_at(np.arange(stored) * 2**20, shape, dtype)
        weight.attach_grad(grad_req)
        finish, times = begin(weight), []
        for step in range(15):
            ids = np.arange(8) * 2**26 + step + 1
            features = nd.sparse.csr_matrix((np.ones(8), ids, [0, 8]), (1, 2**40), dtype=dtype)
            start = time.process_time()
            with autograd.record():
                out = nd.Embedding(array(ids), weight, *shape) + nd.dot(features, weight)
            out.backward()
            finish()
            weight.take(array(ids))
            times.append(time.process_time() - start)
        return min(times)

    assert seconds(2**18) < 4 * seconds(2**8)


def by_backward(weight, grad):
    with autograd.record():
        rows = nd.Embedding(grad.indices, weight, *weight.shape)
    rows.backward()


def writers(shape):
    mom = nd.zeros(shape, stype="row_sparse")
    update = mx.optimizer.get_updater(mx.optimizer.SGD(0.5, learning_rate=-1))
    return {
        "states": lambda w, g: nd.sgd_mom_update(w, g, mom, lr=-1, out=w),
        "updater": lambda w, g: update(0, g, w),
        "+=": operator.iadd,
        "out=": lambda w, g: nd.elemwise_add(w, g, out=w),
        "backward": by_backward,
    }


@pytest.mark.parametrize("way", ["states", "updater", "+=", "out=", "backward"])
def test_threads_lose_none_of_each_others_rows(way):
    shape, ids = (2**30, 8), np.arange(3 * 40 * 50).reshape(40, 50, 3)
    weight, write = nd.zeros(shape, stype="row_sparse"), writers(shape)[way]
    weight.attach_grad("add")
    target = weight.grad if way == "backward" else weight

    def work(grads):
        for number, grad in enumerate(grads):
            write(weight, grad)
            if number % 8 == 0:
                assert target.indices.size >= 50 * number

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [[ones_at(own, shape) for own in ids[..., i]] for i in range(3)]))
    same(target.indices, ids.ravel())
    same(target.data, np.ones((ids.size, 8), "float32"))


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("way", ["updater", "+="])
def test_a_fork_waits_for_a_writer(way):
    shape = (2**30, 8)
    weight, grad = nd.zeros(shape, stype="row_sparse"), ones_at(np.arange(2**15), shape)
    write, statuses = writers(shape)[way], []

    def work():
        while len(statuses) < 3:
            write(weight, grad)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work)
        for _ in range(3):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                try:
                    write(weight, grad)
                    os._exit(int(weight.data.min() != weight.data.max()))
                finally:
                    os._exit(2)
            statuses.append(os.waitpid(child, 0)[1])
    assert statuses == [0, 0, 0]
