"""How often the back end launches work, calls a library or waits for the GPU."""

import numpy as np
import pytest

import widend as mx
from support.emulator import counting, emulated_only
from support.helpers import run_python
from support.op_table import EVERY_OP
from support.stretching import cases_of, check_large
from widend import autograd, nd
from widend.embedding import EmbeddingBags

pytestmark = [pytest.mark.gpu, emulated_only]
gpu = mx.gpu()


def calls_of(work, size):
    with gpu, counting() as rises:
        work(size)
    return rises.launches + rises.library_calls


def grows(work, small, large):
    """A larger size may add levels to trees, digits to sorts, or a choice of another kernel."""
    before = calls_of(work, small)
    return calls_of(work, large) > before + before // 4 + 32


@pytest.mark.parametrize("op", EVERY_OP, ids=str)
def test_a_nightly_case_makes_no_more_calls_for_more_elements(op):
    for case in cases_of(op):
        assert not grows(lambda size, case=case: check_large(op, case, size), 2**12, 2**15), case


def test_a_loop_over_matrices_would_be_noticed():
    def identities(count):
        return nd.eye(2).broadcast_to((count, 2, 2)).copy()

    assert grows(lambda count: list(map(nd.linalg.potrf, identities(count))), 4, 32)
    assert not grows(lambda count: nd.linalg.potrf(identities(count)), 4, 3200)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "rowwise_adagrad"])
def test_each_pass_of_bags_waits_once(optimizer, pooling, weighted):
    bags = EmbeddingBags([(50, 8), (60, 4)], None, pooling, optimizer, ctx=gpu)
    ids = nd.array(np.arange(40), gpu, "int64")
    offsets = nd.array(np.arange(0, 41, 5), gpu, "int64")
    weights = nd.ones(40, gpu) if weighted else None
    if weighted:
        weights.attach_grad()
    gpu.empty_cache()
    with counting() as forward, autograd.record():
        out = bags(ids, offsets, weights)
    with counting() as backward:
        out.backward()
    assert (forward.waits, backward.waits) == (1, 1)


def test_uploads_topk_and_repeated_ffts_do_not_wait():
    gpu.empty_cache()
    with counting() as rises:
        for _ in range(3):
            x = nd.array(np.ones((3, 411), "float32"), gpu)
            nd.topk(x, k=2)
            nd.contrib.ifft(nd.contrib.fft(x))
    assert (rises.waits, rises.plans) == (0, 1)


def test_topk_and_its_gradient_take_no_memory_to_sort_the_line():
    """Sorting would take 64 MiB."""
    code = """
        x = nd.zeros(2**21, mx.gpu(), "float16")
        x[-2] = 5
        x.attach_grad()
        with mx.autograd.record():
            values, positions = nd.topk(x, k=3, ret_typ="both")
        values.backward()
        assert positions.asnumpy().tolist() == [2**21 - 2, 0, 1] and float(x.grad[-2]) == 1
    """
    run_python(code, STANDIN_MIB="16")


def test_old_fft_plans_are_dropped():
    def transform(length):
        with counting() as rises:
            assert float(nd.contrib.fft(nd.ones((7, length), gpu))[0, 0]) > length - 1
        return rises.plans

    assert sum(map(transform, range(100, 170))) == 70
    assert (transform(169), transform(100)) == (0, 1)
