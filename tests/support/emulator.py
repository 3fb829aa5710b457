"""Asking the CUDA emulator what the back end has done."""

import contextlib
import ctypes
import types
from pathlib import Path

import pytest

import widend as mx
from support.helpers import EMULATED

emulated_only = pytest.mark.skipif(not EMULATED, reason="needs the stand-in's control of CUDA")
PATH = str(Path(mx.__file__).with_name("libcuda_standin.so"))

# As in tests/cuda_host/include/cuda_runtime.h.
COUNTERS = ("launches", "library_calls", "waits", "device_waits", "stream_waits", "plans")


def standin():
    return ctypes.CDLL(PATH)


@contextlib.contextmanager
def counting():
    """Gives an object that has, after the block, how far each counter rose in it."""
    count, rises = standin().standin_count, types.SimpleNamespace()
    before = list(map(count, range(len(COUNTERS))))
    yield rises
    for number, name in enumerate(COUNTERS):
        setattr(rises, name, count(number) - before[number])
