"""With `static_alloc`, a training step leaves its memory for the next."""

import gc

import pytest

import widend as mx
from widend import autograd, nd
from widend._native import _runtime
from widend.gluon import nn

MIB = 2**20
USUAL_CACHE, LAYERS = 384 * MIB, 16
SIZE = 10 * MIB + 3  # Elements. Each layer's result is not a whole number of pages.


def held_bytes():
    return _runtime.storage_use()[1]


@pytest.fixture
def start():
    gc.collect()
    mx.cpu().empty_cache()
    return held_bytes()


def step(net, size=SIZE):
    x = nd.full(size, 0.5)
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    return y[-1].asscalar(), x.grad[-1].asscalar()


def trained(static_alloc):
    net = nn.HybridSequential()
    net.add(*(nn.Activation("tanh") for _ in range(LAYERS)))
    net.hybridize(static_alloc=static_alloc)
    on_arrays = step(net, 1)
    assert step(net) == pytest.approx(on_arrays)
    return net


def test_without_it_only_the_usual_cache_stays(start):
    _net = trained(False)
    assert held_bytes() - start <= USUAL_CACHE


def test_the_next_step_takes_no_new_memory(start):
    net = trained(True)
    kept = held_bytes()
    assert kept - start > LAYERS * SIZE * 4
    step(net)
    assert held_bytes() == kept


def test_kept_memory_gives_way_to_blocks_that_it_cannot_supply(start):
    _net = trained(True)
    larger = [nd.ones(16 * MIB) for _ in range(LAYERS)]
    assert held_bytes() - start <= len(larger) * 64 * MIB + USUAL_CACHE


@pytest.mark.parametrize("how", ["delete", "hybridize", "empty_cache"])
def test_the_memory_goes_back(start, how):
    net = trained(True)
    if how == "delete":
        del net
        gc.collect()
    elif how == "hybridize":
        net.hybridize()
    else:
        mx.cpu().empty_cache()
    assert held_bytes() - start <= USUAL_CACHE
