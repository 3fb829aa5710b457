"""Autograd, settings and facts of the C++ library, and the services that Python lends to it."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend cimport _cpp
from widend._cpp cimport Array
from widend._handle cimport Handle, unwrap, wrap

import os
import sys
import threading

from widend._errors import warn_precision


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


cdef cbool warn(const char* message) except 0 with gil:
    warn_precision(message.decode())
    return True


cdef void* exported_function(module, name) except NULL:
    capsule = module.__pyx_capi__[name]
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef cbool load_blas(_cpp.Blas* blas) except 0 with gil:
    from scipy.linalg import cython_blas
    blas.sgemm = exported_function(cython_blas, "sgemm")
    blas.dgemm = exported_function(cython_blas, "dgemm")
    return True


cdef cbool find_library(const char* name, string* path) except 0 with gil:
    for folder in sys.path:  # NVIDIA's wheels for CUDA 13 share one folder.
        file = os.path.join(folder, "nvidia", "cu13", "lib", name.decode())
        if os.path.exists(file):
            path[0] = <bytes>os.fsencode(file)
            break
    return True


def _adopt_forked_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_adopt_forked_thread)
cdef _cpp.Hooks* hooks = &_cpp.hooks()
hooks.keep_going = keep_going
hooks.warn_precision = warn
hooks.load_blas = load_blas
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


def backward(list heads, list head_grads, bint retain_graph):
    cdef vector[Array] outputs, gradients
    for head in heads:
        outputs.push_back(unwrap(head)[0])
    for gradient in head_grads:
        gradients.push_back(Array() if gradient is None else unwrap(gradient)[0])
    with nogil:
        _cpp.backward(_cpp.Arrays(outputs.data(), outputs.size()),
                      _cpp.Arrays(gradients.data(), gradients.size()), retain_graph)

# ---- Devices, each given as its type and number ----


cdef _cpp.Context to_context(tuple device) except *:
    cdef _cpp.Context context
    context.type = <_cpp.DeviceType><int>device[0]
    context.id = device[1]
    return context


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


def synchronize_all():
    with nogil:
        _cpp.synchronize_all()

# ---- Settings and facts ----


def seed_random(uint64_t seed):
    _cpp.seed_random(seed)


def supported_isas():
    return [name.decode() for name in _cpp.supported_isas()]


def current_isa():
    return _cpp.current_isa().decode()


def thread_count():
    return _cpp.thread_count()


def has_openmp():
    return _cpp.has_openmp()


def compiler_version():
    return _cpp.compiler_version().decode()


def available_memory(root=""):
    return _cpp.available_memory(os.fsencode(root))
