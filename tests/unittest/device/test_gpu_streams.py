"""Sharing a GPU's memory with libraries that have streams of their own."""

import gc

import pytest

import widend as mx
from support.emulator import counting, emulated_only
from support.helpers import GIB, refused, same
from widend import nd

pytestmark = pytest.mark.gpu
gpu = mx.gpu()


@emulated_only
@pytest.mark.parametrize("stream, orders", [(None, 0), (1, 0), (-1, 0), (2, 1), (2**47 - 8, 1)])
def test_the_consumers_stream_waits_and_the_host_does_not(stream, orders):
    x = nd.ones(3, gpu)
    with counting() as rises:
        capsule = (x + 1).__dlpack__(stream=stream)
    assert (rises.stream_waits, rises.waits) == (orders, 0)
    same(nd.from_dlpack(capsule), [2, 2, 2])


@pytest.mark.parametrize("stream", [0, -2, 2**64, "default", True])
def test_what_is_no_stream_is_refused(stream):
    with refused(ValueError, "`stream` is .*, but must be a CUDA stream"):
        nd.ones(3, gpu).__dlpack__(stream=stream)


def test_a_producer_is_told_our_stream():
    class Producer:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream, max_version):
            self.stream = stream
            return nd.ones(3, gpu).__dlpack__(max_version=max_version)

    producer = Producer()
    same(nd.from_dlpack(producer), [1, 1, 1])
    assert producer.stream == 1


@emulated_only
@pytest.mark.parametrize(
    "lend", [lambda x: x[1:].__dlpack__(), lambda x: x.__cuda_array_interface__]
)
def test_lent_memory_is_reused_only_after_a_wait_for_every_stream(lend):
    gc.collect()
    gpu.empty_cache()
    seen = set()
    with counting() as rises:
        for _ in range(63):
            x = nd.empty(1000, gpu)
            assert x._address not in seen
            seen.add(x._address)
            lend(x)
            del x
    assert rises.device_waits == 0
    with counting() as rises:
        lend(nd.empty(7, gpu))
    assert rises.device_waits == 1 and nd.empty(1000, gpu)._address in seen


@emulated_only
def test_a_large_lent_array_is_given_back_at_once():
    free = mx.context.gpu_memory_info()[0]
    nd.empty(30 * GIB, gpu, "int8").__dlpack__()
    assert mx.context.gpu_memory_info()[0] >= free


@emulated_only
def test_borrowed_memory_is_given_back_only_once_our_work_is_done():
    def is_held():
        return mx.context.gpu_memory_info()[0] < 60 * GIB

    borrowed = nd.from_dlpack(nd.zeros(30 * GIB, gpu, "int8"))
    with counting() as rises:
        total = borrowed[:5] + 2
        del borrowed
    assert is_held() and rises.waits == 0
    total.wait_to_read()
    assert not is_held()
