"""Passes SciPy's routines to the C++ library, and tells it when Python shuts down."""

from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string

from widend._native cimport _cpp
from widend._native._cpp cimport index_t, raise_error

import os


cdef extern from "widend/host.h" namespace "widend" nogil:
    void set_abandonment_test(cbool (*test)() noexcept nogil)
    void precede_blas_handlers()
    void declare_ilp64(void* routine) except +raise_error
    cbool _has_address_space "widend::has_address_space"(index_t size) except +raise_error
    index_t _startable_threads "widend::startable_threads"(index_t count) except +raise_error
    index_t _cpu_quota "widend::cpu_quota"(const string& root) except +raise_error


cdef extern from "Python.h":
    """
    #if PY_VERSION_HEX < 0x030D0000
    #define Py_IsFinalizing _Py_IsFinalizing
    #endif
    """
    unsigned long PyThread_get_thread_ident() nogil
    bint Py_IsFinalizing() nogil


cdef void* address_in(capsule) except NULL:
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


def signature_of(capsule):
    """Cython names a function's capsule by its C type."""
    cdef const char* name = PyCapsule_GetName(capsule)
    return name.decode() if name else ""


def writes_64_bits(ilaver):
    """Whether this capsule of LAPACK's `ilaver` fills all of a 64-bit integer."""
    cdef int64_t major = -1, minor = -1, patch = -1
    (<void (*)(void*, void*, void*) noexcept>address_in(ilaver))(&major, &minor, &patch)
    return 0 <= major < 1000


cdef object routine_finder = None, row_transformer = None


cdef cbool find_routine(const char* name, void** routine) except 0 with gil:
    capsule, is_ilp64 = routine_finder(name.decode())
    precede_blas_handlers()  # os.fork holds the GIL, so none is under way.
    routine[0] = address_in(capsule)
    if is_ilp64:
        declare_ilp64(routine[0])
    return True


cdef cbool fft(const _cpp.FftJob* job) except 0 with gil:
    cdef index_t size = job.rows * job.length * (16 if job.is_double else 8)
    data = PyMemoryView_FromMemory(<char*>job.data, size, PyBUF_WRITE)
    row_transformer(data, job.length, job.is_double, job.inverse)
    return True


def set_scipy_hooks(find, transform):
    """Registers what finds a BLAS or LAPACK routine, and what runs an FFT on rows."""
    global routine_finder, row_transformer
    routine_finder, row_transformer = find, transform
    _cpp.hooks().find_routine = find_routine
    _cpp.hooks().fft = fft


cdef unsigned long exiting_thread = 0


cdef cbool is_abandoned() noexcept nogil:
    return Py_IsFinalizing() and PyThread_get_thread_ident() != exiting_thread


def begin_exit():
    """Says that this thread is about to shut Python down."""
    global exiting_thread
    exiting_thread = PyThread_get_thread_ident()
    set_abandonment_test(is_abandoned)


def has_address_space(index_t size):
    return _has_address_space(size)


def startable_threads(index_t count):
    return _startable_threads(count)


def cpu_quota(root=""):
    return _cpu_quota(os.fsencode(root))
