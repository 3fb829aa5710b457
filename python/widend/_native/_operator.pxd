from widend._native._cpp cimport Scalar, SharedOperation


cdef class BoundOperator:
    cdef SharedOperation operation
    cdef readonly list inputs  # The name of each input that it takes, and whether it is auxiliary.
    cdef readonly object output_count


cdef Scalar to_scalar(value) except *
