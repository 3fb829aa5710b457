"""Autograd, settings and properties of the C++ library, and the hooks that it calls in Python."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend._native cimport _cpp
from widend._native._cpp cimport Array, index_t, raise_error
from widend._native._handle cimport (
    CommunicatorHandle, Handle, to_context, to_shape, unwrap, unwrap_all, wrap, wrap_all,
)

import os
import sys
import threading

from widend import _progress


cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident() nogil
    int PyErr_CheckSignals() except -1

# ---- Hooks. One that raises returns false, and its exception waits for the call to unwind. ----

cdef unsigned long main_thread = threading.main_thread().ident


cdef cbool keep_going() except 0 nogil:
    if PyThread_get_thread_ident() == main_thread:  # Python handles signals there only.
        with gil:
            PyErr_CheckSignals()
    return True


cdef object progress = None


cdef cbool show_progress(const char* name, double fraction) except 0 nogil:
    global progress
    if PyThread_get_thread_ident() == main_thread:
        with gil:
            if progress is None:
                progress = _progress.Bar(name.decode(), quiet_seconds=0)
            progress.show(fraction if fraction >= 0 else None)
    return True


cdef void close_progress() noexcept:
    global progress
    bar, progress = progress, None
    if bar is not None:
        bar.close()


cdef void end_progress() noexcept nogil:
    cdef PyObject *kind
    cdef PyObject *error
    cdef PyObject *traceback
    if PyThread_get_thread_ident() == main_thread:
        with gil:
            PyErr_Fetch(&kind, &error, &traceback)  # Ctrl-C may be on its way out.
            close_progress()
            PyErr_Restore(kind, error, traceback)


cdef cbool find_library(const char* name, string* path) except 0 with gil:
    for folder in sys.path:  # NVIDIA's wheels for CUDA 13 share one folder.
        file = os.path.join(folder, "nvidia", "cu13", "lib", name.decode())
        if os.path.exists(file):
            path[0] = <bytes>os.fsencode(file)
            break
    return True


def _adopt_forked_thread():
    global main_thread, progress
    main_thread, progress = PyThread_get_thread_ident(), None


os.register_at_fork(after_in_child=_adopt_forked_thread)
cdef _cpp.Hooks* hooks = &_cpp.hooks()
hooks.keep_going = keep_going
hooks.show_progress = show_progress
hooks.end_progress = end_progress
hooks.find_library = find_library

# ---- Autograd ----


def is_recording():
    return _cpp.is_recording()


def set_recording(bint on):
    return _cpp.set_recording(on)


def is_training():
    return _cpp.is_training()


def set_training(bint on):
    return _cpp.set_training(on)


def attach_grad(Handle array, int req, int stype):
    _cpp.attach_grad(unwrap(array)[0], <_cpp.GradReq>req, <_cpp.SType>stype)


def grad_of(Handle array):
    cdef Array grad = _cpp.grad_of(unwrap(array)[0])
    return wrap(grad) if grad.exists() else None


def mark_variable(Handle array, Handle buffer, int req):
    _cpp.mark_variable(unwrap(array)[0], unwrap(buffer)[0], <_cpp.GradReq>req)


cdef inline _cpp.Arrays span(vector[Array]& arrays) noexcept nogil:
    return _cpp.Arrays(arrays.data(), arrays.size())


def backward(list heads, list head_grads, bint retain_graph):
    cdef vector[Array] outputs = unwrap_all(heads), gradients = unwrap_all(head_grads)
    with nogil:
        _cpp.backward(span(outputs), span(gradients), retain_graph)


def grad(list heads, list head_grads, list variables, bint retain_graph, bint create_graph):
    cdef vector[Array] outputs = unwrap_all(heads), gradients = unwrap_all(head_grads)
    cdef vector[Array] inputs = unwrap_all(variables), results
    with nogil:
        results = _cpp.grad(span(outputs), span(gradients), span(inputs), retain_graph,
                            create_graph)
    return wrap_all(results.data(), results.size())


cdef cbool call_gradient(void* function, const _cpp.Arrays* dys,
                         vector[Array]* results) except 0 with gil:
    results[0] = unwrap_all((<object>function)(wrap_all(dys.data(), dys.size())))
    return True


def record_function(list inputs, list outputs, gradient, CommunicatorHandle others=None):
    cdef vector[Array] sources = unwrap_all(inputs), results = unwrap_all(outputs)
    cdef shared_ptr[_cpp.Communicator] communicator
    if others is not None:
        communicator = others.communicator
    _cpp.record_callback(span(sources), span(results), gradient, call_gradient, communicator)

# ---- Devices, each given as its type and number ----


def current_context():
    cdef _cpp.Context context = _cpp.current_context()
    return <int>context.type, context.id


def set_current_context(tuple device):
    _cpp.set_current_context(to_context(device))


def gpu_build():
    return _cpp.gpu_build().decode()


def gpu_count():
    return _cpp.gpu_count()


def device_name(tuple device):
    return _cpp.device_name(to_context(device)).decode()


def memory_info(tuple device):
    cdef _cpp.MemoryInfo memory = _cpp.memory_info(to_context(device))
    return memory.free, memory.total


def empty_cache(tuple device):
    cdef _cpp.Context context = to_context(device)
    with nogil:
        _cpp.empty_cache(context)


def synchronize(tuple device):
    cdef _cpp.Context context = to_context(device)
    with nogil:
        _cpp.synchronize(context)


def order_before(tuple device, size_t stream):
    cdef _cpp.Context context = to_context(device)
    with nogil:
        _cpp.order_before(context, stream)


def synchronize_all():
    with nogil:
        _cpp.synchronize_all()

# ---- Settings and properties ----


def random_state():
    cdef _cpp.RandomState place = _cpp.random_state()
    return place.seed, place.block


def seed_random(uint64_t seed, uint64_t block=0):
    _cpp.seed_random(seed, block)


def supported_isas():
    return [name.decode() for name in _cpp.supported_isas()]


def current_isa():
    return _cpp.current_isa().decode()


def thread_count():
    return _cpp.thread_count()


def set_thread_count(_cpp.index_t count):
    _cpp.set_thread_count(count)


def find_openmp():
    return _cpp.find_openmp()


def compiler_version():
    return _cpp.compiler_version().decode()


def available_memory(root=""):
    return _cpp.available_memory(os.fsencode(root))


# ---- Storage ----

cdef extern from "widend/storage.h" namespace "widend" nogil:
    Array c_map_within "widend::map_within"(
        const Array& mapped, index_t offset, const _cpp.Shape& shape, _cpp.DType dtype
    ) except +raise_error
    cbool c_is_mapped_for_writing "widend::is_mapped_for_writing"(
        uint64_t device, uint64_t inode
    ) except +raise_error
    Array c_nonzero_runs "widend::nonzero_runs"(const Array& array) except +raise_error
    void c_write_nonzero "widend::write_nonzero"(
        const Array& zeros, index_t offset, const void* source, index_t size
    ) except +raise_error
    Array c_lazy_copy "widend::lazy_copy"(const Array& array) except +raise_error


def configure_storage(_cpp.index_t memory_limit, spill_dir):
    cdef _cpp.StorageSettings settings
    settings.memory_limit = memory_limit
    settings.spill_dir = <bytes>os.fsencode(spill_dir)
    with nogil:
        _cpp.configure_storage(settings)


def storage_use():
    cdef _cpp.StorageUse use = _cpp.storage_use()
    return use.memory_limit, use.held, use.spilled, os.fsdecode(<bytes>use.spill_dir)


def map_file(int file, _cpp.index_t offset, tuple extents, int dtype, int access):
    return wrap(_cpp.map_file(file, offset, to_shape(extents), <_cpp.DType>dtype,
                              <_cpp.FileAccess>access))


def flush(Handle handle):
    cdef Array array = unwrap(handle)[0]
    with nogil:
        _cpp.flush(array)


def map_within(Handle mapped, index_t offset, tuple extents, int dtype):
    return wrap(c_map_within(unwrap(mapped)[0], offset, to_shape(extents), <_cpp.DType>dtype))


def is_mapped_for_writing(uint64_t device, uint64_t inode):
    return c_is_mapped_for_writing(device, inode)


def nonzero_runs(Handle handle):
    cdef Array array = unwrap(handle)[0]
    with nogil:
        array = c_nonzero_runs(array)
    return wrap(array) if array.exists() else None


def write_nonzero(Handle zeros, index_t offset, source):
    cdef Array array = unwrap(zeros)[0]
    cdef Py_buffer view
    PyObject_GetBuffer(source, &view, PyBUF_SIMPLE)
    try:
        with nogil:
            c_write_nonzero(array, offset, view.buf, view.len)
    finally:
        PyBuffer_Release(&view)


def lazy_copy(Handle handle):
    cdef Array array = unwrap(handle)[0]
    with nogil:
        array = c_lazy_copy(array)
    return wrap(array) if array.exists() else None
