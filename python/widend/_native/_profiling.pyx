"""The C++ library's records of calls and memory."""

from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend._native._cpp cimport Context, DeviceType, index_t, raise_error

import sys


cdef extern from "widend/profiler.h" namespace "widend" nogil:
    cdef enum class Phase:
        pass

    cdef enum class Gauge:
        pass

    cdef cppclass Interval:
        index_t start, length

    cdef cppclass CallRecord:
        index_t call, allocated, peak
        Phase phase
        const char* name
        Context context
        uint64_t thread
        Interval host, device
        string inputs, outputs, node
        cbool failed

    cdef cppclass MemoryRecord:
        Gauge gauge
        Context context
        index_t time, bytes

    cdef cppclass ProfileRecords:
        vector[CallRecord] calls
        vector[MemoryRecord] memory

    index_t profile_clock()
    void set_profiling(cbool calls, cbool memory)
    ProfileRecords take_profile() except +raise_error


cdef object shared(const char* text):
    return sys.intern(text.decode())


cdef object device_name(Context context):
    return sys.intern(f"{'cpu' if context.type == DeviceType.cpu else 'gpu'}/{context.id}")


def clock():
    return profile_clock()


def switch(bint calls, bint memory):
    set_profiling(calls, memory)


def take():
    """The calls and the levels of memory, as tuples of the fields in profiler/_records.py."""
    cdef ProfileRecords records
    with nogil:
        records = take_profile()
    calls = [
        (c.call, <int>c.phase, shared(c.name), device_name(c.context), c.thread,
         c.host.start, c.host.length, c.device.start, c.device.length,
         shared(c.inputs.c_str()), shared(c.outputs.c_str()), c.allocated, c.peak, c.failed,
         shared(c.node.c_str()))
        for c in records.calls
    ]
    return calls, [(<int>m.gauge, device_name(m.context), m.time, m.bytes) for m in records.memory]
