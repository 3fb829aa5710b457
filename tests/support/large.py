"""Filling and checking arrays of more than 2^32 elements."""

import contextlib
import threading

import numpy as np
import psutil
import pytest

import widend as mx
from support.helpers import array
from widend import autograd, nd

N = 2**32 + 1000
EDGES = [0, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 1, 2**32, 2**32 + 1, N - 1]

# A prime period: an index that is cut to 31 or 32 bits lands on another value.
PERIOD = np.arange(251)

# Marks. See docs/nightly.md.
needs, covers, quick = pytest.mark.needs, pytest.mark.covers, pytest.mark.quick


def fill(target, period):
    """Writes period[i % len(period)] to every flat position i."""
    flat, values = target.reshape(-1), array(period).astype(target.dtype)
    whole = flat.size - flat.size % values.size
    flat[:whole].reshape(-1, values.size)[:] = values
    flat[whole:] = values[: flat.size - whole]
    return target


def patterned(shape, dtype, period=PERIOD):
    return fill(nd.empty(shape, dtype=dtype), period)


def assert_periodic(got, period):
    """Checks every element, in NumPy."""
    flat = got.reshape(-1)
    block = np.tile(np.asarray(period).astype(got.dtype), 2**24 // len(period))
    for start in range(0, flat.size, block.size):
        piece = flat[start : start + block.size].asnumpy()
        assert piece.tobytes() == block[: piece.size].tobytes(), f"differs after element {start}"


@contextlib.contextmanager
def adds_less_than(limit):
    """Asserts that the current device's memory in use never rises by `limit` bytes in the block."""
    context, done = mx.current_context(), threading.Event()

    def in_use():
        if context == mx.cpu():
            return psutil.Process().memory_info().rss
        return -mx.context.gpu_memory_info(context.device_id)[0]

    context.empty_cache()
    seen = [in_use()]

    def watch():
        while not done.wait(0.005):
            seen.append(in_use())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert max(*seen, in_use()) - seen[0] < limit


class _Head(autograd.Function):
    def __init__(self, dy):
        super().__init__()
        self.dy = dy

    def forward(self, _):
        return nd.zeros(1, self.dy.context)

    def backward(self, _):
        return self.dy


def backward_from(out, dy):
    """`out.backward(dy)`, for a `dy` that was written over `out` to save its memory."""
    with autograd.record():
        head = _Head(dy)(out)
    head.backward()
