from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from widend._native._cpp cimport Array, Communicator, Context, Shape


cdef class Handle:
    cdef Array array
    cdef object __weakref__
    cdef public object _exported  # Keeps an export alive for __cuda_array_interface__.
    cdef public object _copied_at  # See _temporaries.py.


cdef class CommunicatorHandle:
    cdef shared_ptr[Communicator] communicator


cdef Handle wrap(const Array& array)
cdef Handle wrap_moved(Array& array)
cdef Array* unwrap(Handle handle) except NULL
cdef list wrap_all(const Array* arrays, size_t count)
cdef vector[Array] unwrap_all(handles) except *
cdef Context to_context(tuple device) except *
cdef Shape to_shape(extents) except *
