"""Autograd, settings and facts of the C++ library, and the services that Python lends to it."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.vector cimport vector

from widend cimport _cpp
from widend._cpp cimport Array, index_t
from widend._handle cimport Handle, unwrap, wrap

import os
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


def _adopt_forked_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_adopt_forked_thread)
cdef _cpp.Hooks* hooks = &_cpp.hooks()
hooks.keep_going = keep_going
hooks.warn_precision = warn
hooks.load_blas = load_blas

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

# ---- Settings and facts ----


def current_context():
    cdef _cpp.Context context = _cpp.current_context()
    return <int>context.type, context.id


def set_current_context(int device_type, index_t device_id):
    cdef _cpp.Context context
    context.type = <_cpp.DeviceType>device_type
    context.id = device_id
    _cpp.set_current_context(context)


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
